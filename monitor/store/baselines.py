"""This module keeps recorded baselines. After an edit, a recording serves the unchanged prompts."""

import math
from collections.abc import Collection, Iterator, Set
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from monitor.domain.messages import Prompt
from monitor.store import bank
from monitor.store.bank import BankEntry
from monitor.store.schema import bank as entries
from monitor.store.schema import baselines


class Baseline(NamedTuple):
    """A `Baseline` names the recordings that a policy can use.

    `source` is the bank's name for the recording of its present prompts, which is used first.
    `family` is shared by all recordings with its name and its `generation`. `requests` has the
    `request_key` of each of its prompts.
    """

    source: str
    family: str
    requests: Set[str]


def _others(baseline: Baseline) -> sa.Select[tuple[str]]:
    query = sa.select(baselines.c.source).filter_by(family=baseline.family)
    return query.where(baselines.c.source != baseline.source)


def _usable_ids(connection: sa.Connection, baseline: Baseline) -> Iterator[int]:
    """Yield the entries of the other recordings whose prompts are unchanged, in the order drawn."""
    query = sa.select(*entries.c["id", "request"]).where(entries.c.source.in_(_others(baseline)))
    with connection.execute(query.order_by(entries.c.id).execution_options(yield_per=500)) as rows:
        yield from (row.id for row in rows if row.request in baseline.requests)


def claim(connection: sa.Connection, baseline: Baseline, count: int) -> list[BankEntry]:
    if claimed := bank.claim(connection, baseline.source, count, math.inf):
        return claimed
    ids = list(islice(_usable_ids(connection, baseline), count))
    return bank.take(connection, entries.c.id.in_(ids))


def remaining(connection: sa.Connection, baseline: Baseline) -> int:
    query = sa.select(entries.c.request, sa.func.count()).group_by(entries.c.request)
    counts = connection.execute(query.where(entries.c.source.in_(_others(baseline))))
    others = sum(count for request, count in counts if request in baseline.requests)
    return bank.remaining(connection, baseline.source) + others


def references_left(
    connection: sa.Connection, source: str | None, baseline: Baseline | None
) -> int | None:
    """Return how many references a policy has left, or None if it keeps none."""
    if baseline:
        return remaining(connection, baseline)
    return bank.remaining(connection, source) if source else None


def discard(connection: sa.Connection, baseline: Baseline) -> None:
    bank.discard(connection, baseline.source)
    ids = list(_usable_ids(connection, baseline))
    for start in range(0, len(ids), 5000):
        connection.execute(entries.delete().where(entries.c.id.in_(ids[start : start + 5000])))


def save_size(connection: sa.Connection, baseline: Baseline) -> int:
    """Remember how full a baseline is now, to tell later when it runs low. Return that size."""
    size = remaining(connection, baseline)
    connection.execute(baselines.delete().filter_by(source=baseline.source))
    row = baseline._asdict() | {"requests": sorted(baseline.requests), "size": size}
    connection.execute(baselines.insert(), row)
    return size


def recorded_size(connection: sa.Connection, baseline: Baseline) -> int:
    """Return the original size of the recording for these prompts, or else of the largest."""
    query = sa.select(*baselines.c["source", "size"])
    related = (baselines.c.family == baseline.family) | (baselines.c.source == baseline.source)
    sizes = {row.source: row.size for row in connection.execute(query.where(related))}
    return sizes.get(baseline.source, max(sizes.values(), default=0))


def next_requests(connection: sa.Connection, baseline: Baseline) -> Collection[str] | None:
    """Return the requests for which the next of the other recordings was made, if one is left."""
    source = sa.select(entries.c.source).filter_by(id=next(_usable_ids(connection, baseline), None))
    query = sa.select(baselines.c.requests).where(baselines.c.source == source.scalar_subquery())
    return connection.scalar(query)


def without_family(connection: sa.Connection, prefix: str) -> dict[str, dict[int, Prompt]]:
    """Return the recordings of storage format 0005 or older, each with its entries' prompts."""
    query = sa.select(baselines.c.source).where(baselines.c.family.is_(None))
    sources = [source for source in connection.scalars(query) if source.startswith(prefix)]
    return {source: bank.prompts(connection, source) for source in sources}


def join_family(connection: sa.Connection, old: Baseline, prompts: dict[int, Prompt]) -> None:
    """Give a recording of storage format 0005 or older what it needs to outlast an edit."""
    known = {"family": old.family, "requests": sorted(old.requests)}
    connection.execute(baselines.update().filter_by(source=old.source), known)
    if rows := [{"of": number, "request": prompts[number].request_key} for number in prompts]:
        connection.execute(entries.update().where(entries.c.id == sa.bindparam("of")), rows)
