"""The processes of one version of one module of the user's.

All policies share one process, in which their calls run side by side. When that freezes or dies,
the calls that had begun are the suspects. Their callers are parted from the others, half of them
at a time, until the one at fault has a process to itself. So a module is loaded more than once
only after it has given trouble.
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
"""A call that is no longer wanted has this long to stop, or less if its process is frozen."""
MAX_PROCESSES = 8
_TICK_SECONDS = 0.25
_SLOW_IMPORT_SECONDS = 20.0
_MAX_TRIES = MAX_PROCESSES + 2
_FROZEN = "held Python's interpreter lock for {:g} s, as a regular expression can, and was ended"
_STUCK = "lost its process, because a call in it did not stop when its time was up"

log = structlog.get_logger(__name__)


class Ended(Exception):
    """A call's process is gone. The message says why, and lacks a subject."""


@dataclass(eq=False)
class PendingCall:
    """
    Attributes:
        caller: Calls with the same caller are never parted.
        key: Names the object that is called. `recipe` makes it, in a process that lacks it.
        patience: It waits so many seconds for a process that someone else may have frozen.
        repeatable: It may begin again in another process.
        callback: It answers what the call asks of the daemon.
    """

    caller: str
    title: str
    key: str
    recipe: Callable[[], Any]
    method: str
    arguments: tuple[Any, ...]
    patience: float
    repeatable: bool = True
    callback: Callable[[Any], Awaitable[Any]] | None = None
    stage: Literal["sent", "loading", "running"] = "sent"
    tries: int = 0
    unwanted_seconds: float = 0.0
    result: asyncio.Future[Any] = field(init=False)


@dataclass(eq=False)
class _RunningProcess:
    """This is a running process. It is `ready` once it has imported the module."""

    number: int
    process: ChildProcess = field(init=False)
    calls: dict[int, PendingCall] = field(default_factory=dict)
    ready: bool = False
    silence: float = 0.0
    importing_seconds: float = 0.0
    timer: asyncio.TimerHandle | None = None


