"""These bets follow a test that has fired, to find whether its shift grows, comes back or goes.

Every observation is a rate between 0 and 1 for each of a few `FrozenSets`. The shift shows most in
the first set. Two kinds of bets run side by side.

*Bets on a fall* are placed at a grid of levels. Wealth rises with the level, so the least level
whose wealth has ever reached `1 / d` is an upper bound on the lowest rate since the onset, and is
wrong with a chance of at most d. The bound never rises. The shift has gone once every set's bound
is down to the level that the test tolerates.

*Bets on a rise* are placed epsilon above the bound, and find a shift that got worse. After a
rollback the bound falls. Once it is near the tolerated level, the shift is *calm*: the bets begin
afresh without that margin, and so find a relapse about as soon as the shift was first found.

No bet on a rise is ever placed below the tolerated level, so none can expect to win while the test
is within its tolerance. Nor can it while the shift merely lasts, unless the bound is wrong. There
are three bounds, or *rungs*, and the bets on all must win. `history/bets.py` proves this valid.
"""

from typing import Literal, NamedTuple

import numpy as np

from monitor.betting.history.bets import ODDS, RUNGS, SHARES, log_multipliers
from monitor.betting.ledger import Ledger, Streaks
from monitor.betting.state import Array, State, nest, part

CALM = 0.15
"""A shift is calm once its middle bound exceeds the tolerated rate by this part of its size."""
WORSE, BACK, GONE = 1 / 18, 1 / 6, 1 / 4
"""Each rung of the bets on a rise gets `WORSE` of alpha, or `BACK` once the shift is calm. A wrong
recovery gets `GONE`, and a wrong bound of the other sets the twelfth that is left."""
_FALLEN = 0.4
"""A rise is called a relapse if the bound had fallen to this part of the shift's size."""
_GRID = np.linspace(0.0, 1.0, 64) ** 2
_RESERVE, _PACE = 0.6, 128.0
_CHUNK = 16


def repeat_share(repeats: int) -> float:
    """Return the part of alpha for a test that has begun afresh so often. The parts sum to 1."""
    return 0.2 / (repeats * (repeats + 1)) if repeats else 0.8


class Levels(NamedTuple):
    """`Levels` holds the rates at which an incident's bets are placed.

    Attributes:
        tolerated: For each set, the rate below which the shift has gone.
        floors: For each set, the rate up to which there is no shift. It is above `tolerated` only
            while a history's bound is widened for an edit.
        margin: Epsilon, on the scale of the rates.
        calm: The first set's bound at which the shift is calm.
        stake: The index of the stake that would find a relapse soonest.
    """

    tolerated: Array
    floors: Array
    margin: Array
    calm: Array
    stake: Array

    @classmethod
    def of(cls, tolerated: Array, floors: Array, margin: float, shifted: Array) -> "Levels":
        """Choose the levels from `shifted`, the first set's rates in the pairs that fired."""
        size = shifted.mean() if len(shifted) else 0.0
        calm = tolerated[0] + CALM * max(size - tolerated[0], 0.0)
        stake = log_multipliers(shifted, np.array(calm), ODDS).sum(axis=0).argmax()
        return cls(tolerated, floors, *map(np.array, (margin, calm, stake)))


class Rise(NamedTuple):
    """A `Rise` says that the bets on a `set` won at observation `place`, after a `streak`."""

    kind: Literal["worse", "back"]
    set: int
    place: int
    streak: int


