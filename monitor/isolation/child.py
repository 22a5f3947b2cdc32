"""This module runs in a child process. It builds the user's objects, and serves calls to them.

The main thread runs imports, as some modules expect. A second thread reads the daemon's messages,
and a third runs the event loop, which sends heartbeats while any call is under way.
"""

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

_HEARTBEAT_SECONDS = 0.2
_serving: ContextVar[tuple["_Server", int]] = ContextVar("serving")


class Served(Protocol):
    """A `Served` wraps a user's object. The daemon calls its methods, which return JSON values. An
    async method that is cancelled returns only once its work has stopped."""

    def describe(self) -> Any:
        """Return what the daemon must know of the object."""

    async def load(self) -> None:
        """Do slow set-up. This runs before the first call of any other async method."""


async def ask_daemon(about: Any) -> Any:
    """Send a JSON value to the current call's `callback` in the daemon, and return its answer."""
    server, number = _serving.get()
    return await server.ask(number, about=about)


async def run_interruptibly(work: Callable[[], Any]) -> Any:
    """Run `work` in a thread. Cancelling interrupts it, and waits until it has stopped."""
    running = threading.Lock()

    def run() -> Any:
        with running:
            return work()

    try:
        return await in_thread(run, interrupt=True)
    finally:
        while running.locked():
            await asyncio.sleep(0.05)


def packed(recipe: Callable[[], Served], folder: Path) -> bytes:
    """Build and pickle the object for a Ray worker, with the code of the modules in `folder`."""
    from ray import cloudpickle

    served = recipe()
    with user_modules.importing(folder) as modules:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(served)


def unpacked(data: bytes) -> Served:
    try:
        return pickle.loads(data)
    except Exception as error:  # Unpickling imports installed modules, which can raise anything.
        problem = f"a Ray worker cannot load the policy ({one_line(str(error), 300)})"
        raise WorkError(f"{problem}; install its scorers there") from None


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self.loop = asyncio.new_event_loop()
        self.main_jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._connection = connection
        self._objects: dict[str, Served] = {}
        self._loaded: set[str] = set()
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._question_numbers = count()
        self._beating = False
        self._module_count = 0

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
            self.main_jobs.put(None)

    async def ask(self, number: int, **fields: Any) -> Any:
        question = next(self._question_numbers)
        self._questions[question] = self.loop.create_future()
        self._send(call=number, question=question, **fields)
        try:
            return await self._questions[question]
        finally:
            del self._questions[question]

    def _send(self, **message: Any) -> None:
        """Send and block, so that the daemon hears of a call before user code can freeze it."""
        with suppress(OSError):  # The daemon may have hung up.
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def _heartbeat(self) -> None:
        self._beating = bool(self._calls)
        if self._beating:
            self._send()
            self.loop.call_later(_HEARTBEAT_SECONDS, self._heartbeat)

    def _call(self, number: int, *call: Any) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            del self._calls[number]
            if task.cancelled():
                self._send(call=number, error="the call was cancelled", input=False)

        self._calls[number] = self.loop.create_task(self._serve(number, *call))
        self._calls[number].add_done_callback(forget)
        if not self._beating:
            self._beating = True
            self.loop.call_later(_HEARTBEAT_SECONDS, self._heartbeat)

    def _cancel(self, number: int) -> None:
        if task := self._calls.get(number):
            task.cancel()

    def _answer(self, question: int, answer: Any) -> None:
        if (future := self._questions.get(question)) and not future.done():
            (future.set_exception if isinstance(answer, Exception) else future.set_result)(answer)

    def _keep(self, keys: set[str]) -> None:
        self._objects = {key: served for key, served in self._objects.items() if key in keys}
        self._loaded &= keys

    async def _serve(self, number: int, title: str, *call: Any) -> None:
        _serving.set((self, number))
        try:
            result = await self._result(number, *call)
            self._send(call=number, result=result, files=self._source_files())
        except (Exception, SystemExit) as error:
            explained, self._module_count = explain(error, title), 0
            failure = {"error": str(explained), "input": isinstance(explained, InputError)}
            self._send(call=number, **failure, files=self._source_files())

    async def _result(self, number: int, key: str, name: str, arguments: Any) -> Any:
        """Call a method of the object with that key, after building and loading it if need be."""

        def report_stage(stage: str, *, built: bool = True) -> None:
            self._send(call=number, stage=stage, built=built)

        if name in ("describe", "pack") or not (served := self._objects.get(key)):
            recipe = await self.ask(number, recipe=True)
            report_stage("loading", built=False)
            if name == "pack":
                return (await self._in_main_thread(partial(packed, recipe, *arguments))).hex()
            served = await self._in_main_thread(recipe)
            if name == "describe":
                report_stage("running")
                description = await self._in_main_thread(served.describe)
                # An equal object may be here already, with its model loaded.
                self._objects.setdefault(key := digest([key, description]), served)
                return key, description
            served = self._objects.setdefault(key, served)
        if not inspect.iscoroutinefunction(method := getattr(served, name)):
            report_stage("running")
            return await self._in_main_thread(partial(method, *arguments))
        if key not in self._loaded:
            report_stage("loading")
            await served.load()
            self._loaded.add(key)
            if name == "load":
                return None
        report_stage("running")
        return await method(*arguments)

    async def _in_main_thread(self, work: Callable[[], Any]) -> Any:
        """Run `work` in the main thread. It cannot be interrupted there, so cancelling waits."""
        done: Future[Any] = Future()
        self.main_jobs.put((work, done))
        try:
            return await asyncio.wrap_future(done)
        finally:
            while done.running():
                await asyncio.sleep(0.05)

    def _source_files(self) -> list[tuple[str, str | None]]:
        """Return the files imported from beside policies, with hashes, if there may be new ones."""
        if self._module_count == len(sys.modules):
            return []
        self._module_count = len(sys.modules)
        sources = user_modules.all_sources().items()
        return [(str(file), hashed.hex() if hashed else None) for file, hashed in sources]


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
    while job := server.main_jobs.get():
        build, done = job
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(build())
            except (Exception, SystemExit) as error:
                done.set_exception(explain(error, "reading it"))
