"""This module runs blocking work in threads that can be abandoned or interrupted.

`asyncio.to_thread` can do neither: cancelled work runs on, and the process waits for it at exit.
Gates and the Python API run users' code in this process, where an endless loop must stop at its
deadline. The daemon's child processes interrupt a call too, before the daemon resorts to a kill.
"""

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
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from monitor.domain.errors import WorkError, explain

T = TypeVar("T")

SLOTS = 4
"""`in_queued_thread` runs this many jobs at once. More only keep HTTP answers waiting."""
IDLE_THREADS = 2 * SLOTS
"""This many threads wait for further jobs, since a new one is slow to start and slow for torch."""
LEASE_SECONDS = 1.0
_STEP_SECONDS = 0.1
_IDLE_SHARE = 0.2


class _Abandoned(BaseException):
    """This exception is raised in a thread whose result is no longer wanted."""


_Done = asyncio.Future[tuple[Any, Exception | None]]


class _Worker:
    """A worker thread runs one job after another. Once a job is cancelled, its worker gets no more,
    so an interrupt cannot hit a job that it was not meant for."""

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
        with suppress(_Abandoned, RuntimeError):  # The event loop may have closed.
            while job := self.jobs.get():
                self._do(*job)
                del job  # Otherwise an idle thread would keep its last job's data alive.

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
    """Run `work` in a thread that cannot keep the process from exiting.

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
    except BaseException as error:  # A user's `sys.exit` must not end the event loop.
        return None, RuntimeError(repr(error))


@dataclass
class _Queue:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLOTS))
    waiting: int = 0


_queues: WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue] = WeakKeyDictionary()


def backlog() -> int:
    """Return how many jobs of `in_queued_thread` are waiting for a slot."""
    return _queues.get(asyncio.get_running_loop(), _Queue()).waiting


async def in_queued_thread(work: Callable[[], T], *, interrupt: bool = False) -> T:
    """Run `work` as `in_thread` does, but only a few jobs at a time, in order of arrival."""
    queue = _queues.setdefault(asyncio.get_running_loop(), _Queue())
    queue.waiting += 1
    try:
        await queue.slots.acquire()
    finally:
        queue.waiting -= 1
    with closing(_Slot(queue.slots)):
        return await in_thread(work, interrupt=interrupt)


class _Slot:
    """A job holds a slot while it runs. It loses the slot after `LEASE_SECONDS`, or once the
    process is idle, so that a slow or blocked job holds up no others for long."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots, self._held = slots, True
        self._deadline = time.monotonic() + LEASE_SECONDS
        self._check_later()

    def close(self) -> None:
        self._timer.cancel()
        if self._held:
            self._held = False
            self._slots.release()

    def _check_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_STEP_SECONDS, self._check, time.process_time())

    def _check(self, earlier_cpu_time: float) -> None:
        idle = time.process_time() - earlier_cpu_time < _IDLE_SHARE * _STEP_SECONDS
        if idle or time.monotonic() >= self._deadline:
            self.close()
        else:
            self._check_later()


_loops: dict[str, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """Return the event loop of that name, which runs in a thread as long as the process does."""
    with _loops_lock:
        if name not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
            _loops[name] = loop
        return _loops[name]


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Await `work` under a time limit. Any failure becomes one of our errors, and names `what`."""
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except Exception as error:
        if limit.expired():
            raise WorkError(f"{what} did not end within {seconds:g} s") from None
        raise explain(error, what) from None


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Do as `asyncio.run` does, but also in a thread whose loop is running, as a notebook's is.
    Ctrl-C cancels the work, and waits for it to clean up."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(run).result()
        except BaseException:
            with suppress(RuntimeError):  # The event loop may have closed.
                loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()
