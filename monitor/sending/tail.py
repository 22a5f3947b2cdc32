"""The lines of a file that grows, and is now and then rotated, cut or replaced."""

import codecs
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import jiter

from monitor.datasets.source import MAX_ROW_CHARS
from monitor.domain.errors import InputError
from monitor.sending.marks import Mark, chained, digest
from monitor.sending.sender import BATCH_BYTES, BATCH_ROWS

_EDGE = 4096


class Line(NamedTuple):
    """`text` is only the start of a line that is over the limit. `mark` is the place after it."""

    number: int
    text: bytes
    mark: Mark
    name: str


class _Open(NamedTuple):
    file: IO[bytes]
    name: str

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    def edges(self, offset: int) -> tuple[bytes, bytes]:
        size, number = min(offset, _EDGE), self.file.fileno()
        return os.pread(number, size, 0), os.pread(number, size, offset - size)


class Tail:
    """A last line is taken only once it is whole. Until then, `unfinished` is its place."""

    def __init__(self, path: Path, mark: Mark, warn: Callable[[str], None]) -> None:
        self._path, self._warn, self.unfinished = path, warn, ""
        self._mark = mark if mark.offset else Mark()
        self._held: _Open | None = None
        self._sought = Mark()

    def close(self) -> None:
        self._hold(None)

    def read(self) -> list[Line]:
        """A batch of new lines, or none if there are none for now."""
        if self._held and not self._fits(self._held):
            self._hold(None)
        if self._held and (lines := self._lines(self._held, final=False)):
            return lines
        try:
            new = _Open(self._path.open("rb", buffering=0), str(self._path))
        except FileNotFoundError:
            new = None
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}; check the path") from None
        if new and self._fits(new):
            self._hold(new)
            return self._lines(new, final=False)
        try:
            # The writer goes on with a rotated file until it has opened the new one.
            moved_on = bool(new and new.status.st_size)
            if not self._held and self._mark.offset and self._sought != self._mark:
                self._held, self._sought = self._rotated(), self._mark
            if self._held and (lines := self._lines(self._held, final=moved_on)):
                return lines
        finally:
            if new:
                new.file.close()
        if not moved_on:
            return []
        if not self._held:
            self._warn(f"{self._path}: was cut or replaced, so it is read from its start")
        self._mark = Mark()
        self._hold(None)
        return self.read()

    def _hold(self, other: _Open | None) -> None:
        if self._held:
            self._held.file.close()
        self._held = other

    def _fits(self, own: _Open) -> bool:
        return not self._mark.offset or digest(*own.edges(self._mark.offset)) == self._mark.edges

    def _rotated(self) -> _Open | None:
        """The file that was being read, if it lies near by under a name like app.log.1."""
        stem, folder = re.split(r"[-._\d]", self._path.name)[0], self._path.resolve().parent
        found = []
        with suppress(OSError):
            near = (own for own in folder.iterdir() if own.name.startswith(stem) and own.is_file())
            found = sorted(near, key=lambda own: -own.stat().st_mtime)
        for path in found:
            with suppress(OSError, EOFError, zlib.error):
                if path.suffix != ".gz":
                    own = _Open(path.open("rb", buffering=0), str(path))
                elif path in found[:3]:  # to unpack every old log would take long
                    own = _Open(tempfile.TemporaryFile(buffering=0), str(path))  # noqa: SIM115
                    with gzip.open(path) as packed:
                        shutil.copyfileobj(packed, own.file)
                else:
                    continue
                if self._fits(own):
                    return own
                own.file.close()
        return None

    def _lines(self, own: _Open, *, final: bool) -> list[Line]:
        mark, lines = self._mark, list[Line]()
        head, last = own.edges(mark.offset)
        # A new buffer each time, since an old one may hold what has been cut off since.
        with io.BufferedReader(io.FileIO(own.file.fileno(), closefd=False)) as file:
            file.seek(mark.offset)
            while len(lines) < BATCH_ROWS and mark.offset - self._mark.offset < BATCH_BYTES:
                text = piece = file.readline(MAX_ROW_CHARS)
                last = (last + piece)[-_EDGE:]
                while len(piece) == MAX_ROW_CHARS and not piece.endswith(b"\n"):
                    last = (last + (piece := file.readline(MAX_ROW_CHARS)))[-_EDGE:]
                ended = piece.endswith(b"\n")
                begun = not (ended or final) and _is_begun(text)
                self.unfinished = f"{own.name}:{mark.lines + 1}" if begun and text.strip() else ""
                if begun or not text:
                    break
                head += text[: _EDGE - len(head)]
                number, chain = mark.lines + 1, chained(mark.chain, text)
                mark = Mark(mark.lines + ended, chain, file.tell(), digest(head, last))
                lines.append(Line(number, text, mark, own.name))
        if not self._fits(own):  # it was cut meanwhile
            return []
        self._mark = mark
        return lines


def _is_begun(text: bytes) -> bool:
    """Whether it is anything but a whole object."""
    with suppress(ValueError):
        return not isinstance(jiter.from_json(text.removeprefix(codecs.BOM_UTF8)), dict)
    return True
