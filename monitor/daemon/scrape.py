"""What `/metrics` answers."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from monitor.metrics.collector import DaemonCollector, Process
from monitor.metrics.exposition import Exposition
from monitor.store import views
from monitor.store.database import StoreError

if TYPE_CHECKING:
    from monitor.daemon.service import Daemon

WARM_SECONDS = 4.0
STALE_SECONDS = 30.0
WARM_POLICIES = 50


class Scrape:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._policies = Exposition()
        self._busy = threading.Lock()
        self._latest = -math.inf, b""
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(DaemonCollector(self._process))
        ProcessCollector(namespace="shiftwatch", registry=self._registry)

    def page(self) -> bytes:
        """A fleet's series may be a few seconds old, so that a busy daemon answers at once."""
        at, text = self._latest
        warm = len(self._daemon.names) > WARM_POLICIES and time.monotonic() - at < STALE_SECONDS
        return (text if warm and self._daemon.duty else self._refresh()) + generate_latest(
            self._registry
        )

    async def keep_warm(self) -> None:
        """In a fleet, keep up with the rounds between scrapes."""
        while True:
            await asyncio.sleep(WARM_SECONDS)
            await self.warm()

    async def warm(self) -> None:
        if len(self._daemon.names) > WARM_POLICIES and self._daemon.duty:
            with suppress(StoreError):
                await asyncio.to_thread(self._refresh)

    def _refresh(self) -> bytes:
        """A standby exports no policy, or sums would count it twice. It still reads the store,
        so that its scrape fails too when that is down."""
        daemon, day = self._daemon, time.time() // 86400  # a new day resets what was spent
        duty = daemon.duty
        with self._busy, daemon.database.read() as connection:
            marks = views.marks(connection, daemon.names if duty else [])
            lapses = {name: duty and duty.lookout.unrecorded(name) for name in marks}
            dated = {name: (mark, day, lapses[name]) for name, mark in marks.items()}
            self._policies.refresh(dated, partial(daemon.statuses, connection))
            text = self._policies.text().encode()
            # Policies that are not registered yet would be missing from it.
            self._latest = time.monotonic() if len(marks) == len(daemon.names) else -math.inf, text
            return text

    def _process(self) -> Process:
        daemon, duty = self._daemon, self._daemon.duty
        return Process(
            reloaded=daemon.reload_error is None,
            leads=duty is not None,
            store_errors=daemon.database.errors,
            missed={name: daemon.missed[name] for name in daemon.names} if duty else {},
            workers=sum(seat.up for seat in duty.pool.seats) if duty and duty.pool else None,
            waiting=duty.admission.waiting if duty else 0,
            running=duty.admission.running if duty else 0,
            behind=bool(duty and duty.admission.behind),
            task_failures=dict(daemon.chores.failures),
            tasks_down=daemon.chores.down(),
        )
