"""OTLP's two encodings of an export of spans, and of the answers to it."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from monitor.datasets.objects import MAX_DEPTH
from monitor.datasets.spans.span import Span
from monitor.domain.errors import InputError
from monitor.domain.traffic import TooLarge
from monitor.domain.yielding import politely

PROTOBUF, JSON = "application/x-protobuf", "application/json"
MAX_SPANS = 50_000
MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
_ERROR = 2


def read_spans(body: bytes, media_type: str) -> Iterator[Span]:
    """Raises InputError for a body that is no export."""
    found = _from_json(body) if media_type == JSON else _from_protobuf(body)
    # None stands for a resource or a scope. They take time too, so they count.
    for number, span in enumerate(politely(found), 1):
        if number > MAX_SPANS:
            raise TooLarge(f"a request takes about {MAX_SPANS:,} spans; send smaller batches")
        if span:
            yield span


def receipt(media_type: str, rejected: int, why: str) -> bytes:
    """With a `why` and none rejected, it is a warning."""
    if media_type == JSON:
        partial = {"rejectedSpans": str(rejected), "errorMessage": why}
        return json.dumps({"partialSuccess": partial} if why else {}).encode()
    some = {"rejected_spans": rejected, "error_message": why} if why else None
    return _service().ExportTraceServiceResponse(partial_success=some).SerializeToString()


def refusal(media_type: str, why: str) -> bytes:
    """A `google.rpc.Status` with only its message."""
    if media_type != PROTOBUF:
        return json.dumps({"message": why}).encode()
    # This has its text in the same field, which saves a dependency.
    return _service().ExportTracePartialSuccess(error_message=why).SerializeToString()


def _service() -> Any:
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

    return trace_service_pb2


def _tells(event: str) -> bool:
    return event.startswith("gen_ai.") and not event.endswith(".chunk")


def _from_protobuf(body: bytes) -> Iterator[Span | None]:
    from google.protobuf.message import DecodeError

    try:
        export = _service().ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        problem = "the body is not an OTLP export in protobuf, or is cut short or nested too deep"
        raise InputError(f"{problem}; check the exporter's protocol") from None
    for outer in export.resource_spans:
        yield None
        resource = _pairs(outer.resource.attributes)
        for inner in outer.scope_spans:
            yield None
            scope = _pairs(inner.scope.attributes) | {"scope_name": inner.scope.name}
            for span in inner.spans:
                yield Span(
                    trace_id=span.trace_id.hex(),
                    span_id=span.span_id.hex(),
                    name=span.name,
                    start=span.start_time_unix_nano / 1e9,
                    failed=span.status.code == _ERROR,
                    attributes=_pairs(span.attributes),
                    around=(scope, resource),
                    events=[(e.name, _pairs(e.attributes)) for e in span.events if _tells(e.name)],
                    damaged=bool(span.dropped_attributes_count),
                    lost_events=bool(span.dropped_events_count),
                )


def _pairs(listed: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in listed}


def _value(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return _pairs(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)


def _from_json(body: bytes) -> Iterator[Span | None]:
    """Not by protobuf's own reader, which takes hex ids for base64, and fails a whole batch for
    one lone surrogate in a reply."""
    try:
        export = json.loads(body.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise InputError("the body is nested too deep; send an OTLP export") from None
    except ValueError:
        raise InputError("the body is not JSON; check the exporter's protocol") from None
    if not isinstance(export, dict) or (export and "resourceSpans" not in export):
        raise InputError('the body is no export of spans; send {"resourceSpans": [...]}')
    for outer in _objects(export, "resourceSpans"):
        yield None
        resource = _json_attributes(outer.get("resource"))[0]
        for inner in _objects(outer, "scopeSpans"):
            yield None
            scope = _json_attributes(inner.get("scope"))[0]
            scope["scope_name"] = _field(inner.get("scope"), "name")
            for span in _objects(inner, "spans"):
                yield _json_span(span, (scope, resource))


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = holder.get(key) or []
    if not isinstance(found, list) or not all(isinstance(own, dict) for own in found):
        raise InputError(f"{key} must be a list of objects; send an OTLP export")
    return found


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _json_span(span: dict[str, Any], around: tuple[dict[str, Any], ...]) -> Span:
    (attributes, damaged), start, events = _json_attributes(span), 0.0, []
    with suppress(*MISSHAPEN):
        start = int(span["startTimeUnixNano"]) / 1e9
    for event in listed if isinstance(listed := span.get("events"), list) else ():
        if _tells(name := str(_field(event, "name"))):
            own, broken = _json_attributes(event)
            events.append((name, own))
            damaged |= broken
    return Span(
        trace_id=str(span.get("traceId") or "").lower(),
        span_id=str(span.get("spanId") or "").lower(),
        name=str(span.get("name") or ""),
        start=start,
        failed=_field(span.get("status"), "code") in (_ERROR, str(_ERROR), "STATUS_CODE_ERROR"),
        attributes=attributes,
        around=around,
        events=events,
        damaged=damaged or span.get("droppedAttributesCount") not in (None, 0, "0"),
        lost_events=span.get("droppedEventsCount") not in (None, 0, "0"),
    )


def _json_attributes(holder: Any) -> tuple[dict[str, Any], bool]:
    """Those that can be read, and whether some cannot."""
    found, damaged, listed = {}, False, _field(holder, "attributes") or []
    for pair in listed if isinstance(listed, list) else [{}]:
        try:
            found[str(pair["key"])] = _json_value(pair.get("value"), MAX_DEPTH)
        except MISSHAPEN:
            damaged = True
    return found, damaged


def _json_value(value: Any, levels: int) -> Any:
    if not levels:
        raise RecursionError
    match value:
        case {"stringValue": str(own)} | {"bytesValue": str(own)} | {"boolValue": bool(own)}:
            return own
        case {"intValue": number}:
            return int(number)
        case {"doubleValue": number}:
            return float(number)
        case {"arrayValue": inner}:
            return [_json_value(own, levels - 1) for own in inner.get("values") or ()]
        case {"kvlistValue": inner}:
            pairs = inner.get("values") or ()
            return {str(own["key"]): _json_value(own.get("value"), levels - 1) for own in pairs}
    if value:
        raise ValueError("no kind of value")
    return None
