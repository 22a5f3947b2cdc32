"""This module cuts an export in JSON into spans, and parses one at a time. Protobuf's JSON reader
would take hex ids for base64, and fail a whole batch for one lone surrogate in a reply."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jiter

from monitor.domain.errors import InputError
from monitor.files.json_stream import JsonStream, NotJson, object_count
from monitor.files.objects import MAX_DEPTH
from monitor.reading.values import SHAPE_ERRORS, UNREAD
from monitor.traffic.spans.limits import (
    MAX_HEAD_BYTES,
    MAX_SPAN_BYTES,
    MAX_SPAN_VALUES,
    MAX_TEXT_BYTES,
    MAX_VECTOR,
    ExportCounter,
    Oversized,
    Unread,
    ValueCounter,
)
from monitor.traffic.spans.span import (
    ERROR,
    REMOTE_PARENT,
    Attributes,
    EncodedPiece,
    Span,
    SpanGroup,
    is_read,
)

_NOT_JSON = "the body is not JSON, or is cut short; check the exporter's protocol"
_NO_EXPORT = 'the body is no export of spans; send {"resourceSpans": [...]}'
_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_LEFT_OUT = "\0unread"
"""This marker takes the place of a text that is not to be parsed."""
_OBJECTS_PER_VALUE = 8
"""The parser builds about this many objects in the time that it takes to read one value."""


def pieces(file: io.BufferedReader, budget: ExportCounter) -> Iterator[EncodedPiece]:
    stream, has_spans, has_others = JsonStream(file.read), False, False
    if stream.peek() == b"[":
        raise InputError(_NO_EXPORT)
    try:
        for key in stream.members():
            budget.step()
            if key == "resourceSpans":
                has_spans = True
                for _ in _objects(stream, key):
                    yield from _group(stream, None, budget)
            else:
                has_others = True
                stream.skip()
        if stream.peek():
            raise NotJson
    except NotJson:
        raise InputError(_NOT_JSON) from None
    if has_others and not has_spans:
        raise InputError(_NO_EXPORT)


def _group(
    stream: JsonStream, outer: SpanGroup | None, budget: ExportCounter
) -> Iterator[EncodedPiece]:
    budget.spend(spans=1)
    group = SpanGroup(outer)
    for key in stream.members():
        budget.step()
        if key == ("scope" if outer else "resource"):
            yield EncodedPiece(group, None, stream.value(MAX_HEAD_BYTES))
        elif key == "spans" and outer:
            for _ in _objects(stream, key):
                yield EncodedPiece(group, stream.position, stream.value(MAX_SPAN_BYTES))
        elif key == "scopeSpans" and not outer:
            for _ in _objects(stream, key):
                yield from _group(stream, group, budget)
        else:
            stream.skip()


def _objects(stream: JsonStream, key: str) -> Iterator[None]:
    """Yield at the start of each object in a list, which may be null."""
    wrong = f"{key} must be a list of objects; send an OTLP export"
    if stream.peek() == b"[":
        for _ in stream.items():
            if stream.peek() != b"{":
                raise InputError(wrong)
            yield
    elif stream.value(len("null")) != b"null":
        raise InputError(wrong)


def span(data: bytes, inherited: tuple[Attributes, ...], counter: ValueCounter) -> Span:
    fields = _parsed(data, counter)
    attributes, start, end, events = _attributes(fields, counter), 0.0, 0.0, []
    with suppress(*SHAPE_ERRORS):
        start = int(fields["startTimeUnixNano"]) / 1e9
        end = int(fields["endTimeUnixNano"]) / 1e9
    if isinstance(listed := fields.get("events"), list):
        counter.count(len(listed))
        for event in listed:
            if is_read(name := str(_field(event, "name"))):
                events.append((name, _attributes(event, counter)))
    return Span(
        trace_id=str(fields.get("traceId") or "").lower(),
        span_id=str(fields.get("spanId") or "").lower(),
        parent_id=str(fields.get("parentSpanId") or "").lower(),
        name=str(fields.get("name") or ""),
        start=start,
        end=end,
        remote_parent=type(flags := fields.get("flags")) is int and bool(flags & REMOTE_PARENT),
        failed=_field(fields.get("status"), "code") in (ERROR, str(ERROR), "STATUS_CODE_ERROR"),
        attributes=attributes,
        inherited=inherited,
        events=events,
        damaged=counter.damaged or fields.get("droppedAttributesCount") not in (None, 0, "0"),
        lost_events=fields.get("droppedEventsCount") not in (None, 0, "0"),
        message=str(_field(fields.get("status"), "message") or ""),
    )


def head(data: bytes, counter: ValueCounter, *, is_scope: bool) -> Attributes:
    fields = _parsed(data or b"{}", counter)
    attributes = _attributes(fields, counter)
    return attributes | {"scope_name": _field(fields, "name")} if is_scope else attributes


def _parsed(data: bytes, counter: ValueCounter) -> Any:
    if (objects := object_count(data)) > MAX_SPAN_VALUES or len(data) > MAX_TEXT_BYTES:
        data = _trimmed(data, counter)
    else:
        counter.steps += objects // _OBJECTS_PER_VALUE
    with suppress(ValueError):  # The other parser takes more memory, but accepts lone surrogates.
        return jiter.from_json(data, cache_mode="keys")
    try:
        return json.loads(data.decode(errors="replace"))
    except RecursionError:
        raise InputError("the body is nested too deep; send an OTLP export") from None
    except ValueError:
        raise InputError(_NOT_JSON) from None


def _trimmed(data: bytes, counter: ValueCounter) -> bytes:
    """Return the JSON without the texts that are not to be read. Raise Oversized."""
    pieces_kept, start, end, objects, texts = list[bytes](), 0, 0, 0, 0
    for texts, text in enumerate(_TEXT.finditer(data)):
        objects += object_count(data[end : text.start()])
        if objects + texts // 4 > MAX_SPAN_VALUES:
            raise Oversized
        end = text.end()
        if not counter.admits(end - text.start()):
            pieces_kept += data[start : text.start()], json.dumps(_LEFT_OUT).encode()
            start = end
    if (objects := objects + object_count(data[end:])) > MAX_SPAN_VALUES:
        raise Oversized
    counter.steps += objects + texts
    return b"".join([*pieces_kept, data[start:]])


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _attributes(holder: Any, counter: ValueCounter) -> dict[str, Any]:
    """Return the well-formed attributes. Any other makes the span damaged."""
    attributes, listed = {}, _field(holder, "attributes") or []
    counter.count(len(listed := listed if isinstance(listed, list) else [{}]))
    for pair in listed:
        try:
            value = UNREAD
            with suppress(Unread):
                value = _value(pair.get("value"), counter, MAX_DEPTH)
            attributes[str(pair["key"])] = value
        except SHAPE_ERRORS:
            counter.damaged = True
    return attributes


def _value(value: Any, counter: ValueCounter, levels: int) -> Any:
    if not levels:
        raise RecursionError
    match value:
        case {"stringValue": str(text)} | {"bytesValue": str(text)}:
            if text == _LEFT_OUT:
                raise Unread
            return counter.checked(text)
        case {"boolValue": bool(flag)}:
            return flag
        case {"intValue": number}:
            return int(number)
        case {"doubleValue": number}:
            return float(number)
        case {"arrayValue": inner}:
            items = inner.get("values") or []
            if levels == MAX_DEPTH and len(items) > MAX_VECTOR and "doubleValue" in items[0]:
                raise Unread
            counter.count(len(items))
            return [_value(item, counter, levels - 1) for item in items]
        case {"kvlistValue": inner}:
            counter.count(len(pairs := inner.get("values") or ()))
            return {
                str(pair["key"]): _value(pair.get("value"), counter, levels - 1) for pair in pairs
            }
    if value:
        raise ValueError("no kind of value")
    return None
