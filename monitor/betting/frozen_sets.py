"""This module freezes the sets of scores that an incident's bets watch, when a test fires."""

from typing import NamedTuple

import numpy as np

from monitor.betting.history.family import Family
from monitor.betting.state import Array, State, nest, part
from monitor.betting.witnesses.base import complete, tied
from monitor.domain.evidence import Tolerance

MAX_SETS = 24


class FrozenSets(NamedTuple):
    """`FrozenSets` turn each pair into one *rate* for each set.

    Against a history, the rate is 1 if the candidate's score is in the set, and otherwise 0. For a
    `paired` score it is the gap between the sides, scaled to [0, 1], so that no gap gives one half.
    `means` is as for `Family.holds`. `indexes` picks the family's sets that are watched, and the
    shift shows most in the first.
    """

    family: Family
    paired: bool
    means: bool
    indexes: Array

    @classmethod
    def of_pairs(cls, tolerance: Tolerance, earlier: Array, shifted: Array) -> "FrozenSets":
        """Choose the sets for a paired score, from recent pairs and those that show its shift."""
        earlier, shifted = complete(earlier), complete(shifted)
        if tolerance.bins or tolerance.yes_no or tolerance.means or not len(earlier):
            family = Family.of_bins(tolerance.bins)
        else:
            parts = [Family.of_burn_in(earlier[:, 0]), *_best_cut(shifted, tolerance)]
            family = Family(*map(np.concatenate, zip(*parts, strict=True)))
        sets = cls(family, True, tolerance.means, family.guarded(tolerance.direction))
        return sets.led_by(shifted, np.full(len(sets.indexes), 0.5))

    def led_by(self, shifted: Array, usual: Array) -> "FrozenSets":
        """Return the sets, led by the one whose rate in these pairs most exceeds the `usual`."""
        excess = (self.rates(shifted)[0] - usual).sum(axis=0)
        lead, count = int(excess.argmax()), len(self.indexes)
        others = np.linspace(0, count - 1, min(count, MAX_SETS)).round().astype(int)
        return self._replace(indexes=self.indexes[np.r_[lead, others[others != lead]]])

    def rates(self, pairs: Array) -> tuple[Array, Array]:
        """Return the rates, (pairs, sets), with lost replies at their lowest and their highest."""
        x, y = self.family.holds(pairs, means=self.means)[..., self.indexes].swapaxes(0, 1)
        low, high = np.fmax(y, 0.0), np.fmin(y, 1.0)
        if not self.paired:
            return low, high
        low, high = (1 + low - np.fmin(x, 1.0)) / 2, (1 + high - np.fmax(x, 0.0)) / 2
        low[tied(pairs)] = high[tied(pairs)] = 0.5
        return low, high

    def state(self) -> State:
        kinds = np.array([self.paired, self.means])
        return nest("family", self.family._asdict()) | {"kinds": kinds, "indexes": self.indexes}

    @classmethod
    def restored(cls, state: State) -> "FrozenSets":
        paired, means = state["kinds"].tolist()
        return cls(Family(**part("family", state)), paired, means, state["indexes"])


def _best_cut(shifted: Array, tolerance: Tolerance) -> list[Family]:
    """Return the sets above and below the score at which the two sides part most, if any."""
    if not len(shifted):
        return []
    cuts = np.unique(shifted)
    below = [np.searchsorted(np.sort(side), cuts) for side in shifted.T]
    rise = below[0] - below[1]
    parted = {"up": rise, "down": -rise, "any": np.abs(rise)}[tolerance.direction]
    return [Family.of_bins([cuts[parted.argmax()]])]
