"""This endpoint speaks OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

import httpx

from monitor.config.endpoint import Generation, ResponsesSpec
from monitor.domain.messages import Prompt
from monitor.endpoints import conversation
from monitor.endpoints.conversation import ConversationTurn, Inexpressible, Part, non_empty
from monitor.endpoints.http.remote import RemoteEndpoint, bearer
from monitor.reading.dialects import DIALECTS

_SETTINGS = {name: name for name in ("temperature", "top_p", "top_logprobs")}
_SETTINGS["max_tokens"] = "max_output_tokens"
_LOGPROBS = "message.output_text.logprobs"


class ResponsesEndpoint(RemoteEndpoint[ResponsesSpec]):
    dialect = DIALECTS["responses"]

    @classmethod
    def body(cls, spec: ResponsesSpec, generation: Generation, prompt: Prompt) -> Any:
        # Unlike the chat API, this one takes a tool to be strict unless it is told otherwise.
        usual = {"type": "function", "parameters": None, "strict": False}
        optional = {
            "tools": [usual | function for function in conversation.tool_functions(prompt)],
            "tool_choice": _choice(prompt),
            "text": _format(prompt),
        }
        turns = conversation.turns(prompt, generation)
        fields = {
            "model": spec.model,
            "input": [item for turn in turns for item in _items(turn)],
            "store": False,  # This asks the provider not to keep the request.
            **conversation.api_settings(generation, _SETTINGS),
            **non_empty(optional),
        }
        body = conversation.merge_body(fields, spec.body, ["text"])
        if generation.top_logprobs:
            body["include"] = list(dict.fromkeys([*(body.get("include") or ()), _LOGPROBS]))
        return body | non_empty({"stream": spec.stream})

    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        return self.url("/responses"), bearer(key)


def _choice(prompt: Prompt) -> str | Part | None:
    if not (choice := conversation.tool_choice(prompt)):
        return None
    tools = [{"type": "function", "name": name} for name in choice.names]
    if choice.mode == "required" and len(tools) == 1:
        return tools[0]
    return {"type": "allowed_tools", "mode": choice.mode, "tools": tools} if tools else choice.mode


def _format(prompt: Prompt) -> Part | None:
    if not (wanted := prompt.response_format):
        return None
    return {"format": {"type": wanted["type"], **wanted.get("json_schema", {})}}


def _items(turn: ConversationTurn) -> Iterator[Part]:
    is_text = all(part.get("type") == "text" for part in turn.parts)
    content = turn.text if is_text or turn.role == "assistant" else [*map(_part, turn.parts)]
    if turn.answers:
        yield {"type": "function_call_output", "call_id": turn.answers.id, "output": content}
    elif content or not turn.calls:
        yield {"role": turn.role, "content": content}
    for call in turn.calls:
        named = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield {"type": "function_call", **named}


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            media, detail = conversation.image(part)
            return {"type": "input_image", "image_url": media.url, "detail": detail}
        case "file":
            return {"type": "input_file", **part["file"]}
        case "input_text" | "input_image" | "input_file":
            return part
    raise Inexpressible(conversation.describe_part(part))
