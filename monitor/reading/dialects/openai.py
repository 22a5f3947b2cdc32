"""This dialect is that of OpenAI's chat and completions APIs, which most servers speak too."""

from typing import Any

from monitor.domain.messages import content_text
from monitor.reading.model import Answer, Attachment, Call, Dialect, Fields, Part, Text, Turn, Usage
from monitor.reading.values import decoded, first_of

_CONTENTS = {"content", "tool_calls", "function_call", "refusal", "audio", "reasoning_content"}
_ATTACHMENTS = ("image_url", "input_audio", "file", "audio_url", "video_url")
_FINISHES = ("finish_reason", "stop_reason", "done_reason")


class Chat(Dialect):
    loose = True
    request_keys = ("body", "messages", "kwargs", "prompt", "args")
    setting_keys = (
        *("system", "tools", "functions", "tool_choice", "parallel_tool_calls"),
        *("temperature", "top_p", "max_tokens"),
    )
    reply_keys = ("body", "message", "output", "messages")
    finishes = {
        "stop": "stop tool_calls function_call eos eos_token complete",
        "length": "length",
        "filtered": "content_filter",
    }
    usages = (
        Usage("prompt_tokens", "completion_tokens", "completion_tokens_details.reasoning_tokens"),
        Usage("", "", "reasoning_tokens"),
    )
    closing_event = "[DONE]"

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"type": "text", "text": str(text)}:
                return Text(text)
            case {"type": "refusal", "refusal": str(text)}:
                return Text(text, "refusal")
            case {"type": kind} if kind in _ATTACHMENTS and value.get(kind):
                return Attachment({"type": kind, kind: value[kind]})
            case {"type": "function", "function": {"arguments": _}}:
                return call_in(value)
        return None

    def turn(self, value: Fields) -> Turn | None:
        if "role" not in value or _CONTENTS.isdisjoint(value):
            return None
        role, content = value["role"], value.get("content")
        listed = decoded(value.get("tool_calls")) or filter(None, [value.get("function_call")])
        beside: list[Any] = list(map(call_in, listed))
        # Koog writes a call as the JSON text of a message, whose role in a request is `tool`.
        if role == "tool" or value.get("finish_reason") == "tool_calls":
            match isinstance(content, str) and '"arguments"' in content and decoded(content):
                case [{"type": "function", "function": {"arguments": _}}, *_] as calls:
                    role, content = "assistant", calls
        if reasoning := content_text(value.get("reasoning_content") or value.get("reasoning")):
            beside.append(Text(reasoning, "thought"))
        if refusal := content_text(value.get("refusal")):
            beside.append(Text(refusal, "refusal"))
        content = content or (value.get("audio") or {}).get("transcript") or content
        failed = bool(value.get("is_error")) or value.get("status") == "error"
        return Turn(role, content, beside, value.get("name"), value.get("tool_call_id"), failed)

    def tools(self, value: Fields) -> list[Fields]:
        """Return the function, or nothing for a provider's built-in tool such as web search."""
        if function := value.get("function"):
            return [function]
        return [value] if value.get("type") in ("function", None) else []

    def settings(self, body: Fields) -> Fields:
        # Langfuse logs a Pydantic model as its bare schema.
        match decoded(body.get("response_format") or body.get("text_format")):
            case {"type": "object", "properties": _} as schema:
                return {"response_format": {"type": "json_schema", "schema": schema}}
        return {"tools": body.get("tools") or body.get("functions")}

    def response(self, body: Fields) -> Answer | None:
        match body:
            case {"choices": [] | None | [{"message": dict()} | {"finish_reason": _}, *_]}:
                return completion(body)
            case {"choices": [{"text": _} as one, *_]} if "index" in one or "model" in body:
                return completion(body)
            case {"message": {"role": "assistant"} as message}:  # This is a choice by itself.
                return _answer(body, message, body)
            case {"role": "assistant"} if not {*_CONTENTS, "parts"}.isdisjoint(body):
                return _answer(body, body, body)
        return _answer(body, body, body) if body and body.keys() <= _CONTENTS else None

    def event(self, value: Fields) -> Answer | None:
        if "choices" not in value and not value.get("usage"):
            return None
        for choice in value.get("choices") or ():
            if not choice.get("index"):
                delta = choice.get("delta", choice.get("message"))
                delta = delta or {"content": choice.get("text")}
                answer = _answer(value, delta, choice)
                if len(delta) == 1 and isinstance(delta.get("content"), str):  # Most deltas are so.
                    answer.content = delta["content"]
                answer.error = choice.get("error") or answer.finish == "error" or None
                return answer
        return _answer(value, None, {})


def completion(body: Fields) -> Answer:
    """Return the first choice of a response."""
    if not body["choices"]:
        return _answer(body, None, {})
    choice = body["choices"][0]
    return _answer(body, choice.get("message") or {"content": choice.get("text")}, choice)


def call_in(entry: Fields) -> Call:
    """Return the call in an entry of `tool_calls`, which frameworks write without nesting."""
    function = entry.get("function") or entry.get("custom") or entry
    arguments = first_of(function, "arguments", "args", "input")
    return Call(entry.get("id"), function.get("name") or "", arguments, entry.get("index"))


def _answer(body: Fields, message: Fields | None, choice: Fields) -> Answer:
    # vLLM's `stop_reason` beside a `finish_reason` is the text or the token that it stopped at.
    reason = next((choice[name] for name in _FINISHES if name in choice), None)
    return Answer(
        None if message is None else {"content": None, **message, "role": "assistant"},
        "error" if choice.get("error") else reason,
        body.get("usage"),
        body.get("model"),
        body.get("id"),
        body.get("system_fingerprint"),
        _first_token(logprobs) if (logprobs := choice.get("logprobs")) else None,
    )


def alternatives(token: Fields) -> list[tuple[object, Any]]:
    """Return the alternatives that OpenAI's APIs list for a token, or else the token itself."""
    return [(top["token"], top["logprob"]) for top in token.get("top_logprobs") or [token]]


def _first_token(logprobs: Any) -> list[tuple[object, Any]]:
    if content := logprobs.get("content"):
        return alternatives(content[0])
    chosen = zip(logprobs.get("tokens") or (), logprobs.get("token_logprobs") or (), strict=False)
    top = (logprobs.get("top_logprobs") or [{}])[0] or {}
    tokens = list(top.items()) if isinstance(top, dict) else alternatives({"top_logprobs": top})
    return tokens or list(chosen)[:1]
