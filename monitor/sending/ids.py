"""This module makes up ids for rows that have none, and stores them so that they stay the same.

The database and the way in which digests are made are a stored format: do not change them.
"""

import json
import math
import re
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monitor.domain.errors import InputError, WorkError
from monitor.sending.bookmarks import Bookmark, digest
from monitor.sending.overlap import Overlap, RowDigests, alike, same_rows
from monitor.traffic.fields import unix_time

MAX_STORED_IDS = 1_000_000
_PRUNE_EVERY = 10_000
_DATE = re.compile(r"\d+[-.]\d+[-.]\d+")
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, path TEXT);
CREATE TABLE IF NOT EXISTS rows (
    file TEXT, position INTEGER, request TEXT, whole TEXT, repeat INTEGER, id TEXT,
    UNIQUE (file, position)
);
CREATE INDEX IF NOT EXISTS requests ON rows (file, request, position);
CREATE INDEX IF NOT EXISTS ids ON rows (id);
"""


class _Digests(NamedTuple):
    """These digests identify a row without keeping its text.

    Attributes:
        request: The digest of the row's side, time, unit and request.
        whole: The digest of that with the row's outcome.
        vague: Whether the row has neither a time nor a request.
        exact: Whether its time tells it from the rows of any other file.
    """

    request: str
    whole: str
    vague: bool
    exact: bool

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "_Digests":
        asked, replies = row.get("prompt") or row.get("messages"), list[Any]()
        while isinstance(asked, list) and asked and _is_reply(asked[-1]):
            asked, replies = asked[:-1], [asked[-1], *replies]
        at, unit = unix_time(row.get("at")), str(row.get("unit", ""))
        request = _digest(row.get("side"), at, unit, asked)
        whole = _digest(request, replies, *map(row.get, ("reply", "scores", "error")))
        timed = math.isfinite(at)
        exact = timed and not _DATE.fullmatch(str(row["at"])) and bool(asked or unit or at % 1)
        return cls(request, whole, not (asked or timed), exact)


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "assistant"


def _digest(*values: Any) -> str:
    return digest(json.dumps(values, sort_keys=True, default=str).encode())[:24]


class IdRecord:
    """An `IdRecord` stores each id before its row is sent. So a row gets the same id wherever it is
    recognized, and a new row never gets one that has been used.

    `all_new` is the user's word that a file shares no row with an earlier one.
    """

    def __init__(
        self, database: Path, path: str, mark: Bookmark, all_new: bool, warn: Callable[[str], None]
    ) -> None:
        self._database, self._path, self._all_new, self._warn = database, path, all_new, warn
        self._file, self._position = mark.file or secrets.token_hex(8), mark.position
        self._connection: sqlite3.Connection | None = None
        self._rotated = self._file_stored = False

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def with_position(self, mark: Bookmark) -> Bookmark:
        return mark._replace(file=self._file, position=self._position)

    def begin(self, name: str, rows: Iterable[Mapping[str, Any]], *, rotated: bool) -> None:
        """Begin a file. Its `rows` without ids are compared with those of the files sent before."""
        # A run that is cut short must come to the same name for a rotated log's next file.
        self._file = _digest(self._file, self._position) if rotated else secrets.token_hex(8)
        self._position, self._file_stored, self._rotated = 0, False, rotated or self._all_new
        if self._all_new or not (self._connection or self._database.exists()):
            return
        new, exact = RowDigests(self._path, [], []), 0
        for row in map(_Digests.of, rows):
            new.requests.append(row.request)
            new.wholes.append(row.whole)
            exact += row.exact
        if not new.wholes:
            return
        files, best = self._sent_files(), Overlap()
        for file, (first, old) in files.items():
            if (overlap := same_rows(new, old, rotated=rotated)).size > best.size:
                best, self._file, self._position = overlap, file, first + overlap.start
        if rotated or 2 * exact > len(new.wholes):
            return
        rest = RowDigests(new.path, new.requests[best.size :], new.wholes[best.size :])
        for file, (_, old) in files.items():
            if file != self._file and alike(rest, old):
                raise InputError(
                    f"{name}: its rows have no id and no exact time, and are much like those sent "
                    f"from {old.path}, so it cannot be known which are new; add an `id` or an `at` "
                    "to each row, or pass --all-new if none of them has been sent"
                )

    def next(self, row: Mapping[str, Any]) -> str:
        """Return the id for the file's next row that has none."""
        digests, file, position = _Digests.of(row), self._file, self._position
        self._position += 1
        here = "SELECT id FROM rows WHERE file = ? AND position = ?"
        if known := self._scalar(f"{here} AND request = ?", file, position, digests.request):
            return str(known)
        earlier = "SELECT repeat + 1 FROM rows WHERE file = ? AND request = ? AND position < ?"
        repeat = self._scalar(f"{earlier} ORDER BY position DESC", file, digests.request, position)
        # Where the request says enough, a machine without this record comes to the same id.
        if digests.exact or not (digests.vague or repeat):
            name = _digest(digests.request, repeat or 0)
        else:
            name = _digest(self._scalar(here, file, position - 1), digests.whole)
        may_be_old = digests.exact and not self._rotated
        if not may_be_old and self._scalar("SELECT 1 FROM rows WHERE id = ?", name):
            name = _digest(file, position, digests.request)
        if not self._file_stored:
            self._scalar("REPLACE INTO files VALUES (?, ?)", file, json.dumps(self._path))
            self._file_stored = True
        values = file, position, digests.request, digests.whole, repeat or 0, name
        self._scalar("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", *values)
        if not position % _PRUNE_EVERY:
            self._scalar(
                "DELETE FROM rows WHERE rowid <= (SELECT max(rowid) FROM rows) - ?", MAX_STORED_IDS
            )
        return name

    def _sent_files(self) -> dict[str, tuple[int, RowDigests]]:
        """Return the sent files, the latest first, each with its first stored position."""
        files = {}
        for file, path in self._query("SELECT file, path FROM files ORDER BY rowid DESC"):
            query = "SELECT position, request, whole FROM rows WHERE file = ? ORDER BY position"
            if rows := self._query(query, file):
                positions, requests, wholes = map(list, zip(*rows, strict=True))
                files[file] = positions[0], RowDigests(json.loads(path), requests, wholes)
        return files

    def _scalar(self, query: str, *values: Any) -> Any:
        rows = self._query(f"{query} LIMIT 1" if query.startswith("SELECT") else query, *values)
        return rows[0][0] if rows else None

    def _query(self, query: str, *values: Any) -> list[Any]:
        try:
            self._connection = self._connection or self._open()
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            fix = "make room for it, or remove it if it is damaged, or give the rows ids"
            raise WorkError(f"{self._database}: {error}; {fix}") from None

    def _open(self) -> sqlite3.Connection:
        target: Path | str = self._database
        try:
            self._database.parent.mkdir(parents=True, exist_ok=True)
            self._database.touch(0o600)
        except OSError as error:
            fix = "a later run cannot tell these rows from others like them; give the rows ids"
            self._warn(f"{self._database}: {error.strerror}, so {fix}")
            target = ":memory:"
        connection = sqlite3.connect(target, timeout=60, isolation_level=None)
        connection.executescript(_SCHEMA)
        return connection
