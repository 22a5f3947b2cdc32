"""Replies kept for use as references: recorded baselines, and an endpoint's own past.

A reply leaves the bank before the request that it is paired with goes out. So neither a crash nor
a gate beside the daemon can use it twice.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from monitor.domain.probes import Outcome, Prompt, digest, outcome_from_json, outcome_to_json
from monitor.store.schema import bank, baselines, epochs


@dataclass(frozen=True)
class Entry:
    prompt: Prompt
    outcome: Outcome
    at: float
    id: int | None = None


def past_source(policy: str) -> str:
    return f"past/{policy}"


def deposit(connection: sa.Connection, source: str, entries: Sequence[Entry]) -> None:
    """Add entries. One that was claimed and never tested returns to its old place in line."""
    for entry in entries:
        row = {"prompt": entry.prompt.to_json(), "reply": outcome_to_json(entry.outcome)}
        place = {} if entry.id is None else {"id": entry.id}
        connection.execute(bank.insert(), {"source": source, "at": entry.at, **row, **place})


def claim(connection: sa.Connection, source: str, count: int, before: float) -> list[Entry]:
    """Take out the next entries, in the order in which they were drawn."""
    query = sa.select(bank).where(bank.c.source == source, bank.c.at <= before)
    # Policies and gates can share a baseline, and on PostgreSQL they write side by side.
    query = query.order_by(bank.c.id).limit(count).with_for_update(skip_locked=True)
    rows = connection.execute(query).all()
    connection.execute(bank.delete().where(bank.c.id.in_([row.id for row in rows])))
    return [
        Entry(Prompt.from_json(row.prompt), outcome_from_json(row.reply), row.at, row.id)
        for row in rows
    ]


def remaining(connection: sa.Connection, source: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(bank.c.source == source)) or 0


def discard(connection: sa.Connection, source: str, since: float = 0.0) -> None:
    connection.execute(bank.delete().where(bank.c.source == source, bank.c.at >= since))


def move(connection: sa.Connection, source: str, target: str) -> None:
    """The entries keep their order."""
    connection.execute(bank.update().where(bank.c.source == source), {"source": target})


def shelf(policy: str, fingerprint: Mapping[str, str]) -> str:
    """Where an experiment's past waits after a change, in case the change is undone."""
    return f"{past_source(policy)}/{digest(fingerprint)}"


def discard_shelved(connection: sa.Connection, policy: str, before: float = math.inf) -> None:
    known = connection.scalars(sa.select(epochs.c.fingerprint).where(epochs.c.policy == policy))
    mine = {shelf(policy, fingerprint) for fingerprint in known}
    connection.execute(bank.delete().where(bank.c.source.in_(mine), bank.c.at < before))


def note_recording(connection: sa.Connection, source: str) -> None:
    """Remember how full a baseline is now, to tell later when it runs low."""
    connection.execute(baselines.delete().where(baselines.c.source == source))
    connection.execute(
        baselines.insert(), {"source": source, "size": remaining(connection, source)}
    )


def recorded_size(connection: sa.Connection, source: str) -> int:
    return connection.scalar(sa.select(baselines.c.size).where(baselines.c.source == source)) or 0
