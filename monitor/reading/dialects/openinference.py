"""This dialect is that of OpenInference's spans. It prefers a provider's raw body to the numbered
messages, which leave things out."""

from typing import Any

from monitor.reading.model import (
    UNSEEN,
    Answer,
    Attachment,
    Call,
    Dialect,
    Fields,
    Message,
    Text,
    Unknown,
)
from monitor.reading.values import as_text, numbered, readable, structured

_HIDDEN = "__REDACTED__"


class OpenInference(Dialect):
    def span_request(self, attributes: Fields) -> Any:
        if _is_hidden(attributes, "llm.input_messages."):
            return None
        body = _value(attributes, "input")
        listed = numbered(attributes, "llm.input_messages", no_gaps=True)
        is_whole = isinstance(body, dict) and "model" in body
        return body if is_whole or not listed else list(map(_message, listed))

    def span_settings(self, attributes: Fields) -> Fields:
        tools = [structured(tool["tool.json_schema"]) for tool in numbered(attributes, "llm.tools")]
        parameters = _parameters(attributes)
        return parameters | {"tools": tools or parameters.get("tools")}

    def span_reply(self, attributes: Fields) -> Any:
        if _is_hidden(attributes, "llm.output_messages."):
            return None
        body, listed = _value(attributes, "output"), numbered(attributes, "llm.output_messages")
        signs = {"model", "candidates", "generations"}
        if not listed or (isinstance(body, dict) and not signs.isdisjoint(body)):
            return body
        # The messages are choices if several were asked for, and otherwise the pieces of one reply.
        several = _parameters(attributes).get("n") not in (None, 1)
        return Answer(list(map(_message, listed[:1] if several else listed)))


def _is_hidden(attributes: Fields, prefix: str) -> bool:
    return any(value == _HIDDEN and key.startswith(prefix) for key, value in attributes.items())


def _value(attributes: Fields, direction: str) -> Any:
    """Return the raw body. Broken JSON raises, since a limit may have cut the messages too."""
    if (value := readable(attributes.get(f"{direction}.value"))) == _HIDDEN:
        return None
    is_json = attributes.get(f"{direction}.mime_type") == "application/json"
    return structured(value) if is_json else value


def _parameters(attributes: Fields) -> dict[str, Any]:
    parameters = attributes.get("llm.invocation_parameters")
    return {} if parameters in (None, _HIDDEN) else {**structured(parameters)}


def _message(turn: Fields) -> Message:
    parts: list[Any] = [Text(as_text(said))] if (said := turn.get("message.content")) else []
    for part in () if parts else numbered(turn, "message.contents"):
        if (kind := part.get("message_content.type", "text")) in ("text", "reasoning"):
            text = part.get("message_content.text", "")
            parts.append(Text(text, "answer" if kind == "text" else "thought"))
        elif kind == "image":
            parts.append(Attachment.at(part["message_content.image.image.url"]))
        else:
            parts.append(UNSEEN if kind == "tool_use" else Unknown({"type": kind}))
    for call in numbered(turn, "message.tool_calls"):
        name, arguments = call["tool_call.function.name"], call.get("tool_call.function.arguments")
        parts.append(Call(call.get("tool_call.id"), name, arguments))
    if name := turn.get("message.function_call_name"):
        parts.append(Call(None, name, turn.get("message.function_call_arguments_json")))
    call_id = turn.get("message.tool_call_id")
    return {"role": turn["message.role"], "content": parts, "tool_call_id": call_id}
