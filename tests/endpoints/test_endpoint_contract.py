"""Every endpoint must pass these checks."""

import asyncio
import time
from contextlib import aclosing

import pytest
from pydantic import TypeAdapter

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.messages import Failure, Prompt, Reply, outcome_from_json, outcome_to_json
from monitor.endpoints.factory import ENDPOINTS, open_endpoint
from tests.support import Answer, asked, completion, dead_endpoint
from tests.support.wires import Turn, whole

KEY = "sk-0123456789abcdef"
LOCAL = {
    "python": {"call": f"{__name__}:echo"},
    "transformers": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
}
# Each `api` has the endpoint's keys, and how its server words a reply. If its requests have no
# `messages`, add to `PROMPT_IN` how to find the prompt in one.
PROMPT_IN = {
    "gemini": lambda body: body["contents"][-1]["parts"][0]["text"],
    "responses": lambda body: body["input"][-1]["content"],
}
REMOTE = {
    "anthropic": (
        {"model": "m"},
        lambda text: {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"},
    ),
    "azure": ({"model": "m"}, completion),
    "gemini": ({"model": "m"}, lambda text: whole("gemini", Turn(text))),
    "http": ({"request": {"messages": "{{messages}}"}, "reply": "said"}, lambda t: {"said": t}),
    "openai": ({"model": "m"}, completion),
    "responses": ({"model": "m"}, lambda text: whole("responses", Turn(text))),
}
WORDS = "apple", "river", "seven"
remote = pytest.mark.parametrize("api", [api for api in ENDPOINTS if api not in LOCAL])
every = pytest.mark.parametrize(
    "api",
    [pytest.param(api, marks=[pytest.mark.models] * (api == "transformers")) for api in ENDPOINTS],
)


def echo(prompt):
    return prompt.text


def test_every_api_has_an_endpoint_and_no_other_gets_one():
    assert set(TypeAdapter(LiveSpec).json_schema()["discriminator"]["mapping"]) == set(ENDPOINTS)
    spec = TypeAdapter(LiveSpec).validate_python(dead_endpoint())
    with pytest.raises(KeyError):
        open_endpoint(spec.model_copy(update={"api": "unheard of"}))


@pytest.fixture
def opened(api, server, monkeypatch):
    """Return a function that makes the endpoint. Its server gives `respond(text)`, which is the
    text of a reply or an `Answer`."""
    monkeypatch.setenv("KEY", KEY)

    def make(respond=lambda text: text, **keys):
        def answer(body):
            said = respond(PROMPT_IN.get(api, asked)(body))
            return REMOTE[api][1](said) if isinstance(said, str) else said

        api_keys = LOCAL.get(api) or {"url": server(answer).url, "api_key_env": "KEY", "retries": 0}
        api_keys = api_keys | (REMOTE[api][0] if api in REMOTE else {})
        spec = TypeAdapter(LiveSpec).validate_python({"api": api, **api_keys, **keys})
        return lambda: open_endpoint(spec, Generation(max_tokens=12, temperature=0))

    return make


def outcomes(make, *texts):
    async def run():
        async with aclosing(make()) as endpoint:
            await endpoint.prepare()
            await endpoint.prepare()  # Each round begins with this.
            await endpoint.turn()
            return await asyncio.gather(*(endpoint.ask(Prompt.of(text)) for text in texts))

    return asyncio.run(run())


@every
def test_prompts_that_are_asked_together_each_get_their_own_reply(opened):
    replies = outcomes(opened(), *(f'Say the word "{word}".' for word in WORDS))
    for word, reply in zip(WORDS, replies, strict=True):
        assert [known for known in WORDS if known in reply.text.lower()] == [word]
        assert reply.latency > 0 and outcome_from_json(outcome_to_json(reply)) == reply


@every
def test_any_text_can_be_asked(opened):
    replies = outcomes(opened(), "", "猫 😀 \x00\x1b[2J", '"}{{prompt}}')
    assert all(isinstance(reply, Reply) for reply in replies)


@every
def test_a_request_that_is_cancelled_spares_the_next(opened):
    async def run():
        async with aclosing(opened(concurrency=1)()) as endpoint:
            await endpoint.prepare()
            first = asyncio.create_task(endpoint.ask(Prompt.of("one")))
            await asyncio.sleep(0)
            first.cancel()
            return await asyncio.wait_for(endpoint.ask(Prompt.of("two")), 90)

    assert isinstance(asyncio.run(run()), Reply)


@remote
@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer({"error": {"message": f"bad key {KEY}"}}, 401), "dropped"),
        (Answer({}, 429), "dropped"),
        (Answer({"error": {"message": f"not accepted: {KEY}"}}, 400), "lost"),
        (Answer({}, 500), "lost"),
        (Answer(status=None), "lost"),
        (Answer(b"<html>\xff"), "lost"),
        (Answer([]), "lost"),
        (Answer({"error": "boom"}), "lost"),
        ("long " * 100, "lost"),
    ],
)
def test_what_is_no_reply_is_a_failure_without_the_key(opened, answer, kind):
    (outcome,) = outcomes(opened(lambda _: answer, max_reply_bytes=400), "hi")
    assert isinstance(outcome, Failure) and outcome.kind == kind and KEY not in repr(outcome)


@remote
def test_a_dead_server_is_dropped_and_a_slow_one_lost(opened, patient_connections):
    (dead,) = outcomes(opened(url=dead_endpoint()["url"]), "hi")
    (slow,) = outcomes(opened(lambda _: time.sleep(60), timeout=0.5), "hi")
    assert [(failure.kind, failure.reason) for failure in (dead, slow)] == [
        ("dropped", "connection"),
        ("lost", "timeout"),
    ]


@remote
def test_a_reply_is_well_formed_and_holds_neither_reasoning_nor_the_key(opened):
    (reply,) = outcomes(opened(lambda _: f"<think>hm</think>yes \ud800 {KEY}"), "hi")
    assert (
        reply.text.startswith("yes \ufffd") and reply.reasoning == "hm" and KEY not in repr(reply)
    )