class Host:
    """All of its methods run on one event loop. `sources` has the files beside the policy that
    the module has imported, each with a hash of what was read."""

    def __init__(self, module: str, folder: Path | None, version: str | None = None) -> None:
        self.module, self.folder, self.version = module, folder, version or uuid4().hex
        self.sources: dict[Path, bytes | None] = {}
        self._seats: dict[int, _RunningProcess] = {}
        self._seat_numbers: dict[str, int] = {}
        self._usual, self._partings = 0, 0
        self._call_numbers = count()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, call: PendingCall) -> Any:
        """Raises Ended, or the call's error as one of ours."""
        call.result = asyncio.get_running_loop().create_future()
        self._send(call)
        try:
            return await call.result
        except asyncio.CancelledError:
            for seat in self._seats.values():
                for number in [number for number, known in seat.calls.items() if known is call]:
                    seat.process.send("cancel", number)
            raise

    def keep(self, keys: set[str]) -> None:
        """Have the processes forget all other objects."""
        for seat in self._seats.values():
            seat.process.send("keep", keys)

    async def stop(self) -> None:
        for seat in list(self._seats.values()):
            frozen = seat.silence >= STUCK_FROZEN_SECONDS
            for call in self._vacate(seat, 0 if frozen else EXIT_SECONDS):
                call.result.set_exception(Ended("was stopped"))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2 * EXIT_SECONDS)

    def _send(self, call: PendingCall) -> None:
        place = self._seat_numbers.setdefault(call.caller, self._usual)
        if not (seat := self._seats.get(place)):
            seat = _RunningProcess(place)
            try:
                heard, lost = partial(self._hear, seat), partial(self._watch, seat)
                seat.process = ChildProcess(self.module, heard, lost)
            except OSError as error:
                return call.result.set_exception(Ended(f"got no process: {error.strerror}"))
            self._seats[place] = seat
        number = next(self._call_numbers)
        seat.process.send("call", number, call.title, call.key, call.method, call.arguments)
        seat.calls[number], call.stage, call.tries = call, "sent", call.tries + 1
        self._watch(seat)

    def _hear(self, seat: _RunningProcess, message: dict[str, Any]) -> None:
        seat.silence = 0.0
        for name, hashed in message.get("files", ()):
            file, read = Path(name), hashed and bytes.fromhex(hashed)
            # A process that began after an edit has other code, and then no version is current.
            self.sources = self.sources | {
                file: read if self.sources.get(file, read) == read else b""
            }
        if not (call := seat.calls.get(message.get("call", -1))):
            return
        if "stage" in message:
            call.stage = message["stage"]
            seat.ready |= message["built"]
        elif "recipe" in message:
            seat.process.send("answer", message["question"], call.recipe)
        elif "question" in message:
            self._start(self._answer(seat, call, message["question"], message["about"]))
        else:
            del seat.calls[message["call"]]
            if call.result.done():
                return
            if "error" in message:
                kind = InputError if message["input"] else WorkError
                return call.result.set_exception(kind(message["error"]))
            call.result.set_result(message["result"])

    async def _answer(
        self, seat: _RunningProcess, call: PendingCall, question: int, about: Any
    ) -> None:
        assert call.callback
        answer = asyncio.ensure_future(call.callback(about))
        await asyncio.wait([answer, call.result], return_when=asyncio.FIRST_COMPLETED)
        if not answer.cancel():
            seat.process.send("answer", question, answer.exception() or answer.result())

    def _watch(self, seat: _RunningProcess) -> None:
        if seat.timer is None and self._seats.get(seat.number) is seat:
            seat.timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._look, seat)

    def _look(self, seat: _RunningProcess) -> None:
        """Silence is counted in ticks, so a daemon that was itself held up blames nobody."""
        seat.timer, calls = None, seat.calls.values()
        seat.silence += _TICK_SECONDS if calls else 0
        seat.importing_seconds += 0 if seat.ready else _TICK_SECONDS
        if seat.importing_seconds == _SLOW_IMPORT_SECONDS and not seat.ready:
            log.warning("the user's code is still being imported", module=self.module)
        begun = [call for call in calls if call.stage != "sent"]
        suspects = {call.caller for call in begun}
        for call in begun:
            call.unwanted_seconds += _TICK_SECONDS * call.result.done()
        frozen = seat.silence >= STUCK_FROZEN_SECONDS
        limit = STUCK_FROZEN_SECONDS if frozen else STUCK_SECONDS
        loading = not seat.ready or any(call.stage == "loading" for call in begun)
        if cause := seat.process.exit_cause():
            self._end(seat, cause, suspects)
        elif seat.silence >= FROZEN_SECONDS:
            self._end(seat, _FROZEN.format(seat.silence), suspects)
        elif stuck := {call.caller for call in begun if call.unwanted_seconds >= limit}:
            self._end(seat, _STUCK, suspects if frozen else stuck)
        elif frozen and not loading and any(seat.silence >= call.patience for call in calls):
            self._rescue(seat, suspects)
        if seat.calls:
            self._watch(seat)

    def _rescue(self, seat: _RunningProcess, suspects: set[str]) -> None:
        """Free those who wait for a frozen process. A lone suspect keeps it, and may yet finish."""
        waiting = {number: c for number, c in seat.calls.items() if c.caller not in suspects}
        if len(suspects) == 1:
            if waiting and self._part(seat, suspects):
                for number, call in waiting.items():
                    seat.process.send("cancel", number)
                    if not seat.calls.pop(number).result.done():
                        self._send(call)
        elif not suspects or self._partings + 1 < MAX_PROCESSES:
            self._end(seat, _FROZEN.format(seat.silence), suspects)

    def _end(self, seat: _RunningProcess, cause: str, suspects: set[str]) -> None:
        """Kill the process. Calls that may be blameless begin again in another."""
        log.warning("process ended", module=self.module, cause=f"the user's code {cause}")
        calls = self._vacate(seat, 0)
        parted = seat.ready and self._part(seat, suspects)
        in_doubt = parted and len(suspects) > 1
        for call in calls:
            blamed = call.stage != "sent" and call.caller in suspects and not in_doubt
            spent = call.stage == "running" and not call.repeatable
            if blamed or spent or not seat.ready or call.tries >= _MAX_TRIES:
                call.result.set_exception(Ended(cause))
            else:
                self._send(call)

    def _part(self, seat: _RunningProcess, suspects: Collection[str]) -> bool:
        """Leave the seat to half of the suspects, and give another to everyone else."""
        staying = sorted(suspects)[: (len(suspects) + 1) // 2]
        here = [caller for caller, number in self._seat_numbers.items() if number == seat.number]
        leaving = [caller for caller in here if caller not in staying]
        if not (staying and leaving) or self._partings + 1 >= MAX_PROCESSES:
            return False
        self._partings += 1
        self._seat_numbers |= dict.fromkeys(leaving, self._partings)
        if self._usual == seat.number:
            self._usual = self._partings
        return True

    def _vacate(self, seat: _RunningProcess, grace: float) -> list[PendingCall]:
        """End its process, and return the calls that are still wanted."""
        del self._seats[seat.number]
        if seat.timer:
            seat.timer.cancel()
        self._start(seat.process.end(grace))
        calls, seat.calls = seat.calls, {}
        return [call for call in calls.values() if not call.result.done()]

    def _start(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
