"""These tests cover the OTLP routes of a running daemon, also with real senders."""

import gzip
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from monitor.daemon.http import otlp
from monitor.domain.messages import Failure
from monitor.store.database import StoreError
from monitor.traffic.intake import take_in
from monitor.traffic.spans.limits import LIMITS, MAX_SENT_BYTES
from monitor.traffic.spans.wire import JSON, PROTOBUF
from tests.support import BROKEN, Answer, DaemonThread, asked, completion, instrumented
from tests.support.spans import as_json, as_protobuf, chat, chat_attributes, queued, span
from tests.support.traffic import Feed, traffic_policy

MODELS = {"reference": "old", "candidate": "new"}
POLICY_PATH = "/api/v1/policies/bot/v1/traces"


def send(daemon, body, path="/v1/traces", kind=JSON, token="post", **headers):
    headers |= {"authorization": f"Bearer {token}", "content-type": kind}
    content = as_json(body) if isinstance(body, list) else body
    return daemon.client.post(path, content=content, headers=headers)


@pytest.fixture
def policy(tmp_path):
    """Return a function that writes a policy that takes traffic."""

    def make(mode="canary", name="bot", settle="1h", keys=(), **traffic):
        traffic["settle"] = settle
        return traffic_policy(tmp_path, mode, name=name, traffic=traffic, **dict(keys))

    return make


@pytest.fixture
def start(database):
    """Return a function that makes a daemon that runs no rounds."""
    return partial(DaemonThread, database, token="admin", traffic_token="post", max_rounds=0)


def test_the_real_sdk_brings_a_shift_to_light_and_retries_what_was_not_stored(
    start, policy, monkeypatch
):
    def flaky(*arguments):
        monkeypatch.setattr(otlp, "take_in", take_in)
        raise StoreError("down")

    monkeypatch.setattr(otlp, "take_in", flaky)
    keys = {"side": "arm", "id": "trace_id", "scores": {"thumbs": "good"}, "where": {"app": "shop"}}
    path = policy("mirrored", settle=0, otlp=keys)
    with start(path) as daemon:
        exporter = OTLPSpanExporter(
            f"{daemon.url}/v1/traces",
            headers={"authorization": "Bearer post"},
            compression=Compression.Gzip,
        )
        provider = TracerProvider(resource=Resource({"app": "shop"}))
        provider.add_span_processor(BatchSpanProcessor(exporter))
        tracer = provider.get_tracer("shop")
        for _ in range(40):
            with tracer.start_as_current_span("request"):
                for side in MODELS:
                    attributes = chat_attributes() | {"arm": side, "good": side == "reference"}
                    tracer.start_span("chat", attributes=attributes).end()
        provider.force_flush()
        provider.shutdown()
        Feed.beside(daemon).rounds()
        assert daemon.verdict() == "shift"
        assert {"received": 80, "used": 80}.items() < daemon.policy()["traffic"].items()


def test_an_id_counts_once_in_a_trace_and_again_in_another(start, policy, database):
    with start(policy(otlp=MODELS | {"id": "request"})) as daemon:
        first, retry, other = (chat(more={"request": "r1"}) for _ in range(3))
        retry |= {"traceId": first["traceId"], "startTimeUnixNano": str(time.time_ns() + 10**9)}
        for one in (first, retry, other):
            send(daemon, [one])
        assert (len(queued(database, "bot")), daemon.policy()["traffic"]["duplicate"]) == (2, 1)


def test_spans_go_to_each_policy_that_asks_and_count_once(start, policy, database):
    shop = policy("shadow", "shop", otlp={"where": {"service.name": "shop"}})
    with start(policy(otlp=MODELS), shop, policy(name="plain")) as daemon:
        spans = [chat(), chat("new", more={"service.name": "shop", "shiftwatch.side": "candidate"})]
        answer = send(daemon, spans, kind=f"{JSON}; charset=utf-8")
        assert (answer.status_code, answer.headers["content-type"], answer.json()) == (
            200,
            JSON,
            {},
        )
        packed = gzip.compress(as_protobuf(spans))
        answer = send(daemon, packed, kind=PROTOBUF, **{"content-encoding": "gzip"})
        assert (answer.headers["content-type"], answer.content) == (PROTOBUF, b"")
        assert [len(queued(database, name)) for name in ("bot", "shop", "plain")] == [2, 1, 0]
        assert daemon.policy()["traffic"]["duplicate"] == 2
        assert send(daemon, spans[1:], POLICY_PATH.replace("bot", "plain")).json() == {}
        assert [header.side for header, *_ in queued(database, "plain")] == [1]


