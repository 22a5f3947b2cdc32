"""`--once` runs one round of each policy with its follow-ups, and delivers the alerts."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from monitor.daemon.scheduler import roster
from monitor.daemon.scheduler.dispatch import Dispatcher
from monitor.daemon.scheduler.runner import log_round
from monitor.daemon.service import DaemonOptions
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.executor import open_local_executor
from monitor.rounds.run import Rounds
from monitor.rounds.shared import with_shares
from monitor.store import outbox, retention
from monitor.store.database import Database

DELIVERY_SECONDS = 30.0
"""Alerts that are not delivered within this time wait for the next run."""


async def run_once(
    database: Database, policies: Sequence[LoadedPolicy], options: DaemonOptions
) -> None:
    """Run the rounds. Other policies in the state are left alone, since each may have a job."""
    notifiers = roster.enrol(database, policies, policies, retire=False).notifiers
    links = options.external_url and options.external_url.rstrip("/")
    dispatcher, slots = (
        Dispatcher(database, dict(notifiers), links),
        asyncio.Semaphore(options.max_rounds),
    )
    delivering = asyncio.create_task(dispatcher.run())

    async def run(loaded: LoadedPolicy) -> None:
        async with slots:
            await _rounds(database, loaded)

    try:
        ended = await asyncio.gather(*map(run, with_shares(policies)), return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(DELIVERY_SECONDS):
                dispatcher.wake()
                while _is_owing(database, policies):
                    await asyncio.sleep(0.1)
                dispatcher.stop()
                await delivering
    finally:
        delivering.cancel()
        await options.hosts.keep([])
    for error in filter(None, ended):
        raise error


async def _rounds(database: Database, loaded: LoadedPolicy) -> None:
    shifted, started = False, time.monotonic()
    async with open_local_executor(loaded) as executor:
        rounds = Rounds(database, loaded, executor)
        result = await rounds.regular(scheduled=True)
        while result:
            log_round(loaded, result, time.monotonic() - started)
            shifted, started = (
                shifted or any(one.kind == "shift" for one in result.alerts),
                time.monotonic(),
            )
            result = await rounds.follow_up() if result.health.empty is False else None
    if shifted and loaded.policy.diagnosis:
        from monitor.incident.diagnoses import diagnose_alert

        await diagnose_alert(database, loaded)
    keep, more = loaded.policy.retention, True
    while more:
        with database.write(loaded.name) as connection:
            more = retention.prune(connection, loaded.name, time.time() - keep.age, keep.pairs)


def _is_owing(database: Database, policies: Sequence[LoadedPolicy]) -> bool:
    with database.read() as connection:
        owing = {delivery.alert.policy for delivery in outbox.next_deliveries(connection)}
    return any(loaded.name in owing for loaded in policies)
