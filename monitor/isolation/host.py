"""A `Host` manages the child processes of one version of one user's module.

All policies share one process, in which their calls run side by side. When it freezes or dies, the
callers whose calls had begun are suspects. Half of the suspects at a time are split from the other
callers, until the one at fault has a process to itself. So a module is loaded more than once only
after it has given trouble.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import structlog

from monitor.domain.errors import InputError, WorkError
from monitor.isolation.process import EXIT_SECONDS, ChildProcess

FROZEN_SECONDS = 60.0
"""A process is ended once it has given no sign of life for this long, whatever the deadline."""
STUCK_SECONDS, STUCK_FROZEN_SECONDS = 10.0, 1.0
"""A cancelled call has the first of these times to stop, or the second if its process is frozen."""
MAX_PROCESSES = 8
_TICK_SECONDS = 0.25
_SLOW_IMPORT_SECONDS = 20.0
_MAX_TRIES = MAX_PROCESSES + 2
_FROZEN = "held Python's interpreter lock for {:g} s, as a regular expression can, and was ended"
_STUCK = "lost its process, because a call in it did not stop when its time was up"

log = structlog.get_logger(__name__)


class ProcessEnded(Exception):
    """A call's process is gone. The message says why, and is meant to follow the call's title."""


@dataclass(eq=False)
class PendingCall:
    """A `PendingCall` is one call to a method of a user's object, until it has a result."""

    caller: str  # Calls of the same caller always go to the same process.
    title: str  # Error messages name the object by this title.
    key: str  # A child process finds the object by this key.
    recipe: Callable[[], Any]  # This builds the object in a process that lacks it.
    method: str
    arguments: tuple[Any, ...]
    patience: float  # The call waits this many seconds for a process that another has frozen.
    repeatable: bool = True  # The call may begin again in another process.
    callback: Callable[[Any], Awaitable[Any]] | None = None  # This answers `child.ask_daemon`.
    stage: Literal["sent", "loading", "running"] = "sent"
    tries: int = 0
    seconds_since_cancel: float = 0.0
    result: asyncio.Future[Any] = field(init=False)


@dataclass(eq=False)
class _RunningProcess:
    """This record tracks a process and its calls. It is `ready` once the module is imported."""

    number: int
    child: ChildProcess = field(init=False)
    calls: dict[int, PendingCall] = field(default_factory=dict)
    ready: bool = False
    silence: float = 0.0
    importing_seconds: float = 0.0
    timer: asyncio.TimerHandle | None = None


