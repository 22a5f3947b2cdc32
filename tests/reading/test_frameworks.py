"""These tests read what real frameworks recorded of one conversation with a server on loopback.

A model is asked for the tide in Hull, calls a tool, and then answers. The recordings are from:

- Google's ADK 1.40 and 2.17, google-genai 3.12, Pydantic AI 2.85 and the OpenAI Agents SDK 0.30
- LangChain 1.7, LangGraph 1.3, Langfuse 5.4, and Vercel's AI SDK 4.3, 6.0 and 7.1
- OpenLLMetry 0.62, and OpenInference's instrumentations for those packages and for boto3 1.45
"""

import gzip
import json

import pytest

from monitor.config.policy import PromptSource
from monitor.policy.loaded import load_policy
from monitor.policy.prompt_sets import read_prompts
from monitor.reading.outcomes import outcome_of
from monitor.reading.replies import answer_of
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.rows import SpanRows
from monitor.traffic.spans.wire import JSON
from tests import ROOT
from tests.reading.test_four_ways import summary
from tests.support.helpdesk import write_rows
from tests.support.traffic import traffic_policy
from tests.traffic.test_otlp_spans import read_calls

RECORDINGS = json.loads(gzip.decompress((ROOT / "tests/fixtures/frameworks.json.gz").read_bytes()))
EXPORTS = [name for name, value in RECORDINGS.items() if "resourceSpans" in value]
CALL, WORDS = ("", [("tide", {"port": "Hull"})], "stop"), ("At ten past six.", [], "stop")
OBSERVATION = "langfuse.observation."


def assert_is_the_conversation(prompts, outcomes):
    assert list(map(summary, outcomes)) == [CALL, WORDS]
    roles = [[message["role"] for message in prompt.messages] for prompt in prompts]
    assert roles == [["system", "user"], ["system", "user", "assistant", "tool"]]
    *_, called, result = prompts[1].messages
    assert result["content"] in ("06:10", '{"result": "06:10"}')
    assert result["tool_call_id"] == called["tool_calls"][0]["id"]
    for prompt in prompts:
        (tool,) = prompt.tools
        assert tool["function"]["parameters"]["properties"]["port"]["type"] == "string"


@pytest.mark.parametrize("apart", [False, True], ids=["one export", "an export each"])
@pytest.mark.parametrize("name", [name for name in EXPORTS if "langfuse" not in name])
def test_each_call_of_a_framework_gives_one_row(tmp_path, name, apart):
    policy = load_policy(traffic_policy(tmp_path, "shadow", traffic={"otlp": {}})).policy
    calls, earlier = read_calls(json.dumps(RECORDINGS[name]).encode(), JSON), TracedCalls()
    now = max(call.span.start for call in calls)
    batches = [[call] for call in calls] if apart else [calls]
    rows = [row for batch in batches for row in SpanRows(batch, policy, True, now, earlier).posted]
    assert_is_the_conversation([row.prompt for row in rows], [row.outcome for row in rows])


def logged(folder, name):
    """Return the prompts in an export of the observations that Langfuse's library sent."""
    rows = []
    for resource in RECORDINGS[name]["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            fields = {
                pair["key"].removeprefix(OBSERVATION): pair["value"].get("stringValue")
                for pair in span["attributes"]
            }
            nested = (key.partition("metadata.") for key in fields if key.startswith("metadata."))
            row = {"traceId": "t", "type": fields.get("type", "span").upper()}
            row |= {"input": fields.get("input"), "output": fields.get("output")}
            row |= {"modelParameters": fields.get("model.parameters")}
            row["metadata"] = {
                key: json.loads(fields[f"metadata.{key}"] or "0") for *_, key in nested
            }
            rows.append(row)
    write_rows(folder / "log.jsonl", rows)
    return read_prompts(PromptSource(path="log.jsonl", logged=True), folder).prompts


@pytest.mark.parametrize("name", [n for n in EXPORTS if "langfuse" in n and "parse" not in n])
def test_langfuse_s_observations_give_their_prompts(tmp_path, name):
    prompts = logged(tmp_path, name)
    assert_is_the_conversation(prompts, [prompt.logged for prompt in prompts])


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_format_in_langfuse_s_metadata_is_sent(tmp_path, api):
    (prompt,) = logged(tmp_path, f"langfuse-openai-{api}-parse")
    assert prompt.response_format["json_schema"]["schema"]["required"] == ["time"]


@pytest.mark.parametrize("name", sorted(RECORDINGS.keys() - EXPORTS))
def test_vercel_s_results_and_streams_give_the_last_words(name):
    assert summary(outcome_of(answer_of(RECORDINGS[name]))) == WORDS
