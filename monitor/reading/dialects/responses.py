"""This dialect is that of OpenAI's Responses API."""

import re

from monitor.domain.messages import content_text
from monitor.reading.dialects.openai import alternatives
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
from monitor.reading.values import decoded, first_of, present

_BY_SERVER = re.compile(
    "(web_search|file_search|code_interpreter|image_generation|mcp|clock|tool_search)"
    "(_call|_call_output|_output|_list_tools)"
)
_BY_CLIENT = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_OF_CHAT = ("tool_calls", "function_call", "refusal", "reasoning_content")
_SIGNS = {"id", "object", "model", "usage", "incomplete_details", "error"}


class Responses(Dialect):
    request_keys = ("input",)
    setting_keys = ("instructions", "max_output_tokens", "previous_response_id")
    finishes = {
        "stop": "completed",
        "length": "incomplete max_output_tokens max_messages reasoning_deadline_exceeded",
        "lost": "failed cancelled queued in_progress steered",
    }
    usages = (Usage("input_tokens", "output_tokens", "output_tokens_details.reasoning_tokens"),)
    closing_event = "response.completed"

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"type": "input_text" | "output_text"}:
                return Text(value["text"])
            case {"type": "input_image", "image_url": str(url)}:
                return Attachment.at(url, detail=value.get("detail") or "auto")
            case {"type": "input_file"} if value.get("file_data") or value.get("file_id"):
                file = {key: value.get(key) for key in ("file_data", "file_id", "filename")}
                return Attachment({"type": "file", "file": present(file)})
            case {"type": "function_call" | "custom_tool_call"}:
                arguments = first_of(value, "arguments", "input")
                return Call(value.get("call_id"), value["name"], arguments)
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                return Result(value["call_id"], value["output"])
            case {"type": "reasoning", "summary": list()} | {"type": "reasoning", "content": [*_]}:
                thoughts = value.get("content") or value.get("summary") or ()
                return Text("\n\n".join(thought["text"] for thought in thoughts), "thought")
            case {"type": str(kind)} if _BY_SERVER.fullmatch(kind):
                return UNSEEN
            case {"type": kind} if kind in _BY_CLIENT:
                action = first_of(value, "action", "actions", "operation")
                return Call(value.get("call_id"), kind.removesuffix("_call"), action)
        return None

    def turn(self, value: Fields) -> Turn | None:
        if value.get("type") != "message" and "phase" not in value:
            return None
        if any(map(value.get, _OF_CHAT)):
            return None
        content = value["content"]
        if value.get("phase") == "commentary" and (text := content_text(content)):
            content = Text(text, "commentary")
        return Turn(value.get("role", "assistant"), content)

    def settings(self, body: Fields) -> Fields:
        shape = text.get("format") if isinstance(text := decoded(body.get("text")), dict) else None
        if isinstance(shape, dict):  # The Python SDK calls it `schema_`.
            shape = {name.removesuffix("_"): value for name, value in shape.items()}
        stored = body.get("conversation") or isinstance(body.get("prompt"), dict)
        return {"response_format": shape, "previous_response_id": "input" in body and stored}

    def response(self, body: Fields) -> Answer | None:
        match body:
            case {"type": "message", "role": "assistant", "status": "completed" | "incomplete"}:
                return Answer(body, body["status"])
            case {"output": [*items]} if all(isinstance(item, dict) for item in items):
                is_response = "status" in body and not _SIGNS.isdisjoint(body)
                if is_response or any("type" in item for item in items):
                    return _answer(body, items)
        return None

    def event(self, value: Fields) -> Answer | None:
        """Read the reply from the closing event, or else from the finished items, as OpenAI's SDK
        does. So a fault in the deltas alone goes unseen."""
        match kind := value.get("type"):
            case "response.output_item.done":
                return _answer({}, [value["item"]])
            case "response.completed" | "response.incomplete" | "response.failed":
                answer = _answer(body := value["response"], body.get("output") or [])
                answer.replaces, answer.closes = bool(answer.content), True
                answer.error = body.get("error") or kind == "response.failed" or None
                return answer
            case str() if kind.startswith("response."):
                is_output = kind.endswith(".delta") and value.get("delta")
                return Answer(Text("…", "draft") if is_output else None)
        return None


def _answer(body: Fields, items: list[Fields]) -> Answer:
    said = (item for item in items if item["type"] == "message")
    parts = (part for item in said if item.get("phase") != "commentary" for part in item["content"])
    tokens = next((part.get("logprobs") for part in parts if "text" in part), None)
    return Answer(
        items,
        (body.get("incomplete_details") or {}).get("reason") or body.get("status"),
        body.get("usage"),
        body.get("model"),
        body.get("id"),
        logprobs=alternatives(tokens[0]) if tokens else None,
    )
