"""This endpoint speaks OpenAI's Responses API."""

import json
from collections.abc import Iterator
from typing import Any

import httpx

from monitor.config.endpoint import Generation, ResponsesSpec
from monitor.domain.messages import Failure, Outcome, Prompt, Reply, content_text
from monitor.domain.text import one_line
from monitor.endpoints import conversation
from monitor.endpoints.conversation import ConversationTurn, Inexpressible, Part, non_empty
from monitor.endpoints.http.outcomes import classify_finish
from monitor.endpoints.http.remote import RemoteEndpoint
from monitor.endpoints.http.streams import StreamAssembler, StreamError
from monitor.endpoints.parts import alternatives, bearer, count, first_tokens, label, tool_call

_SETTINGS = {name: name for name in ("temperature", "top_p", "top_logprobs")}
_SETTINGS["max_tokens"] = "max_output_tokens"
_LOGPROBS = "message.output_text.logprobs"


class ResponsesEndpoint(RemoteEndpoint[ResponsesSpec]):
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

    def stream(self) -> StreamAssembler:
        return _ResponsesStream()

    def parse(self, body: Any) -> Outcome:
        return parse_response(body)


def parse_response(body: Any) -> Outcome:
    def items(kind: str) -> list[Any]:
        return [item for item in body["output"] if item["type"] == kind]

    if (status := body.get("status")) in ("queued", "in_progress"):
        return Failure("lost", "aborted", one_line(f"the response is still {status}"))
    parts = [part for item in items("message") for part in item["content"]]
    texts = [part for part in parts if part["type"] == "output_text"]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    thoughts = (item.get("content") or item.get("summary") or () for item in items("reasoning"))
    tokens = [token for part in texts[:1] for token in part.get("logprobs") or ()]
    calls, usage = items("function_call"), body.get("usage") or {}
    reply = Reply(
        text=content_text(texts) or refusal,
        reasoning="\n\n".join(part["text"] for thought in thoughts for part in thought) or None,
        tool_calls=tuple(tool_call(call["name"], call["arguments"]) for call in calls),
        logprobs=first_tokens(alternatives(tokens[0])) if tokens else (),
        prompt_tokens=count(usage.get("input_tokens")),
        completion_tokens=count(usage.get("output_tokens")),
        reasoning_tokens=count((usage.get("output_tokens_details") or {}).get("reasoning_tokens")),
        model=label(body.get("model")),
        id=label(body.get("id")),
    )
    reason = (body.get("incomplete_details") or {}).get("reason") or status
    reason = "stop" if reason == "completed" else reason
    return classify_finish(reply, "refusal" if refusal else reason)


class _ResponsesStream(StreamAssembler):
    """As in OpenAI's SDK, the reply is read from the closing event, or else from the finished
    items. So a fault in the deltas alone goes unseen."""

    closing_event = "response.completed"

    def __init__(self) -> None:
        self._items: dict[int, Any] = {}
        self._response: dict[str, Any] = {}

    def read(self, data: str) -> bool:
        return data != "[DONE]" and super().read(data)  # Gateways add it, and it closes nothing.

    def take(self, event: Any) -> bool:
        match event["type"]:
            case "response.output_item.done":
                self._items[event.get("output_index", len(self._items))] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._response, self.closed = event["response"], True
                if (error := self._response.get("error")) or kind == "response.failed":
                    raise StreamError(json.dumps({"error": error or kind}))
        return event["type"].endswith(".delta") and bool(event.get("delta"))

    def assemble(self) -> Any:
        items = [item for _, item in sorted(self._items.items())]
        return self._response | {"output": self._response.get("output") or items}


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
