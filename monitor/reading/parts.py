"""This module reads a message's content by asking each dialect in turn."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from monitor.domain.messages import content_text
from monitor.reading.dialects import DIALECTS
from monitor.reading.model import Call, Dialect, Part, Result, Text, Turn, Unknown
from monitor.reading.values import as_text, first_of, wraps_messages

ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response"), "tool"),
}
_THOUGHT = re.compile("reasoning|thinking|thought", re.IGNORECASE)


@cache
def methods(name: str) -> list[Callable[[Any], Any]]:
    """Return that method of each dialect which has it."""
    having = (
        one for one in DIALECTS.values() if getattr(type(one), name) != getattr(Dialect, name)
    )
    return [getattr(dialect, name) for dialect in having]


def recognized(name: str, value: Any) -> Any:
    """Return what the first dialect that recognizes the value makes of it, or None."""
    for method in methods(name) if isinstance(value, dict) else ():
        if (converted := method(value)) is not None:
            return converted
    return None


def turn_of(value: Any) -> Turn | None:
    match value:
        case {"role": "user" | "assistant" | "system" as role, "content": str(text)} if (
            len(value) == 2
        ):
            return Turn(role, text)  # Most messages are so.
        case Turn():
            return value
        case ["human" | "ai" | "system" | "user" | "assistant" as role, str(text)]:
            return Turn(role, text)
    return recognized("turn", value)


def role_of(turn: Turn) -> str | None:
    return ROLES.get(str(turn.role).strip().lower())


def parts_of(content: Any) -> list[Part]:
    """Return the parts in a text, a part, a message, or a list of those."""
    return [Text(content)] if isinstance(content, str) else list(_parts(content))


def _parts(content: Any) -> Iterator[Part]:
    if isinstance(content, list | tuple):
        for inner in content:
            yield from _parts(inner)
    elif isinstance(content, str | int | float):
        yield Text(as_text(content))
    elif isinstance(content, Part):
        yield content
    elif isinstance(content, Turn):
        beside = parts_of(content.beside)
        repeats = Call if any(isinstance(part, Call) for part in beside) else ()
        yield from (part for part in _parts(content.content) if not isinstance(part, repeats))
        yield from beside
    elif isinstance(content, dict):
        known = None if "role" in content else recognized("part", content)
        yield from _parts(known or turn_of(content) or _thought(content) or Unknown(content))
    elif content is not None:
        yield Unknown(content)


def _thought(part: dict[str, Any]) -> Text | None:
    """Return a part as reasoning if its type says so, however the dialect spells that."""
    if isinstance(kind := part.get("type"), str) and _THOUGHT.search(kind):
        return Text(content_text(first_of(part, kind, "text", "content")), "thought")
    return None


def is_item(value: Any) -> bool:
    """Return whether a value is a call or a result, which may stand among the messages."""
    return isinstance(recognized("part", value), Call | Result)


def is_part(value: Any) -> bool:
    """Return whether a value is a part by more than its looks, as `{"answer": "A"}` is not."""
    part = recognized("part", value)
    return bool(part) and ("type" in value or "text" in value or isinstance(part, Call | Result))


def json_text(value: Any) -> str | None:
    """Return a value that a model was asked to write as JSON, unless it wraps messages."""
    return None if wraps_messages(text := as_text(value)) else text
