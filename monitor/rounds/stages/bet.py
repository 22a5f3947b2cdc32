"""The fifth stage restores the policy's test, bets on the round's scores, and saves the test.

The bets themselves are in `monitor.betting`, which begins at `policy_test.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.blindness import FAILING
from monitor.domain.groups import OpenTest
from monitor.domain.messages import Pair
from monitor.domain.threads import in_queued_thread, within
from monitor.policy.tolerances import PolicyTestFactory
from monitor.rounds import cached_tests
from monitor.rounds.health import faults
from monitor.rounds.records import BetInput, Plan, Scored
from monitor.rounds.scoring import with_scores
from monitor.rounds.sources.base import Source
from monitor.store.conclusion import RoundBets

if TYPE_CHECKING:
    from monitor.betting.policy_test import Feeds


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
        return replace(await place(scored.batch), checks=scored.checks)
    except Exception as error:
        return RoundBets(failure=faults.of_crash(source, error, "betting"))


def _update(factory: PolicyTestFactory, plan: Plan, batch: BetInput) -> RoundBets:
    policy, epoch = plan.status.name, plan.status.epoch
    settings = factory.cache_key(epoch)
    if not (test := cached_tests.take(policy, settings, plan.state)):
        test = factory.build(epoch)
        test.load(plan.state, plan.histories)
    stored, lost, findings = {}, {}, {}
    for behavior in epoch.behaviors:
        if (scores := batch.scored.scores.get(name := behavior.name)) is None:
            continue
        feeds = _feeds(behavior, [batch.pairs[row] for row in batch.scored.rows[name]])
        findings[name], trace = test.feed(name, scores, feeds, _open_tests(behavior), plan.period)
        # A vector is too large to store, so the value that the witness gave it stands in.
        stored[name] = scores if scores.ndim == 2 else trace.values
        sides = 1 if behavior.history else 2
        lost[name] = int(np.isnan(stored[name][feeds.overall, -sides:]).sum())
    pairs, alpha = with_scores(batch.pairs, batch.scored.rows, stored), factory.alpha(epoch)
    histories = test.save_histories(name for name, scores in stored.items() if len(scores))
    evidence, state = test.evidence, test.save()
    if settings:
        cached_tests.keep(policy, settings, state, test)
    losses = None if plan.follow_up else lost
    return RoundBets(pairs, evidence, state, losses, None, findings, histories, alpha=alpha)


def _open_tests(behavior: BehaviorStatus) -> dict[int, OpenTest]:
    """Return the tests with an open incident by their numbers, leaving out removed groups."""
    numbers = {name: number for number, name in enumerate(behavior.standings)}
    tests = [test for test in behavior.open if test.group in numbers]
    # A judge that cannot tell good from bad would let any shift recover.
    if behavior.sight.failing or behavior.sight.in_doubt:
        tests = [test._replace(untestable=FAILING) for test in tests]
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
    return Feeds(rows[tests < 0], rows[tests >= 0], tests[tests >= 0])
