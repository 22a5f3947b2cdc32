"""This module makes the answer of `/metrics`."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from functools import partial

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from monitor.daemon.http.view import DaemonView
from monitor.metrics.collector import DaemonCollector
from monitor.metrics.exposition import Exposition
from monitor.store import views
from monitor.store.database import StoreError

WARM_SECONDS = 4.0
STALE_SECONDS = 30.0
WARM_POLICIES = 50


class Scrape:
    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._policies = Exposition()
        self._busy = threading.Lock()
        self._latest = -math.inf, b""
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(DaemonCollector(daemon.figures))
        ProcessCollector(namespace="shiftwatch", registry=self._registry)

    def page(self) -> bytes:
        """Return the metrics. With over `WARM_POLICIES` policies, theirs come from a cache that may
        be seconds old, so that the answer comes at once."""
        at, text = self._latest
        warm = len(self._daemon.names) > WARM_POLICIES and time.monotonic() - at < STALE_SECONDS
        leads = self._daemon.figures().leads
        return (text if warm and leads else self._refresh()) + generate_latest(self._registry)

    async def keep_warm(self) -> None:
        """Refresh the cache between scrapes."""
        while True:
            await asyncio.sleep(WARM_SECONDS)
            await self.warm()

    async def warm(self) -> None:
        if len(self._daemon.names) > WARM_POLICIES and self._daemon.figures().leads:
            with suppress(StoreError):
                await asyncio.to_thread(self._refresh)

    def _refresh(self) -> bytes:
        """Read the policies' series. A standby exports none, or sums would count them twice. It
        still reads the store, so that its scrape fails too when the store is down."""
        daemon, day = self._daemon, time.time() // 86400  # A new day resets what was spent.
        figures = daemon.figures()
        with self._busy, daemon.database.read() as connection:
            hashes = views.status_hashes(connection, daemon.names if figures.leads else [])
            revisions = {
                name: (hashed, day, figures.lapses.get(name)) for name, hashed in hashes.items()
            }
            self._policies.refresh(revisions, partial(daemon.statuses, connection), daemon.links)
            text = self._policies.text().encode()
            # Policies that are not registered yet would be missing, so such a text is not reused.
            self._latest = time.monotonic() if len(hashes) == len(daemon.names) else -math.inf, text
            return text
