"""These tests cover answers as servers send them, and what each means for the betting test."""

import gzip
import json
import time
import tracemalloc
import zlib

import pytest
from transformers import GenerationConfig

from monitor.domain.messages import Failure
from monitor.reading import errors
from tests.endpoints.test_endpoints import NOW
from tests.support import BROKEN, Answer, ask, completion
from tests.support.echo import tiny_model

PROMPT = "Why was my prompt flagged, and does it exceed the context window?"


def error(status, message="", **fields):
    return Answer({"error": {"message": message, **fields}}, status, NOW)


def sorted_as(outcome):
    if isinstance(outcome, Failure):
        return outcome.kind
    return "broken call" if outcome.tool_calls else outcome.finish


UPSTREAM = json.dumps({"error": {"code": "content_filter"}})
ANSWERS = {
    "filtered": [
        error(400, "Output blocked by content filtering policy"),
        error(400, "The prompt was flagged under the usage policy.", code="invalid_prompt"),
        error(400, "Invalid prompt: we've limited access to this.", code="invalid_prompt"),
        *(error(400, "Try rephrasing.", code=code) for code in ("bio_policy", "cyber_policy")),
        error(403, "This model is moderated, and the input was flagged.", code=403),
        error(400, "The output may be inappropriate.", code="data_inspection_failed"),
        error(400, "Your request was rejected as a result of our safety system."),
        error(400, "Provider returned error", metadata={"raw": UPSTREAM}),
        error(403, "Content violates usage guidelines. API key ID: abcd", code="no permission"),
        error(500, code="content_filter"),
        error(429, code="content_policy_violation"),
        error(200, code="content_filter"),
        *(completion("", why) for why in ("SAFETY", "RECITATION", "guardrail_intervened")),
        completion(None, "content_filter: PROHIBITED_CONTENT"),
    ],
    "context_length": [
        error(400, "This model's maximum context length is 8192 tokens."),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "request (900 tokens) exceeds the available context size (256 tokens)"),
        error(422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        error(400, "You passed 9 input tokens. However, the model's context length is only 8."),
        error(413, code="context_length_exceeded"),
        Answer({"object": "error", "message": "The prompt is longer than max_model_len"}, 400),
    ],
    "broken call": [
        error(400, "The call failed.", code="tool_use_failed", failed_generation="<function={"),
        error(500, "Failed to parse tool call arguments as JSON"),
        completion(None, "MALFORMED_FUNCTION_CALL"),
    ],
    "length": [completion("a a a", why) for why in ("repetition", "MAX_TOKENS", "model_length")],
    "stop": [completion("a", why) for why in (None, "eos_token", "odd", 7, ["stop"])],
    "dropped": [
        error(401, "This key has no access to the long context window tier."),
        error(401, "Your account was flagged, and requests are blocked by our usage policy."),
        error(403, "The API key lacks permission for this model."),
        error(400, "API key not valid. Please pass a valid API key."),
        error(400, "Your credit balance is too low."),
        error(400, "You have reached your specified API usage limits."),
        error(400, "You have reached your specified workspace API usage limits."),
        error(422, "Budget has been exceeded! Current cost: 2, Max budget: 1"),
        error(400, code="model_not_found"),
        error(429, "Input too long for your tokens per minute; exceeds the context quota"),
        *(Answer({}, status) for status in (301, 402, 404, 407)),
    ],
    "lost": [
        error(400, "request not accepted", code="E1042"),
        error(400, "Invalid Responses API request", code="invalid_prompt"),
        error(400, "Unknown parameter: 'content_filter'"),
        error(400, f"cannot handle the message {PROMPT!r}"),
        error(400, f"bad value: {PROMPT[:-9]}..."),
        error(500, "The content filter is down."),
        error(403, "This account may not send such content."),
        error(200, "went wrong", code=1234),
        Answer({"detail": [{"msg": "no", "input": {"content": "context_length_exceeded"}}]}, 422),
        Answer(b"<html><h1>403 Forbidden</h1></html>", 403),
        Answer(b"<html><h1>413 Request Entity Too Large</h1></html>", 413),
        Answer(b'{"request": "content_filter blocked', 400),
        *(Answer({}, status) for status in (405, 409, 418, 451, 507, 520)),
        *(completion("The ca", why) for why in ("error", "abort", "insufficient_system_resource")),
        {"choices": [{"message": {"content": "a"}, "finish_reason": "stop", "error": {"code": 1}}]},
    ],
}


