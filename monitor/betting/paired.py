"""This module gives intervals for a mean paired difference, from a sample of fixed size.

A sample is held as its distinct values in rising order, so no result depends on the order of items.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from monitor.betting.state import Array

STAKES = (0.9, 0.45, 0.18, 0.06, 0.02, 0.005)
"""The largest stake suits few items or disagreements, and the smallest a million noisy items."""
EDGE = 1e-12


@dataclass(frozen=True)
class Gaps:
    """`Gaps` holds differences, candidate less reference, each with its number of items."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, gaps: Array) -> "Gaps":
        values, counts = np.unique(gaps + 0.0, return_counts=True)
        return cls(values, counts.astype(np.float64))

    def __neg__(self) -> "Gaps":
        return Gaps(-self.values[::-1], self.counts[::-1])

    @property
    def size(self) -> float:
        return float(self.counts.sum())

    @property
    def mean(self) -> float:
        return float((self.values * self.counts).sum()) / self.size

    @property
    def deviation(self) -> float:
        return math.sqrt(((self.values - self.mean) ** 2 * self.counts).sum() / self.size)

    @property
    def largest(self) -> float:
        return float(np.abs(self.values).max())


Bound = Callable[[Gaps, float], float]
"""A `Bound` takes gaps and a risk, and gives a lower bound on the mean that is wrong that often."""


def interval(bound: Bound, worst: Gaps, best: Gaps, alpha: float) -> tuple[float, float]:
    """Return a two-sided interval. `worst` and `best` differ where a score is unknown."""
    return bound(worst, alpha / 2) + 0.0, 0.0 - bound(-best, alpha / 2)


@dataclass(frozen=True)
class Mixture:
    """`Mixture` is a bound for scores within a range `span` wide, of any distribution and size.

    In units of the span, a stake s bets `lam = s / (1 + m)` against the mean m. Each factor
    `1 + lam * (d - m)` is then at least `1 - s` and falls as m rises, and under the true mean their
    product is an e-value. So it reaches `1 / risk` with a chance of at most `risk`.
    """

    span: float

    def __call__(self, gaps: Gaps, risk: float) -> float:
        above_least = np.clip(1 + gaps.values / self.span, 0.0, 2.0)

        def evidence(mean: float) -> float:
            won = above_least / (1 + mean) - 1
            logs = [(gaps.counts * np.log1p(stake * won)).sum() for stake in STAKES]
            return float(np.logaddexp.reduce(logs)) - math.log(len(STAKES)) + math.log(risk)

        return self.span * least_unrejected(evidence, gaps.mean / self.span)


@dataclass(frozen=True)
class Student:
    """`Student` is a rough bound for scores with no known range, where none can always hold. It is
    shown, but proves nothing; `signs.py` has the test for such scores.

    It is Student's bound, widened because a sample may have missed a share of the items, which may
    differ as much as the largest gap does, the other way. So a few equal gaps prove no more than in
    a sign test. Where no item differs, the missed ones may differ by the `span` of the scores seen.
    """

    span: float

    def __call__(self, gaps: Gaps, risk: float) -> float:
        size = gaps.size
        margin = -math.expm1(math.log(risk) / size) * (2 * gaps.largest or self.span)
        if size > 1.5:
            margin = max(margin, -stdtrit(size - 1, risk) * gaps.deviation / math.sqrt(size - 1))
        return gaps.mean - float(margin)


def least_unrejected(evidence: Callable[[float], float], most: float) -> float:
    """Return the least mean from -1 up to `most` against which the log evidence is not above 0."""
    least = -1 + EDGE
    if most <= least or evidence(least) <= 0:
        return -1.0
    return most if evidence(most) >= 0 else float(brentq(evidence, least, most, xtol=1e-14))
