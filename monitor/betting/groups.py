"""This module holds the group tests of a behavior whose replies come in pairs.

A group sees few pairs, and there may be hundreds, so its witness is one step: 1 above a cut, and 0
below. The cut is the one that would have won most on the group's last 32 pairs. A step is a
witness like any other, so no bet on it can expect to win while the group is within its tolerance.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from monitor.betting.clearing import BURN_IN, Clearing
from monitor.betting.ledger import EntryGrid, Ledger, Streaks
from monitor.betting.means import MeanClearing, mean_values
from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamSettings, witness_input
from monitor.betting.witnesses.base import recency, tied, ties_as_lost
from monitor.domain.groups import Standing

STAKES = np.array([0.95, 0.62, 0.3, 0.1])
SHARES = np.array([0.35, 0.35, 0.2, 0.1])
RESERVE, PACE = 0.7, 256.0
CLEARING_BURN_IN = 12
_WEIGHTS = recency(BURN_IN, 16.0)
_LARGEST = float(np.finfo(np.float32).max)


class ParallelTests:
    """`ParallelTests` share a tolerance and a threshold, and each is a row of the same arrays.

    A subclass has `standings` and `update`. That bets on each pair in the test beside it, and
    returns the tests that fired, each with its pair's index. A test with only a part of its alpha
    has `log_capitals` below 0. `alphas` has the chance with which each may be cleared wrongly.
    """

    _ledger: Ledger
    _streaks: Streaks

    def __init__(self, settings: StreamSettings, count: int) -> None:
        self.settings, self.log_threshold = settings, settings.log_threshold
        self.log_capitals, self.alphas = np.zeros(count), np.full(count, settings.alpha)
        self.detected_at = np.zeros(count, np.int64)
        self._onsets = np.zeros(count, np.int64)

    def restart(self, row: int) -> None:
        self.detected_at[row] = 0
        self._ledger.restart(row)
        self._streaks.restart(row)

    def _standings(self, pairs: Array, log_wealth: Array, *rest: Array) -> list[Standing]:
        marks = np.where(self.detected_at > 0, [self.detected_at, self._onsets], np.array(None))
        columns = (pairs, (log_wealth + self.log_capitals).round(4), *marks, *rest)
        return list(map(Standing, *(column.tolist() for column in columns)))

    def state(self) -> State:
        state = {"detected_at": self.detected_at, "onsets": self._onsets}
        return state | nest("ledger", self._ledger.state()) | nest("streaks", self._streaks.state())

    def restore(self, state: State) -> None:
        self.detected_at, self._onsets = state["detected_at"], state["onsets"]


class PairedGroups(ParallelTests):
    """`PairedGroups` also clears each group. A pass needs them all, so each has the full alpha."""

    def __init__(self, settings: StreamSettings, count: int) -> None:
        super().__init__(settings, count)
        tolerance = settings.tolerance
        bins = tolerance.bins or ((0.5,) if tolerance.yes_no else None)
        self._tolerance = replace(tolerance, bins=None if tolerance.range else bins)
        self._clearing_class = MeanClearing if tolerance.range else Clearing
        self._signs = np.array([1.0, -1.0] if tolerance.direction == "any" else [1.0])
        self._ledger = Ledger((count, len(self._signs)), SHARES, RESERVE, PACE)
        self._streaks = Streaks(self._ledger.accounts.shape)
        self._one_edge = len(bins or ()) == 1
        self._window = np.full((count, 0 if self._one_edge else BURN_IN, 2), np.nan, np.float32)
        self._cleared = np.zeros(count, bool)
        self._clearings: dict[int, Clearing] = {}

    def restart(self, row: int) -> None:
        super().restart(row)
        self._window[row], self._cleared[row] = np.nan, False
        self._clearings.pop(row, None)

    def update(self, tests: Array, pairs: Array) -> dict[int, int]:
        seen = witness_input(self._tolerance, pairs)
        # Scores are compared as the window holds them. Rounding keeps their order.
        seen = np.where(np.isinf(seen), seen, seen.clip(-_LARGEST, _LARGEST)).astype(np.float32)
        turns, fired = EntryGrid.of(tests), dict[int, int]()
        for entries, present in zip(turns.entries, turns.present, strict=True):
            fires = self._play(turns.rows[present], seen[entries[present]])
            fired |= {int(tests[entry]): int(entry) for entry in entries[present][fires]}
        return fired

    def _play(self, rows: Array, pairs: Array) -> Array:
        """Bet on one pair for each of these groups, and return which of them fire."""
        epsilon, cuts = self._tolerance.epsilon, self._cuts(rows)
        scores = pairs[..., None] * self._signs
        values = np.where(np.isnan(scores), np.nan, scores > cuts[:, None])
        if self._tolerance.range:
            values = mean_values(self._tolerance.direction, ties_as_lost(pairs))
        gaps = np.fmax(values[:, 1], 0.0) - np.fmin(values[:, 0], 1.0)
        gaps[tied(pairs)] = 0.0
        # An epoch begins at a pair that was chosen for its replies, so nothing is staked on that.
        stakes = STAKES / (1 + epsilon) * np.isfinite(cuts)[..., None] * self._ledger.pairs.any()
        gains = np.log1p(stakes * (gaps[..., None] - epsilon))[None]
        present = np.ones((1, len(rows)), int)
        by_sign = self._ledger.play(rows, gains, present)[0]
        streaks = self._streaks.play(rows, gains, present)[0]
        log_wealth = self._mixed(by_sign) + self.log_capitals[rows]
        fires = (log_wealth >= self.log_threshold) & (self.detected_at[rows] == 0)
        self.detected_at[rows[fires]] = self._ledger.pairs[rows[fires]]
        self._onsets[rows[fires]] = self._ledger.pairs[rows[fires]] - streaks[fires]
        for index in np.flatnonzero((self.detected_at[rows] == 0) & ~self._cleared[rows]):
            only, sign = slice(index, index + 1), int(by_sign[index].argmax())
            self._bet_on_clearing(int(rows[index]), pairs[only], values[only, :, sign])
        usable = np.isfinite(pairs).all(axis=1) & (not self._one_edge)
        if usable.any():
            older = self._window[rows[usable], 1:]
            self._window[rows[usable]] = np.concatenate([older, pairs[usable, None]], axis=1)
        return fires

    def _cuts(self, rows: Array) -> Array:
        """Return the cuts, (groups, signs). With no pair yet a cut is -inf, and has no stake."""
        if self._one_edge:
            middle = -0.5 if self._tolerance.direction == "down" else 0.5
            return np.tile(middle * self._signs, (len(rows), 1))
        window = self._window[rows, None] * self._signs[:, None, None]
        cuts = window.reshape(len(rows), len(self._signs), -1)
        above = window[:, :, None] > cuts[..., None, None]
        won = above[..., 1] @ _WEIGHTS - above[..., 0] @ _WEIGHTS
        # The highest score is the last choice, since only a new kind of score can pass it.
        cuts = np.nan_to_num(cuts, nan=-np.inf)
        won[cuts == cuts.max(axis=-1, keepdims=True)] = -BURN_IN
        won[np.isinf(cuts)] = -np.inf
        return np.take_along_axis(cuts, won.argmax(axis=-1)[..., None], axis=-1)[..., 0]

    def _mixed(self, by_sign: Array) -> Array:
        return np.logaddexp.reduce(by_sign, axis=-1) - np.log(len(self._signs))

    def _bet_on_clearing(self, row: int, pair: Array, live: Array) -> None:
        """Play a group's clearing bets, or begin them once its references can set the bins."""
        references = self._window[row, -CLEARING_BURN_IN:, 0].astype(np.float64)
        if clearing := self._clearings.get(row):
            clearing.play(pair, live)
            if clearing.cleared:
                self._cleared[row] = True
                del self._clearings[row]
        elif self._tolerance.clearable and np.isfinite(references).all():
            alpha = float(self.alphas[row])
            self._clearings[row] = self._clearing_class.begin(self._tolerance, alpha, references)

    def standings(self) -> list[Standing]:
        log_wealth, best = self._mixed(self._ledger.log_wealth()), self._streaks.best()
        return self._standings(self._ledger.pairs, log_wealth, self._cleared, *best)

    def state(self) -> State:
        state = super().state() | {"window": self._window, "cleared": self._cleared}
        for row, clearing in self._clearings.items():
            state |= nest(f"clearing/{row}", clearing.state)
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        self._clearings = {}
        self._window, self._cleared = state["window"], state.get("cleared", self._cleared)
        self._ledger.restore(part("ledger", state))
        self._streaks.restore(part("streaks", state))
        saved: defaultdict[int, State] = defaultdict(dict)
        for key, value in part("clearing", state).items():
            number, _, name = key.partition("/")
            saved[int(number)][name] = value
        for row, arrays in saved.items():
            self._clearings[row] = self._clearing_class(
                self._tolerance, float(self.alphas[row]), arrays
            )
