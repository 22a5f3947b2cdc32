"""This endpoint calls a Python function, such as an agent or a retrieval pipeline."""

import asyncio
import inspect
import json
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar, copy_context
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from monitor.config import functions
from monitor.config.endpoint import Generation, PythonSpec
from monitor.domain.episodes import MAX_EPISODE_BYTES, STEP_LIMIT
from monitor.domain.errors import InputError, ShiftwatchError
from monitor.domain.messages import (
    UNFINISHED,
    Failure,
    Outcome,
    Prompt,
    Reply,
    outcome_from_json,
    outcome_to_json,
)
from monitor.domain.reasoning import tidy
from monitor.domain.threads import background_loop, in_thread
from monitor.endpoints.conversation import conversation, settings_for
from monitor.isolation.proxies import CallLost, Hosts, ObjectProxy
from monitor.reading.episodes import episode_in
from monitor.reading.model import Fields
from monitor.reading.outcomes import UNRECOGNIZED, count, label, outcome_of, tool_call
from monitor.reading.replies import answer_of

MAX_REPLY_CHARS = 2 << 20

function_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)
"""A caller can name the event loop on which async functions are to run."""
on_exception: ContextVar[Callable[[BaseException], None]] = ContextVar(
    "on_exception", default=lambda _: None
)
"""This callback is given each exception of a function. A failure names only the exception's type
and place, since its message may hold a key that we cannot redact."""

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
        if isinstance(hosted := self._spec.function, ObjectProxy):
            await hosted.call("load")

    async def turn(self) -> None:
        pass

    aclose = turn

    async def ask(self, prompt: Prompt) -> Outcome:
        spec, settings = self._spec, settings_for(prompt, self._generation, self._spec)
        prompt, keywords = self.body(spec, settings, prompt), {}
        if spec.takes_generation:
            keywords["generation"] = settings.model_dump(exclude_none=True, exclude={"system"})
        try:
            async with self._slots, asyncio.timeout(spec.timeout):
                if not isinstance(spec.function, ObjectProxy):
                    return await _answer(spec.call, spec.function, prompt, keywords)
                # To ask again would put another reply in the place of one that did harm.
                encoded = await spec.function.call("ask", prompt, keywords, repeatable=False)
                return outcome_from_json(encoded)
        except TimeoutError:
            return Failure("lost", "timeout", f"no reply in {spec.timeout:g} s")
        except ShiftwatchError as error:
            return Failure("lost", "exception", str(error))


def hosted_function(
    hosts: Hosts, policy: Path, path: str, timeout: float
) -> tuple[ObjectProxy, bool]:
    """Find a function in a child process. Return it, and whether it takes `generation`."""
    recipe, caller = partial(_ServedFunction, path, policy.parent), f"{policy} {path}"
    try:
        return hosts.build(path, policy, recipe, None, caller=caller, title=path, seconds=timeout)
    except CallLost as error:
        raise InputError(str(error)) from None


class _ServedFunction:
    """This object holds the function in its child process."""

    def __init__(self, path: str, folder: Path) -> None:
        self._path, self._function = path, functions.find(path, folder)

    def describe(self) -> bool:
        return functions.takes_generation(self._function, self._path)

    async def load(self) -> None:
        pass

    async def ask(self, prompt: Prompt, keywords: dict[str, Any]) -> dict[str, Any]:
        try:
            return outcome_to_json(await _answer(self._path, self._function, prompt, keywords))
        except asyncio.CancelledError:
            # A thread that goes on waiting is harmless, but a blocked loop holds up later calls.
            await _on_function_loop(asyncio.sleep(0))
            raise


async def _answer(path: str, function: Any, prompt: Prompt, keywords: dict[str, Any]) -> Outcome:
    started, asked = time.monotonic(), deepcopy(prompt.messages)  # An agent may add to them.
    result = await _call(partial(function, prompt, **keywords))
    if isinstance(result, BaseException):
        on_exception.get()(result)
        if STEP_LIMIT.search(type(result).__name__):
            return Failure("lost", UNFINISHED, _describe(path, result))
        return Failure("lost", "exception", _describe(path, result))
    return _outcome(result, asked, time.monotonic() - started)


