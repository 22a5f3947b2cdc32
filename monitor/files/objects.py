"""This module makes rows of nested values, such as JSON, YAML and Parquet hold."""

import re
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row, Shape, fold

MAX_DEPTH = 32

_INDEX = re.compile(r"-?\d{1,9}", re.ASCII)
_NESTED = frozenset((dict, list))


def object_row(place: str, value: Any, layout: Layout) -> Row:
    """Return the row for one JSON or YAML value."""
    if isinstance(value, str) and layout.plain:
        return Row(place, {layout.plain: value})
    if not isinstance(value, dict):
        raise InputError(f'{place}: is not an object; write each row like {{"key": "value"}}')
    if row := direct_row(place, value, layout):
        return row
    if _too_deep(value, MAX_DEPTH):
        raise _depth_error(place)
    shape = layout.shape(tuple(value))
    values = _translated(place, value, layout, _fields(place, value, shape))
    if missing := layout.missing(list(values)):
        raise InputError(
            f"{place}: has no {missing!r} (its keys: {one_line(', '.join(value), 80)}); "
            f"add it, or name your key with the column option{_list_hint(value)}"
        )
    return Row(place, values, others={key: value[key] for key in shape.others})


def direct_row(place: str, value: dict[str, Any], layout: Layout, line: int = 0) -> Row | None:
    """Return the object's row if it has the required fields without translation, or else None."""
    shape = layout.shape(tuple(value))
    values = _fields(place, value, shape)
    if not shape.complete and layout.missing(list(values)):
        return None
    if not _NESTED.isdisjoint(map(type, value.values())) and _too_deep(value, MAX_DEPTH):
        raise _depth_error(place)
    others = {key: value[key] for key in shape.others} if shape.others else {}
    return Row(place, values, None, others, (), line)


def lookup(value: Any, column: str) -> Any:
    """Return the value under a key or a dotted path, or None."""
    if isinstance(value, dict) and column in value:
        return value[column]
    return next(iter(_inside(value, fold(column))), None)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def rows_key(place: str, value: Any, layout: Layout) -> str | None:
    """Return the key under which `value` holds a list of rows, unless it is a row itself."""
    if not isinstance(value, dict):
        return None
    if not (lists := [key for key, member in value.items() if isinstance(member, list)]):
        return None
    direct = _fields(place, value, layout.shape(tuple(value)))
    if not layout.missing(list(fields := _translated(place, value, layout, direct))):
        return None
    if named := [key for key in lists if names_rows(key, layout)]:
        return named[0]
    return lists[0] if len(lists) == 1 and not fields else None


def names_rows(key: str, layout: Layout) -> bool:
    """Return whether the key is the plural of the layout's plain field, like `prompts`."""
    return bool(layout.plain) and fold(key) == f"{layout.plain}s"


def _fields(place: str, value: dict[str, Any], shape: Shape) -> dict[str, Any]:
    values = {name: value[key] for name, key in shape.direct}
    for name, keys, path in shape.deeper:
        matches = [value[key] for key in keys]
        if path:
            matches = [leaf for member in matches for leaf in _inside(member, path)]
        if len(matches) > 1:
            raise InputError(f"{place}: has {name!r} twice; keep one")
        if matches:
            values[name] = matches[0]
    return values


def _translated(
    place: str, value: dict[str, Any], layout: Layout, values: dict[str, Any]
) -> dict[str, Any]:
    if not (layout.translate and layout.missing(list(values))):
        return values
    try:
        return {**layout.translate(value), **values}
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except RecursionError:
        raise _depth_error(place) from None


def _inside(value: Any, column: str) -> list[Any]:
    """Return all values at a dotted path. A key that has dots in it goes before a path."""
    step, dot, rest = column.partition(".")
    if isinstance(value, dict):
        if (exact := [value[key] for key in value if fold(key) == column]) or not dot:
            return exact
        return [leaf for key in value if fold(key) == step for leaf in _inside(value[key], rest)]
    if isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
        return _inside(value[int(step)], rest) if dot else [value[int(step)]]
    return []


def _list_hint(value: dict[str, Any]) -> str:
    key = next((key for key, member in value.items() if isinstance(member, list) and member), None)
    return f" ({one_line(key, 40)}.0 is the first item of that list)" if key else ""


def _depth_error(place: str) -> InputError:
    return InputError(f"{place}: is nested over {MAX_DEPTH} levels deep; flatten it")


def _too_deep(value: Any, levels: int) -> bool:
    for member in value.values() if isinstance(value, dict) else value:
        if type(member) in _NESTED and (levels == 1 or _too_deep(member, levels - 1)):
            return True
    return False
