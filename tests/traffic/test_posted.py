"""These tests cover rows of traffic as senders write them, and the policies that take them."""

import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.datasets.pairs import PairFile
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, Failure
from monitor.domain.traffic import TooLarge
from monitor.policy.loaded import load_policy
from monitor.traffic import posted
from monitor.traffic.fields import OTHER_NAMES
from monitor.traffic.posted import read_posted
from tests.support import DaemonThread, completion, dead_endpoint, write_policy
from tests.support.scripted import UNUSED
from tests.support.traffic import LENGTH, THUMBS, TRAFFIC, both, lines, row, rows, traffic_policy

NOW = 1_800_000_000.0
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def one(sides=SIDES, **fields):
    (found,) = read_posted(lines([row(**fields)]), sides, NOW)
    return found


def test_every_way_to_write_the_body_gives_the_same_rows():
    given = rows(3, reply="größer \u2028 😀")
    plain = [json.dumps(fields, ensure_ascii=False) for fields in given]
    bodies = [
        json.dumps(given),
        json.dumps(given, indent=2) + "\n",
        "\ufeff" + "\r\n\r\n".join(plain) + "\r\n",
        "\n".join(json.dumps(fields, indent=1) for fields in given),
    ]
    expected = read_posted(lines(given), SIDES, NOW)
    assert len(expected) == 3 and all(
        read_posted(b.encode(), SIDES, NOW) == expected for b in bodies
    )
    assert read_posted(b"", SIDES, NOW) == read_posted(b" [ ] ", SIDES, NOW) == []


@pytest.mark.parametrize(
    "at",
    [
        *(1_700_000_000 * 10**digits for digits in (0, 3, 6, 9)),
        *(
            "1700000000.0",
            "2023-11-14T22:13:20Z",
            "2023-11-14 22:13:20",
            "2023-11-14T23:13:20+01:00",
        ),
    ],
)
def test_times_in_any_usual_form(at):
    assert one(at=at).at == 1_700_000_000


def test_a_reply_is_text_a_message_or_a_providers_whole_answer():
    message = {"role": "assistant", "content": None, "tool_calls": [CALL], "refusal": None}
    assert one(reply=message).outcome.tool_calls == (("f", "{}"),)
    assert one(reply='{"role": "assistant"}').outcome.text == '{"role": "assistant"}'
    assert one(reply="<think>hm</think>Yes").outcome.text == "Yes"
    assert one(reply="").outcome.text == ""
    reply = one(reply=completion("a b", "length")).outcome
    assert (reply.text, reply.finish, reply.model) == ("a b", "length", "fake")
    assert (reply.prompt_tokens, reply.completion_tokens) == (10, 2)
    talk = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    found = one(prompt=None, reply=None, messages=talk)
    assert (found.prompt.text, found.outcome.text) == ("Q", "A")
    (tool,) = one(tools=[{"name": "f", "input_schema": {"type": "object"}}]).prompt.tools
    assert tool["function"] == {"name": "f", "parameters": {"type": "object"}}
    assert one(error={"message": "boom"}).outcome == Failure("lost", "reported", "boom")
    assert one(error=None, id=0, unit=7, trace_id="t", latency=2)[::5] == ("0", "7")
    assert [one(user_id=7, **more).unit for more in ({}, {"unit": None})] == ["7", None]
    assert one(user={"name": "x"}).unit is None
    assert one(["reference"], side=None).side == "reference"


QUESTION = {"role": "user", "content": "Q"}
REFUSAL = {"role": "assistant", "content": None, "refusal": "No."}


def response(status, part=None, **fields):
    content = [part or {"type": "output_text", "text": "A"}]
    output = [{"type": "message", "role": "assistant", "content": content}]
    return {"status": status, "output": output, **fields}


