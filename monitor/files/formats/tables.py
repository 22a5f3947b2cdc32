"""This module reads rows under a header, and delimited text such as CSV."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row, fold
from monitor.files.source import MAX_ROW_CHARS, FileSource, read_lines

HEADER_LINES = 50
ONE_COLUMN = "\x1f"
DELIMITERS = (",", ";", "\t", "|")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


@dataclass(frozen=True)
class Header:
    """A table's header has its column `names`, and in `index` the position of each field."""

    names: list[str]
    index: dict[str, int]
    width: int

    @classmethod
    def of(cls, place: str, cells: Sequence[str], layout: Layout) -> "Header":
        names = list(map(fold, cells))
        index = {name: names.index(layout.column(name)) for name in layout.found_in(cells)}
        for position in index.values():
            if names.count(names[position]) > 1:
                raise InputError(f"{place}: has two {names[position]!r} columns; keep one")
        return cls(names, index, max((i for i, name in enumerate(names) if name), default=0) + 1)

    @cached_property
    def _used_positions(self) -> set[int]:
        return set(self.index.values())

    def skips(self, cells: Sequence[str]) -> bool:
        """Return whether the row is blank, or repeats the header."""
        if cells and (first := fold(cells[0])) and first != self.names[0]:
            return False
        return not any(map(str.strip, cells)) or list(map(fold, cells)) == self.names

    def row(
        self, place: str, cells: Sequence[Any], delimiter: str | None = None, line: int = 0
    ) -> Row:
        size = len(cells)
        values = {name: cells[i] for name, i in self.index.items() if i < size}
        others = {i: cells[i] for i in range(size) if i not in self._used_positions}
        return Row(place, values, delimiter, others, self.names, line)


def cells_of(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def table_reader(lines: Iterator[str], header: str, delimiter: str) -> Any:
    """Return a CSV reader. Spaces after a delimiter are padding only if the header has them too."""
    padded = f"{delimiter} " in header
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)


def find_header(head: Sequence[str], layout: Layout) -> tuple[int, str] | None:
    """Return the index of the first line that names the required columns, and its delimiter."""
    for index, line in enumerate(head):
        for delimiter in (ONE_COLUMN, *DELIMITERS) if line.strip() else ():
            if not layout.missing(layout.found_in(cells_of(line, delimiter))):
                return index, delimiter
    return None


def read_head(source: FileSource, encoding: str | None) -> list[str]:
    """Return any blank lines at the start, and then the lines among which a header may be."""
    lines, head = read_lines(source, encoding), []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    return head + list(islice(lines, HEADER_LINES - 1))


def delimited_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    path, head = source.path, read_head(source, layout.encoding)
    if not (header_at := find_header(head, layout)):
        first = next(line for line in head if line.strip())
        raise InputError(
            f"{path}: no header with {layout.wanted} in the first {HEADER_LINES} lines (the first "
            f"is {one_line(first, 80)!r}); add one, or name your columns with the column option"
        )
    skipped, delimiter = header_at
    lines = islice(read_lines(source, layout.encoding), skipped, None)
    reader, line = table_reader(lines, head[skipped], delimiter), skipped + 1
    try:
        header = Header.of(f"{path}:{line}", next(reader), layout)
        line = skipped + reader.line_num + 1
        name, width, wanted_lines = str(path), header.width, layout.lines
        for cells in reader:
            number, line = line, skipped + reader.line_num + 1
            if (wanted_lines is not None and number not in wanted_lines) or header.skips(cells):
                continue
            row = header.row(f"{name}:{number}", cells, delimiter, number)
            if len(cells) != width and (
                any(map(str.strip, cells[width:])) or layout.missing(list(row.values))
            ):
                raise row.error(
                    f"has {len(cells)} cells, but the header has {header.width}; put cells "
                    f"that hold {delimiter!r} in double quotes, and remove notes and totals"
                )
            yield row
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: is not valid CSV ({error}); close each quote, "
            'and write a quote inside a cell as ""'
        ) from None
