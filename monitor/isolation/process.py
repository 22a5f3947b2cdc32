"""The daemon's end of one child process. It sends pickles, and gets lines of JSON back, so that
reading an answer can never import or run the user's code."""

import asyncio
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import structlog

from monitor.config import user_modules

EXIT_SECONDS = 1.0
"""A process that is no longer needed has this long to run its exit handlers."""
_OUTPUT_BYTES, _OUTPUT_PAUSE = 64 << 10, 0.05
_START = "import sys; sys.path[:] = sys.argv[3:]; from monitor.isolation.child import main; main()"
# A frozen child cannot notice that the daemon has died. This shell does, since its input then ends,
# and it kills its process group: the child, and whatever the child has started.
_GUARD = "trap '' HUP INT TERM; read line; kill -s KILL 0"

log = structlog.get_logger(__name__)


class ChildProcess:
    """`heard` is called with each of its messages, and `lost` when no more can come."""

    def __init__(
        self, module: str, heard: Callable[[dict[str, Any]], None], lost: Callable[[], None]
    ) -> None:
        self._module = module
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        with ExitStack() as failing:
            self._guard = failing.enter_context(
                subprocess.Popen(
                    ["/bin/sh", "-c", _GUARD],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            )
            self._socket, theirs = map(failing.enter_context, socket.socketpair())
            arguments = module, str(theirs.fileno()), *user_modules.installed_path()
            self._child = subprocess.Popen(
                [sys.executable, "-uPc", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
            )
            failing.pop_all()
        theirs.close()
        log.info("process started", module=module, pid=self._child.pid)
        self._talking = asyncio.create_task(self._talk(heard, lost))
        self._logging = asyncio.create_task(self._log_output())

    def send(self, *message: Any) -> None:
        self._outbox.put_nowait(pickle.dumps(message))

    def exit_cause(self) -> str | None:
        """Return how it has ended by itself, if it has."""
        if (status := self._child.poll()) is None:
            return None
        if status >= 0:
            return f"ended its process with exit status {status}"
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"lost its process to signal {-status} ({signal.strsignal(-status)}){hint}"

    async def end(self, grace: float) -> None:
        """Hang up, and kill the whole process group after at most `grace` seconds."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._talking.cancel()
        ends = asyncio.get_running_loop().time() + grace
        while self._child.poll() is None and asyncio.get_running_loop().time() < ends:
            await asyncio.sleep(0.01)
        with suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._child.kill()  # it may have left the group
        while self._child.poll() is None or self._guard.poll() is None:
            await asyncio.sleep(0.01)
        await asyncio.wait([self._logging], timeout=4 * _OUTPUT_PAUSE)  # for its last words
        self._logging.cancel()
        for pipe in (self._socket, self._guard.stdin):
            assert pipe
            pipe.close()

    async def _talk(
        self, heard: Callable[[dict[str, Any]], None], lost: Callable[[], None]
    ) -> None:
        async def write() -> None:
            while not writer.is_closing():
                writer.write(await self._outbox.get())

        reader, writer = await asyncio.open_unix_connection(sock=self._socket, limit=sys.maxsize)
        writing = asyncio.create_task(write())
        try:
            with suppress(OSError, ValueError):  # the last line is empty or cut off
                while True:
                    heard(json.loads(await reader.readline()))
        finally:
            writing.cancel()
            writer.transport.abort()
        lost()

    async def _log_output(self) -> None:
        """What it prints becomes events of the log, at a pace that cannot swamp the daemon."""
        reader = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), self._child.stdout
        )
        try:
            while output := await reader.read(_OUTPUT_BYTES):
                if text := output.decode(errors="replace").strip():
                    log.info("output", module=self._module, text=text)
                await asyncio.sleep(_OUTPUT_PAUSE)
        finally:
            pipe.close()