def anthropic(reason):
    return {"role": "assistant", "content": [{"type": "text", "text": "A"}], "stop_reason": reason}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"finish": "error"}, "lost"),
        ({"reply": {"utterance": "A"}}, "lost"),
        ({"reply": None, "scores": None, "output": {"utterance": "A"}}, "lost"),
        ({"reply": {"error": {"code": 429}}}, "lost"),
        ({"reply": {"error": {"code": "content_filter"}}}, "filtered"),
        ({"reply": completion("A", "length"), "finish": "stop"}, "length"),
        ({"finish": "Cancelled"}, "lost"),
        ({"reply": completion("A", "error")}, "lost"),
        ({"reply": response("failed")}, "lost"),
        ({"reply": response("in_progress")}, "lost"),
        ({"finish": "RECITATION"}, "filtered"),
        ({"reply": completion(None, refusal="No.")}, "filtered"),
        ({"reply": REFUSAL, "finish": "stop"}, "filtered"),
        ({"prompt": None, "reply": None, "messages": [QUESTION, REFUSAL]}, "filtered"),
        ({"reply": response("completed", {"type": "refusal", "refusal": "No."})}, "filtered"),
        ({"reply": anthropic("refusal")}, "filtered"),
        ({"reply": response("incomplete", incomplete_details={"reason": "max_tokens"})}, "length"),
        ({"reply": anthropic("max_tokens")}, "length"),
        ({"reply": completion("A"), "finish": "length"}, "length"),
        ({"finish": "context_length"}, "context_length"),
        ({"reply": response("completed")}, "stop"),
        ({"reply": completion("A", "STOP")}, "stop"),
        *(({"finish": name}, "stop") for name in ("STOP", "completed", "tool_call", "end_turn")),
        ({"finish": "Odd"}, "Odd"),
        ({"finish": 7}, "7"),
        ({"reply": "A"}, "missing"),
        ({"reply": completion("A", None, tool_calls=[{"name": "f", "args": {}}])}, "missing"),
        ({"reply": {"output": {"message": {"role": "assistant", "content": "A"}}}}, "missing"),
    ],
)
def test_a_posted_reply_is_classified_as_a_live_one_is(fields, expected):
    outcome = one(**fields).outcome
    if isinstance(outcome, Failure):
        assert outcome.kind == expected
    else:
        assert (outcome.unknown_finish or outcome.finish) == expected


def test_a_tool_call_that_the_server_could_not_parse_is_a_broken_call():
    for fields in (
        {"finish": "MALFORMED_FUNCTION_CALL"},
        {"reply": completion("", "tool_use_failed")},
    ):
        assert one(**fields).outcome.tool_calls == (("", ""),)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"id": ""}, "has no `id`"),
        ({"id": ["x"]}, "id must be text"),
        ({"side": None}, '"side": "reference"'),
        ({"side": ["reference"]}, '"side": "reference"'),
        ({"at": "yesterday"}, "at is no time"),
        ({"at": True}, "at is no time"),
        ({"at": NOW + 7200}, "120 minutes in the future"),
        ({"reply": None, "scores": None}, "has no `reply`, `error` or `scores`"),
        ({"scores": {"thumbs": "up"}}, "'thumbs' is no number"),
        ({"scores": {"thumbs": float("nan")}}, "null if it is missing"),
        ({"scores": {"thumbs": 10**400}}, "is no number"),
        ({"scores": [1]}, "scores must name"),
        ({"messages": [{"role": "user", "content": "Q"}]}, "both prompt and messages"),
        ({"generation": {"temprature": 1}}, "did you mean 'temperature'"),
        ({"tags": list(range(33))}, "up to 32 tags"),
        ({"tags": {"a": "b"}}, "tags must be a list"),
        ({"units": "u"}, "did you mean 'unit'"),
    ],
)
def test_a_bad_row_is_named_with_its_place_and_the_fix(fields, words):
    with pytest.raises(InputError, match=r"^row 2 \(line 3\): ") as caught:
        read_posted(lines([row()]) + b"\n\n" + lines([row() | fields]), SIDES, NOW)
    assert words in str(caught.value) and "columns" not in str(caught.value)


ODD = {"prompt": None, "messages": [{"speaker": "ann", "said": "Q"}]}
SOUND = {"prompt": None, "messages": [QUESTION | {"content": ["Q", {"type": "hologram"}]}]}


def test_a_request_that_cannot_be_read_is_left_out_unless_most_are(database, tmp_path):
    with DaemonThread(database, traffic_policy(tmp_path, "canary"), token="t") as daemon:

        def post(*posted_rows):
            url, headers = (
                f"{daemon.url}/api/v1/policies/bot/traffic",
                {"authorization": "Bearer t"},
            )
            return httpx.post(url, content=lines(posted_rows), headers=headers)

        receipt = post(row(), row(**ODD), row(**SOUND)).json()
        assert (receipt["accepted"], receipt["left_out"]) == (2, 1)
        assert receipt["reason"].startswith("row 2: the request is in no known format")
        refused = post(row(), row(**ODD), row(**ODD))
        assert refused.status_code == 400 and "row 2: the request is in no" in refused.text
        assert post(row(**ODD, error="refused")).json()["left_out"] == 1


@pytest.mark.parametrize("fields", [SOUND, {"previous_response_id": "r"}])
def test_a_request_that_cannot_be_sent_whole_is_not_shadowed(fields):
    assert one(**fields).prompt.text.startswith("Q")
    with pytest.raises(InputError, match="so the candidate cannot be asked"):
        one(["reference"], **fields)