@pytest.mark.parametrize("wanted", ANSWERS)
def test_answers_are_sorted_by_principle(server, wanted):
    fake = server()
    for answer in ANSWERS[wanted]:
        fake.respond = lambda _, answer=answer: answer
        assert sorted_as(ask(fake.endpoint(retries=0), PROMPT)) == wanted, answer


def test_anthropics_answers_are_sorted_alike(server):
    for reason, wanted in [("max_tokens", "length"), ("error", "lost"), ("pause_turn", "length")]:
        fake = server(lambda _, reason=reason: {"content": [], "stop_reason": reason})
        assert sorted_as(ask({"api": "anthropic", "url": fake.url, "model": "m"})) == wanted


def test_a_server_that_is_slow_to_say_it_is_busy_may_have_lost_a_reply(server, monkeypatch):
    monkeypatch.setattr(errors, "BUSY_SECONDS", 0.05)
    for status in (429, 503):
        fake = server(lambda _, status=status: time.sleep(0.1) or Answer({}, status))
        assert ask(fake.endpoint(retries=0)).kind == "lost"


BUSY, HANG_UP = Answer({}, 503, NOW), Answer(status=None)


@pytest.mark.parametrize(
    ("answers", "wanted", "retried"),
    [
        ([BROKEN, HANG_UP, "fine"], "stop", 2),
        ([BUSY, BUSY, "fine"], "stop", None),
        ([BROKEN, BUSY, BUSY], "lost", None),
        ([BUSY, BROKEN, BROKEN], "lost", 1),
    ],
)
def test_retries_and_what_they_leave_on_record(server, answers, wanted, retried):
    script = iter(answers)
    outcome = ask(server(lambda _: next(script)).endpoint())
    assert (sorted_as(outcome), outcome.retried_losses) == (wanted, retried)


START = "<|start|>assistant"
THOUGHT = "<|channel|>analysis<|message|>hmm"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (f"{THOUGHT}<|end|>{START}<|channel|>final<|message|>Paris", "Paris"),
        (f"{START}{THOUGHT}<|end|>{START}<|channel|>final<|message|>Paris<|return|>", "Paris"),
        (THOUGHT, ""),
        ("analysishmmassistantfinalParis", "Paris"),
        ("[THINK]hmm[/THINK]Paris", "Paris"),
        ([{"type": "reasoning", "text": "hmm"}, {"type": "text", "text": "Paris"}], "Paris"),
    ],
)
def test_reasoning_that_was_left_in_the_content(server, content, text):
    reply = ask(server(lambda _: {"choices": [{"message": {"content": content}}]}).endpoint())
    assert (reply.text, reply.reasoning) == (text, "hmm")


@pytest.mark.parametrize(("token", "read"), [("Yes", "Yes"), ("\ud83d", "\ufffd")])
def test_logprobs_in_the_older_layout(server, token, read):
    answer = completion("Yes")
    answer["choices"][0]["logprobs"] = {"tokens": [token, "."], "token_logprobs": [-0.25, -1]}
    assert ask(server(lambda _: answer).endpoint()).logprobs == ((read, -0.25),)


@pytest.mark.parametrize("coding", ["gzip", "deflate", "gzip, gzip"])
def test_the_size_cap_holds_while_inflating(server, coding):
    def packed(data):
        for name in coding.split(", "):
            data = {"gzip": gzip, "deflate": zlib}[name].compress(data)
        return Answer(data, headers={"content-encoding": coding})

    answers = iter([packed(json.dumps(completion("small")).encode()), packed(bytes(20 << 20))])
    spec = server(lambda _: next(answers)).endpoint(max_reply_bytes=100_000)
    assert ask(spec).text == "small"
    tracemalloc.start()
    try:
        assert ask(spec).reason == "too_large" and tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_local_model_inherits_no_generation_settings(tmp_path):
    plain, tuned = (tiny_model(tmp_path / name, ["a cat sat"] * 5) for name in ("plain", "tuned"))
    settings = {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1, "eos_token_id": 0}
    GenerationConfig(**settings).save_pretrained(tuned)
    specs = ({"api": "transformers", "model": model} for model in (plain, tuned))
    first, second = (ask(spec, "a cat", temperature=0, max_tokens=8).text for spec in specs)
    assert first == second != ""
