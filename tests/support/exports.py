"""This module makes large exports of spans: batches as the Collector sends them, and exports that
are meant to exhaust memory.

They are put together from bytes, since the libraries would take as much memory as they are meant to
cost the daemon.
"""

import json
import random
import re
from base64 import b64encode
from pathlib import Path

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from monitor.traffic.spans.wire import JSON, PROTOBUF
from tests.support.spans import chat, pairs, said, span

COLLECTOR_BATCH = 8192


def mebibytes(pid, key):
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def start_peak(pid):
    """Return the memory of a process, whose `VmHWM` is the most that it has from now on."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return mebibytes(pid, "VmRSS")


def field(number, content):
    """Return a field of protobuf that has a size."""
    size, head = len(content), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes(head) + bytes([size]) + content


def encoded(one, media_type):
    if media_type == JSON:
        return json.dumps(one, ensure_ascii=False, separators=(",", ":")).encode()
    ids = {key: b64encode(bytes.fromhex(one[key])).decode() for key in ("traceId", "spanId")}
    texts = [pair for pair in one["attributes"] if "stringValue" in pair["value"]]
    others = [pair for pair in one["attributes"] if "stringValue" not in pair["value"]]
    message = ParseDict(one | ids | {"attributes": others}, Span())
    for pair in texts:  # ParseDict would be slow.
        message.attributes.add(key=pair["key"]).value.string_value = pair["value"]["stringValue"]
    return message.SerializeToString()


def export_of(spans, media_type, each=100):
    """Return an export of encoded spans, with a resource for `each` of them. The Collector keeps
    the resources of the requests that it has joined apart."""
    resource = {"attributes": pairs({f"k8s.label.{n}": f"value-{n}" for n in range(20)})}
    groups = [spans[start : start + each] for start in range(0, len(spans), each)]
    if media_type == JSON:
        start = b'{"resource":%s,"scopeSpans":[{"spans":[' % json.dumps(resource).encode()
        joined = b",".join(start + b",".join(group) + b"]}]}" for group in groups)
        return b'{"resourceSpans":[%s]}' % joined
    head = field(1, ParseDict(resource, Resource()).SerializeToString())
    scopes = (b"".join(field(2, one) for one in group) for group in groups)
    return b"".join(field(1, head + field(2, scope)) for scope in scopes)


def calls(convention, count, turns=3, characters=900):
    """Yield calls of both models, with text that compresses no better than prose."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 9))) for _ in range(5000)]
    prose = " ".join(rng.choices(words, k=200_000))

    def text():
        start = rng.randrange(len(prose) - characters)
        return prose[start : start + characters] + " \N{SLIGHTLY SMILING FACE}"

    for number in range(count):
        roles = ["system", *["user", "assistant"] * turns][: turns + 1 - (turns + 1) % 2]
        messages = [{"role": role, "content": text()} for role in roles]
        reply = {"role": "assistant", "content": text()}
        yield span(convention(("old", "new")[number % 2], messages, reply))


def genai(model, messages, reply):
    asked = [turn for message in messages for turn in said(*message.values())]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 900,
        "gen_ai.usage.output_tokens": 200,
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": json.dumps(said(*reply.values())),
    }


def openinference(model, messages, reply):
    choice = {"index": 0, "message": reply, "finish_reason": "stop"}
    flat = {
        f"llm.{which}_messages.{number}.message.{key}": value
        for which, listed in (("input", messages), ("output", [reply]))
        for number, message in enumerate(listed)
        for key, value in message.items()
    }
    return flat | {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": json.dumps({"model": model, "temperature": 0.5}),
        "llm.model_name": model,
        "llm.token_count.prompt": 900,
        "llm.token_count.completion": 200,
        "input.value": json.dumps({"model": model, "messages": messages}),
        "input.mime_type": "application/json",
        "output.value": json.dumps({"model": model, "choices": [choice]}),
        "output.mime_type": "application/json",
    }


def bombs(media_type, count):
    """Return, by what they have `count` of, functions that make an export."""
    if media_type == PROTOBUF:

        def in_span(content):
            return field(1, field(2, field(2, content)))

        def in_value(number):
            return in_span(field(9, field(1, b"k") + field(2, field(number, b"\n\0" * count))))

        return {
            "spans": lambda: field(1, field(2, b"\x12\0" * count)),
            "scopes": lambda: field(1, b"\x12\0" * count),
            "resources": lambda: b"\n\0" * count,
            "attributes": lambda: in_span(b"\x4a\0" * count),
            "events": lambda: in_span(b"\x5a\0" * count),
            "links": lambda: in_span(b"\x6a\0" * count),
            "items of a list": lambda: in_value(5),
            "keys and values": lambda: in_value(6),
            "attributes of a resource": lambda: field(1, field(1, b"\n\0" * count)),
            "attributes of a scope": lambda: field(1, field(2, field(1, b"\x1a\0" * count))),
        }

    def within(*keys):
        def make():
            text = b"[%s{}]" % (b"{}," * (count - 1))
            for key in reversed(keys):
                text = b'{"%s":%s}' % (key.strip("[]").encode(), text)
                text = b"[%s]" % text if key.startswith("[") else text
            return text

        return make

    scope = "resourceSpans", "[scopeSpans]"
    spans = *scope, "[spans]"
    value = *spans, "[attributes]", "[value]"
    return {
        "spans": within(*spans),
        "scopes": within(*scope),
        "resources": within("resourceSpans"),
        "attributes": within(*spans, "[attributes]"),
        "events": within(*spans, "[events]"),
        "links": within(*spans, "[links]"),
        "items of a list": within(*value, "arrayValue", "values"),
        "keys and values": within(*value, "kvlistValue", "values"),
        "attributes of a resource": within("resourceSpans", "[resource]", "attributes"),
        "attributes of a scope": within(*scope, "[scope]", "attributes"),
    }


def nested_json(attribute, count):
    """Return a call with an attribute whose text is JSON with that many objects."""
    return chat(more={attribute: "[" + "{}," * count + "{}]"})
