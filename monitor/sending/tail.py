"""The lines of a file that grows, and is now and then rotated, cut or replaced."""

import codecs
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import jiter

from monitor.domain.errors import InputError
from monitor.files.source import MAX_ROW_CHARS
from monitor.sending import rotation
from monitor.sending.marks import Bookmark, chained, digest
from monitor.sending.rotation import HEAD_BYTES, Archive
from monitor.sending.sender import BATCH_BYTES, BATCH_ROWS

MAX_CHECKED_BYTES = 256 << 20
"""A file that has been read further than this is known by its edges alone."""


class Line(NamedTuple):
    """`text` is only the start of a line that is over the limit. `mark` is the place after it."""

    number: int
    text: bytes
    mark: Bookmark
    name: str


class _Open(NamedTuple):
    """`file` has the content, which may be an unpacked copy of the file that has that `inode`."""

    file: IO[bytes]
    path: Path
    inode: int

    @classmethod
    def of(cls, path: Path) -> "_Open":
        if path.suffix not in rotation.OPENERS:
            return cls(file := path.open("rb", buffering=0), path, os.fstat(file.fileno()).st_ino)
        with rotation.opened(path) as packed, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(packed, copy)
            return cls(io.FileIO(os.dup(copy.fileno())), path, path.stat().st_ino)

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    @property
    def modified(self) -> float:
        with suppress(OSError):
            if self.path.suffix in rotation.OPENERS:
                return self.path.stat().st_mtime
        return self.status.st_mtime

    def part(self, start: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, start)

    def edges(self, offset: int) -> tuple[bytes, bytes]:
        size = min(offset, HEAD_BYTES)
        return self.part(0, size), self.part(offset - size, size)

    def fits(self, mark: Bookmark, *, closely: bool = False) -> bool:
        if mark.offset and digest(*self.edges(mark.offset)) != mark.edges:
            return False
        if not closely or mark.checksum < 0 or mark.offset > MAX_CHECKED_BYTES:
            return True
        checksum = 0
        for start in range(0, mark.offset, BATCH_BYTES):
            checksum = zlib.crc32(self.part(start, min(BATCH_BYTES, mark.offset - start)), checksum)
        return checksum == mark.checksum


class Tail:
    """`lost` is told of rows that a rotation has put out of reach.

    Attributes:
        unfinished: The place of a last line that is not whole yet, and so is not taken.
        began: The lines that were read last are their file's first.
        rotated: That file follows the one before it, and did not replace it.
    """

    def __init__(
        self,
        path: Path,
        mark: Bookmark,
        warn: Callable[[str], None],
        lost: Callable[[str], None] | None = None,
    ) -> None:
        self._path, self._warn, self._lost = path, warn, lost or warn
        self.unfinished, self.began, self.rotated = "", False, False
        self._held: _Open | None = None
        self._sought = Bookmark()
        if not mark.offset and (mark.lines or not mark.inode):
            mark = Bookmark(older=rotation.heads(rotation.archives(path)), inode=-1)
        self.mark = mark

    def close(self) -> None:
        self._hold(None)

    def read(self) -> list[Line]:
        """A batch of new lines, or none if there are none for now."""
        if self._held and not self._held.fits(self.mark):
            self._hold(None)
        if lines := self._next(final=False):
            return lines
        try:
            current = _Open.of(self._path)
        except FileNotFoundError:
            current = None
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}; check the path") from None
        if current and self._is_marked(current):
            self._hold(current)
            return self._next(final=False)
        try:
            return self._after_rotation(current)
        finally:
            if current and current is not self._held:
                current.file.close()

    def ahead(self) -> Iterator[Line]:
        """Yield all lines of the file that is being read, without moving on."""
        mark = Bookmark()
        while self._held and (lines := _lines(self._held, mark, final=self.rotated)[0]):
            yield from lines
            mark = lines[-1].mark

    def _is_marked(self, current: _Open) -> bool:
        mark, held = self.mark, self._held
        if mark.offset and held and held.inode == current.inode:
            return True
        if not current.fits(mark, closely=True):
            return False
        found = rotation.archives(self._path)
        if not mark.offset:
            return not any(rotation.after(self._path, found, mark, None))
        # A new file may begin just as the last one did.
        recent = (one for one in rotation.suspects(found, mark) if one.modified >= mark.modified)
        if mark.inode and self._find(one.path for one in recent) and (old := self._held):
            renamed = any(one.inode == old.inode == mark.inode != current.inode for one in found)
            if renamed or current.edges(size := old.status.st_size) != old.edges(size):
                return False
        self.mark = mark._replace(older=rotation.heads(found), inode=current.inode)
        return True

    def _after_rotation(self, current: _Open | None) -> list[Line]:
        found, mark = rotation.archives(self._path), self.mark
        if not self._held and mark.offset and self._sought != mark:
            self._sought = mark
            self._find(one.path for one in rotation.suspects(found, mark))
            self._find(self._strays(found))
        marked = self._among(found)
        later, gap = rotation.after(self._path, found, mark, marked)
        # The writer goes on with a rotated file until it has opened the new one.
        moved_on = bool(later or (current and current.status.st_size))
        if (lines := self._next(final=moved_on)) or not moved_on:
            return lines
        self.rotated = bool(marked or later)
        if not (gap or marked or later or self._held) and current and mark.offset:
            if self._was_moved_away(current):
                gap = f"{rotation.gone(self._path, mark)} (for a new export, pass --from-start)"
            else:
                self._warn(f"{self._path}: was cut or replaced, so it is read from its start")
        elif self._held and not (gap or marked) and self._held.path != self._path:
            others = set(self._strays(found)) - {self._held.path}
            suffix = self._path.suffix
            gap = rotation.unsure(self._path, [one for one in others if suffix in one.suffixes])
        if gap:
            self._lost(gap)
        older = rotation.heads(one for one in found if one not in later)
        self.mark = Bookmark(older=older, inode=-1)
        self._hold(_unpacked(later[0].path) if later else current)
        return self._next(final=bool(later))

    def _among(self, found: list[Archive]) -> Archive | None:
        """Return the archive that the marked file has become."""
        mark = self.mark
        suspects = rotation.suspects(found, mark) if mark.offset else []
        if mark.offset and (held := self._held):
            head = rotation.head_of(held.part(0, HEAD_BYTES))
            same = [one for one in found if one.inode == held.inode]
            return next(iter(same + [one for one in suspects if one.head == head]), None)
        # A copy lacks the lines that came just before the log was cut.
        for one in suspects if mark.offset >= HEAD_BYTES else ():
            if one.head == mark.head:
                with (copy := _unpacked(one.path)).file:
                    if copy.status.st_size < mark.offset:
                        return one
        return None

    def _find(self, paths: Iterator[Path]) -> bool:
        """Hold the first of these that is the marked file, unless one is held."""
        for path in () if self._held else paths:
            with suppress(*rotation.UNREADABLE):
                self._hold(other := _Open.of(path))
                if other.fits(self.mark, closely=True):
                    break
            self._hold(None)
        return bool(self._held)

    def _strays(self, found: list[Archive]) -> Iterator[Path]:
        """Yield the other files near by that the log may have been renamed to."""
        stem, known = re.split(r"[-._\d]", self._path.name)[0], {one.path for one in found}
        with suppress(OSError):
            for path in (current := self._path.resolve()).parent.iterdir():
                fresh = path.is_file() and path.stat().st_mtime >= self.mark.modified
                if fresh and path.name.startswith(stem) and path not in known and path != current:
                    yield path

    def _was_moved_away(self, current: _Open) -> bool:
        """An export is written over, and an edited file keeps some lines. A log does neither."""
        mark = self.mark
        if not mark.inode or mark.inode == current.inode:
            return False
        if rotation.head_of(current.part(0, HEAD_BYTES)) == mark.head:
            return False
        self._hold(current)
        return not any(line.mark.last == mark.last for line in self.ahead())

    def _hold(self, other: _Open | None) -> None:
        if self._held and self._held is not other:
            self._held.file.close()
        self._held = other

    def _next(self, *, final: bool) -> list[Line]:
        if not self._held:
            return []
        lines, self.unfinished = _lines(self._held, self.mark, final=final)
        if not (lines and self._held.fits(self.mark)):  # it may have been cut meanwhile
            return []
        self.began, self.mark = not self.mark.offset, lines[-1].mark
        return lines


