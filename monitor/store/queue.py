"""The queue of a policy's live traffic. A row leaves it in the transaction that commits its round.

Rows are kept in batches, and each statement here handles a whole list as one JSON text. SQLite's
driver gives up the GIL for every row that it reads or writes, and every other writer is waiting.
"""

import json
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jiter
import sqlalchemy as sa

from monitor.domain.errors import WorkError
from monitor.domain.periods import Period
from monitor.domain.traffic import SPENT, QueueChange, Stream, Ticket, total_key
from monitor.store.schema import traffic_batches as batches
from monitor.store.schema import traffic_ids as ids
from monitor.store.schema import traffic_queues as queues
from monitor.store.schema import traffic_units as units

BYTES_PER_ROW = 8 << 10
"""The queue's limit in bytes, as stored, is this for each row of its limit in rows."""
REMEMBERED = 10
"""Ids are remembered for this many times `retention.pairs` rows."""
_FORGET_AT_ONCE = 5000


class QueueFull(WorkError):
    pass


class Queue(NamedTuple):
    """
    Attributes:
        key: For the hashes of ids and units.
        received: The rows that it has ever taken in.
        closed: Blocks before this time are closed. They were sampled at the rate `share`.
        forgotten: A row from before this time may have an id that is no longer remembered.
    """

    key: bytes
    received: int = 0
    rows: int = 0
    size: int = 0
    closed: float = 0.0
    share: float = 1.0
    forgotten: float = 0.0
    stream: Stream = Stream()


class Batch(NamedTuple):
    """`body` has the rows themselves. The tickets get their `batch` when it is added."""

    tickets: Sequence[Ticket]
    body: bytes
    sealed: bool


def create(connection: sa.Connection, policy: str) -> None:
    if not read(connection, policy):
        row = Queue(secrets.token_bytes(32))._asdict()
        connection.execute(queues.insert(), {"policy": policy, **row})


def read(connection: sa.Connection, policy: str) -> Queue | None:
    row = connection.execute(sa.select(*queues.c[Queue._fields]).filter_by(policy=policy)).first()
    if not row:
        return None
    if row.stream:
        return Queue(*row)._replace(stream=Stream.from_stored(row.stream))
    # Storage format 0005 has no stream.
    stream = Stream.of_unknown_past(row.received) if row.closed else Stream()
    return Queue(*row)._replace(stream=stream)


def add(connection: sa.Connection, policy: str, new: Sequence[Batch], limit: int) -> Counter[str]:
    """All of the rows that are not known yet, or none. Returns additions to the totals."""
    queue = read(connection, policy)
    assert queue
    seen = _among(connection, ids.c.id, policy, [_id(t) for own in new for t in own.tickets])
    counts, added, size = Counter[str](), 0, 0
    kept: list[tuple[Batch, list[Ticket]]] = []
    for batch in new:
        number, tickets = queue.received + added, []
        for ticket in batch.tickets:
            fresh = (known := _id(ticket)) not in seen
            seen.add(known)
            counts[total_key(ticket.side, "received" if fresh else "duplicate")] += 1
            if fresh and ticket.at < queue.forgotten:  # it may have been used already
                counts.update([total_key(ticket.side, "late"), total_key(ticket.side, "left_over")])
            elif fresh:
                tickets.append(Ticket(number, *ticket[1:]))
        if tickets:
            kept.append((batch, tickets))
            added, size = added + len(tickets), size + len(batch.body)
    if added and (queue.rows + added > limit or queue.size >= limit * BYTES_PER_ROW):
        raise QueueFull(f"the queue holds {queue.rows:,} rows, of {limit:,} at the most")
    for batch, tickets in kept:
        _add_batch(connection, policy, batch, tickets)
    grown = {"received": queue.received + added, "rows": queue.rows + added}
    _set(connection, policy, size=queue.size + size, **grown)
    return counts


def _add_batch(
    connection: sa.Connection, policy: str, batch: Batch, tickets: Sequence[Ticket]
) -> None:
    number, latest = tickets[0].batch, max(own.at for own in tickets)
    row = {"policy": policy, "number": number, "size": len(batch.body), **_held(tickets)}
    connection.execute(batches.insert(), row | {"sealed": batch.sealed, "body": batch.body})
    each = _each(connection, map(_id, tickets))
    values = sa.select(sa.literal(policy), each, sa.literal(number), sa.literal(latest, sa.Double))
    connection.execute(ids.insert().from_select(["policy", "id", "batch", "latest"], values))


