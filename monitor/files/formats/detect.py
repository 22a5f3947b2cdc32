"""This module tells a file's format by its first bytes, its name, or else its first lines."""

import csv
import re
from collections.abc import Sequence
from typing import Literal

from monitor.domain.errors import InputError
from monitor.files.formats.tables import DELIMITERS, ONE_COLUMN, cells_of, find_header, read_head
from monitor.files.layout import Layout, NoRowsError
from monitor.files.source import GZIP, FileSource

Format = Literal["json", "yaml", "delimited", "plain", "parquet", "workbook"]

SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    ".parquet": "parquet",
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
}
_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"PK\x03\x04": "workbook"}
_OTHER_ARCHIVE = re.compile(rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a")
_JSON = re.compile(r'\s*(\[\s*\{?|\{)\s*"')
_NAME = re.compile(r"([^\W\d][\w -]{0,30})?")
_YAML_NON_DATA = re.compile(r"\s*(#|$)|---\s|%YAML")
_YAML_LINE, _YAML_ITEM = re.compile(r"-?\s|[\w-]+:\s"), re.compile(r"\s*-\s")


def detect(source: FileSource, layout: Layout) -> Format:
    if binary := binary_format(source):
        return binary
    path, format_by_name = source.path, SUFFIXES.get(source.suffix)
    head = read_head(source, layout.encoding)
    if not (lines := [line for line in head if line.strip()]):
        raise NoRowsError(f"{path}: is empty; add rows")
    if lines[0].lstrip().startswith("```") and source.suffix != ".txt":
        raise InputError(f"{path}: is wrapped in a Markdown code fence; remove the ``` lines")
    if format_by_name in ("parquet", "workbook"):
        raise InputError(
            f"{path}: is text, and not what its name says; save it again, or name it .csv or .jsonl"
        )
    if format_by_name:
        return format_by_name
    if _is_json(lines, is_pipe=source.is_pipe):
        return "json"
    if _is_yaml(lines, layout, is_pipe=source.is_pipe):
        return "yaml"
    if not layout.plain or layout.columns or _is_table(head, layout):
        return "delimited"
    return "delimited" if source.is_pipe and _is_table_of_other_columns(lines) else "plain"


def binary_format(source: FileSource) -> Format | None:
    path, start = source.path, source.start
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{path}: is a workbook in the old format, or has a password; save it as .xlsx or CSV"
        )
    binary = _MAGIC.get(start[:4])
    if _OTHER_ARCHIVE.match(start) or (source.is_gzip and (binary or start.startswith(GZIP))):
        raise InputError(f"{path}: is an archive that cannot be read as it is; unpack it")
    return binary


def _is_json(lines: Sequence[str], *, is_pipe: bool) -> bool:
    """Return whether the lines are JSON, and not prompts of which the first begins with a list."""
    first = lines[0].strip()
    if is_pipe and lines[1:] and all(line.startswith('{"') for line in lines[1:]):
        return True  # A stray line stands above the rows, and the JSON reader will report it.
    ends = first.endswith(("[", "{", "}", ",", '"')) or (first.endswith("]") and len(lines) == 1)
    return first.startswith('{"') or (ends and bool(_JSON.match("".join(lines[:3]))))


def _is_yaml(lines: Sequence[str], layout: Layout, *, is_pipe: bool) -> bool:
    """Return whether the lines are a YAML list. Except in a pipe, they must name a field too."""
    lines = [f"{line}\n" for line in lines if not _YAML_NON_DATA.match(line)]
    if not all(map(_YAML_LINE.match, lines)) or not any(map(_YAML_ITEM.match, lines)):
        return False
    names = (layout.column(name).partition(".")[0] for group in layout.required for name in group)
    key = re.compile(rf"[-\s{{]*({'|'.join(map(re.escape, names))})s?:\s", re.IGNORECASE)
    return is_pipe or any(map(key.match, lines))


def _is_table(head: Sequence[str], layout: Layout) -> bool:
    """Return whether the lines are a table, and not prose that happens to hold a column's name."""
    if not (header := find_header(head, layout)):
        return False
    index, delimiter = header
    at_top = not "".join(head[:index]).strip()
    if delimiter == ONE_COLUMN:
        return at_top
    line, cells = head[index].strip(), cells_of(head[index], delimiter)
    spaced, wordy = f"{delimiter} " in line, any(len(cell.split()) > 1 for cell in cells)
    known = len(layout.found_in(cells))
    if spaced and wordy and (known < 2 or line.endswith((".", "?", "!"))):
        return False
    if at_top and (known == len(cells) or (known > 1 and not spaced)):
        return True
    widths = _widths(head[index:], delimiter)[1:]
    if at_top and (delimiter == "\t" or not (spaced or wordy)):
        return 2 * widths.count(1) <= len(widths)  # The reader will report uneven rows.
    return 2 * widths.count(len(cells)) > len(widths)


def _is_table_of_other_columns(lines: Sequence[str]) -> bool:
    """Return whether the lines form a table without the required columns, which is an error."""
    for delimiter in DELIMITERS:
        cells, widths = cells_of(lines[0], delimiter), _widths(lines, delimiter)
        named = f"{delimiter} " not in lines[0] and all(map(_NAME.fullmatch, cells))
        if named and len(cells) > 1 and len(widths) > 1 and set(widths) == {len(cells)}:
            return True
    return False


def _widths(lines: Sequence[str], delimiter: str) -> list[int]:
    """Return the number of cells in each row."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        return [len(cells) for cells in reader if cells]
    except csv.Error:
        return []