class Host:
    """All methods of a `Host` run on one event loop. `sources` has the files beside the policy that
    the module has imported, each with a hash of what was read."""

    def __init__(self, module: str, folder: Path | None, version: str | None = None) -> None:
        self.module, self.folder, self.version = module, folder, version or uuid4().hex
        self.sources: dict[Path, bytes | None] = {}
        self._processes: dict[int, _RunningProcess] = {}
        self._process_of_caller: dict[str, int] = {}
        self._default_process, self._splits = 0, 0
        self._call_numbers = count()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, call: PendingCall) -> Any:
        """Return the call's result, or raise `ProcessEnded` or the call's error as one of ours."""
        call.result = asyncio.get_running_loop().create_future()
        self._send(call)
        try:
            return await call.result
        except asyncio.CancelledError:
            for process in self._processes.values():
                for number, pending in process.calls.items():
                    if pending is call:
                        process.child.send("cancel", number)
            raise

    def keep(self, keys: set[str]) -> None:
        """Have the processes forget all other objects."""
        for process in self._processes.values():
            process.child.send("keep", keys)

    async def stop(self) -> None:
        for process in list(self._processes.values()):
            frozen = process.silence >= STUCK_FROZEN_SECONDS
            for call in self._remove(process, 0 if frozen else EXIT_SECONDS):
                call.result.set_exception(ProcessEnded("was stopped"))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2 * EXIT_SECONDS)

    def _send(self, call: PendingCall) -> None:
        process_number = self._process_of_caller.setdefault(call.caller, self._default_process)
        if not (process := self._processes.get(process_number)):
            process = _RunningProcess(process_number)
            on_message = partial(self._receive, process)
            on_close = partial(self._schedule_check, process)
            try:
                process.child = ChildProcess(self.module, on_message, on_close)
            except OSError as error:
                return call.result.set_exception(ProcessEnded(f"got no process: {error.strerror}"))
            self._processes[process_number] = process
        number = next(self._call_numbers)
        process.child.send("call", number, call.title, call.key, call.method, call.arguments)
        process.calls[number], call.stage, call.tries = call, "sent", call.tries + 1
        self._schedule_check(process)

    def _receive(self, process: _RunningProcess, message: dict[str, Any]) -> None:
        process.silence = 0.0
        for name, hexed in message.get("files", ()):
            file, hashed = Path(name), hexed and bytes.fromhex(hexed)
            if self.sources.get(file, hashed) != hashed:
                hashed = b""  # Two processes have read different code, so no version is current.
            self.sources = self.sources | {file: hashed}
        if not (call := process.calls.get(message.get("call", -1))):
            return
        if "stage" in message:
            call.stage = message["stage"]
            process.ready |= message["built"]
        elif "recipe" in message:
            process.child.send("answer", message["question"], call.recipe)
        elif "question" in message:
            self._start_task(self._answer(process, call, message["question"], message["about"]))
        else:
            del process.calls[message["call"]]
            if call.result.done():
                return
            if "error" in message:
                kind = InputError if message["input"] else WorkError
                return call.result.set_exception(kind(message["error"]))
            call.result.set_result(message["result"])

    async def _answer(
        self, process: _RunningProcess, call: PendingCall, question: int, about: Any
    ) -> None:
        assert call.callback
        answer = asyncio.ensure_future(call.callback(about))
        await asyncio.wait([answer, call.result], return_when=asyncio.FIRST_COMPLETED)
        if not answer.cancel():
            process.child.send("answer", question, answer.exception() or answer.result())

    def _schedule_check(self, process: _RunningProcess) -> None:
        if process.timer is None and self._processes.get(process.number) is process:
            loop = asyncio.get_running_loop()
            process.timer = loop.call_later(_TICK_SECONDS, self._check, process)

    def _check(self, process: _RunningProcess) -> None:
        """End a process that has died, frozen or got stuck. Silence is counted in ticks, so that a
        daemon that was itself held up blames nobody."""
        process.timer, calls = None, process.calls.values()
        process.silence += _TICK_SECONDS if calls else 0
        process.importing_seconds += 0 if process.ready else _TICK_SECONDS
        if process.importing_seconds == _SLOW_IMPORT_SECONDS and not process.ready:
            log.warning("the user's code is still being imported", module=self.module)
        begun = [call for call in calls if call.stage != "sent"]
        suspects = {call.caller for call in begun}
        for call in begun:
            call.seconds_since_cancel += _TICK_SECONDS * call.result.done()
        frozen = process.silence >= STUCK_FROZEN_SECONDS
        limit = STUCK_FROZEN_SECONDS if frozen else STUCK_SECONDS
        loading = not process.ready or any(call.stage == "loading" for call in begun)
        if cause := process.child.exit_cause():
            self._end(process, cause, suspects)
        elif process.silence >= FROZEN_SECONDS:
            self._end(process, _FROZEN.format(process.silence), suspects)
        elif stuck := {call.caller for call in begun if call.seconds_since_cancel >= limit}:
            self._end(process, _STUCK, suspects if frozen else stuck)
        elif frozen and not loading and any(process.silence >= call.patience for call in calls):
            self._rescue(process, suspects)
        if process.calls:
            self._schedule_check(process)

    def _rescue(self, process: _RunningProcess, suspects: set[str]) -> None:
        """Move waiting calls off a frozen process. A lone suspect keeps it, and may yet finish."""
        waiting = {
            number: call for number, call in process.calls.items() if call.caller not in suspects
        }
        if len(suspects) == 1:
            if waiting and self._split(process, suspects):
                for number, call in waiting.items():
                    process.child.send("cancel", number)
                    if not process.calls.pop(number).result.done():
                        self._send(call)
        elif not suspects or self._splits + 1 < MAX_PROCESSES:
            self._end(process, _FROZEN.format(process.silence), suspects)

    def _end(self, process: _RunningProcess, cause: str, suspects: set[str]) -> None:
        """Kill the process. Calls that may be blameless begin again in another."""
        log.warning("process ended", module=self.module, cause=f"the user's code {cause}")
        calls = self._remove(process, 0)
        split = process.ready and self._split(process, suspects)
        in_doubt = split and len(suspects) > 1
        for call in calls:
            blamed = call.stage != "sent" and call.caller in suspects and not in_doubt
            unrepeatable = call.stage == "running" and not call.repeatable
            if blamed or unrepeatable or not process.ready or call.tries >= _MAX_TRIES:
                call.result.set_exception(ProcessEnded(cause))
            else:
                self._send(call)

    def _split(self, process: _RunningProcess, suspects: Collection[str]) -> bool:
        """Leave this process to half of the suspects, and assign its other callers a new one."""
        staying = sorted(suspects)[: (len(suspects) + 1) // 2]
        here = [caller for caller, at in self._process_of_caller.items() if at == process.number]
        leaving = [caller for caller in here if caller not in staying]
        if not (staying and leaving) or self._splits + 1 >= MAX_PROCESSES:
            return False
        self._splits += 1
        self._process_of_caller |= dict.fromkeys(leaving, self._splits)
        if self._default_process == process.number:
            self._default_process = self._splits
        return True

    def _remove(self, process: _RunningProcess, grace: float) -> list[PendingCall]:
        """End the process, and return those of its calls that are still wanted."""
        del self._processes[process.number]
        if process.timer:
            process.timer.cancel()
        self._start_task(process.child.end(grace))
        calls, process.calls = process.calls, {}
        return [call for call in calls.values() if not call.result.done()]

    def _start_task(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
