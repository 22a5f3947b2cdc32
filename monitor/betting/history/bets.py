"""These bets find a set of scores whose rate has risen more than epsilon above its past bound.

The plain test gives a quarter of its alpha to one bound U, and multiplies wealth by `1 + lam * (z -
U - epsilon)`, where z is 1 for a score in the set. That U is cautious, and every reply pays for it.
So there are three *rungs*, with bounds U1 <= U2 <= U3 that are wrong with chances d1 > d2 > d3, and
a set fires only when the bets on every rung have won.

Let alpha be the set's share, d3 = alpha / 4 and d0 = 1. Rung i must reach `4 * d(i-1) / alpha`. A
false alarm needs U3 to be wrong, or else some rung i is the first whose bound holds. Then its bets
were fair and reached their mark, while the bound's bets at the true lowest rate reached `1 /
d(i-1)`. One of those two wealths rises with z and the other falls, so their product cannot expect
to grow either (Chebyshev's sum inequality), and both happen with chance at most alpha / 4. That
makes four ways to be wrong, of alpha / 4 each. A lost reply only lowers both wealths.

With forecasts, further bets are on z less its prompt's forecast, plus the mean forecast. That is
never lower for a z of 1 than for a z of 0, so all of the above holds for any mix of the two kinds.
"""

import numpy as np

from monitor.betting.groups import ParallelTests
from monitor.betting.history.bounds import History
from monitor.betting.history.family import Family
from monitor.betting.history.forecasts import Forecast, Forecasts
from monitor.betting.ledger import EntryGrid, Ledger, Streaks
from monitor.betting.state import Array, State, part
from monitor.betting.stream import StreamSettings
from monitor.domain.groups import Standing

RUNGS = 3
# Each stake is the best one for a rise of the set's odds by this factor.
ODDS = np.array([1.12, 1.5, 2.3, 4.5, 14.0])
SHARES = np.array([0.1, 0.2, 0.3, 0.2, 0.2])
_FORECAST_STAKES = np.array([0.15, 0.35, 0.8])
_WITH_FORECASTS = np.r_[SHARES / 2, 0.15, 0.2, 0.15]
RESERVE = 0.9
OVERALL_PACE, SPARSE_PACE = 4096.0, 256.0
"""The sparse pace is for tests with few observations: group tests, and those that count rounds."""


def log_multipliers(inside: Array, levels: Array, odds: Array) -> Array:
    """Return the log multipliers, with a last axis for `odds`. A level of 1 has no stake."""
    level = np.minimum(levels, 1.0)[..., None]
    stakes = (odds - 1) / (1 - level + level * odds) * (level < 1)
    return np.log1p(stakes * (inside[..., None] - level))


def _forecast_multipliers(inside: Array, levels: Array, forecast: Forecast) -> Array:
    """Return the log multipliers of the bets with forecasts. A residual is never below -1."""
    margin = (levels - forecast.of_test[..., None])[..., None]
    stakes = _FORECAST_STAKES / (1 + margin.clip(min=0.0)) * (levels < 1)[..., None]
    return np.log1p(stakes * (forecast.residuals(inside)[..., None, None] - margin))


