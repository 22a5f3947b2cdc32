"""This endpoint speaks Anthropic's Messages API."""

import re
from typing import Any
from urllib.parse import urlsplit

import httpx

from monitor.config.endpoint import AnthropicSpec, Generation
from monitor.domain.messages import Prompt
from monitor.endpoints import conversation
from monitor.endpoints.conversation import (
    ConversationTurn,
    EarlierToolCall,
    Inexpressible,
    Media,
    Part,
    non_empty,
)
from monitor.endpoints.http.remote import RemoteEndpoint
from monitor.reading.dialects import DIALECTS
from monitor.reading.requests import SYSTEM

_SETTINGS = {name: name for name in ("max_tokens", "temperature", "top_p", "top_k")}
_SETTINGS["stop"] = "stop_sequences"
_ANY = {"type": "object"}
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class AnthropicEndpoint(RemoteEndpoint[AnthropicSpec]):
    dialect = DIALECTS["anthropic"]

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
