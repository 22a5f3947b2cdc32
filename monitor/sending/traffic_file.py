"""This module reads the rows of traffic in a file, from a bookmark onwards."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from monitor.datasets.exchanges import LeftOut
from monitor.domain.errors import InputError
from monitor.files.formats.detect import SUFFIXES, binary_format
from monitor.files.json import parse_json, parse_truncated
from monitor.files.layout import Row
from monitor.files.objects import object_row, rows_key
from monitor.files.rows import read_rows
from monitor.files.source import MAX_ROW_CHARS, FileSource, read_lines
from monitor.sending import rotation
from monitor.sending.bookmarks import Bookmark, chained
from monitor.sending.ids import IdRecord
from monitor.sending.rotation import Archive
from monitor.sending.sender import BATCH_ROWS
from monitor.sending.tail import Line, Tail
from monitor.traffic.conversion import RowConverter

POLL_SECONDS = 0.5
_ONE_VALUE = re.compile(r"\s*(\[\s*[{\]]|\{[^\n]*[\[{]\s*\n|\{\s*\n)")


class FileRow(NamedTuple):
    """A file's row has the bookmark after it. With a `problem`, `row` is an error in its place."""

    place: str
    mark: Bookmark
    row: dict[str, Any] | None = None
    problem: str = ""
    left_out: LeftOut | None = None


Reader = Callable[[FileSource, RowConverter], Iterator[FileRow]]


@dataclass(frozen=True)
class TrafficFile:
    """A `TrafficFile` gives rows to send, and calls `lost` for any that a rotation has lost."""

    path: Path
    converter: RowConverter
    ids: IdRecord
    follow: bool
    warn: Callable[[str], None]
    lost: Callable[[str], None]

    def rows(self, mark: Bookmark) -> Iterator[FileRow | None]:
        """Yield the rows after the bookmark, with ids. None means that there is no more for now."""
        for number, file_row in enumerate(self._rows_after(mark)):
            if not file_row or number == BATCH_ROWS:
                self._report_warnings()
            if file_row and file_row.row and "id" not in file_row.row:
                file_row.row["id"] = self.ids.next(file_row.row)
            yield file_row and file_row._replace(mark=self.ids.with_position(file_row.mark))
        self._report_warnings()

    def _report_warnings(self) -> None:
        for warning in self.converter.warnings():
            self.warn(f"{self.path}: {warning}")

    def _rows_after(self, mark: Bookmark) -> Iterator[FileRow | None]:
        path, converter = self.path, self.converter
        if self.follow and not path.exists():
            self.warn(f"{path}: is not there yet; waiting for it")
        while self.follow and not path.exists():
            time.sleep(POLL_SECONDS)
        source = FileSource(path)
        by_lines = _is_json_lines(source, converter, self.follow)
        seekable = not (source.is_pipe or source.is_gzip)
        if by_lines and seekable and re.match("(?i)utf.?8", source.encoding(converter.encoding)):
            return self._tailed(mark)
        if self.follow:
            fix = "only a file of JSON Lines in UTF-8 can be followed; remove --follow"
            raise InputError(f"{path}: {fix}")
        return self._reread(source, mark, _line_rows if by_lines else _table_rows)

    def _begin_ids(self, name: object, file_rows: Iterable[FileRow], *, rotated: bool) -> None:
        def rows() -> Iterator[dict[str, Any]]:
            with suppress(InputError):  # The error is raised again when its row's turn comes.
                yield from (row for _, _, row, *_ in file_rows if row and "id" not in row)

        self.ids.begin(str(name), rows(), rotated=rotated)

    def _tailed(self, mark: Bookmark) -> Iterator[FileRow | None]:
        with closing(Tail(self.path, mark, self.warn, self.lost)) as tail:
            lines = tail.read()
            # Saving this bookmark lets the next run tell which archives are new.
            if not (lines or mark.offset):
                yield FileRow(str(self.path), tail.mark)
            while lines or self.follow:
                if lines and tail.began:
                    ahead = (_of_line(line, self.converter) for line in tail.ahead())
                    self._begin_ids(lines[0].name, ahead, rotated=tail.rotated)
                yield from (_of_line(line, self.converter) for line in lines)
                if not lines:
                    yield None
                    time.sleep(POLL_SECONDS)
                lines = tail.read()
            if tail.unfinished:
                fix = "run this again once the line is written, or end it with a line break"
                self.warn(f"{tail.unfinished}: is not whole JSON, and was not sent; {fix}")

    def _reread(self, source: FileSource, mark: Bookmark, read: Reader) -> Iterator[FileRow]:
        """Yield the rows of a file that cannot be entered in the middle, skipping those sent."""

        def rest_of(file: FileSource) -> Iterator[FileRow] | None:
            file_rows = read(file, self.converter)
            with suppress(InputError):
                if any(file_row.mark[:2] == mark[:2] for file_row in islice(file_rows, mark.lines)):
                    return file_rows
            return None

        archives = [] if source.is_pipe else rotation.find_archives(self.path)
        if (rest := rest_of(source)) is not None:
            yield from _located(rest, source, archives)
            return
        marked, later = None, list[Archive]()
        if mark.lines:
            for archive in rotation.possible_archives(archives, mark):
                if (rest := rest_of(FileSource(archive.path))) is not None:
                    marked = archive
                    break
            later, gap = rotation.archives_after(self.path, archives, mark, marked)
            if gap:
                self.lost(gap)
        older = [archive for archive in archives if archive not in later]
        if marked and rest:
            yield from _located(rest, FileSource(marked.path), set(older) - {marked})
        for index, file in enumerate([*(FileSource(archive.path) for archive in later), source]):
            self._begin_ids(file.path, read(file, self.converter), rotated=bool(marked or later))
            yield from _located(read(file, self.converter), file, older + later[:index])


