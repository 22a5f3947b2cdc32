"""This module turns an interval into a verdict, and says how many items would decide one."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from numbers import Real
from typing import get_args

import numpy as np
from scipy.special import ndtr

from monitor.betting.paired import Bound, Gaps, interval
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.domain.status import Verdict

POWER = 0.8
_LEVELS = 500
# These are the numbers from 1 to a billion that have at most two digits before their zeros.
_SIZES = sorted({digits * 10**zeros for digits in range(1, 101) for zeros in range(8)})


@dataclass(frozen=True)
class VerdictRule:
    """A `VerdictRule` tolerates a mean difference of `epsilon`, in the scores' units."""

    epsilon: float
    direction: Direction
    alpha: float

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 0 <= float(self.epsilon) < math.inf):
            raise InputError(
                f"epsilon must be at least 0 (0.02 is two points), not {self.epsilon!r}"
            )
        if self.direction not in get_args(Direction):
            raise InputError(f"direction must be any, up or down, not {self.direction!r}")
        if not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1):
            raise InputError(f"alpha must be between 0 and 1, not {self.alpha!r}")

    def shared_by(self, intervals: float) -> "VerdictRule":
        """Return the rule for that many intervals, which must all hold at once."""
        return replace(self, alpha=self.alpha / max(intervals, 1))

    @property
    def tolerated(self) -> tuple[float, float]:
        least = -math.inf if self.direction == "up" else -self.epsilon
        most = math.inf if self.direction == "down" else self.epsilon
        return least, most

    @property
    def ways(self) -> tuple[int, ...]:
        """Return the signs of the changes that are guarded against."""
        return {"any": (-1, 1), "down": (-1,), "up": (1,)}[self.direction]

    def verdict(self, low: float, high: float) -> Verdict:
        least, most = self.tolerated
        if high < least or low > most:
            return "shift"
        return "pass" if least < low and high < most else "undecided"

    def cleared(self, low: float, high: float) -> float:
        """Return the epsilon above which this interval passes."""
        return max(0.0, -low * (self.direction != "up"), high * (self.direction != "down")) + 0.0

    def proven(self, low: float, high: float) -> float:
        """Return the epsilon below which this interval is a shift."""
        return max(0.0, *(low if way > 0 else -high for way in self.ways))

    def items_needed(self, bound: Bound, seen: Gaps, least: int) -> int | None:
        """Return how many items decide with a chance of `POWER`, if their gaps are like those seen.
        Return None if a billion do not."""
        coarse, sizes = coarsened(seen), [size for size in _SIZES if size >= least]

        def decides(size: int) -> bool:
            gaps = Gaps(coarse.values, coarse.counts * (size / coarse.size))
            return self._chance(bound, gaps, seen.mean) >= POWER

        index = bisect_left(sizes, True, key=decides)
        return sizes[index] if index < len(sizes) else None

    def _chance(self, bound: Bound, gaps: Gaps, mean: float) -> float:
        """Return the chance of a verdict, for a normal mean and an interval as wide as this one."""
        low, high = (end - gaps.mean for end in interval(bound, gaps, gaps, self.alpha))
        error, (least, most) = gaps.deviation / math.sqrt(gaps.size), self.tolerated

        def between(start: float, end: float) -> float:
            if not error:
                return float(start < mean < end)
            return max(float(ndtr((end - mean) / error) - ndtr((start - mean) / error)), 0.0)

        shifts = between(-math.inf, least - high) + between(most - low, math.inf)
        return shifts + between(least - low, most - high)


def coarsened(gaps: Gaps) -> Gaps:
    """Return the gaps rounded to so few distinct values that many intervals take no time."""
    if len(gaps.values) <= _LEVELS:
        return gaps
    step = gaps.largest / _LEVELS
    levels, index = np.unique(np.round(gaps.values / step), return_inverse=True)
    return Gaps(levels * step, np.bincount(index, gaps.counts).astype(np.float64))
