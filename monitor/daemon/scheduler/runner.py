"""A runner runs one policy's rounds on its schedule."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from monitor.config.cron import cron_trigger
from monitor.daemon.scheduler.admission import Admission
from monitor.daemon.scheduler.pacing import Pace
from monitor.daemon.scheduler.supervisor import Supervisor
from monitor.daemon.scheduler.watchdog import Watchdog
from monitor.domain.errors import ShiftwatchError, explain
from monitor.domain.status import without_detail
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.executor import Executor
from monitor.rounds.run import Rounds
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database, StoreError

STOP_GRACE = 5.0

log = structlog.get_logger(__name__)


Opener = Callable[[LoadedPolicy], AbstractAsyncContextManager[Executor]]


@dataclass(frozen=True)
class RunnerContext:
    """All runners share this context. `missed` counts skipped rounds by policy."""

    database: Database
    scheduler: AsyncIOScheduler
    opener: Opener
    on_commit: Callable[[], None]
    missed: Counter[str]
    admission: Admission
    watchdog: Watchdog
    supervisor: Supervisor


class Runner:
    """The scheduler only marks a round as due. One task runs all rounds, so that none overlap."""

    def __init__(self, loaded: LoadedPolicy, shared: RunnerContext, pace: Pace) -> None:
        self.loaded = loaded
        self._shared, self._pace = shared, pace
        self._started = time.monotonic()
        self._due = asyncio.Event()
        self._stop = asyncio.Event()
        self._running = self._log_remains = False
        asyncio.get_running_loop().call_later(pace.first, self._due.set)
        self._job = shared.scheduler.add_job(
            self._tick, self._trigger(), misfire_grace_time=None, coalesce=True
        )
        self._diagnoses: set[asyncio.Task[None]] = set()
        self._task = shared.supervisor.start("rounds", self._run_when_due)
        shared.watchdog.expect(loaded)

    def reschedule(self) -> None:
        """Count the next round from the clock as it reads now."""
        if not self._stop.is_set():
            self._job.reschedule(self._trigger())

    def _trigger(self) -> BaseTrigger:
        schedule = self.loaded.policy.schedule
        if schedule.cron:
            return cron_trigger(schedule.cron, schedule.timezone)
        wait = self._pace.wait(schedule.every or 1, time.monotonic() - self._started)
        start = datetime.now(UTC) + timedelta(seconds=wait)
        return IntervalTrigger(seconds=schedule.every, start_date=start, timezone=UTC)

    async def stop(self) -> None:
        """Let pairs under way finish and commit, for a few seconds at most."""
        if not self._stop.is_set():
            self._job.remove()
        self._stop.set()
        self._due.set()
        if self._running:
            await asyncio.wait([self._task], timeout=STOP_GRACE)
        tasks = [self._task, *self._diagnoses]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1.0)
        self._shared.watchdog.forget(self.loaded.name)

    async def _tick(self) -> None:
        late = self._pace.first if self.loaded.policy.schedule.cron else 0
        asyncio.get_running_loop().call_later(late, self._come_due)

    def _come_due(self) -> None:
        if self._due.is_set() and not self._stop.is_set():
            self._shared.missed[self.loaded.name] += 1
            why = "the last one still runs" if self._running else "the daemon is behind"
            log.warning(f"round skipped: {why}", policy=self.loaded.name)
            if not self._running:
                self._shared.admission.skipped()
        self._due.set()

    async def _run_when_due(self) -> None:
        try:
            async with self._shared.opener(self.loaded) as executor:
                rounds = Rounds(self._shared.database, self.loaded, executor, self._stop)
                while not self._stop.is_set() and await self._due.wait():
                    gave_data = await self._scheduled(rounds)
                    while self._log_remains:  # An old log does not wait for the schedule.
                        await self._scheduled(rounds)
                    await self._follow_up(rounds, gave_data)
        except Exception as error:
            self._report_failure(error)
            raise

    async def _scheduled(self, rounds: Rounds) -> bool:
        async with self._shared.admission.slot():
            self._due.clear()
            return await self._round(partial(rounds.regular, scheduled=True))

    async def _follow_up(self, rounds: Rounds, go_on: bool) -> None:
        """Run follow-ups, each in turn with other policies' rounds. All but the first give way to a
        scheduled round, so even a schedule that leaves no time between rounds gets some."""
        while go_on and self.loaded.policy.schedule.follow_up:
            async with self._shared.admission.slot():
                go_on = await self._round(rounds.follow_up, due=False) and not self._due.is_set()

    async def _round(
        self, run: Callable[[], Awaitable[Conclusion | None]], *, due: bool = True
    ) -> bool:
        """Run a round, and return whether it was committed and gave the test something."""
        shared, name, started = self._shared, self.loaded.name, time.monotonic()
        self._log_remains = False
        if self._stop.is_set() or shared.watchdog.holds_back(name):
            return False
        self._running = True
        try:
            result = await run()
        except Exception as error:
            unexpected = not isinstance(error, ShiftwatchError)
            log.error("round failed", policy=name, error=str(error), exc_info=unexpected)
            self._report_failure(error)
            return False
        finally:
            self._running = False
        if result is None:
            if due:
                why = "its epoch has ended, or another daemon did it"
                log.info(f"round discarded: {why}", policy=name)
            return False
        self._log_remains = bool(result.queue and result.queue.more)
        if not result.health.follow_up:
            shared.watchdog.expect(self.loaded)
        self._report(result, time.monotonic() - started)
        return result.health.empty is False

    def _report_failure(self, error: Exception) -> None:
        cause = str(explain(error, "the round"))
        if isinstance(error, StoreError):
            cause = f"the store cannot be used: {cause}"
        self._shared.watchdog.add_lapse(self.loaded, cause)

    def _report(self, result: Conclusion, seconds: float) -> None:
        log_round(self.loaded, result, seconds)
        if result.alerts or result.incident_records:
            self._shared.on_commit()
        if self.loaded.policy.diagnosis and any(alert.kind == "shift" for alert in result.alerts):
            from monitor.incident.diagnoses import diagnose_alert

            # A separate task keeps both the alert and the next round from waiting for it.
            task = asyncio.create_task(diagnose_alert(self._shared.database, self.loaded))
            self._diagnoses.add(task)
            task.add_done_callback(self._diagnoses.discard)


def log_round(loaded: LoadedPolicy, result: Conclusion, seconds: float) -> None:
    health, bets = result.health, result.bets
    # What went wrong with a row of traffic may quote what a user wrote.
    error = without_detail(health.error) if loaded.policy.mode else health.error
    (log.warning if health.empty else log.info if health.empty is False else log.debug)(
        "round",
        policy=result.policy,
        epoch=result.epoch,
        round=result.number,
        pairs=len(bets.pairs),
        seconds=round(seconds, 2),
        log_wealth={name: round(test.log_wealth, 2) for name, test in bets.evidence.items()},
        **({"drawn_from": bets.pairs[0].drawn_from} if health.follow_up and bets.pairs else {}),
        **({"idle": health.idle} if health.idle else {}),
        **({"probe": True} if health.trial else {}),
        **({"follow_up": True} if health.follow_up else {}),
        **({"error": error} if error else {}),
    )
    for alert in result.alerts:
        details = {"id": alert.id, "status": alert.status, "summary": alert.summary}
        log.warning("alert", policy=alert.policy, **details)
    if result.recovered:
        log.info("new epoch", policy=result.policy, reason="recovered")
