"""A round's fourth stage: scoring its pairs, and choosing what is bet on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from monitor.domain.errors import ShiftwatchError
from monitor.domain.messages import Pair
from monitor.domain.threads import in_turn
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import attempts
from monitor.rounds.extracts import blanks, extracts, with_extracts
from monitor.rounds.health import faults
from monitor.rounds.health.scorer_checks import looks_at
from monitor.rounds.records import Asked, BetInput, Plan, Scored, copy_of
from monitor.rounds.scoring import Calls, PairScores, score_pairs


async def score(loaded: LoadedPolicy, plan: Plan, asked: Asked) -> Scored:
    """A scorer may fail for what a reply says, so its round takes the worst case like any loss."""
    rng, deadline = copy_of(asked.rng), loaded.policy.schedule.deadline
    scorers = {name: own for name, own in loaded.scorers.items() if not own.of_attempts}
    calls: Calls = []
    try:
        scored = await score_pairs(scorers, asked.admitted, rng, calls, deadline, spare=True)
        setback = None if asked.empty else faults.of_scorers(loaded, asked.admitted, scored)
        batch = BetInput(asked.admitted, scored)
        trial = batch if plan.probe and batch.pairs and not setback else None
        if plan.probe or (setback and not plan.status.epoch.pairs):  # nothing is at stake yet
            batch = BetInput([], PairScores())
        looks = await looks_at(loaded, plan, batch, rng, calls)
        batch = _with_attempts(loaded, asked.attempted, batch.pairs, await _noted(loaded, batch))
    except Exception as error:
        return Scored(calls, faults.of_crash(loaded, error, "scoring"))
    return Scored(calls, setback, scored.unscored, batch if batch.pairs else None, trial, looks)


async def _noted(loaded: LoadedPolicy, batch: BetInput) -> BetInput:
    """What the scores went by is only shown, so the batch goes on without it if that is slow."""
    working = loaded.scorers.keys() - batch.scored.errors.keys()
    scorers = {n: own for n, own in loaded.scorers.items() if n in working and extracts(own)}
    if not (scorers and batch.pairs):
        return batch
    blank = blanks(scorers, batch.scored)
    work = partial(with_extracts, batch.pairs, scorers, blank)
    if len(blank) == 2 * len(batch.pairs) * len(scorers):  # no scorer will run
        return BetInput(work(), batch.scored)
    with suppress(TimeoutError, ShiftwatchError):
        async with asyncio.timeout(loaded.policy.schedule.deadline):
            return BetInput(await in_turn(work, interrupt=True), batch.scored)
    return batch


def _with_attempts(
    loaded: LoadedPolicy, attempted: Sequence[Pair], admitted: Sequence[Pair], batch: BetInput
) -> BetInput:
    """Give each `failed` behavior its observations. Each is stored with one of the round's pairs,
    which joins the batch if no other behavior bets on it. The batch has copies of the
    `admitted`."""
    pairs, rows, scores = list(batch.pairs), dict(batch.scored.rows), dict(batch.scored.scores)
    places = {id(pair): row for row, pair in enumerate(admitted)}
    for name, scorer in loaded.scorers.items():
        mine = list(filter(scorer.looks_at, attempted)) if scorer.of_attempts else []
        if not (found := attempts.observations(name, mine)):
            continue
        rows[name], scores[name] = [], np.array([observation.shares for observation in found])
        for _, tests, index in found:
            if (row := places.setdefault(id(mine[index]), len(pairs))) == len(pairs):
                pairs.append(mine[index])
            if pairs[row].tests_of(name) != tests:
                pairs[row] = replace(pairs[row], fed={**pairs[row].fed, name: tests})
            rows[name].append(row)
    return BetInput(pairs, PairScores(rows, scores, batch.scored.unscored))
