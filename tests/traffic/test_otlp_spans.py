"""These tests cover how OpenTelemetry spans become a policy's rows."""

import json
import random
import re
import time

import pytest

from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, ToolCall
from monitor.policy.loaded import load_policy
from monitor.traffic.posted import MAX_ROW_BYTES
from monitor.traffic.spans.calls import call_of
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.rows import SpanRows
from monitor.traffic.spans.wire import JSON, PROTOBUF, Export
from tests.support.spans import as_json, as_protobuf, chat, chat_attributes, export, said, span
from tests.support.traffic import traffic_policy

MODELS = {"reference": "old", "candidate": ["new", "newer"]}
INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
FAILED = {"status": {"code": 2}}
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SCHEMA, OSLO = {"type": "object"}, '{"city": "Oslo"}'


def read_calls(body, media_type):
    return [call_of(found) for part in Export(body, media_type).parts() for found in part]


@pytest.fixture
def policy(tmp_path):
    def make(mode="canary", **otlp):
        otlp = otlp if mode == "shadow" or "side" in otlp else MODELS | otlp
        return load_policy(traffic_policy(tmp_path, mode, traffic={"otlp": otlp})).policy

    return make


def rows_of(policy, *spans, protobuf=False, **around):
    body = (as_protobuf if protobuf else as_json)(list(spans), **around)
    return SpanRows(
        read_calls(body, PROTOBUF if protobuf else JSON), policy, True, time.time(), TracedCalls()
    )


def under(prefix, *items):
    return {
        f"{prefix}.{n}.{key}": value for n, item in enumerate(items) for key, value in item.items()
    }


CALL = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Oslo"}}
RESULT = {"type": "tool_call_response", "id": "c1", "response": "rain"}
THOUGHT = {"type": "reasoning", "content": "Hm."}
CURRENT = {
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    INPUT: [
        *said("user", "Q"),
        {"role": "assistant", "parts": [THOUGHT, CALL]},
        {"role": "user", "parts": [RESULT]},
    ],
    OUTPUT: [
        {"role": "assistant", "parts": [THOUGHT, *said("", "A")[0]["parts"], CALL]},
        *said("assistant", "another choice"),
    ],
}
TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
COMMON = {
    "gen_ai.request.model": "old",
    "gen_ai.request.temperature": 0.5,
    "gen_ai.request.top_k": 4.0,
    "gen_ai.response.finish_reasons": ["length"],
    "gen_ai.response.model": "old-1",
    "gen_ai.usage.output_tokens": 7,
    "gen_ai.tool.definitions": TOOLS,
}
WRITTEN = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": OSLO}}
MESSAGES = (
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Q"},
    {"role": "assistant", "content": None, "tool_calls": [WRITTEN]},
    {"role": "tool", "content": "rain", "tool_call_id": "c1"},
)
ANSWER = {"role": "assistant", "content": "A", "tool_calls": [WRITTEN]}


def flat(messages, prefix, call):
    """Yield each message with prefixed keys. `call` holds the keys of a tool call."""
    for message in messages:
        fields = message | (under("tool_calls", call) if "tool_calls" in message else {})
        yield {prefix + key: value for key, value in fields.items() if key != "tool_calls"}


