"""The default store is one SQLite file in a folder."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from monitor.domain.errors import InputError, WorkError

FILE_NAME = "shiftwatch.db"
BUSY_SECONDS = 10.0


class Sqlite:
    advice = "check the disk, the file's permissions, and other programs that have it open"

    def __init__(self, folder: Path, *, create: bool) -> None:
        self._folder, path = folder, folder / FILE_NAME
        self.name = str(path)
        if not create and not path.exists():
            raise InputError(f"{folder}: holds no state; pass the --state that `run` was given")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; choose another --state") from None
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
            hide_parameters=True,
            pool_size=8,
            max_overflow=24,
        )
        sa.event.listen(self.engine, "connect", _configure)
        # Threads queue here, which is fairer and quicker than SQLite's sleeping and retrying.
        self._writer = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self, policy: str | None) -> Iterator[sa.Connection]:
        with self._writer, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def sole_daemon(self) -> AbstractContextManager[object]:
        """Take the folder's lock, which the operating system frees however the process dies."""
        try:
            return FileLock(self._folder / "daemon.lock", timeout=0).acquire()
        except Timeout:
            raise WorkError(
                f"{self._folder}: another daemon is already running on this state; "
                "stop it, or choose another --state"
            ) from None


def _configure(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