def _describe(path: str, error: BaseException) -> str:
    """Name the exception and its innermost place outside of installed packages."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if frame.filename != __file__]
    users = [(file, line) for file, line in places if not re.search("-packages|/lib/py", file)]
    innermost = (f" at {Path(file).name} line {line}" for file, line in (users or places)[-1:])
    return f"{path} raised {type(error).__name__}{''.join(innermost)}"


async def _call(function: Callable[[], Any]) -> Any:
    """Call a function, and return its result or the exception that it raised."""

    def call_and_catch() -> Any:
        try:
            return function()
        except BaseException as error:  # `sys.exit` and `pytest.fail` must not end the round.
            return error

    async def await_and_catch(work: Awaitable[Any]) -> Any:
        try:
            return await work
        except BaseException as error:
            return error

    if inspect.iscoroutinefunction(function):
        result = call_and_catch()
    else:
        result = await in_thread(partial(copy_context().run, call_and_catch), interrupt=True)
    if inspect.isawaitable(result):
        return await _on_function_loop(await_and_catch(result))
    return result


async def _on_function_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine on the one loop that all functions share. A client that a function keeps is
    bound to its first loop, and a function that blocks must not hold up ours."""
    loop = function_loop.get() or background_loop("python endpoints")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _outcome(result: Any, asked: Sequence[Fields], seconds: float) -> Outcome:
    try:
        outcome = _parse_result(result, asked)
    except InputError as error:
        return Failure("lost", "malformed", f"in the function's result, {error}")
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        return Failure("lost", "malformed", f"the function's Reply has a bad `{field}`; correct it")
    except Exception:  # The object's methods are the user's code.
        outcome = UNRECOGNIZED
    if outcome == UNRECOGNIZED:
        return Failure(
            "lost",
            "malformed",
            f"the function returned this {type(result).__name__}, which is no reply; return text, "
            "a monitor.Reply, an assistant message, a provider's response or an episode's messages",
        )
    if isinstance(outcome, Failure):
        return outcome
    if outcome.messages and len(json.dumps(outcome.messages)) > MAX_EPISODE_BYTES:
        return Failure("lost", UNFINISHED, f"the episode is over {MAX_EPISODE_BYTES >> 20} MiB")
    sizes = (len(call.arguments) for call in outcome.tool_calls)
    if len(outcome.text) + len(outcome.reasoning or "") + sum(sizes) > MAX_REPLY_CHARS:
        return Failure("lost", "too_large", f"over {MAX_REPLY_CHARS:,} characters")
    return replace(tidy(outcome), latency=seconds)


def _parse_result(result: Any, asked: Sequence[Fields]) -> Outcome:
    if isinstance(result, str):
        return Reply(result)
    if isinstance(result, Reply):  # Nothing has checked its fields yet.
        counts = {key: count(value) for key, value in vars(result).items() if "_tokens" in key}
        names = {key: label(getattr(result, key)) for key in ("model", "fingerprint", "id")}
        calls = [tool_call(*call) for call in result.tool_calls]
        result = replace(result, text=result.text or "") if calls else result
        checked = counts | names | {"tool_calls": calls, "messages": (), "tools": (), "link": None}
        reply = _REPLY.validate_python(vars(result) | checked)
        if not isinstance(
            run := _parse_result(result.messages, asked) if result.messages else reply, Reply
        ):
            return run
        return replace(reply, messages=run.messages, tools=run.tools)
    value = json.loads(json.dumps(result, default=_as_json, skipkeys=True))
    if not isinstance(value, dict | list):
        return UNRECOGNIZED
    return episode_in(value, asked) or outcome_of(answer_of(value))


def _as_json(value: Any) -> Any:
    """Return the data in an SDK's object. Anything else, such as a generator, is only named."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):  # This is a score from NumPy.
        return value.tolist()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, Mapping) else {"class": type(value).__name__}
