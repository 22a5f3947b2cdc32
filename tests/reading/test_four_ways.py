"""These tests send each dialect's samples down every way, and expect the same result of all."""

import json
import time

import pytest

from monitor.datasets.exchanges import exchange_in, log_layout
from monitor.datasets.logs import read_log
from monitor.domain.messages import Failure
from monitor.files.objects import object_row
from monitor.policy.loaded import load_policy
from monitor.reading.dialects import DIALECTS
from monitor.traffic.conversion import RowConverter
from monitor.traffic.posted import parse_posted
from tests.reading.samples import EXPECTED, GENERATION, MESSAGES, SAMPLES, TOOL
from tests.support import Answer, ask, wires
from tests.support.spans import span
from tests.support.traffic import traffic_policy
from tests.traffic.test_otlp_spans import rows_of

REPLIES = [(dialect, name) for dialect, (_, replies) in SAMPLES.items() for name in replies]
RETURNED = []


def function(prompt):
    return RETURNED.pop()


@pytest.fixture(scope="module")
def shadow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    return load_policy(traffic_policy(folder, "shadow", traffic={"otlp": {}})).policy


def observation(request, reply):
    """Return a row of Langfuse's export, which has the request and the reply as JSON text."""
    cells = {"input": json.dumps(request), "output": json.dumps(reply)}
    return {"id": "r", "traceId": "t", "type": "GENERATION", **cells}


def posted(row):
    return parse_posted("row", json.loads(json.dumps(row)), ["reference"], time.time())


def sent(row):
    converter = RowConverter()
    return posted(converter.traffic_row(object_row("row", row, converter.layout)))


def traced(policy, request, reply):
    attributes = {"openinference.span.kind": "LLM", "gen_ai.input.messages": json.dumps(request)}
    key = "output.value" if isinstance(reply, str) else "gen_ai.output.messages"
    attributes[key] = reply if isinstance(reply, str) else json.dumps(reply)
    (row,) = rows_of(policy, span(attributes)).posted
    return row


def recorded(policy, request, reply):
    """Yield the outcome by each way in which a call can be recorded."""
    row = observation(request, reply)
    yield "posted", posted({"id": "r", "request": request, "reply": reply}).outcome
    yield "log", exchange_in(object_row("row", row, log_layout({}, None)), {}).outcome
    yield "sent", sent(row).outcome
    yield "span", traced(policy, request, reply).outcome


def summary(outcome):
    if isinstance(outcome, Failure):
        return outcome.kind
    calls = [(name, json.loads(arguments or "{}")) for name, arguments in outcome.tool_calls]
    return outcome.text, calls, outcome.finish


def test_every_dialect_has_samples():
    # OpenInference has only attributes of spans, which `test_frameworks.py` covers.
    assert {*SAMPLES, "openinference"} == DIALECTS.keys()


@pytest.mark.parametrize("dialect", SAMPLES)
def test_a_request_is_the_same_whichever_way_it_comes(shadow, dialect):
    request = SAMPLES[dialect][0]
    row = observation(request, "Yes.")
    prompts = {
        "posted": posted({"id": "r", "request": request, "reply": "Yes."}).prompt,
        "log": read_log("log", [object_row("row", row, log_layout({}, None))], {}).prompts[0],
        "sent": sent(row).prompt,
        "span": traced(shadow, request, "Yes.").prompt,
    }
    if dialect != "vercel":  # These are the arguments of the SDK's method, given to a `Sender`.
        prompts["keys"] = posted({"id": "r", **request, "reply": "Yes."}).prompt
    for way, prompt in prompts.items():
        assert (prompt.messages, prompt.tools) == (MESSAGES, (TOOL,)), way
        assert prompt.generation == GENERATION, way


@pytest.mark.parametrize(("dialect", "name"), REPLIES)
def test_a_reply_is_the_same_whichever_way_it_comes(server, shadow, dialect, name):
    request, replies = SAMPLES[dialect]
    RETURNED.append(reply := replies[name])
    outcomes = {"function": ask({"api": "python", "call": f"{__name__}:function"})}
    outcomes |= recorded(shadow, request, reply)
    answer = Answer(json.dumps(reply).encode(), headers={"content-type": "application/json"})
    if name.endswith("stream"):
        done = ["[DONE]"] * (dialect == "openai" and "cut stream" not in name)
        text = b"".join(map(wires.event, reply + done))
        outcomes |= {
            f"{way}, as text": got for way, got in recorded(shadow, request, text.decode())
        }
        answer = Answer(text, headers=wires.EVENTS)
    if dialect in wires.APIS:
        outcomes["live"] = ask(server(lambda _: answer).endpoint(api=dialect, retries=0))
    for way, outcome in outcomes.items():
        assert summary(outcome) == EXPECTED[name.partition(",")[0]], way
        if not isinstance(outcome, Failure):
            for field in ("unknown_finish", "reasoning", "prompt_tokens", "completion_tokens"):
                assert getattr(outcome, field) == getattr(outcomes["function"], field), (way, field)
            assert dialect == "sharegpt" or not outcome.unknown_finish


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, False),
        ({"outcome": "denied"}, False),
        ({"outcome": "failed"}, True),
        ({"outcome": "retried"}, True),
        ({"part_kind": "retry-prompt", "content": [{"type": "missing", "loc": ["port"]}]}, True),
    ],
)
def test_pydantic_ai_s_messages_say_which_tool_has_failed(change, failed):
    request, replies = SAMPLES["pydantic_ai"]
    *before, last = request["messages"]
    RETURNED.append([*before, last | {"parts": [last["parts"][0] | change]}, replies["words"]])
    reply = ask({"api": "python", "call": f"{__name__}:function"})
    assert [message["role"] for message in reply.messages] == ["assistant", "tool", "assistant"]
    assert reply.messages[1].get("is_error", False) == failed
    assert (summary(reply), reply.prompt_tokens) == (EXPECTED["words"], 22)


@pytest.mark.parametrize("reply", [{"utterance": "Six."}, [{"said": "Six."}], [1, 2]])
def test_a_reply_that_no_dialect_knows_is_lost_and_never_text(server, shadow, reply):
    request = SAMPLES["openai"][0]
    RETURNED.append(reply)
    application = {"api": "http", "request": {"q": "{{prompt}}"}, "reply": "data"}
    outcomes = dict(recorded(shadow, request, reply))
    outcomes["function"] = ask({"api": "python", "call": f"{__name__}:function"})
    outcomes["http"] = ask(application | {"url": server(lambda _: {"data": reply}).url})
    assert {summary(outcome) for outcome in outcomes.values()} == {"lost"}


@pytest.mark.parametrize(
    "text", ['{"role": "assistant", "content": "x"}', '[{"text": "x"}]', "data: x"]
)
def test_a_model_s_words_stay_its_words_although_they_look_like_a_message(server, shadow, text):
    message = {"role": "assistant", "content": text}
    outcomes = dict(recorded(shadow, SAMPLES["openai"][0], message))
    outcomes["bare"] = posted({"id": "r", "prompt": "Q", "reply": text}).outcome
    outcomes["live"] = ask(server(lambda _: text).endpoint())
    assert {outcome.text for outcome in outcomes.values()} == {text}
