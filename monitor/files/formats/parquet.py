"""This module reads a Parquet file a few rows at a time, however large its row groups are."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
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
    with source.open() as raw, _reporting_damage(path, lambda: number):
        for number, value in enumerate(_values(path, raw, layout), 1):
            place = f"{path}: row {number}"
            if cells := _cells(place, value):
                yield object_row(place, cells, layout)
                last_filled = number
            elif number - last_filled > MAX_BLANK_LINES:
                raise too_many_blanks(place)


def raw_parquet_rows(
    source: FileSource, layout: Layout, id_column: str
) -> Iterator[tuple[int, Callable[[], str], str]]:
    """Yield each row's number, a function that gives it as JSON, and its cell in `id_column`."""
    path = source.path

    def text(batch: Any, index: int, number: int) -> str:
        with _reporting_damage(path):
            (row,) = batch.slice(index, 1).to_pylist(maps_as_pydicts="strict")
        return json.dumps(cells) if (cells := _cells(f"{path}: row {number}", row)) else ""

    with source.open() as raw, _reporting_damage(path):
        size, file, number, decoded = raw.seek(0, os.SEEK_END), _open(raw), 0, 0
        sizes = [file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)]
        unwanted = types.is_temporal, types.is_binary, types.is_large_binary
        columns = [
            column.name
            for column in file.schema_arrow
            if layout.found_in([column.name]) or not any(test(column.type) for test in unwanted)
        ]
        for batch in _batches(file, columns, sizes):
            decoded += batch.nbytes + 8 * len(batch)
            _check_repetition(path, size, decoded)
            ids = batch[id_column].to_pylist() if id_column in columns else [None] * len(batch)
            for index, batch_id in enumerate(ids):
                number += 1
                yield number, partial(text, batch, index, number), str(batch_id or "")


@contextmanager
def _reporting_damage(path: Path, last_row: Callable[[], int] = lambda: 0) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        after = f" after row {last_row()}" if last_row() else ""
        raise InputError(
            f"{path}: is a Parquet file that is cut off or damaged{after} "
            f"({one_line(str(error), 120)}); copy or write it again"
        ) from None


def _open(raw: IO[bytes]) -> Any:
    # Without a buffer, or with pre-buffering, a row group's whole column is read at once.
    return ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)


def _batches(file: Any, columns: list[str], chunk_sizes: list[int]) -> Any:
    # One value may be as large as its chunk, and stand in every row of a batch.
    rows = min(max(_BATCH_BYTES // max([1, *chunk_sizes]), 1), _BATCH_ROWS)
    return file.iter_batches(rows, columns=columns, use_threads=False)


def _values(path: Path, raw: IO[bytes], layout: Layout) -> Iterator[dict[str, Any]]:
    size, file, decoded = raw.seek(0, os.SEEK_END), _open(raw), 0
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    check_inflation(path, size, sum(sizes), FREE_BYTES)
    _check_repetition(path, size, 8 * sum(chunk.num_values for chunk in chunks))
    for batch in _batches(file, _columns(path, file.schema_arrow, layout), sizes):
        _check_repetition(path, size, decoded := decoded + batch.nbytes)
        yield from batch.to_pylist(maps_as_pydicts="strict")


def _check_repetition(path: Path, size: int, decoded: int) -> None:
    if decoded > max(FREE_BYTES, MAX_REPETITION * size):
        raise InputError(
            f"{path}: its values inflate past the limit of {FREE_BYTES >> 20} MiB and "
            f"{MAX_REPETITION:,} times its size; if you trust it, save it as JSON Lines"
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
    # If required columns are missing, the rest are needed to translate the row, or for the error.
    if layout.every_column or layout.missing(present):
        kinds += [types.is_nested, types.is_dictionary, types.is_boolean]
    kinds += [types.is_temporal, types.is_decimal] * layout.every_column
    return [
        field.name
        for field in schema
        if fold(field.name) in asked or any(is_kind(field.type) for is_kind in kinds)
    ]


def _cells(place: str, row: dict[str, Any]) -> dict[str, Any] | None:
    """Return a row's cells as JSON would hold them, or None if all are null."""
    if all(cell is None for cell in row.values()):
        return None
    return {name: _json_value(place, cell) for name, cell in row.items()}


def _json_value(place: str, value: Any) -> Any:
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
        return {str(key): _json_value(place, value[key]) for key in value if value[key] is not None}
    if isinstance(value, list):
        return [_json_value(place, element) for element in value]
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.isoformat() if isinstance(value, date | datetime | time) else str(value)
