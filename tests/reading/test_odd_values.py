"""These tests cover values that look like a dialect's and are not, or that are broken."""

import json
import time
from dataclasses import dataclass

import pytest

from monitor.datasets.exchanges import LeftOut, exchange_in, log_layout
from monitor.datasets.published import translate
from monitor.domain.messages import Failure
from monitor.files.objects import object_row
from monitor.reading.errors import classify
from monitor.reading.requests import request_of
from monitor.traffic.posted import parse_posted, read_posted
from tests.reading.samples import CALL, SCHEMA
from tests.reading.test_four_ways import RETURNED, posted, summary
from tests.support import Answer, ask

USER = {"role": "user", "content": "Q"}
FUNCTION = {"api": "python", "call": "tests.reading.test_four_ways:function"}


def logged(row):
    return exchange_in(object_row("row", row, log_layout({}, None)), {})


def live(server, body, api="openai"):
    answer = Answer(json.dumps(body).encode(), headers={"content-type": "application/json"})
    return ask(server(lambda _: answer).endpoint(api=api, retries=0))


@pytest.mark.parametrize(
    "text",
    [
        ":tada: " * 200,
        '{"status": "success", "output": []}',
        '{"status": "failed", "output": []}',
        '{"choices": [{"text": "Red"}, {"text": "Blue"}]}',
        '[{"text": "Red"}, {"text": "Blue"}]',
        '{"name": "Bob", "role": "user"}',
        '{"a": 1}\n{"a": 2}',
        "JsonResponse(data=rows) fails. Why?",
    ],
)
def test_words_that_resemble_an_envelope_are_words(text):
    row = {"id": "r", "prompt": text, "reply": text}
    request, outcome, _ = logged(row)
    assert posted(row).outcome.text == outcome.text == text
    assert request.messages == [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('data: {"error": {"message": "overloaded"}}\n\n', "lost"),
        ('data: {"error": {"code": "content_filter"}}\n\n', ("", [], "filtered")),
        ('data: {"token": {"text": "Six"}}\n\n', "lost"),
        ('data: {"choices": [{"delta": {"content": "S"}}]}\n\ndata: {"choices": [7]}\n\n', "lost"),
    ],
)
def test_a_broken_or_unknown_stream_is_never_words(text, expected):
    row = {"id": "r", "prompt": "Q", "reply": text}
    assert summary(posted(row).outcome) == summary(logged(row).outcome) == expected


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({}, "lost"),
        ({"content": "A", "logprobs": [-0.1]}, "lost"),
        ({"reasoning_content": "Hm."}, ("", [], "stop")),
        ({"tool_calls": [{"function": {"arguments": "{}"}}]}, ("", [("", {})], "stop")),
    ],
)
def test_the_reply_that_ends_a_conversation_never_decides_whether_the_row_is_taken(last, expected):
    row = {"id": "r", "messages": [USER, {"role": "assistant", **last}]}
    assert posted(row).prompt.messages == (USER,)
    assert summary(posted(row).outcome) == summary(logged(row).outcome) == expected


@pytest.mark.parametrize("ending", [{"scores": {"thumbs": 1}}, {"error": "timeout"}])
def test_an_odd_input_keeps_out_neither_a_scored_row_nor_a_failed_one(ending):
    row = {"id": "r", "side": "candidate", "input": {"cart": 3}, **ending}
    assert parse_posted("row", row, ["reference", "candidate"], time.time()).prompt.textless


def test_a_row_s_finish_of_error_loses_a_reply_that_was_cut_short():
    reply = {"role": "assistant", "content": "At", "finish_reason": "length"}
    row = posted({"id": "r", "prompt": "Q", "reply": reply, "finish": "error"})
    assert summary(row.outcome) == "lost"


@pytest.mark.parametrize(
    "result", [{"from": "EUR", "value": 3}, [1, 2, 3], {"answer": "Six"}, [{"role": "cook"}]]
)
def test_a_tool_s_json_is_sent_on_as_json(result):
    asked = [USER, {"role": "assistant", "content": None, "tool_calls": [CALL]}]
    request = request_of([*asked, {"role": "tool", "tool_call_id": "c1", "content": result}])
    assert json.loads(request.messages[-1]["content"]) == result


