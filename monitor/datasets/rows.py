"""Rows of a JSON Lines, JSON, CSV, TSV or plain text file, as people and spreadsheets save them."""

import codecs
import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from monitor.domain.errors import InputError, suggest
from monitor.domain.text import one_line

MAX_ROW_CHARS = 8 << 20
MAX_JSON_BYTES = 64 << 20
MAX_DEPTH = 32
HEADER_LINES = 50

_UNDECODED = re.compile("[\udc80-\udcff]")
_ONE_COLUMN = "\x1f"
csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


@dataclass(frozen=True)
class Layout:
    """What to read from a file.

    Attributes:
        fields: Every field that is read. Other columns are ignored.
        required: Groups of fields. A file needs one field of each group.
        columns: The file's own name for a field. In JSON, dots reach into nested objects.
        plain: The field that a line of plain text fills, if plain text is allowed.
    """

    fields: Sequence[str]
    required: Sequence[Sequence[str]]
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    plain: str | None = None

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in self.fields:
                raise InputError(f"there is no field {name!r}; {suggest(name, self.fields)}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is no encoding; try utf-8 or cp1252") from None

    def column(self, name: str) -> str:
        return _fold(self.columns.get(name, name))

    def missing(self, present: Sequence[str]) -> str | None:
        for group in self.required:
            if not any(name in present for name in group):
                return self.columns.get(group[0], group[0])
        return None


@dataclass(frozen=True)
class Row:
    """`delimiter` is None where values came typed, from JSON or YAML."""

    place: str
    values: Mapping[str, Any]
    delimiter: str | None = None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")


def read_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Stream a file's rows. Only a .json file is held in memory whole."""
    lines = read_lines(path, layout.encoding)
    head = list(islice(lines, HEADER_LINES))
    lines = chain(head, lines)
    first = next((line.strip() for line in head if line.strip()), "")
    suffix = path.suffix.lower()
    if not first:
        raise InputError(f"{path}: is empty; add rows")
    if first.startswith("```") and suffix != ".txt":
        raise InputError(f"{path}: is wrapped in a Markdown code fence; remove the ``` lines")
    tabular = suffix in (".csv", ".tsv", ".tab")
    if suffix in (".json", ".jsonl", ".ndjson") or (not tabular and first.startswith('{"')):
        whole = first[0] == "[" or first == "{" or (suffix == ".json" and not _is_json(first))
        yield from (_json_rows if whole else _json_lines)(path, lines, layout)
    # In plain text, a later line that happens to read "prompt" is a prompt, not a header.
    elif (header := _find_header(head, layout)) and (
        tabular or header[1] != _ONE_COLUMN or head[header[0]].strip() == first
    ):
        yield from _table_rows(path, islice(lines, header[0], None), *header, layout)
    elif layout.plain and not tabular and not layout.columns:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield Row(f"{path}:{number}", {layout.plain: line.strip()})
    else:
        wanted = " and ".join(repr(layout.columns.get(g[0], g[0])) for g in layout.required)
        raise InputError(
            f"{path}: no header with {wanted} in the first {HEADER_LINES} lines (the first is "
            f"{one_line(first, 80)!r}); add one, or name your columns with the column option"
        )


def object_row(place: str, value: Any, layout: Layout) -> Row:
    """The row for one JSON or YAML value."""
    if isinstance(value, str) and layout.plain:
        return Row(place, {layout.plain: value})
    if not isinstance(value, dict):
        raise InputError(f'{place}: is not an object; write each row like {{"key": "value"}}')
    if _too_deep(value, MAX_DEPTH):
        raise InputError(f"{place}: is nested over {MAX_DEPTH} levels deep; flatten it")
    values = {}
    for name in layout.fields:
        if found := _lookup(value, layout.column(name)):
            if len(found) > 1:
                raise InputError(f"{place}: has {name!r} twice; keep one")
            values[name] = found[0]
    if missing := layout.missing(list(values)):
        raise InputError(
            f"{place}: has no {missing!r} (its keys: {one_line(', '.join(value), 80)}); "
            "add it, or name your key with the column option"
        )
    return Row(place, values)


def _fold(name: str) -> str:
    return name.replace("\ufeff", "").strip().casefold()


def _lookup(value: Any, column: str) -> list[Any]:
    if not isinstance(value, dict):
        return []
    found = [item for key, item in value.items() if _fold(key) == column]
    outer, dot, inner = column.partition(".")
    if found or not dot:
        return found
    return [leaf for item in _lookup(value, outer) for leaf in _lookup(item, inner)]


