"""A Python function as an endpoint, such as an agent or a retrieval pipeline."""

import asyncio
import inspect
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from monitor.config import functions
from monitor.config.endpoint import Generation, PythonSpec
from monitor.datasets.turns import Unsendable, answer_of, reply_of
from monitor.domain.errors import InputError, ShiftwatchError
from monitor.domain.messages import (
    Failure,
    Outcome,
    Prompt,
    Reply,
    outcome_from_json,
    outcome_to_json,
)
from monitor.domain.reasoning import tidy
from monitor.domain.threads import in_thread, lasting_loop
from monitor.endpoints.conversation import settings_for
from monitor.endpoints.parts import conversation, count, label, tool_call
from monitor.endpoints.providers.openai import parse_completion
from monitor.isolation.guests import Guest, Hosts, Lost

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
        self._slots = asyncio.Semaphore(spec.concurrency)

    @classmethod
    def body(cls, spec: PythonSpec, generation: Generation, prompt: Prompt) -> Prompt:
        # An agent may add to the messages, which the other side is given too.
        return deepcopy(replace(prompt, messages=tuple(conversation(prompt, generation))))

    async def prepare(self) -> None:
        if isinstance(guest := self._spec.function, Guest):
            await guest.call("load")

    async def turn(self) -> None:
        pass

    aclose = turn

    async def ask(self, prompt: Prompt) -> Outcome:
        spec, settings = self._spec, settings_for(prompt, self._generation, self._spec)
        prompt, given = self.body(spec, settings, prompt), {}
        if spec.takes_generation:
            given["generation"] = settings.model_dump(exclude_none=True, exclude={"system"})
        try:
            async with self._slots, asyncio.timeout(spec.timeout):
                if not isinstance(spec.function, Guest):
                    return await _answer(spec.call, spec.function, prompt, given)
                # To ask again would put another reply in the place of one that did harm.
                said = await spec.function.call("ask", prompt, given, repeatable=False)
                return outcome_from_json(said)
        except TimeoutError:
            return Failure("lost", "timeout", f"no reply in {spec.timeout:g} s")
        except ShiftwatchError as error:
            return Failure("lost", "exception", str(error))


def hosted_function(hosts: Hosts, policy: Path, path: str, timeout: float) -> tuple[Guest, bool]:
    """Find a function in a child process. Return it, and whether it takes `generation`."""
    recipe, caller = partial(_ServedFunction, path, policy.parent), f"{policy} {path}"
    try:
        return hosts.admit(path, policy, recipe, None, caller=caller, title=path, seconds=timeout)
    except Lost as error:
        raise InputError(str(error)) from None


class _ServedFunction:
    """This is the function in its child process."""

    def __init__(self, path: str, folder: Path) -> None:
        self._path, self._function = path, functions.find(path, folder)

    def describe(self) -> bool:
        return functions.takes_generation(self._function, self._path)

    async def load(self) -> None:
        pass

    async def ask(self, prompt: Prompt, given: dict[str, Any]) -> dict[str, Any]:
        try:
            return outcome_to_json(await _answer(self._path, self._function, prompt, given))
        except asyncio.CancelledError:
            # A thread that waits on harms nobody, but a blocked loop holds up every later call.
            await _on_its_loop(asyncio.sleep(0))
            raise


async def _answer(path: str, function: Any, prompt: Prompt, given: dict[str, Any]) -> Outcome:
    started = time.monotonic()
    said = await _call(partial(function, prompt, **given))
    if isinstance(said, BaseException):
        raised.get()(said)
        return Failure("lost", "exception", _describe(path, said))
    return _outcome(said, time.monotonic() - started)


def _describe(path: str, error: BaseException) -> str:
    """With the innermost place that is in no installed package."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    users = [f for f in frames if "-packages" not in f.filename and "/lib/py" not in f.filename]
    places = (f" at {Path(f.filename).name} line {f.lineno}" for f in (users or frames)[-1:])
    return f"{path} raised {type(error).__name__}{''.join(places)}"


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
    return await _on_its_loop(awaited(said)) if inspect.isawaitable(said) else said


async def _on_its_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """There is one for the whole process. A client that a function keeps is bound to the loop that
    it first ran on, and a function that blocks must not hold up ours."""
    loop = home.get() or lasting_loop("python endpoints")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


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
