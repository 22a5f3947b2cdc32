"""This module lets a bounded number of rounds begin, the longest waiting first.

Most of a round is waiting for replies, so no fixed number suits both fast and slow endpoints. A
few rounds may always run. Further ones begin one by one, while the daemon has nothing else to do.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from monitor.domain import threads

ALWAYS_ADMITTED = 4
TICK_SECONDS = 0.02
LATE_SECONDS = 0.01
"""A tick that comes this much late shows that the event loop is busy."""
CROWDED_SECONDS = 10.0
"""Rounds must queue this long before a skipped one shows that the daemon is behind."""
CAUGHT_UP_SECONDS = 30.0


class Admission:
    """`Admission` queues the rounds that are due. `behind` turns true when a round is skipped
    because of that queue, and false once the queue is empty and none has been skipped for a while.
    """

    def __init__(self, max_rounds: int) -> None:
        self.running = 0
        self._max_rounds = max_rounds
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._arrived = asyncio.Event()
        self._crowded_since = math.inf
        self._skipped_at = -math.inf
        self.behind = False

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit(ALWAYS_ADMITTED)
        self._arrived.set()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self.running -= 1
            elif turn in self._waiting:
                self._waiting.remove(turn)
            self._admit(ALWAYS_ADMITTED)

    def skipped(self) -> None:
        """Record that a policy came due again while its round was still waiting here."""
        if time.monotonic() - self._crowded_since > CROWDED_SECONDS:
            self.behind, self._skipped_at = True, time.monotonic()

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            if not self._waiting:
                self._crowded_since = math.inf
                self.behind &= started - self._skipped_at < CAUGHT_UP_SECONDS
                if not self.behind:
                    self._arrived.clear()
                    await self._arrived.wait()
                    continue
            else:
                self._crowded_since = min(self._crowded_since, started)
            await asyncio.sleep(TICK_SECONDS)
            if time.monotonic() - started < TICK_SECONDS + LATE_SECONDS and not threads.backlog():
                self._admit(self.running + 1)

    def _admit(self, limit: int) -> None:
        while self._waiting and self.running < min(limit, self._max_rounds):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
                self.running += 1
