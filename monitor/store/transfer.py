"""This module copies a whole state, to another kind of store or as a backup."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from monitor.domain.errors import InputError, WorkError
from monitor.store.database import Database
from monitor.store.schema import metadata
from monitor.store.sqlite import FILE_NAME, Sqlite

_ROWS = 500


def size(database: Database) -> int:
    with database.read() as connection:
        return sum(_count(connection, table) for table in metadata.sorted_tables)


def copy(
    source: Database, target: Database, progress: Callable[[int], None] = lambda rows: None
) -> dict[str, int]:
    """Copy every row into an empty state, in one transaction. Return each table's row count."""
    counts = {}
    with source.read() as old, target.write() as new:
        if any(_count(new, table) for table in metadata.sorted_tables):
            raise InputError(f"{target.backend.name}: holds a state already; choose an empty one")
        for table in metadata.sorted_tables:
            rows = old.execute(sa.select(table).execution_options(yield_per=_ROWS)).mappings()
            for part in rows.partitions():
                new.execute(table.insert(), list(map(dict, part)))
                progress(len(part))
            counts[table.name] = _count(new, table)
            if counts[table.name] != _count(old, table):
                raise WorkError(f"the copy of {table.name} lacks rows, so nothing was written")
            # New ids must follow the copied ones: they are the order of the bank and the outbox.
            if (key := table.autoincrement_column) is not None and new.dialect.name != "sqlite":
                sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
                new.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))
    return counts


def backup(database: Database, folder: Path) -> None:
    """Write a consistent copy as a new state folder."""
    if (folder / FILE_NAME).exists():
        raise InputError(f"{folder}: holds a state already; choose a new folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="partial-") as name:
        partial = Path(name)
        if isinstance(database.backend, Sqlite):
            # VACUUM refuses to run after the BEGIN of `database.read`.
            with database.guarded(), database.backend.engine.begin() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(partial / FILE_NAME),))
        else:
            with closing(Database(partial)) as target:
                copy(database, target)
        (partial / FILE_NAME).rename(folder / FILE_NAME)


def _count(connection: sa.Connection, table: sa.Table) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
