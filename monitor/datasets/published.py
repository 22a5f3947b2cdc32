"""This module converts published layouts of prompts to the shape of OpenAI's chat API."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from monitor.datasets.settings import settings_of_body
from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.objects import as_list
from monitor.reading.model import Message
from monitor.reading.parts import parts_of
from monitor.reading.requests import (
    SYSTEM,
    Request,
    content_of,
    conversation_of,
    is_as_written,
    settings_of,
    split_reply,
    tools_of,
)

_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")
_PYTHON_TYPES = ("dict", "float", "tuple", "any")
_TYPES = {
    **dict.fromkeys(("object", "dict", "hashmap", "hashtable"), "object"),
    **dict.fromkeys(("array", "tuple", "list", "set", "arraylist", "queue", "stack"), "array"),
    **dict.fromkeys(("number", "float", "double"), "number"),
    **dict.fromkeys(("integer", "int", "long", "short", "byte", "bigint"), "integer"),
    **dict.fromkeys(("string", "str", "char"), "string"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
}
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def translate(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a prompt's fields from a row in a published layout, or nothing for any other row."""
    try:
        return _fields(row)
    except (LookupError, TypeError, AttributeError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has the wrong shape"
        raise InputError(f"a message or a tool {what}; correct it, or remove the row") from None


def _fields(row: Mapping[str, Any]) -> dict[str, Any]:
    if "custom_id" in row and isinstance(row.get("body"), dict):
        return {"id": row["custom_id"], **_openai(row["body"], row.get("url"))}
    if "custom_id" in row and isinstance(row.get("params"), dict):
        return {"id": row["custom_id"], **_anthropic(row["params"])}
    for key in ("conversations", "conversation"):
        if _is_list_of(row.get(key), dict):
            return {"messages": conversation(row[key], row.get("system"))}
    question, turns = row.get("question", ""), row.get("turns", [])
    if _is_list_of(question, list) or (question and "function" in row):  # Berkeley Function Calling
        functions = deepcopy(row.get("function") or [])
        tools = portable([functions] if isinstance(functions, dict) else functions)
        return {"prompt" if isinstance(question, str) else "messages": question, "tools": tools}
    if _is_list_of(turns, dict):
        has_roles = "role" in turns[0] or "from" in turns[0]
        return {"messages": conversation(turns)} if has_roles else {"prompt": turns[0]["content"]}
    return {"prompt": turns[0]} if _is_list_of(turns, str) else {}  # MT-Bench


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(part, kind) for part in value)


def conversation(turns: list[Message], system: Any = None) -> list[Message]:
    """Return a recorded conversation, such as ShareGPT's, without the reply that ends it."""
    request = _sendable(conversation_of(turns).with_system(system), ends_with_reply=True)
    messages = request.messages
    if all(map(_is_chat_message, turns)):
        written = (
            {key: turn[key] for key in _MESSAGE_KEYS if turn.get(key) is not None} for turn in turns
        )
        messages = (
            Request([{"content": None, **one} for one in written]).with_system(system).messages
        )
    messages = split_reply(messages)[0]
    if not any(message["role"] in ("user", "tool") for message in messages):
        raise InputError("the conversation has no turn from a user; remove the row")
    return messages


def _is_chat_message(turn: Message) -> bool:
    """Return whether a turn can be sent as it was written."""
    content, calls = turn.get("content"), turn.get("tool_calls") or ()
    has_content = isinstance(content, str) or is_as_written(content) or (calls and content is None)
    is_plain = has_content and all("function" in call for call in calls)
    return bool(is_plain) and turn.get("role") in (*SYSTEM, "user", "assistant", "tool")


def _openai(body: Mapping[str, Any], url: Any) -> dict[str, Any]:
    """Return a prompt's fields from a request for chat completions, completions or responses."""
    fields = {key: body[key] for key in ("messages", "prompt") if key in body}
    if "input" in body and str(url).endswith("/responses"):
        given = body["input"]
        turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
        fields = {"messages": _converted(turns, body.get("instructions"), body)}
    if not fields:
        raise InputError("is a batch request without messages; remove the row")
    tools = body.get("tools") or body.get("functions") or []
    flat = [
        tool if "function" in tool else {key: part for key, part in tool.items() if key != "type"}
        for tool in tools
    ]
    return {**fields, "tools": flat, **settings_of_body(settings_of(body))}


def _anthropic(body: Mapping[str, Any]) -> dict[str, Any]:
    messages = _converted(body["messages"], body.get("system"), body)
    settings = settings_of_body(settings_of(body))
    return {"messages": messages, "tools": tools_of(body.get("tools")), **settings}


def _converted(turns: Any, system: Any, body: Mapping[str, Any]) -> list[Message]:
    request = replace(conversation_of(turns).with_system(system), settings=settings_of(body))
    for message in _sendable(request).messages:
        if isinstance(message["content"], list):
            message["content"] = content_of(parts_of(message["content"]))
    return request.messages


def _sendable(request: Request, *, ends_with_reply: bool = False) -> Request:
    if obstacle := request.obstacle(ends_with_reply=ends_with_reply):
        raise InputError(f"has {obstacle}; remove that, or the row")
    return request


def has_python_types(tools: Sequence[Any]) -> bool:
    kinds = (kind for schema in _all_schemas(tools) for kind in as_list(schema.get("type")))
    return any(kind in _PYTHON_TYPES for kind in kinds)


def portable(tools: Sequence[Any]) -> list[Any]:
    """Give the tools, in place, JSON Schema's types and names without dots, which APIs refuse."""
    for schema in list(_all_schemas(tools)):
        kinds = as_list(schema.get("type", []))
        if "any" in kinds or "" in kinds:
            del schema["type"]
        elif kinds:
            kinds = list(dict.fromkeys(_TYPES.get(str(kind).lower(), str(kind)) for kind in kinds))
            schema["type"] = kinds if len(kinds) > 1 else kinds[0]
        if isinstance(schema.get("items"), list):
            schema["prefixItems"] = schema.pop("items")
    original_names: dict[str, str] = {}
    for function in _functions(tools):
        name = function["name"]
        function["name"] = portable_name(name)
        if (other := original_names.setdefault(function["name"], name)) != name:
            raise InputError(
                f"the tools {one_line(other, 60)!r} and {one_line(name, 60)!r} have one name once "
                "dots are underscores; rename one"
            )
    return list(tools)


def portable_name(name: str) -> str:
    return name.replace(".", "_")


def _functions(tools: Sequence[Any]) -> Iterator[Any]:
    return (tool.get("function", tool) for tool in tools)


def _all_schemas(tools: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield the schemas at any depth. A property named `type` is not mistaken for a schema's type,
    nor a default value for a schema."""
    pending = [function.get("parameters") for function in _functions(tools)]
    while pending:
        if isinstance(schema := pending.pop(), dict):
            yield schema
            for key in _NAMED:
                pending += schema[key].values() if isinstance(schema.get(key), dict) else ()
            for key in _INNER:
                pending += as_list(schema.get(key))
