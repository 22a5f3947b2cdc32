"""A round sends some prompts to the reference and the candidate, and bets on their replies.

`Rounds._run` calls its stages in order, and each has a file in `stages/`:

    plan      decides how many pairs to ask for, books their cost, and reads the test's state
    draw      chooses the prompts at random
    ask       sends them, and makes pairs of the replies
    score     turns each reply into a number for each behavior
    bet       updates the test with those numbers
    recall    reads the incidents, but only if a test has fired or an incident is open
    conclude  decides on alerts and recoveries
    commit    stores all of that in one transaction, and updates the health alerts

Each stage returns a frozen record (see `records.py`), and changes none that it was given. Only
plan, recall and commit use the store. What depends on the kind of reference is left to a `Source`.

A round starts from committed state, and uses what an earlier round left in memory only if it equals
that state. So a round that dies has not happened, except that its booked cost and claimed
references stay spent. A round that has committed cannot be counted again.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from monitor.domain.errors import WorkerLost
from monitor.domain.messages import SIDES, Pair
from monitor.domain.status import PolicyStatus
from monitor.domain.threads import in_queued_thread
from monitor.policy.fingerprint import fingerprint
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.budget import DailyBudget
from monitor.rounds.executor import Executor
from monitor.rounds.records import Plan
from monitor.rounds.sources import source_of
from monitor.rounds.stages.commit import commit
from monitor.rounds.stages.conclude import abandon, conclude
from monitor.rounds.stages.draw import draw
from monitor.rounds.stages.plan import Planner
from monitor.rounds.stages.recall import Recalled, needs_recall, recall
from monitor.store import views
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database

MAX_ATTEMPTS = 3
PRIMING_ROUNDS, MAX_PRIMING_PAIRS = 16, 1000
MakePlan = Callable[[float], Plan | None]


class Rounds:
    """`Rounds` runs the rounds of one registered policy, for the daemon and for a gate alike.

    Each method returns what it committed. It returns None if no such round was due, if the epoch
    has ended, or if another daemon committed the round first. Once `stop` is set, no further pair
    starts.
    """

    def __init__(
        self,
        database: Database,
        loaded: LoadedPolicy,
        executor: Executor,
        stop: asyncio.Event | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._database, self._loaded, self._executor = database, loaded, executor
        self._stop, self._clock = stop or asyncio.Event(), clock
        self._source = source = source_of(loaded)
        budget = DailyBudget(loaded, source.paid_calls)
        self.planner = Planner(
            database, source, budget, loaded.policy.schedule, fingerprint(loaded)
        )
        self._guards_primed = False

    async def regular(
        self, pairs: int | None = None, *, scheduled: bool = False
    ) -> Conclusion | None:
        """Run a round on all prompts. A `scheduled` round also sets when the next is overdue.

        If the last round gave the test nothing, this is a trial round of one pair. If the trial
        goes well, a full round follows at once.
        """
        make_plan = partial(self.planner.regular, pairs=pairs)
        if scheduled and self._loaded.share:
            self._loaded.share.begin_round(self._now())
        first = await self._run(make_plan, scheduled)
        trial_went_well = first and first.health.trial and not first.health.empty
        if not (first and trial_went_well) or self._stop.is_set():
            return first
        second = await self._run(make_plan, scheduled)
        return replace(second, alerts=[*first.alerts, *second.alerts]) if second else first

    async def follow_up(self, gate_pairs: int | None = None) -> Conclusion | None:
        """Run an extra round, if a test is due one. `gate_pairs` is what a gate may still draw."""
        if not self._loaded.policy.schedule.follow_up:
            return None
        return await self._run(partial(self.planner.follow_up, gate_pairs=gate_pairs))

    async def for_groups(self, groups: Sequence[str], pairs: int) -> Conclusion | None:
        """Run a gate's round for groups that are not yet shown to be within tolerance."""
        return await self._run(partial(self.planner.for_groups, groups=groups, pairs=pairs))

    async def recorded(self, pairs: Sequence[Pair]) -> Conclusion | None:
        """Run a round on pairs that have been answered already. Each must be a random draw of the
        prompts, unless its `fed` keeps it from every test."""
        return await self._run(partial(self.planner.recorded, pairs=pairs))

    def _now(self) -> float:
        return self._clock() if self._clock else time.time()

    async def _run(
        self, make_plan: MakePlan, scheduled: bool = False, attempt: int = 1
    ) -> Conclusion | None:
        database, source, executor = self._database, self._source, self._executor
        policy = self._loaded.policy
        plan = await in_queued_thread(partial(self._plan, make_plan))
        if plan is None:
            return None
        try:
            drawn = draw(source, plan)
            asked = await executor.ask(plan, drawn, self._stop)
            scored = await executor.score(plan, asked)
            bets = await executor.bet(plan, scored)
        except Exception as error:
            # A retry plans anew, so that no budget or stored reference is used twice. Ray workers
            # cannot commit, so a lost one that finishes late changes nothing.
            if isinstance(error, WorkerLost) and attempt < MAX_ATTEMPTS:
                return await self._run(make_plan, scheduled, attempt + 1)
            conclusion = abandon(source, policy.privacy, plan, error, self._now())
        else:
            now, recalled = self._now(), Recalled()
            if needs_recall(plan, bets):
                recalled = await in_queued_thread(partial(recall, database, plan, bets, now))
            conclusion = conclude(source, policy.privacy, plan, asked, scored, bets, recalled, now)
        now = conclusion.finished_at
        overdue_at = now + policy.patience(now) if scheduled else None
        return await in_queued_thread(
            partial(commit, database, source, policy.health, conclusion, overdue_at)
        )

    def _plan(self, make_plan: MakePlan) -> Plan | None:
        self._source.before_plan(self._database, self._now())
        plan = make_plan(self._now())
        if plan and not self._guards_primed:
            self._prime_guards(plan.status)
        return plan

    def _prime_guards(self, status: PolicyStatus) -> None:
        """Give each `CacheGuard` the latest stored replies, which a restart has made it forget."""
        count = min(PRIMING_ROUNDS * self._loaded.policy.schedule.pairs, MAX_PRIMING_PAIRS)
        live = list(map(SIDES.index, self._source.live))
        with self._database.read() as connection:
            latest = views.outcomes_after(connection, status, status.epoch.pairs - count)
            for prompt, outcomes in latest:
                for side in live:
                    self._executor.guards[side].check(prompt, outcomes[side])
        self._guards_primed = True
