"""`monitor.gate`: a gate whose policy, endpoints and scorers may be Python values."""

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
from monitor.config.load import policy_in
from monitor.datasets.turns import message_of
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import SIDES, Prompt
from monitor.domain.status import DEFAULT_STATE
from monitor.domain.threads import run_blocking
from monitor.endpoints import function
from monitor.policy.loaded import build_policy
from monitor.workflows.gate.running import GateOptions, run
from monitor.workflows.gate.verdict import GateVerdict

File = str | os.PathLike[str]
Side = Callable[..., Any] | Mapping[str, Any]


class Keys(TypedDict, total=False):
    """The flags of `gate`, and the keys of a policy that a gate reads."""

    max_pairs: int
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


def gate(policy: File | Mapping[str, Any] | None = None, **keys: Unpack[Keys]) -> GateVerdict:
    """Give a rollout one verdict. `policy` is a file or a mapping, and `keys` add to it or take the
    place of its own. An endpoint or a scorer may be a function.

    Raises InputError for a bad policy, and WorkError if the gate gets no data.
    """
    return run_blocking(_gate(policy, dict(keys), None))


async def gate_async(
    policy: File | Mapping[str, Any] | None = None, **keys: Unpack[Keys]
) -> GateVerdict:
    """`gate`, with async endpoints running on the caller's event loop."""
    loop = asyncio.get_running_loop()
    return await loop.create_task(_gate(policy, dict(keys), loop))  # with a context of its own


async def _gate(
    policy: Any, keys: dict[str, Any], home: asyncio.AbstractEventLoop | None
) -> GateVerdict:
    files = {name: keys.pop(name, None) for name in ("out", "report", "markdown")}
    progress = keys.pop("progress", None) or (lambda _: None)
    for name, own in files.items():
        if not isinstance(own, str | os.PathLike | None):
            raise InputError(f"{name}: must be the path of a file to write")
    if not callable(progress):
        raise InputError("progress: must be a function of the number of new pairs, such as print")
    options = GateOptions(
        keys.pop("max_pairs", DEFAULT_MAX_PAIRS),
        keys.pop("min_pairs", None),
        keys.pop("clear_groups", True),
        os.fspath(keys.pop("state", os.environ.get("SHIFTWATCH_STATE", DEFAULT_STATE))),
        **{name: Path(own) for name, own in files.items() if own},
    )
    loaded = build_policy(policy_in(_document(policy, keys)))
    errors: deque[BaseException] = deque(maxlen=1)
    function.home.set(home)
    function.raised.set(errors.append)
    try:
        return await run(loaded, options, progress)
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
        if isinstance(own := prompts.get(name), str) and not own.startswith("builtin:"):
            prompts[name] = str(expand_home(own).absolute())  # not beside the policy
    return replace(document, data=document.data | data, given=given)


def _plain(keys: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """As a policy file would have them. Each function goes into `given`, under a name."""

    def convert(value: Any, key: str = "") -> Any:
        if callable(value):
            name = getattr(value, "__name__", type(value).__name__).strip("<>_")
            module = getattr(value, "__module__", "")
            paths = (f"{module}{f'({n})' * (n > 1)}:{name}" for n in count(1))
            path = next(own for own in paths if given.setdefault(own, value) is value)
            return {"api": "python", "call": path} if key in (*SIDES, "endpoint") else path
        if key in SIDES and isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value):
            return {"api": "python", "call": value}
        if isinstance(value, Prompt):
            reply = [message_of(value.logged)] if value.logged else []
            return convert(value.to_json() | {"messages": [*value.messages, *reply]})
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {name: convert(item, name) for name, item in value.items()}
        listed = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        return list(map(convert, value)) if listed else value

    if hasattr(keys.get("prompts"), "columns"):
        raise InputError("prompts: is a table; pass its rows, as with `to_dict('records')`")
    data = convert(keys)
    if isinstance(prompts := data.get("prompts"), str):
        data["prompts"] = {"path": prompts}
    elif isinstance(prompts, list) and any(isinstance(p, dict) and "logged" in p for p in prompts):
        data["prompts"] = {"rows": prompts, "logged": True}
    if isinstance(schedule := data.get("schedule"), dict) and "cron" not in schedule:
        schedule.setdefault("every", "5m")  # a gate never waits
    return data
