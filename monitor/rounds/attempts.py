"""The scorer `failed` compares how often each side's first attempt is lost. Failures come in
bursts, so each of its tests gets one observation a round, which this module makes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from monitor.domain.groups import LATER
from monitor.domain.messages import Outcome, Pair, is_dropped, lost_attempts
from monitor.rounds.records import BetInput
from monitor.rounds.scoring import PairScores
from monitor.scorers.base import Scorer


class Observation(NamedTuple):
    """An observation holds each side's share of lost first attempts, and the tests that it feeds.
    It is stored with the pair whose index is `place`."""

    shares: tuple[float, float]
    tests: tuple[str | None, ...]
    place: int


def with_attempts(
    scorers: Mapping[str, Scorer],
    attempted: Sequence[Pair],
    admitted: Sequence[Pair],
    batch: BetInput,
) -> BetInput:
    """Add each `failed` behavior's observations to a batch, which has copies of the `admitted`
    pairs. Each is stored with one of the round's pairs, which joins the batch if need be."""
    pairs, rows, scores = list(batch.pairs), dict(batch.scored.rows), dict(batch.scored.scores)
    places = {id(pair): row for row, pair in enumerate(admitted)}
    for name, scorer in scorers.items():
        seen = list(filter(scorer.looks_at, attempted)) if scorer.of_attempts else []
        if not (made := observations(name, seen)):
            continue
        rows[name], scores[name] = [], np.array([observation.shares for observation in made])
        for _, tests, index in made:
            if (row := places.setdefault(id(seen[index]), len(pairs))) == len(pairs):
                pairs.append(seen[index])
            if pairs[row].tests_of(name) != tests:
                pairs[row] = replace(pairs[row], fed={**pairs[row].fed, name: tests})
            rows[name].append(row)
    return BetInput(pairs, PairScores(rows, scores, batch.scored.unscored))


def observations(behavior: str, pairs: Sequence[Pair]) -> list[Observation]:
    """Return a round's observations. The overall test gets the shares of all its pairs, and so does
    the test of later turns.

    A group's bets are on scores of 0 and 1, so a group gets one pair: the first that was drawn for
    it. The round's first pair is reserved, so that the overall observation can be stored with it.
    """
    tests = [pair.tests_of(behavior) for pair in pairs]
    made, taken = list[Observation](), set[str | None]([None, LATER])
    reserved = next((index for index, fed in enumerate(tests) if None in fed), None)
    for index, fed in enumerate(tests):
        groups = tuple(name for name in fed if name not in taken)
        if groups and index != reserved and (shares := first_losses([pairs[index]])):
            made.append(Observation(shares, groups, index))
            taken.update(groups)
    for test in (None, LATER):
        feeding = [index for index, fed in enumerate(tests) if test in fed]
        free = [index for index in feeding if all(index != other.place for other in made)]
        if free and (shares := first_losses([pairs[index] for index in feeding])):
            best = max(free, key=lambda index: _rank_as_example(pairs[index]))
            made.append(Observation(shares, (test,), best))
    return made


def first_losses(pairs: Sequence[Pair]) -> tuple[float, float] | None:
    """Return each side's share of first attempts that were lost, or None if a side made no attempt.
    Against a history, the reference's share is NaN.

    A dropped request is no attempt. It cannot depend on the reply, so leaving it out favors no
    side, while counting it as fine would make a side that is down look better than one that is up.
    """
    x, y = (_losses([pair.outcomes[side] for pair in pairs]) for side in range(2))
    if y and pairs[0].alone:
        return math.nan, fmean(y)
    return (fmean(x), fmean(y)) if x and y else None


def _rank_as_example(pair: Pair) -> tuple[bool, ...]:
    x, y = (bool(lost_attempts(outcome)) for outcome in pair.outcomes)
    return not pair.dropped, x != y, y, not pair.complete


def _losses(outcomes: Sequence[Outcome]) -> list[bool]:
    return [bool(lost_attempts(outcome)) for outcome in outcomes if not is_dropped(outcome)]
