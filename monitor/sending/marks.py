"""How far a file has been sent."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from monitor.datasets.output import write_whole


class Mark(NamedTuple):
    """A place between two rows.

    Attributes:
        lines: How many lines come before it, or rows in a file that is not read by lines.
        chain: A digest of all that. It is the id of the last row, if that has none.
        offset: In bytes, where the file can be read from there.
        edges: A digest of the file's first bytes and of those before `offset`.
    """

    lines: int = 0
    chain: str = ""
    offset: int = 0
    edges: str = ""


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def chained(chain: str, row: bytes) -> str:
    """It is the same in every copy of a file, and differs between two equal rows."""
    own = row.removeprefix(b"\xef\xbb\xbf").strip()
    return digest(chain.encode(), own) if own else chain


def usual_place(*key: object) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 - pathlib's raises without a home
    return Path(home, "shiftwatch", "sent", f"{digest(json.dumps(key).encode())}.json")


def load(path: Path) -> Mark | None:
    """The start, if none was saved. None if the file holds something else."""
    try:
        mark = Mark(**json.loads(path.read_bytes().strip() or b"{}"))
    except OSError:
        return Mark()
    except (ValueError, TypeError):
        return None
    return mark if list(map(type, mark)) == list(map(type, Mark())) else None


def save(path: Path, mark: Mark) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(mark._asdict()))
