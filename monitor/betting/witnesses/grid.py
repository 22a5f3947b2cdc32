"""This module sorts scalar scores into cells of nearly equal rank, and describes each cell."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from monitor.betting.state import Array

# Up to 64 cells, linear algebra stays on one thread, where it is fastest.
CELLS = 64
_STEPS = np.arange(1, CELLS) / CELLS
# Cells narrow toward both tails, where rare events live.
_LEVELS = 0.5 * _STEPS + 0.25 * (1.0 - np.cos(np.pi * _STEPS))
BUMPS = (6, 20)
FEATURES = 4 + sum(BUMPS)


def _lengths(starts: Array, end: int) -> Array:
    return np.concatenate((starts[1:], (end,))) - starts


@dataclass(frozen=True)
class Grid:
    """A `Grid` holds the cells in rising order.

    Attributes:
        lows: The smallest score seen in each cell. The outer cells have no outer edge.
        mass: The share of scores in each cell.
        level: Each cell's mean score, standardized.
        purity: The chance that two of a cell's scores are the very same value.
        top: The largest score seen.
        exact: Whether every distinct score has a cell to itself.
    """

    lows: Array
    mass: Array
    level: Array
    purity: Array
    top: Array
    exact: Array

    @classmethod
    def fit(cls, scores: Array) -> "Grid":
        ordered = np.sort(scores, axis=None)
        starts = runs = np.concatenate(((True,), ordered[1:] != ordered[:-1])).nonzero()[0]
        exact = len(starts) <= CELLS
        if not exact:
            # Cutting at the change of value nearest each level gives a frequent value a cell.
            nearest = np.searchsorted((starts[1:] + starts[:-1]) / 2, _LEVELS * len(ordered))
            starts = np.unique(np.append(0, starts[nearest]))
        counts = _lengths(starts, len(ordered))
        mass = counts / len(ordered)
        means = np.add.reduceat(ordered / (np.abs(ordered).max() or 1.0), starts) / counts
        means -= mass @ means
        level = means / (np.sqrt(mass @ means**2) or 1.0)
        repeats = _lengths(runs, len(ordered))
        ties = np.add.reduceat(repeats * (repeats - 1), np.searchsorted(runs, starts))
        purity = ties / np.maximum(counts * (counts - 1), 1)
        return cls(ordered[starts], mass, level, purity, np.array(ordered[-1]), np.array(exact))

    def cells(self, scores: Array) -> Array:
        return self.lows[1:].searchsorted(scores, side="right")

    def covers(self, scores: Array) -> bool:
        """Return false if a score is of a new kind, which the cells would take for an old one."""
        if self.exact:
            return bool((self.lows[self.cells(scores)] == scores).all())
        return bool(self.lows[0] <= scores.min() and scores.max() <= self.top)

    def features(self) -> Array:
        """Return smooth functions of the cells, (cells, FEATURES): the rank, the normal score, its
        square, the raw value, and bumps of two widths along the ranks."""
        ranks = self.mass.cumsum() - self.mass / 2
        normal = ndtri(ranks)
        columns = [3.46 * (ranks - 0.5), normal, (normal**2 - 1) / 1.41, self.level.clip(-4, 4)]
        for count in BUMPS:
            centers = (np.arange(count) + 0.5) / count
            columns.append(np.exp(-0.5 * ((ranks[:, None] - centers) * count) ** 2))
        return np.column_stack(columns)
