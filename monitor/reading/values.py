"""This module has small tools for the JSON in requests, replies and the attributes of spans."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""Reading JSON of an unexpected shape may raise any of these errors."""

_ROLE = re.compile(
    r"""["'](role|type)\\*["']: *\\*["'](user|assistant|model|human|ai)\\*["']""", re.I
)
_CONTENT = re.compile(
    r"""["'](content|parts|text|message|value|function_call|refusal)\\*["']:""", re.I
)
_ENVELOPE = re.compile(
    r"""["']((finish|stop)_?reason|tool_?calls|tool_?call_?id)\\*["']:"""
    r"""|\A[\s\[{]*["'](messages|choices|candidates|contents)["']: *\[\{(?!.*[\]}]\s*\Z)""",
    re.IGNORECASE | re.DOTALL,
)
_PRINTED = re.compile(
    r"\[?(Parsed|Beta)?(ChatCompletion\w*|(Model|GenerateContent|Chat|Llm)?Response"
    r"|(AI|Human|System|Tool|Chat|ResponseOutput)?Message(Chunk)?)(\[\w+])?\(\w+="
    r"|(role|content)='.*' \w+=|(event: \S+\s+)?data: ?\{|f:\{\"messageId"
)


class _Missing(Enum):
    UNREAD = "unread"


UNREAD = _Missing.UNREAD
"""This marker replaces the value of an attribute that was too large to be read."""


def decoded(value: Any) -> Any:
    """Return the object or list that `value` holds as JSON text, even twice over; else `value`."""
    inner = value
    with suppress(ValueError, RecursionError):
        while isinstance(inner, str) and inner.lstrip()[:1] in ("[", "{", '"'):
            inner = json.loads(inner)
    return inner if isinstance(inner, dict | list) else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def wraps_messages(text: str) -> bool:
    """Return whether a text is no one's words, but messages in JSON or as Python prints them."""
    if _PRINTED.match(text[:4096]):
        return True
    if text.lstrip()[:1] not in ("[", "{"):
        return False
    # A `role` by itself, outside of any list, may as well be a person's.
    has_turn = _ROLE.search(text) and ("[" in text or _CONTENT.search(text))
    return bool(has_turn or _ENVELOPE.search(text))


def first_of(values: Mapping[str, Any], *names: str) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def present(values: Any) -> dict[str, Any]:
    """Return the fields that have a value."""
    return {name: value for name, value in (values or {}).items() if value not in (None, "")}


def readable(value: Any) -> Any:
    """Return an attribute's value. Raise ValueError if it was left unread."""
    if value is UNREAD:
        raise ValueError("the attribute is too large")
    return value


def structured(value: Any) -> Any:
    """Return an attribute, parsed as JSON if it is text. Raise ValueError if it was cut short."""
    return json.loads(value) if isinstance(value, str) else readable(value)


def numbered(
    attributes: Mapping[str, Any], prefix: str, *, no_gaps: bool = False
) -> list[dict[str, Any]]:
    """Return, for each N in `prefix.N.rest` in order, the values by `rest`. With `no_gaps`, a
    missing number raises ValueError."""
    items, prefix = defaultdict[int, dict[str, Any]](dict), f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal():
                items[int(index)][rest] = readable(value)
    # Some libraries count from 1, to leave room for a system prompt.
    if no_gaps and items and max(items) >= len(items) + (0 not in items):
        raise ValueError("an item is missing")
    return [items[index] for index in sorted(items)]