def tickets_until(connection: sa.Connection, policy: str, time: float) -> list[Ticket]:
    """Of every batch that has a row from that time or before."""
    return _tickets(connection, policy, batches.c.earliest <= time)


def twins(
    connection: sa.Connection, policy: str, single: Sequence[Ticket]
) -> tuple[list[Ticket], set[str]]:
    """The queued rows of the other side that have these rows' ids, and the ids of those that have
    left the queue already."""
    wanted = {_id(own._replace(side=1 - own.side)) for own in single}
    if not (known := _among(connection, ids.c.id, policy, wanted)):
        return [], set()
    where = sa.select(ids.c.batch).filter_by(policy=policy)
    where = where.where(ids.c.id.in_(sa.select(_each(connection, known))))
    near = _tickets(connection, policy, batches.c.number.in_(where))
    found = [own for own in near if _id(own) in known]
    return found, {own[:-1] for own in known - set(map(_id, found))}


def counts(connection: sa.Connection, policy: str, among: Collection[str]) -> dict[str, int]:
    """Return the rows that these units have had in this period, if they have had any."""
    rows = sa.cast(sa.func.coalesce(units.c.rows, SPENT), sa.Text)
    found = _among(connection, units.c.unit, policy, among, units.c.unit + ":" + rows)
    return {key: int(count) for key, count in (text.split(":") for text in found)}


def bodies(
    connection: sa.Connection, policy: str, numbers: Collection[int]
) -> Iterator[tuple[int, bytes, bool]]:
    """Each with its number, and whether it is sealed."""
    query = sa.select(*batches.c["number", "body", "sealed"]).filter_by(policy=policy)
    query = query.where(_numbered(connection, numbers)).execution_options(yield_per=8)
    return ((row.number, row.body, row.sealed) for row in connection.execute(query))


def change(connection: sa.Connection, policy: str, wanted: QueueChange) -> None:
    queue, gone = read(connection, policy), defaultdict(set)
    assert queue
    for ticket in wanted.gone:
        gone[ticket.batch].add(ticket.slot)
    left = _left(connection, policy, gone) if gone else {}
    mine, freed = batches.c.policy == policy, 0
    if empty := [number for number, own in left.items() if not own]:
        done = mine & _numbered(connection, empty)
        freed = connection.scalar(sa.select(sa.func.sum(batches.c.size)).where(done)) or 0
        connection.execute(batches.delete().where(done))
    if rest := [{"of": number, **_held(own)} for number, own in left.items() if own]:
        connection.execute(
            batches.update().where(mine, batches.c.number == sa.bindparam("of")), rest
        )
    stream, new = queue.stream, wanted.stream or queue.stream
    if stream.period.number != wanted.period:  # a person has ended it during the round
        new = new._replace(period=stream.period)
    elif new.period.number != wanted.period:
        connection.execute(units.delete().filter_by(policy=policy))
    else:
        _count_units(connection, policy, wanted.units)
    _set(
        connection,
        policy,
        rows=queue.rows - len(wanted.gone),
        size=queue.size - freed,
        stream=new,
        closed=max(queue.closed, wanted.closed or 0.0),
        share=queue.share if wanted.share is None else wanted.share,
    )


def _count_units(connection: sa.Connection, policy: str, new: Mapping[str, int]) -> None:
    by_count = defaultdict(list)
    for key, count in sorted(new.items()):
        by_count[count].append(key)
    if known := [key for key, count in new.items() if count > 1]:
        again = units.c.unit.in_(sa.select(_each(connection, known)))
        connection.execute(units.delete().filter_by(policy=policy).where(again))
    for count, keys in by_count.items():
        values = sa.select(sa.literal(policy), _each(connection, keys), sa.literal(count))
        connection.execute(units.insert().from_select(["policy", "unit", "rows"], values))


def _left(
    connection: sa.Connection, policy: str, gone: Mapping[int, Set[int]]
) -> dict[int, list[Ticket]]:
    """What these batches hold without those slots. Most hold nothing, and need not be read."""
    sizes = sa.cast(batches.c.number, sa.Text) + ":" + sa.cast(batches.c.rows, sa.Text)
    query = sa.select(sa.func.aggregate_strings(sizes, ",")).where(batches.c.policy == policy)
    held = set((connection.scalar(query.where(_numbered(connection, gone))) or "").split(","))
    partly = [number for number, own in gone.items() if f"{number}:{len(own)}" not in held]
    left: dict[int, list[Ticket]] = {number: [] for number in gone}
    for ticket in _tickets(connection, policy, _numbered(connection, partly)) if partly else ():
        if ticket.slot not in gone[ticket.batch]:
            left[ticket.batch].append(ticket)
    return left


