"""This module finds a row's fields under their many names, in a post, a file or a span."""

import math
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from monitor.datasets.settings import SAMPLING, settings_of_body
from monitor.domain.errors import InputError
from monitor.domain.messages import SETTINGS, SIDES, digest
from monitor.domain.text import one_line
from monitor.domain.times import parse_time
from monitor.reading.replies import structured_answer
from monitor.reading.requests import request_of
from monitor.reading.values import SHAPE_ERRORS, decoded

MAX_NAME = 256
USERS = (
    *("end_user", "end_user_id", "user_id", "user", "gen_ai.user", "llm.user", "langfuse.user.id"),
    *("traceloop.association.properties.user_id", "customer_id", "user_hash", "enduser.pseudo.id"),
    *("user_email", "user_name"),
)
SESSIONS = (
    *("session_id", "session", "conversation_id", "gen_ai.conversation.id", "thread_id", "chat_id"),
    *("langfuse.session.id", "traceloop.association.properties.session_id"),
)
_TIMES = ("start_time", "started_at", "timestamp", "created_at", "datetime")
_PERHAPS_TIMES = ("request_time", "event_time", "time", "ts", "created", "date")
"""These keys may as well hold a latency or a word, so they count only if they look like times."""

# A user goes before a session as the unit, since one user's sessions are not independent. That is
# right too for a router that only keeps each session on one side.
OTHER_NAMES: dict[str, tuple[str, ...]] = {
    "id": ("shiftwatch.id", "litellm_call_id", "custom_id", "request_id"),
    "side": ("shiftwatch.side",),
    "at": (*_TIMES, *_PERHAPS_TIMES),
    "unit": (*USERS, *SESSIONS),
    "tags": ("request_tags", "trace_tags"),
    "prompt": ("input", "contents"),
    "messages": ("input", "contents", "request", "body"),
    "system": ("system_prompt",),
    "reply": ("response", "output", "completion"),
    "error": ("error_message",),
    "finish": ("finish_reason", "stop_reason"),
    "model": ("model_name",),
    **dict.fromkeys(("tools", "scores", "usage", *SETTINGS), ()),
}
"""A field is read under its name, or else under the first of these names that the row has."""
FIELDS = frozenset(OTHER_NAMES) - {"system"}
NESTS = ("metadata", "proxy_server_request", "request", "body", "llm.invocation_parameters")
"""These objects may hold the user or the session."""

_TIME = re.compile(r"\d{9}|.{0,12}?(\d[-./]\d\d?[-./]\d|\d:\d\d)")
_CLOCK = re.compile(r"\d\d:\d\d")
_DAY_FIRST = re.compile(r"\A(\d\d)\.(\d\d)\.(\d{4})")
_BLANKS = ("", "null", "none", "nan")


def bare_name(name: str) -> str:
    """Return what `User Id`, `userId`, `user_id` and `user.id` have in common."""
    name = name.lower()
    for mark in " _-.@\ufeff":
        name = name.replace(mark, "")
    return name


def _typos(name: str) -> Iterator[str]:
    """Yield near misses of a name. Logs have many other keys, so only these count as typos."""
    for index in range(len(name) + 1 if len(name) > 3 else 0):
        start, rest = name[:index], name[index:]
        yield start + rest[1:]
        for letter in string.ascii_lowercase:
            yield start + letter + rest
            if len(name) > 6:
                yield start + letter + rest[1:]
        if len(name) > 4:
            yield start + rest[1:2] + rest[:1] + rest[2:]


def _all_bare(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(bare_name, names))


_NAMES = {field: _all_bare((field, *names)) for field, names in OTHER_NAMES.items()}
_USERS, _SESSIONS, _NESTS = map(_all_bare, (USERS, SESSIONS, NESTS))
_AMBIGUOUS_TIMES = _all_bare(_PERHAPS_TIMES)
_SAMPLING = {bare_name(name): name for name in SAMPLING}
_READ = frozenset([*_NESTS, *_SAMPLING]).union(*_NAMES.values())
_TYPOS = {typo: field for field in FIELDS for typo in _typos(bare_name(field)) if typo not in _READ}
_KNOWN = _READ.union(_TYPOS)
_LABELS = frozenset(chain(*(_NAMES[field] for field in ("id", "side", "unit", "tags"))))
_MAX_LABEL_CHARS = 4096


def known_keys(row: Mapping[str, Any]) -> dict[str, str]:
    """Return the row's keys that the table knows, by their bare names. A row may have a million
    keys, so all are made bare at once."""
    keys = [key for key in row if "\n" not in key]
    known: dict[str, str] = {}
    for name, key in zip(bare_name("\n".join(keys)).split("\n"), keys, strict=False):
        if name in _KNOWN and (name not in known or key in FIELDS or _is_blank(row[known[name]])):
            known[name] = key
    return known


