"""This module chooses the sets of scores whose rates are watched, such as "longer than 300"."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.betting.state import Array
from monitor.domain.evidence import Direction

BURN_IN = 64
_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
_FEW_VALUES = 6


class Family(NamedTuple):
    """A `Family` lists sets, each from its low up to just below its high. A set's way is 1 for an
    upper set, -1 for a lower one, and 0 for a single bin. A family has the sets of every direction,
    so that a history outlasts a change of direction."""

    lows: Array
    highs: Array
    ways: Array

    @classmethod
    def of_bins(cls, bins: Sequence[float] | None = None) -> "Family":
        edges = np.array(bins or (0.5,))  # One edge parts yes from no.
        return cls._between(edges, edges, edges)

    @classmethod
    def of_burn_in(cls, scores: Array) -> "Family":
        """Return sets that lie strictly above and below some of these scores, the extremes among
        them. A value that was never seen is then in a set that the burn-in left empty or small."""
        marks = np.unique(scores)
        if len(marks) > _FEW_VALUES:
            marks = np.unique(np.quantile(scores, _LEVELS, method="lower"))
        rising = np.nextafter(np.union1d(marks, [scores.max()]), np.finfo(float).max)
        return cls._between(rising, np.union1d(marks, [scores.min()]), rising)

    @classmethod
    def _between(cls, upper: Array, lower: Array, inner: Array) -> "Family":
        sets = [(low, np.inf, 1) for low in upper] + [(-np.inf, high, -1) for high in lower]
        sets += [(low, high, 0) for low, high in pairwise(inner)]
        return cls(*np.array(sets, dtype=np.float64).T)

    def guarded(self, direction: Direction) -> Array:
        """Return the indexes of the sets whose rise is a move in that direction."""
        if direction == "any":
            return np.arange(len(self.ways))
        return np.flatnonzero(self.ways == (1 if direction == "up" else -1))

    def holds(self, scores: Array, *, means: bool) -> Array:
        """Return 1 where a set holds a score, or else 0, and NaN for a lost reply. With `means`, a
        score is a share of a round: that much is in the upper set, and the rest in the lower."""
        column = scores[..., None]
        if means:
            inside = np.where(self.ways > 0, column, 1 - column).clip(0.0, 1.0)
        else:
            inside = (self.lows <= column) & (column < self.highs)
        return np.where(np.isfinite(column), inside, np.nan)
