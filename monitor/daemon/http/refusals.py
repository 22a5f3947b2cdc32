"""Telling the store of refused requests with traffic, so that pages and alerts can name them."""

import asyncio
import time
from contextlib import suppress

from monitor.store.database import Database, StoreError
from monitor.traffic.intake import note_refusals

PAUSE_SECONDS = 0.5
"""Anyone can have a request refused, so the store is written to at most this often for that."""


class Refusals:
    """It gathers each policy's refusals, and stores their count and the last reason."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unstored: dict[str, tuple[int, str, float]] = {}
        self._task: asyncio.Task[None] | None = None

    def note(self, policy: str, why: str) -> None:
        count = self._unstored[policy][0] if policy in self._unstored else 0
        self._unstored[policy] = count + 1, why, time.time()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._store())

    async def _store(self) -> None:
        while self._unstored:
            found, self._unstored = self._unstored, {}
            for policy, refusals in found.items():
                with suppress(StoreError):  # that has an alert of its own
                    await asyncio.to_thread(note_refusals, self._database, policy, *refusals)
            await asyncio.sleep(PAUSE_SECONDS)
