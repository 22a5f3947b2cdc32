"""This module writes spans in OTLP's JSON, and reads the rows that a daemon has queued."""

import itertools
import json
import time
from base64 import b64encode

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.store import queue
from monitor.traffic import packing

_IDS = itertools.count(1)


def value(content):
    match content:
        case bool():
            return {"boolValue": content}
        case int():
            return {"intValue": str(content)}
        case float():
            return {"doubleValue": content}
        case list():
            return {"arrayValue": {"values": list(map(value, content))}}
        case dict():
            return {"kvlistValue": {"values": pairs(content)}}
    return {} if content is None else {"stringValue": content}


def pairs(attributes):
    return [
        {"key": key, "value": value(content)}
        for key, content in attributes.items()
        if content is not None
    ]


def span(attributes, events=(), **fields):
    number = next(_IDS)
    return {
        "traceId": f"{number:032x}",
        "spanId": f"{number:016x}",
        "name": "call",
        "startTimeUnixNano": str(time.time_ns()),
        "attributes": pairs(attributes),
        "events": [{"name": name, "attributes": pairs(details)} for name, details in events],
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
    def ids(plain_span):
        return {
            key: b64encode(bytes.fromhex(plain_span.get(key, ""))).decode()
            for key in ("traceId", "spanId", "parentSpanId")
        }

    whole = export([plain_span | ids(plain_span) for plain_span in spans], **around)
    return ParseDict(whole, ExportTraceServiceRequest()).SerializeToString()


def queued(database, name="bot"):
    """Return each row's header, prompt and outcome, in the order in which the rows began."""
    with database.read() as connection:
        key, headers = queue.read(connection, name).key, queue.headers_until(connection, name, 1e11)
        bodies = queue.bodies(connection, name, {header.batch for header in headers})
        lines = {number: packing.unpack(body, False, key, None) for number, body, _ in bodies}
    headers.sort(key=lambda header: header.at)
    return [(header, *packing.read_line(lines[header.batch][header.slot])) for header in headers]
