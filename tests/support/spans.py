"""Spans as OTLP's JSON has them, and the rows that a daemon has queued."""

import itertools
import json
import time
from base64 import b64encode

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.store import queue
from monitor.traffic import packing

_IDS = itertools.count(1)


def value(own):
    match own:
        case bool():
            return {"boolValue": own}
        case int():
            return {"intValue": str(own)}
        case float():
            return {"doubleValue": own}
        case list():
            return {"arrayValue": {"values": list(map(value, own))}}
        case dict():
            return {"kvlistValue": {"values": pairs(own)}}
    return {} if own is None else {"stringValue": own}


def pairs(attributes):
    return [{"key": key, "value": value(own)} for key, own in attributes.items() if own is not None]


def span(attributes, events=(), **fields):
    number = next(_IDS)
    return {
        "traceId": f"{number:032x}",
        "spanId": f"{number:016x}",
        "name": "call",
        "startTimeUnixNano": str(time.time_ns()),
        "attributes": pairs(attributes),
        "events": [{"name": name, "attributes": pairs(own)} for name, own in events],
        **fields,
    }


def said(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def chat_attributes(model="old", prompt="Q", reply="A"):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": prompt and json.dumps(said("user", prompt)),
        "gen_ai.output.messages": reply and json.dumps(said("assistant", reply)),
    }


def chat(model="old", prompt="Q", reply="A", more=(), **fields):
    return span(chat_attributes(model, prompt, reply) | dict(more), **fields)


def export(spans, resource=(), scope=()):
    inner = {"scope": {"name": "lib", "attributes": pairs(dict(scope))}, "spans": spans}
    outer = {"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [inner]}
    return {"resourceSpans": [outer]}


def as_json(spans, **around):
    return json.dumps(export(spans, **around)).encode()


def as_protobuf(spans, **around):
    def ids(own):
        return {key: b64encode(bytes.fromhex(own[key])).decode() for key in ("traceId", "spanId")}

    whole = export([own | ids(own) for own in spans], **around)
    return ParseDict(whole, ExportTraceServiceRequest()).SerializeToString()


def queued(database, name="bot"):
    """Each row's ticket, prompt and outcome, by when it began."""
    with database.read() as connection:
        key, tickets = queue.read(connection, name).key, queue.headers_until(connection, name, 1e11)
        bodies = queue.bodies(connection, name, {own.batch for own in tickets})
        lines = {number: packing.unpack(body, False, key, None) for number, body, _ in bodies}
    tickets.sort(key=lambda own: own.at)
    return [(own, *packing.read_line(lines[own.batch][own.slot])) for own in tickets]
