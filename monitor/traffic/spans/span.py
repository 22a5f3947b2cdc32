"""A span, whichever encoding it came in, and the ways to read its attributes."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from monitor.config.otlp import REQUEST_MODEL
from monitor.datasets.turns import decoded

Attributes = Mapping[str, Any]
ERROR = 2
"""This is the code of a status that reports an error."""
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class _Missing(Enum):
    UNREAD = "unread"


UNREAD = _Missing.UNREAD
"""This is the value of an attribute that was too large to be read."""


@dataclass(eq=False, slots=True)
class SpanGroup:
    """The spans of a scope, or the scopes of a resource, which has no `outer` group.

    Attributes:
        head: The scope or the resource itself, still encoded. It may come after the spans.
        cost: The values in the head.
    """

    outer: "SpanGroup | None"
    head: bytes = b""
    cost: int = 0


class EncodedPiece(NamedTuple):
    """A span that is still encoded, or a group's head, which has no `offset` in the export. One
    that is too long has no `data`."""

    group: SpanGroup
    offset: int | None
    data: bytes | None


class Span(NamedTuple):
    """
    Attributes:
        start: In Unix seconds, or 0.
        around: The attributes of its scope, and then of its resource.
        events: Only those that may hold messages, each with its name.
        damaged: The sender has dropped some attributes, or they could not be read.
        lost_events: The sender has dropped some events.
    """

    trace_id: str
    span_id: str
    name: str
    start: float
    failed: bool
    attributes: Attributes
    around: Sequence[Attributes]
    events: Sequence[tuple[str, Attributes]]
    damaged: bool
    lost_events: bool

    def find(self, name: str) -> Any:
        """What a policy means by an attribute's name, or None."""
        own = {"trace_id": self.trace_id, "span_name": self.name}
        for attributes in (own, self.attributes, *self.around):
            if (value := _within(attributes, name)) not in (None, ""):
                return value
        return self.find("llm.invocation_parameters.model") if name == REQUEST_MODEL else None


def _within(attributes: Attributes, name: str) -> Any:
    """The name may go on into an attribute that holds an object, as `metadata` does."""
    if name in attributes:
        return attributes[name]
    outer = name
    while outer := outer.rpartition(".")[0]:
        if outer in attributes and isinstance(inner := decoded(attributes[outer]), dict):
            return _within(inner, name[len(outer) + 1 :])
    return None


def tells(event: str) -> bool:
    """Return whether an event of that name may hold messages."""
    return event.startswith("gen_ai.") and not event.endswith(".chunk")


def readable(value: Any) -> Any:
    """Return an attribute's value. Raises ValueError if that was left unread."""
    if value is UNREAD:
        raise ValueError("the attribute is too large")
    return value


def first(attributes: Attributes, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def structured(value: Any) -> Any:
    """An attribute that must be JSON if it is text. Raises ValueError if that was cut short."""
    return json.loads(value) if isinstance(value, str) else readable(value)


def numbered(attributes: Attributes, prefix: str, *, whole: bool = False) -> list[dict[str, Any]]:
    """For each N in `prefix.N.rest`, in order, the values by `rest`. If the list must be `whole`,
    a gap raises ValueError."""
    items, prefix = defaultdict[int, dict[str, Any]](dict), f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal():
                items[int(index)][rest] = readable(value)
    # Some count from 1, to leave room for a system prompt.
    if whole and items and max(items) >= len(items) + (0 not in items):
        raise ValueError("an item is missing")
    return [items[index] for index in sorted(items)]
