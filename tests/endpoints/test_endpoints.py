import asyncio
import ssl
import threading
import time
from email.utils import formatdate

import pytest
import trustme
from pydantic import TypeAdapter

from monitor.config.endpoint import LiveSpec
from monitor.domain.messages import Prompt
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http.remote import retry_after
from tests.support import Answer, ask, completion, dead_endpoint

NOW = {"retry-after": 0}


def test_chat_sends_only_what_is_set(server, monkeypatch):
    monkeypatch.setenv("KEY", "sk-1")
    fake = server(lambda _: "two words")
    settings = {"temperature": 0, "top_p": None}
    reply = ask(fake.endpoint(api_key_env="KEY", generation=settings), max_tokens=5, top_p=0.5)
    assert (reply.text, reply.completion_tokens, reply.model) == ("two words", 2, "fake")
    request = fake.requests[0]
    assert request["path"] == "/v1/chat/completions"
    assert request["headers"]["authorization"] == "Bearer sk-1"
    messages = [{"role": "user", "content": "hi"}]
    assert request["body"] == {
        "model": "m",
        "max_tokens": 5,
        "temperature": 0,
        "messages": messages,
    }


def test_plain_completions_with_a_key_file(server, tmp_path):
    (tmp_path / "key").write_text("sk-2\n")
    fake = server(lambda body: {"choices": [{"text": body["prompt"], "finish_reason": "length"}]})
    reply = ask(fake.endpoint(mode="completions", api_key_file=tmp_path / "key"))
    assert (reply.text, reply.finish) == ("hi", "length")
    assert fake.requests[0]["path"] == "/v1/completions"
    assert fake.requests[0]["headers"]["authorization"] == "Bearer sk-2"


@pytest.mark.parametrize(
    ("answer", "kind", "reason", "calls"),
    [
        (Answer({}, 429, NOW), "dropped", "rate_limited", 3),
        (Answer({}, 503, NOW), "dropped", "unavailable", 3),
        (Answer({"error": {"code": 429}}, 200, NOW), "dropped", "rate_limited", 3),
        (Answer({}, 401), "dropped", "auth", 1),
        (Answer({"error": {"message": "temperature unsupported"}}, 400), "lost", "rejected", 1),
        (Answer({}, 500, NOW), "lost", "server_error", 3),
        (Answer({}, 502, NOW), "lost", "server_error", 3),
        (Answer({}, 501), "lost", "server_error", 1),
        (Answer({"error": {"code": "insufficient_quota"}}, 429), "dropped", "billing", 1),
        (Answer({}, 504), "lost", "timeout", 1),
        (Answer(b"<html>"), "lost", "malformed", 1),
        (Answer(b"[" * 3000), "lost", "malformed", 1),
        (Answer({"choices": []}), "lost", "no_choices", 1),
        (Answer(completion("x" * 5000)), "lost", "too_large", 1),
        (Answer(completion("slow"), drip=0.1), "lost", "timeout", 1),
    ],
)
def test_failures_are_sorted_by_whether_the_reply_could_matter(server, answer, kind, reason, calls):
    fake = server(lambda _: answer)
    failure = ask(fake.endpoint(timeout=2 if answer.drip else 60, max_reply_bytes=4000))
    assert (failure.kind, failure.reason, len(fake.requests)) == (kind, reason, calls)


@pytest.mark.parametrize(
    ("answer", "finish"),
    [
        (Answer({"error": {"code": "content_filter"}}, 400), "filtered"),
        (
            Answer({"error": {"innererror": {"code": "ResponsibleAIPolicyViolation"}}}, 400),
            "filtered",
        ),
        (Answer({"error": {"code": "context_length_exceeded"}}, 400), "context_length"),
        (Answer({**completion(None, "length"), "usage": None}), "length"),
    ],
)
def test_blocked_and_cut_off_replies_are_behavior(server, answer, finish):
    fake = server(lambda _: answer)
    reply = ask(fake.endpoint())
    assert (reply.text, reply.finish, len(fake.requests)) == ("", finish, 1)


def test_a_retry_can_succeed(server):
    answers = iter([Answer({}, 503, NOW), "fine"])
    assert ask(server(lambda _: next(answers)).endpoint()).text == "fine"


