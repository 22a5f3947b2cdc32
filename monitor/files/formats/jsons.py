"""This module reads the rows of JSON and of JSON Lines."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from monitor.domain.errors import InputError
from monitor.files.json import is_json, parse_json
from monitor.files.layout import Layout, Row
from monitor.files.objects import direct_row, names_rows, object_row, rows_key
from monitor.files.source import FileSource, read_lines

MAX_JSON_BYTES = 64 << 20


def json_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    """Yield the rows. The first line tells a single value, read at once, from JSON Lines."""
    path, numbered = source.path, enumerate(read_lines(source, layout.encoding), 1)
    head = list(islice((pair for pair in numbered if pair[1].strip()), 2))
    first = head[0][1].strip()
    opens = first[0] == "[" or first == "{" or (first[0] == "{" and first[-1] in "[{")
    if opens or (source.suffix == ".json" and not is_json(first)):
        if source.exceeds(MAX_JSON_BYTES):
            raise InputError(f"{path}: is over the 64 MiB limit for JSON; save it as JSON Lines")
        value = parse_json(path, 1, "".join(read_lines(source, layout.encoding)))
        yield from _rows(str(path), value, layout, whole=True)
        return
    name, wanted_lines = str(path), layout.lines
    for number, line in chain(head, numbered):
        if (wanted_lines is not None and number not in wanted_lines) or not (text := line.strip()):
            continue
        place = f"{name}:{number}"
        try:
            value = parse_json(path, number, text)
            if type(value) is dict and (row := direct_row(place, value, layout, number)):
                yield row
                continue
            bare = isinstance(value, dict) and len(value) == 1
            whole = len(head) == 1 and (bare or source.suffix == ".json")
            yield from _rows(place, value, layout, whole=whole)
        except InputError as error:
            if not layout.tolerant:
                raise
            yield Row(place, {}, line=number, problem=str(error))


def _rows(place: str, value: Any, layout: Layout, *, whole: bool) -> Iterator[Row]:
    """Yield the rows of a value: one row, a list of rows, or such a list under one key.

    Unless the value is the `whole` file, texts in its list are a row's turns or choices, not rows.
    """
    key = rows_key(place, value, layout)
    if key is not None and (
        whole or names_rows(key, layout) or {type(element) for element in value[key]} <= {dict}
    ):
        value = value[key]
    if isinstance(value, list):
        for index, element in enumerate(value, 1):
            yield object_row(f"{place}: item {index}", element, layout)
    else:
        yield object_row(place, value, layout)
