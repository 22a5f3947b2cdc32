"""Work that matters less than any other in the process, such as making a page.

Threads share one interpreter and have no priorities. So such work looks up every few milliseconds,
and stands aside while any other thread is computing.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_LOOK_SECONDS, _STEP_SECONDS, _BUSY_SHARE = 0.002, 0.005, 0.05


class _Own(threading.local):
    patience = 0.0


_own = _Own()


@contextmanager
def yielding(patience: float) -> Iterator[None]:
    """Within this, the thread's `politely` loops wait for others, for that many seconds in all."""
    _own.patience = patience
    try:
        yield
    finally:
        _own.patience = 0.0


def politely(items: Iterable[T]) -> Iterable[T]:
    return _with_pauses(items) if _own.patience > 0 else items


def _with_pauses(items: Iterable[T]) -> Iterator[T]:
    looked, used = time.monotonic(), _by_others()
    for item in items:
        while _own.patience > 0 and (passed := time.monotonic() - looked) > _LOOK_SECONDS:
            before, looked, used = used, time.monotonic(), _by_others()
            if used - before > _BUSY_SHARE * passed:
                time.sleep(_STEP_SECONDS)
                _own.patience -= time.monotonic() - looked
        yield item


def _by_others() -> float:
    return time.process_time() - time.thread_time()
