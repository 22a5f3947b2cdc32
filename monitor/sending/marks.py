"""How far a file has been sent."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from monitor.files.output import write_whole


class Bookmark(NamedTuple):
    """A place between two rows.

    Attributes:
        lines: How many lines come before it, or rows in a file that is not read by lines.
        chain: A digest of all that, in a file that cannot be entered in the middle.
        offset: In bytes, where the file can be read from there.
        edges: A digest of the file's first bytes and of those before `offset`.
        checksum: The CRC-32 of all bytes before `offset`, or -1 if that is not known.
        last: A digest of the line before it.
        head: A digest of the file's first bytes alone.
        inode: The file's, as is the time at which it was `modified`. It is -1 until a line has
            been read, and 0 if `older` is not known.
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
    """It is the same in every copy of a file, and differs between two equal rows."""
    text = row.removeprefix(b"\xef\xbb\xbf").strip()
    return digest(chain.encode(), text) if text else chain


def usual_place(*key: object) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 - pathlib's raises without a home
    return Path(home, "shiftwatch", "sent", f"{digest(json.dumps(key).encode())}.json")


def ids_place(position: Path, *key: object) -> Path:
    """Return where the ids are kept that are made up for a policy. It is beside the positions."""
    return position.with_name(f"ids-{digest(json.dumps(key).encode())[:16]}.sqlite")


def load(path: Path) -> Bookmark | None:
    """The start, if none was saved. None if the file holds something else."""
    try:
        mark = Bookmark(**json.loads(path.read_bytes().strip() or b"{}"))
    except OSError:
        return Bookmark()
    except (ValueError, TypeError):
        return None
    return mark if list(map(type, mark)) == list(map(type, Bookmark())) else None


def save(path: Path, mark: Bookmark) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(mark._asdict()))
