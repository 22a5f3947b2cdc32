"""A span, whichever encoding it came in, and the ways to read its attributes."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from monitor.config.otlp import REQUEST_MODEL
from monitor.datasets.turns import decoded

Attributes = Mapping[str, Any]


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


def first(attributes: Attributes, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def structured(value: Any) -> Any:
    """An attribute that must be JSON if it is text. Raises ValueError if that was cut short."""
    return json.loads(value) if isinstance(value, str) else value


def numbered(attributes: Attributes, prefix: str, *, whole: bool = False) -> list[dict[str, Any]]:
    """For each N in `prefix.N.rest`, in order, the values by `rest`. If the list must be `whole`,
    a gap raises ValueError."""
    items, prefix = defaultdict[int, dict[str, Any]](dict), f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal():
                items[int(index)][rest] = value
    # Some count from 1, to leave room for a system prompt.
    if whole and items and max(items) >= len(items) + (0 not in items):
        raise ValueError("an item is missing")
    return [items[index] for index in sorted(items)]
