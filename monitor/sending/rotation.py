"""The files that a log has been rotated to, and which of them came after a mark."""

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

from monitor.sending.marks import Bookmark, digest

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
    """
    Attributes:
        scheme: Its name without the stamp. A log's archives share one.
        stamp: The numbers in which its name differs from the log's.
        counter: Its number, if it is numbered and not dated.
        doubtful: It may be another log, as `app-2.log` beside `app.log`.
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
        """It sorts the oldest first. As a rule, that has the highest number."""
        return self.stamp if self.counter is None else (-self.counter,)


def opened(path: Path) -> IO[bytes]:
    file: IO[bytes] = OPENERS.get(path.suffix, open)(path, "rb")
    return file


def head_of(start: bytes) -> str:
    return digest(start[:HEAD_BYTES])[:12]


def heads(found: Iterable[Archive]) -> str:
    return " ".join(sorted({archive.head for archive in found} - {""}))


def archives(path: Path) -> list[Archive]:
    """Return the files near the log that are named like its archives, the oldest first."""
    current, found = path.resolve(), dict[tuple[str, tuple[int, ...]], Archive]()
    patterns = _patterns(path)
    # A file that is being compressed is there twice, and the plain one has the shorter name.
    for other in sorted(_near(current), key=lambda file: len(file.name)):
        match = next(filter(None, (pattern.fullmatch(other.name) for pattern in patterns)), None)
        if match and other != current and (archive := _archive(other, match, current.name)):
            found.setdefault((archive.scheme, archive.stamp), archive)
    return sorted(found.values(), key=lambda archive: archive.age)


def _patterns(path: Path) -> list[re.Pattern[str]]:
    """Each has three groups: what comes before the stamp, the stamp, and what comes after it."""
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
    start = str(status.st_size).encode()  # whoever needs its rows is told what is wrong
    with suppress(*UNREADABLE), opened(path) as file:
        start = file.read(HEAD_BYTES)
    before, stamp, after = match.groups()
    counter = int(stamp) if stamp.isdecimal() and len(stamp) <= _COUNTER_DIGITS else None
    numbers = tuple(map(int, re.findall(r"\d+", stamp)))
    doubtful = counter is not None and not (before.startswith(log) or before.endswith("."))
    about = head_of(start) if start else "", status.st_ino, status.st_mtime
    return Archive(path, f"{before}*{after}", numbers, counter, doubtful, *about)


def suspects(found: list[Archive], mark: Bookmark) -> list[Archive]:
    """Return the archives that may be the marked file, the likeliest first."""
    if not mark.inode:
        return found[::-1]
    possible = [one for one in found if one.head == mark.head or one.head not in mark.older]
    return sorted(possible, key=lambda one: (one.inode != mark.inode, one.modified < mark.modified))


def after(
    path: Path, found: list[Archive], mark: Bookmark, marked: Archive | None
) -> tuple[list[Archive], str]:
    """Return the archives that came after the marked one, in order, and the gap if there is one.

    `marked` is None if the marked file is none of the archives.
    """
    counters = {one.counter for one in found if marked and one.scheme == marked.scheme}
    found = [one for one in found if one.head]
    if not marked:
        new = [one for one in found if mark.inode and one.head not in mark.older]
        told = any(not one.doubtful or mark.older for one in (new if mark.inode else found))
        if mark.offset or mark.lines:
            gap = gone(path, mark) * told
        else:
            gap = unsure(path, [one.path for one in new if one.doubtful])
        upwards = bool(new) and found[-1] not in new and found[-1].counter is not None
        return [one for one in new if not one.doubtful][:: -1 if upwards else 1], gap

    def is_new(one: Archive) -> bool:
        if not mark.inode:
            return one.age > marked.age and one.modified >= marked.modified
        if one.age > marked.age:  # equal rows give equal heads
            return (
                one.head not in mark.older or one.modified > mark.modified or one.head == mark.head
            )
        return one.head not in mark.older and one.modified >= mark.modified

    kin = [one for one in found if one.scheme == marked.scheme and one != marked]
    new = list(filter(is_new, kin))
    if marked.counter is None or marked.counter >= 2000:  # it is dated
        return new, ""
    if any((one.age > marked.age) != (one in new) for one in kin):  # the newest has the highest
        new, between = new[::-1], range(marked.counter + 1, max(filter(None, counters), default=0))
    else:
        between = range(1, marked.counter)
    if missing := [marked.scheme.replace("*", str(n)) for n in between if n not in counters]:
        names = ", ".join(missing[:3]) + " and more" * (len(missing) > 3)
        return new, f"{path}: was rotated, and the rows of {names} are missing; {_FIX}"
    return new, ""


def unsure(path: Path, others: list[Path]) -> str:
    names = ", ".join(sorted(other.name for other in others)[:3])
    return names and f"{path}: may have been rotated to {names}; if so, send that yourself"


def gone(path: Path, mark: Bookmark) -> str:
    old = f"the file that was sent up to its line {mark.lines:,} is gone"
    return f"{path}: was rotated, and {old}, so any rows after that line are missing; {_FIX}"
