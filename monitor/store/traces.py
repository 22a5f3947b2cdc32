"""This module stores the traces that wait for their root, so that no restart loses an episode."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.store.bulk import each
from monitor.store.schema import traffic_traces as traces


class StoredTrace(NamedTuple):
    """A trace that is `waiting` becomes a row once it is `due`. It is then remembered without its
    content until it is due again, so that spans which straggle make no second row."""

    trace: str
    due: float
    waiting: bool
    sealed: bool
    body: bytes


def _select(policy: str) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*traces.c[StoredTrace._fields]).filter_by(policy=policy)


def _among(connection: sa.Connection, ids: Collection[str]) -> sa.ColumnElement[bool]:
    return traces.c.trace.in_(sa.select(each(connection, ids)))


def read(connection: sa.Connection, policy: str, ids: Collection[str]) -> dict[str, StoredTrace]:
    rows = connection.execute(_select(policy).where(_among(connection, ids))) if ids else ()
    return {row.trace: StoredTrace(*row) for row in rows}


def due(connection: sa.Connection, policy: str, now: float, most: int) -> list[StoredTrace]:
    query = _select(policy).where(traces.c.waiting, traces.c.due <= now)
    return [
        StoredTrace(*row) for row in connection.execute(query.order_by(traces.c.due).limit(most))
    ]


def waiting(connection: sa.Connection, policy: str) -> int:
    query = sa.select(sa.func.count()).where(traces.c.policy == policy, traces.c.waiting)
    return connection.scalar(query) or 0


def save(connection: sa.Connection, policy: str, new: Sequence[StoredTrace], now: float) -> None:
    """Store these traces, and forget those that have been remembered for long enough."""
    of_policy = traces.delete().filter_by(policy=policy)
    connection.execute(of_policy.where(~traces.c.waiting, traces.c.due < now))
    if new:
        connection.execute(of_policy.where(_among(connection, [one.trace for one in new])))
        connection.execute(traces.insert(), [{"policy": policy, **one._asdict()} for one in new])
