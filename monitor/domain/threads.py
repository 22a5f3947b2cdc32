"""Work that must stay off the event loop: threads that can be given up on, and a queue for them."""

import asyncio
import ctypes
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from monitor.domain.errors import WorkError, explain

T = TypeVar("T")

SEATS = 4
"""Threads share one interpreter. More of them get no more done, and keep HTTP answers waiting."""
LEASE_SECONDS = 1.0
_STEP_SECONDS = 0.1
_IDLE_SHARE = 0.2


class _Abandoned(BaseException):
    """Raised in a thread whose result is no longer wanted."""


async def in_thread(work: Callable[[], T], *, interrupt: bool = False) -> T:
    """Like `asyncio.to_thread`, but work that never ends cannot keep the process from exiting.

    With `interrupt`, cancelling stops the work at its next Python statement, so that an endless
    loop does not go on using the processor. Such work must share no half-changed state.
    """
    loop, lock, running = asyncio.get_running_loop(), threading.Lock(), True
    done: asyncio.Future[tuple[Any, Exception | None]] = loop.create_future()

    def run() -> None:
        nonlocal running
        with suppress(_Abandoned, RuntimeError):  # the loop may have closed
            outcome = _outcome(work)
            with lock:
                running = False
            loop.call_soon_threadsafe(lambda: None if done.done() else done.set_result(outcome))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        result, error = await done
    finally:
        with lock:
            if interrupt and running and thread.is_alive():
                target = ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Abandoned))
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
    task = asyncio.create_task(in_thread(work, interrupt=interrupt))
    try:
        try:
            await _while_computing(task)
        finally:
            queue.seats.release()
        return await task
    finally:
        task.cancel()


async def _while_computing(task: asyncio.Task[Any]) -> None:
    ends = time.monotonic() + LEASE_SECONDS
    while not task.done() and time.monotonic() < ends:
        used = time.process_time()
        await asyncio.wait([task], timeout=_STEP_SECONDS)
        if time.process_time() - used < _IDLE_SHARE * _STEP_SECONDS:
            return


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
