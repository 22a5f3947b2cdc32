"""This module has permutation tests, which are valid on the few samples that a budget allows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist
from scipy.stats import permutation_test

from monitor.scorers.base import Scores

SPLITS = 5000
"""A test tries at most this many splits of the rows: the real one, and a sample of the others."""


def _p_value(
    statistic: Callable[[NDArray[np.bool_]], Scores],
    first: int,
    total: int,
    rng: np.random.Generator,
) -> float:
    """Return the p-value of `statistic`, which takes masks of the rows on the first side."""
    rows = np.arange(total)

    def reaches_real(chosen: NDArray[np.int64], *_: object, axis: int = -1) -> Scores:
        splits = np.zeros((chosen.size // first + 1, total), dtype=bool)
        np.put_along_axis(splits, np.vstack([rows[:first], chosen]), True, axis)
        values = statistic(splits)
        # SciPy's allowance for rounding shrinks with the real value, and misses ties near 0.
        reached = values[1:] >= values[0] - 1e-9 * np.abs(values).max()
        return reached.reshape(chosen.shape[:-1]).astype(float)

    if 1 in (first, total - first):  # SciPy refuses a side of one row. Its splits are rotations.
        return float(reaches_real((rows[:, None] + rows[:first]) % total).mean())
    sides = rows[:first], rows[first:]
    test = permutation_test(
        sides, reaches_real, n_resamples=SPLITS - 1, alternative="greater", rng=rng
    )
    return float(test.pvalue)


def p_differ(x: Scores, y: Scores, rng: np.random.Generator) -> float:
    """Return the p-value that two sets of rows share a distribution, by their energy distance."""
    if not len(x) or not len(y):
        return 1.0
    pooled = np.vstack([x, y])
    distances = cdist(pooled, pooled)

    def energy(splits: NDArray[np.bool_]) -> Scores:
        weights = np.where(splits, 1 / len(x), -1 / len(y))
        return -((weights @ distances) * weights).sum(axis=1)

    return _p_value(energy, len(x), len(pooled), rng)


def p_greater(high: Scores, low: Scores, rng: np.random.Generator) -> float:
    """Return the p-value that the values of `high` are no greater than those of `low`."""
    if not len(high) or not len(low):
        return 1.0
    pooled = np.concatenate([high, low])
    return _p_value(lambda splits: splits @ (pooled - pooled.mean()), len(high), len(pooled), rng)


def excess_distances(x: Scores, y: Scores) -> Scores:
    """Return how much further rows are from the other side's rows than from their own side's.

    There must be two pairs or more. Each gets a jackknife pseudo-value, so that the values' mean is
    the estimate and their scatter shows its error.
    """
    count, across = len(x), cdist(x, y)
    excess = (across + across.T - cdist(x, x) - cdist(y, y)) / 2
    by_pair = (excess.sum(axis=1) - excess.diagonal()) / (count - 1)
    if count == 2:
        return by_pair
    total = count * by_pair.mean()
    return total - (count - 1) * (total - 2 * by_pair) / (count - 2)


def spread(x: Scores, y: Scores) -> float:
    """Return the mean distance between two rows of the same side. Each side needs two rows."""
    return float(pdist(x).mean() + pdist(y).mean()) / 2
