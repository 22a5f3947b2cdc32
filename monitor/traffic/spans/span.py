"""This module defines a span, whichever encoding it came in, and reads its attributes."""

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
"""A status with this code reports an error."""


class _Missing(Enum):
    UNREAD = "unread"


UNREAD = _Missing.UNREAD
"""This marker replaces the value of an attribute that was too large to be read."""


@dataclass(eq=False, slots=True)
class SpanGroup:
    """A group has the spans of a scope, or the scopes of a resource, which has no `outer` group.
    Its `head` is the encoded scope or resource, which may come after the spans. `cost` counts the
    head's values."""

    outer: "SpanGroup | None"
    head: bytes = b""
    cost: int = 0


class EncodedPiece(NamedTuple):
    """A piece is an encoded span, or a head without an `offset`. If too long, it has no `data`."""

    group: SpanGroup
    offset: int | None
    data: bytes | None


class Span(NamedTuple):
    """A span's `start` is in Unix seconds, or 0. It has `inherited` the attributes of its scope and
    then of its resource, and keeps only the `events` that may hold messages. It is `damaged` if the
    sender discarded attributes, or if they could not be read."""

    trace_id: str
    span_id: str
    name: str
    start: float
    failed: bool
    attributes: Attributes
    inherited: Sequence[Attributes]
    events: Sequence[tuple[str, Attributes]]
    damaged: bool
    lost_events: bool

    def find(self, name: str) -> Any:
        """Return the value that a policy means by an attribute's name, or None. A parent span is
        not read: it ends later, so whether it is in this export depends on the reply's speed."""
        built_in = {"trace_id": self.trace_id, "span_name": self.name}
        for attributes in (built_in, self.attributes, *self.inherited):
            if (value := _within(attributes, name)) not in (None, ""):
                return value
        return self.find("llm.invocation_parameters.model") if name == REQUEST_MODEL else None


def _within(attributes: Attributes, name: str) -> Any:
    """Look up a name, which may go on into an attribute that holds an object, like `metadata`."""
    if name in attributes:
        return attributes[name]
    outer = name
    while outer := outer.rpartition(".")[0]:
        if outer in attributes and isinstance(inner := decoded(attributes[outer]), dict):
            return _within(inner, name[len(outer) + 1 :])
    return None


def may_hold_messages(event: str) -> bool:
    return event.startswith("gen_ai.") and not event.endswith(".chunk")


def readable(value: Any) -> Any:
    """Return an attribute's value. Raise ValueError if it was left unread."""
    if value is UNREAD:
        raise ValueError("the attribute is too large")
    return value


def first_of(attributes: Attributes, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def structured(value: Any) -> Any:
    """Return an attribute, parsed as JSON if it is text. Raise ValueError if it was cut short."""
    return json.loads(value) if isinstance(value, str) else readable(value)


def numbered(attributes: Attributes, prefix: str, *, no_gaps: bool = False) -> list[dict[str, Any]]:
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
