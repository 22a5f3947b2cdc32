"""A round's third stage: asking for its pairs."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from monitor.domain.messages import SIDES, Failure, Pair, Reply
from monitor.domain.shortages import NO_TRAFFIC
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Asked, Drawn, Plan, copy_of
from monitor.rounds.scoring import Calls
from monitor.rounds.sides import NOT_ASKED, Sides, admit, ask_pairs
from monitor.rounds.sources import source_of
from monitor.rounds.tally import calls_by_side


async def ask(
    loaded: LoadedPolicy, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
) -> Asked:
    if plan.cut:
        return await _of_traffic(loaded, sides, plan, drawn, stop)
    rng, deadline = copy_of(drawn.rng), loaded.policy.schedule.deadline
    names = plan.probe.sides if plan.probe else tuple(loaded.live)
    source = source_of(loaded)
    answers = await ask_pairs(sides, drawn.prompts, rng, deadline, stop, names)
    got: Sequence[Pair] = [
        replace(pair, drawn_from=origin, fed=fed)
        for pair, origin, fed in zip(answers, drawn.drawn_from, drawn.fed, strict=True)
    ]
    if stop and stop.is_set():  # pairs start in order, and those that never did are no failures
        got = [pair for pair in got if pair.outcomes != (NOT_ASKED, NOT_ASKED)]
        if not got:
            return Asked(rng, {}, None, deposits=plan.claimed)
    got = got if plan.probe else source.sort(got)
    calls = {side: own for side, own in calls_by_side(sides, got).items() if side in names}
    if plan.probe:
        return _probed(rng, calls, got[0], whole_set=plan.probe.behavior is None)
    pairs, attempted, fresh = source.pair_up(plan.claimed, got, time.time())
    admitted = source.admit(pairs, first=not plan.status.epoch.pairs)
    answered = any(not isinstance(pair.candidate, Failure) for pair in got)
    # References that no test has seen go back, or an outage would use up a baseline.
    sent = {index for index, pair in enumerate(got) if pair.candidate != NOT_ASKED}
    used = sent if admitted or answered else set()
    unused = [entry for index, entry in enumerate(plan.claimed) if index not in used]
    empty: bool | None = not any(pair.informative for pair in pairs)
    if plan.idle and plan.idle != "baseline_empty":  # no pair was due
        empty = not answered if got else None
    unguarded = sides.unguarded(loaded, got)
    return Asked(rng, calls, empty, pairs, admitted, attempted, [*fresh, *unused], unguarded)


async def _of_traffic(
    loaded: LoadedPolicy, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
) -> Asked:
    """In shadow, the candidate is asked each row's request. Otherwise the pairs are whole."""
    assert plan.cut
    rng, pairs = copy_of(drawn.rng), list(drawn.posted)
    calls: dict[str, Calls] = {}
    if due := [index for index, pair in enumerate(pairs) if pair.candidate == NOT_ASKED]:
        prompts, deadline = [pairs[i].prompt for i in due], loaded.policy.schedule.deadline
        answers = await ask_pairs(sides, prompts, rng, deadline, stop)
        for index, own in zip(due, answers, strict=True):
            pairs[index] = replace(pairs[index], candidate=own.candidate)
        if stop and stop.is_set():
            pairs = list(takewhile(lambda pair: pair.candidate != NOT_ASKED, pairs))
        calls["candidate"] = [(pairs[i].prompt, pairs[i].candidate) for i in due if i < len(pairs)]
    if plan.idle == "warming_up" and (plan.status.last_error or "").startswith(NO_TRAFFIC):
        return Asked(rng, {}, False)  # the silence is over, although its rows still wait
    if not pairs:
        return Asked(rng, {}, True if plan.cut.why and not plan.idle else None)
    posted: dict[str, Calls] = {
        side: [(p.prompts[i], p.outcomes[i]) for p in pairs if not p.drawn_from]
        for i, side in enumerate(loaded.policy.posted)
    }
    if plan.probe:
        return replace(_probed(rng, calls, pairs[0], whole_set=True), posted=posted)
    first, resting = not plan.status.epoch.pairs, bool(plan.status.vitals.fault)
    admitted = admit(pairs, first=first, resting=resting)
    empty = not any(pair.informative for pair in pairs)
    return Asked(rng, calls, empty, pairs, admitted, pairs, posted=posted)


def _probed(
    rng: np.random.Generator, calls: Mapping[str, Calls], pair: Pair, *, whole_set: bool
) -> Asked:
    """A side that was not asked is taken to be as well as the one that was."""
    answered, attempted = pair.informative, [pair] if whole_set else []
    if len(calls) == 1:
        outcome = pair.outcomes[SIDES.index(next(iter(calls)))]
        pair = Pair(pair.prompt, outcome, outcome)
        answered, attempted = isinstance(outcome, Reply), []
    return Asked(rng, calls, None if answered else True, [pair], [pair] * answered, attempted)