_OLDER = {"id": "c1", "name": "weather", "arguments": OSLO}
_ARIZE = {"tool_call.id": "c1"} | {f"tool_call.function.{k}": _OLDER[k] for k in ToolCall._fields}
INFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.invocation_parameters": '{"model": "old", "temperature": 0.5, "top_k": 4}',
    "llm.tools.0.tool.json_schema": json.dumps(TOOLS[0]),
    "llm.finish_reason": "length",
    "llm.model_name": "old-1",
    "llm.token_count.completion": 7,
}
NUMBERED = {
    **under("llm.input_messages", *flat(MESSAGES, "message.", _ARIZE)),
    **under("llm.output_messages", *flat([ANSWER], "message.", _ARIZE)),
}
CONVENTIONS = {
    "structured": (COMMON | CURRENT, ()),
    "as text": (COMMON | {key: json.dumps(value) for key, value in CURRENT.items()}, ()),
    "details": (COMMON, [("gen_ai.client.inference.operation.details", CURRENT)]),
    "two events": (
        COMMON,
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(MESSAGES)}),
            ("gen_ai.content.completion", {"gen_ai.completion": json.dumps([ANSWER])}),
        ],
    ),
    "an event each": (
        COMMON,
        [
            *(
                (f"gen_ai.{message['role']}.message", {"gen_ai.event.content": json.dumps(message)})
                for message in MESSAGES
            ),
            ("gen_ai.choice", {"message": json.dumps(ANSWER)}),
        ],
    ),
    "numbered": (
        COMMON
        | {"gen_ai.tool.definitions": None, "llm.request.type": "chat"}
        | under("llm.request.functions", {"name": "weather", "parameters": json.dumps(SCHEMA)})
        | under("gen_ai.prompt", *flat(MESSAGES, "", _OLDER))
        | under("gen_ai.completion", *flat([ANSWER], "", _OLDER)),
        (),
    ),
    "openinference": (INFERENCE | NUMBERED, ()),
    "its values": (
        INFERENCE
        | {"input.value": json.dumps(MESSAGES), "output.value": json.dumps(ANSWER)}
        | dict.fromkeys(("input.mime_type", "output.mime_type"), JSON),
        (),
    ),
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_convention_and_encoding_gives_the_same_row(policy, convention):
    call = span(*CONVENTIONS[convention], startTimeUnixNano=1_700_000_000_500_000_000)
    shadow = policy("shadow", reference="old")
    (row,) = rows_of(shadow, call).posted
    assert rows_of(shadow, call, protobuf=True).posted == [row]
    assert (row.id, row.at) == (f"{call['traceId']}-{call['spanId']}", 1_700_000_000.5)
    assert row.prompt.messages == MESSAGES
    assert row.prompt.tools[0]["function"] == {"name": "weather", "parameters": SCHEMA}
    assert row.prompt.generation == {"temperature": 0.5, "top_k": 4}
    reply = row.outcome
    assert (reply.text, reply.tool_calls) == ("A", (("weather", OSLO),))
    assert (reply.finish, reply.model, reply.completion_tokens) == ("length", "old-1", 7)


def test_messages_are_in_the_order_of_their_numbers(policy):
    turns = under("gen_ai.prompt", *({"content": str(number)} for number in range(12)))
    call = chat(prompt=None, more=dict(sorted(turns.items())))
    (row,) = rows_of(policy(), call).posted
    assert [message["content"] for message in row.prompt.messages] == list(map(str, range(12)))


def test_images_and_parallel_calls_are_put_as_the_chat_api_wants_them(policy):
    picture = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"}
    calls = [{"role": "assistant", "parts": [CALL | {"id": name}]} for name in "ab"]
    call = chat(more={INPUT: [{"role": "user", "parts": [picture]}, *calls]})
    seen, called = rows_of(policy("shadow"), call).posted[0].prompt.messages
    assert seen["content"][0]["image_url"] == {"url": "data:image/png;base64,AAAA"}
    assert [call["id"] for call in called["tool_calls"]] == ["a", "b"]


def test_of_two_calls_with_one_id_the_earlier_comes_first_whichever_ended_first(policy):
    early, late = chat(reply="slow"), chat(reply="quick")
    assert [row.outcome.text for row in rows_of(policy(), late, early).posted] == ["slow", "quick"]


def test_other_spans_are_passed_over_in_silence(policy):
    kinds = [{"gen_ai.operation.name": operation} for operation in ("embeddings", "invoke_agent")]
    kinds += [{"openinference.span.kind": "CHAIN"}]
    rows = rows_of(policy(), span({"http.route": "/"}, **FAILED), *(chat(more=k) for k in kinds))
    assert not (rows.posted or rows.refused or rows.warnings)


def test_the_policy_says_what_each_attribute_gives(policy):
    loaded = policy(
        side="metadata.arm",
        reference=False,
        candidate=True,
        unit=["customer", "trace_id"],
        id="request",
        tags=["desk", "labels"],
        scores={"thumbs": "rating", "cost": "cost"},
        where={"service.name": ["shop", "till"], "scope_name": "lib"},
    )
    more = {"metadata": '{"arm": true}', "request": 7, "labels": ["a", "b"], "cost": "high"}
    spans = [
        chat(more=more | {"rating": "0.5", "customer": "ann"}),
        chat(more=more | {"desk": "x"}),
    ]
    spans += [chat(more=more | {"service.name": "blog"}), chat(more=more | {"metadata.arm": 3})]
    around = {"resource": {"service.name": "shop", "desk": "r"}, "scope": {"desk": "s"}}
    rows = rows_of(loaded, *spans, **around)
    one, other = rows.posted
    assert (one.side, one.id, one.unit, other.unit) == (
        "candidate",
        "7",
        "ann",
        spans[1]["traceId"],
    )
    assert (one.prompt.tags, other.prompt.tags) == (("s", "a", "b"), ("x", "a", "b"))
    assert (one.outcome.provided, other.outcome.provided) == ({"thumbs": 0.5}, {})
    assert not rows.refused and ["metadata.arm" in why for why in rows.warnings] == [True]


