"""This module reads spans in OpenTelemetry's GenAI conventions, both current and older. `request`
and `reply` return None if nothing was captured, and raise if it cannot be read."""

import json
from typing import Any

from monitor.datasets import turns
from monitor.datasets.published import Message, make_tool_call
from monitor.traffic.spans.span import Attributes, Span, first_of, numbered, readable, structured

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop_sequences")
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_IGNORED_PARTS = ("reasoning", "server_tool_call", "server_tool_call_response")


def request(span: Span) -> turns.LoggedRequest | None:
    attributes = _with_events(span)
    captured = first_of(attributes, "gen_ai.input.messages", "gen_ai.prompt")
    if captured := structured(captured or None):
        messages = [message for turn in captured for message in _messages(turn)]
    elif listed := numbered(attributes, "gen_ai.prompt", no_gaps=True):
        messages = [_flat_message(turn, "user") for turn in listed]
    else:
        messages = _messages_in_events(span)
    if not any(message.get("content") or message.get("tool_calls") for message in messages):
        return None
    system = _system(attributes.get("gen_ai.system_instructions"))
    if system and messages[0]["role"] not in ("system", "developer"):
        messages = system + messages
    settings = {name: attributes.get(f"gen_ai.request.{name}") for name in _SAMPLING}
    if isinstance(settings["top_k"], float):  # The conventions make it a float.
        settings["top_k"] = int(settings["top_k"])
    settings["response_format"] = _format(attributes)
    return turns.LoggedRequest(turns.messages_of(messages), _tools(attributes), settings)


def reply(span: Span) -> list[Message] | None:
    """Return the messages of the first choice, each with its `finish_reason`."""
    attributes = _with_events(span)
    captured = first_of(attributes, "gen_ai.output.messages", "gen_ai.completion")
    if captured := structured(captured or None):
        turn = captured[0]
        messages = [message for message in _messages(turn) if message["role"] != "tool"]
    elif answers := _numbered_answers(attributes):
        if (turn := answers[0]).keys() == {"finish_reason"}:
            return None
        messages = [_flat_message(turn, "assistant", in_parts=False)]
    elif choices := [_body(event) for name, event in span.events if name == "gen_ai.choice"]:
        turn = choices[0]
        messages = [{"role": "assistant", **structured(turn["message"])}]
    else:
        return None
    finish = {"finish_reason": turn.get("finish_reason")}
    return [message | finish for message in turns.messages_of(messages)]


def _numbered_answers(attributes: Attributes) -> list[dict[str, Any]]:
    completions = numbered(attributes, "gen_ai.completion")
    return [turn for turn in completions if turn.get("role") != "thinking"]


def _with_events(span: Span) -> Attributes:
    """Add the events' attributes, since some libraries put there what others put on the span."""
    of_events = {key: value for _, event in span.events for key, value in event.items()}
    return {**of_events, **span.attributes} if of_events else span.attributes


def _messages_in_events(span: Span) -> list[Message]:
    messages = []
    for name, event in span.events:
        if role := _EVENT_ROLES.get(name):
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
    """Convert a turn. A tool's result is one of its parts, and becomes a separate message."""
    if "parts" not in turn:
        return [{"role": "assistant", **turn}]
    results, calls, content = [], [], []
    for part in turn["parts"]:
        if part["type"] == "tool_call_response":
            result = first_of(part, "response", "result")
            result = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
        elif part["type"] == "tool_call":
            calls.append(make_tool_call(part.get("id"), part["name"], part.get("arguments") or {}))
        elif part["type"] not in _IGNORED_PARTS:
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
    """Return a message's content: one text, a list of parts, or None."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or None


def _system(system: Any) -> list[Message]:
    """Return the system message, from a list of parts or from plain text."""
    if isinstance(system, str) and not system.startswith("[{"):
        return [{"role": "system", "content": system}] if system not in ("", "[]") else []
    return _messages({"role": "system", "parts": structured(system)}) if system else []


def _flat_message(turn: Attributes, role: str, *, in_parts: bool = True) -> Message:
    """Convert a numbered message. With `in_parts`, a JSON list in its content is read as parts."""
    calls = [
        make_tool_call(call.get("id", ""), call["name"], call.get("arguments", {}))
        for call in numbered(turn, "tool_calls")
    ]
    content = first_of(turn, "content", "refusal", "user")
    match in_parts and turns.decoded(content):
        case [{"type": "text" | "image_url" | "image" | "tool_use" | "tool_result"}, *_] as parts:
            content = parts
    named = {"role": turn.get("role", role), "tool_call_id": turn.get("tool_call_id")}
    return named | {"content": content, "tool_calls": calls}


def _tools(attributes: Attributes) -> list[Message]:
    flat = [
        tool | {"parameters": structured(first_of(tool, "parameters", "input_schema"))}
        for tool in numbered(attributes, "llm.request.functions")
    ]
    return turns.tools_of({"tools": structured(attributes.get("gen_ai.tool.definitions")) or flat})


def _format(attributes: Attributes) -> Message | None:
    if schema := structured(attributes.get("gen_ai.request.structured_output_schema")):
        named = schema.get("type") in ("json_object", "json_schema", "text")
        return schema if named else {"type": "json_schema", "schema": schema}
    kind = first_of(attributes, "gen_ai.output.type", "gen_ai.openai.request.response_format")
    return {"type": "json_object"} if kind in ("json", "json_object", "json_schema") else None
