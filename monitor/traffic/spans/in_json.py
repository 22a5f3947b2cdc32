"""An export in JSON. It is cut into spans here, and one at a time is parsed.

Protobuf's own reader is not used. It takes hex ids for base64, and fails a whole batch for one lone
surrogate in a reply.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jiter

from monitor.domain.errors import InputError
from monitor.files.json_stream import JsonStream, NotJson, weight
from monitor.files.objects import MAX_DEPTH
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
    MISSHAPEN,
    UNREAD,
    Attributes,
    EncodedPiece,
    Span,
    SpanGroup,
    tells,
)

_NOT_JSON = "the body is not JSON, or is cut short; check the exporter's protocol"
_NO_EXPORT = 'the body is no export of spans; send {"resourceSpans": [...]}'
_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_LEFT_OUT = "\0unread"
"""This takes the place of a text that is not to be parsed."""
_PARSED_A_VALUE = 8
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


def span(data: bytes, around: tuple[Attributes, ...], tally: ValueCounter) -> Span:
    found = _parsed(data, tally)
    attributes, start, events = _attributes(found, tally), 0.0, []
    with suppress(*MISSHAPEN):
        start = int(found["startTimeUnixNano"]) / 1e9
    if isinstance(listed := found.get("events"), list):
        tally.count(len(listed))
        for event in listed:
            if tells(name := str(_field(event, "name"))):
                events.append((name, _attributes(event, tally)))
    return Span(
        trace_id=str(found.get("traceId") or "").lower(),
        span_id=str(found.get("spanId") or "").lower(),
        name=str(found.get("name") or ""),
        start=start,
        failed=_field(found.get("status"), "code") in (ERROR, str(ERROR), "STATUS_CODE_ERROR"),
        attributes=attributes,
        around=around,
        events=events,
        damaged=tally.damaged or found.get("droppedAttributesCount") not in (None, 0, "0"),
        lost_events=found.get("droppedEventsCount") not in (None, 0, "0"),
    )


def head(data: bytes, tally: ValueCounter, *, is_scope: bool) -> Attributes:
    found = _parsed(data or b"{}", tally)
    attributes = _attributes(found, tally)
    return attributes | {"scope_name": _field(found, "name")} if is_scope else attributes


def _parsed(data: bytes, tally: ValueCounter) -> Any:
    if (objects := weight(data)) > MAX_SPAN_VALUES or len(data) > MAX_TEXT_BYTES:
        data = _trimmed(data, tally)
    else:
        tally.steps += objects // _PARSED_A_VALUE
    with suppress(ValueError):  # the other parser takes more memory, but also lone surrogates
        return jiter.from_json(data, cache_mode="keys")
    try:
        return json.loads(data.decode(errors="replace"))
    except RecursionError:
        raise InputError("the body is nested too deep; send an OTLP export") from None
    except ValueError:
        raise InputError(_NOT_JSON) from None


def _trimmed(data: bytes, tally: ValueCounter) -> bytes:
    """Return it without the texts that are not to be read. Raises Oversized."""
    kept, start, end, objects, texts = list[bytes](), 0, 0, 0, 0
    for texts, text in enumerate(_TEXT.finditer(data)):
        objects += weight(data[end : text.start()])
        if objects + texts // 4 > MAX_SPAN_VALUES:
            raise Oversized
        end = text.end()
        if not tally.admits(end - text.start()):
            kept += data[start : text.start()], json.dumps(_LEFT_OUT).encode()
            start = end
    if (objects := objects + weight(data[end:])) > MAX_SPAN_VALUES:
        raise Oversized
    tally.steps += objects + texts
    return b"".join([*kept, data[start:]])


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _attributes(holder: Any, tally: ValueCounter) -> dict[str, Any]:
    """Return those that are well formed. Any other makes the span damaged."""
    found, listed = {}, _field(holder, "attributes") or []
    tally.count(len(listed := listed if isinstance(listed, list) else [{}]))
    for pair in listed:
        try:
            found[str(pair["key"])] = _attribute(pair.get("value"), tally)
        except MISSHAPEN:
            tally.damaged = True
    return found


def _attribute(value: Any, tally: ValueCounter) -> Any:
    try:
        return _value(value, tally, MAX_DEPTH)
    except Unread:
        return UNREAD


def _value(value: Any, tally: ValueCounter, levels: int) -> Any:
    if not levels:
        raise RecursionError
    match value:
        case {"stringValue": str(text)} | {"bytesValue": str(text)}:
            if text == _LEFT_OUT:
                raise Unread
            return tally.checked(text)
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
            tally.count(len(items))
            return [_value(item, tally, levels - 1) for item in items]
        case {"kvlistValue": inner}:
            tally.count(len(pairs := inner.get("values") or ()))
            return {
                str(pair["key"]): _value(pair.get("value"), tally, levels - 1) for pair in pairs
            }
    if value:
        raise ValueError("no kind of value")
    return None
