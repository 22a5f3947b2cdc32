"""One round: plan, draw, ask, score, bet, conclude, commit.

A round starts from committed state, and uses what an earlier one left in memory only if it equals
that. So a round that dies at any point has not happened, and one that has committed cannot be
counted again.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from monitor.domain.errors import WorkerLost
from monitor.domain.messages import SIDES
from monitor.domain.threads import in_turn
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.executor import Executor, LocalExecutor
from monitor.rounds.records import Plan
from monitor.rounds.sides import Sides
from monitor.rounds.stages.commit import commit
from monitor.rounds.stages.conclude import abandon, conclude
from monitor.rounds.stages.draw import sample
from monitor.rounds.stages.plan import plan_clearing, plan_follow_up, plan_round
from monitor.rounds.stages.recall import Recalled, is_due, recall
from monitor.store import views
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database

ATTEMPTS = 3
PRIMING_ROUNDS = 16
Planner = Callable[[float], Plan | None]


async def run_round(
    database: Database,
    loaded: LoadedPolicy,
    sides: Sides | Executor,
    stop: asyncio.Event | None = None,
    pairs: int | None = None,
    *,
    scheduled: bool = False,
) -> Conclusion | None:
    """What was committed, or None if the epoch has ended or the round was committed by another.
    `stop` starts no more pairs. If the round is `scheduled`, the policy will have no data unless
    another follows in time.

    After a round that gave nothing, the next is a probe. If that goes well, a whole round follows
    at once.
    """
    size = pairs or loaded.policy.schedule.pairs
    planner = partial(plan_round, database, loaded, pairs=size)
    first = await _round(database, loaded, sides, stop, planner, scheduled)
    if not (first and first.health.probe) or first.health.empty or (stop and stop.is_set()):
        return first
    second = await _round(database, loaded, sides, stop, planner, scheduled)
    return replace(second, alerts=[*first.alerts, *second.alerts]) if second else first


async def run_follow_up(
    database: Database,
    loaded: LoadedPolicy,
    sides: Sides | Executor,
    stop: asyncio.Event | None = None,
    gate_pairs: int | None = None,
) -> Conclusion | None:
    """One extra round for the most suspicious test. None if none is due."""
    if not loaded.policy.schedule.follow_up:
        return None
    planner = partial(plan_follow_up, database, loaded, gate_pairs=gate_pairs)
    return await _round(database, loaded, sides, stop, planner, False)


async def run_clearing(
    database: Database,
    loaded: LoadedPolicy,
    sides: Sides | Executor,
    groups: Sequence[str],
    pairs: int,
) -> Conclusion | None:
    """Run a gate's round for the groups that are not cleared yet. Return None if none can run."""
    planner = partial(plan_clearing, database, loaded, groups=groups, pairs=pairs)
    return await _round(database, loaded, sides, None, planner, False)


async def _round(
    database: Database,
    loaded: LoadedPolicy,
    sides: Sides | Executor,
    stop: asyncio.Event | None,
    planner: Planner,
    scheduled: bool,
    attempt: int = 1,
) -> Conclusion | None:
    """A round whose worker is lost is planned anew, so that its budget and references are not used
    twice. Workers cannot commit, so one that finishes late changes nothing."""
    executor = LocalExecutor(loaded, sides) if isinstance(sides, Sides) else sides
    plan = await in_turn(partial(_plan, database, loaded, sides, planner))
    if plan is None:
        return None
    try:
        drawn = sample(loaded, plan)
        asked = await executor.ask(plan, drawn, stop)
        graded = await executor.score(plan, asked)
        bets = await executor.bet(plan, graded)
    except Exception as error:
        if isinstance(error, WorkerLost) and attempt < ATTEMPTS:
            return await _round(database, loaded, sides, stop, planner, scheduled, attempt + 1)
        conclusion = abandon(loaded, plan, error, time.time())
    else:
        now, recalled = time.time(), Recalled()
        if is_due(plan, bets):
            recalled = await in_turn(partial(recall, database, plan, bets, now))
        conclusion = conclude(loaded, plan, asked, graded, bets, recalled, now)
    return await in_turn(partial(commit, database, loaded, conclusion, scheduled))


def _plan(
    database: Database, loaded: LoadedPolicy, sides: Sides | Executor, planner: Planner
) -> Plan | None:
    """A process's first plan also shows its cache guards the replies from before it began."""
    plan = planner(time.time())
    if plan and not sides.primed:
        count = min(PRIMING_ROUNDS * loaded.policy.schedule.pairs, 1000)
        epoch, live = plan.status.epoch, list(map(SIDES.index, loaded.live))
        with database.read() as connection:
            latest = views.outcomes_after(connection, plan.status, epoch.pairs - count)
            for prompt, outcomes in latest:
                for side in live:
                    sides.guards[side].check(prompt, outcomes[side])
        sides.primed = True
    return plan
