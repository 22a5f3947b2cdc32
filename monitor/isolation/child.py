"""What runs in a child process: it builds the user's objects, and serves calls to them."""

import asyncio
import faulthandler
import inspect
import json
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

from monitor.config import user_modules
from monitor.domain.errors import InputError, WorkError, explain
from monitor.domain.messages import digest
from monitor.domain.text import one_line
from monitor.domain.threads import in_thread

_BEAT_SECONDS = 0.2
_serving: ContextVar[tuple["_Server", int]] = ContextVar("serving")


class Served(Protocol):
    """This wraps a user's object. The daemon calls its methods, which return JSON values. An async
    one that is cancelled returns only once its work has stopped."""

    def describe(self) -> Any:
        """Return what the daemon must know of it."""

    async def load(self) -> None:
        """Do slow set-up. This comes before any other async method, but not before a plain one."""


async def ask_daemon(about: Any) -> Any:
    """Return what the callback of the call that is being served says to this JSON value."""
    server, number = _serving.get()
    return await server.ask(number, about=about)


async def to_its_end(work: Callable[[], Any]) -> Any:
    """Run this in a thread. Cancelling interrupts it, and waits for that to take effect."""
    idle = threading.Lock()

    def run() -> Any:
        with idle:
            return work()

    try:
        return await in_thread(run, interrupt=True)
    finally:
        while idle.locked():
            await asyncio.sleep(0.05)


def packed(recipe: Callable[[], Served], folder: Path) -> bytes:
    """Return the object for a Ray worker, with the whole of its modules from beside the policy."""
    from ray import cloudpickle

    served = recipe()
    with user_modules.importing(folder) as modules:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(served)


def unpacked(data: bytes) -> Served:
    try:
        return pickle.loads(data)
    except Exception as error:  # unpickling imports installed modules
        problem = f"a Ray worker cannot load the policy ({one_line(str(error), 300)})"
        raise WorkError(f"{problem}; install its scorers there") from None


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self.loop = asyncio.new_event_loop()
        self.builds: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._connection = connection
        self._objects: dict[str, Served] = {}
        self._loaded: set[str] = set()
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._question_numbers = count()
        self._beating = False
        self._modules = 0

    def read(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "call": self._call,
            "cancel": self._cancel,
            "answer": self._answer,
            "keep": self._keep,
        }
        try:
            with self._connection.makefile("rb") as file, suppress(EOFError, OSError):
                while True:
                    kind, *parts = pickle.load(file)
                    self.loop.call_soon_threadsafe(handlers[kind], *parts)
        finally:
            self.builds.put(None)

    async def ask(self, number: int, **what: Any) -> Any:
        question = next(self._question_numbers)
        self._questions[question] = self.loop.create_future()
        self._say(call=number, question=question, **what)
        try:
            return await self._questions[question]
        finally:
            del self._questions[question]

    def _say(self, **message: Any) -> None:
        """This blocks, so that the daemon hears of a call before the user's code can freeze it."""
        with suppress(OSError):  # the daemon has hung up
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def _beat(self) -> None:
        self._beating = bool(self._calls)
        if self._beating:
            self._say()
            self.loop.call_later(_BEAT_SECONDS, self._beat)

    def _call(self, number: int, *call: Any) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            del self._calls[number]
            if task.cancelled():
                self._say(call=number, error="the call was cancelled", input=False)

        self._calls[number] = self.loop.create_task(self._serve(number, *call))
        self._calls[number].add_done_callback(forget)
        if not self._beating:
            self._beating = True
            self.loop.call_later(_BEAT_SECONDS, self._beat)

    def _cancel(self, number: int) -> None:
        if task := self._calls.get(number):
            task.cancel()

    def _answer(self, question: int, answer: Any) -> None:
        if (asked := self._questions.get(question)) and not asked.done():
            (asked.set_exception if isinstance(answer, Exception) else asked.set_result)(answer)

    def _keep(self, keys: set[str]) -> None:
        self._objects = {key: served for key, served in self._objects.items() if key in keys}
        self._loaded &= keys

    async def _serve(self, number: int, title: str, *call: Any) -> None:
        _serving.set((self, number))
        try:
            self._say(call=number, result=await self._result(number, *call), files=self._files())
        except (Exception, SystemExit) as error:
            known, self._modules = explain(error, title), 0
            blame = {"error": str(known), "input": isinstance(known, InputError)}
            self._say(call=number, **blame, files=self._files())

    async def _result(self, number: int, key: str, name: str, arguments: Any) -> Any:
        def reach(stage: str, *, built: bool = True) -> None:
            self._say(call=number, stage=stage, built=built)

        if name in ("describe", "pack") or not (served := self._objects.get(key)):
            recipe = await self.ask(number, recipe=True)
            reach("loading", built=False)
            if name == "pack":
                return (await self._build(partial(packed, recipe, *arguments))).hex()
            served = await self._build(recipe)
            if name == "describe":
                reach("running")
                description = await self._build(served.describe)
                # An equal object may be here already, with its model loaded.
                self._objects.setdefault(key := digest([key, description]), served)
                return key, description
            served = self._objects.setdefault(key, served)
        if not inspect.iscoroutinefunction(method := getattr(served, name)):
            reach("running")
            return await self._build(partial(method, *arguments))
        if key not in self._loaded:
            reach("loading")
            await served.load()
            self._loaded.add(key)
            if name == "load":
                return None
        reach("running")
        return await method(*arguments)

    async def _build(self, work: Callable[[], Any]) -> Any:
        """Imports run in the main thread, as some modules expect. That cannot be interrupted."""
        done: Future[Any] = Future()
        self.builds.put((work, done))
        try:
            return await asyncio.wrap_future(done)
        finally:
            while done.running():
                await asyncio.sleep(0.05)

    def _files(self) -> list[tuple[str, str | None]]:
        """Return the files from beside policies, if there may be new ones."""
        if self._modules == len(sys.modules):
            return []
        self._modules = len(sys.modules)
        return [
            (str(f), read.hex() if read else None) for f, read in user_modules.all_sources().items()
        ]


def main() -> None:
    faulthandler.enable()
    # A service manager signals every process, and a daemon that is stopping finishes its round.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))
    connection = socket.socket(fileno=int(sys.argv[2]))
    connection.set_inheritable(False)
    del sys.argv[1:]
    server = _Server(connection)
    for work in (server.read, server.loop.run_forever):
        threading.Thread(target=work, daemon=True).start()
    while job := server.builds.get():
        build, done = job
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(build())
            except (Exception, SystemExit) as error:
                done.set_exception(explain(error, "reading it"))
