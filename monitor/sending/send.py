"""`send` posts a file's rows to a daemon, from where its last run stopped."""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from monitor.sending import bookmarks
from monitor.sending.ids import IdRecord
from monitor.sending.traffic_file import TrafficFile
from monitor.sending.upload import Upload
from monitor.traffic.conversion import RowConverter


def bookmark_path(
    url: str, policy: str, path: Path, converter: RowConverter, column_flags: list[str]
) -> Path:
    """Return where the bookmark is kept by default. Each way of reading a file has another."""
    sides = sorted(converter.names.items())
    key = url, policy, _absolute(path), converter.side, sides, sorted(column_flags)
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 - pathlib's raises without a home
    return Path(home, "shiftwatch", "sent", f"{bookmarks.digest(json.dumps(key).encode())}.json")


def send_file(
    path: Path,
    converter: RowConverter,
    upload: Upload,
    start: bookmarks.Bookmark,
    *,
    all_new: bool,
) -> list[str]:
    """Send the rows after `start`, and return a warning for each gap that a rotation has left. A
    file that is followed is sent until SIGTERM or Ctrl-C."""
    follow, warn, gaps = upload.follow, upload.warn, list[str]()

    def note_gap(gap: str) -> None:
        gaps.append(gap)
        warn(gap)

    origin = _absolute(path)
    if not (follow or path.is_file()):  # Every pipe has the same path, which identifies no rows.
        origin = f"a pipe at {time.ctime()} ({os.getpid()})"
    target = bookmarks.digest(json.dumps([upload.url, upload.policy]).encode())
    database = upload.position.with_name(f"ids-{target[:16]}.sqlite")
    ids = IdRecord(database, origin, start, all_new, warn)
    with closing(ids), _until_stopped() if follow else nullcontext():
        upload.run(TrafficFile(path, converter, ids, follow, warn, note_gap).rows(start))
    return gaps


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 - a link to the current log must keep its name


@contextmanager
def _until_stopped() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
