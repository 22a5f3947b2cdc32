"""Work that must stay off the event loop: threads that can be given up on, and a queue for them."""

import asyncio
import ctypes
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from monitor.domain.errors import WorkError, explain

T = TypeVar("T")

SEATS = 4
"""Threads share one interpreter. More of them get no more done, and keep HTTP answers waiting."""
IDLE_THREADS = 2 * SEATS
"""So many wait for further work: a new thread is slow to start, and torch is slow in one."""
LEASE_SECONDS = 1.0
_STEP_SECONDS = 0.1
_IDLE_SHARE = 0.2


class _Abandoned(BaseException):
    """Raised in a thread whose result is no longer wanted."""


_Done = asyncio.Future[tuple[Any, Exception | None]]


class _Worker:
    """A thread that does one piece of work after another. One that was given up on gets no more,
    so an interrupt cannot hit work that it was not meant for."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[Callable[[], Any], _Done] | None] = SimpleQueue()
        self._lock, self._working, self._wanted = threading.Lock(), False, True
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def retire(self, *, interrupt: bool) -> None:
        self.jobs.put(None)
        with self._lock:
            self._wanted = not interrupt
            if interrupt and self._working:
                target = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Abandoned))

    def _run(self) -> None:
        with suppress(_Abandoned, RuntimeError):  # the loop may have closed
            while job := self.jobs.get():
                self._do(*job)
                del job  # or an idle thread would keep its last work's data alive

    def _do(self, work: Callable[[], Any], done: _Done) -> None:
        with self._lock:
            if not self._wanted:
                return
            self._working = True
        outcome = Context().run(_outcome, work)
        with self._lock:
            self._working = False
        loop = done.get_loop()
        loop.call_soon_threadsafe(lambda: None if done.done() else done.set_result(outcome))


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(work: Callable[[], T], *, interrupt: bool = False) -> T:
    """Like `asyncio.to_thread`, but work that never ends cannot keep the process from exiting.

    With `interrupt`, cancelling stops the work at its next Python statement, so that an endless
    loop does not go on using the processor. Such work must share no half-changed state.
    """
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    done: _Done = asyncio.get_running_loop().create_future()
    worker.jobs.put((work, done))
    try:
        result, error = await done
    except BaseException:
        worker.retire(interrupt=interrupt)
        raise
    if len(_idle) < IDLE_THREADS:
        _idle.append(worker)
    else:
        worker.retire(interrupt=False)
    if error:
        raise error
    return result


def _outcome(work: Callable[[], T]) -> tuple[T | None, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error
    except BaseException as error:  # `sys.exit` in a user's scorer must not end the event loop
        return None, RuntimeError(repr(error))


@dataclass
class _Queue:
    seats: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SEATS))
    waiting: int = 0


_queues: WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue] = WeakKeyDictionary()


def backlog() -> int:
    """How many pieces of work are waiting for their turn."""
    return _queues.get(asyncio.get_running_loop(), _Queue()).waiting


async def in_turn(work: Callable[[], T], *, interrupt: bool = False) -> T:
    """`in_thread`, a few at a time and in order of arrival.

    Work that is blocked or slow goes on without its seat, and so holds up nobody for long.
    """
    queue = _queues.setdefault(asyncio.get_running_loop(), _Queue())
    queue.waiting += 1
    try:
        await queue.seats.acquire()
    finally:
        queue.waiting -= 1
    with closing(_Slot(queue.seats)):
        return await in_thread(work, interrupt=interrupt)


class _Slot:
    """One that was taken. It is given back by itself when its lease ends, or the process idles."""

    def __init__(self, seats: asyncio.Semaphore) -> None:
        self._seats, self._held = seats, True
        self._ends = time.monotonic() + LEASE_SECONDS
        self._look_later()

    def close(self) -> None:
        self._timer.cancel()
        if self._held:
            self._held = False
            self._seats.release()

    def _look_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_STEP_SECONDS, self._look, time.process_time())

    def _look(self, used: float) -> None:
        idle = time.process_time() - used < _IDLE_SHARE * _STEP_SECONDS
        if idle or time.monotonic() >= self._ends:
            self.close()
        else:
            self._look_later()


_loop_lock = threading.Lock()


def lasting_loop(name: str) -> asyncio.AbstractEventLoop:
    """Return the event loop of that name, which runs in a thread as long as the process does."""
    with _loop_lock:
        return _start_loop(name)


@cache
def _start_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Raises only our own errors, which name `what` failed or took too long."""
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except Exception as error:
        if limit.expired():
            raise WorkError(f"{what} did not end within {seconds:g} s") from None
        raise explain(error, what) from None


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, also in a thread whose loop is running, as a notebook's is. An interrupt
    cancels the work, and waits for it to tidy up."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(run).result()
        except BaseException:
            with suppress(RuntimeError):  # the loop may have closed
                loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()