def discard(connection: sa.Connection, policy: str) -> None:
    """Every queued row. Their ids stay known."""
    connection.execute(batches.delete().filter_by(policy=policy))
    _set(connection, policy, rows=0, size=0)


def begin_period(connection: sa.Connection, policy: str, *, first: bool) -> None:
    """Let every unit count once again: in the `first` period of a new epoch, or else in the
    next."""
    if not (queue := read(connection, policy)):
        return
    period = queue.stream.period
    if first or period.begun:
        connection.execute(units.delete().filter_by(policy=policy))
        period = Period() if first else period.following()
        _set(connection, policy, stream=queue.stream._replace(period=period))


def forget_ids(connection: sa.Connection, policy: str, pairs: int) -> bool:
    """Some of the oldest, if there are too many for that `retention.pairs`. True if more are."""
    if not (queue := read(connection, policy)) or queue.received <= REMEMBERED * pairs:
        return False
    oldest, waiting = (
        connection.scalar(sa.select(sa.func.min(own)).where(own.table.c.policy == policy))
        for own in (ids.c.batch, batches.c.number)
    )
    end = min(queue.received - REMEMBERED * pairs, queue.received if waiting is None else waiting)
    if oldest is None or oldest >= end:
        return False
    doomed = (ids.c.policy == policy) & (ids.c.batch < min(end, oldest + _FORGET_AT_ONCE))
    latest = connection.scalar(sa.select(sa.func.max(ids.c.latest)).where(doomed))
    connection.execute(ids.delete().where(doomed))
    _set(connection, policy, forgotten=max(queue.forgotten, latest or 0.0))
    return oldest + _FORGET_AT_ONCE < end


def _id(ticket: Ticket) -> str:
    return f"{ticket.id}{ticket.side}"


def _held(tickets: Sequence[Ticket]) -> dict[str, Any]:
    """Without its brackets, so that the tickets of many batches can be joined."""
    text = json.dumps(tickets, separators=(",", ":"))[1:-1]
    return {"earliest": min(own.at for own in tickets), "rows": len(tickets), "tickets": text}


def _tickets(connection: sa.Connection, policy: str, which: sa.ColumnElement[bool]) -> list[Ticket]:
    query = sa.select(sa.func.aggregate_strings(batches.c.tickets, ","))
    joined = connection.scalar(query.where(batches.c.policy == policy, which)) or ""
    return [
        Ticket(batch, slot, side, at, received, key, unit, tuple(tags), size)
        for batch, slot, side, at, received, key, unit, tags, size in jiter.from_json(
            f"[{joined}]".encode()
        )
    ]


def _each(connection: sa.Connection, values: Iterable[object]) -> sa.ColumnElement[Any]:
    """A column with these values, as text on PostgreSQL."""
    text = sa.literal(json.dumps(list(values)), sa.Text)
    if connection.dialect.name == "sqlite":
        return sa.func.json_each(text).table_valued("value").c.value
    return sa.func.json_array_elements_text(sa.cast(text, sa.JSON)).table_valued("value").c.value


def _numbered(connection: sa.Connection, numbers: Iterable[int]) -> sa.ColumnElement[bool]:
    return batches.c.number.in_(sa.select(sa.cast(_each(connection, numbers), sa.BigInteger)))


def _among(
    connection: sa.Connection,
    column: sa.Column[str],
    policy: str,
    values: Collection[str],
    shown: sa.ColumnElement[str] | None = None,
) -> set[str]:
    """Return those that the column has, or what is `shown` of their rows. Each is looked up by its
    key, whatever a planner expects of a table that has grown a thousandfold since it last
    looked."""
    if not values:
        return set()
    each = _each(connection, values)
    found = sa.select(column if shown is None else shown)
    found = found.where(column.table.c.policy == policy, column == each)
    lookups = sa.select(found.correlate_except(column.table).scalar_subquery().label("found"))
    query = sa.select(
        sa.func.aggregate_strings(lookups.select_from(each.table).subquery().c.found, ",")
    )
    return set(filter(None, (connection.scalar(query) or "").split(",")))


def _set(connection: sa.Connection, policy: str, **row: object) -> None:
    connection.execute(queues.update().filter_by(policy=policy), row)
