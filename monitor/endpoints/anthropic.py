"""Anthropic's Messages API."""

import json
from collections.abc import Mapping
from typing import Any

import httpx

from monitor.config.endpoint import AnthropicSpec
from monitor.domain.probes import Outcome, Prompt, Reply, content_text
from monitor.endpoints.parts import conversation, count, label, tool_call
from monitor.endpoints.remote import RemoteEndpoint
from monitor.endpoints.sorting import finished

_SYSTEM = ("system", "developer")
_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicEndpoint(RemoteEndpoint[AnthropicSpec]):
    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        messages = conversation(prompt, self._generation)
        optional = {
            "system": "\n\n".join(
                content_text(m.get("content")) for m in messages if m["role"] in _SYSTEM
            ),
            "stop_sequences": self._generation.stop,
            "tools": [_tool(tool) for tool in prompt.tools],
        }
        body = {
            "model": self._remote.model,
            "messages": [_message(m) for m in messages if m["role"] not in _SYSTEM],
            **self._generation.model_dump(exclude_none=True, exclude={"system", "stop"}),
            **{name: value for name, value in optional.items() if value},
            **self._remote.body,
        }
        headers = {"anthropic-version": self._remote.version, **({"x-api-key": key} if key else {})}
        versioned = "/v1" in httpx.URL(self._remote.url).path
        return self.url("/messages" if versioned else "/v1/messages"), headers, body

    def parse(self, body: Any) -> Outcome:
        usage = body.get("usage") or {}

        def blocks(kind: str) -> list[Any]:
            return [block for block in body["content"] if block["type"] == kind]

        inputs = [count(usage.get(name)) for name in _INPUT]
        reply = Reply(
            text="".join(block["text"] for block in blocks("text")),
            reasoning="".join(block["thinking"] for block in blocks("thinking")) or None,
            tool_calls=tuple(tool_call(b["name"], b["input"]) for b in blocks("tool_use")),
            prompt_tokens=None if inputs[0] is None else sum(filter(None, inputs)),
            completion_tokens=count(usage.get("output_tokens")),
            reasoning_tokens=count(
                (usage.get("output_tokens_details") or {}).get("thinking_tokens")
            ),
            model=label(body.get("model")),
            id=label(body.get("id")),
        )
        return finished(reply, body.get("stop_reason"))


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    function = dict(tool.get("function", tool))
    return {"input_schema": function.pop("parameters", {"type": "object"}), **function}


def _message(message: Mapping[str, Any]) -> Mapping[str, Any]:
    text = content_text(message.get("content"))
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
        return {"role": "user", "content": [{**result, "content": text}]}
    if not message.get("tool_calls"):
        return {"role": message["role"], "content": message.get("content")}
    content: list[Mapping[str, Any]] = [{"type": "text", "text": text}] if text else []
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        content.append({"type": "tool_use", "id": call.get("id"), "name": name, "input": arguments})
    return {"role": "assistant", "content": content}
