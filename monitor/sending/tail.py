"""This module reads the lines of a file that grows, and may be rotated, truncated or replaced."""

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

from monitor.domain.errors import InputError
from monitor.files.json import is_complete_object
from monitor.files.source import MAX_ROW_CHARS
from monitor.sending import rotation
from monitor.sending.bookmarks import Bookmark, chained, digest
from monitor.sending.rotation import HEAD_BYTES, Archive
from monitor.sending.sender import BATCH_BYTES, BATCH_ROWS

MAX_CHECKED_BYTES = 256 << 20
"""A file that has been read further than this is recognized by its edges, without a checksum."""


class Line(NamedTuple):
    """A `Line` has the bookmark after it. If it is over the limit, `text` is only its start."""

    number: int
    text: bytes
    mark: Bookmark
    name: str


class _OpenLog(NamedTuple):
    """An open log's `file` may be an unpacked copy of the file that has this `path` and `inode`."""

    file: IO[bytes]
    path: Path
    inode: int

    @classmethod
    def of(cls, path: Path) -> "_OpenLog":
        if path.suffix not in rotation.OPENERS:
            return cls(file := path.open("rb", buffering=0), path, os.fstat(file.fileno()).st_ino)
        with rotation.open_archive(path) as packed, tempfile.TemporaryFile() as copy:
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

    def matches(self, mark: Bookmark, *, closely: bool = False) -> bool:
        """Return whether this is the bookmarked file. With `closely`, compare its checksum too."""
        if mark.offset and digest(*self.edges(mark.offset)) != mark.edges:
            return False
        if not closely or mark.checksum < 0 or mark.offset > MAX_CHECKED_BYTES:
            return True
        checksum = 0
        for start in range(0, mark.offset, BATCH_BYTES):
            checksum = zlib.crc32(self.part(start, min(BATCH_BYTES, mark.offset - start)), checksum)
        return checksum == mark.checksum


