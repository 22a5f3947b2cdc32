"""This module has the sign test, which `compare` uses for scores with no known range.

Such scores prove nothing about their mean, since one item that the sample missed can outweigh all
others. Their signs still do: whether an item fell by more than epsilon is a yes or a no, and the
number of yeses is binomial whatever the scores are. Between equal models an item is as likely to
rise as to fall, so at most half of those that change fall by more than epsilon.
"""

import numpy as np
from scipy.special import bdtrc

from monitor.betting.state import Array


def most_exceed(changes: Array, epsilon: float, risk: float) -> bool:
    """Return whether a sign test proves that most such changes are above epsilon.

    If at most half are, it says so with a chance of at most `risk`. NaN stands for an unknown
    change, and counts as one that is not above.

    >>> most_exceed(np.full(6, 3.0), 1.0, 0.025), most_exceed(np.full(5, 3.0), 1.0, 0.025)
    (True, False)
    """
    above = int((changes > epsilon * (1 + 1e-9)).sum())  # 1.3 - 1 is not above 0.3
    return above > 0 and bool(bdtrc(above - 1, len(changes), 0.5) <= risk)


def subsampled_means(items: Array, scores: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """Return each item's mean over a random choice of `sizes[item]` of its scores.

    A mean of many skewed scores lies above a single one more often than not. So both runs must
    have equally many scores for an item, or else equal models would seem to differ. The choice does
    not depend on the order in which the scores are given.
    """
    rising = np.lexsort((scores, items))
    items, scores = items[rising], scores[rising]
    turn = np.empty(len(items), np.int64)
    turn[np.lexsort((rng.random(len(items)), items))] = np.arange(len(items))
    chosen = turn - np.searchsorted(items, items) < sizes[items]
    return np.bincount(items[chosen], scores[chosen], len(sizes)) / sizes
