"""This dialect is that of Pydantic AI's own messages, such as `result.all_messages()`."""

from typing import Any

from monitor.reading.model import (
    UNSEEN,
    Answer,
    Attachment,
    Call,
    Dialect,
    Fields,
    Part,
    Result,
    Text,
    Turn,
    Usage,
)
from monitor.reading.values import as_text, first_of

_RETRIES = ("retry-prompt", "retry-feedback")
_UNSEEN = ("system-prompt", "builtin-tool-call", "builtin-tool-return", "compaction")


class PydanticAI(Dialect):
    usages = (Usage("", "", "output_reasoning_tokens"), Usage("", "", "details.reasoning_tokens"))

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"part_kind": "text" | "thinking" as kind, "content": str(text)}:
                return Text(text, "answer" if kind == "text" else "thought")
            case {"part_kind": "tool-call"}:
                return Call(value.get("tool_call_id"), value["tool_name"], value.get("args"))
            case {"part_kind": "tool-return" | "retry-prompt" as kind, "tool_name": str(name)}:
                failed = kind in _RETRIES or value.get("outcome") in ("failed", "retried")
                return Result(value.get("tool_call_id"), as_text(value["content"]), name, failed)
            case {"part_kind": kind} if kind in _RETRIES:  # The agent has rejected an answer.
                return Text(as_text(value["content"]))
            case {"part_kind": kind} if kind in _UNSEEN:
                return UNSEEN
            case {"kind": "text-content" | "structured-content", "content": str(text)}:
                return Text(text)
            case {"kind": "image-url", "url": str(url)}:
                return Attachment.at(url)
            case {"kind": "binary", "data": str(data), "media_type": str(kind)}:
                # Pydantic writes base64 in the alphabet for URLs.
                return Attachment.inline(data.replace("-", "+").replace("_", "/"), kind)
            case {"kind": "cache-point"}:
                return UNSEEN
        return None

    def turn(self, value: Fields) -> Turn | None:
        match value:
            case {"kind": "response", "parts": list(parts)}:
                return Turn("assistant", None, parts)
            case {"kind": "request", "parts": list(parts)}:
                prompts = _system_prompts(parts)
                system = "\n\n".join(filter(None, [*prompts, value.get("instructions")]))
                if parts and len(prompts) == len(parts):
                    return Turn("system", system)
                return Turn("user", None, list(map(_content, parts)), system=system)
        return None

    def response(self, body: Fields) -> Answer | None:
        match body:
            case {"kind": "response", "parts": list(parts)}:
                details = body.get("provider_details") or {}
                finish = body.get("finish_reason") or details.get("finish_reason")
                if body.get("state") in ("incomplete", "interrupted"):
                    finish = "interrupted"
                return Answer(
                    [*parts, Text(details.get("refusal") or "", "refusal")],
                    finish,
                    body.get("usage"),
                    body.get("model_name"),
                    first_of(body, "provider_response_id", "vendor_id"),
                )
        return None


def _system_prompts(parts: list[Any]) -> list[str]:
    return [part["content"] for part in parts if part.get("part_kind") == "system-prompt"]


def _content(part: Any) -> Any:
    return part["content"] if part.get("part_kind") == "user-prompt" else part
