"""This module cuts an export in protobuf into spans, and has the library decode one at a time."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

from monitor.domain.errors import InputError
from monitor.reading.values import UNREAD
from monitor.traffic.inflating import skip
from monitor.traffic.spans.limits import (
    MAX_HEAD_BYTES,
    MAX_SPAN_BYTES,
    MAX_TEXT_BYTES,
    MAX_VECTOR,
    ExportCounter,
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

_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_MAX_DEPTH = 100  # The library has the same limit.
_SAFE_BYTES = 1 << 18
"""Decoding may take 60 times a message's size, so a larger message's values are counted first."""
_BROKEN = (
    "the body is not an OTLP export in protobuf, or is cut short or nested too deep; "
    "check the exporter's protocol"
)


def pieces(file: io.BufferedReader, budget: ExportCounter) -> Iterator[EncodedPiece]:
    for number, size in _fields(file, None, budget.step):
        if number == 1:
            yield from _group(file, size, None, budget)


def _group(
    file: io.BufferedReader, size: int, outer: SpanGroup | None, budget: ExportCounter
) -> Iterator[EncodedPiece]:
    """Yield the pieces of a resource or a scope. Both have their head in field 1, the rest in 2."""
    budget.spend(spans=1)
    group = SpanGroup(outer)
    for number, inner in _fields(file, file.tell() + size, budget.step):
        if number == 1:
            yield EncodedPiece(group, None, _read(file, inner, MAX_HEAD_BYTES))
        elif number == 2 and outer:
            yield EncodedPiece(group, file.tell(), _read(file, inner, MAX_SPAN_BYTES))
        elif number == 2:
            yield from _group(file, inner, group, budget)


def _fields(
    file: io.BufferedIOBase, end: int | None, step: Callable[[], None]
) -> Iterator[tuple[int, int]]:
    """Yield the number and the size of each field that has a size, at the start of its content.
    What the caller does not read of it is passed over."""
    while (end is None or file.tell() < end) and (first := file.read(1)):
        step()
        number, kind = divmod(_varint(file, first), 8)
        if not number or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
            raise InputError(_BROKEN)
        size = _FIXED_SIZES.get(kind) or _varint(file, file.read(1))
        after = file.tell() + (0 if kind == _VARINT else size)
        if end is not None and after > end:
            raise InputError(_BROKEN)
        if kind == _SIZED:
            yield number, size
        if not skip(file, after - file.tell()):
            raise InputError(_BROKEN)
    if end is not None and file.tell() != end:
        raise InputError(_BROKEN)


def _varint(file: io.BufferedIOBase, byte: bytes) -> int:
    number = shift = 0
    while byte and shift < 70:
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
        byte, shift = file.read(1), shift + 7
    raise InputError(_BROKEN)


def _read(file: io.BufferedIOBase, size: int, limit: int) -> bytes | None:
    if size > limit:
        return None
    if len(data := file.read(size)) < size:
        raise InputError(_BROKEN)
    return data


def span(data: bytes, inherited: tuple[Attributes, ...], counter: ValueCounter) -> Span:
    merged, attributes, events = _library()["Span"](), dict[str, Any](), []
    read = partial(_attributes, counter=counter, large=len(data) > MAX_TEXT_BYTES)
    for start, end in pairwise(_boundaries(data, counter)):
        part = _parsed("Span", data[start:end], counter)
        counter.count(len(part.events) + len(part.links))
        attributes |= read(part.attributes)
        useful = (event for event in part.events if is_read(event.name))
        events += [(event.name, read(event.attributes)) for event in useful]
        for name in ("attributes", "events", "links"):
            part.ClearField(name)
        merged.MergeFrom(part)
    return Span(
        trace_id=merged.trace_id.hex(),
        span_id=merged.span_id.hex(),
        parent_id=merged.parent_span_id.hex(),
        name=merged.name,
        start=merged.start_time_unix_nano / 1e9,
        end=merged.end_time_unix_nano / 1e9,
        remote_parent=bool(merged.flags & REMOTE_PARENT),
        failed=merged.status.code == ERROR,
        attributes=attributes,
        inherited=inherited,
        events=events,
        damaged=counter.damaged or bool(merged.dropped_attributes_count),
        lost_events=bool(merged.dropped_events_count),
        message=merged.status.message,
    )


def head(data: bytes, counter: ValueCounter, *, is_scope: bool) -> Attributes:
    message = _parsed("Scope" if is_scope else "Resource", data, counter)
    attributes = _attributes(message.attributes, counter, large=False)
    return attributes | {"scope_name": message.name} if is_scope else attributes


@cache
def _library() -> dict[str, Any]:
    """Import protobuf's classes, which are not loaded before the first export."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope as Scope
    from opentelemetry.proto.resource.v1.resource_pb2 import Resource
    from opentelemetry.proto.trace.v1.trace_pb2 import Span

    return {"Span": Span, "Scope": Scope, "Resource": Resource, "DecodeError": DecodeError}


def _boundaries(data: bytes, counter: ValueCounter) -> list[int]:
    """Return where to cut a message, so that each part is small or has one field. The fields of a
    message may be decoded apart, and then merged."""
    offsets, last, file = [0], 0, io.BytesIO(data)
    for _, size in _fields(file, len(data), counter.step) if len(data) > _SAFE_BYTES else ():
        if (end := file.tell() + size) - offsets[-1] > _SAFE_BYTES and last > offsets[-1]:
            offsets.append(last)
        last = end
    return [*offsets, len(data)]


def _parsed(name: str, data: bytes, counter: ValueCounter) -> Any:
    message = _library()[name]
    if len(data) > _SAFE_BYTES:
        _count(io.BytesIO(data), len(data), message.DESCRIPTOR, counter, _MAX_DEPTH)
    try:
        return message.FromString(data)
    except _library()["DecodeError"]:
        raise InputError(_BROKEN) from None


def _count(file: io.BytesIO, size: int, message: Any, counter: ValueCounter, levels: int) -> None:
    """Count the fields that the library would build for a message of that type."""
    if not levels:
        raise InputError(_BROKEN)
    for number, inner in _fields(file, file.tell() + size, counter.step):
        if (field := message.fields_by_number.get(number)) and field.message_type:
            _count(file, inner, field.message_type, counter, levels - 1)


def _attributes(listed: Any, counter: ValueCounter, *, large: bool) -> dict[str, Any]:
    counter.count(len(listed))
    attributes = {}
    for pair in listed:
        try:
            fits = not large or counter.admits(pair.ByteSize())
            attributes[pair.key] = _value(pair.value, counter, outermost=True) if fits else UNREAD
        except Unread:
            attributes[pair.key] = UNREAD
    return attributes


def _value(value: Any, counter: ValueCounter, *, outermost: bool = False) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value":
            return counter.checked(value.string_value)
        case "array_value":
            items = value.array_value.values
            if outermost and len(items) > MAX_VECTOR and items[0].HasField("double_value"):
                raise Unread
            counter.count(len(items))
            return [_value(item, counter) for item in items]
        case "kvlist_value":
            counter.count(len(pairs := value.kvlist_value.values))
            return {pair.key: _value(pair.value, counter) for pair in pairs}
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)