def _unpacked(path: Path) -> _Open:
    fix = "its rows have not been sent, so make it readable, or move it away"
    try:
        if re.fullmatch(r"\.(zip|lz4|Z)", path.suffix):
            raise InputError(f"{path}: is packed in a way that is not read; {fix}")
        return _Open.of(path)
    except rotation.UNREADABLE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}; {fix}") from None


def _lines(held: _Open, start: Bookmark, *, final: bool) -> tuple[list[Line], str]:
    """Return a batch of lines, and the place of an unfinished one that follows them."""
    mark, lines, name = start, list[Line](), str(held.path)
    head, last = held.edges(mark.offset)
    first = rotation.head_of(held.part(0, HEAD_BYTES))
    mark = mark._replace(head=first, inode=held.inode, modified=held.modified)
    checksum = mark.checksum if mark.offset else 0
    # A new buffer each time, since an old one may hold what has been cut off since.
    with io.BufferedReader(io.FileIO(held.file.fileno(), closefd=False)) as file:
        file.seek(mark.offset)
        while len(lines) < BATCH_ROWS and mark.offset - start.offset < BATCH_BYTES:
            text = piece = file.readline(MAX_ROW_CHARS)
            while True:
                last = (last + piece)[-HEAD_BYTES:]
                checksum = zlib.crc32(piece, checksum) if checksum >= 0 else checksum
                if len(piece) < MAX_ROW_CHARS or piece.endswith(b"\n"):
                    break
                piece = file.readline(MAX_ROW_CHARS)
            ended = piece.endswith(b"\n")
            if not text or (not (ended or final) and _is_begun(text)):
                return lines, f"{name}:{mark.lines + 1}" * bool(text.strip())
            head += text[: HEAD_BYTES - len(head)]
            number = mark.lines + 1
            mark = mark._replace(
                lines=mark.lines + ended,
                offset=file.tell(),
                edges=digest(head, last),
                checksum=checksum,
                last=chained("", text) or mark.last,
            )
            lines.append(Line(number, text, mark, name))
    return lines, ""


def _is_begun(text: bytes) -> bool:
    """Whether it is anything but a whole object."""
    with suppress(ValueError):
        return not isinstance(jiter.from_json(text.removeprefix(codecs.BOM_UTF8)), dict)
    return True
