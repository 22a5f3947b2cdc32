"""This module converts published layouts of prompts to the shape of OpenAI's chat API."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from monitor.datasets.settings import settings_of_body
from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.objects import as_list

Message = dict[str, Any]

SPEAKERS = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
}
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
            return {"messages": system_message(row.get("system")) + conversation(row[key])}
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


def conversation(turns: list[Message]) -> list[Message]:
    """Return a recorded conversation, such as ShareGPT's, without the reply that ends it."""
    messages = whole_conversation(turns)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] in ("user", "tool") for message in messages):
        raise InputError("the conversation has no turn from a user; remove the row")
    return messages


def whole_conversation(turns: list[Message]) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, turn in enumerate(turns, 1):
        speaker = str(turn.get("from", turn.get("role")))
        if not (role := SPEAKERS.get(speaker.strip().lower())):
            raise InputError(
                f"turn {number} is from {one_line(speaker, 40)!r}; use human, gpt, system or tool"
            )
        message = {key: turn[key] for key in _MESSAGE_KEYS if turn.get(key) is not None}
        message |= {"role": role, "content": turn.get("value", turn.get("content"))}
        if message["content"] is None and "tool_calls" not in message:
            raise InputError(f"turn {number} has no value; add its text")
        if role == "call":
            calls = _calls(number, message["content"])
            message = {"role": "assistant", "content": None, "tool_calls": calls}
            unanswered = [call["id"] for call in calls]
        elif role == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop(0))
        messages.append(message)
    return messages


def _calls(turn: int, value: Any) -> list[Message]:
    try:
        value = json.loads(value) if isinstance(value, str) else value
        return [
            make_tool_call(f"call_{turn}_{number}", call["name"], call.get("arguments", {}))
            for number, call in enumerate(as_list(value), 1)
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(
            f'turn {turn} is no tool call; write it like {{"name": ..., "arguments": ...}}'
        ) from None


def make_tool_call(identifier: str, name: str, arguments: Any) -> Message:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": text}}


def system_message(content: Any) -> list[Message]:
    if isinstance(content, list):
        content = "\n\n".join(block["text"] for block in content)
    return [{"role": "system", "content": content}] if content else []


def _openai(body: Mapping[str, Any], url: Any) -> dict[str, Any]:
    """Return a prompt's fields from a request for chat completions, completions or responses."""
    fields = {key: body[key] for key in ("messages", "prompt") if key in body}
    if "input" in body and str(url).endswith("/responses"):
        given = body["input"]
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        messages = [{"role": item["role"], "content": _content(item["content"])} for item in items]
        fields = {"messages": system_message(body.get("instructions")) + messages}
    if not fields:
        raise InputError("is a batch request without messages; remove the row")
    tools = body.get("tools") or body.get("functions") or []
    flat = [
        tool if "function" in tool else {key: part for key, part in tool.items() if key != "type"}
        for tool in tools
    ]
    return {**fields, "tools": flat, **settings_of_body(body)}


def _anthropic(params: Mapping[str, Any]) -> dict[str, Any]:
    messages = system_message(params.get("system"))
    for message in params["messages"]:
        messages += anthropic_message(message["role"], message["content"])
    tools = [
        {key: tool[key] for key in ("name", "description") if key in tool}
        | {"parameters": tool["input_schema"]}
        for tool in params.get("tools") or ()
    ]
    return {"messages": messages, "tools": tools, **settings_of_body(params)}


def anthropic_message(role: str, content: Any) -> list[Message]:
    """Convert one of Anthropic's messages. Each tool result in it becomes a separate message."""
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    results, calls, rest = [], [], []
    for block in content:
        if block["type"] == "tool_result":
            text = _content(block.get("content", ""))
            results.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text})
        elif block["type"] == "tool_use":
            calls.append(make_tool_call(block["id"], block["name"], block["input"]))
        elif block["type"] not in ("thinking", "redacted_thinking"):
            rest.append(block)
    if calls:
        return [*results, {"role": role, "content": _content(rest) or None, "tool_calls": calls}]
    return [*results, {"role": role, "content": _content(rest)}] if rest else results


def _content(blocks: Any) -> Any:
    if isinstance(blocks, str):
        return blocks
    parts = list(map(_part, blocks))
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts


def _part(block: Mapping[str, Any]) -> Message:
    kind = block["type"]
    if kind in ("text", "input_text", "output_text"):
        return {"type": "text", "text": block["text"]}
    if kind == "input_image" and block.get("image_url"):
        image = {"url": block["image_url"], "detail": block.get("detail") or "auto"}
        return {"type": "image_url", "image_url": image}
    if kind == "image":
        source = block["source"]
        url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    raise InputError(f"has a {one_line(str(kind), 40)!r} block, which cannot be sent; remove it")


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
