"""These tests post episodes as rows and as traces, add scores later, and link examples back."""

import json
import time

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from monitor import Sender
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES
from monitor.scorers.episodes import Looped
from monitor.store import schema
from monitor.traffic.spans import episodes
from monitor.traffic.spans.wire import JSON, PROTOBUF
from tests.support.episodes import episode, trace
from tests.support.spans import as_json, as_protobuf, chat, pairs, queued, span
from tests.support.traffic import THUMBS, row, twins
from tests.support.viewing import TOKEN, Viewer

ASKED = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Help"}]
RUN = episode("find", ("id", "pay!"))
STEPS = [{"scorer": "steps", "of": "mean", "range": [0, 50]}, {"scorer": "looped"}, THUMBS]
EVALUATION = (
    "gen_ai.evaluation.result",
    {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": 0.0},
)


@pytest.fixture
def agents(fed, database):
    """Return a function that makes a feed of episodes on today's clock, with HTTP routes."""
    with Viewer(database) as site:

        def make(behaviors=STEPS, privacy=None, mode="mirrored", **traffic):
            otlp = {"side": "arm", "id": "task", "tags": "plan", "scores": {"thumbs": "stars"}}
            feed = fed(
                mode,
                behaviors,
                traffic={"rows": "episodes", "otlp": otlp, **traffic},
                privacy=privacy or {},
            )
            site.policies, feed.now, feed.site = [feed.loaded], time.time(), site

            def export(spans, encode=as_json, status=200):
                kind = {"content-type": JSON if encode is as_json else PROTOBUF}
                answer = site.client.post("/v1/traces", content=encode(spans), headers=kind)
                assert answer.status_code == status, answer.text

            feed.export = export
            return feed

        yield make


def summary(reply):
    errors = [one.get("is_error", False) for one in reply.messages if one["role"] == "tool"]
    return (
        reply.text,
        reply.tools,
        errors,
        sum(one["role"] == "assistant" for one in reply.messages),
    )


EXPECTED = "Done.", ("find", "id", "pay"), [False, False, True], 3


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": ASKED + RUN, "scores": {"reward": 1}},
        {"messages": [*ASKED, *RUN, {"role": "user", "content": "Bye"}], "reward": 1},
        {"messages": ASKED + RUN[:-1], "reply": "Done.", "reward": "true"},
        {"messages": ASKED, "reply": RUN, "reward": 1.0},
        {"system": "Be kind.", "prompt": "Help", "reply": ASKED + RUN, "reward": 1},
    ],
)
def test_a_posted_episode_begins_at_its_first_assistants_turn(agents, database, fields):
    agents().post([{"id": "r", "side": "candidate", "usage": {"completion_tokens": 9}, **fields}])
    ((_, prompt, reply),) = queued(database)
    assert list(prompt.messages) == ASKED and summary(reply) == EXPECTED
    assert (reply.provided, reply.completion_tokens) == ({"reward": 1}, 9)


def test_a_sender_posts_a_large_episode_and_one_that_reaches_its_step_limit(agents, database):
    sender = Sender("bot", agents().site.url, TOKEN)
    with sender.request(side="candidate", messages=ASKED) as posted:
        posted["messages"] += [one | {"content": "x" * 10**6} for one in RUN[:-1]] + RUN[-1:]
    with pytest.raises(RecursionError), sender.request(side="reference", messages=ASKED):
        raise RecursionError
    assert sender.close() and not sender.counts["as_errors"]
    large, endless = (outcome for *_, outcome in queued(database))
    assert summary(large) == EXPECTED and endless.reason == "unfinished"


