"""A round's observations for the scorer `failed`: one for each of its tests."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from monitor.domain.groups import LATER
from monitor.domain.messages import Outcome, Pair, is_dropped, lost_attempts


class Observation(NamedTuple):
    """Both sides' shares of lost first attempts, the tests that they feed, and the index of the
    pair that they are stored with."""

    shares: tuple[float, float]
    tests: tuple[str | None, ...]
    place: int


def observations(behavior: str, pairs: Sequence[Pair]) -> list[Observation]:
    """The whole gets the shares of all of its pairs, and so do later turns.

    A group's bets are on scores of 0 and 1, so it gets one pair: the first that was drawn for it.
    That leaves at least the round's first pair for the whole's observation to be stored with.
    """
    tests = [pair.tests_of(behavior) for pair in pairs]
    found, taken = list[Observation](), set[str | None]([None, LATER])
    reserved = next((index for index, fed in enumerate(tests) if None in fed), None)
    for index, fed in enumerate(tests):
        groups = tuple(name for name in fed if name not in taken)
        if groups and index != reserved and (shares := first_losses([pairs[index]])):
            found.append(Observation(shares, groups, index))
            taken.update(groups)
    for test in (None, LATER):
        mine = [index for index, fed in enumerate(tests) if test in fed]
        free = [index for index in mine if all(index != other.place for other in found)]
        if free and (shares := first_losses([pairs[index] for index in mine])):
            found.append(Observation(shares, (test,), max(free, key=lambda i: _telling(pairs[i]))))
    return found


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


def _telling(pair: Pair) -> tuple[bool, ...]:
    """Rank a pair as the example for an observation."""
    x, y = (bool(lost_attempts(outcome)) for outcome in pair.outcomes)
    return not pair.dropped, x != y, y, not pair.complete


def _losses(outcomes: Sequence[Outcome]) -> list[bool]:
    return [bool(lost_attempts(outcome)) for outcome in outcomes if not is_dropped(outcome)]
