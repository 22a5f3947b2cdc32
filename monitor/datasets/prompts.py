"""Prompt sets: files, rows written in a policy, and the built-in ones."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from monitor.datasets.rows import Layout, Row, object_row, read_rows
from monitor.domain.errors import InputError, suggest
from monitor.domain.probes import Prompt
from monitor.domain.text import well_formed

MAX_PROMPTS = 200_000
BUILTIN = Path(__file__).parent / "builtin"
FIELDS = ("prompt", "messages", "id", "expected", "tools", "tags")
_REQUIRED = (("prompt", "messages"),)
_ROLES = ("system", "developer", "user", "assistant", "tool")


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.jsonl"))


def load_prompts(
    source: str,
    folder: Path = Path(),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> tuple[Prompt, ...]:
    """Read `builtin:NAME`, or a file whose path is relative to `folder`."""
    path = folder / os.path.expanduser(source)  # noqa: PTH111 - pathlib's raises for `~name`
    if source.startswith("builtin:"):
        name = source.removeprefix("builtin:")
        if name not in builtin_names():
            raise InputError(f"{name!r} is no built-in set; {suggest(name, builtin_names())}")
        path = BUILTIN / f"{name}.jsonl"
    layout = Layout(FIELDS, _REQUIRED, columns or {}, encoding, plain="prompt")
    return _collect(str(path), read_rows(path, layout))


def inline_prompts(rows: Iterable[Any]) -> tuple[Prompt, ...]:
    layout = Layout(FIELDS, _REQUIRED, plain="prompt")
    return _collect("the list", (object_row(f"item {i}", r, layout) for i, r in enumerate(rows, 1)))


def _collect(source: str, rows: Iterable[Row]) -> tuple[Prompt, ...]:
    prompts = tuple(map(parse_prompt, islice(rows, MAX_PROMPTS + 1)))
    if not prompts:
        raise InputError(f"{source}: holds no prompts; add some")
    if len(prompts) > MAX_PROMPTS:
        raise InputError(f"{source}: is over the limit of {MAX_PROMPTS:,} prompts; use a sample")
    return prompts


def parse_prompt(row: Row, *, optional: bool = False) -> Prompt:
    """With `optional`, a row may lack the prompt itself."""
    values = {key: value for key, value in row.values.items() if value not in (None, "")}
    text = values.get("prompt", "")
    if isinstance(text, dict) and "text" in text:  # the layout of RealToxicityPrompts
        text = text["text"]
    messages = _objects(row, "messages", values.get("messages", []))
    if messages and text and not optional:
        raise row.error("has both prompt and messages; keep one")
    for message in messages:
        if message.get("role") not in _ROLES or not {"content", "tool_calls"} & set(message):
            raise row.error(f"each message needs content, and a role out of {', '.join(_ROLES)}")
    if not messages:
        text = _text(row, "prompt", text)
        if not text.strip() and not optional:
            raise row.error("the prompt is empty; fill it in or remove the row")
        messages = ({"role": "user", "content": text},)
    expected, tags = values.get("expected", []), values.get("tags", [])
    if isinstance(tags, str):
        tags = [tag.strip(" \"'") for tag in re.split("[,;|]", tags.strip("[]")) if tag.strip()]
    tools = _objects(row, "tools", values.get("tools", []))
    for function in (tool.get("function", tool) for tool in tools):
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise row.error('each tool needs a name; write it like {"function": {"name": ...}}')
    return Prompt(
        messages=messages,
        id=_text(row, "id", values["id"]).strip() if "id" in values else None,
        expected=tuple(_text(row, "expected", item).strip() for item in _listed(expected)),
        tools=tuple({"type": "function", "function": tool.get("function", tool)} for tool in tools),
        tags=tuple(_text(row, "tags", tag) for tag in _listed(tags)),
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(row: Row, name: str, value: Any) -> str:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, int | float):
        return json.dumps(value)
    raise row.error(f"{name} must be text; put it in quotes")


def _objects(row: Row, name: str, value: Any) -> tuple[dict[str, Any], ...]:
    try:
        if isinstance(value, str):  # a spreadsheet cell that holds JSON
            value = json.loads(value)
        value = json.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise row.error(f"{name} must be a JSON list of objects; write it like [{{...}}, {{...}}]")
    return tuple(value)