def test_a_canary_takes_a_trace_for_the_unit_unless_it_is_told_otherwise(policy):
    spans = chat(more={"user.id": "ann", "session.id": "s"}), chat()

    def units(loaded):
        return [row.unit for row in rows_of(loaded, *spans).posted]

    assert units(policy()) == ["ann", spans[1]["traceId"]]
    assert units(policy("shadow")) == ["ann", None]
    assert units(policy(unit=[])) == [None, None]


_HUGE = "x" * (MAX_ROW_BYTES // 2)
_NO_PARTS = json.dumps([{"role": "assistant", "parts": [{"type": "hologram"}]}])
_CUT = {"output.value": '{"choices": [', "output.mime_type": "application/json"}
LOST = {
    "status": lambda: chat(**FAILED),
    "status by name": lambda: chat(status={"code": "STATUS_CODE_ERROR"}),
    "error type": lambda: chat(reply=None, more={"error.type": "Timeout"}),
    "no request": lambda: chat(prompt=None, reply=None, **FAILED),
    "finish": lambda: chat(more={"gen_ai.response.finish_reasons": ["error"]}),
    "oversized": lambda: chat(prompt=_HUGE, reply=_HUGE),
    "cut": lambda: chat(more={OUTPUT: chat_attributes()[OUTPUT][:-9]}),
    "cut beside the messages": lambda: span(INFERENCE | NUMBERED | _CUT),
    "unknown part": lambda: chat(more={OUTPUT: _NO_PARTS}),
    "deep": lambda: chat(more={OUTPUT: "[" * 100_000}),
    "deep value": lambda: chat(more={OUTPUT: json.loads("[" * 40 + "]" * 40)}),
    "dropped": lambda: chat(droppedAttributesCount=1),
    "dropped its kind": lambda: chat(
        None,
        None,
        None,
        {"gen_ai.operation.name": None, "gen_ai.completion.0.content": "A"},
        droppedAttributesCount="9",
    ),
}


@pytest.mark.parametrize("case", LOST)
def test_whatever_is_wrong_with_a_reply_makes_it_lost_and_never_keeps_it_out(policy, case):
    for loaded in (policy("shadow"), policy(side="arm", where={"gen_ai.request.model": "old"})):
        rows = rows_of(loaded, LOST[case](), resource={"arm": "reference"})
        assert [row.outcome.kind for row in rows.posted] == ["lost"] and not rows.refused


def test_half_a_character_in_a_reply_costs_nothing(policy):
    call = chat(reply=None, more={"gen_ai.completion.0.content": "A\ud83d"})
    assert rows_of(policy(), call).posted[0].outcome.text == "A\ufffd"


def test_a_failure_without_a_side_or_a_unit_is_lost_and_any_other_call_is_refused(policy):
    loaded, arm, ann = policy(side="arm", unit="user"), {"arm": "candidate"}, {"user": "ann"}
    rows = rows_of(
        loaded, chat(more=ann, **FAILED), chat(more=arm, **FAILED), chat(), chat(more=arm)
    )
    found = [(row.side, row.unit, row.outcome.kind) for row in rows.posted]
    assert found == [(side, None, "lost") for side in ("reference", "candidate", "candidate")]
    assert "no arm" in rows.refused[2] and "no user" in rows.refused[3]


def test_text_that_was_not_captured_is_no_empty_reply(policy):
    hidden = {key: "__REDACTED__" for key in NUMBERED if key.endswith("content")}
    bare = [
        chat(prompt=None, reply=None),
        chat(prompt=None, reply=None, more={"gen_ai.completion.0.role": "assistant"}),
        span(INFERENCE | NUMBERED | hidden),
        span(INFERENCE | dict.fromkeys(("input.value", "output.value"), "__REDACTED__")),
    ]
    prefilled = chat(reply=None, more={INPUT: said("user", "Q") + said("assistant", "Well,")})
    rows = rows_of(policy(), *bare, prefilled)
    assert [row.outcome.textless for row in rows.posted] == [True] * 5
    assert [CAPTURE in why for why in rows.warnings] == [True]
    rows = rows_of(policy("shadow"), *bare, prefilled)
    assert [CAPTURE in why for why in rows.refused.values()] == [True] * 4
    assert CAPTURE in rows.posted[0].outcome.detail
    empty = chat(reply=None, more={"gen_ai.completion.0.role": "assistant"})
    assert rows_of(policy(), empty).posted[0].outcome.text == ""


@pytest.mark.parametrize(
    "more",
    [
        {INPUT: '[{"role": "user", "parts": [{"type": "text", "content": "secret'},
        {INPUT: said("secret", "Q")},
        {INPUT: said("user", "secret" * MAX_ROW_BYTES)},
        {INPUT: [{"role": "user", "parts": [{"type": "file", "file_id": "secret"}]}]},
        {INPUT: [*said("system", "secret"), {"role": "user", "parts": []}]},
        {INPUT: None, "gen_ai.prompt.999999999.content": "secret"},
        {INPUT: None, f"gen_ai.prompt.{'9' * 5000}.content": "secret"},
        {"gen_ai.tool.definitions": [{"name": 5}]},
    ],
    ids=range(8),
)
def test_a_request_that_cannot_be_read_is_not_shadowed_but_its_reply_counts(policy, more):
    rows = rows_of(policy("shadow"), chat(more=more), chat())
    assert len(rows.posted) == 1 and re.fullmatch("the request(?!.*secret).*", rows.refused[0])
    (row,) = rows_of(policy(), chat(more=more)).posted
    assert row.prompt.textless and row.outcome.text == "A"


def test_a_span_needs_ids_and_a_time(policy):
    ahead = chat(startTimeUnixNano=time.time_ns() + 10**13)
    rows = rows_of(policy("shadow"), chat(startTimeUnixNano="soon"), chat(spanId=""), ahead)
    for index, word in enumerate(("start time", "span id", "future")):
        assert word in rows.refused[index]


def test_no_shape_raises_anything_else_and_none_in_a_reply_keeps_the_row_out(policy):
    rng, policies = random.Random(0), (policy(tags="llm.model"), policy("shadow"))
    junk = [None, 0, -1, 1e308, True, "", "x", "{", "[]", "null", '"x"', [], [[]], [{}], {"a": {}}]

    def spoiled(value):
        if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
            return rng.choice(junk)
        key, copy = (
            rng.choice(list(value) if isinstance(value, dict) else range(len(value))),
            value.copy(),
        )
        copy[key] = spoiled(value[key])
        return copy

    for _ in range(1500):
        attributes, events = rng.choice(list(CONVENTIONS.values()))
        key = rng.choice(list(attributes))
        call = span(attributes | {key: spoiled(attributes[key])}, events)
        rows = rows_of(rng.choice(policies), call)
        if re.search("output|completion|response|finish", key):
            assert len(rows.posted) == 1, call
        try:
            calls = read_calls(json.dumps(spoiled(export([call]))).encode(), JSON)
        except InputError:
            continue
        SpanRows(calls, rng.choice(policies), True, time.time(), TracedCalls())


@pytest.mark.parametrize(
    "tools",
    [
        {"gen_ai.tool.definitions": ["weather"]},
        {"gen_ai.tool.definitions": [{"name": "weather", "type": None}]},
        {"gen_ai.tool.definitions": [{"name": "weather", "type": "function", "function": None}]},
        {"gen_ai.tool.definitions": None, "llm.request.functions.0.name": "weather"},
    ],
)
def test_a_tool_may_have_only_a_name(policy, tools):
    (row,) = rows_of(policy("shadow"), span(COMMON | CURRENT | tools)).posted
    assert row.prompt.tools[0]["function"] == {"name": "weather"} and row.outcome.tool_calls


def test_a_call_of_a_tool_that_the_span_does_not_define_is_lost_in_shadow(policy):
    call = span(COMMON | CURRENT | {"gen_ai.tool.definitions": None})
    rows = rows_of(policy("shadow"), call)
    assert isinstance(rows.posted[0].outcome, Failure) and "tool" in next(iter(rows.warnings))
    assert rows_of(policy(), call).posted[0].outcome.tool_calls


@pytest.mark.parametrize(
    ("mode", "otlp", "message"),
    [
        ("canary", None, "otlp.side: is required"),
        ("canary", {"reference": "old"}, "otlp.candidate: is required"),
        ("canary", {"reference": "a", "candidate": ["b", "a"]}, "'a' is on both sides"),
        ("canary", {"reference": 4.10, "candidate": "b"}, "put it in quotes"),
        ("canary", {"side": "gen_ai.response.model"}, "otlp.side: .* depends on the reply"),
        ("mirrored", MODELS, "otlp.id: is required"),
        ("shadow", {"candidate": "new"}, "otlp.candidate: is for two sides"),
        ("shadow", {"where": {"llm.model_name": "a"}}, "depends on the reply"),
        ("shadow", {"tags": "error.type"}, "depends on the reply"),
        ("shadow", {"units": "a"}, "did you mean 'unit'"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(tmp_path, mode, otlp, message):
    with pytest.raises(InputError, match=message):
        load_policy(traffic_policy(tmp_path, mode, traffic={"otlp": otlp}))
