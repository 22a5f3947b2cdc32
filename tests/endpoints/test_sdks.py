"""These tests compare our requests and replies with those of the providers' packages."""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import pytest
from pydantic import ConfigDict, TypeAdapter, ValidationError

from monitor.datasets.prompts import inline_prompts
from monitor.domain.messages import Reply, ToolCall
from tests.support import Answer, ask
from tests.support.wires import APIS, RICH, Turn, events, pieces, streamed, whole

HELLO = [{"role": "user", "content": "hi"}]
TURNS = [
    RICH,
    Turn("Yes.", top=(("Yes", -0.5),)),
    Turn(calls=RICH.calls),
    Turn("", "Hm", cut_off=True),
]


def by_openai(url, stream):
    from openai import OpenAI

    with OpenAI(base_url=url, api_key="k") as client:
        if stream:
            with client.chat.completions.stream(model="m", messages=HELLO) as chunks:
                done = chunks.until_done().current_completion_snapshot
        else:
            done = client.chat.completions.create(model="m", messages=HELLO)
    choice, usage = done.choices[0], done.usage
    calls = [call.function for call in choice.message.tool_calls or ()]
    tokens = choice.logprobs.content
    return Reply(
        choice.message.content,
        "length" if choice.finish_reason == "length" else "stop",
        getattr(choice.message, "reasoning_content", None) or None,
        tuple(ToolCall(call.name, call.arguments) for call in calls),
        tuple((token.token, token.logprob) for token in tokens[0].top_logprobs) if tokens else (),
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.completion_tokens_details.reasoning_tokens,
        model=done.model,
        fingerprint=done.system_fingerprint,
        id=done.id,
    )


def by_responses(url, stream):
    from openai import OpenAI

    with OpenAI(base_url=url, api_key="k") as client:
        if stream:
            with client.responses.stream(model="m", input="hi") as sent:
                done = list(sent)[-1].response
        else:
            done = client.responses.create(model="m", input="hi")
    kinds = "message", "reasoning", "function_call"
    said, thoughts, calls = (
        [output for output in done.output if output.type == kind] for kind in kinds
    )
    tokens = said and said[0].content[0].logprobs
    return Reply(
        done.output_text,
        "length" if done.status == "incomplete" else "stop",
        thoughts[0].summary[0].text if thoughts else None,
        tuple(ToolCall(call.name, call.arguments) for call in calls),
        tuple((token.token, token.logprob) for token in tokens[0].top_logprobs) if tokens else (),
        done.usage.input_tokens,
        done.usage.output_tokens,
        done.usage.output_tokens_details.reasoning_tokens,
        model=done.model,
        id=done.id,
    )


def by_anthropic(url, stream):
    from anthropic import Anthropic

    with Anthropic(base_url=url, api_key="k") as client:
        if stream:
            with client.messages.stream(model="m", messages=HELLO, max_tokens=9) as sent:
                done = sent.get_final_message()
        else:
            done = client.messages.create(model="m", messages=HELLO, max_tokens=9)
    kinds = "text", "thinking", "tool_use"
    said, thoughts, calls = (
        [block for block in done.content if block.type == kind] for kind in kinds
    )
    return Reply(
        "".join(block.text for block in said),
        "length" if done.stop_reason == "max_tokens" else "stop",
        "".join(block.thinking for block in thoughts) or None,
        tuple(ToolCall(call.name, json.dumps(call.input, ensure_ascii=False)) for call in calls),
        (),
        done.usage.input_tokens + done.usage.cache_read_input_tokens,
        done.usage.output_tokens,
        done.usage.output_tokens_details.thinking_tokens,
        model=done.model,
        id=done.id,
    )


def gemini_client(url):
    from google import genai

    return genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})


