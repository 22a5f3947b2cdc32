"""This module converts logged requests and replies to the shape of OpenAI's chat API.

Its functions go by a value's shape, since gateways and tracers pass on whichever API was spoken.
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
    make_tool_call,
    system_message,
    whole_conversation,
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
_REPLY_KEYS = {"content", "tool_calls", "function_call", "refusal", "additional_kwargs"}


class Unsendable(Exception):
    """A message has a part that OpenAI's chat API has no place for."""


class LoggedRequest(NamedTuple):
    """A logged request's `settings` are the rest of its body."""

    messages: list[Message]
    tools: list[Message]
    settings: Mapping[str, Any]


def decoded(value: Any) -> Any:
    """Return the object or list that `value` holds as JSON text, even twice over; else `value`."""
    inner = value
    with suppress(ValueError, RecursionError):
        while isinstance(inner, str) and inner.lstrip()[:1] in ("[", "{", '"'):
            inner = json.loads(inner)
    return inner if isinstance(inner, dict | list) else value


def request_of(value: Any) -> LoggedRequest | None:
    """Return the request in a prompt's text, a list of messages, or a request's body."""
    parsed = decoded(value)
    if isinstance(parsed, list) and parsed and _is_conversation(parsed[0]):
        parsed = parsed[0]
    if _is_conversation(parsed):
        # LangChain lists the tools that were offered as messages.
        offered = [message["content"] for message in parsed if _offers_tool(message)]
        messages = messages_of([message for message in parsed if not _offers_tool(message)])
        return LoggedRequest(messages, tools_of({"tools": offered}), {})
    if not isinstance(parsed, dict):
        is_text = isinstance(value, str) and value.strip() and parsed != []
        return LoggedRequest([{"role": "user", "content": value}], [], {}) if is_text else None
    # A prompt may itself be JSON, with a key like `input`.
    is_body = "model" in parsed or parsed.keys() <= _BODY
    for key in ("body", "messages", "kwargs", *("input", "prompt") * is_body):
        if inner := request_of(parsed.get(key)):
            system = system_message(parsed.get("system") or parsed.get("instructions"))
            tools = inner.tools or tools_of(parsed)
            return LoggedRequest(system + inner.messages, tools, inner.settings or parsed)
    return None


def tools_of(body: Any) -> list[Message]:
    """Return the functions on offer, without a provider's built-in tools such as web search."""
    listed = decoded(body.get("tools") or body.get("functions")) if isinstance(body, dict) else None
    functions = []
    for tool in listed or ():
        function = tool.get("function", tool)
        is_function = function is not tool or tool.get("type", "function") == "function"
        if is_function or "input_schema" in function:
            optional = [key for key in ("description", "strict") if function.get(key) is not None]
            fields = {key: function[key] for key in ("name", *optional)}
            schema = function.get("parameters") or function.get("input_schema")
            functions.append(fields | ({"parameters": schema} if schema else {}))
    return functions


def answer_of(value: Any) -> list[Message] | None:
    """Return the assistant's messages in a response or a part of one, or None if it is neither."""
    parsed = decoded(value)
    if _is_conversation(parsed):  # It lists choices, or the Responses API's items.
        items = any(item.get("type") in _ITEMS for item in parsed)
        if not items and all(item.get("role") == "assistant" for item in parsed):
            return messages_of(parsed[:1])
        return split_reply(messages_of(parsed))[1]
    if not isinstance(parsed, dict):
        return None
    if isinstance(choices := parsed.get("choices"), list) and all(map(_is_choice, choices)):
        first = [choice.get("message") or {"content": choice.get("text")} for choice in choices[:1]]
        return messages_of([{**message, "role": "assistant"} for message in first])
    if _is_conversation([parsed]) or (parsed and parsed.keys() <= _REPLY_KEYS):
        return split_reply(messages_of([{"role": "assistant", **parsed}]))[1]
    inner = (answer_of(parsed.get(key)) for key in ("body", "message", "output", "messages"))
    failed = parsed.get("error") and parsed.keys() <= {"error", "type"}
    fallback: list[Message] | None = [] if failed or not parsed else None
    return next((answer for answer in inner if answer is not None), fallback)


