"""These tests read episodes in several dialects, and score them."""

import asyncio
import math

import numpy as np
import pytest

from monitor.domain.messages import Failure, Pair, Prompt, Reply
from monitor.reading.episodes import episode_in
from monitor.rounds.scoring import score_pairs
from monitor.rounds.tally import tokens_of
from monitor.scorers.registry import find_scorer
from tests.support import asked
from tests.support.episodes import episode

PROMPT = Prompt.of("Help")


def scores(name, *outcomes, **options):
    outcomes = [episode_in(one) if isinstance(one, list) else one for one in outcomes]
    pairs = [Pair(PROMPT, outcomes[0], outcome) for outcome in outcomes]
    scorers = {"b": find_scorer(name)(**options)}
    return (
        asyncio.run(score_pairs(scorers, pairs, np.random.default_rng(0)))
        .scores["b"][:, 1]
        .tolist()
    )


DIALECTS = {
    "chat": episode(("a", "b!")),
    "responses": [
        {"type": "reasoning", "summary": []},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Hm."}],
        },
        *({"type": "function_call", "call_id": n, "name": n, "arguments": "{}"} for n in "ab"),
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
        {
            "type": "function_call_output",
            "call_id": "b",
            "output": "An error occurred while running the tool.",
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Done."}],
        },
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": n, "name": n, "input": {}} for n in "ab"],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": n, "content": "No", "is_error": n == "b"}
                for n in "ab"
            ],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": n, "args": {}}} for n in "ab"]},
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"name": n, "response": {key: "No"}}}
                for n, key in (("a", "output"), ("b", "error"))
            ],
        },
        {"role": "model", "parts": [{"text": "Done."}]},
    ],
    "bedrock": [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": n, "name": n, "input": {}}} for n in "ab"],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": n, "content": [{"text": "No"}], "status": status}}
                for n, status in (("a", "success"), ("b", "error"))
            ],
        },
        {"role": "assistant", "content": [{"text": "Done."}]},
    ],
    "langchain": [
        {"type": "human", "content": "Help"},
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": n, "name": n, "args": {}} for n in "ab"],
        },
        *(
            {"type": "tool", "tool_call_id": n, "content": "No", "status": status}
            for n, status in (("a", "success"), ("b", "error"))
        ),
        {"type": "ai", "content": "Done."},
    ],
    "vercel": [
        {
            "role": "assistant",
            "content": [
                {"type": "tool-call", "toolCallId": n, "toolName": n, "input": {}} for n in "ab"
            ],
        },
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", "toolCallId": n, "output": {"type": kind, "value": "No"}}
                for n, kind in (("a", "text"), ("b", "error-text"))
            ],
        },
        {"role": "assistant", "content": "Done."},
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_episode(dialect):
    reply = episode_in({"messages": DIALECTS[dialect], "scores": {"success": True}})
    assert (reply.text, reply.tools, reply.provided) == ("Done.", ("a", "b"), {"success": 1.0})
    steps = [(one["role"], one.get("is_error", False)) for one in reply.messages]
    assert steps == [("assistant", False), ("tool", False), ("tool", True), ("assistant", False)]


def test_the_prompts_turns_are_no_steps_and_the_last_words_are_the_text():
    earlier = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    ending = [{"role": "user", "content": "Bye"}, *episode("hand_over")[:2]]
    reply = episode_in([*earlier, *episode("a"), *ending], earlier)
    assert (scores("steps", reply), reply.text) == ([3], "Done.")


def test_tokens_cover_every_step():
    counted = [
        one | {"usage_metadata": {"input_tokens": 7, "output_tokens": 2}}
        for one in DIALECTS["langchain"]
    ]
    assert tokens_of(PROMPT, episode_in(counted)) == (14, 4)
    short, long = (tokens_of(PROMPT, episode_in(episode(*["a"] * n))) for n in (2, 20))
    assert long[0] > 30 * short[0] and long[1] > 5 * short[1]


def test_used_tool_goes_by_the_order_of_turns():
    runs = episode("x", "id", "pay"), episode("pay", "id"), episode(("id", "pay")), episode("x")
    assert scores("used_tool", *runs, tool="id") == [1, 1, 1, 0]
    assert scores("used_tool", *runs, tool="id", before="pay") == [1, 0, 0, 1]


def test_a_loop_repeats_a_call_with_its_arguments_or_never_ends():
    runs = (
        episode("a", "a", "a"),
        episode("a=", "b", "a=", "b", "a="),
        episode("a=", "a="),
        episode(("a=",) * 3),
    )
    assert scores("looped", *runs, Failure("lost", "timeout")) == [0, 1, 0, 0, 1]
    assert math.isnan(scores("looped", episode(), Failure("lost", "round_deadline"))[1])
    assert math.isnan(scores("steps", episode(), Failure("lost", "unfinished"))[1])


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        *(
            (text, 1)
            for text in (
                "Error: no seat",
                "ValueError('x')",
                '{"error": "gone"}',
                "Error executing tool",
            )
        ),
        *(
            (text, 0)
            for text in (
                "No error found",
                '{"error": null}',
                "Errors: 0",
                "Error rates fell",
                "error_log.txt",
            )
        ),
    ],
)
def test_a_result_may_say_itself_that_it_is_an_error(result, failed):
    messages = episode("a")
    messages[1]["content"] = result
    assert scores("tool_errors", messages) == [failed]


def test_tool_mix_ignores_order_and_repeats():
    one, same, other = scores("tool_mix", episode("a", "b"), episode("b", "a", "b"), episode("a"))
    assert one == same != other


@pytest.mark.parametrize("name", ["steps", "looped", "tool_errors", "tool_mix"])
def test_a_reply_that_is_no_episode_gets_no_score(name):
    assert np.isnan(scores(name, Reply("Done."))).all()


@pytest.mark.parametrize(("name", "options"), [("judge", {"rubric": "Good?"}), ("preference", {})])
def test_a_judge_is_shown_every_step_of_a_long_episode(server, name, options):
    judge = server(lambda _: "Grade: 3\nWinner: A")
    long = episode(*(f"tool{n}" for n in range(100)))
    for message in long[1::2]:
        message["content"] = "x" * 10_000
    scored = scores(name, episode("a"), long, endpoint=judge.endpoint(), **options)
    shown = max(map(asked, judge.bodies), key=len)
    assert all(f"tool{n}(" in shown for n in range(100)) and len(shown) < 60_000
    assert not np.isnan(scored).any()
