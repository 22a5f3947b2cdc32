"""This dialect is that of Amazon Bedrock's Converse API, and of its invocation logs. A block of
plain text is written as Gemini's is, and is read there."""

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
    Usage,
)
from monitor.reading.values import as_text, decoded

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "max_tokens": "maxTokens",
    "stop": "stopSequences",
}


class Bedrock(Dialect):
    request_keys = ("inputBodyJson",)
    reply_keys = ("outputBodyJson", "stream")
    finishes = {
        "filtered": "guardrail_intervened content_filtered",
        "broken_call": "malformed_tool_use",
        "lost": "malformed_model_output",
    }
    usages = (Usage("inputTokens + cacheReadInputTokens + cacheWriteInputTokens", "outputTokens"),)

    def part(self, value: Fields) -> Part | list[Part] | None:
        match value if len(value) == 1 else None:
            case {"toolUse": {"type": "server_tool_use"}} | {"cachePoint": _}:
                return UNSEEN
            case {"toolUse": use}:
                return Call(use.get("toolUseId"), use["name"], use.get("input") or {})
            case {"toolResult": {"type": str()}}:  # Only the result of a server's tool has a type.
                return UNSEEN
            case {"toolResult": result}:
                blocks = result["content"]
                content = [Text(as_text(one["json"])) if "json" in one else one for one in blocks]
                return Result(result["toolUseId"], content, failed=result.get("status") == "error")
            case {"reasoningContent": thought}:
                return Text(thought.get("reasoningText", thought).get("text", ""), "thought")
            case {"citationsContent": cited}:
                return [Text(block["text"]) for block in cited["content"]]
            case {"guardContent": {"text": {"text": str(text)}}}:
                return Text(text)
            case {"image": {"format": kind, "source": {"bytes": str(data)}}}:
                return Attachment.inline(data, f"image/{kind}")
            case {"document": {"format": "pdf", "source": {"bytes": str(data)}}}:
                return Attachment.inline(data, "application/pdf", filename="file.pdf")
        return None

    def tools(self, value: Fields) -> list[Fields] | None:
        if not (spec := value.get("toolSpec")):
            return None
        return [{**spec, "parameters": spec.get("inputSchema", {}).get("json")}]

    def settings(self, body: Fields) -> Fields:
        config = decoded(body.get("inferenceConfig")) or body
        settings: dict[str, Any] = {name: config.get(key) for name, key in _SETTINGS.items()}
        match offer := decoded(body.get("toolConfig")):
            case {"toolChoice": {"tool": {"name": name}}}:
                settings["tool_choice"] = {"type": "function", "name": name}
            case {"toolChoice": {"any": _}}:
                settings["tool_choice"] = "required"
        match decoded(body.get("outputConfig")):
            case {"textFormat": {"structure": {"jsonSchema": named}}}:
                schema = {"schema": decoded(named["schema"])}
                settings["response_format"] = {"type": "json_schema", **named, **schema}
        return settings | {"tools": offer.get("tools") if isinstance(offer, dict) else None}

    def response(self, body: Fields) -> Answer | None:
        match body:
            case {"output": {"message": {"content": content}}}:
                return Answer(content, body.get("stopReason"), body.get("usage"))
        return None

    def event(self, value: Fields) -> Answer | None:
        match value:
            case {"messageStart": _}:
                return Answer([])
            case {"contentBlockStart": {"start": {"toolUse": use}} as block} if "type" not in use:
                return Answer(Call(None, use["name"], {}, block.get("contentBlockIndex")))
            case {"contentBlockDelta": {"delta": {"toolUse": use}} as block}:
                return Answer(Call(None, None, use["input"], block.get("contentBlockIndex")))
            case {"contentBlockDelta": {"delta": {"text": _} | {"reasoningContent": _} as delta}}:
                return Answer([delta])
            case {"messageStop": stop}:
                return Answer(None, stop["stopReason"])
            case {"metadata": {"usage": usage}} if len(value) == 1:
                return Answer(usage=usage)
        is_error = len(value) == 1 and next(iter(value)).endswith("Exception")
        return Answer(error=value) if is_error else None
