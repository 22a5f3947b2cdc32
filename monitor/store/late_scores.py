"""This module stores the scores that come after their rows.

They lie apart from the queue, and are read only once a round has chosen its rows. So whether a
score has come cannot decide which rows are tested.
"""

from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from monitor.domain.traffic import RowHeader
from monitor.store import queue, row_ids
from monitor.store.bulk import each
from monitor.store.schema import traffic_scores as table

EARLY_SECONDS = 3600.0
"""A score that comes before its row waits this long for it."""
_MOST_NAMES = 256
Scores = Mapping[str, float]


def early_key(id_hash: str, side: int) -> str:
    """Return the key of a score for whichever row has that id and side."""
    return f"{id_hash}{side}*"


def _read(connection: sa.Connection, policy: str, keys: Collection[str]) -> dict[str, Scores]:
    query = sa.select(*table.c["key", "scores"]).filter_by(policy=policy)
    rows = connection.execute(query.where(table.c.key.in_(sa.select(each(connection, keys)))))
    return {row.key: row.scores for row in rows}


def add(
    connection: sa.Connection,
    policy: str,
    new: Sequence[tuple[str, Scores]],
    now: float,
) -> None:
    """Add scores to those under each key."""
    if not new:
        return
    merged = _read(connection, policy, keys := {key for key, _ in new})
    for key, scores in new:
        merged[key] = dict([*merged.get(key, {}).items(), *scores.items()][-_MOST_NAMES:])
    replaced = table.c.key.in_(sa.select(each(connection, keys)))
    connection.execute(table.delete().filter_by(policy=policy).where(replaced))
    shared = {"policy": policy, "at": now}
    connection.execute(
        table.insert(), [{**shared, "key": key, "scores": one} for key, one in merged.items()]
    )


def of_rows(
    connection: sa.Connection, policy: str, headers: Collection[RowHeader]
) -> dict[RowHeader, Scores]:
    if not (
        headers and connection.scalar(sa.select(table.c.key).filter_by(policy=policy).limit(1))
    ):
        return {}
    keys = {row: (early_key(row.id, row.side), row_ids.key_of(row)) for row in headers}
    found = _read(connection, policy, {key for both in keys.values() for key in both})
    merged = {
        row: {**found.get(early, {}), **found.get(late, {})} for row, (early, late) in keys.items()
    }
    return {row: scores for row, scores in merged.items() if scores}


def count(connection: sa.Connection, policy: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(table.c.policy == policy)) or 0


def has_old(connection: sa.Connection, policy: str, now: float) -> bool:
    old = sa.select(table.c.key).filter_by(policy=policy).where(table.c.at < now - EARLY_SECONDS)
    return bool(connection.scalar(old.limit(1)))


def forget(connection: sa.Connection, policy: str, now: float) -> int:
    """Delete the old scores whose rows have left the queue, or have never come. Return for how many
    ids no row has come."""
    old = (table.c.policy == policy) & (table.c.at < now - EARLY_SECONDS)
    keys = connection.scalars(sa.select(table.c.key).where(old)).all()
    names = {key: row_ids.id_in(key) for key in keys}
    rows = row_ids.with_ids(connection, policy, set(names.values()))
    queued = set(connection.scalars(queue.numbers(policy)))
    waiting = {row.id for row in rows if row.batch in queued}
    gone = [key for key in keys if names[key] not in waiting]
    connection.execute(
        table.delete().where(old, table.c.key.in_(sa.select(each(connection, gone))))
    )
    connection.execute(table.update().where(old).values(at=now))  # These are looked at again later.
    ids = {names[key] for key in gone if key.endswith("*")} - {row.id for row in rows}
    return len(ids)