def by_gemini(url, stream):
    with gemini_client(url) as client:
        if stream:
            chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
        else:
            chunks = [client.models.generate_content(model="m", contents="hi")]
    last, usage = chunks[-1], chunks[-1].usage_metadata
    results = [logprobs for chunk in chunks if (logprobs := chunk.candidates[0].logprobs_result)]
    top = results[0].top_candidates[0].candidates if results else ()
    return Reply(
        "".join(chunk.text or "" for chunk in chunks),
        "length" if last.candidates[0].finish_reason == "MAX_TOKENS" else "stop",
        "".join(part.text for chunk in chunks for part in chunk.parts if part.thought) or None,
        tuple(
            ToolCall(f.name, json.dumps(f.args, ensure_ascii=False))
            for c in chunks
            for f in c.function_calls or ()
        ),
        tuple((token.token, token.log_probability) for token in top),
        usage.prompt_token_count,
        usage.candidates_token_count + usage.thoughts_token_count,
        usage.thoughts_token_count,
        model=last.model_version,
        id=last.response_id,
    )


SDKS = {
    "openai": by_openai,
    "responses": by_responses,
    "anthropic": by_anthropic,
    "gemini": by_gemini,
}
pytestmark = pytest.mark.xdist_group("sdks")  # The packages are slow to import.


def ours(fake, api, stream, *prompts, **keys):
    spec = {"api": api, "url": fake.url, "model": "m", "stream": stream, **keys}
    return replace(
        ask(spec, *prompts, max_tokens=9), latency=None, first_token=None, tokens_per_second=None
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_same_bytes_give_the_reply_that_the_sdk_puts_together(server, api, stream):
    fake = server()
    for seed, turn in enumerate(TURNS * (1 + stream)):
        cut = pieces(b"".join(events(api, turn, seed)), random.Random(seed))
        body = Answer(whole(api, turn), headers={"content-type": "application/json"})
        fake.respond = lambda _, cut=cut, body=body: streamed(cut) if stream else body
        reply = ours(fake, api, stream)
        assert reply == SDKS[api](fake.url, stream)
        assert (reply.text, len(reply.tool_calls)) == (turn.text, len(turn.calls))
        assert fake.requests[-2]["path"] == fake.requests[-1]["path"]


def test_arguments_that_the_token_limit_cut_off_are_closed_as_the_sdk_does(server):
    sent = events("anthropic", replace(RICH, calls=RICH.calls[:1], cut_off=True))
    fake = server(lambda _: streamed(sent[:-5] + sent[-3:]))
    reply = ours(fake, "anthropic", True)
    assert reply == by_anthropic(fake.url, True)
    assert json.loads(reply.tool_calls[0].arguments) != RICH.calls[0][1]


PNG = "data:image/png;base64,iVBORw0KGgo="
SHAPE = {"type": "object", "properties": {"sky": {"type": "string"}}, "required": ["sky"]}
TOOLS = [{"name": "weather", "description": "Tells it.", "parameters": SHAPE}, {"name": "clock"}]
CALLS = [
    {"id": name, "type": "function", "function": {"name": name, "arguments": '{"sky": "?"}'}}
    for name in ("weather", "clock")
]
PARTS = [
    {"type": "text", "text": "Where is this?"},
    {"type": "image_url", "image_url": {"url": PNG}},
    {"type": "image_url", "image_url": {"url": "https://example.com/a.jpg", "detail": "high"}},
    {
        "type": "file",
        "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBE"},
    },
]
ROW = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": PARTS},
        {"role": "assistant", "content": "I will look.", "tool_calls": CALLS},
        {"role": "tool", "tool_call_id": "clock", "content": "noon"},
        {"role": "tool", "tool_call_id": "weather", "content": "sunny"},
    ],
    "tools": TOOLS,
    "response_format": {"type": "json_schema", "json_schema": {"name": "sky", "schema": SHAPE}},
    "generation": {"max_tokens": 77},
}
CHOICES = ["auto", "none", "required", {"type": "function", "function": {"name": "clock"}}]


@cache
def request_type(api, stream):
    from anthropic.types import message_create_params as messages
    from openai.types.chat import completion_create_params as chat
    from openai.types.responses import response_create_params as responses

    name = {"openai": "Completion", "responses": "Response", "anthropic": "Message"}[api]
    module = {"openai": chat, "responses": responses, "anthropic": messages}[api]
    kind = getattr(module, f"{name}CreateParams{'Non' * (not stream)}Streaming")
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))