@pytest.mark.parametrize("fields", [{"side": "candidate"}, {"prompt": None}, {"reply": None}])
def test_shadow_needs_the_references_request_and_reply(fields):
    with pytest.raises(InputError, match=r"only the reference|since the candidate is asked"):
        one(["reference"], **fields)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lines(rows(2))[:-9], "row 2: is not JSON"),
        (json.dumps(rows(2)).encode()[:-1], "row 2: is followed by neither"),
        (b'{"id": "\xe9"}', "line 1: is not UTF-8"),
        (b"[" * 100_000, "row 1: is nested"),
        (b'{"id": ' + b"9" * 5000 + b"}", "too many digits"),
        (b'"text"', "row 1: is not an object"),
    ],
    ids=range(6),
)
def test_a_bad_body(body, words):
    with pytest.raises(InputError, match=words):
        read_posted(body, SIDES, NOW)


def test_the_limits_hold_wherever_a_row_lies(monkeypatch):
    monkeypatch.setattr(posted, "MAX_ROW_BYTES", 300)
    monkeypatch.setattr(posted, "MAX_ROWS", 50)
    fine = [row(reply="x" * size) for size in range(0, 200, 4)]
    assert len(read_posted(lines(fine), SIDES, NOW)) == 50
    for reply in ("x" * 300, "x" * 3000, "é" * 150, [1] * 900):
        large = json.dumps(row(reply=reply), ensure_ascii=False).encode()
        with pytest.raises(TooLarge, match=r"row 8: .* with an `error`"):
            read_posted(b"\n".join([lines(fine[:7]), large, lines(fine)]), SIDES, NOW)
    with pytest.raises(TooLarge, match="row 51: a request takes 50 rows"):
        read_posted(lines([*fine, row()]), SIDES, NOW)


KEYS = st.sampled_from(
    ["role", "content", "type", "choices", "message", "tool_calls", "function", "name", "text"]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
LEAVES |= st.sampled_from(["user", "assistant", "tool", "function", "\ud800", "\0"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)
)


@pytest.mark.parametrize(
    "field", sorted({*OTHER_NAMES, "input", "output", "time", "user", "metadata", "stop"})
)
@given(value=VALUES)
def test_any_value_is_read_or_refused(field, value):
    try:
        assert one(**{"prompt": None, "scores": {}} | {field: value}).id
    except InputError as error:
        assert str(error).startswith("row 1: ")


JUDGED = {"scorer": "preference", "epsilon": 0.1, "endpoint": UNUSED}
BY_TAG = THUMBS | {"by": "tag", "group_epsilon": 0.1}


@pytest.mark.parametrize(
    ("mode", "keys", "words"),
    [
        ("canary", {"reference": {"api": "history"}}, "reference: traffic needs a lag"),
        ("canary", {"reference": UNUSED}, "only with other traffic"),
        ("canary", {"prompts": "builtin:starter"}, "prompts: traffic brings its own"),
        ("canary", {"traffic": {"pair_by": None}}, "traffic.pair_by: is required"),
        ("shadow", {"traffic": {"pair_by": "id"}}, "traffic.pair_by: is about two sides"),
        ("canary", {"schedule": {"every": "1m", "follow_up": 9}}, "has no follow-ups"),
        ("canary", {"retention": {"age": "1m"}}, "expire before they settle"),
        ("canary", {"behaviors": [BY_TAG]}, "known in advance"),
        ("canary", {"behaviors": [BY_TAG | {"groups": [{}]}]}, "groups: must list"),
        ("canary", {"traffic": {"groups": ["a"]}}, "needs a behavior with `by: tag`"),
        ("canary", {"behaviors": [JUDGED]}, "a canary has none; use `judge`"),
        ("canary", {"behaviors": [LENGTH | {"scorer": "match"}]}, "needs a right answer"),
        ("mirrored", {"behaviors": [LENGTH | {"scorer": "latency"}]}, "use `provided`"),
        ("mirrored", {"behaviors": [LENGTH | {"scorer": "logprobs"}]}, "no log-probabilities"),
        ("shadow", {"behaviors": [THUMBS]}, "a model's API gives none"),
        *(
            ("shadow", {"behaviors": [LENGTH | {"scorer": name}]}, "same model fires; use `pref")
            for name in ("same_call", "similarity", "tool_name", "match", "bleu")
        ),
    ],
)
def test_a_policy_that_would_mislead_is_refused(tmp_path, mode, keys, words):
    with pytest.raises(InputError) as caught:
        load_policy(traffic_policy(tmp_path, mode, **keys))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "keys",
    [{"traffic": {}}, {"behaviors": [THUMBS]}, {"behaviors": [BY_TAG | LENGTH | {"groups": "a"}]}],
)
def test_traffics_keys_are_refused_without_traffic(tmp_path, keys):
    with pytest.raises(InputError, match="traffic"):
        load_policy(write_policy(tmp_path, UNUSED, UNUSED, **keys))


