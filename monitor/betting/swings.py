"""This module proposes a tolerance against a history, from how far rates have swung in the past."""

import math
from typing import NamedTuple

import numpy as np

from monitor.betting.history.family import Family
from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.domain.evidence import Tolerance

MIN_REPLIES = 400
MARGIN = 1.25
_SHORTEST, _FEWEST_STRETCHES, _STANDARD_ERRORS = 100, 4, 2.0
_LEAST_EPSILON = 0.01


class Proposal(NamedTuple):
    """`swing` is the largest change of a rate that chance does not explain, and `epsilon` covers
    it. The replies were sorted into `bins`, unless their scores are yes or no."""

    swing: float
    epsilon: float
    bins: tuple[float, ...] | None


def propose(pairs: Array, tolerance: Tolerance) -> Proposal:
    """Propose from stored scores in the order of time. A vector's are a bound and a value, whose
    gap is what its test has seen. Raise InputError if they are too few."""
    pairs = pairs[np.isfinite(pairs[:, 1])]
    if len(pairs) < MIN_REPLIES:
        raise InputError(f"has {len(pairs):,} scored replies; it takes {MIN_REPLIES} to see swings")
    bins, scores = tolerance.bins, pairs[:, 1]
    if tolerance.vectors:
        swing = max(map(_highest_gap, _stretches((scores - pairs[:, 0])[:, None])))
    else:
        if not (bins or tolerance.yes_no):  # Edges lie between scores, so that ties stay together.
            cuts = np.unique(np.quantile(scores, [0.1, 0.3, 0.5, 0.7, 0.9], method="lower"))
            above = np.append(np.unique(scores), scores.max() + 1)
            bins = tuple(((cuts + above[np.searchsorted(above, cuts, "right")]) / 2).tolist())
        family = Family.of_bins(bins)
        inside = family.holds(scores, means=False)[:, family.guarded(tolerance.direction)]
        swing = max(map(_swing, _stretches(inside)))
    least = 0.05 if tolerance.vectors else _LEAST_EPSILON
    epsilon = min(max(math.ceil(100 * MARGIN * swing) / 100, least), 0.9)
    return Proposal(round(swing, 4), epsilon, bins)


def _stretches(values: Array) -> list[Array]:
    """Cut the values into stretches of several lengths, each as (stretches, replies, sets)."""
    lengths = (_SHORTEST << power for power in range(20))
    fitting = (length for length in lengths if len(values) // length >= _FEWEST_STRETCHES)
    return [values[len(values) % n :].reshape(-1, n, values.shape[1]) for n in fitting]


def _swing(stretches: Array) -> float:
    """Return the widest range of a set's rates, shrunk to the part of their variance that is
    clearly more than chance would give."""
    count, length, _ = stretches.shape
    rates = stretches.mean(axis=1)
    chance = stretches.var(axis=1, ddof=1).mean(axis=0) / length
    variance = rates.var(axis=0, ddof=1)
    real = (variance - chance * (1 + _STANDARD_ERRORS * math.sqrt(2 / (count - 1)))).clip(min=0.0)
    return float((np.ptp(rates, axis=0) * np.sqrt(real / np.maximum(variance, 1e-300))).max())


def _highest_gap(stretches: Array) -> float:
    errors = stretches.std(axis=1) / math.sqrt(stretches.shape[1])
    return max(float((stretches.mean(axis=1) - errors).max()), 0.0)