def _too_deep(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_too_deep(item, levels - 1) for item in items)


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    number = 0
    try:
        with path.open("rb") as raw:
            head = raw.read(4)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
            raise InputError(f"{path}: is a workbook or archive; save it as CSV or JSON Lines")
        encoding = encoding or json.detect_encoding(head)
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            while line := file.readline(MAX_ROW_CHARS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARS:
                    raise InputError(
                        f"{path}:{number}: is over the limit of {MAX_ROW_CHARS:,} characters; "
                        "put one row on each line"
                    )
                if _UNDECODED.search(line) or (number == 1 and line.count("\0") > 1):
                    raise UnicodeError
                yield line.lstrip("\ufeff")
    except UnicodeError:
        name = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        raise InputError(
            f"{path}:{max(number, 1)}: is not valid {name}; save it as UTF-8, "
            "or set the encoding option (Excel on Windows often writes cp1252)"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def _unique(items: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(items)
    if len(result) < len(items):
        keys = [key for key, _ in items]
        raise ValueError(f"the key {one_line(max(result, key=keys.count))!r} stands twice")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(path: Path, line: int, text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{line + error.lineno - 1}: is not valid JSON ({error.msg}, column "
            f"{error.colno}); check its quotes, commas and brackets"
        ) from None
    except RecursionError:
        raise InputError(f"{path}:{line}: is nested over {MAX_DEPTH} levels; flatten it") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: {one_line(str(error))}; correct it") from None


def _json_lines(path: Path, lines: Iterator[str], layout: Layout) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if text := line.strip():
            yield from _objects(f"{path}:{number}", _parse(path, number, text), layout)


def _json_rows(path: Path, lines: Iterator[str], layout: Layout) -> Iterator[Row]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path}: is over the 64 MiB limit for JSON; save it as JSON Lines")
    yield from _objects(str(path), _parse(path, 1, "".join(lines)), layout)


def _objects(place: str, value: Any, layout: Layout) -> Iterator[Row]:
    """One row, a list of rows, or such a list under a single key like `prompts`."""
    if isinstance(value, dict) and not any(_lookup(value, layout.column(f)) for f in layout.fields):
        lists = [item for item in value.values() if isinstance(item, list)]
        value = lists[0] if len(lists) == 1 else value
    if isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield object_row(f"{place}: item {index}", item, layout)
    else:
        yield object_row(place, value, layout)


def _find_header(head: Sequence[str], layout: Layout) -> tuple[int, str] | None:
    """The first line that names the required columns, and the delimiter under which it does."""
    for index, line in enumerate(head):
        for delimiter in (_ONE_COLUMN, ",", ";", "\t", "|"):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = set(map(_fold, cells))
            if not layout.missing([f for f in layout.fields if layout.column(f) in names]):
                return index, delimiter
    return None


def _table_rows(
    path: Path, lines: Iterator[str], skipped: int, delimiter: str, layout: Layout
) -> Iterator[Row]:
    first = next(lines)
    # Spaces after a delimiter are padding only in a file whose header has them too.
    padded = f"{delimiter} " in first
    reader = csv.reader(
        chain([first], lines), delimiter=delimiter, skipinitialspace=padded, strict=True
    )
    line = skipped + 1
    try:
        header = [_fold(cell) for cell in next(reader)]
        index = {f: header.index(c) for f in layout.fields if (c := layout.column(f)) in header}
        for position in index.values():
            if header.count(header[position]) > 1:
                raise InputError(f"{path}:{line}: has two {header[position]!r} columns; keep one")
        width = max(i for i, name in enumerate(header) if name) + 1
        line = skipped + reader.line_num + 1
        for cells in reader:
            place, line = f"{path}:{line}", skipped + reader.line_num + 1
            if not any(map(str.strip, cells)) or [_fold(cell) for cell in cells] == header:
                continue
            values = {name: cells[i] for name, i in index.items() if i < len(cells)}
            if any(map(str.strip, cells[width:])) or layout.missing(list(values)):
                raise InputError(
                    f"{place}: has {len(cells)} cells, but the header has {width}; put cells "
                    f"that hold {delimiter!r} in double quotes, and remove notes and totals"
                )
            yield Row(place, values, delimiter)
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: is not valid CSV ({error}); close each quote, "
            'and write a quote inside a cell as ""'
        ) from None