@pytest.mark.both_stores
@pytest.mark.parametrize("encode", [as_json, as_protobuf])
def test_a_trace_is_one_row_however_its_spans_come(agents, database, encode):
    *children, root = trace(RUN, {"arm": "candidate", "task": "t1", "plan": "pro", "stars": 1})
    feed = agents()
    feed.export(children[::-2], encode)
    feed = agents()  # The daemon restarts.
    feed.export(children, encode)
    assert not queued(database)
    feed.export([root, span({"http.route": "/health"})], encode)
    feed.export(children[:2], encode)
    ((header, prompt, reply),) = queued(database)
    assert (SIDES[header.side], prompt.id, prompt.tags, prompt.text) == (
        "candidate",
        "t1",
        ("pro",),
        "Help",
    )
    assert summary(reply) == EXPECTED and (reply.prompt_tokens, reply.provided) == (
        30,
        {"thumbs": 1},
    )
    feed.rounds(8)
    assert feed.count("received") == 1


def test_a_root_may_come_first_and_spans_need_no_text(agents, database):
    *children, root = trace(RUN, {"arm": "reference", "task": "t1"}, text=False)
    (feed := agents()).export([root])
    feed.export(children)
    ((*_, reply),) = queued(database)
    assert reply.textless and summary(reply)[1:] == EXPECTED[1:]


@pytest.mark.parametrize("side_is_known", [True, False])
def test_a_trace_without_a_root_is_lost_and_never_ended(agents, side_is_known):
    feed = agents()
    feed.export(
        trace(RUN, {"arm": "reference", "task": "t0"})
        + trace(RUN, {"arm": "candidate", "task": "t0"})
    )
    feed.rounds(2)
    children = trace(RUN, {})[:-1]
    for one in children * side_is_known:
        one["attributes"] += pairs({"arm": "candidate"})
    feed.export(children)
    feed.rounds(3)
    last = feed.pairs()[-1]
    assert last.candidate.kind == "lost"
    assert (
        last.scores["looped"]
        == last.scores["steps_beyond_range"]
        == (None, 1 if side_is_known else None)
    )


def test_a_frameworks_step_limit_on_a_span_ends_the_episode(agents):
    *children, root = trace(RUN[:-1], {"arm": "candidate", "task": "t1"})
    status = {"code": 2, "message": "Max turns exceeded"}
    inner = span(
        {"openinference.span.kind": "AGENT"},
        status=status,
        traceId=root["traceId"],
        parentSpanId=root["spanId"],
    )
    (feed := agents()).export([*children, inner, root])
    assert closed(feed)[0].reason == "unfinished"


def closed(feed):
    """Return the queued outcomes, once the time of every trace is up."""
    episodes.Episodes(feed.database, feed.loaded, feed.now + 3600).close_due()
    return [outcome for *_, outcome in queued(feed.database)]


LABELS = {"arm": "candidate", "task": "t1"}


@pytest.mark.parametrize("first", [slice(-2, None), slice(0, 2)])
def test_a_trace_waits_for_spans_that_come_after_its_root(agents, first):
    spans = trace(RUN, LABELS | {"success": True})
    (feed := agents([{"name": "success", "scorer": "provided"}])).export([*spans[first], spans[-1]])
    feed.export(spans)
    (reply,) = closed(feed)
    assert summary(reply) == EXPECTED and reply.provided == {"success": 1}


@pytest.mark.parametrize(("kept", "why"), [((0, 1, -2, -1), "did not come"), ((1, -1), "no call")])
def test_a_trace_that_lacks_calls_is_lost(agents, kept, why):
    spans = trace(RUN, LABELS)
    (feed := agents()).export([spans[index] for index in kept])
    (outcome,) = closed(feed)
    assert outcome.reason == "reported" and why in outcome.detail


@pytest.mark.parametrize("encode", [as_json, as_protobuf])
def test_a_root_may_have_its_parent_in_another_process(agents, encode):
    spans = trace(RUN, LABELS)
    spans[-1] |= {"parentSpanId": "ab" * 8, "flags": 0x301}
    (feed := agents()).export(spans, encode)
    assert list(map(summary, closed(feed))) == [EXPECTED]


def test_a_score_that_is_posted_while_its_trace_waits_is_no_row(agents):
    (feed := agents()).export((spans := trace(RUN, LABELS))[:-1])
    feed.post([{"id": "t1", "side": "candidate", "success": 0}])
    feed.export(spans[-1:])
    assert list(map(summary, closed(feed))) == [EXPECTED]


