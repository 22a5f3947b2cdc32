"""`monitor.gate` is a gate whose policy, endpoints and scorers may be Python values."""

import asyncio
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, TypedDict, Unpack

from monitor.config.document import Document, read_document
from monitor.config.fields import expand_home
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import SIDES, Prompt
from monitor.domain.status import DEFAULT_STATE
from monitor.domain.threads import run_blocking
from monitor.endpoints import function
from monitor.policy.loaded import load_all
from monitor.reading.replies import message_of
from monitor.workflows.gate.run import GateOptions, run

File = str | os.PathLike[str]
Side = Callable[..., Any] | Mapping[str, Any]


class Keys(TypedDict, total=False):
    """`Keys` lists the flags of `gate`, and the keys of a policy that a gate reads."""

    max_pairs: int
    max_dollars: float | None
    min_pairs: int | None
    clear_groups: bool
    state: File
    out: File | None
    report: File | None
    markdown: File | None
    progress: Callable[[int], None]
    name: str
    reference: Side
    candidate: Side
    candidates: Mapping[str, Side]
    prompts: File | Mapping[str, Any] | Iterable[str | Mapping[str, Any] | Prompt]
    behaviors: Iterable[Mapping[str, Any]]
    generation: Mapping[str, Any]
    schedule: Mapping[str, Any]
    budget: Mapping[str, Any]
    health: Mapping[str, Any]
    privacy: Mapping[str, Any]
    alpha: float
    seed: int
    method: str
    device: str


DEFAULT_MAX_PAIRS = 2000
Verdict = Any
"""This is a `GateVerdict`, or `CandidateVerdicts` if the policy turns out to have `candidates`."""


def gate(policy: File | Mapping[str, Any] | None = None, **keys: Unpack[Keys]) -> Verdict:
    """Give a rollout one verdict. `policy` is a file or a mapping, and `keys` add to it or replace
    its keys. An endpoint or a scorer may be a function.

    >>> verdict = gate(
    ...     reference=lambda prompt: "4",
    ...     candidate=lambda prompt: "5",
    ...     prompts=[{"prompt": "2+2?", "expected": "4"}],
    ...     behaviors=[{"scorer": "match", "epsilon": 0.05, "direction": "down"}],
    ... )
    >>> verdict.verdict
    'shift'

    It raises `InputError` for a bad policy, and `WorkError` if the gate gets no data.
    """
    return run_blocking(_gate(policy, dict(keys), None))


async def gate_async(
    policy: File | Mapping[str, Any] | None = None, **keys: Unpack[Keys]
) -> Verdict:
    """Do what `gate` does, but run async endpoints on the caller's event loop. For example:
    `verdict = await gate_async("policy.yaml", candidate=my_agent)`."""
    loop = asyncio.get_running_loop()
    return await loop.create_task(_gate(policy, dict(keys), loop))  # A task has a separate context.


async def _gate(
    policy: Any, keys: dict[str, Any], loop: asyncio.AbstractEventLoop | None
) -> Verdict:
    files = {name: keys.pop(name, None) for name in ("out", "report", "markdown")}
    progress = keys.pop("progress", None) or (lambda _: None)
    for name, path in files.items():
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"{name}: must be the path of a file to write")
    if not callable(progress):
        raise InputError("progress: must be a function of the number of new pairs, such as print")
    paths: dict[str, Any] = {name: Path(path) for name, path in files.items() if path}
    options = GateOptions(
        keys.pop("max_pairs", DEFAULT_MAX_PAIRS),
        keys.pop("min_pairs", None),
        keys.pop("clear_groups", True),
        os.fspath(keys.pop("state", os.environ.get("SHIFTWATCH_STATE", DEFAULT_STATE))),
        max_dollars=keys.pop("max_dollars", None),
        **paths,
    )
    policies = load_all(_document(policy, keys))
    errors: deque[BaseException] = deque(maxlen=1)
    function.function_loop.set(loop)
    function.on_exception.set(errors.append)
    try:
        return await run(policies, options, progress)
    except WorkError as error:
        raise error from next(iter(errors), None)


def _document(policy: Any, keys: dict[str, Any]) -> Document:
    given: dict[str, Any] = {}
    if policy is None or isinstance(policy, Mapping):
        data = {"name": "rollout", **_plain({**(policy or {}), **keys}, given)}
        return Document(Path("monitor.gate"), data, given=given)
    if not isinstance(policy, str | os.PathLike):
        raise InputError("the policy must be a path or a mapping; pass endpoints by keyword")
    document = read_document(Path(policy))
    if not isinstance(document.data, dict):
        return document
    data = _plain(keys, given)
    prompts = data.get("prompts", {})
    for name in ("path", "replies") if isinstance(prompts, dict) else ():
        if isinstance(path := prompts.get(name), str) and not path.startswith("builtin:"):
            # The path is relative to the caller's folder, and not to the policy's.
            prompts[name] = str(expand_home(path).absolute())
    replaced = {"candidate", "candidates"} if data.keys() & {"candidate", "candidates"} else ()
    kept = {key: value for key, value in document.data.items() if key not in replaced}
    return replace(document, data=kept | data, given=given)


def _plain(keys: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the keys as a policy file would have them. Each function is named in `given`."""

    def convert(value: Any, key: str = "") -> Any:
        if callable(value):
            name = getattr(value, "__name__", type(value).__name__).strip("<>_")
            module = getattr(value, "__module__", "")
            paths = (f"{module}{f'({n})' * (n > 1)}:{name}" for n in count(1))
            path = next(path for path in paths if given.setdefault(path, value) is value)
            return {"api": "python", "call": path} if key in (*SIDES, "endpoint") else path
        if key in SIDES and isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value):
            return {"api": "python", "call": value}
        if isinstance(value, Prompt):
            reply = [message_of(value.logged)] if value.logged else []
            return convert(value.to_json() | {"messages": [*value.messages, *reply]})
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            role = "candidate" if key == "candidates" else None
            return {name: convert(member, role or name) for name, member in value.items()}
        listed = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        return list(map(convert, value)) if listed else value

    if hasattr(keys.get("prompts"), "columns"):
        raise InputError("prompts: is a table; pass its rows, as with `to_dict('records')`")
    data = convert(keys)
    if isinstance(prompts := data.get("prompts"), str):
        data["prompts"] = {"path": prompts}
    elif isinstance(prompts, list) and any(
        isinstance(row, dict) and "logged" in row for row in prompts
    ):
        data["prompts"] = {"rows": prompts, "logged": True}
    if isinstance(schedule := data.get("schedule"), dict) and "cron" not in schedule:
        schedule.setdefault("every", "5m")  # A gate never waits, so any value serves.
    return data
