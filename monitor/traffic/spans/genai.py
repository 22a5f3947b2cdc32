"""Requests and replies in OpenTelemetry's GenAI conventions, the current and the older ones.

Each function gives None where nothing was captured, and raises where that cannot be read.
"""

import json
from typing import Any

from monitor.datasets import turns
from monitor.datasets.published import Message, written_call
from monitor.traffic.spans.span import Attributes, Span, first, numbered, readable, structured

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop_sequences")
_SPEECHES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_UNSAID = ("reasoning", "server_tool_call", "server_tool_call_response")


def request(span: Span) -> turns.LoggedRequest | None:
    own = _with_events(span)
    if given := structured(first(own, "gen_ai.input.messages", "gen_ai.prompt") or None):
        messages = [message for turn in given for message in _messages(turn)]
    elif listed := numbered(own, "gen_ai.prompt", whole=True):
        messages = [_flat_message(turn, "user") for turn in listed]
    else:
        messages = _spoken(span)
    if not any(own.get("content") or own.get("tool_calls") for own in messages):
        return None
    system = _system(own.get("gen_ai.system_instructions"))
    if system and messages[0]["role"] not in ("system", "developer"):
        messages = system + messages
    settings = {name: own.get(f"gen_ai.request.{name}") for name in _SAMPLING}
    if isinstance(settings["top_k"], float):  # as the conventions have it
        settings["top_k"] = int(settings["top_k"])
    settings["response_format"] = _format(own)
    return turns.LoggedRequest(turns.messages_of(messages), _tools(own), settings)


def reply(span: Span) -> list[Message] | None:
    """The first choice, with its `finish_reason`."""
    own = _with_events(span)
    if given := structured(first(own, "gen_ai.output.messages", "gen_ai.completion") or None):
        turn = given[0]
        said = [message for message in _messages(turn) if message["role"] != "tool"]
    elif listed := [t for t in numbered(own, "gen_ai.completion") if t.get("role") != "thinking"]:
        if (turn := listed[0]).keys() == {"finish_reason"}:
            return None
        said = [_flat_message(turn, "assistant", in_parts=False)]
    elif choices := [_body(event) for name, event in span.events if name == "gen_ai.choice"]:
        turn = choices[0]
        said = [{"role": "assistant", **structured(turn["message"])}]
    else:
        return None
    return [m | {"finish_reason": turn.get("finish_reason")} for m in turns.messages_of(said)]


def _with_events(span: Span) -> Attributes:
    """Some put on an event what others put on the span."""
    told = {key: value for _, event in span.events for key, value in event.items()}
    return {**told, **span.attributes} if told else span.attributes


def _spoken(span: Span) -> list[Message]:
    """From an event for each message."""
    messages = []
    for name, event in span.events:
        if role := _SPEECHES.get(name):
            body = _body(event)
            messages.append({"role": role, "tool_call_id": body.get("id"), **body})
    if messages and span.lost_events:
        raise ValueError("a message may be missing")
    return messages


def _body(event: Attributes) -> Any:
    if "gen_ai.event.content" in event:
        return structured(event["gen_ai.event.content"])
    return {key: readable(value) for key, value in event.items()}


def _messages(turn: Any) -> list[Message]:
    """A tool's result is a part there, and a message of its own here."""
    if "parts" not in turn:
        return [{"role": "assistant", **turn}]
    results, calls, content = [], [], []
    for part in turn["parts"]:
        if part["type"] == "tool_call_response":
            result = first(part, "response", "result")
            result = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
        elif part["type"] == "tool_call":
            calls.append(written_call(part.get("id"), part["name"], part.get("arguments") or {}))
        elif part["type"] not in _UNSAID:
            content.append(_part(part))
    message = {"role": turn["role"], "content": joined(content), "tool_calls": calls}
    return results if results and not (content or calls) else [*results, message]


def _part(part: Any) -> Message:
    match part:
        case {"type": "text" | "refusal", "content": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "uri", "modality": "image", "uri": str(url)}:
            return image(url)
        case {"type": "blob", "modality": "image", "mime_type": str(kind), "content": str(data)}:
            return image(f"data:{kind};base64,{data}")
    raise turns.Unsendable


def image(url: str) -> Message:
    return {"type": "image_url", "image_url": {"url": url}}


def joined(parts: list[Message]) -> Any:
    """A message's content."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or None


def _system(given: Any) -> list[Message]:
    """Plain text is taken too."""
    if isinstance(given, str) and not given.startswith("[{"):
        return [{"role": "system", "content": given}] if given not in ("", "[]") else []
    return _messages({"role": "system", "parts": structured(given)}) if given else []


def _flat_message(turn: Attributes, role: str, *, in_parts: bool = True) -> Message:
    """With `in_parts`, content that is a list of parts in JSON is taken for that."""
    calls = [
        written_call(own.get("id", ""), own["name"], own.get("arguments", {}))
        for own in numbered(turn, "tool_calls")
    ]
    content = first(turn, "content", "refusal", "user")
    match in_parts and turns.decoded(content):
        case [{"type": "text" | "image_url" | "image" | "tool_use" | "tool_result"}, *_] as parts:
            content = parts
    named = {"role": turn.get("role", role), "tool_call_id": turn.get("tool_call_id")}
    return named | {"content": content, "tool_calls": calls}


def _tools(own: Attributes) -> list[Message]:
    flat = [
        tool | {"parameters": structured(first(tool, "parameters", "input_schema"))}
        for tool in numbered(own, "llm.request.functions")
    ]
    return turns.tools_of({"tools": structured(own.get("gen_ai.tool.definitions")) or flat})


def _format(own: Attributes) -> Message | None:
    if schema := structured(own.get("gen_ai.request.structured_output_schema")):
        named = schema.get("type") in ("json_object", "json_schema", "text")
        return schema if named else {"type": "json_schema", "schema": schema}
    kind = first(own, "gen_ai.output.type", "gen_ai.openai.request.response_format")
    return {"type": "json_object"} if kind in ("json", "json_object", "json_schema") else None
