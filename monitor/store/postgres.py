"""This module has the store that machines can share, and the lock that makes a daemon the leader.

That lock lives in a database session, so a pooler must be in session mode. A daemon uses up to 17
connections: the pool's 16, and the lock's.
"""

import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa

from monitor.domain.errors import InputError

SILENCE_SECONDS = 30
"""A daemon that says nothing for this long, frozen or cut off, loses its locks."""
_LEADER, _EVERYTHING, _POLICY = range(0x53570000, 0x53570003)
_CONNECTING = {
    "application_name": "shiftwatch",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
_LIMITS = (
    f"SELECT set_config('lock_timeout', '{2 * SILENCE_SECONDS}s', true),"
    f" set_config('idle_in_transaction_session_timeout', '{SILENCE_SECONDS}s', true)"
)
_LOCK_POLICY = sa.text(
    f"{_LIMITS}, pg_advisory_xact_lock_shared({_EVERYTHING}, 0),"
    f" pg_advisory_xact_lock({_POLICY}, CAST(:key AS integer))"
)
_LOCK_EVERYTHING = sa.text(f"{_LIMITS}, pg_advisory_xact_lock({_EVERYTHING}, 0)")


class Postgres:
    advice = "check that the server is up, and the URL's host, database, user and password"

    def __init__(self, location: str) -> None:
        url = _parse(location)
        host, port = (url.query.get(key) or getattr(url, key) for key in ("host", "port"))
        self.name = f"postgresql://{_hosts(host, port)}/{url.database or ''}"
        # Of several hosts, only the primary will do.
        primary = {"target_session_attrs": "read-write"} if "," in self.name else {}
        self.engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**_CONNECTING, **primary, **url.query}),
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_size=8,
            max_overflow=8,
        )
        # Writers that wait for a lock must not take every connection from the readers.
        self._writers = threading.Semaphore(8)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection

    @contextmanager
    def write(self, policy: str | None) -> Iterator[sa.Connection]:
        """Make the writers of one policy take turns, as all writers do in SQLite. Each statement
        after the lock sees what the writer before has committed."""
        with self._writers, self.engine.begin() as connection:
            if policy is None:
                connection.execute(_LOCK_EVERYTHING)
            else:
                connection.execute(_LOCK_POLICY, {"key": zlib.crc32(policy.encode()) >> 1})
            yield connection


def _parse(location: str) -> sa.URL:
    """Parse a URL, or with libpq `key=value` pairs and lists of hosts. The messages of libpq and
    SQLAlchemy may quote the password, so neither is passed on."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    scheme = re.match(r"postgres(ql)?(\+\w+)?://", location)
    hosts = re.split("[/?]", location[scheme.end() :].rpartition("@")[2])[0] if scheme else ""
    with suppress(sa.exc.ArgumentError, ValueError, ProgrammingError):
        if scheme and "," not in hosts:
            url = sa.make_url(location)
        else:
            text = f"postgresql://{location[scheme.end() :]}" if scheme else location
            keys = {key: str(value) for key, value in conninfo_to_dict(text).items()}
            named = keys.pop("user", None), keys.pop("password", None)
            if count := keys.get("host", "").count(","):  # SQLAlchemy wants a port for each host.
                ports = keys.get("port", "")
                keys["port"] = ports if "," in ports else ",".join([ports] * (count + 1))
            url = sa.URL.create("postgresql", *named, database=keys.pop("dbname", None), query=keys)
        # A slip of syntax would put part of a password in what messages show.
        host, ports = f"{url.host} {url.query.get('host')}", "".join(url.query.get("port", ""))
        stray = "@" in host or "=" in f"{host} {url.username} {url.database}"
        if not stray and re.fullmatch(r"[\d,]*", ports):
            return url
    raise InputError(
        "a state is a folder, a URL like postgresql://user@host:5432/database, or libpq's "
        "`host=... dbname=...`; in a URL, write @, : and / in a password as %40, %3A and %2F, "
        "or set PGPASSWORD"
    )


def _hosts(host: object, port: object) -> str:
    """Return the hosts and ports as a URL lists them."""
    hosts, ports = (
        value if isinstance(value, tuple) else str(value or "").split(",") for value in (host, port)
    )
    both = zip_longest(hosts, ports, fillvalue="")
    return ",".join(f"{name}:{number}" if number else name for name, number in both)


class Leadership:
    """`Leadership` is an advisory lock on a separate connection, which lapses when that ends.

    It only saves two daemons from paying for the same rounds. What keeps a round from counting
    twice is its commit, so a leader that learns late of its loss does no harm.
    """

    def __init__(self, engine: sa.Engine, *, renewed: bool) -> None:
        """A `renewed` lock lapses unless `hold` is called every few seconds."""
        self._engine = engine
        self._idle_seconds = SILENCE_SECONDS if renewed else 0
        self._connection: sa.Connection | None = None
        self._held = False
        self._busy = threading.Lock()

    def hold(self) -> bool:
        """Take the lock or confirm it, and return whether it is held. Driver errors pass."""
        with self._busy:
            try:
                self._connection = self._connection or self._connect()
                test = "true" if self._held else f"pg_try_advisory_lock({_LEADER}, 0)"
                self._held = bool(self._connection.scalar(sa.text(f"SELECT {test}")))
            except sa.exc.SQLAlchemyError:
                self._disconnect()
                raise
            return self._held

    def release(self) -> None:
        with self._busy:
            self._disconnect()

    def _connect(self) -> sa.Connection:
        connection: Any = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        connection.detach()
        with suppress(sa.exc.ProgrammingError):  # PostgreSQL has this from version 14.
            connection.exec_driver_sql(f"SET idle_session_timeout = '{self._idle_seconds}s'")
        return connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(sa.exc.SQLAlchemyError):
                self._connection.close()
        self._connection, self._held = None, False
