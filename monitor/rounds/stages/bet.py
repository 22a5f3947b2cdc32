"""This stage restores the policy's test, bets on the round's scores, and saves the test.

The bets themselves are in `monitor.betting`, which begins at `policy_test.py`. A lost reply's
score is NaN, which `Bets.gaps` there takes at its worst for each bet.

Tests stay in memory between rounds, since restoring one costs more than a round's bets. A cached
test is used only if the stored state has the very bytes that it saved, and its settings are the
same. So a test that is ahead of the store or behind it, as after a failed commit, a trial round or
another daemon's round, is never used.
"""

import random
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from monitor.betting.memory.replies import ReplyMemory
from monitor.betting.prompt_mix import request_id
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.blindness import FAILING, RoundChecks
from monitor.domain.groups import OpenTest
from monitor.domain.messages import Pair
from monitor.domain.threads import in_queued_thread, within
from monitor.policy.tolerances import PolicyTestFactory
from monitor.rounds.health import faults
from monitor.rounds.records import BetInput, Plan, Scored
from monitor.rounds.remembering import Remembering, note_frequencies
from monitor.rounds.scoring import with_scores
from monitor.rounds.sources.base import Source
from monitor.scorers.base import Scores
from monitor.store.conclusion import RoundBets

if TYPE_CHECKING:
    from monitor.betting.policy_test import Feeds, PolicyTest

_CHANGED_TOO = "the references have changed as well"
MAX_CACHED_BEHAVIORS = 512
"""Each cached behavior takes up to a third of a megabyte."""


class _CachedTest(NamedTuple):
    test: "PolicyTest"
    settings: object
    state: bytes
    histories: Mapping[str, bytes]


# Threads share the cache without a lock, since each use of it is one step of the interpreter.
_cache: dict[str, _CachedTest] = {}
_rng = random.Random(0)


async def bet(source: Source, factory: PolicyTestFactory, plan: Plan, scored: Scored) -> RoundBets:
    """Bet on the round's batch. A trial round's pair is bet on only to see that betting works, and
    the result is thrown away."""

    async def place(batch: BetInput) -> RoundBets:
        work = in_queued_thread(partial(_update, factory, plan, batch), interrupt=True)
        return await within(plan.deadline, "betting", work)

    try:
        if scored.trial:
            await place(scored.trial)
        if not scored.batch:
            return RoundBets()
        bets = await place(scored.batch)
        return replace(bets, checks={**scored.checks, **bets.checks})
    except Exception as error:
        return RoundBets(failure=faults.of_crash(source, error, "betting"))