def spent(value):
    """Consume a value's iterables, since Pydantic checks their items only as they are taken."""
    if isinstance(value, dict):
        return {key: spent(item) for key, item in value.items()}
    return list(map(spent, value)) if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_requests_fit_the_sdks_types(server, api, stream):
    fake, kind = server(lambda _: whole(api, RICH)), request_type(api, stream)
    # Anthropic's newest version has no sampling settings.
    more = {} if api == "anthropic" else {"temperature": 0.5, "top_p": 0.9, "top_logprobs": 2}
    for prompt in inline_prompts(ROW | {"tool_choice": choice} for choice in CHOICES):
        ours(fake, api, stream, prompt, generation=more)
        body = fake.bodies[-1]
        assert spent(kind.validate_python([body])) == [body]
        text = json.dumps(body)
        assert all(
            part in text for part in ("iVBORw0KGgo=", "a.jpg", "JVBE", "noon", "brief", "77")
        )
        assert text.count('"required": ["sky"]') == 2 and body.get("store") is not True
    assert len({json.dumps(body["tool_choice"]) for body in fake.bodies}) == len(CHOICES)
    assert body.get("store") is (False if api == "responses" else None)
    with pytest.raises(ValidationError):
        spent(kind.validate_python([body | {"tools": [{"unheard of": 1}]}]))


def test_a_request_to_gemini_is_the_one_that_its_sdk_sends(server, monkeypatch):
    from google.genai import types

    monkeypatch.setenv("KEY", "k")
    fake = server(lambda _: whole("gemini", RICH))
    (prompt,) = inline_prompts([ROW | {"tool_choice": CHOICES[-1]}])
    settings = {"temperature": 0.5, "top_p": 0.9, "top_k": 5}
    thinking = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
    generation = settings | {"stop": "END", "top_logprobs": 2}
    ours(fake, "gemini", False, prompt, generation=generation, body=thinking, api_key_env="KEY")
    part, asked = types.Part, {"sky": "?"}
    calls = [part.from_function_call(name=name, args=asked) for name in ("weather", "clock")]
    calls[0] = part(
        function_call=calls[0].function_call, thought_signature="skip_thought_signature_validator"
    )
    shown = [
        part(text="Where is this?"),
        part.from_bytes(data=b"\x89PNG\r\n\x1a\n", mime_type="image/png"),
        part.from_uri(file_uri="https://example.com/a.jpg"),
        part.from_bytes(data=b"%PD", mime_type="application/pdf"),
    ]
    results = [
        part.from_function_response(name=name, response={"output": said})
        for name, said in (("weather", "sunny"), ("clock", "noon"))
    ]
    turns = ("user", shown), ("model", [part(text="I will look."), *calls]), ("user", results)
    declared = [{"name": "weather", "description": "Tells it.", "parameters_json_schema": SHAPE}]
    config = types.GenerateContentConfig(
        **settings,
        system_instruction=types.Content(parts=[part(text="Be brief.")]),
        max_output_tokens=77,
        stop_sequences=["END"],
        response_logprobs=True,
        logprobs=2,
        response_mime_type="application/json",
        response_json_schema=SHAPE,
        thinking_config={"include_thoughts": True},
        tools=[{"function_declarations": [*declared, {"name": "clock"}]}],
        tool_config={
            "function_calling_config": {"mode": "ANY", "allowed_function_names": ["clock"]}
        },
        store=False,
    )
    with gemini_client(fake.url) as client:
        contents = [types.Content(role=role, parts=parts) for role, parts in turns]
        client.models.generate_content(model="m", contents=contents, config=config)

    def typed(request):
        """Normalize a request. The server takes a field's name in either spelling, and the SDK
        mixes them."""
        kinds = {"contents": list[types.Content], "tools": list[types.Tool], "store": bool}
        kinds |= {"systemInstruction": types.Content, "toolConfig": types.ToolConfig}
        kinds |= {"generationConfig": types.GenerationConfig}
        fields = request["body"].items()
        body = {name: TypeAdapter(kinds[name]).validate_json(json.dumps(v)) for name, v in fields}
        return request["path"], request["headers"]["x-goog-api-key"], body

    assert typed(fake.requests[0]) == typed(fake.requests[1])
