"""This endpoint speaks Anthropic's Messages API."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx
import jiter

from monitor.config.endpoint import AnthropicSpec, Generation
from monitor.domain.messages import Outcome, Prompt, Reply
from monitor.endpoints import conversation
from monitor.endpoints.conversation import (
    SYSTEM,
    ConversationTurn,
    EarlierToolCall,
    Inexpressible,
    Media,
    Part,
    non_empty,
)
from monitor.endpoints.http.outcomes import classify_finish
from monitor.endpoints.http.remote import RemoteEndpoint
from monitor.endpoints.http.streams import StreamAssembler, TextBuffer, non_null
from monitor.endpoints.parts import count, label, tool_call

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_SETTINGS = {name: name for name in ("max_tokens", "temperature", "top_p", "top_k")}
_SETTINGS["stop"] = "stop_sequences"
_ANY = {"type": "object"}
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class AnthropicEndpoint(RemoteEndpoint[AnthropicSpec]):
    @classmethod
    def body(cls, spec: AnthropicSpec, generation: Generation, prompt: Prompt) -> Any:
        if prompt.generation and not generation.max_tokens:
            raise Inexpressible("a request without max_tokens", "give the prompt a limit")
        turns = list(conversation.turns(prompt, generation))
        tools = conversation.tool_functions(prompt)
        optional = {
            "system": "\n\n".join(turn.text for turn in turns if turn.role in SYSTEM),
            "tools": [{"input_schema": tool.pop("parameters", _ANY), **tool} for tool in tools],
            "tool_choice": _choice(prompt),
            "output_config": _format(prompt),
        }
        fields = {
            "model": spec.model,
            "messages": _messages([turn for turn in turns if turn.role not in SYSTEM]),
            **conversation.api_settings(generation, _SETTINGS),
            **non_empty(optional),
        }
        body = conversation.merge_body(fields, spec.body, ["output_config"])
        return body | non_empty({"stream": spec.stream})

    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        headers = {"anthropic-version": self._spec.version, **({"x-api-key": key} if key else {})}
        versioned = "/v1" in urlsplit(self._spec.url).path
        return self.url("/messages" if versioned else "/v1/messages"), headers

    def stream(self) -> StreamAssembler:
        return _AnthropicStream()

    def parse(self, body: Any) -> Outcome:
        usage = body.get("usage") or {}

        def blocks(kind: str) -> list[Any]:
            return [block for block in body["content"] if block["type"] == kind]

        inputs = [count(usage.get(name)) for name in _INPUT_COUNTS]
        details = usage.get("output_tokens_details") or {}
        reply = Reply(
            text="".join(block["text"] for block in blocks("text")),
            reasoning="".join(block["thinking"] for block in blocks("thinking")) or None,
            tool_calls=tuple(tool_call(use["name"], use["input"]) for use in blocks("tool_use")),
            prompt_tokens=None if inputs[0] is None else sum(filter(None, inputs)),
            completion_tokens=count(usage.get("output_tokens")),
            reasoning_tokens=count(details.get("thinking_tokens")),
            model=label(body.get("model")),
            id=label(body.get("id")),
        )
        return classify_finish(reply, body.get("stop_reason"))


class _AnthropicStream(StreamAssembler):
    closing_event = "message_stop"

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[int, TextBuffer] = defaultdict(TextBuffer)

    def take(self, event: Any) -> bool:
        match event["type"]:
            case "message_start":
                self._message = event["message"]
                self._blocks = dict(enumerate(self._message.get("content") or ()))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                return any(map(block.get, ("text", "thinking", "name")))
            case "content_block_delta" if key := _DELTAS.get(event["delta"]["type"]):
                return self._pieces[event["index"]].add(event["delta"][key])
            case "message_delta":  # Its counts are totals.
                usage = non_null(self._message.get("usage")) | non_null(event.get("usage"))
                self._message |= non_null(event["delta"]) | {"usage": usage}
            case "message_stop":
                self.closed = True
        return False

    def assemble(self) -> Any:
        if not self._message:
            raise ValueError("no message_start")
        for index, pieces in self._pieces.items():
            block, text = self._blocks[index], str(pieces)
            if (kind := block["type"]) in ("text", "thinking"):
                block[kind] = block.get(kind, "") + text
            elif text:
                block["input"] = self._arguments(text)
        return self._message | {"content": list(self._blocks.values())}

    def _arguments(self, text: str) -> Any:
        """Parse a call's arguments. The SDK closes any JSON that is cut short, which hides a broken
        call. Here it is closed only if the tokens ran out, as a server does unstreamed."""
        with suppress(ValueError):
            if self._message.get("stop_reason") == "max_tokens":
                return jiter.from_json(text.encode(), partial_mode=True)
            return json.loads(text)
        return text


def _choice(prompt: Prompt) -> Part | None:
    match conversation.tool_choice(prompt):
        case None:
            return None
        case mode, []:
            return {"type": "any" if mode == "required" else mode}
        case "required", [name]:
            return {"type": "tool", "name": name}
    raise Inexpressible("a tool_choice that allows only some tools")


def _format(prompt: Prompt) -> Part | None:
    if (prompt.response_format or {}).get("type") == "json_object":
        raise Inexpressible("the response_format json_object", "give it a json_schema")
    schema = conversation.response_schema(prompt)
    return None if schema is None else {"format": {"type": "json_schema", "schema": schema}}


def _messages(turns: list[ConversationTurn]) -> list[dict[str, Any]]:
    """Return the API's messages. The results of parallel calls share one message."""
    messages: list[dict[str, Any]] = []
    for before, turn in zip([None, *turns], turns, strict=False):
        blocks = list(map(_block, turn.parts))
        content = turn.content if isinstance(turn.content, str) else blocks
        if turn.answers:
            if not (before and before.answers):
                messages.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": _id(turn.answers), "content": content}
            messages[-1]["content"].append(result)
        else:
            calls = [
                {"type": "tool_use", "id": _id(call), "name": call.name, "input": call.values()}
                for call in turn.calls
            ]
            messages.append({"role": turn.role, "content": [*blocks, *calls] if calls else content})
    return messages


def _id(call: EarlierToolCall) -> str:
    """Return a call's id without the characters of other providers' ids that this API rejects."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.id)


def _block(part: Part) -> Part:
    """Return a part as a content block. Anthropic's blocks pass as they are."""
    kind = part["type"]
    if kind == "image_url":
        return {"type": "image", "source": _source(conversation.full_image(part), _IMAGES)}
    if kind == "file":
        source = _source(conversation.attached_file(part), ("application/pdf",))
        return {"type": "document", "source": source}
    if kind == "refusal" or kind.startswith(("input_", "output_")) or kind.endswith("_url"):
        raise Inexpressible(conversation.describe_part(part))
    return part


def _source(media: Media, kinds: tuple[str, ...]) -> Part:
    if media.data is None:
        return {"type": "url", "url": media.url}
    if media.kind not in kinds:
        raise Inexpressible(f"data of the type {media.kind}", f"convert it to {' or '.join(kinds)}")
    return {"type": "base64", "media_type": media.kind, "data": media.data}
