"""This dialect is that of LangChain and LangGraph, in each of the ways that they are saved."""

from typing import Any

from monitor.reading.dialects.openai import call_in
from monitor.reading.model import (
    OFFER,
    UNSEEN,
    Answer,
    Attachment,
    Dialect,
    Fields,
    Part,
    Text,
    Turn,
    Usage,
)
from monitor.reading.values import first_of

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "tool",
}
_SIGNS = {"additional_kwargs", "response_metadata", "invalid_tool_calls", "tool_call_chunks"}
_SCHEMAS = {"description", "parameters", "input_schema", "function_declarations", "toolSpec"}


class LangChain(Dialect):
    reply_keys = ("generations",)
    usages = (Usage("input_tokens", "output_tokens", "output_token_details.reasoning"),)

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"type": "tool_call" | "invalid_tool_call", "args": _}:
                return call_in(value)
            case {"type": "server_tool_call" | "server_tool_result"}:
                return UNSEEN
            case {"type": "image", "url": str(url)}:
                return Attachment.at(url)
            case {"type": "image" | "audio" | "file", "mime_type": str(kind)}:
                data = first_of(value, "base64", "data")
                return Attachment.inline(data, kind) if data else None
        return None

    def turn(self, value: Fields) -> Turn | None:
        match value:  # Langfuse lists the tools that were offered as messages.
            case {"role": "tool", "content": dict(tool)} if not value.get("tool_call_id"):
                is_named = "name" in tool and tool.keys() <= {"name", "type"}
                if is_named or not _SCHEMAS.isdisjoint(tool) or tool.get("type") == "function":
                    return Turn(OFFER, tool)
        if not (message := _message(value)):
            return None
        more = message.get("additional_kwargs") or {}
        calls = [*(message.get("tool_calls") or ()), *(message.get("invalid_tool_calls") or ())]
        calls = calls or more.get("tool_calls") or list(filter(None, [more.get("function_call")]))
        beside = [*map(call_in, calls), *_texts(more)]
        names = message.get("name"), message.get("tool_call_id")
        failed = message.get("status") == "error"
        return Turn(message["role"], message.get("content"), beside, *names, failed)

    def response(self, body: Fields) -> Answer | None:
        match fields := body.get("kwargs", {}) if "lc" in body else body:
            case {"generation_info": _} | {"generationInfo": _} | {"type": "ChatGeneration"}:
                about = first_of(fields, "generation_info", "generationInfo")
                answer = self.response(fields.get("message") or {}) or Answer(fields["text"])
                answer.finish = answer.finish or (about or {}).get("finish_reason")
                return answer
        if (message := _message(body)) and message["role"] == "assistant":
            return _answer(message, self.turn(body))
        return None

    def event(self, value: Fields) -> Answer | None:
        if not ((message := _message(value)) and message["is_chunk"]):
            return None
        # A chunk's other parts repeat these pieces of calls, in the words of its provider.
        content = message.get("content") or ""
        parts = [content] if isinstance(content, str) else list(filter(_is_words, content))
        parts += map(call_in, message.get("tool_call_chunks") or ())
        answer = _answer(message, parts + _texts(message.get("additional_kwargs") or {}))
        answer.closes = message.get("chunk_position") == "last"
        return answer


def _message(value: Fields) -> dict[str, Any] | None:
    """Return a message's fields with its `role`, and whether it `is_chunk`."""
    match value:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            pass
        case {"type": str(kind), "data": {"content": _} as fields}:
            pass
        case {"type": str(kind), "content": _}:
            fields = value
        case _:
            kind, fields = "", value
    name = kind.removesuffix("Chunk").removesuffix("Message").lower()
    if name not in _ROLES and name != "chat" and _SIGNS.isdisjoint(fields):
        return None
    role = fields.get("role") or _ROLES.get(name, "assistant")
    is_chunk = kind.endswith("Chunk") or "tool_call_chunks" in fields
    return {**fields, "role": _ROLES.get(role, role), "is_chunk": is_chunk}


def _is_words(part: Any) -> bool:
    return isinstance(part, str) or part.get("type") in ("text", "thinking", "reasoning", "refusal")


def _texts(more: Fields) -> list[Any]:
    texts = (
        Text(more.get("refusal", ""), "refusal"),
        Text(more.get("reasoning_content", ""), "thought"),
    )
    return [text for text in texts if text.text]


def _answer(message: Fields, content: Any) -> Answer:
    about = message.get("response_metadata") or {}
    reason = (about.get("incomplete_details") or {}).get("reason")
    reasons = "finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason", "status"
    return Answer(
        content,
        reason or first_of(about, *reasons),
        message.get("usage_metadata") or about.get("token_usage"),
        first_of(about, "model_name", "model"),
        about.get("id"),
    )
