"""This module finds the spans in which a second library has traced a call once more.

Two libraries' spans for one call are parent and child, or siblings, or else share only the reply's
id. Whichever is read first counts. Both have the same reply, so that choice cannot favor a side.
"""

import threading
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from monitor.config.otlp import REQUEST_MODEL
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
    model: str | None
    failed: bool
    twins: dict[Any, str] = field(default_factory=dict)

    def pair_with(self, other: "_Traced", link: str) -> bool:
        """Return whether two spans with this link are of one call, and if so remember that. A
        sibling with another model or another ending is a fallback."""
        pairs: list[tuple[Any, Any]] = [(self.side, other.side), (self.question, other.question)]
        if link not in ("nested", "reply"):
            pairs += (self.model, other.model), (self.failed, other.failed)
        if self.span_id == other.span_id or any(None not in (x, y) and x != y for x, y in pairs):
            return False
        near = self.library != other.library and abs(self.start - other.start) < _APART_SECONDS
        return link == "nested" or (
            near and self.twins.setdefault(other.library, other.span_id) == other.span_id
        )


class TracedCalls:
    """This memory has one policy's latest calls, since a call's spans may come in two exports."""

    def __init__(self) -> None:
        self._calls, self._lock = OrderedDict[int, deque[_Traced]](), threading.Lock()

    def add(self, call: ModelCall, side: str | None) -> None:
        traced, span = _traced(call, side), call.span
        with self._lock:
            for key in (hash(("span", span.trace_id, span.span_id)), *_shared_keys(call).values()):
                self._calls.setdefault(key, deque(maxlen=_MAX_PER_KEY)).append(traced)
            while len(self._calls) > _MAX_KEYS:
                self._calls.popitem(last=False)

    def repeats(self, call: ModelCall, side: str | None) -> bool:
        """Return whether another span has the same call. A span that is sent again has no other."""
        traced, span = _traced(call, side), call.span
        relatives = ("span", span.parent_id), ("parent", span.span_id)
        links = [("nested", hash((kind, span.trace_id, name))) for kind, name in relatives]
        links += _shared_keys(call).items()
        with self._lock:
            earlier = ((one, link) for link, key in links for one in self._calls.get(key, ()))
            return any(one.pair_with(traced, link) for one, link in earlier)


def _traced(call: ModelCall, side: str | None) -> _Traced:
    span, messages = call.span, call.request.get("messages", ())
    asked = (turn["content"] for turn in reversed(messages) if turn["role"] == "user")
    question = content_text(next(asked, "")).strip()
    model = str(span.find(REQUEST_MODEL) or "").rpartition("/")[2]
    return _Traced(
        span.span_id,
        str(span.find("scope_name")),
        span.start,
        side,
        hash(question) if question else None,
        model or None,
        bool(call.failure),
    )


def _shared_keys(call: ModelCall) -> dict[str, int]:
    """Return the keys that both spans of a call may have. A call that failed has no reply's id."""
    span, outcome = call.span, call.outcome
    reply_id = (isinstance(outcome, Reply) and outcome.id) or span.attributes.get(
        "gen_ai.response.id"
    )
    keys = [("parent", span.trace_id, span.parent_id), ("reply", "", str(reply_id or ""))]
    keys.append(("failed", "", "yes" * bool(call.failure and call.request)))
    return {key[0]: hash(key) for key in keys if key[2]}
