"""Threads are used again, but never one that was given up on."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from monitor.domain.threads import in_thread


def test_a_thread_is_used_again_with_a_new_context():
    mark = ContextVar("mark", default=None)

    def work():
        found = threading.current_thread(), mark.get()
        mark.set("left over")
        return found

    first, second = (asyncio.run(in_thread(work)) for _ in "ab")
    assert first == second


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_thread_that_was_given_up_on_gets_no_more_work(interrupt):
    began, release, ran = threading.Event(), threading.Event(), []

    def stuck():
        ran.append(threading.current_thread())
        began.set()
        release.wait()
        ran.append("to the end")

    async def run():
        task = asyncio.create_task(in_thread(stuck, interrupt=interrupt))
        assert await asyncio.to_thread(began.wait, 20)
        task.cancel()
        await asyncio.wait([task])
        other = await asyncio.wait_for(in_thread(threading.current_thread), 20)
        release.set()
        await asyncio.to_thread(ran[0].join, 20)
        return other

    assert asyncio.run(run()) is not ran[0] and not ran[0].is_alive()
    assert ("to the end" in ran) is not interrupt
