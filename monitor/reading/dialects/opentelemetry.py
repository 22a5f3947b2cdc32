"""This dialect is that of OpenTelemetry's GenAI conventions, both current and older."""

import re
from typing import Any

from monitor.reading.model import (
    UNSEEN,
    Attachment,
    Call,
    Dialect,
    Fields,
    Message,
    Part,
    Result,
    Text,
    Turn,
)
from monitor.reading.values import as_text, decoded, first_of, numbered, readable, structured

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop_sequences")
_SPEAKER = re.compile(r"(?:\A|\n)(system|developer|user|assistant|tool): ")


class OpenTelemetry(Dialect):
    finishes = {"stop": "tool_call", "lost": "error"}

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"type": "text" | "refusal" as kind, "content": str(text)}:
                return Text(text, "answer" if kind == "text" else "refusal")
            case {"type": "tool_call"}:
                return Call(value.get("id"), value["name"], value.get("arguments"))
            case {"type": "tool_call_response"}:
                match result := first_of(value, "response", "result"):
                    case [{"text": str(text), **more}] if more in ({}, {"type": "text"}):
                        result = text
                return Result(value.get("id"), as_text(result), value.get("name"))
            case {"type": "server_tool_call_response"}:
                return UNSEEN
            case {"type": "uri", "modality": "image", "uri": str(url)}:
                return Attachment.at(url)
            case {"type": "blob", "mime_type": str(kind), "content": str(data)}:
                return Attachment.inline(data, kind)
        return None

    def turn(self, value: Fields) -> Turn | None:
        match value:
            case {"role": role, "parts": list(parts)} if parts or not value.get("content"):
                calls = any(
                    isinstance(part, dict) and part.get("type") == "tool_call" for part in parts
                )
                return Turn(role, None, [part for part in parts if not (calls and _is_copy(part))])
        return None

    def span_request(self, attributes: Fields) -> Any:
        if captured := first_of(attributes, "gen_ai.input.messages", "gen_ai.prompt"):
            return transcript(captured) or structured(captured)
        listed = numbered(attributes, "gen_ai.prompt", no_gaps=True)
        return [_flat_message(turn, "user") for turn in listed]

    def span_settings(self, attributes: Fields) -> Fields:
        settings = {name: attributes.get(f"gen_ai.request.{name}") for name in _SAMPLING}
        if isinstance(settings["top_k"], float):  # The conventions make it a float.
            settings["top_k"] = int(settings["top_k"])
        system = readable(attributes.get("gen_ai.system_instructions"))
        is_parts = isinstance(system, str) and re.match(r"\[\s*[{\]]", system)
        # Pydantic AI keeps its tools and its format in this attribute.
        agent = decoded(attributes.get("model_request_parameters"))
        agent = agent if isinstance(agent, dict) else {}
        return settings | {
            "instructions": structured(system) if is_parts else system,
            "tools": _tools(attributes, agent),
            "response_format": _format(attributes, agent),
        }

    def span_reply(self, attributes: Fields) -> Any:
        if captured := first_of(attributes, "gen_ai.output.messages", "gen_ai.completion"):
            is_text = "gen_ai.output.messages" not in attributes and isinstance(captured, str)
            return captured if is_text and captured[0] not in "[{" else structured(captured)
        turns = numbered(attributes, "gen_ai.completion")
        turns = [turn for turn in turns if turn.get("role") != "thinking"]
        if not turns or turns[0].keys() == {"finish_reason"}:
            return None
        return [_flat_message(turn, "assistant", in_parts=False) for turn in turns]


def transcript(text: Any) -> list[Message] | None:
    """Return the messages in a text that has a line like `user: Hi` for each, as OpenLIT writes."""
    if not (isinstance(text, str) and _SPEAKER.match(text)):
        return None
    _, *pieces = _SPEAKER.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    if any(message["role"] == "tool" for message in messages):
        raise ValueError("the calls were not recorded")
    return messages


def _is_copy(part: Any) -> bool:
    """Return whether a part is the JSON of a call, which OpenLLMetry adds to the call as text."""
    match part.get("type") == "text" and decoded(part.get("content")):
        case {"type": "tool_use" | "function_call", "name": _}:
            return True
    return False


def _flat_message(turn: Fields, role: str, *, in_parts: bool = True) -> Message:
    """Convert a numbered message. With `in_parts`, a JSON list in its content is read as parts."""
    content = first_of(turn, "content", "user")
    match in_parts and decoded(content):
        case [{"type": "text" | "image_url" | "image" | "tool_use" | "tool_result"}, *_] as parts:
            content = parts
    return {"role": role, **turn, "content": content, "tool_calls": numbered(turn, "tool_calls")}


def _tools(attributes: Fields, agent: Fields) -> Any:
    flat = [
        tool | {"parameters": structured(first_of(tool, "parameters", "input_schema"))}
        for tool in numbered(attributes, "llm.request.functions")
    ]
    flat += (*agent.get("function_tools", ()), *agent.get("output_tools", ()))
    return structured(attributes.get("gen_ai.tool.definitions")) or flat


def _format(attributes: Fields, agent: Fields) -> Message | None:
    schema = structured(attributes.get("gen_ai.request.structured_output_schema"))
    if agent.get("output_mode") == "native":
        schema = agent["output_object"]["json_schema"]
    if schema:
        named = schema.get("type") in ("json_object", "json_schema", "text")
        return schema if named else {"type": "json_schema", "schema": schema}
    kind = first_of(attributes, "gen_ai.output.type", "gen_ai.openai.request.response_format")
    return {"type": "json_object"} if kind in ("json", "json_object", "json_schema") else None
