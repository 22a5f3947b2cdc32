"""This module reads OpenTelemetry's evaluation events, from a span or from an export of logs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.reading.episodes import OUTCOME_WORDS
from monitor.reading.values import SHAPE_ERRORS
from monitor.traffic.spans import in_json
from monitor.traffic.spans.limits import Oversized, ValueCounter
from monitor.traffic.spans.span import Attributes, Span

EVENT = "gen_ai.evaluation.result"
MAX_LOGS_BYTES = 4 << 20
_NAME, _VALUE, _LABEL = (
    f"gen_ai.evaluation.{key}" for key in ("name", "score.value", "score.label")
)


def scores_of(events: Iterable[tuple[str, Attributes]]) -> dict[str, float]:
    """Return the scores by the evaluations' names. One without a number goes by its label."""
    scores = {}
    for event in (attributes for name, attributes in events if name == EVENT):
        with suppress(*SHAPE_ERRORS):
            value = event[_VALUE] if _VALUE in event else OUTCOME_WORDS[event[_LABEL].lower()]
            if abs(score := float(value)) < 1e300:
                scores[one_line(event[_NAME], 256)] = score
    return scores


def event_of(name: str, score: float) -> Attributes:
    return {_NAME: name, _VALUE: score}


def in_logs(data: bytes, *, is_json: bool) -> Sequence[Span]:
    """Return each evaluation among the records as an event of the span that it is about."""
    try:
        return list(_spans(json.loads(data) if is_json else _decoded(data)))
    except (*SHAPE_ERRORS, Oversized):
        raise InputError("the body is no OTLP export of logs; check the exporter") from None


def _spans(export: Any) -> Iterator[Span]:
    scopes = (one for group in export.get("resourceLogs", ()) for one in group.get("scopeLogs", ()))
    for record in (one for scope in scopes for one in scope.get("logRecords", ())):
        if _NAME in (pair["key"] for pair in record.get("attributes", ())):
            span = {key: record.get(key) for key in ("traceId", "spanId", "attributes")}
            span["events"] = [{"name": EVENT, "attributes": record["attributes"]}]
            yield in_json.span(json.dumps(span).encode(), (), ValueCounter())


def _decoded(data: bytes) -> Any:
    """Return an export in protobuf as OTLP's JSON has it, with only its evaluations."""
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    try:
        export = ExportLogsServiceRequest.FromString(data)
    except DecodeError:
        raise ValueError from None
    records = [
        MessageToDict(one) | {"traceId": one.trace_id.hex(), "spanId": one.span_id.hex()}
        for group in export.resource_logs
        for scope in group.scope_logs
        for one in scope.log_records
        if any(pair.key == _NAME for pair in one.attributes)
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
