"""Which format a file has: by its first bytes, by its name, or else by its first lines."""

import csv
import re
from collections.abc import Sequence
from typing import Literal

from monitor.datasets.formats.tables import (
    DELIMITERS,
    ONE_COLUMN,
    cells_of,
    find_header,
    read_head,
)
from monitor.datasets.layout import Layout
from monitor.datasets.source import GZIP, Source
from monitor.domain.errors import InputError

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
_YAML_ASIDE = re.compile(r"\s*(#|$)|---\s|%YAML")
_YAML_LINE = re.compile(r"-?\s|[\w-]+:\s")


def detect(source: Source, layout: Layout) -> Format:
    if binary := binary_format(source):
        return binary
    path, named = source.path, SUFFIXES.get(source.suffix)
    head = read_head(source, layout.encoding)
    if not (lines := [line for line in head if line.strip()]):
        raise InputError(f"{path}: is empty; add rows")
    if lines[0].lstrip().startswith("```") and source.suffix != ".txt":
        raise InputError(f"{path}: is wrapped in a Markdown code fence; remove the ``` lines")
    if named in ("parquet", "workbook"):
        raise InputError(
            f"{path}: is text, and not what its name says; save it again, or name it .csv or .jsonl"
        )
    if named:
        return named
    if _is_json(lines):
        return "json"
    if _is_yaml(lines, layout, nameless=source.is_pipe):
        return "yaml"
    if not layout.plain or layout.columns:
        return "delimited"
    return "delimited" if _is_table(head, layout, nameless=source.is_pipe) else "plain"


def binary_format(source: Source) -> Format | None:
    path, start = source.path, source.start
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{path}: is a workbook in the old format, or has a password; save it as .xlsx or CSV"
        )
    found = _MAGIC.get(start[:4])
    if _OTHER_ARCHIVE.match(start) or (source.is_gzip and (found or start.startswith(GZIP))):
        raise InputError(f"{path}: is an archive that cannot be read as it is; unpack it")
    return found


def _is_json(lines: Sequence[str]) -> bool:
    """A prompt may begin with a list too, but then words or other prompts follow it."""
    first = lines[0].strip()
    ends = first.endswith(("[", "{", "}", ",", '"')) or (first.endswith("]") and len(lines) == 1)
    return first.startswith('{"') or (ends and bool(_JSON.match("".join(lines[:3]))))


def _is_yaml(lines: Sequence[str], layout: Layout, *, nameless: bool) -> bool:
    """In a file that has some other name, lines with dashes are YAML only if they name a field."""
    lines = [f"{line}\n" for line in lines if not _YAML_ASIDE.match(line)]
    if not all(map(_YAML_LINE.match, lines)) or not any(re.match(r"\s*-\s", own) for own in lines):
        return False
    names = (layout.column(name).partition(".")[0] for group in layout.required for name in group)
    key = re.compile(rf"[-\s{{]*({'|'.join(map(re.escape, names))})s?:\s", re.IGNORECASE)
    return nameless or any(map(key.match, lines))


def _is_table(head: Sequence[str], layout: Layout, *, nameless: bool) -> bool:
    """As opposed to plain text, one line of which happens to hold a column's name."""
    first = next(index for index, line in enumerate(head) if line.strip())
    if not (found := find_header(head, layout)):
        # A table with other column names gets an error, and does not pass for lines.
        return nameless and any(
            f"{delimiter} " not in head[first] and _fitting(head[first:], delimiter) == 1
            for delimiter in DELIMITERS
        )
    index, delimiter = found
    if delimiter in (ONE_COLUMN, "\t"):
        return delimiter == "\t" or index == first
    line, cells = head[index].strip(), cells_of(head[index], delimiter)
    spaced, wordy = f"{delimiter} " in line, any(len(cell.split()) > 1 for cell in cells)
    known = len(layout.found_in(cells))
    if spaced and wordy and (known < 2 or line.endswith((".", "?", "!"))):
        return False
    if index == first and (known == len(cells) or not (spaced or wordy)):
        return True
    return _fitting(head[index:], delimiter) > 0.5


def _fitting(lines: Sequence[str], delimiter: str) -> float:
    """The share of the rows below the first that have as many cells as it, if that is several."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        width, *widths = (len(cells) for cells in reader if cells)
    except csv.Error:
        return 0.0
    return widths.count(width) / len(widths) if widths and width > 1 else 0.0
