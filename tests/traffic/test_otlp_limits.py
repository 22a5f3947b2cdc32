"""These tests check that large exports of spans are taken with little memory and time."""

import gzip
import io
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.daemon.http import otlp, traffic
from monitor.domain.errors import InputError
from monitor.domain.traffic import TooLarge
from monitor.files.json_stream import JsonStream
from monitor.store import queue
from monitor.traffic.intake import take_in
from monitor.traffic.spans.calls import call_of
from monitor.traffic.spans.limits import LIMITS
from monitor.traffic.spans.wire import JSON, PROTOBUF, Export
from tests.daemon.test_otlp import MODELS, send
from tests.support import DaemonProcess, DaemonThread, exports
from tests.support.exports import COLLECTOR_BATCH, bombs, encoded, export_of, field, nested_json
from tests.support.spans import as_json, chat, export, pairs, queued, said, span
from tests.support.traffic import traffic_policy

OUTPUT = "gen_ai.output.messages"
GZIP = {"content-encoding": "gzip"}
encodings = pytest.mark.parametrize("kind", [PROTOBUF, JSON], ids=["protobuf", "json"])


def policy(folder, **keys):
    return traffic_policy(folder, "canary", traffic={"settle": "1h", "otlp": MODELS}, **keys)


def body_of(spans, kind):
    return export_of([encoded(one, kind) for one in spans], kind)


def read(body, kind, *arguments):
    return [call_of(one) for part in Export(body, kind, *arguments).parts() for one in part]


@pytest.mark.slow
@encodings
def test_a_batch_of_the_collector_is_taken_and_no_request_adds_200_mb(tmp_path, kind):
    calls = exports.calls(exports.openinference, COLLECTOR_BATCH + 2000, 1, 1200)
    made = bombs(kind, 3_000_000)
    requests = [
        (413, made["spans"]()),
        (413, made["attributes"]()),
        (200, body_of([nested_json(OUTPUT, 3_000_000)], kind)),
        (200, body_of(calls, kind)),
    ]
    env = os.environ | {"SHIFTWATCH_TRAFFIC_TOKEN": "post"}
    with DaemonProcess(policy(tmp_path), tmp_path / "state", env=env) as daemon:
        daemon.client.timeout = 300
        for code, body in requests:
            before = exports.start_peak(daemon.process.pid)
            answer = send(daemon, gzip.compress(body, 1), kind=kind, **GZIP)
            assert exports.mebibytes(daemon.process.pid, "VmHWM") - before < 190
            assert answer.status_code == code
        assert answer.content in (b"", b"{}")
        assert daemon.policy()["traffic"]["received"] == COLLECTOR_BATCH + 2001


@encodings
@pytest.mark.parametrize("what", bombs(JSON, 1))
def test_too_many_of_anything_are_refused(kind, what):
    with pytest.raises(TooLarge, match="takes"):
        Export(bombs(kind, 260_000)[what](), kind, limits=LIMITS._replace(spans=1000))


@encodings
def test_what_is_within_the_limits_of_a_span_counts_for_the_request(kind):
    limits = LIMITS._replace(size=1 << 20, values=10_000, calls=50)
    cases = {
        "values within them": [span({"list": [[]] * 1000})] * 11,
        "attributes and values": [nested_json(OUTPUT, 1000)] * 11,
        "calls": [chat()] * 51,
        "decompressed": [span({"text": "x" * 100_000})] * 11,
    }
    for message, spans in cases.items():
        read(gzip.compress(body_of(spans[:5], kind)), kind, "gzip", limits)
        with pytest.raises(TooLarge, match=message):
            Export(gzip.compress(body_of(spans, kind)), kind, "gzip", limits)


@pytest.mark.slow
@encodings
def test_an_oversized_span_spares_the_calls_beside_it(database, tmp_path, kind):
    large = b"\x4a\0" * 260_000 if kind == PROTOBUF else b'{"links":[%s1]}' % (b"{}," * 260_000)
    body = export_of([encoded(chat(), kind), large, encoded(chat("new"), kind)], kind)
    with DaemonThread(database, policy(tmp_path), traffic_token="post") as daemon:
        answer = send(daemon, body, kind=kind)
        assert answer.status_code == 200 and b"a span takes" in answer.content
        assert len(queued(database)) == 2


@encodings
def test_embeddings_cost_a_batch_nothing(kind):
    vector = encoded(span({"openinference.span.kind": "EMBEDDING", "vector": [0.5] * 1536}), kind)
    body = export_of([vector] * 30 + [encoded(chat(), kind)], kind)
    assert len(read(body, kind, "identity", LIMITS._replace(values=15_000))) == 1


@encodings
def test_a_text_that_is_too_large_is_not_read_and_never_taken_for_an_empty_one(kind):
    long, dense = "x" * (5 << 20), json.dumps(said("assistant", "A") + [{}] * 60_000)
    parts = "llm.output_messages.0.message"
    in_parts = {f"{parts}.role": "assistant", f"{parts}.contents.0.message_content.text": "A"}
    in_parts[f"{parts}.contents.1.message_content.text"] = long
    replies = [
        chat(more={OUTPUT: dense}),
        chat(reply=None, more={"output.value": dense}),
        chat(reply=None, more=in_parts),
        chat(reply=None, events=[("gen_ai.choice", {"message": dense})]),
    ]
    for call in read(body_of(replies, kind), kind):
        assert call.request and "reply cannot be read" in call.reply_problem
    request, aside = read(body_of([chat(prompt=long), chat(more={"dump": dense})], kind), kind)
    assert request.request_problem and not (request.request or request.reply_problem)
    assert aside.request and not aside.reply_problem
    assert request.outcome.text == aside.outcome.text == "A"