def _located(
    file_rows: Iterable[FileRow], file: FileSource, older: Iterable[Archive]
) -> Iterator[FileRow]:
    """Yield the rows with bookmarks by which their file is found after a rotation."""
    with file.open() as content:
        head = rotation.head_of(content.read(rotation.HEAD_BYTES))
    status, before = file.path.stat(), rotation.heads(older)
    about = Bookmark(head=head, inode=status.st_ino, modified=status.st_mtime, older=before)
    for file_row in file_rows:
        mark = about._replace(lines=file_row.mark.lines, chain=file_row.mark.chain)
        yield file_row._replace(mark=mark)


def _is_json_lines(source: FileSource, converter: RowConverter, follow: bool) -> bool:
    """Return whether the file is JSON Lines. A log may begin with a stray line, or be empty."""
    if (source.is_pipe and follow) or binary_format(source):
        return False
    with source.open() as file:
        start = file.read(1 << 16)
    text = start.decode(source.encoding(converter.encoding), "replace").lstrip("\ufeff")
    if (named := SUFFIXES.get(source.suffix)) not in (None, "json"):
        return False
    if _ONE_VALUE.match(text) or "}\r{" in text:
        return False
    if source.suffix == ".json" and "\n" not in text.strip():
        with suppress(InputError):
            return not rows_key("", parse_truncated(text.encode()), converter.layout)
    return bool(named or re.search(r"^\s*\{", text, re.M)) or follow or not text.strip()


def _line_rows(source: FileSource, converter: RowConverter) -> Iterator[FileRow]:
    chain = ""
    for number, text in enumerate(read_lines(source, converter.encoding), 1):
        chain = chained(chain, data := text.encode())
        yield _of_line(Line(number, data, Bookmark(number, chain), str(source.path)), converter)


def _table_rows(source: FileSource, converter: RowConverter) -> Iterator[FileRow]:
    chain = ""
    converter = replace(converter, rows=partial(read_rows, source, converter.layout))
    for number, row in enumerate(read_rows(source, converter.layout), 1):
        cells = {repr(cell) for cell in (*row.values.values(), *row.others.values())}
        chain = chained(chain, ascii(sorted(cells)).encode())
        yield _of_row(row, Bookmark(number, chain), converter)


def _of_line(line: Line, converter: RowConverter) -> FileRow:
    place = f"{line.name}:{line.number}"
    try:
        if not (text := line.text.decode("utf-8-sig").strip()):
            return FileRow(place, line.mark)
        value = parse_json(Path(line.name), line.number, text, unique=False)
        return _of_row(object_row(place, value, converter.layout), line.mark, converter)
    except UnicodeDecodeError:
        problem = f"{place}: is not valid UTF-8; save it as that, or set the encoding option"
    except InputError as error:
        problem = str(error)
    # A logger may have cut the line for its long reply, so what is left of it still counts.
    try:
        row = object_row(place, parse_truncated(line.text), converter.layout)
    except InputError:
        return FileRow(place, line.mark, None, problem)
    oversized = len(line.text) >= MAX_ROW_CHARS
    return _unreadable(row, line.mark, converter, "" if oversized else problem)


def _of_row(row: Row, mark: Bookmark, converter: RowConverter) -> FileRow:
    try:
        return FileRow(row.place, mark, converter.traffic_row(row))
    except LeftOut as reason:
        return FileRow(row.place, mark, left_out=reason)
    except InputError as error:
        return _unreadable(row, mark, converter, str(error))


def _unreadable(row: Row, mark: Bookmark, converter: RowConverter, problem: str) -> FileRow:
    try:
        heading = converter.heading(row)
    except LeftOut as reason:
        return FileRow(row.place, mark, left_out=reason)
    return FileRow(row.place, mark, heading | {"error": "the log's row cannot be read"}, problem)
