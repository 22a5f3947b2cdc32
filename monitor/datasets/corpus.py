"""This module reads the documents on which two models are compared."""

import re
from collections.abc import Mapping
from pathlib import Path

from monitor.domain.errors import InputError
from monitor.domain.text import well_formed
from monitor.files.formats.detect import SUFFIXES, binary_format, detect
from monitor.files.formats.tables import read_head
from monitor.files.rows import Layout, read_rows
from monitor.files.source import FileSource, read_lines

MAX_BYTES = 64 << 20
_MIN_PARAGRAPHS = 20


def read_corpus(
    path: Path, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> list[str]:
    """Return the `text` of each row, or the paragraphs of plain text, or its lines if it has few.

    A repeated document is kept once, since it could not be held out from itself.
    """
    layout = Layout(["text"], [["text"]], columns or {}, encoding, plain="text")
    source = FileSource(path)
    too_large = InputError(f"{path}: is over the limit of 64 MiB; take a sample of it")
    if source.exceeds(MAX_BYTES):
        raise too_large
    if _has_rows(source, layout):
        documents, size = [], 0
        for row in read_rows(source, layout):
            if not isinstance(text := row.values["text"], str):
                raise row.error("text must be a string; put it in quotes, or remove the row")
            if (size := size + len(text)) > MAX_BYTES:  # Parquet and workbooks are compressed.
                raise too_large
            documents.append(well_formed(text))
    else:
        content = "".join(read_lines(source, encoding))
        documents = [part.strip("\n") for part in re.split(r"\n\s*\n", content)]
        if len(documents) < _MIN_PARAGRAPHS:
            documents = content.split("\n")
    if not (distinct := [text for text in dict.fromkeys(documents) if text.strip()]):
        raise InputError(f"{path}: is empty; add text")
    return distinct


def _has_rows(source: FileSource, layout: Layout) -> bool:
    """Return whether the file has rows. Text may hold anything, so only a pipe is sniffed."""
    if binary_format(source) or source.suffix in SUFFIXES:
        return True
    first = "".join(read_head(source, layout.encoding)).lstrip()
    if source.is_pipe and not first.startswith("```"):
        return detect(source, layout) != "plain"
    return first.startswith('{"')
