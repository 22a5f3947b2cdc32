"""This module computes with scores, which may be any finite numbers, and formats them."""

import math
import sys
from collections.abc import Iterable, Sequence

LARGEST = sys.float_info.max


def finite(value: float) -> float:
    return min(max(value, -LARGEST), LARGEST)


def mean(values: Iterable[float]) -> float:
    """Return the mean without overflow, or 0 for no values."""
    scores = list(map(float, values))
    try:
        return math.fsum(scores) / max(len(scores), 1)
    except OverflowError:
        return finite(2 * math.fsum(score / (2 * len(scores)) for score in scores))


def scaled_gaps(pairs: Sequence[Sequence[float]]) -> list[float]:
    """Return each pair's second score less its first, in units of the largest score."""
    unit = max((abs(score) for pair in pairs for score in pair), default=0.0) or 1.0
    return [y / unit - x / unit for x, y in pairs]


def figure(value: float) -> str:
    """Format a number with about four digits, and never as a zero with a sign."""
    return format(value, ",.0f" if 1000 <= abs(value) < 1e9 else "z.4g")


def percent(share: float) -> str:
    return f"{share + 0.0:.0%}" if share >= 0.095 or not share else f"{100 * share:.2g}%"


def tenths(value: float) -> str:
    return f"{value:z.1f}"