def test_a_filter_that_has_never_matched_is_reported(start, policy):
    with start(policy("shadow", otlp={"where": {"service.name": "shop"}})) as daemon:
        assert "traffic.otlp.where" in send(daemon, [chat()]).text
        send(daemon, [chat(more={"service.name": "shop"})])
        assert send(daemon, [chat()]).json() == {}


def test_a_bad_span_spares_its_batch_and_is_reported(start, policy, database, capsys):
    with start(policy("shadow", otlp=None)) as daemon:
        spans = [chat(prompt="secret"), chat(prompt=None, reply="secret"), span({})]
        partial = send(daemon, spans).json()["partialSuccess"]
        assert partial["rejectedSpans"] == "1" and "CAPTURE_MESSAGE" in partial["errorMessage"]
        answer = send(daemon, as_protobuf(spans), kind=PROTOBUF)
        found = ExportTraceServiceResponse.FromString(answer.content).partial_success
        assert (found.rejected_spans, found.error_message) == (1, partial["errorMessage"])
        assert daemon.metric("traffic_refused_total", reason="bad_row") == 2
        assert len(queued(database)) == 1
    logged = capsys.readouterr().err
    assert logged.count("CAPTURE_MESSAGE") == 1 and "secret" not in logged


def test_a_full_queue_asks_for_a_retry_and_keeps_nothing_from_the_others(start, policy, database):
    small = policy("shadow", keys={"retention": {"pairs": 1000}}, otlp={})
    with start(small, policy(name="wide", otlp=MODELS)) as daemon:
        assert send(daemon, [chat() for _ in range(1000)], POLICY_PATH).status_code == 200
        for path in ("/v1/traces", POLICY_PATH):
            answer = send(daemon, [chat()], path)
            assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
        assert len(queued(database, "wide")) == 1
        for name, count in {"bot": 2, "wide": 0}.items():
            assert daemon.metric("traffic_refused_total", policy=name, reason="queue_full") == count


def test_spans_need_a_token_and_a_policy(start, policy):
    with start(policy()) as daemon:
        assert send(daemon, [], token="x").status_code == 401
        answer = send(daemon, [])
        assert answer.status_code == 404 and "otlp" in answer.json()["message"]
        assert send(daemon, [], POLICY_PATH.replace("bot", "nobody")).status_code == 404
        policy(otlp=MODELS)
        daemon.reload()
        for path in ("/v1/traces", POLICY_PATH):
            assert send(daemon, [chat()], path, token="x").status_code == 401
        assert daemon.metric("traffic_refused_total", reason="token") == 2
        assert daemon.policy()["traffic"]["received"] == 0


def test_a_body_that_is_no_export_is_refused(start, policy, capsys):
    bodies = [
        (400, PROTOBUF, as_protobuf([chat()])[:-9]),
        (400, PROTOBUF, as_json([chat()])),
        (400, JSON, as_protobuf([chat()])),
        (400, JSON, b"[" * 100_000),
        (400, JSON, b'{"resourceLogs": []}'),
        (400, JSON, b'{"resourceSpans": [{"scopeSpans": [{"spans": [1]}]}]}'),
        (413, PROTOBUF, b"\n\0" * (LIMITS.spans + 1)),
        (413, PROTOBUF, b" " * (MAX_SENT_BYTES + 1)),
        (415, "text/plain", as_json([chat()])),
    ]
    with start(policy(otlp=MODELS)) as daemon:
        for code, kind, body in bodies:
            answer = send(daemon, body, kind=kind)
            assert answer.status_code == code
            binary = kind == PROTOBUF
            assert Status.FromString(answer.content).message if binary else answer.json()["message"]
        assert daemon.metric("traffic_refused_total") == len(bodies)
        assert daemon.policy()["traffic"]["received"] == 0
    assert capsys.readouterr().err.count("an export of spans was refused") == 1


