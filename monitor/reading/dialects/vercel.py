"""This dialect is that of Vercel's AI SDK: its messages, results, streams and telemetry."""

from itertools import groupby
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
from monitor.reading.values import as_text, decoded, first_of, readable, structured

_STEPS = ("step-start", "start-step")
_ENDS = ("finish", "step-finish", "finish-step")


class Vercel(Dialect):
    setting_keys = ("toolChoice", "maxOutputTokens")
    finishes = {"stop": "tool-calls", "filtered": "content-filter", "lost": "other"}
    usages = (
        Usage("inputTokens", "outputTokens", "reasoningTokens"),
        Usage("promptTokens", "completionTokens", "outputTokenDetails.reasoningTokens"),
    )

    def part(self, value: Fields) -> Part | list[Part] | None:
        match value:
            case {"providerExecuted": True} | {"type": "step-start" | "source" | "source-url"}:
                return UNSEEN
            case {"type": "tool-invocation", "toolInvocation": inner}:
                return [_call(inner), *[_result(inner)] * ("result" in inner)]
            case {"type": "tool-result" | "tool-error"}:
                return _result(value)
            case {"toolCallId": _, "state": state}:  # A chat's page keeps a result in its call.
                return [_call(value), *[_result(value)] * state.startswith("output")]
            case {"toolCallId": _, "toolName": _}:
                return _call(value)
            case {"type": "image", "image": str(data)} | {"type": "file", "data": str(data)}:
                return _attachment(data, first_of(value, "mediaType", "mimeType") or "image/jpeg")
            case {"type": "file", "url": str(url), "mediaType": kind}:
                return _attachment(url, kind)
        return None

    def turn(self, value: Fields) -> Turn | None:
        """Convert a message of a chat's page. In each step, all calls precede the results."""
        match value:
            case {"role": "assistant", "parts": [{"type": "step-start"}, *_] as parts}:
                ordered: list[Any] = []
                for _, step in groupby(parts, lambda part: part["type"] == "step-start"):
                    read = (self.part(part) or part for part in step)
                    flat = (
                        one for some in read for one in (some if type(some) is list else [some])
                    )
                    ordered += sorted(flat, key=lambda part: isinstance(part, Result))
                return Turn("assistant", None, ordered)
        return None

    def tools(self, value: Fields) -> list[Fields] | None:
        match decoded(value.get("inputSchema") or value.get("parameters")):
            case {"jsonSchema": schema}:
                return [{**value, "parameters": schema}]
        return [{**value, "parameters": value["inputSchema"]}] if "inputSchema" in value else None

    def settings(self, body: Fields) -> Fields:
        match choice := decoded(body.get("toolChoice")):
            case {"toolName": name}:
                choice = {"type": "function", "name": name}
        return {"tool_choice": choice}

    def response(self, body: Fields) -> Answer | None:
        match body:
            case {"steps": [*_, {"finishReason": _} as last]}:
                return self.response(last)
            case {"finishReason": _, "content": list(content)}:
                return _answer(body, content)
            case {"finishReason": _, "object": value}:
                return _answer(body, as_text(value))
            case {"finishReason": _, "text": str(text)}:
                thought = Text(first_of(body, "reasoningText", "reasoning") or "", "thought")
                thoughts = [thought] * isinstance(thought.text, str)
                return _answer(body, [text, *thoughts, *(body.get("toolCalls") or ())])
        return None

    def event(self, value: Fields) -> Answer | None:
        match kind := value.get("type"):
            case "text-delta" | "reasoning-delta":
                text = first_of(value, "text", "delta", "textDelta")
                return Answer(Text(text, "answer" if kind == "text-delta" else "thought"))
            case "tool-call" | "tool-input-available" | "tool-input-error":
                return Answer(UNSEEN if value.get("providerExecuted") else _call(value))
            case "abort":
                return Answer(error=value)
            case _ if kind in _STEPS:  # An agent's reply is its last step.
                return Answer([], replaces=True)
            case _ if kind in _ENDS:
                answer = _answer(value, None)
                answer.closes = kind == "finish"
                return answer
        return None

    def span_request(self, attributes: Fields) -> Any:
        if _asks_for_object(attributes):
            raise ValueError("the schema is not recorded")
        return structured(attributes.get("ai.prompt.messages"))

    def span_settings(self, attributes: Fields) -> Fields:
        return {
            "tools": readable(attributes.get("ai.prompt.tools")),
            "toolChoice": readable(attributes.get("ai.prompt.toolChoice")),
            "response_format": {"type": "json_object"} if _asks_for_object(attributes) else None,
        }

    def span_reply(self, attributes: Fields) -> Any:
        text = readable(first_of(attributes, "ai.response.text", "ai.response.object"))
        calls = structured(attributes.get("ai.response.toolCalls")) or []
        thought = Text(readable(attributes.get("ai.response.reasoning", "")), "thought")
        return None if text is None and not calls else Answer([text or "", thought, *calls])


def _asks_for_object(attributes: Fields) -> bool:
    return "Object" in str(attributes.get("ai.operationId"))


def _call(value: Fields) -> Call:
    name = value.get("toolName") or value["type"].removeprefix("tool-")
    return Call(value["toolCallId"], name, first_of(value, "input", "args"))


def _result(value: Fields) -> Result:
    failed = bool(first_of(value, "errorText", "error", "isError"))
    match output := first_of(value, "output", "result", "errorText", "error"):
        case {"type": "content", "value": list(parts)}:
            return Result(value["toolCallId"], parts)
        case {"type": "text" | "json" | "error-text" | "error-json" as kind, "value": inner}:
            output, failed = inner, kind.startswith("error")
    return Result(value["toolCallId"], as_text(output), failed=failed)


def _attachment(data: str, kind: str) -> Attachment:
    return Attachment.at(data, kind) if ":" in data[:8] else Attachment.inline(data, kind)


def _answer(body: Fields, content: Any) -> Answer:
    """Return the answer with the provider's own reason where the SDK has no word for that."""
    if isinstance(reason := body.get("finishReason"), dict):
        raw, reason = reason.get("raw"), reason.get("unified")
    else:
        raw = body.get("rawFinishReason")
    about = body.get("response") or {}
    reason = raw if raw and reason == "other" else None if reason == "unknown" else reason
    return Answer(content, reason, body.get("usage"), about.get("modelId"), about.get("id"))
