"""This dialect is that of Anthropic's Messages API."""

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
from monitor.reading.values import decoded

_BY_SERVER = ("_tool_use", "_tool_result", "_tool_listing")


class Anthropic(Dialect):
    finishes = {
        "stop": "end_turn stop_sequence tool_use",
        "length": "max_tokens pause_turn compaction",
        "context_length": "model_context_window_exceeded",
        "filtered": "refusal",
        "lost": "schema_enforcement_failed server_timeout",
    }
    usages = (
        Usage(
            "input_tokens + cache_creation_input_tokens + cache_read_input_tokens",
            "output_tokens",
            "output_tokens_details.thinking_tokens",
        ),
    )
    closing_event = "message_stop"

    def part(self, value: Fields) -> Part | None:
        match value:
            case {"type": "tool_use"}:
                return Call(value.get("id"), value["name"], value.get("input") or {})
            case {"type": "tool_result"}:
                failed = bool(value.get("is_error"))
                return Result(value["tool_use_id"], value.get("content", ""), failed=failed)
            case {"type": "image", "source": {"type": "url", "url": str(url)}}:
                return Attachment.at(url)
            case {"type": "image", "source": {"media_type": kind, "data": data}}:
                return Attachment.inline(data, kind)
            case {"type": "document", "source": {"type": "base64"} as source}:
                return Attachment.inline(source["data"], source["media_type"], filename="file.pdf")
            case {"type": "document" | "search_result", "source": _}:
                return Attachment(value)  # Only Anthropic's API can be sent these.
            case {"type": str(kind)} if kind.endswith(_BY_SERVER):
                return UNSEEN
        return None

    def tools(self, value: Fields) -> list[Fields] | None:
        if "input_schema" not in value:
            return None
        return [{**value, "parameters": value["input_schema"]}]

    def settings(self, body: Fields) -> Fields:
        config = decoded(body.get("output_config"))
        shape = config.get("format") if isinstance(config, dict) else None
        shape = shape or body.get("output_format")
        return {"response_format": shape} if isinstance(shape, dict) else {}

    def response(self, body: Fields) -> Answer | None:
        is_message = body.get("type") == "message" and "status" not in body
        if isinstance(body.get("content"), list) and (is_message or "stop_reason" in body):
            return _answer(body) if body.get("role", "assistant") == "assistant" else None
        return None

    def event(self, value: Fields) -> Answer | None:
        match value:
            case {"type": "message_start"}:
                return _answer(value["message"])
            case {"type": "content_block_start", "content_block": {"type": "tool_use"} as use}:
                return Answer(Call(None, use["name"], use.get("input") or {}, value["index"]))
            case {"type": "content_block_start"}:
                return Answer([value["content_block"]])
            case {"type": "content_block_delta", "delta": {"type": "text_delta"} as delta}:
                return Answer(Text(delta["text"]))
            case {"type": "content_block_delta", "delta": {"type": "thinking_delta"} as delta}:
                return Answer(Text(delta["thinking"], "thought"))
            case {"type": "content_block_delta", "delta": {"partial_json": piece}}:
                return Answer(Call(None, None, piece, value["index"]))
            case {"type": "message_delta"}:  # Its counts are totals.
                return Answer(None, value["delta"].get("stop_reason"), value.get("usage"))
            case {"type": "message_stop"}:
                return Answer(closes=True)
        return None


def _answer(body: Fields) -> Answer:
    get = body.get
    return Answer(get("content") or [], get("stop_reason"), get("usage"), get("model"), get("id"))
