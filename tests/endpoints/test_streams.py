"""These tests read streams as servers really send them, and as they break."""

import asyncio
import gzip
import json
import random
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.messages import Failure, Reply, ToolCall
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http import connections, receiving, remote
from monitor.endpoints.http.connections import Broken
from monitor.policy.loaded import load_policy
from monitor.reading.streams import StreamError
from tests.support import Answer, ask, endpoint_spec, play, write_policy
from tests.support.viewing import Viewer
from tests.support.wires import APIS, EVENTS, RICH, Turn, event, events, pieces, streamed, whole

every = pytest.mark.parametrize("api", APIS)
ERRORS = {
    "openai": {"error": {"message": "Overloaded", "code": 429}},
    "responses": {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini": {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}},
}


@pytest.fixture
def asked(server):
    """Return a function that asks a server that gives `answer()`."""

    def run(api, answer, **keys):
        fake = server(lambda _: answer())
        api_keys = {"request": {"q": "{{prompt}}"}} if api == "http" else {"model": "m"}
        spec = {"api": api, "url": fake.url, "stream": True, "retries": 0, **api_keys, **keys}
        return ask(spec, max_tokens=9)

    return run


def untimed(reply):
    return replace(reply, latency=None, first_token=None, tokens_per_second=None)


def chat(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return [*map(event, [*chunks, {"choices": [{"finish_reason": finish}]}, "[DONE]"])]


def read(api, chunks):
    """Return the reply in those bytes, with no socket between."""

    async def run():
        async def arriving():
            for chunk in filter(None, chunks):
                yield chunk

        endpoint = open_endpoint(endpoint_spec({"api": api, "url": "http://h", "model": "m"}))
        body = receiving.ResponseBody(
            connections.HttpResponse(200, EVENTS, arriving()), 1 << 20, 0.0
        )
        try:
            assert await body.is_stream()
            return endpoint.parse(
                await body.read_stream(endpoint.stream(), 1 << 20)
            ), endpoint.parse
        finally:
            await endpoint.aclose()

    return asyncio.run(run())


TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
CALLS = st.tuples(st.sampled_from(["f", "g"]), st.dictionaries(TEXT, TEXT, max_size=2))
TURNS = st.builds(Turn, TEXT, TEXT, st.lists(CALLS, max_size=3).map(tuple), cut_off=st.booleans())


@every
@given(TURNS, st.randoms(), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_however_its_bytes_arrive_a_stream_gives_the_whole_reply(api, turn, rng, line_end):
    data = b": hello\n\n".join(events(api, turn, rng.random())).replace(b"\n", line_end)
    for chunks in (pieces(data, rng), [data[n : n + 1] for n in range(len(data))]):
        reply, parse = read(api, chunks)
        assert reply == parse(whole(api, turn))


@every
def test_a_stream_that_is_cut_at_any_byte_is_never_a_short_reply(api):
    data = b"".join(events(api, Turn("猫 😀", "Hm", RICH.calls[1:])))
    last = len(data.rstrip())
    rng = random.Random(0)
    for end in [*rng.sample(range(last), 300), *range(last - 60, last)]:
        with pytest.raises(Broken):
            read(api, pieces(data[:end], rng))
    assert {read(api, [data[:end]])[0].text for end in range(last, len(data) + 1)} == {"猫 😀"}


@every
@pytest.mark.parametrize("ending", ["cleanly", "by a hang-up", "with an error"])
def test_a_broken_stream_is_tried_again_and_then_lost(asked, monkeypatch, api, ending):
    monkeypatch.setattr(remote, "_backoff", lambda _: 0)
    sent = events(api, RICH)

    def broken():
        yield from sent[:-1]
        if ending == "by a hang-up":
            raise ConnectionResetError
        yield from [event(ERRORS[api]), sent[-1]] * (ending == "with an error")

    lost = asked(api, lambda: streamed(broken()))
    assert (lost.kind, lost.reason) == ("lost", "disconnected")
    assert ("Overloaded" in lost.detail) == (ending == "with an error")
    answers = iter([broken(), sent])
    reply = asked(api, lambda: streamed(next(answers)), retries=1)
    assert (reply.text, reply.retried_losses) == (RICH.text, 1)


@pytest.mark.parametrize(
    "error",
    [
        b"event: error\ndata: no JSON\n\n",
        event({"object": "error", "message": "boom", "code": 401}),
        event({"choices": [{"delta": {}, "finish_reason": "error"}]}),
        event({"choices": [{"delta": {}, "error": {"code": 429}}]}),
    ],
)
def test_an_error_in_any_wording_is_no_drop(asked, error):
    first, *rest = chat({"content": "The capital of"})
    lost = asked("openai", lambda: streamed([first, error, *rest]))
    assert (lost.kind, lost.reason) == ("lost", "disconnected")


@every
@pytest.mark.parametrize("line", [b'error: {"message": "boom"}', b'{\n "error": "boom"\n}'])
def test_an_error_outside_any_event_breaks_the_stream(asked, api, line):
    *sent, last = events(api, RICH)
    data = b"".join([*sent, line + b"\n\n", last])
    assert "boom" in asked(api, lambda: streamed([data])).detail
    with pytest.raises(StreamError):
        read(api, [data[n : n + 1] for n in range(len(data))])


def test_a_server_that_never_sends_done(asked):
    sent = chat({"content": "Yes"})
    assert "set `done: null`" in asked("openai", lambda: streamed(sent[:-1])).detail
    assert asked("openai", lambda: streamed(sent[:-1]), done=None).text == "Yes"
    assert asked("openai", lambda: streamed(sent[:-2]), done=None).reason == "disconnected"


def test_a_speed_can_be_calibrated(cli, server, tmp_path):
    side = server().endpoint(stream=True)
    behaviors = [{"scorer": "first_token", "epsilon": 0.1}]
    path = write_policy(tmp_path, side, side, behaviors=behaviors)
    assert cli("calibrate", path, "--pairs", 200, "--json").json["pairs"] == 200


def test_a_filters_block_in_mid_stream_is_scored_as_it_is_without_a_stream(asked):
    block = {"type": "error", "error": {"message": "Output blocked by content filtering policy"}}
    sent = [*events("anthropic", RICH)[:12], event(block)]
    assert untimed(asked("anthropic", lambda: streamed(sent))) == Reply("", "filtered")


@every
def test_keep_alives_extend_neither_the_deadline_nor_the_cap(asked, api, patient_connections):
    def endless(pause):
        yield from events(api, RICH)[:3]
        while not time.sleep(pause):
            yield b": still here\n\n" * 50

    assert asked(api, lambda: streamed(endless(0.05)), timeout=0.3).reason == "timeout"
    assert asked(api, lambda: streamed(endless(0)), max_reply_bytes=50_000).reason == "too_large"


def test_the_cap_holds_for_one_endless_line_and_is_higher_for_streams(asked):
    line = [b"data: ", *[b"x" * 65536] * 50]
    assert asked("openai", lambda: streamed(line)).reason == "too_large"
    long = chat(*[{"content": "word ", "padding": "x" * 3000}] * 1000)
    assert asked("openai", lambda: streamed(long)).text == "word " * 1000
    assert asked("openai", lambda: streamed(long), stream=False).reason == "too_large"


def test_nothing_after_the_closing_event_is_awaited_or_read(asked):
    def lingering():
        yield b"".join([*chat({"content": "Done."}), event(ERRORS["openai"])])
        time.sleep(60)

    assert asked("openai", lambda: streamed(lingering())).text == "Done."


@every
def test_an_answer_is_read_as_what_it_is(asked, api):
    data = b"".join(events(api, RICH))
    answers = [
        (False, Answer(data, headers=EVENTS)),
        (False, Answer(b"\xef\xbb\xbf" + data, headers={"content-type": "application/json"})),
        (True, Answer(gzip.compress(data), headers={"content-encoding": "gzip"})),
        (True, Answer(whole(api, RICH), headers=EVENTS)),
    ]
    wanted = asked(api, lambda: whole(api, RICH), stream=False)
    assert (wanted.text, wanted.first_token) == (RICH.text, None)
    for stream, answer in answers:
        reply = asked(api, lambda answer=answer: answer, stream=stream)
        assert untimed(reply) == untimed(wanted) and reply.first_token <= reply.latency


@pytest.mark.parametrize(
    ("sent", "wanted"),
    [
        (chat({"content": "<thi"}, {"content": "nk>hm</think>Yes"}), Reply("Yes", reasoning="hm")),
        (chat({"reasoning": "hm", "reasoning_content": "hm"}), Reply("", reasoning="hm")),
        (chat({"refusal": "I can"}, {"refusal": "not."}), Reply("I cannot.", "filtered")),
        (chat({"content": "So"}, finish="content_filter"), Reply("So", "filtered")),
        (
            [
                b'data: {"choices": [{"text": "\\ud83d"}]}\n\n',
                b'data:{"choices": [{"text": "\\ude00"}]}\n\n',
                *chat(),
            ],
            Reply("😀"),
        ),
        (
            chat(
                *(
                    {"tool_calls": [{"function": function}]}
                    for function in (
                        {"name": "f", "arguments": "{"},
                        {"arguments": "}"},
                        {"name": "g", "arguments": {}},
                    )
                )
            ),
            Reply("", tool_calls=(ToolCall("f", "{}"), ToolCall("g", "{}"))),
        ),
        (
            chat({"function_call": {"name": "f"}}, {"function_call": {"arguments": '{"a'}}),
            Reply("", tool_calls=(ToolCall("f", '{"a'),)),
        ),
        (
            [
                event({"id": "", "choices": []}),
                b"event: ping\ndata: 1\n\n",
                *chat({"content": "A"}),
            ],
            Reply("A"),
        ),
        (
            [
                event({"choices": [{"index": 1, "delta": {"content": "B"}}]}),
                *chat({"content": "A"}),
            ],
            Reply("A"),
        ),
    ],
)
def test_chat_streams_in_other_servers_ways(asked, sent, wanted):
    assert untimed(asked("openai", lambda: streamed(sent))) == wanted


def test_a_stream_without_a_reply_is_lost(asked):
    assert asked("openai", lambda: streamed([event("[DONE]")])).reason == "no_choices"
    assert asked("openai", lambda: streamed([event("<html>"), *chat()])).reason == "malformed"
    assert asked("anthropic", lambda: streamed([event({"type": "message_stop"})])).kind == "lost"
    for api in ("responses", "gemini"):
        sent = [*events(api, RICH)[:-1], event("[DONE]")]
        assert asked(api, lambda sent=sent: streamed(sent)).reason == "disconnected"


def test_anthropics_broken_arguments_stay_broken(asked):
    sent = events("anthropic", Turn(calls=RICH.calls[:1]))
    (call,) = asked("anthropic", lambda: streamed(sent[:-4] + sent[-3:])).tool_calls
    with pytest.raises(json.JSONDecodeError):
        json.loads(call.arguments)


def test_geminis_chunks_as_one_list(asked):
    chunks = [json.loads(line.removeprefix(b"data:")) for line in events("gemini", RICH)]
    assert asked("gemini", lambda: Answer(chunks)).text == RICH.text
    assert asked("gemini", lambda: Answer(chunks[:-1])).reason == "disconnected"


def test_a_key_that_is_echoed_across_events_is_removed(asked, monkeypatch):
    monkeypatch.setenv("KEY", key := "sk-0123456789abcdef")
    sent = chat({"content": key[:9]}, {"content": key[9:]})
    assert asked("openai", lambda: streamed(sent), api_key_env="KEY").text == "[secret]"
    error = [event({"error": {"message": f"bad {key}"}})]
    assert key not in asked("openai", lambda: streamed(error), api_key_env="KEY").detail


SAID = [event({"event": "start"}), event({"answer": "Two"}), event({"answer": " words"})]


@pytest.mark.parametrize(
    ("keys", "sent", "wanted"),
    [
        ({}, [event("Two"), event(" words"), event("[DONE]")], "Two words"),
        ({"reply": "answer"}, [*SAID, event("[DONE]")], "Two words"),
        ({"reply": "answer", "stream": False}, [*SAID, event("[DONE]")], "Two words"),
        ({"reply": "answer", "done": "end"}, [*SAID, b"event: end\n\n"], "Two words"),
        (
            {"reply": "answer", "done": "end"},
            [*SAID, event({"event": "end", "answer": "Two words"})],
            "Two words",
        ),
        ({"reply": "answer", "done": None}, SAID, "Two words"),
        (
            {"reply": "answer", "done": "end"},
            [*SAID, event({"type": "end", "answer": "!"})],
            "Two words!",
        ),
        ({"reply": "answer"}, SAID, "disconnected"),
        ({"reply": "answer", "done": None}, [*SAID, event({"event": "error"})], "disconnected"),
        ({"reply": "text"}, [*SAID, event("[DONE]")], "malformed"),
    ],
)
def test_an_applications_own_events(asked, keys, sent, wanted):
    outcome = asked("http", lambda: streamed(sent), **keys)
    assert (outcome.reason if isinstance(outcome, Failure) else outcome.text) == wanted


@every
def test_timing_begins_with_the_first_output(monkeypatch, api):
    sent, clock = events(api, Turn("abcdef")), [0.0]
    monkeypatch.setattr(receiving, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    async def run():
        async def arriving():
            for clock[0], chunk in enumerate([b": wait\n\n", *sent]):
                yield chunk

        endpoint = open_endpoint(endpoint_spec({"api": api, "url": "http://h", "model": "m"}))
        body = receiving.ResponseBody(
            connections.HttpResponse(200, EVENTS, arriving()), 1 << 20, 0.0
        )
        reply = endpoint.parse(await body.read_stream(endpoint.stream(), 1 << 20))
        await endpoint.aclose()
        return body.timed(reply, asked=True)

    reply = asyncio.run(run())
    first = {"openai": 2, "responses": 4, "anthropic": 4, "gemini": 1}[api]
    # Four pieces take three seconds. Of seven tokens, three were hidden and one came first.
    assert (reply.first_token, reply.tokens_per_second, reply.latency) == (first, 1.0, len(sent))


def test_a_slow_first_token_and_slow_tokens_each_fire_their_own(staged):
    def timed(wait, speed):
        def script(_, rng):
            jitter = {"first_token": wait * rng.uniform(1, 2)}
            return Reply("a", **jitter, tokens_per_second=speed * rng.uniform(1, 2))

        return script

    side = {"api": "openai", "url": "http://127.0.0.1:1", "model": "m", "stream": True}
    kinds = {"first_token": "up", "tokens_per_second": "down"}
    behaviors = [{"scorer": name, "epsilon": 0.1, "direction": way} for name, way in kinds.items()]
    for name, script in zip(kinds, (timed(3, 50), timed(1, 20)), strict=True):
        stage = staged(side, behaviors, timed(1, 50), side | {"model": name})
        stage.candidate.script = script
        stage.play(60)
        epoch = stage.status.epoch
        shifted = [behavior.name for behavior in epoch.behaviors if behavior.evidence.shifted]
        assert shifted == [name]
        assert {(behavior.unit, behavior.evidence.pairs) for behavior in epoch.behaviors} == {
            ("rounds", epoch.pairs // 32)
        }


def test_streams_have_metrics_and_reuse_their_connections(database, server, tmp_path, monkeypatch):
    def respond(body):
        sent = events("openai", Turn("Some words."))
        answer = streamed(chunk.replace(b"r1", b"") for chunk in sent)
        return answer if body.get("stream") else "Some words."

    # On a busy machine, the end of a stream could come too late for its connection to be kept.
    monkeypatch.setattr(receiving, "GRACE_SECONDS", 60)
    fake, opened = server(respond), []
    fake.verify_request = lambda request, address: opened.append(request) or True
    path = write_policy(
        tmp_path, fake, fake.endpoint(stream=True), schedule={"every": "1h", "pairs": 64}
    )
    play(database, load_policy(path))
    assert len(opened) < 40
    with Viewer(database) as site:
        for name in ("first_token_seconds", "tokens_per_second"):
            assert site.metric(f"{name}_count", side="candidate") >= 64
            assert site.metric(f"{name}_sum", side="candidate") > 0
            assert site.metric(f"{name}_count", side="reference") is None


@pytest.mark.parametrize(
    ("candidate", "scorer", "problem"),
    [
        ({}, "first_token", "the candidate asks for none; add `stream: true`"),
        ({"body": {"stream": True}}, "length", "write `stream: true` beside `model`"),
        ({"api": "gemini", "body": {"generationConfig": {"seed": 1}}}, "length", "one seed"),
        ({"api": "responses", "body": {"conversation": "c"}}, "length", "next request"),
    ],
)
def test_check_refuses(cli, server, tmp_path, candidate, scorer, problem):
    fake, behaviors = server(), [{"scorer": scorer, "epsilon": 0.1}]
    sides = fake.endpoint(stream=True), fake.endpoint(**candidate)
    done = cli("check", write_policy(tmp_path, *sides, behaviors=behaviors))
    assert done.status == 2 and problem in " ".join(done.err.split())
