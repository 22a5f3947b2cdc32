"""This module reads an export of spans and writes the answer, in both of OTLP's encodings."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from monitor.domain.traffic import TooLarge
from monitor.traffic.inflating import open_body, skip
from monitor.traffic.spans import in_json, in_protobuf
from monitor.traffic.spans.calls import is_call
from monitor.traffic.spans.evaluations import EVENT
from monitor.traffic.spans.limits import (
    LIMITS,
    MAX_HEAD_BYTES,
    MAX_HEADS_BYTES,
    MAX_SPAN_BYTES,
    MAX_SPAN_VALUES,
    ExportCounter,
    Limits,
    Oversized,
    ValueCounter,
)
from monitor.traffic.spans.span import Attributes, Span, SpanGroup

PROTOBUF, JSON = "application/x-protobuf", "application/json"
OVERSIZED = (
    f"a span takes {MAX_SPAN_BYTES >> 20} MiB, and about {MAX_SPAN_VALUES:,} attributes, events "
    "and values within them; record fewer"
)
_LARGE_HEAD = (
    f"a resource or a scope takes {MAX_HEAD_BYTES >> 20} MiB, and those of a request "
    f"{MAX_HEADS_BYTES >> 20} MiB; give them fewer attributes"
)
_REQUEST_KEY = re.compile(r"input[._](messages|value)|\.prompt\b|llm_request")
_PART_CALLS, _PART_BYTES, _PART_VALUES = 512, 4 << 20, 100_000
"""A part fits into the smallest queue, and takes little memory."""


class _CallPlace(NamedTuple):
    """This record says where a call is in the export, and how many values it has."""

    scope: SpanGroup
    offset: int
    size: int
    values: int
    has_text: bool


class Export:
    """An export is read twice, and is never held whole. The first reading checks all of it, notes
    where its calls are, and counts the `oversized` spans. It raises TooLarge or InputError. With
    `traces`, it notes the other spans too, which an episode needs."""

    def __init__(
        self,
        body: bytes,
        media_type: str,
        encoding: str = "identity",
        limits: Limits = LIMITS,
        *,
        traces: bool = False,
    ) -> None:
        self._traces, self._others = traces, list[_CallPlace]()
        self._open = lambda: open_body(body, encoding, limits.size)
        self._format = in_json if media_type == JSON else in_protobuf
        self._budget, self._calls, self.oversized = ExportCounter(limits), list[_CallPlace](), 0
        self._heads: dict[tuple[bytes, bool], tuple[bytes, int]] = {}
        self._head_bytes = 0
        for group, offset, data in self._format.pieces(self._open(), self._budget):
            if data and len(data) > limits.largest:
                raise TooLarge(OVERSIZED)
            if offset is None:
                self._scan_head(group, data)
            else:
                self._scan_span(group, offset, data)
        if self.oversized and not (self._calls or self._others):
            raise TooLarge(OVERSIZED)
        # A policy looks into the resource and the scope again for each call.
        self._budget.spend(
            sum(_inherited_cost(call.scope) for call in self._calls + self._others) // 4
        )

    def parts(self) -> Iterator[list[Span]]:
        """Yield the calls, a few hundred at a time. Each part is in the order of their starts, so
        that of two with one id the earlier counts. Calls without a request's text come last, since
        another library may have traced them with it."""
        for has_text in (True, False):
            yield from self._parts([call for call in self._calls if call.has_text == has_text])

    def other_parts(self) -> Iterator[list[Span]]:
        """Yield the spans that are no calls, and yet have evaluations or belong to an episode."""
        return self._parts(self._others)

    def _parts(self, calls: list[_CallPlace]) -> Iterator[list[Span]]:
        file, part, size, values = self._open(), list[Span](), 0, 0

        @lru_cache(2)
        def head(data: bytes, is_scope: bool) -> Attributes:
            nonlocal size
            size += len(data)
            return self._format.head(data, ValueCounter(), is_scope=is_scope)

        for number, call in enumerate(calls, 1):
            assert call.scope.outer
            inherited = head(call.scope.head, True), head(call.scope.outer.head, False)
            skip(file, call.offset - file.tell())
            part.append(self._format.span(file.read(call.size), inherited, ValueCounter()))
            size, values = size + call.size, values + call.values + _inherited_cost(call.scope)
            full = len(part) == _PART_CALLS or size >= _PART_BYTES or values >= _PART_VALUES
            if full or number == len(calls):
                part.sort(key=lambda span: span.start)
                yield part
                part, size, values = [], 0, 0

    def _scan_span(self, scope: SpanGroup, offset: int, data: bytes | None) -> None:
        self._budget.spend(spans=1)
        counter = ValueCounter()
        try:
            if data is None:
                raise Oversized
            wanted = is_call(span := self._format.span(data, (), counter))
        except Oversized:
            self.oversized += 1
            self._budget.spend(2 * MAX_SPAN_VALUES)
            return
        values = counter.values + counter.nested * wanted
        self._budget.spend(values + counter.steps, calls=wanted)
        events = {name for name, _ in span.events}
        if not wanted and (EVENT in events or self._traces):
            self._others.append(_CallPlace(scope, offset, len(data), values, False))
        if wanted:
            has_text = bool(events - {EVENT, "exception"}) or any(
                map(_REQUEST_KEY.search, span.attributes)
            )
            self._calls.append(_CallPlace(scope, offset, len(data), values, has_text))

    def _scan_head(self, group: SpanGroup, data: bytes | None) -> None:
        """Check a head and keep it once, since a batch often repeats the same resource."""
        if data is None:
            raise TooLarge(_LARGE_HEAD)
        if (key := (data, bool(group.outer))) not in self._heads:
            self._head_bytes += len(data)
            counter = ValueCounter()
            try:
                self._format.head(data, counter, is_scope=bool(group.outer))
            except Oversized:
                raise TooLarge(_LARGE_HEAD) from None
            if self._head_bytes > MAX_HEADS_BYTES:
                raise TooLarge(_LARGE_HEAD)
            self._heads[key] = data, counter.values + counter.nested
        group.head, group.cost = self._heads[key]
        self._budget.spend(group.cost)


def _inherited_cost(scope: SpanGroup) -> int:
    return scope.cost + (scope.outer.cost if scope.outer else 0)


def receipt(media_type: str, rejected: int, why: str) -> bytes:
    """Encode the answer to an accepted export. A `why` with none `rejected` is a warning."""
    if media_type == JSON:
        partial = {"rejectedSpans": str(rejected), "errorMessage": why}
        return json.dumps({"partialSuccess": partial} if why else {}).encode()
    success = {"rejected_spans": rejected, "error_message": why} if why else None
    return _service().ExportTraceServiceResponse(partial_success=success).SerializeToString()


def refusal(media_type: str, why: str) -> bytes:
    """Encode a `google.rpc.Status` that has only a message."""
    if media_type != PROTOBUF:
        return json.dumps({"message": why}).encode()
    # This message has its text in the same field, which saves a dependency.
    return _service().ExportTracePartialSuccess(error_message=why).SerializeToString()


def _service() -> Any:
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

    return trace_service_pb2
