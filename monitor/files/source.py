"""This module reads the bytes and lines of a file, a pipe or a gzip archive, repeatably."""

import codecs
import copy
import gzip
import io
import json
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from monitor.domain.errors import InputError
from monitor.files.pipes import Pipe

MAX_ROW_CHARS = 8 << 20
MAX_BLANK_LINES = 1 << 20  # A spreadsheet has this many rows.
MAX_INFLATION = 200
FREE_BYTES = 256 << 20
"""Up to this size, an archive may inflate by any factor."""
GZIP = b"\x1f\x8b"

_BLANK = re.compile(r'[\s,;|"]*+')


class FileSource:
    """A `FileSource` opens a path's content. Keep the same one to read a pipe twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._may_inflate = False

    @property
    def suffix(self) -> str:
        """Return the suffix of the content, which is `.csv` for `a.csv.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def is_pipe(self) -> bool:
        try:
            return not stat.S_ISREG(self.path.stat().st_mode)
        except OSError:  # Opening the file will report the error.
            return False

    @cached_property
    def start(self) -> bytes:
        """Return the first bytes of the content."""
        with self.open() as file:
            return file.read(10)

    @cached_property
    def is_gzip(self) -> bool:
        with self._raw() as raw:
            return raw.read(2) == GZIP

    def encoding(self, given: str | None) -> str:
        """Return the encoding that the user gave, or else the UTF that the first bytes show."""
        return given or json.detect_encoding(self.start[:4])

    def streamed(self) -> "FileSource":
        """Return a copy with no limit on inflation, for a reader that keeps little in memory."""
        _ = self.is_gzip  # This opens a pipe, so that the copy shares it.
        source = copy.copy(self)
        source._may_inflate = True
        return source

    def exceeds(self, size: int) -> bool:
        """Return whether the content has over `size` bytes."""
        with self.open() as file:
            file.seek(size)
            return bool(file.read(1))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the content, inflated if need be."""
        with self._raw() as raw:
            if not self.is_gzip:
                yield raw
                return
            try:
                with gzip.GzipFile(fileobj=raw) as file:
                    # Inflating is far quicker than parsing, so a bomb or a truncated archive is
                    # found before any work is spent on the rows.
                    while not self._may_inflate and file.read(1 << 20):
                        check_inflation(self.path, raw.tell(), file.tell(), FREE_BYTES)
                    self._may_inflate = True
                    file.rewind()
                    yield cast(IO[bytes], file)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(
                    f"{self.path}: is a gzip archive that is cut off or damaged ({error}); "
                    "copy or compress it again"
                ) from None

    @contextmanager
    def _raw(self) -> Iterator[IO[bytes]]:
        try:
            with self._pipe.open() if self.is_pipe else self.path.open("rb", 1 << 16) as raw:
                yield raw
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; check the path") from None

    @cached_property
    def _pipe(self) -> Pipe:
        return Pipe(self.path)


def check_inflation(path: Path, packed: int, inflated: int, free: int) -> None:
    if inflated > max(free, MAX_INFLATION * packed):
        raise InputError(
            f"{path}: inflates past the limit of {free >> 20} MiB and {MAX_INFLATION} times its "
            "size; if you trust it, save it as CSV or JSON Lines, without compression"
        )


def too_many_blanks(place: str) -> InputError:
    return InputError(
        f"{place}: is over the limit of {MAX_BLANK_LINES:,} blank lines in a row; remove them"
    )


def read_lines(source: FileSource, encoding: str | None) -> Iterator[str]:
    encoding, number, blanks = source.encoding(encoding), 0, 0
    try:
        with source.open() as raw, io.TextIOWrapper(raw, encoding, "surrogateescape") as file:
            while line := file.readline(MAX_ROW_CHARS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARS:
                    raise InputError(
                        f"{source.path}:{number}: is over the limit of {MAX_ROW_CHARS:,} "
                        "characters; put one row on each line"
                    )
                if number == 1 and line.count("\0") > 1:
                    raise UnicodeError
                if not line.isascii():
                    line.encode()  # This refuses the surrogates that stand for undecoded bytes.
                    line = line.lstrip("\ufeff")
                if (start := line[:1]) == "{" or start.isalnum() or not _BLANK.fullmatch(line):
                    blanks = 0
                elif (blanks := blanks + 1) > MAX_BLANK_LINES:
                    raise too_many_blanks(f"{source.path}:{number}")
                yield line
    except UnicodeError:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        raise InputError(
            f"{source.path}:{max(number, 1)}: is not valid {name}; save it as UTF-8, "
            "or set the encoding option (Excel on Windows often writes cp1252)"
        ) from None