@pytest.mark.parametrize(
    ("error", "reason"), [("ConnectTimeout", "reported"), ("MaxTurnsExceeded", "unfinished")]
)
def test_only_a_step_limit_is_a_loop(agents, error, reason):
    (feed := agents()).post([{"id": "r", "side": "candidate", "messages": ASKED, "error": error}])
    assert closed(feed)[0].reason == reason


def test_the_verdict_of_a_pass_names_a_mean_that_moved_and_the_rare_tools(agents):
    feed, loop = agents([{"scorer": "steps"}, {"scorer": "tool_mix"}]), ["find="] * 100

    def posted(n, side):
        more = loop * (side == "candidate" and n % 25 == 0) + ["escalate"] * (n % 50 == 1)
        return {"id": f"r{n}", "side": side, "messages": ASKED + episode("find", *more)}

    feed.post([posted(n, side) for n in range(600) for side in SIDES])
    feed.rounds(2)
    verdict = feed.site.client.get("/api/v1/policies/bot/verdict").json()
    assert (verdict["verdict"], verdict["rare_tools"]) == ("pass", ["escalate"])
    assert verdict["warnings"][0].startswith("the mean of steps went up from 2")


def nested(spans, under):
    """Return another trace's spans, with their root put under this span."""
    for one in spans:
        one["traceId"] = under["traceId"]
    spans[-1]["parentSpanId"] = under["spanId"]
    return spans


@pytest.mark.parametrize("beside", [False, True])
def test_an_agent_that_a_tool_runs_adds_only_its_tokens(agents, database, beside):
    outer = trace(RUN, {"arm": "candidate", "task": "t1"})
    tool, began = outer[1], int(outer[1]["startTimeUnixNano"])
    tool["endTimeUnixNano"] = str(began + 9 * 10**5)
    inner = nested(trace(episode("dig!"), {}, began / 1e9 + 1e-4), outer[-1] if beside else tool)
    inner[-1]["status"] = {"code": 2, "message": "Max turns exceeded"}
    agents().export(inner + outer)
    ((*_, reply),) = queued(database)
    assert summary(reply) == EXPECTED and reply.prompt_tokens == 50


def test_an_error_around_the_last_call_loses_the_episode(agents, database):
    spans = trace(RUN, {"arm": "candidate", "task": "t1"})
    (turn,) = nested([span({}, status={"code": 2, "message": "Tripwire"})], spans[-1])
    spans[-2]["parentSpanId"] = turn["spanId"]
    agents().export([turn, *spans])
    assert queued(database)[0][2].reason == "reported"


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_call_of_a_tool_that_was_not_offered_is_an_error(agents, database, goes_on):
    call, _, last, root = trace(episode("nope"), {"arm": "candidate", "task": "t1"})
    call["attributes"] += pairs({"gen_ai.tool.definitions": '["find"]'})
    (feed := agents()).export([call, *[last] * goes_on, root])
    (outcome,) = closed(feed)
    assert summary(outcome)[2] == [True] if goes_on else "does not exist" in outcome.detail


@pytest.mark.parametrize("in_result", [True, False])
def test_the_failed_one_of_two_like_calls_is_marked(agents, database, in_result):
    messages = episode(("pay", "pay"))
    messages[0]["tool_calls"][1]["function"]["arguments"] = '{"n":13}'
    call, _, _, last, root = trace(messages, {"arm": "candidate", "task": "t1"})
    result = {"type": "tool", "data": {"content": "Closed.", "status": "error"}}
    tool = {"openinference.span.kind": "TOOL", "tool.name": "pay", "input.value": '{"n": 13}'}
    tool |= {"output.value": json.dumps(result)} if in_result else {}
    place = {
        "status": {"code": 0 if in_result else 2},
        "startTimeUnixNano": call["startTimeUnixNano"],
    }
    agents().export([call, *nested([span(tool, **place)], root), last, root])
    assert summary(queued(database)[0][2])[2] == [False, True]