def labels_in(row: Mapping[str, Any], *, nested: bool = True) -> dict[str, Any]:
    """Return the small part of a row from which its id, side, unit and tags are read."""
    labels = {}
    for name, key in known_keys(row).items():
        if name in _LABELS and not _is_blank(value := row[key]):
            labels[key] = value[:_MAX_LABEL_CHARS] if isinstance(value, str) else value
        elif nested and name in _NESTS and isinstance(nest := decoded(row[key]), dict):
            labels[key] = labels_in(nest, nested=False)
    return labels


def fields_of(row: Mapping[str, Any], *, strict: bool = False) -> dict[str, Any]:
    """Return the fields that the row has. Only `unit` can be None, where the row says so. With
    `strict`, a key that looks like a typo for a missing field raises InputError."""
    if row.keys() <= FIELDS and row.get("side") in SIDES and not any(map(_is_blank, row.values())):
        return dict(row)  # Most rows need no more.
    keys = known_keys(row)
    values = {name: row[key] for name, key in keys.items()}
    if _CLOCK.match(str(values.get("time"))) and isinstance(values.get("date"), str):
        values["time"] = f"{values['date']} {values['time']}"
    if values.get("prompt") or values.get("messages"):
        values.pop("input", None)
    fields = _unit(values)
    if any(map(values.get, ("prompt", "input", "messages"))):
        values = {name: values[name] for name in values.keys() - {"contents", "request", "body"}}
    for field, names in _NAMES.items():
        if field != "unit" and not values.keys().isdisjoint(names):
            fields |= _read_field(field, values)
    for name in sorted(keys.keys() & _TYPOS.keys()) if strict else ():
        if (meant := _TYPOS[name]) not in fields and bare_name(meant) not in keys:
            raise InputError(f"has the key {one_line(keys[name], 40)!r}; did you mean {meant!r}?")
    if isinstance(side := fields.get("side"), str):
        fields["side"] = side.strip().lower()
    if sampling := {name: values[key] for key, name in _SAMPLING.items() if key in values}:
        generation = decoded(fields.get("generation", {}))
        if isinstance(generation, dict) and (
            settings := settings_of_body(sampling).get("generation")
        ):
            fields["generation"] = settings | generation
    return fields


def unix_time(value: Any) -> float:
    """Return the seconds that a row's `at` stands for, or NaN."""
    with suppress(ValueError, OverflowError, TypeError):
        if isinstance(value, str) and not re.fullmatch(r"\d+([.,]\d*)?", value := value.strip()):
            return parse_time(_DAY_FIRST.sub(r"\3-\2-\1", value.removesuffix(" UTC")))
        at = float(value.replace(",", ".") if isinstance(value, str) else value)
        return next((at / unit for unit in (1, 1e3, 1e6, 1e9) if at / unit < 1e11), math.nan)
    return math.nan


def _is_blank(value: Any) -> bool:
    return value is None or value == ""


def _read_field(field: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `{field: value}`, or nothing. A value under another name counts only if it fits."""
    # A row with scores or an error needs no text, so there an odd value is about something else.
    any_shape = values.get("scores") is None and not any(map(values.get, _NAMES["error"]))
    for index, name in enumerate(_NAMES[field]):
        if (value := values.get(name)) is None or (value == "" and field != "reply"):
            continue
        if not index or _fits(field, name, value, any_shape=any_shape):
            return {field: value}
    return {}


def _fits(field: str, name: str, value: Any, *, any_shape: bool) -> bool:
    match field, value:
        case "at", str() | int() | float():
            return name not in _AMBIGUOUS_TIMES or bool(_TIME.match(str(value)))
        case "reply", dict() | list():
            with suppress(*SHAPE_ERRORS):
                return any_shape or bool(structured_answer(value))
        case "messages", dict() | list():
            with suppress(InputError):
                return (any_shape and name not in _NESTS) or bool(request_of(value))
        case "system", dict() | list():
            return True
        case ("id", int()) | ("tags", list()):
            return True
    return isinstance(value, str) and field != "messages"


def _unit(values: Mapping[str, Any]) -> dict[str, Any]:
    if (unit := values.get("unit", "")) != "":
        return {"unit": unit}
    places = [values]
    for nest in (decoded(values[name]) for name in _NESTS if name in values):
        if isinstance(nest, dict):
            places.append({name: nest[key] for name, key in known_keys(nest).items()})
    for names in (_USERS, _SESSIONS):
        for place in places:
            for name in filter(place.__contains__, names):
                if (unit := _name_in(place[name])) is not None:
                    return {"unit": unit}
    return {}


def _name_in(value: Any) -> str | int | None:
    """Return a unit's name. It may be an object's id, or a number that a table made a float."""
    if isinstance(value, dict):
        value = value.get("id")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int) or str(value).strip().lower() in _BLANKS:
        return None
    if isinstance(value, int) or len(value) <= MAX_NAME:
        return value
    return digest(value[:_MAX_LABEL_CHARS])