def test_no_connection_is_dropped():
    failure = ask(dead_endpoint())
    assert (failure.kind, failure.reason) == ("dropped", "connection")


def test_retry_after_in_every_form():
    assert retry_after({"retry-after": "2"}) == 2
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after": formatdate(time.time() + 40)}) == pytest.approx(40, abs=10)
    assert retry_after({"retry-after": "86400"}) == 60
    assert retry_after({"retry-after": "soon"}) is None


def test_an_echoed_key_is_removed(server, monkeypatch):
    monkeypatch.setenv("KEY", "sk-secret")
    fake = server(lambda _: Answer({"error": {"message": "bad key sk-secret"}}, 401))
    assert "bad key [secret]" in ask(fake.endpoint(api_key_env="KEY")).detail


def test_concurrency_is_limited(server):
    seats = threading.Semaphore(3)

    def respond(_):
        if not seats.acquire(blocking=False):
            return "crowded"
        time.sleep(0.02)
        seats.release()
        return "seated"

    replies = ask(server(respond).endpoint(concurrency=3), *["hi"] * 12)
    assert {reply.text for reply in replies} == {"seated"}


@pytest.mark.models
def test_a_local_model_answers_a_batch():
    spec = {"api": "transformers", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    prompts = "What is the capital of France?", "Tell a long story about a dog.", "word " * 9000
    capital, story, long = ask(spec, *prompts, max_tokens=12, temperature=0, top_logprobs=3)
    assert len(capital.logprobs) == 3 and capital.text.startswith(capital.logprobs[0][0])
    assert "Paris" in capital.text
    assert (story.finish, story.completion_tokens) == ("length", 12)
    assert long.finish == "context_length"


def test_a_model_that_does_not_load_is_a_dead_endpoint(tmp_path):
    failure = ask({"api": "transformers", "model": str(tmp_path)})
    assert (failure.kind, failure.reason) == ("dropped", "model_load")


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (completion("4", reasoning="hmm"), "4"),
        (completion(None, "length", reasoning_content="hmm"), ""),
        (completion("<think>hmm</think>\n\n4"), "4"),
        (completion("hmm</think>4"), "4"),
        (completion("<think>hmm", "length"), ""),
    ],
)
def test_reasoning_is_never_the_answer(server, answer, text):
    reply = ask(server(lambda _: answer).endpoint())
    assert (reply.text, reply.reasoning) == (text, "hmm")


TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = {"id": "c1", "function": {"name": "f", "arguments": '{"n": 1}'}}
TURNS = (
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
)


def test_turns_tools_headers_and_body(server, monkeypatch):
    monkeypatch.setenv("ORG", "hidden")
    fake = server(lambda _: completion(None, tool_calls=[CALL]))
    spec = fake.endpoint(
        headers={"x-route": "blue"},
        headers_env={"x-org": "ORG"},
        body={"reasoning_effort": "high", "n": 3},
        max_tokens_field="max_completion_tokens",
    )
    reply = ask(spec, Prompt(TURNS, tools=(TOOL,)), max_tokens=9)
    assert reply.tool_calls == (("f", '{"n": 1}'),)
    body, headers = fake.bodies[0], fake.requests[0]["headers"]
    assert (body["messages"], body["tools"]) == (list(TURNS), [TOOL])
    assert (body["max_completion_tokens"], body["reasoning_effort"]) == (9, "high")
    assert "max_tokens" not in body and (headers["x-route"], headers["x-org"]) == ("blue", "hidden")


def test_logprobs_in_both_apis(server):
    entry = {"token": "A", "logprob": -0.5}
    chat = completion("A")
    chat["choices"][0]["logprobs"] = {"content": [{**entry, "top_logprobs": [entry]}]}
    plain = {"choices": [{"text": "A", "logprobs": {"top_logprobs": [{"A": -0.5}]}}]}
    fake = server(lambda body: chat if body["logprobs"] is True else plain)
    for mode in ("chat", "completions"):
        assert ask(fake.endpoint(mode=mode), top_logprobs=2).logprobs == (("A", -0.5),)


