"""This module finds the files that a log was rotated to, and which came after a bookmark."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from monitor.sending.bookmarks import Bookmark, digest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 4096
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_PACKED = r"(?:\.(?:gz|bz2|xz|zst|zip|lz4|Z))?"
_STAMP = r"\d(?:[\dT:_.-]*\d)?Z?"
_FOLDERS = re.compile("old.*|archive.*|rotated|backups?")
_COUNTER_DIGITS = 5
_FIX = "send them if they lie elsewhere, and run this more often or keep more old logs"


class Archive(NamedTuple):
    """An `Archive` is a file that a log was rotated to.

    Attributes:
        scheme: Its name without the stamp. A log's archives share one.
        stamp: The numbers in which its name differs from the log's.
        counter: Its number, if it is numbered and not dated.
        doubtful: Whether it may be another log, as `app-2.log` beside `app.log` may.
        head: A digest of its first bytes, by which it is known under any name, or else empty.
    """

    path: Path
    scheme: str
    stamp: tuple[int, ...]
    counter: int | None
    doubtful: bool
    head: str
    inode: int
    modified: float

    @property
    def age(self) -> tuple[int, ...]:
        """Return a key that sorts the oldest first. As a rule, that has the highest number."""
        return self.stamp if self.counter is None else (-self.counter,)


def open_archive(path: Path) -> IO[bytes]:
    file: IO[bytes] = OPENERS.get(path.suffix, open)(path, "rb")
    return file


def head_of(start: bytes) -> str:
    return digest(start[:HEAD_BYTES])[:12]


def heads(rotated: Iterable[Archive]) -> str:
    return " ".join(sorted({archive.head for archive in rotated} - {""}))


def find_archives(path: Path) -> list[Archive]:
    """Return the files near the log that are named like its archives, the oldest first."""
    current, by_stamp = path.resolve(), dict[tuple[str, tuple[int, ...]], Archive]()
    patterns = _patterns(path)
    # A file that is being compressed is there twice, and the plain one has the shorter name.
    for other in sorted(_near(current), key=lambda file: len(file.name)):
        match = next(filter(None, (pattern.fullmatch(other.name) for pattern in patterns)), None)
        if match and other != current and (archive := _archive(other, match, current.name)):
            by_stamp.setdefault((archive.scheme, archive.stamp), archive)
    return sorted(by_stamp.values(), key=lambda archive: archive.age)


def _patterns(path: Path) -> list[re.Pattern[str]]:
    """Return patterns for archives' names. Their groups are a prefix, the stamp and a suffix."""
    current = path.resolve()
    name, stem, suffix = map(re.escape, (current.name, current.stem, current.suffix))
    forms = [rf"({name}[-._])({_STAMP}|old)()", rf"({stem}[-._])({_STAMP})({suffix})"]
    # A link may point to the latest of many dated files.
    dated = re.fullmatch(rf"(.*?)((?=20\d\d|\d+\D*$){_STAMP})(\D*)", current.name)
    if dated and path.name != current.name:
        forms.append(rf"({re.escape(dated[1])})({_STAMP})({re.escape(dated[3])})")
    return [re.compile(form + _PACKED) for form in forms]


def _near(path: Path) -> Iterator[Path]:
    with suppress(OSError):
        for other in path.parent.iterdir():
            yield other
            with suppress(OSError):
                yield from other.iterdir() if _FOLDERS.fullmatch(other.name) else ()


def _archive(path: Path, match: re.Match[str], log: str) -> Archive | None:
    try:
        status = path.stat()
    except OSError:
        return None
    if not path.is_file():
        return None
    # If it is unreadable, the error is reported once its rows are needed.
    start = str(status.st_size).encode()
    with suppress(*UNREADABLE), open_archive(path) as file:
        start = file.read(HEAD_BYTES)
    before, stamp, after = match.groups()
    counter = int(stamp) if stamp.isdecimal() and len(stamp) <= _COUNTER_DIGITS else None
    numbers = tuple(map(int, re.findall(r"\d+", stamp)))
    doubtful = counter is not None and not (before.startswith(log) or before.endswith("."))
    about = head_of(start) if start else "", status.st_ino, status.st_mtime
    return Archive(path, f"{before}*{after}", numbers, counter, doubtful, *about)


def possible_archives(rotated: list[Archive], mark: Bookmark) -> list[Archive]:
    """Return the archives that may be the bookmarked file, the likeliest first."""
    if not mark.inode:
        return rotated[::-1]
    possible = (file for file in rotated if file.head == mark.head or file.head not in mark.older)
    return sorted(
        possible, key=lambda file: (file.inode != mark.inode, file.modified < mark.modified)
    )


def archives_after(
    path: Path, rotated: list[Archive], mark: Bookmark, marked: Archive | None
) -> tuple[list[Archive], str]:
    """Return the archives that came after the bookmarked file, in order, and a warning of any gap.

    `marked` is the archive that the bookmarked file has become, if there is one.
    """
    counters = {file.counter for file in rotated if marked and file.scheme == marked.scheme}
    rotated = [archive for archive in rotated if archive.head]
    if not marked:
        new = [archive for archive in rotated if mark.inode and archive.head not in mark.older]
        evidence = new if mark.inode else rotated
        was_rotated = any(not archive.doubtful or mark.older for archive in evidence)
        if mark.offset or mark.lines:
            gap = gone_warning(path, mark) * was_rotated
        else:
            gap = unsure_warning(path, [archive.path for archive in new if archive.doubtful])
        upwards = bool(new) and rotated[-1] not in new and rotated[-1].counter is not None
        return [archive for archive in new if not archive.doubtful][:: -1 if upwards else 1], gap

    def is_new(archive: Archive) -> bool:
        if not mark.inode:
            return archive.age > marked.age and archive.modified >= marked.modified
        unseen = archive.head not in mark.older
        if archive.age > marked.age:  # Equal rows give equal heads.
            return unseen or archive.modified > mark.modified or archive.head == mark.head
        return unseen and archive.modified >= mark.modified

    siblings = [file for file in rotated if file.scheme == marked.scheme and file != marked]
    new = list(filter(is_new, siblings))
    if marked.counter is None or marked.counter >= 2000:  # The archives are dated.
        return new, ""
    # The newest archive has the highest number.
    if any((archive.age > marked.age) != (archive in new) for archive in siblings):
        new, between = new[::-1], range(marked.counter + 1, max(filter(None, counters), default=0))
    else:
        between = range(1, marked.counter)
    if missing := [marked.scheme.replace("*", str(n)) for n in between if n not in counters]:
        names = ", ".join(missing[:3]) + " and more" * (len(missing) > 3)
        return new, f"{path}: was rotated, and the rows of {names} are missing; {_FIX}"
    return new, ""


def unsure_warning(path: Path, others: list[Path]) -> str:
    names = ", ".join(sorted(other.name for other in others)[:3])
    return names and f"{path}: may have been rotated to {names}; if so, send that yourself"


def gone_warning(path: Path, mark: Bookmark) -> str:
    old = f"the file that was sent up to its line {mark.lines:,} is gone"
    return f"{path}: was rotated, and {old}, so any rows after that line are missing; {_FIX}"
