"""Permutation tests, which hold at the few samples that a budget allows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist
from scipy.stats import permutation_test

from monitor.scorers.base import Scores

SPLITS = 5000
"""With more ways than this to split the rows, a test takes the real one and a sample."""


def _p_value(
    statistic: Callable[[NDArray[np.bool_]], Scores],
    first: int,
    total: int,
    rng: np.random.Generator,
) -> float:
    """`statistic` takes splits, each a mask of the rows that go to the first side."""
    rows = np.arange(total)

    def reaches_real(chosen: NDArray[np.int64], *_: object, axis: int = -1) -> Scores:
        splits = np.zeros((chosen.size // first + 1, total), dtype=bool)
        np.put_along_axis(splits, np.vstack([rows[:first], chosen]), True, axis)
        values = statistic(splits)
        # scipy's own allowance for rounding shrinks with the real value, and misses ties near 0.
        reached = values[1:] >= values[0] - 1e-9 * np.abs(values).max()
        return reached.reshape(chosen.shape[:-1]).astype(float)

    if 1 in (first, total - first):  # scipy refuses a side of one row, whose splits are rotations
        return float(reaches_real((rows[:, None] + rows[:first]) % total).mean())
    sides = rows[:first], rows[first:]
    test = permutation_test(
        sides, reaches_real, n_resamples=SPLITS - 1, alternative="greater", rng=rng
    )
    return float(test.pvalue)


def p_differ(x: Scores, y: Scores, rng: np.random.Generator) -> float:
    """That two sets of rows come from one distribution, by their energy distance."""
    if not len(x) or not len(y):
        return 1.0
    pooled = np.vstack([x, y])
    distances = cdist(pooled, pooled)

    def energy(splits: NDArray[np.bool_]) -> Scores:
        weights = np.where(splits, 1 / len(x), -1 / len(y))
        return -((weights @ distances) * weights).sum(axis=1)

    return _p_value(energy, len(x), len(pooled), rng)


def p_greater(high: Scores, low: Scores, rng: np.random.Generator) -> float:
    """That the values of `high` are no greater than those of `low`."""
    if not len(high) or not len(low):
        return 1.0
    pooled = np.concatenate([high, low])
    return _p_value(lambda splits: splits @ (pooled - pooled.mean()), len(high), len(pooled), rng)


def excess_distances(x: Scores, y: Scores) -> Scores:
    """How much further a row is from the other side's rows than from its own. Needs two pairs.

    There is one jackknife pseudo-value for each pair, so that their mean is the estimate and their
    scatter shows its error.
    """
    count, across = len(x), cdist(x, y)
    excess = (across + across.T - cdist(x, x) - cdist(y, y)) / 2
    each = (excess.sum(axis=1) - excess.diagonal()) / (count - 1)
    if count == 2:
        return each
    return count * each.mean() - (count - 1) * (count * each.mean() - 2 * each) / (count - 2)


def spread(x: Scores, y: Scores) -> float:
    """The mean distance between two rows of one side. Each side needs two."""
    return float(pdist(x).mean() + pdist(y).mean()) / 2
