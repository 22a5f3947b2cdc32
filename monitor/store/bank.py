"""The *bank* holds unused references: recorded baselines, and an endpoint's past replies.

A reply leaves the bank before the request that it is paired with goes out. So neither a crash nor
a gate beside the daemon can use it twice.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import sqlalchemy as sa

from monitor.domain.messages import Outcome, Prompt, digest, outcome_from_json, outcome_to_json
from monitor.store.schema import bank, epochs


@dataclass(frozen=True)
class BankEntry:
    """A `BankEntry` is one stored reply. It has an `id` and a `source` once it is claimed."""

    prompt: Prompt
    outcome: Outcome
    at: float
    id: int | None = None
    source: str | None = None


def past_source(policy: str) -> str:
    return f"past/{policy}"


def deposit(connection: sa.Connection, source: str, entries: Sequence[BankEntry]) -> None:
    """Add entries. One that was claimed and never tested returns to its old place in line."""
    for entry in entries:
        row = {
            "source": entry.source or source,
            "at": entry.at,
            "prompt": entry.prompt.to_json(),
            "reply": outcome_to_json(entry.outcome),
            "request": entry.prompt.request_key,
        }
        connection.execute(bank.insert(), row if entry.id is None else {**row, "id": entry.id})


def claim(connection: sa.Connection, source: str, count: int, before: float) -> list[BankEntry]:
    """Take out the next entries, in the order in which they were drawn."""
    return take(connection, (bank.c.source == source) & (bank.c.at <= before), count)


def take(
    connection: sa.Connection, which: sa.ColumnElement[bool], count: int | None = None
) -> list[BankEntry]:
    # Policies and gates can share a baseline, and on PostgreSQL they write side by side.
    query = sa.select(bank).where(which).order_by(bank.c.id).limit(count)
    rows = connection.execute(query.with_for_update(skip_locked=True)).all()
    connection.execute(bank.delete().where(bank.c.id.in_([row.id for row in rows])))
    entries = []
    for row in rows:
        prompt, outcome = Prompt.from_json(row.prompt), outcome_from_json(row.reply)
        entries.append(BankEntry(prompt, outcome, row.at, row.id, row.source))
    return entries


def prompts(connection: sa.Connection, source: str) -> dict[int, Prompt]:
    """Return each entry's prompt, by the entry's id."""
    rows = connection.execute(sa.select(*bank.c["id", "prompt"]).filter_by(source=source))
    return {row.id: Prompt.from_json(row.prompt) for row in rows}


def remaining(connection: sa.Connection, source: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(bank.c.source == source)) or 0


def discard(
    connection: sa.Connection, source: str, since: float = 0.0, until: float = math.inf
) -> None:
    banked_then = bank.c.at.between(since, until)
    connection.execute(bank.delete().filter_by(source=source).where(banked_then))


def move(connection: sa.Connection, source: str, target: str) -> None:
    connection.execute(bank.update().where(bank.c.source == source), {"source": target})


def move_back(connection: sa.Connection, source: str, target: str, requests: Set[str]) -> None:
    """Move only the entries that answer one of these requests."""
    entries = prompts(connection, source).items()
    if rows := [{"of": number} for number, prompt in entries if prompt.request_key in requests]:
        update = bank.update().filter_by(id=sa.bindparam("of")).values(source=target)
        connection.execute(update, rows)


def shelf(policy: str, fingerprint: Mapping[str, str]) -> str:
    """Return the source under which past replies wait after an edit, in case it is undone."""
    return f"{past_source(policy)}/{digest(fingerprint)}"


def discard_shelved(connection: sa.Connection, policy: str, before: float = math.inf) -> None:
    fingerprints = connection.scalars(sa.select(epochs.c.fingerprint).filter_by(policy=policy))
    shelves = {shelf(policy, fingerprint) for fingerprint in fingerprints}
    connection.execute(bank.delete().where(bank.c.source.in_(shelves), bank.c.at < before))