def test_anthropic(server, monkeypatch):
    monkeypatch.setenv("KEY", "sk-a")
    blocks = [
        {"type": "thinking", "thinking": "hmm"},
        {"type": "text", "text": "No."},
        {"type": "tool_use", "name": "f", "input": {"n": 2}},
    ]
    usage = {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 5}
    answers = [Answer({}, 529, NOW), {"content": blocks, "stop_reason": "refusal", "usage": usage}]
    fake = server(lambda _: answers.pop(0))
    spec = {"api": "anthropic", "url": fake.url, "model": "m", "api_key_env": "KEY"}
    reply = ask(spec, Prompt(TURNS, tools=(TOOL,)), max_tokens=9, stop=["x"])
    assert (reply.text, reply.reasoning, reply.finish) == ("No.", "hmm", "filtered")
    assert (reply.prompt_tokens, reply.tool_calls) == (7, (("f", '{"n": 2}'),))
    request, body = fake.requests[1], fake.bodies[1]
    assert (request["path"], request["headers"]["x-api-key"]) == ("/v1/messages", "sk-a")
    assert (body["system"], body["stop_sequences"]) == ("Be brief.", ["x"])
    assert body["tools"] == [{"name": "f", "input_schema": {"type": "object"}}]
    assert [m["content"][0]["type"] for m in body["messages"][1:]] == ["tool_use", "tool_result"]


@pytest.mark.parametrize(
    ("version", "path"),
    [
        ("2024-10-21", "/openai/deployments/m/chat/completions?api-version=2024-10-21"),
        (None, "/openai/v1/chat/completions"),
    ],
)
def test_azure(server, monkeypatch, version, path):
    monkeypatch.setenv("KEY", "sk-z")
    fake = server()
    ask(fake.endpoint(api="azure", url=fake.url, api_version=version, api_key_env="KEY"))
    assert (fake.requests[0]["path"], fake.requests[0]["headers"]["api-key"]) == (path, "sk-z")


def test_a_whole_application_by_template(server):
    fake = server(lambda body: {"data": [{"answer": body["q"]}]})
    request = {"q": "Ask: {{prompt}}", "limit": "{{max_tokens}}"}
    spec = {"api": "http", "url": f"{fake.url}/chat", "request": request, "reply": "data.0.answer"}
    assert ask(spec, '", "x": {{id}}', max_tokens=3).text == 'Ask: ", "x": {{id}}'
    assert fake.bodies[0]["limit"] == 3
    assert ask({**spec, "reply": "data.1"}).reason == "malformed"


def test_a_private_ca(server, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    fake = server(tls=context)
    assert ask(fake.endpoint(ca_file=tmp_path / "ca.pem")).text == "ok"
    assert ask(fake.endpoint(retries=0)).reason == "connection"


def endpoint_of(spec):
    return open_endpoint(TypeAdapter(LiveSpec).validate_python(spec))


def test_endpoints_on_one_account_share_its_rate_limit():
    async def run():
        first, second, other = (
            endpoint_of(dead_endpoint(account=name, requests_per_minute=1)) for name in "aab"
        )
        await first.turn()
        done, waiting = await asyncio.wait(
            [asyncio.create_task(e.turn(), name=n) for n, e in [("a", second), ("b", other)]],
            timeout=0.2,
        )
        return [task.get_name() for task in (*done, *waiting)], len(done)

    assert asyncio.run(run()) == (["b", "a"], 1)


def test_the_client_works_after_a_thousand_timeouts():
    async def run():
        hang = True

        async def serve(reader, writer):
            await reader.read(65536)
            if not hang:
                body = b'{"choices": [{"text": "back"}]}'
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
            await reader.read()
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", backlog=1024) as listener:
            url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            endpoint = endpoint_of(dead_endpoint(url=url, timeout=0.05, concurrency=25))
            failures = await asyncio.gather(*(endpoint.ask(Prompt.of("q")) for _ in range(1000)))
            hang = False
            endpoint._spec = endpoint._spec.model_copy(update={"timeout": 30})
            for _ in range(20):  # The short limit on connecting may still be missed.
                reply = await endpoint.ask(Prompt.of("q"))
                if getattr(reply, "text", None):
                    break
            await endpoint.aclose()
        return {failure.reason for failure in failures}, reply

    reasons, reply = asyncio.run(run())
    assert reasons <= {"timeout", "connection"} and reply.text == "back"
