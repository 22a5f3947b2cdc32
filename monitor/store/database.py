"""This module opens a state, migrates it and runs its transactions, on either kind of store."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from monitor.domain.errors import InputError, WorkError
from monitor.domain.text import one_line
from monitor.store.location import Location, is_url, local_folder
from monitor.store.postgres import Leadership, Postgres
from monitor.store.sqlite import Sqlite

_WITH_INCIDENTS = "0004"
_migrating = threading.Lock()  # Alembic keeps its context in a global.


class StoreError(WorkError):
    """A `StoreError` says that the database failed. No transaction is left half done."""


class Database:
    """A `Database` is an open state. Any number of commands may use it beside the leading daemon.

    `location` may hold a password: show `backend.name` instead. Without `upgrade`, an older state
    stays as it is, and only `dry_run` can use it.
    """

    def __init__(self, location: Location, *, create: bool = True, upgrade: bool = True) -> None:
        self.location = location
        self.folder = local_folder(location)
        self.errors = 0
        self.backend = (
            Postgres(str(location)) if is_url(location) else Sqlite(self.folder, create=create)
        )
        try:
            self._outdated = self._is_outdated(create)
            if self._outdated and upgrade:
                with self.write() as connection:
                    _migrate(connection)
                self._outdated = False
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield one consistent view of committed data."""
        with self.guarded(), self.backend.read() as connection:
            yield connection

    @contextmanager
    def write(self, policy: str | None = None) -> Iterator[sa.Connection]:
        """Commit all of the block's changes, or none. Name the `policy` if they concern no other,
        so that others need not wait."""
        with self.guarded(), self.backend.write(policy) as connection:
            yield connection

    @contextmanager
    def dry_run(self, policy: str) -> Iterator[sa.Connection]:
        """Yield a connection for changes to a policy that are all taken back."""
        with self.write(None if self._outdated else policy) as connection:
            if self._outdated:
                _migrate(connection)
            yield connection
            connection.rollback()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turn the driver's errors into `StoreError`."""
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            self.errors += 1
            # Further lines can quote a row.
            cause = str(getattr(error, "orig", "every connection is busy")).partition("\n")[0]
            message = f"{self.backend.name}: {one_line(cause)}; {self.backend.advice}"
            raise StoreError(message) from error

    def sole_daemon(self) -> AbstractContextManager[object]:
        """Refuse a second daemon on a folder. On PostgreSQL it stands by, through `leadership`."""
        return self.backend.sole_daemon() if isinstance(self.backend, Sqlite) else nullcontext()

    @contextmanager
    def without_daemon(self) -> Iterator[None]:
        """Refuse if a daemon is at work on this state, and keep any from starting work."""
        with self.sole_daemon(), ExitStack() as stack:
            if leadership := self.leadership(renewed=False):
                stack.callback(leadership.release)
                with self.guarded():
                    if not leadership.hold():
                        raise WorkError(f"{self.backend.name}: a daemon is running on it; stop it")
            yield

    def leadership(self, *, renewed: bool = True) -> Leadership | None:
        if isinstance(self.backend, Sqlite):
            return None
        return Leadership(self.backend.engine, renewed=renewed)

    def close(self) -> None:
        self.backend.engine.dispose()

    def _is_outdated(self, create: bool) -> bool:
        with _migrating:
            scripts = ScriptDirectory.from_config(_config()).walk_revisions()
            known = [script.revision for script in scripts]
            with self.read() as connection:
                current = MigrationContext.configure(connection).get_current_revision()
        name = self.backend.name
        if current is None and not create:
            raise InputError(f"{name}: holds no state; pass the --state that `run` was given")
        if current is not None and current not in known:
            raise WorkError(f"{name}: was written by a newer shiftwatch; upgrade")
        return current != known[0]


def _config() -> Config:
    config, location = Config(), str(Path(__file__).parent / "migrations")
    config.set_main_option("script_location", location.replace("%", "%%"))
    return config


def _migrate(connection: sa.Connection) -> None:
    config = _config()
    config.attributes["connection"] = connection
    with _migrating:
        # Another process may have been quicker.
        current = MigrationContext.configure(connection).get_current_revision()
        command.upgrade(config, "head")
    if current is not None and current < _WITH_INCIDENTS:
        from monitor.store.legacy import add_incidents

        add_incidents(connection)
