"""Requests and replies as logs hold them, put into the shape of OpenAI's chat API.

These functions go by a value's shape, since gateways and tracers pass on whichever API was spoken.
On a value that has a known shape but is broken, they raise LookupError, TypeError or the like.
"""

import json
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from monitor.datasets.published import (
    SPEAKERS,
    Message,
    anthropic_message,
    system_message,
    whole_conversation,
    written_call,
)
from monitor.domain.errors import InputError
from monitor.domain.messages import Reply, ToolCall, content_text
from monitor.domain.reasoning import tidy
from monitor.domain.text import one_line, well_formed

_ROLES = {**SPEAKERS, "ai": "assistant"}
_ITEMS = ("function_call", "function_call_output", "reasoning", "message", "human", "ai")
_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "input_image")
_TEXTS = ("input_text", "output_text")
_BODY = {"input", "prompt", "instructions", "system", "tools", "tool_choice", "parallel_tool_calls"}
_BODY |= {"temperature", "top_p", "max_tokens", "max_output_tokens", "previous_response_id"}
_SAID = {"content", "tool_calls", "function_call", "refusal", "additional_kwargs"}


class Unsendable(Exception):
    """A message has a part that OpenAI's chat API has no place for."""


class LoggedRequest(NamedTuple):
    """`settings` is the rest of the request's body."""

    messages: list[Message]
    tools: list[Message]
    settings: Mapping[str, Any]


def decoded(value: Any) -> Any:
    """An object or a list that was saved as JSON text, once or twice over. Else `value` itself."""
    inner = value
    with suppress(ValueError, RecursionError):
        while isinstance(inner, str) and inner.lstrip()[:1] in ("[", "{", '"'):
            inner = json.loads(inner)
    return inner if isinstance(inner, dict | list) else value


def request_of(value: Any) -> LoggedRequest | None:
    """From a prompt's text, a list of messages, or a request's body."""
    own = decoded(value)
    if isinstance(own, list) and own and _is_conversation(own[0]):
        own = own[0]
    if _is_conversation(own):
        # LangChain lists the tools that were offered as messages.
        offered = [m["content"] for m in own if _offers_tool(m)]
        messages = messages_of([m for m in own if not _offers_tool(m)])
        return LoggedRequest(messages, tools_of({"tools": offered}), {})
    if not isinstance(own, dict):
        said = isinstance(value, str) and value.strip() and own != []
        return LoggedRequest([{"role": "user", "content": value}], [], {}) if said else None
    # A prompt may itself be JSON, with a key like `input`.
    is_body = "model" in own or own.keys() <= _BODY
    for key in ("body", "messages", "kwargs", *("input", "prompt") * is_body):
        if found := request_of(own.get(key)):
            system = system_message(own.get("system") or own.get("instructions"))
            return LoggedRequest(
                system + found.messages, found.tools or tools_of(own), found[2] or own
            )
    return None


def tools_of(body: Any) -> list[Message]:
    """Functions only. A provider's built-in tools, such as its web search, are left out."""
    listed = decoded(body.get("tools") or body.get("functions")) if isinstance(body, dict) else None
    functions = []
    for tool in listed or ():
        own = tool.get("function", tool)
        if own is not tool or tool.get("type", "function") == "function" or "input_schema" in own:
            kept = {"name": own["name"]}
            kept |= {key: own[key] for key in ("description", "strict") if own.get(key) is not None}
            schema = own.get("parameters") or own.get("input_schema")
            functions.append(kept | ({"parameters": schema} if schema else {}))
    return functions


def answer_of(value: Any) -> list[Message] | None:
    """The assistant's messages in a response or in a part of one. None if it is no such thing."""
    own = decoded(value)
    if _is_conversation(own):  # a list of choices, or of the Responses API's items
        items = any(item.get("type") in _ITEMS for item in own)
        if not items and all(item.get("role") == "assistant" for item in own):
            return messages_of(own[:1])
        return split_reply(messages_of(own))[1]
    if not isinstance(own, dict):
        return None
    if isinstance(choices := own.get("choices"), list) and all(map(_is_choice, choices)):
        first = [one.get("message") or {"content": one.get("text")} for one in choices[:1]]
        return messages_of([{**message, "role": "assistant"} for message in first])
    if _is_conversation([own]) or (own and own.keys() <= _SAID):
        return split_reply(messages_of([{"role": "assistant", **own}]))[1]
    inner = (answer_of(own.get(key)) for key in ("body", "message", "output", "messages"))
    failed = own.get("error") and own.keys() <= {"error", "type"}
    return next((found for found in inner if found is not None), [] if failed or not own else None)