def test_rounds_are_large_only_where_they_cost_nothing(tmp_path):
    def pairs(mode, behavior):
        return load_policy(traffic_policy(tmp_path, mode, [behavior])).policy.schedule.pairs

    assert (pairs("mirrored", THUMBS), pairs("mirrored", JUDGED)) == (1000, 32)
    assert pairs("shadow", LENGTH) == 32


def test_check_tells_what_a_policy_takes_and_tries_its_endpoints(cli, server, tmp_path):
    behaviors = [JUDGED | {"endpoint": dead_endpoint()}]
    path = traffic_policy(tmp_path, "shadow", behaviors, candidate=server().endpoint())
    said = cli("check", path)
    assert said.status == 0 and "shadow traffic" in said.out and "users' requests" in said.out
    probe = cli("check", path, "--probe", "--json").json["policies"][0]["probe"]
    assert probe["candidate"]["model"] == "fake" and probe["judge of preference"]["error"]
    assert "fake in" in cli("check", path, "--probe").out
    keys = {"groups": ["a"], "settle": 0, "otlp": {"side": "arm"}}
    said = cli("check", traffic_policy(tmp_path, "canary", [BY_TAG], traffic=keys), "--probe").out
    assert "/v1/traces" in said and "add thumbs to traffic.otlp.scores" in said
    assert "OpenLLMetry sends no span" in said
    assert "1 group: a" in said and "in 10,000 pairs" in said and "settle: is short" in said


@pytest.mark.parametrize(
    "command",
    [
        ["gate", "--max-pairs", "99"],
        ["record"],
        ["record", "--logged", "log.jsonl"],
        ["calibrate"],
        ["explain", "--prompt", "hi"],
        ["identify", "--known", "known.yaml"],
    ],
)
def test_commands_that_must_ask_say_why_they_cannot(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    said = cli(command[0], traffic_policy(tmp_path, "canary"), *command[1:])
    assert said.status == 2 and ("traffic" in said.err or "two live endpoints" in said.err)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_incident_is_reported_and_its_export_replays(cli, fed, tmp_path, suffix):
    feed = fed("canary", [BY_TAG | {"groups": ["a"]}, {"scorer": "foreign_script", "epsilon": 0.1}])
    russian = {"prompt": "привет", "reply": "=привет", "tags": ["a"]}
    feed.post(both(30) + rows(70, tags=["a"]) + rows(70, "candidate", 0, **russian))
    feed.rounds()
    state, out, page = (
        ("--state", tmp_path / "state"),
        tmp_path / f"x.{suffix}",
        tmp_path / "r.html",
    )
    assert "Rows of the candidate: 100 received, 100 used" in cli("status", "bot", *state).out
    assert cli("report", "bot", "--html", page, *state).status in (0, 1)
    assert "привет" in page.read_text()
    cli("export", "bot", "--out", out, *state)
    provided = ("--scorer", "provided", "--option", "score=thumbs")
    for scorer, status in ((provided, 1), (("--scorer", "foreign_script"), 0)):
        said = cli("replay", out, *scorer, "--epsilon", 0.1, "--json")
        assert (said.status == 1) == bool(status) and said.json["pairs"] == 100
    out.unlink()
    cli("export", "bot", "--behavior", "thumbs", "--out", out, *state)
    shared = [p for p in feed.pairs() if not p.drawn_from and all(q.tags for q in p.prompts)]
    assert sum(bool(pair.prompt.tags) for _, pair in PairFile(out).replies()) == len(shared) < 70
    out.unlink()
    cli("export", "bot", "--behavior", "thumbs", "--group", "a", "--out", out, *state)
    assert cli("replay", out, "--json").json["pairs"] == 70


def test_traffic_is_no_side_of_a_judge(tmp_path):
    with pytest.raises(InputError, match=r"endpoint\.api: is unknown"):
        load_policy(traffic_policy(tmp_path, "mirrored", [JUDGED | {"endpoint": TRAFFIC}]))


@pytest.mark.models
def test_the_demo_goes_from_the_first_row_to_the_alert(cli):
    said = cli("demo", "--traffic", "--json")
    assert said.status == 0 and '"id": "request-0"' in said.err
    assert said.json["pairs"] > said.json["swapped_at"]
    assert "candidate_prompt" in said.json["alerts"][0]["examples"][0]
