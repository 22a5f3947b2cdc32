"""This module reads the rows of a YAML list, by the same rules as a policy file."""

from collections.abc import Iterator
from typing import Any

from monitor.config.document import MAX_BYTES, Place, parse_document
from monitor.domain.errors import InputError
from monitor.files.layout import Layout, Row, fold
from monitor.files.objects import object_row, rows_key
from monitor.files.source import FileSource, read_lines

MAX_EXPANDED_CHARS = 64 << 20
_MESSAGE_KEYS = {"content", "custom_id", "system", "text", "turns", "value"}


def yaml_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    path = source.path
    if source.exceeds(MAX_BYTES):
        raise InputError(f"{path}: is over the 1 MiB limit for YAML; save it as JSON Lines")
    steps = {step for name in layout.fields for step in layout.column(name).split(".")}
    keys = steps | _MESSAGE_KEYS

    def is_text(place: Place) -> bool:
        """Return whether a row or field stays text, so that `010` and `1.10` are kept as typed."""
        named = [fold(step) for step in place if isinstance(step, str)]
        if len(place) <= 2 and place and isinstance(place[-1], int):
            return True
        return bool(named) and named[-1] in keys and {"tools", "function"}.isdisjoint(named)

    document = parse_document(path, "".join(read_lines(source, layout.encoding)), is_text)
    if _characters(data := document.data) > MAX_EXPANDED_CHARS:
        raise InputError(f"{path}: expands past the limit of 64 Mi characters; use fewer aliases")
    key = rows_key(str(path), data, layout)
    outer, rows = ((), data) if key is None else ((key,), data[key])
    if isinstance(rows, dict):
        yield object_row(str(path), rows, layout)
    elif isinstance(rows, list):
        for index, row in enumerate(rows):
            line = document.lines.get((*outer, index), 1)
            if row is not None:
                yield object_row(f"{path}:{line}", row, layout)
    elif rows is not None:
        raise InputError(f"{path}: is not a YAML list; start each row with a dash, or name it .txt")


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(len(key) + _characters(member) for key, member in value.items())
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0
