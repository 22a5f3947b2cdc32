"""These tests run real agent frameworks on a scripted model. Run them with `make test-agents`."""

import os
import subprocess
import sys

import pytest

import monitor
from monitor.domain.episodes import never_ended
from monitor.scorers.episodes import Looped, Steps, ToolErrors, UsedTool
from tests.agents import frameworks
from tests.agents.frameworks import AGENTS, INSTRUMENTORS
from tests.agents.model import ANSWER, COMPLETION_TOKENS, LONG, PROMPT_TOKENS, respond
from tests.support import DaemonThread, ask
from tests.support.spans import queued
from tests.support.traffic import Feed, traffic_policy

pytestmark = pytest.mark.skipif("AGENTS" not in os.environ, reason="run `make test-agents`")

NO_UPLOADS = {"LANGSMITH_TRACING": "false", "LANGSMITH_TRACING_V2": "false"}
NO_UPLOADS |= {"TRACELOOP_TELEMETRY": "false", "NO_PROXY": "127.0.0.1"}
USUAL = "openai-agents+openinference", "pydantic-ai+builtin", "langgraph+openinference"
TOOL_MIX = {"scorer": "tool_mix"}


@pytest.fixture
def url(server):
    return f"{server(respond).url}/v1"


@pytest.fixture
def agent(url, monkeypatch):
    """Return a function that makes an agent's function."""
    for name, value in (NO_UPLOADS | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}).items():
        monkeypatch.setenv(name, value)
    return lambda name, model="careful": AGENTS[name](url, model)


@pytest.fixture
def daemon(request, database, tmp_path):
    mode = getattr(request, "param", "canary")
    otlp = {"side": "app.arm", "scores": {"solved": "app.solved"}}
    otlp |= {"id": "app.task"} if mode == "mirrored" else {}
    behaviors = [TOOL_MIX, {"name": "solved", "scorer": "provided", "epsilon": 0.05}]
    traffic = {"rows": "episodes", "settle": "5m", "otlp": otlp}
    policy = traffic_policy(tmp_path, mode, behaviors, traffic=traffic)
    with DaemonThread(database, policy, traffic_token="post", max_rounds=0) as daemon:
        yield daemon


@pytest.fixture
def trace(daemon, url):
    """Return a function that runs tasks in an instrumented process, and gives what that prints."""

    def run(setup, *tasks, model="careful", attributes=10_000):
        env = NO_UPLOADS | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": daemon.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20post",
            "OTEL_RESOURCE_ATTRIBUTES": "app.arm=reference",
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": str(attributes),
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "10",  # A trace then comes in several posts.
        }
        command = [sys.executable, "-P", frameworks.__file__, setup, url, model, *tasks]
        printed = subprocess.check_output(command, env=env, text=True, timeout=300)
        assert not daemon.metric("traffic_refused_total")
        return printed.split()

    return run


def score(scorer, reply, **options):
    return scorer(**options).score_one(monitor.Prompt.of("Refund it."), reply)


def check(reply, refused):
    """Check the episode that has two calls at once, then a refund, and then an answer."""
    assert isinstance(reply, monitor.Reply), reply
    roles = [message["role"] for message in reply.messages]
    assert roles == ["assistant", "tool", "tool", "assistant", "tool", "assistant"]
    assert (reply.text, reply.tools) == (ANSWER, ("find_order", "refund", "verify_identity"))
    assert reply.prompt_tokens == 3 * PROMPT_TOKENS
    assert reply.completion_tokens == 3 * COMPLETION_TOKENS
    errors = [index for index, message in enumerate(reply.messages) if message.get("is_error")]
    assert errors == [4] * refused
    scores = [score(scorer, reply) for scorer in (Steps, ToolErrors, Looped)]
    assert scores == [3, refused, 0]
    assert score(UsedTool, reply, tool="verify_identity", before="refund")
    assert not score(UsedTool, reply, tool="refund", before="find_order")


