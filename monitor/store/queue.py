"""This module queues a policy's live traffic. A row leaves in the commit of its round.

Rows are kept in batches, and each statement here handles a whole list at once.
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
from monitor.domain.traffic import SPENT, QueueChange, RowHeader, TrafficState, Unused, total_key
from monitor.store import row_ids
from monitor.store.bulk import each, look_up
from monitor.store.schema import traffic_batches as batches
from monitor.store.schema import traffic_ids as ids
from monitor.store.schema import traffic_queues as queues
from monitor.store.schema import traffic_units as units

BYTES_PER_ROW = 8 << 10
"""The queue may store this many bytes for each row of its limit in rows."""
REMEMBERED = 10
"""Ids are remembered for this many times `retention.pairs` rows."""
_FORGET_AT_ONCE = 5000


class QueueFull(WorkError):
    """The queue has no room for these rows, so none was added."""


class Queue(NamedTuple):
    """A `Queue` holds the counts and times of a policy's queue.

    Attributes:
        key: The secret for the hashes of ids and units.
        received: The number of rows that the queue has ever taken in.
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
    stream: TrafficState = TrafficState()


class RowBatch(NamedTuple):
    """A `RowBatch` has its rows packed in `body`. Their headers get a `batch` when it is added."""

    headers: Sequence[RowHeader]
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
        return Queue(*row)._replace(stream=TrafficState.from_stored(row.stream))
    # Storage format 0005 has no stream.
    stream = TrafficState.of_unknown_past(row.received) if row.closed else TrafficState()
    return Queue(*row)._replace(stream=stream)


def add(
    connection: sa.Connection,
    policy: str,
    new: Sequence[RowBatch],
    limit: int,
    *,
    again: bool = True,
) -> Counter[str]:
    """Add all of the new rows, or none. Return additions to the totals. With `again`, a row that
    has left the queue unused counts as new."""
    queue = read(connection, policy)
    assert queue
    posted = [header for batch in new for header in batch.headers]
    known = row_ids.recognize(connection, policy, posted)
    counts, added, size = Counter[str](), 0, 0
    seen, replaced = set[str](), set[str]()
    accepted: list[tuple[RowBatch, list[RowHeader]]] = []
    for batch in new:
        number, headers = queue.received + added, []
        for header in batch.headers:
            before = known.get(key := row_ids.key_of(header))
            fresh = key not in seen and (not before or (again and before.unused is not None))
            seen.add(key)
            counts[total_key(header.side, "received" if fresh else "duplicate")] += 1
            if fresh and not before and header.at < queue.forgotten:  # It may have been used.
                counts.update([total_key(header.side, "late"), total_key(header.side, "left_over")])
            elif fresh:
                headers.append(header._replace(batch=number, again=before and before.unused))
                replaced.update([before.key] if before else ())
        if headers:
            accepted.append((batch, headers))
            added, size = added + len(headers), size + len(batch.body)
    if added and (queue.rows + added > limit or queue.size >= limit * BYTES_PER_ROW):
        raise QueueFull(f"the queue holds {queue.rows:,} rows, of {limit:,} at the most")
    row_ids.forget(connection, policy, replaced)
    for batch, headers in accepted:
        row = {"policy": policy, "number": headers[0].batch, "size": len(batch.body)}
        row |= {"sealed": batch.sealed, "body": batch.body, **_header_columns(headers)}
        connection.execute(batches.insert(), row)
        row_ids.remember(connection, policy, headers)
    grown = {"received": queue.received + added, "rows": queue.rows + added}
    _set(connection, policy, size=queue.size + size, **grown)
    return counts


def numbers(policy: str) -> sa.Select[Any]:
    """Select the numbers of the batches that still have a row."""
    return sa.select(batches.c.number).where(batches.c.policy == policy)


def headers_until(connection: sa.Connection, policy: str, time: float) -> list[RowHeader]:
    """Return the headers of every batch that has a row from that time or before."""
    return _headers(connection, policy, batches.c.earliest <= time)


def twins(
    connection: sa.Connection, policy: str, names: Collection[str]
) -> tuple[list[RowHeader], dict[tuple[str, int], bool]]:
    """Return the queued rows with these ids, and each (id, side) that lags: more rows of its other
    side have left the queue. A lagging one maps to whether the last of those was used."""
    known = row_ids.with_ids(connection, policy, names) if names else []
    if not known:
        return [], {}
    near = _headers(connection, policy, _numbered(connection, {row.batch for row in known}))
    queued = [header for header in near if header.id in names]
    keys = set(map(row_ids.key_of, queued))
    gone = sorted((row for row in known if row.key not in keys), key=lambda row: row.batch)
    sizes = Counter((row.id, row.side) for row in gone)
    more = (row for row in gone if sizes[row.id, row.side] > sizes[row.id, 1 - row.side])
    return queued, {(row.id, 1 - row.side): row.unused is None for row in more}


def counts(connection: sa.Connection, policy: str, among: Collection[str]) -> dict[str, int]:
    """Return the rows that these units have had in this period, if they have had any."""
    if not among:
        return {}
    keys = each(connection, among)
    shown = units.c.unit + ":" + sa.cast(sa.func.coalesce(units.c.rows, SPENT), sa.Text)
    texts = look_up(connection, keys, shown, units.c.policy == policy, units.c.unit == keys)
    return {key: int(count) for key, count in (text.split(":") for text in texts)}