@pytest.mark.parametrize(
    ("message", "is_bill"),
    [
        ("The thinking budget exceeded its limit.", False),
        ("Token budget exceeded.", False),
        ("You have exceeded your usage limit per minute.", False),
        ("Budget has been exceeded! Current cost: 11, Max budget: 10", True),
        ("You have reached your specified workspace API usage limits.", True),
    ],
)
def test_only_a_limit_on_money_is_a_bill(message, is_bill):
    outcome = classify(400, json.dumps({"error": {"message": message}}), 0, ())
    assert outcome.kind == ("dropped" if is_bill else "lost")


def test_live_replies_keep_what_stands_beside_a_new_key(server):
    def choice(**message):
        return {"choices": [{"message": message, "finish_reason": "stop"}]}

    parts = [{"text": "At ", "tone": "dry"}, {"text": "six."}]
    gemini = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    assert live(server, gemini, "gemini").text == "At six."
    assert live(server, choice(type="message", tool_calls=[CALL])).tool_calls[0].name == "tide"
    custom = {"type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    assert live(server, choice(tool_calls=[custom])).tool_calls == (("sql", "select 1"),)
    refusal = {"content": [{"type": "hologram"}], "stop_reason": "refusal"}
    assert live(server, refusal, "anthropic").finish == "filtered"
    assert summary(live(server, {"content": "Please log in."})) == "lost"


def test_a_function_s_result_is_never_run_or_taken_for_an_empty_reply():
    started = []

    def chunks():
        started.append(True)
        yield {"role": "assistant", "content": "A"}

    @dataclass
    class Said:
        role: str
        content: object

    for result in chunks(), *(Said("assistant", odd) for odd in (object(), b"A", chunks())):
        RETURNED.append(result)
        assert isinstance(ask(FUNCTION), Failure)
    RETURNED.append(Said("assistant", "A"))
    assert (ask(FUNCTION).text, started) == ("A", [])


def test_a_prompt_file_s_chat_messages_and_batch_requests_are_sent_as_written():
    """Any change to them would make other prompts of them, without their stored replies."""
    call = CALL | {"function": {"name": "tide", "arguments": ""}}
    turns = [USER, {"role": "assistant", "content": "", "tool_calls": [call]}, USER]
    assert translate({"conversations": turns}) == {"messages": turns}
    text, tool = json.dumps([USER]), {"name": "tide", "description": None, "parameters": {}}
    body = {"input": text, "tools": [{"type": "function", **tool}], "output_format": "markdown"}
    assert translate({"custom_id": "r", "url": "/v1/responses", "body": body}) == {
        "id": "r",
        "messages": [{"role": "user", "content": text}],
        "tools": [tool],
    }


def test_the_example_of_an_unreadable_row_shows_no_key():
    with pytest.raises(LeftOut) as raised:
        logged({"input": {"key": "sk-proj-4bcdefghijklmnopqrstuvwx", "dialog": ["Hi"]}})
    assert '{"key": "…", "dialog": ["Hi"]}' in raised.value.problem


def test_tools_that_are_listed_by_name_keep_their_schemas():
    tools = {"a": {"inputSchema": SCHEMA}, "b": {"inputSchema": {"jsonSchema": SCHEMA}}}
    request = request_of({"prompt": "Q", "tools": tools})
    assert request.tools == [{"name": name, "parameters": SCHEMA} for name in "ab"]


@pytest.mark.parametrize(
    "reply",
    [
        '{"error": {"message": "boom", "type": "server_error"}}',
        [{"candidates": [{"content": {"parts": [{"text": "At"}]}}]}],
        '\ufeffdata: {"choices": [{"delta": {"content": "At"}}]}\n\n',
    ],
)
def test_an_error_as_text_or_a_stream_of_one_chunk_is_lost(reply):
    assert summary(posted({"id": "r", "prompt": "Q", "reply": reply}).outcome) == "lost"


def test_a_body_in_no_dialect_leaves_out_only_its_row():
    rows = [{"id": name, "prompt": "Q", "reply": "A"} for name in "ab"]
    rows.append({"id": "c", "request": {"dialog": ["Hi"]}, "reply": "A"})
    reasons = []
    assert len(read_posted(json.dumps(rows).encode(), ["reference"], time.time(), reasons)) == 2
    assert "row 3" in reasons[0] and "dialog" in reasons[0]
