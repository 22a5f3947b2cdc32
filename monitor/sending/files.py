"""The rows of traffic in a file, from a mark onwards."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jiter

from monitor.datasets.exchanges import LeftOut
from monitor.datasets.formats.detect import SUFFIXES, binary_format
from monitor.datasets.formats.jsons import parse_json
from monitor.datasets.layout import Row
from monitor.datasets.objects import object_row, rows_key
from monitor.datasets.rows import read_rows
from monitor.datasets.source import MAX_ROW_CHARS, Source, read_lines
from monitor.domain.errors import InputError
from monitor.sending.marks import Mark, chained
from monitor.sending.records import Reading
from monitor.sending.sender import BATCH_ROWS
from monitor.sending.tail import Line, Tail

POLL_SECONDS = 0.5
_ONE_VALUE = re.compile(r"\s*(\[\s*[{\]]|\{[^\n]*[\[{]\s*\n|\{\s*\n)")


class Entry(NamedTuple):
    """`mark` is the place after it. With a `problem`, `row` is an error that can stand for it."""

    place: str
    mark: Mark
    row: dict[str, Any] | None = None
    problem: str = ""
    left_out: str = ""


def entries(
    path: Path, reading: Reading, mark: Mark, follow: bool, warn: Callable[[str], None]
) -> Iterator[Entry | None]:
    """None stands for a pause: there is nothing more for now."""

    def check_columns() -> None:
        for name in sorted(reading.columns.keys() - reading.seen) if reading.seen else ():
            warn(f"{path}: no row so far has {reading.columns[name]!r}; check the column option")
            reading.seen.add(name)

    for number, entry in enumerate(_entries(path, reading, mark, follow, warn)):
        if not entry or number == BATCH_ROWS:
            check_columns()
        yield entry
    check_columns()


def _entries(
    path: Path, reading: Reading, mark: Mark, follow: bool, warn: Callable[[str], None]
) -> Iterator[Entry | None]:
    if follow and not path.exists():
        warn(f"{path}: is not there yet; waiting for it")
    while follow and not path.exists():
        time.sleep(POLL_SECONDS)
    source = Source(path)
    by_lines = _has_lines(source, reading, follow)
    encoding = reading.encoding or json.detect_encoding(source.start[:4])
    if by_lines and not (source.is_pipe or source.is_gzip) and re.match("(?i)utf.?8", encoding):
        with closing(Tail(path, mark, warn)) as tail:
            while (lines := tail.read()) or follow:
                yield from (_of_line(line, reading) for line in lines)
                if not lines:
                    yield None
                    time.sleep(POLL_SECONDS)
            if tail.unfinished:
                fix = "run this again once the line is written, or end it with a line break"
                warn(f"{tail.unfinished}: is not whole JSON, and was not sent; {fix}")
        return
    if follow:
        raise InputError(
            f"{path}: only a file of JSON Lines in UTF-8 can be followed; drop --follow"
        )
    read = _streamed if by_lines else _tabled
    rest = read(source, reading)
    # Such a file cannot be entered in the middle, so what was sent is read again and compared.
    if mark.lines and not any(own.mark[:2] == mark[:2] for own in islice(rest, mark.lines)):
        rest = read(source, reading)
    yield from rest


def _has_lines(source: Source, reading: Reading, follow: bool) -> bool:
    """Whether it is JSON Lines. A log may begin with a stray line, or be empty as yet."""
    if (source.is_pipe and follow) or binary_format(source):
        return False
    with source.open() as file:
        start = file.read(1 << 16)
    text = start.decode(reading.encoding or json.detect_encoding(start), "replace").lstrip("\ufeff")
    if (named := SUFFIXES.get(source.suffix)) not in (None, "json"):
        return False
    if _ONE_VALUE.match(text) or "}\r{" in text:
        return False
    if source.suffix == ".json" and "\n" not in text.strip():
        with suppress(InputError):
            return not rows_key("", _partly(text.encode()), reading.layout)
    return bool(named or re.search(r"^\s*\{", text, re.M)) or follow or not text.strip()


def _streamed(source: Source, reading: Reading) -> Iterator[Entry]:
    chain = ""
    for number, text in enumerate(read_lines(source, reading.encoding), 1):
        chain = chained(chain, data := text.encode())
        yield _of_line(Line(number, data, Mark(number, chain), str(source.path)), reading)


def _tabled(source: Source, reading: Reading) -> Iterator[Entry]:
    chain = ""
    for number, row in enumerate(read_rows(source, reading.layout), 1):
        cells = {repr(own) for own in (*row.values.values(), *row.others.values())}
        chain = chained(chain, ascii(sorted(cells)).encode())
        yield _of_row(row, Mark(number, chain), reading)


def _of_line(line: Line, reading: Reading) -> Entry:
    place = f"{line.name}:{line.number}"
    try:
        if not (text := line.text.decode("utf-8-sig").strip()):
            return Entry(place, line.mark)
        value = parse_json(Path(line.name), line.number, text, unique=False)
        return _of_row(object_row(place, value, reading.layout), line.mark, reading)
    except UnicodeDecodeError:
        problem = f"{place}: is not valid UTF-8; save it as that, or set the encoding option"
    except InputError as error:
        problem = str(error)
    # A logger may have cut the line for its long reply, so what is left of it still counts.
    try:
        row = object_row(place, _partly(line.text), reading.layout)
    except InputError:
        return Entry(place, line.mark, None, problem)
    oversized = len(line.text) >= MAX_ROW_CHARS
    return _unreadable(row, line.mark, reading, "" if oversized else problem)


def _partly(text: bytes) -> Any:
    with suppress(ValueError):
        return jiter.from_json(
            text.decode("utf-8-sig", "replace").strip().encode(), partial_mode=True
        )
    return None


def _of_row(row: Row, mark: Mark, reading: Reading) -> Entry:
    try:
        return Entry(row.place, mark, reading.traffic_row(row, mark.chain))
    except LeftOut as reason:
        return Entry(row.place, mark, left_out=str(reason))
    except InputError as error:
        return _unreadable(row, mark, reading, str(error))


def _unreadable(row: Row, mark: Mark, reading: Reading, problem: str) -> Entry:
    try:
        heading = reading.heading(row.values, mark.chain)
    except LeftOut as reason:
        return Entry(row.place, mark, left_out=str(reason))
    return Entry(row.place, mark, heading | {"error": "the log's row cannot be read"}, problem)
