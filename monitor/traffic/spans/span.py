"""This module defines a span, whichever encoding it came in, and reads its attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from monitor.config.otlp import REQUEST_MODEL
from monitor.reading.values import decoded

Attributes = Mapping[str, Any]
ERROR = 2
"""A status with this code reports an error."""
REMOTE_PARENT = 0x200
"""A span with this flag has its parent in another process."""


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
    then of its resource, and keeps only the `events` that are read. It is `damaged` if the
    sender discarded attributes, or if they could not be read."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: float
    failed: bool
    attributes: Attributes
    inherited: Sequence[Attributes]
    events: Sequence[tuple[str, Attributes]]
    damaged: bool
    lost_events: bool
    message: str = ""
    end: float = 0.0
    remote_parent: bool = False

    @property
    def error(self) -> str:
        """Return the words that name its error. They may quote a user, and so are never stored."""
        kinds = (event.get("exception.type") for _, event in self.events)
        return " ".join(
            map(str, filter(None, [self.attributes.get("error.type"), *kinds, self.message[:200]]))
        )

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


def is_read(event: str) -> bool:
    return event == "exception" or (event.startswith("gen_ai.") and not event.endswith(".chunk"))
