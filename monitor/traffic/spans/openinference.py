"""This module reads spans in OpenInference's conventions.

`request` and `reply` return None if nothing was captured, and raise if it cannot be read. They
prefer a provider's raw body to the numbered messages, which leave things out.
"""

from typing import Any

from monitor.datasets import turns
from monitor.datasets.published import Message, make_tool_call
from monitor.traffic.spans.genai import image, joined
from monitor.traffic.spans.span import Attributes, Span, numbered, readable, structured

_HIDDEN = "__REDACTED__"


def request(span: Span) -> turns.LoggedRequest | None:
    if _hidden(attributes := span.attributes, "llm.input_messages."):
        return None
    body = _value(attributes, "input")
    listed = numbered(attributes, "llm.input_messages", no_gaps=True)
    logged = turns.request_of(body) if _is_provider_body(body) or not listed else None
    if not (messages := logged.messages if logged else _messages(listed)):
        return None
    settings = _parameters(attributes) | dict(logged.settings if logged else {})
    if settings.get("previous_response_id") or settings.get("conversation"):
        raise turns.Unsendable
    tools = [structured(tool["tool.json_schema"]) for tool in numbered(attributes, "llm.tools")]
    tools = turns.tools_of({"tools": tools} if tools else settings)
    return turns.LoggedRequest(messages, tools, settings)


def reply(span: Span) -> list[Message] | None:
    attributes = span.attributes
    if _hidden(attributes, "llm.output_messages."):
        return None
    body, listed = _value(attributes, "output"), numbered(attributes, "llm.output_messages")
    if (_is_provider_body(body) or not listed) and not isinstance(body, str):
        if answer := turns.answer_of(body):
            return answer
    elif not listed:
        return [{"role": "assistant", "content": body}]
    # The messages are choices if several were asked for, and otherwise the pieces of one reply.
    several = len(listed) > 1 and _parameters(attributes).get("n") not in (None, 1)
    return _messages(listed[:1] if several else listed) or None


def _hidden(attributes: Attributes, prefix: str) -> bool:
    return any(value == _HIDDEN and key.startswith(prefix) for key, value in attributes.items())


def _value(attributes: Attributes, direction: str) -> Any:
    """Return the raw body. Broken JSON raises, since a limit may have cut the messages too."""
    if (value := readable(attributes.get(f"{direction}.value"))) == _HIDDEN:
        return None
    is_json = attributes.get(f"{direction}.mime_type") == "application/json"
    return structured(value) if is_json else value


def _is_provider_body(body: Any) -> bool:
    return isinstance(body, dict) and "model" in body


def _parameters(attributes: Attributes) -> dict[str, Any]:
    parameters = attributes.get("llm.invocation_parameters")
    return {} if parameters in (None, _HIDDEN) else {**structured(parameters)}


def _messages(listed: list[dict[str, Any]]) -> list[Message]:
    return turns.messages_of(list(map(_message, listed)))


def _message(turn: Attributes) -> Message:
    calls = []
    for call in numbered(turn, "message.tool_calls"):
        arguments = call.get("tool_call.function.arguments", {})
        name = call["tool_call.function.name"]
        calls.append(make_tool_call(call.get("tool_call.id", ""), name, arguments))
    if name := turn.get("message.function_call_name"):
        calls.append(make_tool_call("", name, turn.get("message.function_call_arguments_json", {})))
    parts = []
    for part in numbered(turn, "message.contents"):
        if (kind := part.get("message_content.type", "text")) == "text":
            parts.append({"type": "text", "text": part.get("message_content.text", "")})
        elif kind == "image":
            parts.append(image(part["message_content.image.image.url"]))
        elif kind not in ("reasoning", "tool_use"):
            raise turns.Unsendable
    return {
        "role": turn["message.role"],
        "content": turn.get("message.content") or joined(parts),
        "tool_calls": calls,
        "tool_call_id": turn.get("message.tool_call_id"),
    }
