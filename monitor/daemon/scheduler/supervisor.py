"""The supervisor runs background tasks, so that none of them dies unseen."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable

import structlog

MAX_PAUSE_SECONDS = 10.0
PROBATION_SECONDS = 30.0
"""A task counts as down until it has gone this long without failing."""

log = structlog.get_logger(__name__)


class Supervisor:
    """A task that fails is logged, counted under its name, and started again."""

    def __init__(self) -> None:
        self.failures: Counter[str] = Counter()
        self._failed_at: dict[str, float] = {}

    def start(self, name: str, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        self.failures[name] += 0
        return asyncio.create_task(self._keep_running(name, work), name=name)

    def down(self) -> list[str]:
        since = time.monotonic() - PROBATION_SECONDS
        return sorted(name for name, at in self._failed_at.copy().items() if at > since)

    async def _keep_running(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        pause, task = 1.0, asyncio.current_task()
        while True:
            try:
                return await work()
            except (Exception, asyncio.CancelledError):
                if task is None or task.cancelling():
                    raise
                log.exception("a background task failed, and starts again", task=name)
            self.failures[name] += 1
            self._failed_at[name] = time.monotonic()
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
