"""This module splits a file of any size into unparsed rows, so that it can be sampled quickly."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import IO, NamedTuple

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.formats.detect import SUFFIXES, binary_format, detect
from monitor.files.formats.jsons import MAX_JSON_BYTES
from monitor.files.formats.tables import find_header, read_head, table_reader
from monitor.files.json_stream import JsonStream, NotJson
from monitor.files.layout import Layout, Row, fold
from monitor.files.rows import rows_as_written
from monitor.files.source import MAX_ROW_CHARS, FileSource, read_lines

RawRow = tuple[int | str, str | Callable[[], str], str | None]
"""A raw row is its place, its text or a function that gives it, and a batch's `custom_id`."""

_BATCH_ID = "custom_id"
_WRITTEN_ID = re.compile(
    r'"custom_id"\s*:\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*"|\d{1,99})'
)
_OPENS_JSON = re.compile(r'(\[\s*)?\{\s*"')


class RawRows(NamedTuple):
    """Any of the raw `rows`, put after the `header`, make a valid text file with that `suffix`.

    Attributes:
        place: The format of a row's place, which follows the file's name in a message.
        too_large: Whether the file is one JSON value that is too large for its usual reader.
    """

    rows: Iterable[RawRow]
    suffix: str = ".jsonl"
    place: str = ":{}"
    header: str = ""
    too_large: bool = False


def raw_rows(source: FileSource, layout: Layout) -> RawRows | None:
    """Return the raw rows, or None for YAML (never large) or a file that its reader will refuse."""
    if not binary_format(source) and _is_one_value(source, layout):
        with _text(source, layout) as file:
            large = len(file.readline(MAX_ROW_CHARS + 1)) > MAX_ROW_CHARS
        large = large or source.exceeds(MAX_JSON_BYTES)
        return RawRows(_items(source, layout), place=": item {}", too_large=large)
    match detect(source, layout):
        case "json":
            return RawRows(_lines(source, layout))
        case "plain":
            return RawRows(_lines(source, layout), ".txt")
        case "delimited":
            return _table(source, layout)
        case "parquet" if find_spec("pyarrow"):
            from monitor.files.formats.parquet import raw_parquet_rows

            return RawRows(raw_parquet_rows(source, layout, _BATCH_ID), place=": row {}")
        case "workbook":
            return RawRows(_sheet_rows(source, layout), place="{}")
    return None


def _batch_id(text: str) -> str | None:
    return str(json.loads(match[1], strict=False)) if (match := _WRITTEN_ID.search(text)) else None


def _lines(source: FileSource, layout: Layout) -> Iterator[RawRow]:
    batched = None
    for number, line in enumerate(read_lines(source, layout.encoding), 1):
        if line and not line.isspace():
            batched = _BATCH_ID in line if batched is None else batched
            yield number, line, _batch_id(line) if batched else None


@contextmanager
def _text(source: FileSource, layout: Layout) -> Iterator[IO[str]]:
    encoding = source.encoding(layout.encoding)
    try:
        with source.open() as raw, io.TextIOWrapper(raw, encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{source.path}: is not valid {encoding}; save it as UTF-8, or set the encoding option"
        ) from None


def _is_one_value(source: FileSource, layout: Layout) -> bool:
    """Return whether the file is JSON and not JSON Lines. Its first line may be of any size."""
    with _text(source, layout) as file:
        start = file.read(MAX_ROW_CHARS).lstrip("\ufeff \t\n")
    first, _, rest = start.partition("\n")
    format_by_name = SUFFIXES.get(source.suffix)
    if not (start.startswith(("[", "{")) if format_by_name == "json" else _OPENS_JSON.match(start)):
        return False
    by_lines = first.startswith("{") and not first.rstrip().endswith(("[", "{"))
    if source.suffix not in (".jsonl", ".ndjson"):
        by_lines &= first.rstrip().endswith("}") and bool(rest.strip())
    return format_by_name in ("json", None) and not by_lines


def _items(source: FileSource, layout: Layout) -> Iterator[RawRow]:
    with _text(source, layout) as file:
        stream, number, batched = JsonStream(lambda size: file.read(size).encode()), 0, None
        try:
            for number, _ in enumerate(_list_in(stream, source), 1):
                if (value := stream.value(MAX_ROW_CHARS)) is None:
                    problem = f"is over the limit of {MAX_ROW_CHARS:,} characters; shorten it"
                    raise InputError(f"{source.path}: item {number}: {problem}")
                text = value.decode().replace("\n", " ")
                batched = _BATCH_ID in text if batched is None else batched
                yield number, text, _batch_id(text) if batched else None
            if stream.peek():
                raise NotJson
        except NotJson:
            raise InputError(
                f"{source.path}: is not valid JSON at or after item {max(number, 1)}; check its "
                "quotes, commas and brackets"
            ) from None


def _list_in(stream: JsonStream, source: FileSource) -> Iterator[None]:
    """Yield at each item of a list, or of the one list that an object has under any key."""
    if stream.peek() == b"[":
        yield from stream.items()
        return
    lists = set()
    for key in stream.members():
        if stream.peek() != b"[":
            stream.skip()
            continue
        for _ in stream.items():
            lists.add(key)
            if len(lists) > 1:
                names = one_line(" and ".join(map(repr, sorted(lists))))
                raise InputError(
                    f"{source.path}: has the lists {names}; keep the one with the rows"
                )
            yield


def _table(source: FileSource, layout: Layout) -> RawRows | None:
    if not (header_at := find_header(head := read_head(source, layout.encoding), layout)):
        return None
    skipped, delimiter = header_at
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(read_lines(source, layout.encoding), skipped, None):
            taken.append(line)
            yield line

    def rows() -> Iterator[tuple[int, str, list[str]]]:
        number = skipped + 1
        try:
            for cells in table_reader(lines(), head[skipped], delimiter):
                if any(cells):
                    yield number, "".join(taken), cells
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            problem = f"is not valid CSV ({error}); close each quote"
            raise InputError(f"{source.path}:{number}: {problem}") from None

    _, header, names = next(table := rows())
    column = next((n for n, name in enumerate(names) if fold(name) == _BATCH_ID), len(names))
    records = (
        (number, text, cells[column] if column < len(cells) else None)
        for number, text, cells in table
    )
    return RawRows(records, ".csv", header=header)


def _sheet_rows(source: FileSource, layout: Layout) -> Iterator[RawRow]:
    """Yield a workbook's rows through its usual reader, since there is no quicker way."""

    def text(row: Row) -> str:
        others = {row.names[n]: cell for n, cell in row.others.items() if n < len(row.names)}
        return json.dumps(others | {layout.column(name): cell for name, cell in row.values.items()})

    for row in rows_as_written(source, layout):
        batch_id = str(row.values.get(_BATCH_ID) or "")
        yield row.place.removeprefix(str(source.path)), partial(text, row), batch_id
