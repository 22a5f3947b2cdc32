"""This module does what only the leading daemon may: rounds, deliveries and retention."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import partial
from typing import TYPE_CHECKING

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from monitor.daemon.scheduler import roster
from monitor.daemon.scheduler.admission import Admission
from monitor.daemon.scheduler.dispatch import Dispatcher
from monitor.daemon.scheduler.pacing import spread
from monitor.daemon.scheduler.runner import Opener, Runner, RunnerContext
from monitor.daemon.scheduler.supervisor import Supervisor
from monitor.daemon.scheduler.watchdog import Watchdog
from monitor.policy.fingerprint import is_unchanged
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.executor import open_local_executor
from monitor.rounds.shared import with_shares
from monitor.store import retention
from monitor.store.database import Database, StoreError

if TYPE_CHECKING:
    from monitor.cluster.pool import Pool

DELIVERY_GRACE = 2.0
PRUNE_SECONDS = 60.0
CLOCK_SECONDS = 1.0

log = structlog.get_logger(__name__)


class Leader:
    """A leader runs all policies. With `workers`, rounds run on a Ray `Pool` with that limit."""

    def __init__(
        self,
        database: Database,
        base_url: str,
        missed: Counter[str],
        workers: int | None,
        supervisor: Supervisor,
        max_rounds: int,
    ) -> None:
        self._database = database
        self._dispatcher = Dispatcher(database, base_url=base_url)
        self._scheduler = AsyncIOScheduler(timezone=UTC)
        self._runners: dict[str, Runner] = {}
        self._applied = False
        self.admission = Admission(max_rounds)
        self.watchdog = Watchdog(database, self._dispatcher)
        self.pool: Pool | None = None
        opener: Opener = open_local_executor
        if workers:
            from monitor.cluster import executor, pool

            self.pool = pool.Pool(workers)
            opener = partial(executor.open_executor, self.pool)
        parts = self._dispatcher.wake, missed, self.admission, self.watchdog, supervisor
        self._shared = RunnerContext(database, self._scheduler, opener, *parts)
        self._scheduler.start()
        self._delivering = supervisor.start("deliveries", self._dispatcher.run)
        self._tasks = [
            supervisor.start("admission", self.admission.run),
            supervisor.start("lookout", self.watchdog.watch),
            supervisor.start("lapses", self.watchdog.record),
            supervisor.start("behind", self._alert_if_behind),
            supervisor.start("retention", self._prune),
            supervisor.start("clock", self._follow_clock),
        ]

    async def apply(self, policies: Sequence[LoadedPolicy]) -> None:
        """Run these policies and no others. Those that are unchanged go on undisturbed. If this
        raises, nothing has changed, since all that can fail comes first and in one transaction."""
        running = {name: runner.loaded for name, runner in self._runners.items()}
        changed = [
            new
            for new in policies
            if not (new.name in running and is_unchanged(new, running[new.name]))
        ]
        # A family's members begin together, so that their rounds stay in step.
        names = {new.name for new in changed}
        families = {new.family.name for new in changed if new.family}
        changed = with_shares(
            [
                new
                for new in policies
                if new.name in names or (new.family and new.family.name in families)
            ]
        )
        gone = running.keys() - {loaded.name for loaded in policies}
        if self._applied and not (changed or gone):
            return
        enrolled = await asyncio.to_thread(roster.enrol, self._database, policies, changed)
        self._applied = True
        notifiers = self._dispatcher.notifiers
        self._dispatcher.notifiers = {**enrolled.removed, **notifiers, **enrolled.notifiers}
        self._dispatcher.wake()
        for name in gone:
            log.info("policy removed", policy=name)
        for name, reason in enrolled.reasons.items():
            log.info("new epoch", policy=name, reason=reason)
        ended = gone | (running.keys() & enrolled.notifiers.keys())
        await asyncio.gather(*(self._runners.pop(name).stop() for name in ended))
        if self.pool:
            self.pool.set_rates(policies)
        paces = spread(changed)
        for loaded in changed:
            # What a family shares lies in this process, so its rounds do not go to Ray.
            context = (
                replace(self._shared, opener=open_local_executor) if loaded.share else self._shared
            )
            self._runners[loaded.name] = Runner(loaded, context, paces[loaded.name])

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(runner.stop() for runner in self._runners.values()))
        self._scheduler.shutdown(wait=False)
        self._dispatcher.stop()
        await asyncio.wait([self._delivering], timeout=DELIVERY_GRACE)
        self._delivering.cancel()
        if self.pool:
            await self.pool.close()

    async def _alert_if_behind(self) -> None:
        """Raise or end the alert that the daemon is behind, also if an earlier daemon raised it."""
        recorded = None
        while True:
            await asyncio.sleep(CLOCK_SECONDS)
            if (behind := self.admission.behind) != recorded and self._applied:
                policies = [runner.loaded for runner in self._runners.values()]
                with suppress(StoreError):  # The rounds report such an error.
                    await asyncio.to_thread(roster.set_behind, self._database, policies, behind)
                    recorded = behind
                    self._dispatcher.wake()

    async def _follow_clock(self) -> None:
        """Reschedule when the clock is set back, or the scheduler would stall for as long."""
        offset = time.time() - time.monotonic()
        while True:
            await asyncio.sleep(CLOCK_SECONDS)
            before, offset = offset, time.time() - time.monotonic()
            if offset < before - 5:
                log.warning("the clock was set back", seconds=round(before - offset))
                for runner in self._runners.values():
                    runner.reschedule()

    async def _prune(self) -> None:
        """Prune each policy once a minute, or in a fleet of over 60, one policy a second."""

        def prune_batch(loaded: LoadedPolicy) -> bool:
            keep = loaded.policy.retention
            with self._database.write(loaded.name) as connection:
                before = time.time() - keep.age
                return retention.prune(connection, loaded.name, before, keep.pairs)

        while True:
            await asyncio.sleep(1.0)
            for runner in (runners := list(self._runners.values())):
                try:
                    while await asyncio.to_thread(prune_batch, runner.loaded):
                        await asyncio.sleep(0.05)
                except StoreError as error:
                    log.error("retention failed", policy=runner.loaded.name, error=str(error))
                await asyncio.sleep(PRUNE_SECONDS / min(len(runners), 60))