def test_calls_without_text_or_with_lost_attributes_keep_their_steps(agents, database):
    spans = trace(episode("find", "find", "find"), {"arm": "candidate", "task": "t1"})
    for one in spans[:-1:2]:
        one["droppedAttributesCount"] = 5
    agents().export(spans)
    ((_, prompt, reply),) = queued(database)
    assert summary(reply)[1:] == (("find",), [False] * 3, 4) and reply.textless
    assert not Looped().score_one(prompt, reply)


def test_waiting_traces_are_limited_and_private(agents, database, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_WAITING", 1)
    feed = agents(privacy={"text_in_store": False})
    feed.export(trace(RUN, {})[:-1])
    feed.export(trace(RUN, {})[:-1], status=503)
    with database.read() as connection:
        assert [one.sealed for one in connection.execute(schema.traffic_traces.select())] == [True]


def thumbs(feed):
    return [pair.scores["thumbs"] for pair in feed.pairs() if "thumbs" in pair.scores]


@pytest.mark.both_stores
def test_a_later_score_is_added_to_the_newest_queued_row(fed):
    feed = fed("mirrored")
    feed.post([row(side, id="old") for side in SIDES])
    feed.rounds()
    posted = [row(side, id=name, at=feed.now) for name in ("old", "new") for side in SIDES]
    later = [{"id": name, "side": "candidate", "scores": {"thumbs": 0}} for name in ("old", "new")]
    assert feed.post([*posted[2:], later[1]]) == (3, 0)
    assert feed.post(later[:1]) == (1, 0, 1)
    feed.post(posted[:2])
    feed.post([later[0] | {"scores": {"thumbs": 0.5}}, later[0] | {"scores": {"other": 2}}])
    feed.rounds()
    assert sorted(thumbs(feed)) == [(1, 0), (1, 0.5), (1, 1)] and feed.count("received") == 6
    assert feed.status.to_json()["traffic"]["late_scores"] == 1


def test_scores_without_a_row_are_a_row_unless_they_say_otherwise(fed):
    feed = fed("mirrored")
    bare = [{"id": "a", "side": side, "scores": {"thumbs": 1}} for side in SIDES]
    assert feed.post(bare) == (2, 0) and feed.post(bare) == (0, 2)
    feed.post([bare[1] | {"id": "b", "scores": {"thumbs": 0}, "amends": True}])
    feed.post([row(side, id="b") for side in SIDES])
    feed.rounds()
    assert sorted(thumbs(feed)) == [(1, 0), (1, 1)] and feed.count("received") == 4


def test_scores_do_not_decide_which_rows_are_tested(fed):
    def tested(name, scored):
        feed = fed("canary", name=name, schedule={"every": "1m", "pairs": 5})
        posted = [row(SIDES[n % 2], id=f"r{n}") for n in range(60)]
        feed.post(posted)
        feed.post(
            [{key: one[key] for key in ("id", "side", "scores")} for one in posted[::3] * scored]
        )
        feed.rounds(1)
        return [
            (pair.prompt.id, pair.candidate_prompt.id) for pair in feed.rounds(2) and feed.pairs()
        ]

    assert tested("a", 0) == tested("b", 1) != []


def test_many_scores_that_come_too_late_raise_an_alert(fed):
    feed = fed("mirrored")
    feed.post(posted := twins(20))
    feed.rounds()
    feed.post([{key: one[key] for key in ("id", "side", "scores")} for one in posted] + twins(2))
    (alert,) = feed.play(2).alerts
    assert (
        alert.kind == "drop_rate" and "came too late" in alert.summary and "settle" in alert.summary
    )


def evaluation_log(about, protobuf):
    record = {"eventName": EVALUATION[0], "attributes": pairs(EVALUATION[1])}
    export = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    if not protobuf:
        record |= {key: about[key] for key in ("traceId", "spanId")}
        return {"content": json.dumps(export), "headers": {"content-type": JSON}}
    request = ParseDict(export, ExportLogsServiceRequest(), ignore_unknown_fields=True)
    one = request.resource_logs[0].scope_logs[0].log_records[0]
    one.trace_id, one.span_id = (bytes.fromhex(about[key]) for key in ("traceId", "spanId"))
    return {"content": request.SerializeToString(), "headers": {"content-type": PROTOBUF}}


@pytest.mark.parametrize("rows", ["episodes", "replies"])
@pytest.mark.parametrize("way", ["sender", "span", "log", "protobuf log"])
def test_evaluations_reach_their_rows(agents, rows, way):
    feed = agents(
        [THUMBS], mode="canary", rows=rows, otlp={"side": "arm", "scores": {"thumbs": "stars"}}
    )
    labels = [{"arm": side, "stars": 1} for side in SIDES]
    spans = [
        one
        for keys in labels
        for one in (trace(RUN, keys) if rows == "episodes" else [chat(more=keys)])
    ]
    feed.export(spans)
    about = spans[-1]
    if way == "sender":
        sender = Sender("bot", feed.site.url, TOKEN)
        sender.score(
            about["traceId"] + f"-{about['spanId']}" * (rows == "replies"), "candidate", thumbs=0
        )
        assert sender.close()
    elif way == "span":
        feed.export(
            [span({}, [EVALUATION], traceId=about["traceId"], parentSpanId=about["spanId"])]
        )
    else:
        feed.site.client.post(
            "/v1/logs", **evaluation_log(about, "protobuf" in way)
        ).raise_for_status()
    feed.rounds(14)
    assert thumbs(feed) == [(1, 0)] and feed.count("received") == 2


@pytest.mark.parametrize("named", [True, False])
def test_an_evaluation_in_mirrored_mode_is_for_one_side_or_for_none(agents, named):
    feed = agents([THUMBS], rows="replies")
    calls = [chat(more={"arm": side, "task": "t1", "stars": 1}) for side in SIDES]
    feed.export([*calls, span(LABELS if named else {"task": "t1"}, [EVALUATION])])
    feed.rounds(3)
    assert thumbs(feed) == [(1, 0 if named else 1)]
    assert feed.status.traffic.scores["late"] == (not named)


@pytest.mark.both_stores
def test_scores_whose_rows_never_come_count_as_late(fed):
    feed = fed("mirrored")
    later = {"side": "candidate", "scores": {"thumbs": 0}, "amends": True}
    feed.post([later | {"id": f"typo{n}"} for n in range(20)] + [later | {"id": "r"}])
    feed.post([row(side, id="r") for side in SIDES])
    feed.now += 3700
    assert "matched no row" in feed.play(1).alerts[0].summary
    assert feed.status.traffic.scores == {"added": 1, "late": 20} and thumbs(feed) == [(1, 0)]


def test_examples_link_to_their_traces_with_the_id_escaped(agents):
    feed = agents([THUMBS], rows="replies", link="https://traces.example/t/{id}?side={side}")
    name = '../"><b x/{side}'
    bare = [
        {"id": f"{name}{n}", "side": side, "scores": {"thumbs": side == "reference"}}
        for n in range(30)
        for side in SIDES
    ]
    feed.post(bare)
    link = feed.play(2).alerts[0].evidence["examples"][0]["candidate_link"]
    assert link.startswith(
        "https://traces.example/t/..%2F%22%3E%3Cb%20x%2F%7Bside%7D"
    ) and link.endswith("?side=candidate")
    assert f'href="{link}"' in feed.site.client.get("/policies/bot/incidents/1").text


@pytest.mark.parametrize(
    "link",
    ["javascript:alert({id})", "https://{id}/x", "https://a.example/{user}", "https://a.example/"],
)
def test_a_link_must_be_a_web_address_with_a_fixed_host(fed, link):
    with pytest.raises(InputError, match=r"traffic\.link"):
        fed("canary", traffic={"link": link})


def test_scorers_of_episodes_need_rows_of_episodes(fed):
    with pytest.raises(InputError, match="add `rows: episodes`"):
        fed("canary", STEPS)
