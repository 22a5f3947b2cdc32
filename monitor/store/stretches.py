"""This module stores how much of each stretch of time a policy with a `lag` has kept."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from monitor.store.bulk import each
from monitor.store.schema import traffic_stretches as table


class Stretch(NamedTuple):
    """A stretch's `first` row began at that time. Of the rows that were `offered` for keeping, it
    has `kept` some, among which are all of those whose unit's hash is at most `rate`."""

    first: float
    rate: float
    offered: int = 0
    kept: int = 0


def _among(connection: sa.Connection, numbers: Collection[int]) -> sa.ColumnElement[bool]:
    return table.c.number.in_(sa.select(sa.cast(each(connection, numbers), sa.BigInteger)))


def read(connection: sa.Connection, policy: str, numbers: Collection[int]) -> dict[int, Stretch]:
    query = sa.select(table.c.number, *table.c[Stretch._fields]).filter_by(policy=policy)
    rows = connection.execute(query.where(_among(connection, numbers))) if numbers else ()
    return {number: Stretch(*fields) for number, *fields in rows}


def save(
    connection: sa.Connection, policy: str, setting: str, new: Mapping[int, Stretch], now: float
) -> None:
    if new:
        connection.execute(table.delete().filter_by(policy=policy).where(_among(connection, new)))
        shared = {"policy": policy, "setting": setting, "touched": now}
        rows = [{**shared, "number": number, **one._asdict()} for number, one in new.items()]
        connection.execute(table.insert(), rows)


def earliest(connection: sa.Connection, policy: str) -> float | None:
    return connection.scalar(sa.select(sa.func.min(table.c.first)).where(table.c.policy == policy))


def has_other(connection: sa.Connection, policy: str, setting: str) -> bool:
    """Return whether rows were kept under another setting, such as another lag."""
    query = sa.select(table.c.number).filter_by(policy=policy).where(table.c.setting != setting)
    return connection.execute(query.limit(1)).first() is not None


def forget(connection: sa.Connection, policy: str, before: float) -> None:
    connection.execute(table.delete().filter_by(policy=policy).where(table.c.touched < before))