class HistoryBets(ParallelTests):
    """`HistoryBets` runs the tests in some `rows` of a history. With `forecasts`, each pair has the
    id of its request in place of a reference."""

    def __init__(
        self,
        settings: StreamSettings,
        history: History,
        rows: Array,
        pace: float,
        forecasts: Forecasts | None = None,
    ) -> None:
        super().__init__(settings, len(rows))
        self._history, self._rows, self._pace = history, rows, pace
        self._forecasts, self._shares = forecasts, _WITH_FORECASTS if forecasts else SHARES
        self.pairs = np.zeros(len(rows), np.int64)
        self.learning = np.ones(len(rows), bool)
        """A history skips an incident's replies, or its end would look like the opposite shift."""
        self._sets = np.empty(0, int)
        self._open()

    def _open(self) -> None:
        """Set up for the history's sets, once it has them."""
        if family := self._history.family:
            self._sets = family.guarded(self.settings.tolerance.direction)
        shape = (len(self._rows), len(self._sets))
        self._split = np.log((RUNGS + 1) * max(shape[1], 1))
        self._marks = (self.log_threshold + self._split) * np.arange(RUNGS + 1) / RUNGS
        self._ledger = Ledger((*shape, RUNGS), self._shares, RESERVE, self._pace)
        self._streaks = Streaks((*shape, len(self._shares)))

    def restart(self, row: int) -> None:
        super().restart(row)
        self.pairs[row] = 0

    def update(self, tests: Array, pairs: Array) -> dict[int, int]:
        """Bet on the candidate's scores, in batches within which no bound changes."""
        family, fired = self._history.family, dict[int, int]()
        if not (family and len(tests)):
            return fired
        if not len(self._sets):
            self._open()
        inside = family.holds(pairs[:, 1], means=self.settings.tolerance.means)
        forecasts, waiting = self._forecasts, np.arange(len(tests))
        sets = len(family.ways)
        forecast = forecasts.of(pairs[:, 0], self._rows[tests], sets) if forecasts else None
        while len(waiting):
            rows, entries, present = EntryGrid.of(tests[waiting])
            room = self._history.room(self._rows[rows])
            present = (present & (np.arange(len(present))[:, None] < room))[: room.max()]
            entries = waiting[entries[: len(present)]]
            expected = forecast and Forecast(*(rates[entries] for rates in forecast))
            fired |= self._play(EntryGrid(rows, entries, present), inside[entries], expected)
            waiting = np.setdiff1d(waiting, entries[present], assume_unique=True)
        return fired

    def _play(self, turns: EntryGrid, inside: Array, forecast: Forecast | None) -> dict[int, int]:
        rows, entries, present = turns
        watched, levels, before = inside[..., self._sets], self._levels(rows), self.pairs[rows]
        won = log_multipliers(np.fmax(watched, 0.0)[..., None], levels, ODDS)
        if forecast:
            of_sets = Forecast(*(rates[..., self._sets] for rates in forecast))
            more = _forecast_multipliers(np.fmax(watched, 0.0), levels, of_sets)
            won = np.concatenate([won, more], axis=-1)
        won *= present[..., None, None, None]
        log_wealth = self._lowest(self._ledger.play(rows, won, present))
        crossed = log_wealth + self.log_capitals[rows, None] >= self.log_threshold
        streaks = self._streaks.play(rows, won[..., -1, :], present)
        self.pairs[rows] += present.sum(axis=0)
        fired = {}
        for index in np.flatnonzero(crossed.any(axis=(0, 2)) & (self.detected_at[rows] == 0)):
            row, turn = int(rows[index]), int(crossed[:, index].any(axis=1).argmax())
            self.detected_at[row] = before[index] + turn + 1
            self._onsets[row] = self.detected_at[row] - max(streaks[turn, index], 1)
            self.learning[row], fired[row] = False, int(entries[turn, index])
        self._history.add(self._rows[rows], inside, present & self.learning[rows], forecast)
        return fired

    def _levels(self, rows: Array) -> Array:
        bounds = self._history.bounds(self._rows[rows], self._sets, self._marks[1:])
        return bounds + self.settings.tolerance.epsilon

    def _lowest(self, by_rung: Array) -> Array:
        """Return one log wealth for a set, which passes the threshold once every rung has won."""
        return (by_rung + self._marks[:-1]).min(axis=-1) - self._split

    def limits(self, row: int, family: Family) -> tuple[Array, Array]:
        """Return for each set of the family the rate that proves a recovery, and the rate up to
        which there is no shift. Only the second is widened for an edit."""
        sets, mark = np.arange(len(family.ways)), self._marks[-1:]
        if not self._history.family:
            return np.ones(len(sets)), np.ones(len(sets))
        rows, epsilon = self._rows[[row]], self.settings.tolerance.epsilon
        plain = self._history.bounds(rows, sets, mark, widened=False)[0, :, 0]
        widened = self._history.bounds(rows, sets, mark)[0, :, 0]
        return plain + epsilon, widened + epsilon

    def standings(self) -> list[Standing]:
        if not len(self._sets):
            return self._standings(self.pairs, np.zeros(len(self.pairs)))
        levels = self._levels(np.arange(len(self._rows)))[..., -1]
        excess = levels - self._history.rates(self._rows)[:, self._sets]
        worst = np.where(levels < 1, excess, -1.0).max(axis=1)
        shown = np.maximum(worst, self.settings.tolerance.epsilon).round(5)
        sensitivity = np.where((levels < 1).any(axis=1), shown, np.array(None))
        log_wealth = self._lowest(self._ledger.log_wealth()).max(axis=1)
        cleared = np.zeros(len(self.pairs), bool)
        return self._standings(self.pairs, log_wealth, cleared, *self._streaks.best(), sensitivity)

    def state(self) -> State:
        return super().state() | {"pairs": self.pairs}

    def restore(self, state: State) -> None:
        """Restore the bets. Each was fair under the bound of its time, so they go on when a history
        is replaced, unless the new one has other sets."""
        super().restore(state)
        self._open()
        self.pairs = state["pairs"]
        ledger, streaks = part("ledger", state), part("streaks", state)
        if ledger["accounts"].shape[:-1] != self._ledger.accounts.shape[:-1]:
            return
        # Storage format 0005 has no bets with forecasts. They begin with the others' mean wealth.
        if more := len(self._shares) - ledger["accounts"].shape[-1]:
            wealth = np.logaddexp.reduce(
                ledger["accounts"] + np.log(SHARES), axis=-1, keepdims=True
            )
            ledger["accounts"] = np.concatenate([ledger["accounts"], *[wealth] * more], axis=-1)
            streaks = {
                name: np.pad(old, [(0, 0), (0, 0), (0, more)]) for name, old in streaks.items()
            }
        self._ledger.restore(ledger)
        self._streaks.restore(streaks)
