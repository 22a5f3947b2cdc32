"""These tests replay the calls that a real LiteLLM proxy made to the callback for `CASES`."""

import asyncio
import json

import pytest

from monitor.sending import litellm_callback
from tests import ROOT
from tests.support.sending import TOKEN, Inbox, inbox_fixture  # noqa: F401

CALLS = ROOT / "tests/fixtures/litellm/calls.jsonl"
SECRET = "sk-made-up-0123456789"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
HIDE = {"x-litellm-enable-message-redaction": "true"}
CACHE = {"use-cache": True}
SYSTEM = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200}}]


def case(model, text, *rows, path="/v1/chat/completions", headers=None, **body):
    asked = {"input": text} if path.endswith(("responses", "embeddings")) else None
    asked = asked or {"messages": [{"role": "user", "content": text}]}
    return path, {"model": model, **asked, **body}, headers or {}, rows


def hello(side="reference", **fields):
    return {"side": side, "text": "Hello", "finish": "stop", **fields}


LOST = {"side": "candidate", "error": "InternalServerError 500"}
CALLED = {"side": "reference", "calls": [("weather", "{}")], "tools": [FUNCTION]}
SETTINGS = {"temperature": 0.2, "max_tokens": 9, "stop": ["x"]}
JSON_MODE = {"response_format": {"type": "json_object"}}
CASES = {
    "plain": case(
        "old",
        "hi",
        hello(unit="ann", generation=SETTINGS, **JSON_MODE),
        user="ann",
        **SETTINGS,
        **JSON_MODE,
    ),
    "streamed": case("new", "hi", hello("candidate", generation=None), stream=True),
    "tool": case(
        "old", "weather", CALLED | {"tool_choice": "required"}, tools=TOOLS, tool_choice="required"
    ),
    "streamed tool": case("old", "weather", CALLED, tools=TOOLS, stream=True),
    "failure": case("new", "fail", LOST),
    "retry": case("new", "flaky", LOST),
    "fallback": case("backed", "fail", LOST),
    "streamed fallback": case("backed", "fail", LOST, stream=True),
    "fallback in a stream": case("backed", "early", {"side": "candidate"}, stream=True),
    "broken stream": case("new", "break", {"side": "candidate"}, stream=True),
    "given up": case("old", "hang", {"error": "ClientDisconnected 499"}, stream=True),
    "twins": case("mirrored", "hi", hello("candidate"), hello()),
    "failed twin": case("mirrored", "fail", LOST, hello()),
    "cache filled": case("old", "again", hello(), cache=CACHE),
    "cache hit": case("old", "again", cache=CACHE),
    "redacted": case("new", "hi", headers=HIDE),
    "redacted failure": case("new", "fail", headers=HIDE),
    "image": case("old", IMAGE),
    "no side": case("unwatched", "hi"),
    "no model": case("absent", "hi"),
    "embedding": case("vectors", "hi", path="/v1/embeddings"),
    "anthropic": case(
        "old",
        "hi",
        hello(messages=SYSTEM, tools=[FUNCTION], generation={"max_tokens": 5}),
        path="/v1/messages",
        system="Be brief.",
        max_tokens=5,
        tools=[{"name": "weather", "input_schema": SCHEMA}],
    ),
    "anthropic fallback": case("backed", "fail", LOST, path="/v1/messages", max_tokens=5),
    "responses": case(
        "old",
        "hi",
        hello(messages=SYSTEM, tools=[FUNCTION], finish="completed"),
        path="/v1/responses",
        instructions="Be brief.",
        tools=[{"type": "function", **FUNCTION}, {"type": "web_search", "key": SECRET}],
    ),
}
ROWS = sum(len(case[-1]) for case in CASES.values())


def check(inbox, name):
    rows = sorted(
        (posted for posted in inbox.rows if posted["tags"] == [name]),
        key=lambda posted: posted["side"],
    )
    for row, wanted in zip(rows, CASES[name][-1], strict=True):
        outcome = inbox.posted[row["side"], row["id"]].outcome
        if wanted.keys() & {"text", "calls"}:
            row = row | {"text": outcome.text, "calls": list(outcome.tool_calls)}
        else:
            assert row["error"] and "reply" not in row
        assert {key: row.get(key) for key in wanted} == wanted
        assert (row["id"], row["at"]) == (rows[0]["id"], rows[0]["at"]) and row["messages"]
    assert len(inbox.rows) == len(b"\n".join(inbox.requests).splitlines()) == ROWS
    assert SECRET not in str(inbox.requests)


def replay(edit=lambda text: text):
    callback = litellm_callback.Callback()

    async def run():
        for hook, kwargs, others in map(json.loads, edit(CALLS.read_text()).splitlines()):
            await getattr(callback, hook)(kwargs=kwargs, **others)

    asyncio.run(run())
    assert all(sender.close(30) for sender in callback.senders.values())
    return callback


@pytest.fixture(scope="module")
def replayed():
    with Inbox() as inbox, pytest.MonkeyPatch.context() as patch:
        for name, value in {"URL": inbox.url, "TRAFFIC_TOKEN": TOKEN, "POLICY": "bot"}.items():
            patch.setenv(f"SHIFTWATCH_{name}", value)
        replay()
        yield inbox


@pytest.mark.parametrize("name", CASES)
def test_a_request_gives_its_rows(replayed, name):
    check(replayed, name)


def test_a_row_is_dated_by_its_requests_arrival(replayed):
    _, first, _ = json.loads(CALLS.read_text().splitlines()[0])
    assert replayed.rows[0]["at"] == first["proxy_server_request"]["arrival_time"]


def test_a_fallback_counts_as_a_failure_even_if_that_was_not_logged(inbox, monkeypatch):
    monkeypatch.setenv("SHIFTWATCH_POLICY", "bot")
    replay(
        lambda text: "\n".join(line for line in text.splitlines() if "_failure_event" not in line)
    )
    (row,) = (posted for posted in inbox.rows if posted["tags"] == ["fallback"])
    assert (row["side"], row["error"]) == ("candidate", "the first attempt failed")


def test_a_hidden_reply_is_no_reply(inbox, monkeypatch):
    monkeypatch.setenv("SHIFTWATCH_POLICY", "bot")
    replay(lambda text: text.replace('"Hello"', '"redacted-by-litellm"'))
    assert len(inbox.rows) == ROWS and "redacted" not in str(inbox.rows)


def test_a_deployment_can_name_its_policy(inbox, monkeypatch, caplog):
    monkeypatch.delenv("SHIFTWATCH_POLICY", raising=False)
    named = '"candidate", "shiftwatch_policy": "other"'
    assert list(replay(lambda text: text.replace('"candidate"', named)).senders) == ["other"]
    assert set(inbox.column("side")) == {"candidate"}
    assert caplog.text.count("set SHIFTWATCH_POLICY") == 1


def test_a_payload_of_another_shape_raises_nothing(inbox, monkeypatch, caplog):
    monkeypatch.setenv("SHIFTWATCH_POLICY", "bot")
    replay(lambda text: text.replace("standard_logging_object", "renamed"))
    assert not inbox.rows and "could not be read (KeyError)" in caplog.text
