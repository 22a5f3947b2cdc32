"""This module remembers the rows of traffic that a policy has had, so that none is used twice.

A row is known by its side, its id and its *variant*, a hash that tells it from other rows with
those two. Storage format 0005 has no variants.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.domain.traffic import RowHeader, Unused
from monitor.store.bulk import each, look_up
from monitor.store.schema import traffic_ids as ids

_ID_CHARS = 17
"""An id's hash and its side have this many characters together."""
_SAME_TIME = 0.001
_SHOWN = (
    (ids.c.id + ids.c.variant + " " + sa.cast(ids.c.batch, sa.Text))
    + (" " + sa.cast(ids.c.latest, sa.Text) + " ")
    + sa.func.coalesce(ids.c.unused, "")
)


class KnownRow(NamedTuple):
    """A `KnownRow` has come before. It is queued or has been used, unless `unused` says otherwise.
    Its `key` is from `key_of`, and `latest` is the time of the latest row in its batch."""

    key: str
    batch: int
    latest: float
    unused: Unused | None

    @property
    def id(self) -> str:
        return id_in(self.key)

    @property
    def side(self) -> int:
        return int(self.key[_ID_CHARS - 1])


def id_in(key: str) -> str:
    return key[: _ID_CHARS - 1]


def key_of(header: RowHeader) -> str:
    return f"{header.id}{header.side}{header.variant}"


def recognize(
    connection: sa.Connection, policy: str, headers: Sequence[RowHeader]
) -> dict[str, KnownRow]:
    """Return what is known of those rows that have come before, by their keys."""
    keys = each(connection, set(map(key_of, headers)))
    name, variant = _parts(keys)
    same = ids.c.id == name, ids.c.variant.in_([variant, ""])
    known = {row.key: row for row in _read(connection, policy, keys, *same)}
    for header in headers if known else ():
        # A row without a variant may be any that has its id and did not begin after it.
        old = known.get(f"{header.id}{header.side}")
        if old and (not header.dated or header.at <= old.latest + _SAME_TIME):
            known.setdefault(key_of(header), old)
    return known


def with_ids(connection: sa.Connection, policy: str, names: Collection[str]) -> list[KnownRow]:
    """Return every row of either side that has one of these ids."""
    keys = each(connection, (f"{name}{side}" for name in names for side in range(2)))
    return _read(connection, policy, keys, ids.c.id == keys)


def remember(connection: sa.Connection, policy: str, headers: Sequence[RowHeader]) -> None:
    """Remember the rows of one batch."""
    latest = sa.literal(max(header.at for header in headers), sa.Double)
    keys = _parts(each(connection, map(key_of, headers)))
    values = sa.select(sa.literal(policy), *keys, sa.literal(headers[0].batch), latest)
    columns = ["policy", "id", "variant", "batch", "latest"]
    connection.execute(ids.insert().from_select(columns, values))


def forget(connection: sa.Connection, policy: str, keys: Collection[str]) -> None:
    if keys:
        connection.execute(ids.delete().where(_among(connection, policy, keys)))


def release(connection: sa.Connection, policy: str, rows: Mapping[RowHeader, Unused]) -> None:
    """Let these rows, which no test has used, be sent again."""
    alike = defaultdict(list)
    for header, unused in rows.items():
        alike[unused].append(key_of(header))
    for unused, keys in alike.items():
        update = ids.update().where(_among(connection, policy, keys))
        connection.execute(update, {"unused": json.dumps(unused)})


def _parts(keys: sa.ColumnElement[Any]) -> tuple[sa.ColumnElement[Any], sa.ColumnElement[Any]]:
    return sa.func.substr(keys, 1, _ID_CHARS), sa.func.substr(keys, _ID_CHARS + 1)


def _among(connection: sa.Connection, policy: str, keys: Iterable[str]) -> sa.ColumnElement[bool]:
    wanted = sa.select(sa.literal(policy), *_parts(each(connection, keys)))
    return sa.tuple_(*ids.c["policy", "id", "variant"]).in_(wanted)


def _read(
    connection: sa.Connection,
    policy: str,
    keys: sa.ColumnElement[Any],
    *conditions: sa.ColumnElement[bool],
) -> list[KnownRow]:
    rows = []
    for line in look_up(connection, keys, _SHOWN, ids.c.policy == policy, *conditions):
        key, batch, latest, note = line.split(" ", 3)
        unused = Unused.from_stored(json.loads(note)) if note else None
        rows.append(KnownRow(key, int(batch), float(latest), unused))
    return rows
