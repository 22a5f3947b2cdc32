"""Requests and replies in OpenInference's conventions.

Each function gives None where nothing was captured, and raises where that cannot be read. A
provider's own body is preferred to the numbered messages, which leave things out.
"""

from typing import Any

from monitor.datasets import turns
from monitor.datasets.published import Message, written_call
from monitor.traffic.spans.genai import image, joined
from monitor.traffic.spans.span import Attributes, Span, numbered, readable, structured

_HIDDEN = "__REDACTED__"


def request(span: Span) -> turns.LoggedRequest | None:
    own = span.attributes
    if _hidden(own, "llm.input_messages."):
        return None
    body, listed = _value(own, "input"), numbered(own, "llm.input_messages", whole=True)
    found = turns.request_of(body) if _is_providers(body) or not listed else None
    if not (messages := found.messages if found else _messages(listed)):
        return None
    settings = _parameters(own) | dict(found.settings if found else {})
    if settings.get("previous_response_id") or settings.get("conversation"):
        raise turns.Unsendable
    tools = [structured(tool["tool.json_schema"]) for tool in numbered(own, "llm.tools")]
    return turns.LoggedRequest(
        messages, turns.tools_of({"tools": tools} if tools else settings), settings
    )


def reply(span: Span) -> list[Message] | None:
    own = span.attributes
    if _hidden(own, "llm.output_messages."):
        return None
    body, listed = _value(own, "output"), numbered(own, "llm.output_messages")
    if (_is_providers(body) or not listed) and not isinstance(body, str):
        if found := turns.answer_of(body):
            return found
    elif not listed:
        return [{"role": "assistant", "content": body}]
    # They are choices if several were asked for, and otherwise the pieces of one reply.
    several = len(listed) > 1 and _parameters(own).get("n") not in (None, 1)
    return _messages(listed[:1] if several else listed) or None


def _hidden(own: Attributes, prefix: str) -> bool:
    return any(value == _HIDDEN and key.startswith(prefix) for key, value in own.items())


def _value(own: Attributes, which: str) -> Any:
    """JSON that does not parse shows a limit on length, which may have cut the messages too."""
    if (value := readable(own.get(f"{which}.value"))) == _HIDDEN:
        return None
    return structured(value) if own.get(f"{which}.mime_type") == "application/json" else value


def _is_providers(body: Any) -> bool:
    return isinstance(body, dict) and "model" in body


def _parameters(own: Attributes) -> dict[str, Any]:
    given = own.get("llm.invocation_parameters")
    return {} if given in (None, _HIDDEN) else {**structured(given)}


def _messages(listed: list[dict[str, Any]]) -> list[Message]:
    return turns.messages_of(list(map(_message, listed)))


def _message(turn: Attributes) -> Message:
    calls = [
        written_call(
            own.get("tool_call.id", ""),
            own["tool_call.function.name"],
            own.get("tool_call.function.arguments", {}),
        )
        for own in numbered(turn, "message.tool_calls")
    ]
    if name := turn.get("message.function_call_name"):
        calls.append(written_call("", name, turn.get("message.function_call_arguments_json", {})))
    parts = []
    for own in numbered(turn, "message.contents"):
        if (kind := own.get("message_content.type", "text")) == "text":
            parts.append({"type": "text", "text": own.get("message_content.text", "")})
        elif kind == "image":
            parts.append(image(own["message_content.image.image.url"]))
        elif kind not in ("reasoning", "tool_use"):
            raise turns.Unsendable
    return {
        "role": turn["message.role"],
        "content": turn.get("message.content") or joined(parts),
        "tool_calls": calls,
        "tool_call_id": turn.get("message.tool_call_id"),
    }