class Tail:
    """A `Tail` reads a log from a bookmark on. It calls `lost` for rows that a rotation has lost.

    Attributes:
        unfinished: The place of a last line that is not complete yet, and so is not taken.
        began: Whether the lines that were read last are their file's first.
        rotated: Whether that file follows the one before it, and did not replace it.
    """

    def __init__(
        self, path: Path, mark: Bookmark, warn: Callable[[str], None], lost: Callable[[str], None]
    ) -> None:
        self._path, self._warn, self._lost = path, warn, lost
        self.unfinished, self.began, self.rotated = "", False, False
        self._log: _OpenLog | None = None
        self._searched_for = Bookmark()
        if not mark.offset and (mark.lines or not mark.inode):
            mark = Bookmark(older=rotation.heads(rotation.find_archives(path)), inode=-1)
        self.mark = mark

    def close(self) -> None:
        self._switch_to(None)

    def read(self) -> list[Line]:
        """Return a batch of new lines, which is empty if there are none for now."""
        if self._log and not self._log.matches(self.mark):
            self._switch_to(None)
        if lines := self._next_lines(final=False):
            return lines
        try:
            current = _OpenLog.of(self._path)
        except FileNotFoundError:
            current = None
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}; check the path") from None
        if current and self._is_bookmarked(current):
            self._switch_to(current)
            return self._next_lines(final=False)
        try:
            return self._after_rotation(current)
        finally:
            if current and current is not self._log:
                current.file.close()

    def ahead(self) -> Iterator[Line]:
        """Yield all lines of the file that is being read, without moving on."""
        mark = Bookmark()
        while self._log and (lines := _lines(self._log, mark, final=self.rotated)[0]):
            yield from lines
            mark = lines[-1].mark

    def _is_bookmarked(self, current: _OpenLog) -> bool:
        mark, log = self.mark, self._log
        if mark.offset and log and log.inode == current.inode:
            return True
        if not current.matches(mark, closely=True):
            return False
        archives = rotation.find_archives(self._path)
        if not mark.offset:
            return not any(rotation.archives_after(self._path, archives, mark, None))
        # A new file may begin just as the last one did.
        possible = rotation.possible_archives(archives, mark)
        recent = (archive.path for archive in possible if archive.modified >= mark.modified)
        if mark.inode and self._open_bookmarked(recent) and (old := self._log):
            inodes = {archive.inode for archive in archives}
            renamed = old.inode == mark.inode != current.inode and old.inode in inodes
            if renamed or current.edges(size := old.status.st_size) != old.edges(size):
                return False
        self.mark = mark._replace(older=rotation.heads(archives), inode=current.inode)
        return True

    def _after_rotation(self, current: _OpenLog | None) -> list[Line]:
        archives, mark = rotation.find_archives(self._path), self.mark
        if not self._log and mark.offset and self._searched_for != mark:
            self._searched_for = mark
            possible = rotation.possible_archives(archives, mark)
            self._open_bookmarked(archive.path for archive in possible)
            self._open_bookmarked(self._other_nearby(archives))
        marked = self._bookmarked_archive(archives)
        later, gap = rotation.archives_after(self._path, archives, mark, marked)
        # The writer goes on with a rotated file until it has opened the new one.
        moved_on = bool(later or (current and current.status.st_size))
        if (lines := self._next_lines(final=moved_on)) or not moved_on:
            return lines
        self.rotated = bool(marked or later)
        if not (gap or marked or later or self._log) and current and mark.offset:
            if self._was_moved_away(current):
                gap = rotation.gone_warning(self._path, mark)
                gap += " (for a new export, pass --from-start)"
            else:
                self._warn(f"{self._path}: was cut or replaced, so it is read from its start")
        elif self._log and not (gap or marked) and self._log.path != self._path:
            others = set(self._other_nearby(archives)) - {self._log.path}
            alike = [path for path in others if self._path.suffix in path.suffixes]
            gap = rotation.unsure_warning(self._path, alike)
        if gap:
            self._lost(gap)
        older = rotation.heads(archive for archive in archives if archive not in later)
        self.mark = Bookmark(older=older, inode=-1)
        self._switch_to(_unpacked(later[0].path) if later else current)
        return self._next_lines(final=bool(later))

    def _bookmarked_archive(self, archives: list[Archive]) -> Archive | None:
        """Return the archive that the bookmarked file has become."""
        mark = self.mark
        suspects = rotation.possible_archives(archives, mark) if mark.offset else []
        if mark.offset and (log := self._log):
            head = rotation.head_of(log.part(0, HEAD_BYTES))
            same = [archive for archive in archives if archive.inode == log.inode]
            same += [archive for archive in suspects if archive.head == head]
            return next(iter(same), None)
        # A copy lacks the lines that came just before the log was truncated.
        for archive in suspects if mark.offset >= HEAD_BYTES else ():
            if archive.head == mark.head:
                with (copy := _unpacked(archive.path)).file:
                    if copy.status.st_size < mark.offset:
                        return archive
        return None

    def _open_bookmarked(self, paths: Iterator[Path]) -> bool:
        """Open the first of these that is the bookmarked file, and return whether one is open."""
        for path in () if self._log else paths:
            with suppress(*rotation.UNREADABLE):
                self._switch_to(other := _OpenLog.of(path))
                if other.matches(self.mark, closely=True):
                    break
            self._switch_to(None)
        return bool(self._log)

    def _other_nearby(self, archives: list[Archive]) -> Iterator[Path]:
        """Yield the other files near by that the log may have been renamed to."""
        stem = re.split(r"[-._\d]", self._path.name)[0]
        known = {archive.path for archive in archives}
        with suppress(OSError):
            for path in (current := self._path.resolve()).parent.iterdir():
                fresh = path.is_file() and path.stat().st_mtime >= self.mark.modified
                if fresh and path.name.startswith(stem) and path not in known and path != current:
                    yield path

    def _was_moved_away(self, current: _OpenLog) -> bool:
        """Return whether the log was moved: an export keeps its inode, and an edit some lines."""
        mark = self.mark
        if not mark.inode or mark.inode == current.inode:
            return False
        if rotation.head_of(current.part(0, HEAD_BYTES)) == mark.head:
            return False
        self._switch_to(current)
        return not any(line.mark.last == mark.last for line in self.ahead())

    def _switch_to(self, other: _OpenLog | None) -> None:
        if self._log and self._log is not other:
            self._log.file.close()
        self._log = other

    def _next_lines(self, *, final: bool) -> list[Line]:
        if not self._log:
            return []
        lines, self.unfinished = _lines(self._log, self.mark, final=final)
        if not (lines and self._log.matches(self.mark)):  # It may have been truncated meanwhile.
            return []
        self.began, self.mark = not self.mark.offset, lines[-1].mark
        return lines


def _unpacked(path: Path) -> _OpenLog:
    fix = "its rows have not been sent, so make it readable, or move it away"
    try:
        if re.fullmatch(r"\.(zip|lz4|Z)", path.suffix):
            raise InputError(f"{path}: is packed in a way that is not read; {fix}")
        return _OpenLog.of(path)
    except rotation.UNREADABLE as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}; {fix}") from None


def _lines(log: _OpenLog, start: Bookmark, *, final: bool) -> tuple[list[Line], str]:
    """Return a batch of lines, and the place of an unfinished one that follows them."""
    mark, lines, name = start, list[Line](), str(log.path)
    head, last = log.edges(mark.offset)
    first = rotation.head_of(log.part(0, HEAD_BYTES))
    mark = mark._replace(head=first, inode=log.inode, modified=log.modified)
    checksum = mark.checksum if mark.offset else 0
    # The buffer is new each time, since an old one may hold what has been truncated since.
    with io.BufferedReader(io.FileIO(log.file.fileno(), closefd=False)) as file:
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
            if not text or not (ended or final or is_complete_object(text)):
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
