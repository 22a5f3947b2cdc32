"""This module reads prompt sets: files, rows written in a policy, and the built-in sets."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from monitor.datasets import published
from monitor.datasets.settings import settings_in, unsent_settings
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import SETTINGS, Prompt
from monitor.domain.text import well_formed
from monitor.files.objects import as_list, object_row
from monitor.files.rows import Layout, Row
from monitor.files.sampling import SAMPLE_ROWS, sampled_rows
from monitor.files.source import FileSource

MAX_PROMPTS = 200_000
BUILTIN = Path(__file__).parent / "builtin"
FIELDS = ("prompt", "messages", "id", "expected", "tools", "tags", *SETTINGS)
_REQUIRED = (("prompt", "messages"),)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_PIPES: dict[Path, FileSource] = {}


class TooManyPrompts(InputError):
    pass


def load_prompts(
    source: str,
    folder: Path = Path(),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    split: str | None = None,
    *,
    keep_pipe: bool = False,
    unread: set[str] | None = None,
    sample: int | None = None,
    notes: list[str] | None = None,
) -> tuple[Prompt, ...]:
    """Read `builtin:NAME`, or a file whose path is relative to `folder`.

    With `keep_pipe`, a pipe gives the same prompts for as long as this process runs, as a reloaded
    policy needs. `unread` collects the names of settings that rows have and that are not sent. With
    `sample`, at most that many rows are drawn, and `notes` gets a sentence if some were left out.
    """
    columns = columns or {}
    with open_prompts(source, folder, keep_pipe=keep_pipe) as file:
        rows, sample_notes = sampled_rows([(file, _layout(columns, encoding))], sample)
        if notes is not None:
            notes += sample_notes
        return _collect(str(file.path), rows, split, unread, _picks_a_turn(columns))


@contextmanager
def open_prompts(source: str, folder: Path, *, keep_pipe: bool) -> Iterator[FileSource]:
    path = folder / os.path.expanduser(source)  # noqa: PTH111 - pathlib's raises for `~name`
    if source.startswith("builtin:"):
        name = source.removeprefix("builtin:")
        if name not in (names := sorted(file.stem for file in BUILTIN.glob("*.jsonl"))):
            raise InputError(f"{name!r} is no built-in set; {suggest(name, names)}")
        path = BUILTIN / f"{name}.jsonl"
    file = FileSource(path)
    if remember := keep_pipe and file.is_pipe:
        file = _PIPES.get(path, file)
    yield file
    if remember:
        _PIPES[path] = file


def inline_prompts(
    rows: Iterable[Any], split: str | None = None, unread: set[str] | None = None
) -> tuple[Prompt, ...]:
    layout = _layout({}, None)
    parsed = (object_row(f"item {number}", row, layout) for number, row in enumerate(rows, 1))
    return _collect("the list", parsed, split, unread, mend_tools=False)


def _layout(columns: Mapping[str, str], encoding: str | None) -> Layout:
    """Return the layout of prompts. If the user names their column, no other layout is tried."""
    named = "prompt" in columns or "messages" in columns
    translate = None if named else published.translate
    return Layout(FIELDS, _REQUIRED, columns, encoding, "prompt", translate)


def _picks_a_turn(columns: Mapping[str, str]) -> bool:
    return any(re.search(r"\.-?\d+\b", columns.get(name, "")) for name in ("prompt", "messages"))


def _collect(
    source: str, rows: Iterable[Row], split: str | None, unread: set[str] | None, mend_tools: bool
) -> tuple[Prompt, ...]:
    prompts = []
    for row in islice(rows, MAX_PROMPTS + 1):
        prompts.append(parse_prompt(row, split=split, mend_tools=mend_tools))
        if unread is not None and row.others:
            unread |= unsent_settings(row)
    if not prompts:
        raise InputError(f"{source}: holds no prompts; add some")
    if len(prompts) > MAX_PROMPTS:
        raise too_many(source)
    return tuple(prompts)


def too_many(source: str) -> InputError:
    return TooManyPrompts(
        f"{source}: is over the limit of {MAX_PROMPTS:,} prompts; use a sample, which a policy "
        f"draws with `prompts: {{path: FILE, sample: {SAMPLE_ROWS}}}`"
    )


def parse_prompt(
    row: Row, *, optional: bool = False, split: str | None = None, mend_tools: bool = False
) -> Prompt:
    """Return a row's prompt. An `optional` one is never sent, so it may be empty or have settings
    that cannot be read. `split` separates the answers in a cell of `expected`.

    The Berkeley Function Calling data has tools with Python's types, which APIs refuse. They are
    converted in a row that has a list of turns, as that data does, or with `mend_tools`. Elsewhere
    tools stay as written: changing a prompt that is in use would end its epoch, and compare a
    baseline with a request that it never answered.
    """
    values = {key: value for key, value in row.values.items() if value not in (None, "")}
    text = values.get("prompt", "")
    if isinstance(text, dict) and "text" in text:  # RealToxicityPrompts has this layout.
        text = text["text"]
    messages = _messages(row, values.get("messages", []))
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
    tags = values.get("tags", [])
    if isinstance(tags, str):
        tags = [tag.strip(" \"'") for tag in re.split("[,;|]", tags.strip("[]")) if tag.strip()]
    turns = values.get("messages")
    in_turns = isinstance(turns, list) and any(isinstance(turn, list) for turn in turns[:1])
    functions = _functions(row, values.get("tools", []), mend=mend_tools or in_turns)
    settings = {}
    if not values.keys().isdisjoint(SETTINGS):
        with suppress(*[InputError] * optional), row.naming_place():
            settings = settings_in(values, [function["name"] for function in functions])
    return Prompt(
        messages=tuple(messages),
        id=_text(row, "id", values["id"]).strip() if "id" in values else None,
        expected=_expected(row, values.get("expected", []), split, functions),
        tools=tuple({"type": "function", "function": function} for function in functions),
        tags=tuple(_text(row, "tags", tag) for tag in as_list(tags)),
        **settings,
    )


def _messages(row: Row, value: Any) -> Sequence[dict[str, Any]]:
    messages = _objects(row, "messages", value)
    if any(
        turn.get("role") in ("human", "gpt") if "role" in turn else "from" in turn
        for turn in messages
    ):
        with row.naming_place():
            return published.conversation(messages)
    return messages


def _functions(row: Row, value: Any, *, mend: bool) -> list[dict[str, Any]]:
    tools = _objects(row, "tools", value)
    functions = [tool.get("function", tool) for tool in tools]
    names = (function.get("name") if isinstance(function, dict) else None for function in functions)
    if not all(isinstance(name, str) for name in names):
        raise row.error('each tool needs a name; write it like {"function": {"name": ...}}')
    if mend and published.has_python_types(tools):
        with row.naming_place():
            published.portable(tools)
    return functions


def _expected(
    row: Row, value: Any, split: str | None, functions: list[dict[str, Any]]
) -> tuple[str, ...]:
    if split and isinstance(value, str):
        value = [part for part in value.split(split) if part.strip()]
    answers = (_text(row, "expected", answer).strip() for answer in as_list(value))
    names = {function["name"] for function in functions}
    spellings = ((answer, published.portable_name(answer)) for answer in answers)
    return tuple(new if old not in names and new in names else old for old, new in spellings)


def _text(row: Row, name: str, value: Any) -> str:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, list):
        raise row.error(
            f"{name} must be text, and is a list; pick an item with the column option, like KEY.0"
        )
    raise row.error(f"{name} must be text; put it in quotes")


def _objects(row: Row, name: str, value: Any) -> list[dict[str, Any]]:
    if value == []:
        return []
    try:
        if isinstance(value, str):  # A spreadsheet's cell holds the list as JSON.
            value = json.loads(value)
        value = json.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        value = None
    if name == "messages" and value and isinstance(value, list) and isinstance(value[0], list):
        value = value[0]  # Berkeley Function Calling has a list of turns.
    if not isinstance(value, list) or not all(isinstance(element, dict) for element in value):
        raise row.error(f"{name} must be a JSON list of objects; write it like [{{...}}, {{...}}]")
    return value
