"""This module is the daemon's end of one child process. It sends pickles, and gets lines of JSON
back, so that reading an answer can never import or run the user's code."""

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
    """`on_message` gets each of the child's messages, and `on_close` is called after the last."""

    def __init__(
        self, module: str, on_message: Callable[[Any], None], on_close: Callable[[], None]
    ) -> None:
        self._module = module
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        with ExitStack() as on_failure:
            self._guard = on_failure.enter_context(
                subprocess.Popen(
                    ["/bin/sh", "-c", _GUARD],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            )
            self._socket, child_end = map(on_failure.enter_context, socket.socketpair())
            arguments = module, str(child_end.fileno()), *user_modules.installed_path()
            self._child = subprocess.Popen(
                [sys.executable, "-uPc", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[child_end.fileno()],
                process_group=self._guard.pid,
            )
            on_failure.pop_all()
        child_end.close()
        log.info("process started", module=module, pid=self._child.pid)
        self._talking = asyncio.create_task(self._talk(on_message, on_close))
        self._logging = asyncio.create_task(self._log_output())

    def send(self, *message: Any) -> None:
        self._outbox.put_nowait(pickle.dumps(message))

    def exit_cause(self) -> str | None:
        """Return how the child has ended by itself, or None if it is still running."""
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
        deadline = asyncio.get_running_loop().time() + grace
        while self._child.poll() is None and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        with suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._child.kill()  # The child may have left the group.
        while self._child.poll() is None or self._guard.poll() is None:
            await asyncio.sleep(0.01)
        await asyncio.wait([self._logging], timeout=4 * _OUTPUT_PAUSE)  # Log its last output.
        self._logging.cancel()
        self._socket.close()
        assert self._guard.stdin
        self._guard.stdin.close()

    async def _talk(self, on_message: Callable[[Any], None], on_close: Callable[[], None]) -> None:
        async def write() -> None:
            while not writer.is_closing():
                writer.write(await self._outbox.get())

        reader, writer = await asyncio.open_unix_connection(sock=self._socket, limit=sys.maxsize)
        writing = asyncio.create_task(write())
        try:
            with suppress(OSError, ValueError):  # The last line is empty or cut off.
                while True:
                    on_message(json.loads(await reader.readline()))
        finally:
            writing.cancel()
            writer.transport.abort()
        on_close()

    async def _log_output(self) -> None:
        """Log what the child prints, at a pace that cannot swamp the daemon."""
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