def split_reply(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """What comes before the assistant's messages at the end, and those."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    return list(messages[:end]), list(messages[end:])


def reply_of(messages: Iterable[Mapping[str, Any]]) -> Reply:
    """The assistant's messages, as one reply without reasoning."""
    texts, calls = [], list[ToolCall]()
    for message in messages:
        texts.append(content_text(message.get("content")))
        functions = (own["function"] for own in message.get("tool_calls") or ())
        calls += (ToolCall(*(well_formed(f[k]) for k in ToolCall._fields)) for f in functions)
    return Reply(tidy(Reply("\n".join(filter(None, texts)))).text, tool_calls=tuple(calls))


def message_of(reply: Reply) -> Message:
    calls = [written_call(f"call_{n}", *call) for n, call in enumerate(reply.tool_calls, 1)]
    if not calls:
        return {"role": "assistant", "content": reply.text}
    return {"role": "assistant", "content": reply.text or None, "tool_calls": calls}


def messages_of(turns: Sequence[Mapping[str, Any]]) -> list[Message]:
    """With only the keys that an endpoint takes, and an id on every call and result."""
    if any("from" in turn and "role" not in turn for turn in turns):
        turns = whole_conversation(list(map(dict, turns)))
    messages: list[Message] = []
    unanswered = OrderedDict[str, None]()
    for number, turn in enumerate(turns, 1):
        for message in _messages(number, turn):
            if calls := message.get("tool_calls"):
                ids = OrderedDict.fromkeys(call["id"] for call in calls)
                if turn.get("type") == "function_call" and messages and unanswered:
                    message["tool_calls"] = messages.pop()["tool_calls"]
                    message["tool_calls"] += calls
                    unanswered |= ids
                else:
                    unanswered = ids
            elif message["role"] == "tool" and unanswered:
                unanswered.pop(message.setdefault("tool_call_id", next(iter(unanswered))), None)
            else:
                unanswered.clear()
            messages.append(message)
    return messages


def _messages(number: int, turn: Mapping[str, Any]) -> list[Message]:
    match turn.get("type"):
        case "function_call":
            call = written_call(turn["call_id"], turn["name"], turn["arguments"])
            return [{"role": "assistant", "content": None, "tool_calls": [call]}]
        case "function_call_output":
            turn = {"role": "tool", "tool_call_id": turn["call_id"], "content": turn["output"]}
        case str(kind) if "role" not in turn and kind not in _ROLES:
            return []  # reasoning, or a built-in tool's work
    speaker = str(turn.get("role") or turn["type"])
    if (role := _ROLES.get(speaker.strip().lower(), "call")) == "call":
        problem = f"turn {number} is from {one_line(speaker, 40)!r}"
        raise InputError(f"{problem}; use system, user, assistant or tool")
    content: Any = turn.get("content") or turn.get("refusal")
    if _are_parts(content) and any(own["type"] in _BLOCKS + _TEXTS for own in content):
        try:
            return anthropic_message(role, content)
        except InputError:
            raise Unsendable from None
    if not (content is None or isinstance(content, str) or _are_parts(content)):
        content = json.dumps(content, ensure_ascii=False)
    if calls := _calls(number, turn):
        return [{"role": role, "content": content, "tool_calls": calls}]
    if "parts" in turn:
        raise Unsendable
    kept = {key: turn[key] for key in ("name", "tool_call_id") if turn.get(key)}
    return [{"role": role, "content": content or "", **kept}]


def _calls(number: int, turn: Mapping[str, Any]) -> list[Message]:
    listed: Any = turn.get("tool_calls") or (turn.get("additional_kwargs") or {}).get("tool_calls")
    calls = []
    older = [own] if (own := turn.get("function_call")) else []
    for index, call in enumerate(decoded(listed) or older, 1):
        function = call.get("function", call)
        arguments = function.get("arguments", function.get("args"))
        identifier = call.get("id") or f"call_{number}_{index}"
        calls.append(written_call(identifier, function["name"], arguments or {}))
    return calls


def _is_conversation(value: Any) -> bool:
    def is_turn(item: Any) -> bool:
        if not isinstance(item, dict):
            return False
        spoken = "role" in item and not (_SAID | {"parts", "value"}).isdisjoint(item)
        return spoken or {"from", "value"} <= item.keys() or item.get("type") in _ITEMS

    return isinstance(value, list) and any(map(is_turn, value))


def _is_choice(value: Any) -> bool:
    return isinstance(value, dict) and ("message" in value or {"text", "index"} <= value.keys())


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "type" in v for v in value)


def _offers_tool(message: Mapping[str, Any]) -> bool:
    return message.get("role") == "tool" and _is_tool(message.get("content"))


def _is_tool(value: Any) -> bool:
    own = value.get("function", value) if isinstance(value, dict) else None
    return isinstance(own, dict) and "name" in own and own.keys() != {"name", "content"}
