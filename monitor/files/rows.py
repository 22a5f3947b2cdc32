"""This module reads the rows of a file in any format, as people and spreadsheets save them."""

from collections import deque
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from monitor.domain.errors import InputError
from monitor.files.formats.detect import detect
from monitor.files.formats.jsons import json_rows
from monitor.files.formats.tables import delimited_rows
from monitor.files.formats.yamls import yaml_rows
from monitor.files.layout import Layout, Row
from monitor.files.source import FileSource, read_lines
from monitor.files.totals import MAX_CLOSING, may_end_in_totals, without_totals

__all__ = ["Layout", "Row", "read_many_rows", "read_rows", "rows_as_written"]


def read_rows(path: Path | FileSource, layout: Layout) -> Iterator[Row]:
    """Stream a file's rows. To read a pipe twice, pass the same `FileSource` both times."""
    source = path if isinstance(path, FileSource) else FileSource(path)
    yield from without_totals(rows_as_written(source, layout), layout)


def read_many_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    """Yield what `read_rows` does, but much faster. Columns are added up only if the last rows look
    like totals, and then in a second pass."""
    rows, count = rows_as_written(source, layout), 0
    last = deque(islice(rows, MAX_CLOSING + 1))
    for row in rows:
        yield last.popleft()
        last.append(row)
        count += 1
    if may_end_in_totals(last, layout):
        yield from islice(read_rows(source, layout), count, None)
    else:
        yield from last


def rows_as_written(source: FileSource, layout: Layout) -> Iterator[Row]:
    """Return the rows, including any closing totals."""
    match detect(source, layout):
        case "json":
            return json_rows(source, layout)
        case "yaml":
            return yaml_rows(source, layout)
        case "delimited":
            return delimited_rows(source, layout)
        case "plain":
            return _plain_rows(source, layout)
        case "parquet":
            _require_extra(source, "pyarrow", "parquet")
            from monitor.files.formats.parquet import parquet_rows

            return parquet_rows(source, layout)
        case "workbook":
            _require_extra(source, "openpyxl", "xlsx")
            from monitor.files.formats.workbook import workbook_rows

            return workbook_rows(source, layout)


def _plain_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    assert layout.plain
    for number, line in enumerate(read_lines(source, layout.encoding), 1):
        if text := line.strip():
            yield Row(f"{source.path}:{number}", {layout.plain: text})


def _require_extra(source: FileSource, module: str, extra: str) -> None:
    if not find_spec(module):
        raise InputError(
            f"{source.path}: needs the {extra} extra; in a checkout, run: pip install '.[{extra}]'"
        )
