"""This module saves how far a file has been sent."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from monitor.files.output import write_atomically


class Bookmark(NamedTuple):
    """A `Bookmark` is a place between two rows. Its fields are stored by name, as JSON.

    Attributes:
        lines: How many lines come before it, or rows in a file that is not read by lines.
        chain: A digest of all those, in a file that cannot be entered in the middle.
        offset: Its position in bytes, in a file that can be.
        edges: A digest of the file's first bytes and of those just before `offset`.
        checksum: The CRC-32 of all bytes before `offset`, or -1 if that is not known.
        last: A digest of the line before it.
        head: A digest of the file's first bytes alone.
        inode: The file's inode: -1 until a line has been read, and 0 if `older` is not known.
        modified: The file's time of modification.
        older: The heads of the log's archives that came before this file, with spaces between.
        file: The file's name in the record of ids.
        position: How many rows without an id come before it there.
    """

    lines: int = 0
    chain: str = ""
    offset: int = 0
    edges: str = ""
    checksum: int = -1
    last: str = ""
    head: str = ""
    inode: int = 0
    modified: float = 0.0
    older: str = ""
    file: str = ""
    position: int = 0


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def chained(chain: str, row: bytes) -> str:
    """Extend a digest by a row. The result is equal in copies of a file, but not for equal rows."""
    text = row.removeprefix(b"\xef\xbb\xbf").strip()
    return digest(chain.encode(), text) if text else chain


def load(path: Path) -> Bookmark | None:
    """Return the saved bookmark, the start if there is none, or None if the file is no bookmark."""
    try:
        mark = Bookmark(**json.loads(path.read_bytes().strip() or b"{}"))
    except OSError:
        return Bookmark()
    except (ValueError, TypeError):
        return None
    return mark if list(map(type, mark)) == list(map(type, Bookmark())) else None


def save(path: Path, mark: Bookmark) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(mark._asdict()))