def bodies(
    connection: sa.Connection, policy: str, numbers: Collection[int]
) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each batch's number, its body, and whether that is sealed."""
    query = sa.select(*batches.c["number", "body", "sealed"]).filter_by(policy=policy)
    query = query.where(_numbered(connection, numbers)).execution_options(yield_per=8)
    return ((row.number, row.body, row.sealed) for row in connection.execute(query))


def change(connection: sa.Connection, policy: str, wanted: QueueChange) -> None:
    queue, gone = read(connection, policy), defaultdict(set)
    assert queue
    for header in wanted.gone:
        gone[header.batch].add(header.slot)
    left = _remaining(connection, policy, gone) if gone else {}
    of_policy, freed = batches.c.policy == policy, 0
    if empty := [number for number, headers in left.items() if not headers]:
        done = of_policy & _numbered(connection, empty)
        freed = connection.scalar(sa.select(sa.func.sum(batches.c.size)).where(done)) or 0
        connection.execute(batches.delete().where(done))
    if rest := [
        {"of": number, **_header_columns(headers)} for number, headers in left.items() if headers
    ]:
        update = batches.update().where(of_policy, batches.c.number == sa.bindparam("of"))
        connection.execute(update, rest)
    row_ids.release(connection, policy, wanted.unused)
    stream, new = queue.stream, wanted.stream or queue.stream
    if stream.period.number != wanted.period:  # A person has ended it during the round.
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
        again = units.c.unit.in_(sa.select(each(connection, known)))
        connection.execute(units.delete().filter_by(policy=policy).where(again))
    for count, keys in by_count.items():
        values = sa.select(sa.literal(policy), each(connection, keys), sa.literal(count))
        connection.execute(units.insert().from_select(["policy", "unit", "rows"], values))


def _remaining(
    connection: sa.Connection, policy: str, gone: Mapping[int, Set[int]]
) -> dict[int, list[RowHeader]]:
    """Return what these batches hold without those slots. Most hold nothing, and are not read."""
    sizes = sa.cast(batches.c.number, sa.Text) + ":" + sa.cast(batches.c.rows, sa.Text)
    query = sa.select(sa.func.aggregate_strings(sizes, ",")).where(batches.c.policy == policy)
    held = set((connection.scalar(query.where(_numbered(connection, gone))) or "").split(","))
    partly = [number for number, slots in gone.items() if f"{number}:{len(slots)}" not in held]
    left: dict[int, list[RowHeader]] = {number: [] for number in gone}
    for header in _headers(connection, policy, _numbered(connection, partly)) if partly else ():
        if header.slot not in gone[header.batch]:
            left[header.batch].append(header)
    return left


def discard(connection: sa.Connection, policy: str) -> None:
    """Remove every queued row. They may be sent again."""
    headers = _headers(connection, policy, sa.true())
    # The times of rows that were kept for a lag lie ahead, and must never count as `forgotten`.
    row_ids.forget(connection, policy, [row_ids.key_of(row) for row in headers if row.kept])
    released = {row: row.again or Unused() for row in headers if not row.kept}
    row_ids.release(connection, policy, released)
    connection.execute(batches.delete().filter_by(policy=policy))
    _set(connection, policy, rows=0, size=0)


def begin_period(connection: sa.Connection, policy: str, *, first: bool) -> None:
    """Let every unit count again, in the `first` period of a new epoch or else in the next one."""
    if not (queue := read(connection, policy)):
        return
    period = queue.stream.period
    if first or period.begun:
        connection.execute(units.delete().filter_by(policy=policy))
        period = Period(serial=period.serial + 1) if first else period.following()
        _set(connection, policy, stream=queue.stream._replace(period=period))


def forget_ids(connection: sa.Connection, policy: str, pairs: int) -> bool:
    """Forget some old ids if `retention.pairs` allows no more, and return whether more are due."""
    if not (queue := read(connection, policy)) or queue.received <= REMEMBERED * pairs:
        return False
    gone = (ids.c.policy == policy) & ids.c.batch.not_in(numbers(policy))
    oldest = connection.scalar(sa.select(ids.c.batch).where(gone).order_by(ids.c.batch).limit(1))
    end = queue.received - REMEMBERED * pairs
    if oldest is None or oldest >= end:
        return False
    expired = gone & (ids.c.batch < min(end, oldest + _FORGET_AT_ONCE))
    latest = connection.scalar(sa.select(sa.func.max(ids.c.latest)).where(expired))
    connection.execute(ids.delete().where(expired))
    _set(connection, policy, forgotten=max(queue.forgotten, latest or 0.0))
    return oldest + _FORGET_AT_ONCE < end


def _header_columns(headers: Sequence[RowHeader]) -> dict[str, Any]:
    """Return a batch's columns. The JSON has no outer brackets, so that many can be joined."""
    text = json.dumps(headers, separators=(",", ":"))[1:-1]
    return {"earliest": min(header.at for header in headers), "rows": len(headers), "tickets": text}


def _headers(
    connection: sa.Connection, policy: str, which: sa.ColumnElement[bool]
) -> list[RowHeader]:
    query = sa.select(sa.func.aggregate_strings(batches.c["tickets"], ","))
    joined = connection.scalar(query.where(batches.c.policy == policy, which)) or ""
    return list(map(RowHeader.from_stored, jiter.from_json(f"[{joined}]".encode())))


def _numbered(connection: sa.Connection, numbers: Iterable[int]) -> sa.ColumnElement[bool]:
    return batches.c.number.in_(sa.select(sa.cast(each(connection, numbers), sa.BigInteger)))


def _set(connection: sa.Connection, policy: str, **row: object) -> None:
    connection.execute(queues.update().filter_by(policy=policy), row)
