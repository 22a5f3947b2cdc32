"""A Python function as an endpoint, such as an agent or a retrieval pipeline."""

import asyncio
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from monitor.config.endpoint import Generation, PythonSpec
from monitor.datasets.turns import Unsendable, answer_of, reply_of
from monitor.domain.probes import Failure, Outcome, Prompt, Reply
from monitor.domain.reasoning import tidy
from monitor.domain.threads import in_thread
from monitor.endpoints.openai import parse_completion
from monitor.endpoints.parts import conversation, count, label, tool_call
from monitor.endpoints.writing import settings_for

MAX_REPLY_CHARS = 2 << 20

home: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("home", default=None)
"""The loop on which async functions run, if it is not the usual one."""
raised: ContextVar[Callable[[BaseException], None]] = ContextVar("raised", default=lambda _: None)
"""It is told of each exception. A failure has only its type and place, for its message may hold a
key that we know nothing of."""

_REPLY = TypeAdapter(Reply)


class FunctionEndpoint:
    def __init__(self, spec: PythonSpec, generation: Generation) -> None:
        self.concurrency = spec.concurrency
        self._spec, self._generation = spec, generation
        self._takes_generation = spec.takes_generation
        self._slots = asyncio.Semaphore(spec.concurrency)

    @classmethod
    def body(cls, spec: PythonSpec, generation: Generation, prompt: Prompt) -> Prompt:
        # An agent may add to the messages, which the other side is given too.
        return deepcopy(replace(prompt, messages=tuple(conversation(prompt, generation))))

    async def prepare(self) -> None:
        pass

    turn = aclose = prepare

    async def ask(self, prompt: Prompt) -> Outcome:
        settings = settings_for(prompt, self._generation, self._spec)
        own, given = self.body(self._spec, settings, prompt), {}
        if self._takes_generation:
            given["generation"] = settings.model_dump(exclude_none=True, exclude={"system"})
        async with self._slots:
            started = time.monotonic()
            try:
                async with asyncio.timeout(self._spec.timeout):
                    said = await _call(partial(self._spec.function, own, **given))
            except TimeoutError:
                return Failure("lost", "timeout", f"no reply in {self._spec.timeout:g} s")
        if isinstance(said, BaseException):
            raised.get()(said)
            return Failure("lost", "exception", self._describe(said))
        return _outcome(said, time.monotonic() - started)

    def _describe(self, error: BaseException) -> str:
        """With the innermost place that is in no installed package."""
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        own = [f for f in frames if "-packages" not in f.filename and "/lib/py" not in f.filename]
        places = (f" at {Path(f.filename).name} line {f.lineno}" for f in (own or frames)[-1:])
        return f"{self._spec.call} raised {type(error).__name__}{''.join(places)}"


async def _call(function: Callable[[], Any]) -> Any:
    """What it returns or raises."""

    def plainly() -> Any:
        try:
            return function()
        except BaseException as error:  # `sys.exit` and `pytest.fail` must not end the round
            return error

    async def awaited(work: Awaitable[Any]) -> Any:
        try:
            return await work
        except BaseException as error:
            return error

    if inspect.iscoroutinefunction(function):
        said = plainly()
    else:
        said = await in_thread(partial(copy_context().run, plainly), interrupt=True)
    if not inspect.isawaitable(said):
        return said
    loop = home.get() or _lasting_loop()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(awaited(said), loop))


_lock = threading.Lock()


def _lasting_loop() -> asyncio.AbstractEventLoop:
    """One for the whole process. A client that a function keeps is bound to the loop that it first
    ran on, and a function that blocks must not hold up ours."""
    with _lock:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="python endpoints", daemon=True).start()
    return loop


def _outcome(said: Any, seconds: float) -> Outcome:
    try:
        outcome = _read(said)
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        return Failure("lost", "malformed", f"the function's Reply has a bad `{field}`; correct it")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, Unsendable):
        return Failure(
            "lost",
            "malformed",
            f"the function returned this {type(said).__name__}, which is no reply; return text, "
            "a monitor.Reply, an assistant message or a chat completion",
        )
    if isinstance(outcome, Failure):
        return outcome
    sizes = (len(call.arguments) for call in outcome.tool_calls)
    if len(outcome.text) + len(outcome.reasoning or "") + sum(sizes) > MAX_REPLY_CHARS:
        return Failure("lost", "too_large", f"over {MAX_REPLY_CHARS:,} characters")
    return replace(tidy(outcome), latency=seconds)


def _read(said: Any) -> Outcome:
    if isinstance(said, str):
        return Reply(said)
    if isinstance(said, Reply):  # nothing has checked its fields yet
        counts = {key: count(value) for key, value in vars(said).items() if "_tokens" in key}
        names = {key: label(getattr(said, key)) for key in ("model", "fingerprint", "id")}
        calls = [tool_call(*call) for call in said.tool_calls]
        said = replace(said, text=said.text or "") if calls else said
        return _REPLY.validate_python(vars(said) | counts | names | {"tool_calls": calls})
    body = said.model_dump() if hasattr(said, "model_dump") else said
    if "choices" in body.keys():  # noqa: SIM118 - what is no mapping must fail
        return parse_completion(body)
    if not (messages := answer_of(body)):
        raise ValueError
    return reply_of(messages)
