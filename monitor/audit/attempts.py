"""A round's one observation for the scorer `failed`."""

import math
from collections.abc import Sequence
from statistics import fmean

from monitor.domain.probes import Outcome, Pair, is_dropped, lost_attempts


def first_losses(pairs: Sequence[Pair]) -> tuple[float, float] | None:
    """Each side's share of first attempts that were lost. None if a side made no attempt, and NaN
    for the reference of replies that are alone.

    A dropped request is no attempt. It cannot depend on the reply, so leaving it out favors no
    side, while counting it as fine would make a side that is down look better than one that is up.
    """
    x, y = (_losses([pair.outcomes[side] for pair in pairs]) for side in range(2))
    if y and pairs[0].alone:
        return math.nan, fmean(y)
    return (fmean(x), fmean(y)) if x and y else None


def most_telling(pairs: Sequence[Pair]) -> Pair:
    """The pair that is stored with the observation, and so shown as its example."""

    def rank(pair: Pair) -> tuple[bool, ...]:
        x, y = (bool(lost_attempts(outcome)) for outcome in pair.outcomes)
        return not pair.dropped, x != y, y, not pair.complete

    return max(pairs, key=rank)


def _losses(outcomes: Sequence[Outcome]) -> list[bool]:
    return [bool(lost_attempts(outcome)) for outcome in outcomes if not is_dropped(outcome)]
