"""This module finds the spans in which a second library has traced a call once more.

Two libraries' spans for one call are parent and child, or siblings, or else share only the reply's
id. Whichever is read first counts. Both have the same reply, so that choice cannot favor a side.
"""

import threading
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from monitor.domain.messages import Reply, content_text
from monitor.traffic.spans.calls import ModelCall

_APART_SECONDS = 5.0
_MAX_KEYS, _MAX_PER_KEY = 50_000, 32


@dataclass(slots=True)
class _Traced:
    """A call is remembered without its text. `twins` has each other library's span for it."""

    span_id: str
    library: Any
    start: float
    side: str | None
    question: int | None
    twins: dict[Any, str] = field(default_factory=dict)

    def matches(self, other: "_Traced", *, nested: bool) -> bool:
        pairs = (self.side, other.side), (self.question, other.question)
        if self.span_id == other.span_id or any(None not in (x, y) and x != y for x, y in pairs):
            return False
        near = self.library != other.library and abs(self.start - other.start) < _APART_SECONDS
        return nested or (
            near and self.twins.setdefault(other.library, other.span_id) == other.span_id
        )


class TracedCalls:
    """This memory has one policy's latest calls, since a call's spans may come in two exports."""

    def __init__(self) -> None:
        self._calls, self._lock = OrderedDict[int, deque[_Traced]](), threading.Lock()

    def add(self, call: ModelCall, side: str | None) -> None:
        traced, span = _traced(call, side), call.span
        with self._lock:
            for key in (hash(("span", span.trace_id, span.span_id)), *_shared_keys(call)):
                self._calls.setdefault(key, deque(maxlen=_MAX_PER_KEY)).append(traced)
            while len(self._calls) > _MAX_KEYS:
                self._calls.popitem(last=False)

    def repeats(self, call: ModelCall, side: str | None) -> bool:
        """Return whether another span has the same call. A span that is sent again has no other."""
        traced, span = _traced(call, side), call.span
        relatives = ("span", span.parent_id), ("parent", span.span_id)
        keys = [(hash((kind, span.trace_id, name)), True) for kind, name in relatives]
        keys += [(key, False) for key in _shared_keys(call)]
        with self._lock:
            earlier = ((one, nested) for key, nested in keys for one in self._calls.get(key, ()))
            return any(one.matches(traced, nested=nested) for one, nested in earlier)


def _traced(call: ModelCall, side: str | None) -> _Traced:
    span, messages = call.span, call.request.get("messages", ())
    asked = (turn["content"] for turn in reversed(messages) if turn["role"] == "user")
    question = content_text(next(asked, "")).strip()
    library = span.find("scope_name")
    return _Traced(
        span.span_id, str(library), span.start, side, hash(question) if question else None
    )


def _shared_keys(call: ModelCall) -> list[int]:
    """Return the keys that both spans of a call may have. A call that failed has no reply's id."""
    span, outcome = call.span, call.outcome
    reply_id = (isinstance(outcome, Reply) and outcome.id) or span.attributes.get(
        "gen_ai.response.id"
    )
    keys = [("parent", span.trace_id, span.parent_id), ("reply", "", str(reply_id or ""))]
    keys.append(("failed", "", "yes" * bool(call.failure and call.request)))
    return [hash(key) for key in keys if key[2]]
