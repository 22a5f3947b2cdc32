"""Rows of plain text, one on each line."""

from collections.abc import Iterator

from monitor.files.layout import Layout, Row
from monitor.files.source import FileSource, read_lines


def plain_rows(source: FileSource, layout: Layout) -> Iterator[Row]:
    assert layout.plain
    for number, line in enumerate(read_lines(source, layout.encoding), 1):
        if text := line.strip():
            yield Row(f"{source.path}:{number}", {layout.plain: text})
