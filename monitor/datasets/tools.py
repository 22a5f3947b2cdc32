"""This module makes tools in the style of Berkeley Function Calling fit for an endpoint."""

from collections.abc import Iterator, Sequence
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line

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


def has_python_types(tools: Sequence[Any]) -> bool:
    return any(
        kind in _PYTHON_TYPES
        for schema in _all_schemas(tools)
        for kind in _listed(schema.get("type"))
    )


def portable(tools: Sequence[Any]) -> list[Any]:
    """Give the tools, in place, JSON Schema's types and names without dots, which APIs refuse."""
    for schema in list(_all_schemas(tools)):
        kinds = _listed(schema.get("type", []))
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
    """Yield the schemas at any depth. A property called `type`, or a default with one, is none."""
    pending = [function.get("parameters") for function in _functions(tools)]
    while pending:
        if isinstance(schema := pending.pop(), dict):
            yield schema
            for key in _NAMED:
                pending += schema[key].values() if isinstance(schema.get(key), dict) else ()
            for key in _INNER:
                pending += _listed(schema.get(key))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
