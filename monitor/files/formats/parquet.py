"""This module reads a Parquet file a few rows at a time, however large its row groups are."""

import os
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import pyarrow
from pyarrow import types
from pyarrow.parquet import ParquetFile

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row, fold
from monitor.files.objects import object_row
from monitor.files.source import (
    FREE_BYTES,
    MAX_BLANK_LINES,
    MAX_ROW_CHARS,
    FileSource,
    check_inflation,
    too_many_blanks,
)

MAX_REPETITION = 10_000
"""Parquet stores a repeated value once, so a genuine file can inflate further than gzip would."""
_BATCH_ROWS, _BATCH_BYTES = 256, 512 << 20


def parquet_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    path, number, last_filled = source.path, 0, 0
    with source.open() as raw:
        try:
            for number, value in enumerate(_values(path, raw, layout), 1):
                place = f"{path}: row {number}"
                if any(cell is not None for cell in value.values()):
                    cells = {name: plain_value(place, cell) for name, cell in value.items()}
                    yield object_row(place, cells, layout)
                    last_filled = number
                elif number - last_filled > MAX_BLANK_LINES:
                    raise too_many_blanks(place)
        except InputError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
            raise InputError(
                f"{path}: is a Parquet file that is cut off or damaged"
                f"{f' after row {number}' if number else ''} ({one_line(str(error), 120)}); "
                "copy or write it again"
            ) from None


def _values(path: Path, raw: IO[bytes], layout: Layout) -> Iterator[dict[str, Any]]:
    size = raw.seek(0, os.SEEK_END)
    # Without a buffer, or with pre-buffering, a row group's whole column is read at once.
    file = ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    check_inflation(path, size, sum(sizes), FREE_BYTES)
    check_repetition(path, size, 8 * sum(chunk.num_values for chunk in chunks))
    # One value may be as large as its chunk, and stand in every row of a batch.
    rows = min(max(_BATCH_BYTES // max([1, *sizes]), 1), _BATCH_ROWS)
    columns, decoded = _columns(path, file.schema_arrow, layout), 0
    for batch in file.iter_batches(rows, columns=columns, use_threads=False):
        check_repetition(path, size, decoded := decoded + batch.nbytes)
        yield from batch.to_pylist(maps_as_pydicts="strict")


def check_repetition(path: Path, size: int, decoded: int) -> None:
    if decoded > max(FREE_BYTES, MAX_REPETITION * size):
        raise InputError(
            f"{path}: its values inflate past the limit of {FREE_BYTES >> 20} MiB and "
            f"{MAX_REPETITION:,} times its size; if it is sound, save it as JSON Lines"
        )


def _columns(path: Path, schema: Any, layout: Layout) -> list[str]:
    """Return the columns to read. Unused texts and numbers are needed to spot blanks and totals."""
    names, columns = list(map(fold, schema.names)), list(map(layout.column, layout.fields))
    asked = {*columns, *(column.partition(".")[0] for column in columns)}
    if twice := [name for name in asked if names.count(name) > 1]:
        raise InputError(f"{path}: has two {twice[0]!r} columns; keep one")
    pairs = zip(layout.fields, columns, strict=True)
    present = [name for name, column in pairs if {column, column.partition(".")[0]} & set(names)]
    kinds = [types.is_string, types.is_large_string, types.is_integer, types.is_floating]
    # Missing columns mean a published layout, or else an error that lists the columns.
    if layout.every_column or layout.missing(present):
        kinds += [types.is_nested, types.is_dictionary, types.is_boolean]
    kinds += [types.is_temporal, types.is_decimal] * layout.every_column
    return [
        field.name
        for field in schema
        if fold(field.name) in asked or any(is_kind(field.type) for is_kind in kinds)
    ]


def plain_value(place: str, value: Any) -> Any:
    """Return a value as JSON would hold it, without a struct's nulls for other rows' keys."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        if len(value) > MAX_ROW_CHARS:
            raise InputError(
                f"{place}: has a cell over the limit of {MAX_ROW_CHARS:,} characters; shorten it"
            )
        return value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {
            str(key): plain_value(place, member)
            for key, member in value.items()
            if member is not None
        }
    if isinstance(value, list):
        return [plain_value(place, element) for element in value]
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.isoformat() if isinstance(value, date | datetime | time) else str(value)