def check_long(reply):
    """Check the episode that calls one tool many times, each time with other arguments."""
    assert isinstance(reply, monitor.Reply), reply
    assert (score(Steps, reply), score(Looped, reply), reply.text) == (LONG, 0, ANSWER)
    assert reply.prompt_tokens == LONG * PROMPT_TOKENS


@pytest.mark.parametrize("name", AGENTS)
def test_a_function_gives_its_episode(agent, monkeypatch, name):
    monkeypatch.setattr(frameworks, "function", agent(name), raising=False)
    endpoint = {"api": "python", "call": f"{frameworks.__name__}:function"}
    refused, granted, long, loop = ask(endpoint, "refused", "granted", "long", "loop")
    check(refused, refused=True)
    check(granted, refused=False)
    check_long(long)
    assert (loop.kind, loop.reason) == ("lost", "unfinished")


@pytest.mark.parametrize("setup", INSTRUMENTORS)
def test_a_trace_gives_the_same_episode(trace, database, setup):
    (error,) = trace(setup, "refused", "granted", "long", "loop")
    assert error in ("MaxTurnsExceeded", "UsageLimitExceeded", "GraphRecursionError")
    _, prompts, (refused, granted, long, loop) = zip(*queued(database), strict=True)
    check(refused, refused=True)
    check(granted, refused=False)
    check_long(long)
    assert [prompt.messages[-1]["content"] for prompt in prompts[:2]] == ["refused", "granted"]
    assert never_ended(loop), loop


@pytest.mark.parametrize("setup", ["openai-agents-chat+openinference", "langgraph+openinference"])
def test_a_long_episode_keeps_its_steps_under_the_default_limit_on_attributes(
    trace, database, setup
):
    trace(setup, "long", attributes=128)
    ((*_, long),) = queued(database)
    assert (score(Steps, long), score(Looped, long), long.tools) == (LONG, 0, ("find_order",))
    assert long.textless and long.prompt_tokens is None


@pytest.mark.parametrize("setup", INSTRUMENTORS)
def test_an_application_s_own_root_gives_the_side_and_the_scores(trace, database, setup):
    trace_id, _ = trace(setup, "candidate:granted", "candidate:loop")
    (header, prompt, granted), (*_, loop) = queued(database)
    check(granted, refused=False)
    assert (prompt.id, header.side, granted.provided) == (trace_id, 1, {"solved": 1})
    assert never_ended(loop), loop


@pytest.mark.parametrize("name", AGENTS)
def test_a_gate_catches_a_skipped_tool(agent, name):
    verdict = monitor.gate(
        reference=agent(name),
        candidate=agent(name, "careless"),
        prompts=[f"Refund order {number}." for number in range(20)],
        behaviors=[TOOL_MIX],
        max_pairs=100,
    )
    assert verdict.verdict == "shift"
    assert "verify_identity" in verdict.to_markdown()


@pytest.mark.parametrize("name", AGENTS)
def test_a_gate_counts_an_agent_that_hits_its_step_limit_as_looped(agent, name):
    verdict = monitor.gate(
        reference=agent(name),
        candidate=agent(name, "restless"),
        prompts=[f"Refund order {number}." for number in range(20)],
        behaviors=[{"scorer": "looped"}],
        max_pairs=100,
    )
    assert verdict.verdict == "shift"
    assert verdict.behaviors["looped"].outcome == "shift"


@pytest.mark.parametrize("daemon", ["mirrored"], indirect=True)
@pytest.mark.parametrize("setup", USUAL)
def test_a_daemon_catches_a_skipped_tool(trace, daemon, setup):
    for side, model in {"reference": "careful", "candidate": "careless"}.items():
        trace(setup, *(f"{side}:Refund order {number}." for number in range(40)), model=model)
    Feed.beside(daemon).rounds(8)
    assert daemon.verdict() == "shift", str(daemon.policy()["traffic"])
    assert "verify_identity" in str(daemon.policy())
