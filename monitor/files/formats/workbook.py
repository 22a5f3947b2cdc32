"""This module reads the one visible sheet of an Excel workbook that has the required columns."""

import os
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.formats.tables import HEADER_LINES, Header
from monitor.files.layout import Layout, Row
from monitor.files.source import MAX_ROW_CHARS, FileSource, check_inflation

MAX_BYTES = 512 << 20
FREE_BYTES = 4 << 20
MAX_ROWS = 1 << 20

Rows = Iterator[tuple[int, Sequence[Any]]]

# These warnings are about styles and extensions that would be lost on saving, which we never do.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


def workbook_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    with source.open() as raw:
        try:
            _check_size(source.path, raw)
            yield from _sheet_rows(source.path, raw, layout)
        except InputError:
            raise
        except Exception as error:  # A damaged part can make openpyxl raise anything.
            raise InputError(
                f"{source.path}: is a workbook that is damaged, or another kind of zip archive "
                f"({one_line(str(error), 120)}); save it again as .xlsx or CSV, or unpack it"
            ) from None


def _check_size(path: Path, raw: IO[bytes]) -> None:
    """Refuse a zip bomb. Stated sizes suffice, since zipfile reads no member past its size."""
    with zipfile.ZipFile(raw) as archive:
        inflated = sum(member.file_size for member in archive.infolist())
    if inflated > MAX_BYTES:
        raise InputError(f"{path}: inflates past the 512 MiB limit for a workbook; save it as CSV")
    check_inflation(path, raw.seek(0, os.SEEK_END), inflated, FREE_BYTES)


def _sheet_rows(path: Path, raw: IO[bytes], layout: Layout) -> Iterator[Row]:
    sheet, skipped, header = _find_sheet(path, _open(raw, values=True), layout)
    width = header.width + 1  # A total's label may stand beside the table.
    formulas = _formulas(path, raw, sheet.title, width)
    for number, cells in islice(_numbered(path, sheet, width), skipped, None):
        if all(cell is EMPTY_CELL for cell in cells):
            continue
        place = _place(path, sheet.title, number)
        _check_cells(place, [cells[i] for i in header.index.values()], number, formulas)
        values = list(map(_value, cells))
        if not header.skips(list(map(str, values[: header.width]))):
            yield header.row(place, values)


def _find_sheet(path: Path, book: Any, layout: Layout) -> tuple[Any, int, Header]:
    """Return the sheet with the required columns, its header's row number, and the header."""
    sheets, matches = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"], []
    for sheet in sheets:
        for number, cells in islice(_numbered(path, sheet), HEADER_LINES):
            names = [str(_value(cell)) for cell in cells]
            if not layout.missing(layout.found_in(names)):
                while not names[-1].strip():
                    names.pop()
                header = Header.of(_place(path, sheet.title, number), names, layout)
                matches.append((sheet, number, header))
                break
    if len(matches) == 1:
        return matches[0]
    titles = [sheet.title for sheet, *_ in matches] or [sheet.title for sheet in sheets]
    listed = one_line(", ".join(map(repr, titles)))
    if matches:
        raise InputError(
            f"{path}: the sheets {listed} each have {layout.wanted}; hide or remove all but one"
        )
    raise InputError(
        f"{path}: no header with {layout.wanted} in the first {HEADER_LINES} rows of {listed}; "
        "add one, or name your columns with the column option"
    )


def _open(raw: IO[bytes], *, values: bool) -> Any:
    return openpyxl.load_workbook(raw, read_only=True, data_only=values, keep_links=False)


def _numbered(path: Path, sheet: Any, width: int | None = None) -> Rows:
    sheet.reset_dimensions()  # Some programs state them wrongly, which would cut rows off.
    for number, cells in enumerate(sheet.iter_rows(max_col=width), 1):
        if number > MAX_ROWS:
            raise InputError(
                f"{_place(path, sheet.title, number)}: is past the limit of {MAX_ROWS:,} rows; "
                "save the sheet as CSV"
            )
        yield number, cells


def _formulas(path: Path, raw: IO[bytes], name: str, width: int) -> Rows:
    """Yield the rows with formulas in place of values. The workbook is reopened only on demand."""
    yield from _numbered(path, _open(raw, values=False)[name], width)


def _check_cells(place: str, cells: Sequence[Any], number: int, formulas: Rows) -> None:
    formula_row = None
    for cell in cells:
        if cell.data_type == "e":
            problem = f"holds the error {one_line(str(cell.value), 20)}; correct it"
            raise InputError(f"{place}: {cell.coordinate} {problem}")
        if isinstance(cell.value, str) and len(cell.value) > MAX_ROW_CHARS:
            problem = f"is over the limit of {MAX_ROW_CHARS:,} characters; shorten it"
            raise InputError(f"{place}: {cell.coordinate} {problem}")
        if cell is not EMPTY_CELL and cell.value is None and cell.data_type != "str":
            formula_row = formula_row or next(row for index, row in formulas if index == number)
            if formula_row[cell.column - 1].data_type == "f":
                raise InputError(
                    f"{place}: {cell.coordinate} is a formula that was saved without its value; "
                    "open the workbook in a spreadsheet and save it again"
                )


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, int | float):
        return value
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat()
    return "" if value is None else unescape(str(value)).replace("\r\n", "\n")


def _place(path: Path, sheet: str, number: int) -> str:
    return f"{path}: sheet {one_line(sheet, 40)!r}, row {number}"
