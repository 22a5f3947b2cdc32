"""This module keeps pages from delaying rounds, however many people are looking."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

import monitor
from monitor.store.database import Database

SHARE, BURST_SECONDS = 0.1, 1.5
REPORT_SECONDS = 300

log = structlog.get_logger(__name__)


class PageThrottle:
    """This throttle makes pages one at a time, since they share the interpreter with rounds. Once
    they have used up `BURST_SECONDS`, they get at most `SHARE` of the time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._repaid_at = 0.0

    def __call__(self, page: Callable[[Request], Response]) -> Callable[..., Awaitable[Response]]:
        def timed(request: Request) -> Response:
            now, used = time.monotonic(), time.thread_time()
            try:
                return page(request)
            finally:
                self._repaid_at = max(self._repaid_at, now) + (time.thread_time() - used) / SHARE

        async def serve(request: Request) -> Response:
            async with self._turn:
                await _require_connected(request)
                await asyncio.sleep(self._repaid_at - time.monotonic() - BURST_SECONDS / SHARE)
                return await asyncio.to_thread(timed, request)

        return serve


class ReportWorker:
    """A `ReportWorker` makes each report or plot in a separate process, one at a time and at the
    lowest priority, since they read whole replies and take seconds."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = asyncio.Lock()

    async def make(self, request: Request, **job: Any) -> bytes:
        """Run a job. It goes on standard input, since the store's location may hold a password."""
        paths = [str(Path(monitor.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        command = [sys.executable, "-Pm", "monitor.daemon.http.report_worker"]
        pipe = asyncio.subprocess.PIPE
        async with self._turn:
            await _require_connected(request)
            child = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
            )
            try:
                encoded = json.dumps({"state": str(self._database.location), **job}).encode()
                output, errors = await asyncio.wait_for(child.communicate(encoded), REPORT_SECONDS)
            except TimeoutError:
                raise HTTPException(503, "this took too long; use `shiftwatch report`") from None
            finally:
                if child.returncode is None:
                    child.kill()
        if child.returncode == 2:
            raise HTTPException(404, output.decode())
        if child.returncode:
            log.error("a page could not be made", error=(output or errors).decode(errors="replace"))
            raise HTTPException(503, "this could not be made; see the daemon's log")
        return output


async def _require_connected(request: Request) -> None:
    if await request.is_disconnected():
        raise HTTPException(408, "the browser has stopped waiting")