@encodings
def test_texts_that_are_too_large_only_together_make_a_call_lost(kind):
    for text in ("x" * (3 << 20), json.dumps([{}] * 35_000)):
        (call,) = read(body_of([chat(more=dict.fromkeys("abcd", text))], kind), kind)
        assert "are missing" in call.reply_problem and not call.request_problem


def test_a_large_span_in_protobuf_keeps_all_of_its_fields():
    texts = {f"text.{n}": "x" * 200_000 for n in range(5)}
    one = chat(more=texts, events=[("gen_ai.note", texts)] * 2, status={"code": 2})
    (binary,), (text,) = (read(body_of([one], kind), kind) for kind in (PROTOBUF, JSON))
    assert binary == text._replace(span=text.span._replace(inherited=binary.span.inherited))
    assert binary.failure and len(binary.span.events) == 2


def test_a_resource_and_a_scope_may_come_after_their_spans():
    scope = {"spans": [chat()], "unknown": [{"]": "}"}], "scope": {"name": "lib"}}
    outer = {"scopeSpans": [scope], "resource": {"attributes": pairs({"app": "shop"})}}
    text = json.dumps({"resourceSpans": [outer, {"scopeSpans": None}]}, indent=1)
    inner = field(2, encoded(chat(), PROTOBUF)) + b"\x78\x01" + field(1, field(1, b"lib"))
    resource = field(1, field(1, b"app") + field(2, field(1, b"shop")))
    bodies = {
        JSON: text.encode("utf-8-sig"),
        PROTOBUF: field(1, field(2, inner) + field(1, resource)),
    }
    for kind, body in bodies.items():
        (call,) = read(body, kind)
        assert (call.span.find("app"), call.span.find("scope_name")) == ("shop", "lib")


@encodings
def test_a_body_that_is_cut_anywhere_is_refused(kind):
    body = body_of([chat(), chat()], kind)
    for encoding, whole in (("identity", body), ("gzip", gzip.compress(body))):
        for end in range(1, len(whole), 7):
            with pytest.raises(InputError):
                Export(whole[:end], kind, encoding)
    assert len(read(gzip.compress(body[:99]) + gzip.compress(body[99:]), kind, "gzip")) == 2


_TEXTS = st.text('\\"[]{},: aé')
_VALUES = st.recursive(
    st.none() | st.integers() | _TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(_TEXTS, inner),
    max_leaves=5,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(_TEXTS, st.lists(_VALUES, max_size=3), max_size=3), st.integers(0, 60))
def test_json_is_cut_into_its_values_wherever_a_block_ends(whole, shift):
    text = " " * ((1 << 16) - shift) + json.dumps(whole, ensure_ascii=False)
    stream = JsonStream(io.BytesIO(text.encode()).read)
    found = {
        key: [json.loads(stream.value(1 << 20)) for _ in stream.items()] for key in stream.members()
    }
    assert found == whole and not stream.peek()


@pytest.mark.slow
def test_a_batch_that_is_larger_than_the_queue_gets_further_with_each_try(
    database, tmp_path, monkeypatch
):
    monkeypatch.setattr(traffic, "FULL_SECONDS", 0.0)
    body, small = as_json([chat() for _ in range(2100)]), {"retention": {"pairs": 1000}}
    with DaemonThread(database, policy(tmp_path, **small), traffic_token="post") as daemon:
        assert send(daemon, body).status_code == 503
        with database.write("bot") as connection:  # A round makes room in this way.
            queue.discard(connection, "bot")
        assert send(daemon, body).status_code == 200
        assert daemon.policy()["traffic"]["received"] == 2100


def test_nothing_is_stored_of_a_long_batch_that_ends_badly(database, tmp_path):
    body = json.dumps(export([chat() for _ in range(1100)] + [1])).encode()
    with DaemonThread(database, policy(tmp_path), traffic_token="post") as daemon:
        assert send(daemon, body).status_code == 400 and not queued(database)


def test_other_senders_do_not_wait_for_a_long_batch(database, tmp_path, monkeypatch):
    begun, go_on = threading.Event(), threading.Event()

    def held(database, loaded, rows, now):
        if len(rows) > 1:
            begun.set()
            assert go_on.wait(20)
        return take_in(database, loaded, rows, now)

    monkeypatch.setattr(otlp, "take_in", held)
    with (
        DaemonThread(database, policy(tmp_path), traffic_token="post") as daemon,
        ThreadPoolExecutor() as pool,
    ):
        long = pool.submit(send, daemon, [chat() for _ in range(1100)])
        assert begun.wait(20)
        assert send(daemon, [chat()]).status_code == 200 and not long.done()
        go_on.set()
        assert long.result().status_code == 200
