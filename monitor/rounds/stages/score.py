"""This stage scores the round's pairs, and chooses what is bet on.

Stored references are scored anew too, so each bet stays fair after a scorer has been corrected.
The scorer `failed` compares how often each side's first attempt is lost. Failures come in bursts,
so each of its tests gets one observation a round.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from monitor.domain.errors import ShiftwatchError
from monitor.domain.groups import LATER
from monitor.domain.messages import Outcome, Pair, is_dropped, lost_attempts
from monitor.domain.threads import in_queued_thread
from monitor.rounds.extracts import blanks, with_extracts
from monitor.rounds.health import faults
from monitor.rounds.health.scorer_checks import check_scorers
from monitor.rounds.records import Asked, BetInput, Plan, Scored, copy_of
from monitor.rounds.scoring import Calls, PairScores, score_pairs
from monitor.rounds.sources.base import Source
from monitor.scorers.base import Scorer
from monitor.scorers.hosted import overrides


async def score(source: Source, plan: Plan, asked: Asked) -> Scored:
    """Score the admitted pairs. A scorer may fail because of what a reply says, so the replies
    that it leaves unscored count at their worst, as lost ones do."""
    scorers, rng, calls = source.scorers, copy_of(asked.rng), Calls()
    of_replies = {name: scorer for name, scorer in scorers.items() if not scorer.of_attempts}
    pairs = asked.admitted
    try:
        scores = await score_pairs(
            of_replies, pairs, rng, calls, plan.deadline, keep_going=True, share=source.share
        )
        failure = None if asked.empty else faults.of_scorers(source, pairs, scores)
        batch = BetInput(pairs, scores)
        trial = batch if plan.trial and pairs and not failure else None
        # Skipping a pair is valid only if that is settled beforehand, so a trial's pair never
        # counts, even if it is answered. Before an epoch's first pair, nothing is at stake.
        if plan.trial or (failure and not plan.status.epoch.pairs):
            batch = BetInput([], PairScores())
        checks = await check_scorers(scorers, plan, batch, rng, calls)
        extracted = await _with_extracts(scorers, batch, plan.deadline)
        batch = _with_attempts(scorers, asked.attempted, batch.pairs, extracted)
    except Exception as error:
        return Scored(calls, faults.of_crash(source, error, "scoring"))
    return Scored(calls, failure, scores.unscored, batch if batch.pairs else None, trial, checks)


async def _with_extracts(
    scorers: Mapping[str, Scorer], batch: BetInput, deadline: float | None
) -> BetInput:
    """Add extracts to the replies. They are only shown, so a slow scorer's are left out."""
    extracting = {
        name: scorer
        for name, scorer in scorers.items()
        if name not in batch.scored.errors and overrides(scorer, "extracted_from")
    }
    if not (extracting and batch.pairs):
        return batch
    blank = blanks(extracting, batch.scored)
    work = partial(with_extracts, batch.pairs, extracting, blank)
    if len(blank) == 2 * len(batch.pairs) * len(extracting):  # No scorer will run.
        return BetInput(work(), batch.scored)
    with suppress(TimeoutError, ShiftwatchError):
        async with asyncio.timeout(deadline):
            return BetInput(await in_queued_thread(work, interrupt=True), batch.scored)
    return batch


class Observation(NamedTuple):
    """An observation holds each side's share of lost first attempts, and the tests that it feeds.
    It is stored with the pair whose index is `place`."""

    shares: tuple[float, float]
    tests: tuple[str | None, ...]
    place: int


def _with_attempts(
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
        if not (made := _observations(name, seen)):
            continue
        rows[name], scores[name] = [], np.array([observation.shares for observation in made])
        for _, tests, index in made:
            if (row := places.setdefault(id(seen[index]), len(pairs))) == len(pairs):
                pairs.append(seen[index])
            if pairs[row].tests_of(name) != tests:
                pairs[row] = replace(pairs[row], fed={**pairs[row].fed, name: tests})
            rows[name].append(row)
    return BetInput(pairs, PairScores(rows, scores, batch.scored.unscored))


def _observations(behavior: str, pairs: Sequence[Pair]) -> list[Observation]:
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