def _update(factory: PolicyTestFactory, plan: Plan, batch: BetInput) -> RoundBets:
    policy, epoch = plan.status.name, plan.status.epoch
    settings = factory.cache_key(epoch)
    # The test leaves the cache meanwhile, so that a failed bet cannot corrupt the cache.
    cached = _cache.pop(policy, None)
    if cached and cached[1:] == (settings, plan.state, plan.histories):
        test = cached.test
    else:
        test = factory.build(epoch)
        test.load(plan.state, plan.histories, plan.mixes)
    pairs, rows, checks = list(batch.pairs), dict(batch.scored.rows), {}
    stored, lost, findings, memories, joined = {}, {}, {}, {}, False
    for behavior in epoch.behaviors:
        if (scores := batch.scored.scores.get(name := behavior.name)) is None:
            continue
        scorer, learner = factory.loaded.scorers[name], None
        if behavior.memory and scorer.learns():
            saved, history = plan.histories.get(behavior.memory), test.history_of(name)
            learner = Remembering(behavior, scorer, saved, plan.mixes[name], history)
            rows[name], scores = learner.score(pairs)
        elif isinstance(memory := test.memory_of(name), ReplyMemory):
            scores = scorer.remembered(scores)
            note_frequencies(name, memory, pairs, rows[name], scores[:, 1])
        scored = [pairs[row] for row in rows[name]]
        feeds = _feeds(behavior, scored)
        changed = _with_changed_references(plan, name, scored, scores)
        open_tests = _open_tests(behavior, changed)
        findings[name], trace = test.feed(name, scores, feeds, open_tests, plan.period)
        # A vector is too large to store, so the value that the witness gave it stands in.
        stored[name] = scores if scores.ndim == 2 else trace.values
        sides = 1 if behavior.history else 2
        lost[name] = int(np.isnan(stored[name][feeds.overall, -sides:]).sum())
        if learner and behavior.memory:
            # Without a history, further prompts need a new epoch, which any open incident puts off.
            needs_epoch = learner.memory.cohort and not history
            if not (
                findings[name].fired or (plan.status.incidents if needs_epoch else behavior.open)
            ):
                joined |= learner.advance()
            texts = factory.loaded.policy.privacy.text_in_store
            memories[behavior.memory] = learner.saved(texts=texts)
            checks[name] = RoundChecks(learned=learner.memory.record(plan.mixes[name]))
    pairs, alpha = with_scores(pairs, rows, stored), factory.alpha(epoch)
    fed = (name for name, scores in stored.items() if len(scores) or name in checks)
    histories, evidence, state = test.save_histories(fed) | memories, test.evidence, test.save()
    if settings:
        _keep(policy, _CachedTest(test, settings, state, {**plan.histories, **histories}))
    losses = None if plan.follow_up else lost
    return RoundBets(
        pairs, evidence, state, losses, None, findings, histories, checks, alpha, joined
    )


def _keep(policy: str, cached: _CachedTest) -> None:
    _cache[policy] = cached
    while sum(len(kept.test.behaviors) for kept in _cache.copy().values()) > MAX_CACHED_BEHAVIORS:
        # Eviction is random because policies take turns: the oldest test is needed next.
        _cache.pop(_rng.choice([policy, *_cache.copy()]), None)


def _with_changed_references(
    plan: Plan, behavior: str, pairs: Sequence[Pair], scores: Scores
) -> set[int]:
    """Return the incidents whose shift has reached their references. This goes by the round's
    scores, which is safe since it can only put off a recovery."""
    lagged = [one for one in plan.status.incidents if one.behavior == behavior and one.lag]
    references = [*zip(pairs, scores[:, 0], strict=True)] if lagged and scores.ndim == 2 else []
    return {
        one.number
        for one in lagged
        if one.reached_references(
            [x for pair, x in references if one.group in pair.tests_of(behavior) and np.isfinite(x)]
        )
    }


def _open_tests(behavior: BehaviorStatus, unrecoverable: Set[int]) -> dict[int, OpenTest]:
    """Return the tests with an open incident by their numbers, leaving out removed groups."""
    numbers = {name: number for number, name in enumerate(behavior.standings)}
    tests = [test for test in behavior.open if test.group in numbers]
    tests = [
        test._replace(untestable=_CHANGED_TOO) if test.incident in unrecoverable else test
        for test in tests
    ]
    # A judge that cannot tell good from bad would let any shift recover.
    if behavior.sight.failing or behavior.sight.in_doubt:
        tests = [test._replace(untestable=FAILING) for test in tests]
    elif fault := behavior.memory_fault:  # Nor does it help if both sides are now unusual.
        tests = [test._replace(untestable=fault) for test in tests]
    return {numbers[test.group]: test for test in tests}


def _feeds(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> "Feeds":
    """Return which of the pairs feed the overall test, and which feed each group's."""
    from monitor.betting.policy_test import Feeds  # It loads torch, which is slow.

    numbers = {None: -1} | {group.name: index for index, group in enumerate(behavior.parts)}
    fed = [
        (row, numbers[test])
        for row, pair in enumerate(pairs)
        for test in pair.tests_of(behavior.name)
    ]
    rows, tests = np.array(fed, int).reshape(-1, 2).T
    requests = np.array([request_id(pair.prompt) for pair in pairs]) if behavior.memory else None
    return Feeds(rows[tests < 0], rows[tests >= 0], tests[tests >= 0], requests)