def split_reply(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Split the messages into the conversation, and the assistant's messages that end it."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    return list(messages[:end]), list(messages[end:])


def reply_of(messages: Iterable[Mapping[str, Any]]) -> Reply:
    """Return the assistant's messages as one reply, without reasoning."""
    texts, calls = [], list[ToolCall]()
    for message in messages:
        texts.append(content_text(message.get("content")))
        functions = (call["function"] for call in message.get("tool_calls") or ())
        calls += (
            ToolCall(*(well_formed(function[key]) for key in ToolCall._fields))
            for function in functions
        )
    return Reply(tidy(Reply("\n".join(filter(None, texts)))).text, tool_calls=tuple(calls))


def message_of(reply: Reply) -> Message:
    calls = [make_tool_call(f"call_{n}", *call) for n, call in enumerate(reply.tool_calls, 1)]
    if not calls:
        return {"role": "assistant", "content": reply.text}
    return {"role": "assistant", "content": reply.text or None, "tool_calls": calls}


def messages_of(turns: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Return messages with only the keys that an endpoint takes, and ids on calls and results."""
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
            call = make_tool_call(turn["call_id"], turn["name"], turn["arguments"])
            return [{"role": "assistant", "content": None, "tool_calls": [call]}]
        case "function_call_output":
            turn = {"role": "tool", "tool_call_id": turn["call_id"], "content": turn["output"]}
        case str(kind) if "role" not in turn and kind not in _ROLES:
            return []  # This is reasoning, or a built-in tool's work.
    speaker = str(turn.get("role") or turn["type"])
    if (role := _ROLES.get(speaker.strip().lower(), "call")) == "call":
        problem = f"turn {number} is from {one_line(speaker, 40)!r}"
        raise InputError(f"{problem}; use system, user, assistant or tool")
    content: Any = turn.get("content") or turn.get("refusal")
    if _are_parts(content) and any(part["type"] in _BLOCKS + _TEXTS for part in content):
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
    extra = {key: turn[key] for key in ("name", "tool_call_id") if turn.get(key)}
    return [{"role": role, "content": content or "", **extra}]


def _calls(number: int, turn: Mapping[str, Any]) -> list[Message]:
    listed: Any = turn.get("tool_calls") or (turn.get("additional_kwargs") or {}).get("tool_calls")
    calls = []
    legacy = [single] if (single := turn.get("function_call")) else []
    for index, call in enumerate(decoded(listed) or legacy, 1):
        function = call.get("function", call)
        arguments = function.get("arguments", function.get("args"))
        identifier = call.get("id") or f"call_{number}_{index}"
        calls.append(make_tool_call(identifier, function["name"], arguments or {}))
    return calls


def _is_conversation(value: Any) -> bool:
    def is_turn(turn: Any) -> bool:
        if not isinstance(turn, dict):
            return False
        spoken = "role" in turn and not (_REPLY_KEYS | {"parts", "value"}).isdisjoint(turn)
        return spoken or {"from", "value"} <= turn.keys() or turn.get("type") in _ITEMS

    return isinstance(value, list) and any(map(is_turn, value))


def _is_choice(value: Any) -> bool:
    return isinstance(value, dict) and ("message" in value or {"text", "index"} <= value.keys())


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(part, dict) and "type" in part for part in value
    )


def _offers_tool(message: Mapping[str, Any]) -> bool:
    content = message.get("content") if message.get("role") == "tool" else None
    tool = content.get("function", content) if isinstance(content, dict) else None
    return isinstance(tool, dict) and "name" in tool and tool.keys() != {"name", "content"}
