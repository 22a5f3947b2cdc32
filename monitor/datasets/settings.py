"""This module reads how a row is asked: its `response_format`, `tool_choice` and `generation`."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from monitor.config.endpoint import Generation
from monitor.config.load import problems
from monitor.domain.errors import InputError
from monitor.domain.text import one_line, well_formed
from monitor.files.layout import Row
from monitor.files.numbers import parse_number

_MODES = ("auto", "none", "required")
_SETTINGS_AS_TEXT = re.compile(
    r"""[{'" ]*(max_tokens|temperature|top_p|top_k)['" ]*[:=] ?[\d.]+ *(,|}|$)"""
)
_OUTPUT_KEYS = {"text", "content", "output"}
SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "top_k", "max_tokens", "stop")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
    "stop_sequences": "stop",
}
_IS_INTEGER = {"temperature": False, "top_p": False, "top_k": True, "max_tokens": True}
"""This maps each numeric setting to whether it is an integer."""
_SHORT_TEXT = 1000
_UNREAD = {
    *("reasoning_effort", "reasoning", "thinking", "verbosity", "logit_bias", "min_p"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
}


def unsent_settings(row: Row, request: Mapping[str, Any] | None = None) -> set[str]:
    """Return the names of the row's settings that are not sent. A log's row has a `request`."""
    if request is None:
        cells = {row.column_of(key): cell for key, cell in row.others.items()}
        request = cells.get("body") or cells.get("params")
        if not isinstance(request, dict):
            is_sharegpt = cells.keys() & {"conversations", "conversation"}  # Its `system` is read.
            beside = {*SAMPLING, "reasoning_effort", *["system"] * (not is_sharegpt)}
            return {name for name in beside & cells.keys() if cells[name] not in (None, "")}
    unread = {name for name in _UNREAD & request.keys() if request[name]}
    choice = request.get("tool_choice")
    if isinstance(choice, dict) and "disable_parallel_tool_use" in choice:
        unread.add("disable_parallel_tool_use")
    return unread


def settings_in(
    values: Mapping[str, Any], tools: Collection[str], *, in_file: bool = True
) -> dict[str, Any]:
    """Return a prompt's settings from a row that offers these tools, or raise InputError."""
    settings = {}
    for name, read in _READERS.items():
        try:
            if name in values:
                settings[name] = read(_decoded(values[name])) or None
        except (InputError, RecursionError) as error:
            hint = f"if it is about something else, set `columns: {{{name}: unused}}`"
            raise InputError(f"{name} {error}" + f" ({hint})" * in_file) from None
    offered = set(tools)
    for name in _named_tools(settings.get("tool_choice")) if offered else ():
        if name not in offered:
            raise InputError(f"tool_choice names {one_line(name, 60)!r}; add that to `tools`")
    return settings


def settings_of_body(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row's settings from a request's, which have the chat API's names."""
    generation: dict[str, Any] = {}
    for name, key in SAMPLING.items():
        value = _number(key, body.get(name))
        if value not in (None, "", []) and (key, value) != ("top_p", 1):
            with suppress(InputError):  # Langfuse writes "Infinity" for no limit.
                generation |= _generation({key: value})
    shape = body.get("response_format")
    if isinstance(choice := body.get("tool_choice"), dict):
        choice = {key: value for key, value in choice.items() if key != "disable_parallel_tool_use"}
    fields = {
        "response_format": shape,
        "tool_choice": choice,
        "generation": generation,
    }
    usual = "auto", {"type": "auto"}, {"type": "text"}
    return {name: value for name, value in fields.items() if value and value not in usual}


def _number(name: str, value: Any) -> Any:
    """Return a numeric setting, which a spreadsheet's cell may hold as text such as `0,7`."""
    if name in _IS_INTEGER and isinstance(value, str) and len(value) < 40 and not value.isalpha():
        number = parse_number(value, integer=_IS_INTEGER[name])
        return value if number is None else number
    return value


def _decoded(value: Any) -> Any:
    """Return a setting's value, which a spreadsheet's cell may hold as JSON."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return json.loads(well_formed(text), parse_constant=str)
    except (ValueError, TypeError):
        return value.strip() if isinstance(value, str) else value


def _format(value: Any) -> dict[str, Any]:
    match value:
        case {"type": "text" | "json_object" as kind} | ("text" | "json_object" as kind):
            return {**value} if isinstance(value, dict) else {"type": kind}
        case {"type": "json_schema", "json_schema": {"schema": dict()} as given}:
            return value | {"json_schema": {"name": "reply", **given}}
        case {"type": "json_schema", "schema": dict(), **rest}:
            given = rest | {"schema": value["schema"]}
            return _format({"type": "json_schema", "json_schema": given})
    raise InputError(
        'is unknown; write {"type": "json_object"}, or {"type": "json_schema", "json_schema": '
        '{"name": ..., "schema": {...}}}'
    )


def _choice(value: Any) -> str | dict[str, Any]:
    match value:
        case {"disable_parallel_tool_use": True}:
            raise InputError("has disable_parallel_tool_use; put that in the endpoint's `body`")
        case str(mode) | {"type": mode} if mode in (*_MODES, "any"):
            return "required" if mode == "any" else mode
        case {"function": {"name": str(name)}} | {"type": "function" | "tool", "name": str(name)}:
            return {"type": "function", "function": {"name": name}}
        case {"allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*tools]}} | {
            "mode": "auto" | "required" as mode,
            "tools": [*tools],
        } if tools:
            chosen = list(map(_choice, tools))
            if all(isinstance(tool, dict) for tool in chosen):
                return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": chosen}}
    raise InputError(
        'is unknown; write auto, none, required, or {"type": "function", "function": {"name": ...}}'
    )


def _named_tools(choice: Any) -> list[str]:
    if not isinstance(choice, dict):
        return []
    if allowed := choice.get("allowed_tools"):
        return [name for tool in allowed["tools"] for name in _named_tools(tool)]
    return [choice["function"]["name"]]


def _generation(value: Any) -> dict[str, Any]:
    """Return the sampling settings, or none where a data set keeps a reply under this name."""
    if isinstance(value, dict):
        if any(isinstance(value.get(name), str) for name in _OUTPUT_KEYS):
            return {}
        stops = value.get("stop")
        if isinstance(stops, list) and not all(isinstance(stop, str) for stop in stops):
            raise InputError("has 'stop': must be texts; put each in quotes")
        text = json.dumps({name: _number(name, setting) for name, setting in value.items()})
        return (_checked_cached if len(text) < _SHORT_TEXT else _checked)(text)
    if isinstance(value, str) and _SETTINGS_AS_TEXT.match(value):
        raise InputError('is not JSON; write it like {"temperature": 0.2}')
    return {}


def _checked(text: str) -> dict[str, Any]:
    try:
        checked = Generation.model_validate(data := json.loads(text))
    except ValidationError as failure:
        place, problem = problems(failure, data)[0]
        raise InputError(f"has {one_line(str(place[0]), 40)!r}: {problem}") from None
    return checked.model_dump(mode="json", exclude_unset=True)


_checked_cached = lru_cache(1024)(_checked)  # A file's rows have few sets of settings.
_READERS: dict[str, Any] = {
    "response_format": _format,
    "tool_choice": _choice,
    "generation": _generation,
}