def test_protobuf_is_not_loaded_until_it_is_needed():
    code = "import sys, monitor.daemon.http.routes; sys.exit('google.protobuf' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def openai_server(body):
    def event(delta, finish=None):
        chunk = {
            "model": "fake",
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        }
        return f"data: {json.dumps(chunk)}\n\n".encode()

    if "input" in body:
        return {"data": [{"embedding": [0.1], "index": 0}], "model": "fake"}
    if (text := asked(body)) == "fail":
        return BROKEN
    if body.get("stream"):
        rest = [event({"content": "lo"}), event({}, "stop"), b"data: [DONE]\n\n"]
        rest = [b'data: {"error": {"message": "boom"}}\n\n'] if text == "break" else rest
        pieces = [event({"role": "assistant", "content": "Hel"}), *rest]
        return Answer(iter(pieces), headers={"content-type": "text/event-stream"})
    answer = completion("" if text == "empty" else "Hi", role="assistant")
    if text == "call":
        calls = instrumented.BEFORE[1]["tool_calls"]
        answer = completion(None, "tool_calls", role="assistant", tool_calls=calls)
    answer["choices"][0]["index"] = 0
    return Answer(answer, headers={"content-type": "application/json"})


# Each instrumentation has settings with which it captures text, and others with which it does not.
INSTRUMENTATIONS = {
    "opentelemetry.instrumentation.openai_v2": (
        {
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only",
            "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
        },
        {},
    ),
    "opentelemetry.instrumentation.openai": ({}, {"TRACELOOP_TRACE_CONTENT": "false"}),
    "openinference.instrumentation.openai": (
        {},
        {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"},
    ),
}


@pytest.fixture
def traced(start, policy, server, database):
    """Return a function that gives a canary's rows, from an application that has only its
    environment to go by."""

    def run(package, settings):
        with start(policy(otlp=MODELS)) as daemon:
            env = {
                "OTEL_EXPORTER_OTLP_ENDPOINT": daemon.url,
                "PATH": os.environ["PATH"],
                **settings,
            }
            env["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization=Bearer%20post"
            script, url = Path(instrumented.__file__), f"{server(openai_server).url}/v1"
            command = [sys.executable, "-P", script, f"{package}:OpenAIInstrumentor", url]
            subprocess.run(command, env=env, check=True, timeout=120)
            assert not daemon.metric("traffic_refused_total")
            headers, prompts, outcomes = zip(*queued(database), strict=True)
        assert [header.side for header in headers] == [0] * 7
        return prompts, outcomes

    return run


@pytest.mark.slow
@pytest.mark.parametrize("package", INSTRUMENTATIONS)
def test_an_instrumented_client_gives_its_requests_and_replies(traced, package):
    prompts, outcomes = traced(package, INSTRUMENTATIONS[package][0])
    texts = ["plain", "call", "stream", "empty", "json", "fail", "break"]
    assert [prompt.messages[-1]["content"] for prompt in prompts] == texts
    assert [outcome.text for outcome in outcomes[:5]] == ["Hi", "", "Hello", "", "Hi"]
    assert [outcome.kind for outcome in outcomes[5:]] == ["lost", "lost"]
    assert prompts[0].messages[0] == {"role": "system", "content": "Be brief."}
    assert prompts[0].generation == {"temperature": 0.5, "max_tokens": 9}
    assert (outcomes[0].model, outcomes[0].prompt_tokens) == ("fake", 10)
    assert prompts[1].messages[:3] == tuple({"content": None} | m for m in instrumented.BEFORE)
    assert prompts[1].tools == (() if package.endswith("v2") else (instrumented.TOOL,))
    assert outcomes[1].tool_calls == (tuple(instrumented.CALL.values()),)
    assert prompts[4].response_format == {"type": "json_object"}


@pytest.mark.slow
@pytest.mark.parametrize("package", INSTRUMENTATIONS)
def test_an_instrumented_client_that_captures_no_text_gives_rows_without(traced, package):
    prompts, outcomes = traced(package, INSTRUMENTATIONS[package][1])
    assert all(message.textless for message in (*prompts, *outcomes[:5]))
    assert isinstance(outcomes[5], Failure)