class IncidentTest:
    """In an `IncidentTest`, `log_threshold` bounds false rises, and `alpha` false recoveries."""

    def __init__(self, levels: Levels, log_threshold: float, alpha: float) -> None:
        self.levels, self.calm, self._repeats = levels, False, 0
        self._log_threshold, self._alpha = log_threshold, alpha
        lowest, count = np.minimum(levels.tolerated, 1.0)[:, None], len(levels.tolerated)
        self._grid = lowest + (1.0 - lowest) * _GRID
        shares = np.r_[max(count - 1, 1), np.ones(count - 1)]
        self._log_shares = np.log(shares / shares.sum())
        highest = log_threshold - self._log_shares - np.log(BACK)
        self._marks = highest[:, None] * np.arange(RUNGS + 1) / RUNGS
        self._earlier_bounds = np.ones((count, RUNGS))
        self._open_falls()
        self._open_rises()

    def _open_falls(self) -> None:
        self._falls = Ledger((1, *self._grid.shape), SHARES, _RESERVE, _PACE)
        self._peaks = np.zeros(self._grid.shape)

    def _open_rises(self) -> None:
        favorite = np.arange(len(SHARES)) == self.levels.stake
        shares = 0.3 * SHARES + 0.7 * favorite if self.calm else SHARES
        self._rises = Ledger((1, len(self._grid), RUNGS), shares, _RESERVE, _PACE)
        self._streaks = Streaks((1, len(self._grid), len(ODDS)))

    @property
    def recovered(self) -> bool:
        proven = self._peaks[:, 0] >= -np.log(GONE * self._alpha)
        return bool((proven | (self.levels.tolerated >= 1)).all())

    @property
    def suspicion(self) -> float:
        """Return the log of what the best recent run of bets on a rise has won."""
        return float(self._streaks.best()[0][0])

    def begin_afresh(self, widening: float = 0.0) -> None:
        """Begin all bets again, with a smaller part of alpha, and keep the bounds.

        This is needed when later observations may come from the same users as earlier ones, or from
        other prompts. Other prompts can raise a rate by `widening`.
        """
        self._earlier_bounds = self._bounds(self._peaks) + widening
        self._repeats += 1
        self._open_falls()
        self._open_rises()

    def bet_on_fall(self, rates: Array) -> Array:
        """Tighten the bounds with (observations, sets), and return the peaks after each."""
        won = log_multipliers(rates[:, None, :, None], self._grid, 1 / ODDS)
        path = self._falls.play(np.zeros(1, int), won, np.ones((len(rates), 1), int))[:, 0]
        path += np.log(repeat_share(self._repeats))
        peaks = np.maximum(self._peaks, np.maximum.accumulate(path))
        self._peaks = peaks[-1]
        return peaks

    def update(self, low: Array, high: Array, watched: int) -> Rise | None:
        """Bet on (observations, sets). `low` and `high` take a lost reply at either extreme. Only
        the first `watched` sets can show a rise."""
        for start in range(0, len(low), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            if rise := self._play(low[chunk], high[chunk], watched):
                return rise._replace(place=start + rise.place)
            if not self.calm and self._bounds(self._peaks)[0, RUNGS // 2] <= self.levels.calm:
                self.calm = True
                self._open_rises()
        return None

    def _play(self, low: Array, high: Array, watched: int) -> Rise | None:
        before = self._peaks[None]
        bounds = self._bounds(np.concatenate([before, self.bet_on_fall(high)[:-1]]))
        margin = self.levels.margin * (not self.calm)
        levels = np.maximum(bounds + margin, self.levels.floors[:, None])
        levels[:, watched:] = 1.0
        won = log_multipliers(low[:, None, :, None], levels[:, None], ODDS)
        row, present = np.zeros(1, int), np.ones((len(low), 1), int)
        capital = repeat_share(self._repeats) * (BACK if self.calm else WORSE)
        path = self._rises.play(row, won, present)[:, 0] + np.log(capital)
        streaks = self._streaks.play(row, won[..., RUNGS // 2, :], present)[:, 0]
        by_set = (path + self._marks[:, :-1]).min(axis=-1) + self._log_shares
        if not (crossed := (by_set >= self._log_threshold).any(axis=1)).any():
            return None
        index = int(crossed.argmax())
        risen = int(by_set[index].argmax())
        tolerated, calm = self.levels.tolerated[0], self.levels.calm
        fell = bounds[index, 0, RUNGS // 2] <= tolerated + (calm - tolerated) * _FALLEN / CALM
        kind: Literal["worse", "back"] = "back" if fell and not risen else "worse"
        return Rise(kind, risen, index, max(int(streaks[index]), 1))

    def _bounds(self, peaks: Array) -> Array:
        """Return (..., sets, rungs): the least level whose wealth has reached each rung's mark."""
        short = (peaks[..., None, :-1] < self._marks[:, 1:, None]).sum(axis=-1)
        bounds = self._grid[np.arange(len(self._grid))[:, None], short]
        return np.minimum(bounds, self._earlier_bounds)

    def state(self) -> State:
        return {
            **nest("levels", self.levels._asdict()),
            "thresholds": np.array([self._log_threshold, self._alpha]),
            "calm": np.array(self.calm),
            "repeats": np.array(self._repeats),
            "earlier_bounds": self._earlier_bounds,
            "peaks": self._peaks,
            **nest("falls", self._falls.state()),
            **nest("rises", self._rises.state()),
            **nest("streaks", self._streaks.state()),
        }

    @classmethod
    def restored(cls, state: State) -> "IncidentTest":
        test = cls(Levels(**part("levels", state)), *state["thresholds"].tolist())
        test.calm, test._repeats = bool(state["calm"]), int(state["repeats"])
        test._earlier_bounds, test._peaks = state["earlier_bounds"], state["peaks"]
        test._open_rises()
        test._falls.restore(part("falls", state))
        test._rises.restore(part("rises", state))
        test._streaks.restore(part("streaks", state))
        return test
