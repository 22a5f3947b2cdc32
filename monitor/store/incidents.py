"""What the store knows of an incident: its pairs, its settings and its diagnoses."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from monitor.domain.status import BehaviorStatus, Epoch
from monitor.store import epochs, schema, views
from monitor.store.schema import diagnoses, rounds
from monitor.store.views import StoredPair

MAX_PAIRS = 2000
CONTEXT_PAIRS = 500
"""Pairs from before a shift that belong to its evidence."""
REACH = 5000
"""No more of an epoch's pairs are read to find a behavior's."""


def span(onset: int | None, alert: int | None, end: int, *, over: bool = False) -> range:
    """Which pairs are the evidence, out of `end` that are counted from 0. Alerts, pages, reports
    and diagnoses all go by this rule.

    They begin at the onset, and go on past the alert until there are enough. Once the incident is
    `over`, they stop at the alert: later ones would mix in the rollback. Without an alert, they
    are the newest.
    """
    if alert is None:
        return range(max(end - MAX_PAIRS, 0), end)
    first = onset or 0
    return range(first, alert if over else min(max(alert, first + MAX_PAIRS), end))


def pairs(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    fresh: Sequence[StoredPair] = (),
    limit: int | None = MAX_PAIRS,
) -> tuple[list[StoredPair], list[StoredPair]]:
    """Some of a behavior's pairs from before its `span`, and the newest `limit` within it. `fresh`
    are the pairs of a round that is not committed yet."""
    evidence, end = behavior.evidence, epoch.pairs + len(fresh)

    def read(after: int, last: int) -> list[StoredPair]:
        wanted = schema.pairs.c.position.between(after + 1, last)
        rows = chain(views.all_pairs(connection, policy, epoch.number, wanted), fresh)
        return [r for r in rows if after < r.position <= last and behavior.name in r.pair.scores]

    def round_with(seen: int) -> tuple[int, int]:
        """Where the first stored round ended by which the behavior had seen that many pairs, and
        how many it had seen."""
        own = rounds.c.seen[behavior.name].as_integer()
        query = sa.select(rounds.c.pairs, own).filter_by(policy=policy, epoch=epoch.number)
        row = connection.execute(query.where(own >= seen).order_by(rounds.c.round).limit(1)).first()
        return (row[0], row[1]) if row else (end, evidence.pairs)

    onset, alert = evidence.onset, evidence.detected_at and round_with(evidence.detected_at)[0]
    if alert and onset and evidence.pairs < end:  # with tags or by rounds, it skips some pairs
        last, seen = round_with(onset + 1)
        since = read(min(last, epoch.pairs) - REACH, last)[onset - seen :]
        onset = since[0].position - 1 if since else last
    found = span(onset, alert, end, over=evidence.cleared or bool(epoch.ended_at))
    since = read(max(found.start, min(found.stop, epoch.pairs) - REACH), found.stop)
    return read(found.start - CONTEXT_PAIRS, found.start), since[-limit:] if limit else since


def settings(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any]:
    query = sa.select(schema.epochs.c.settings).where(epochs.key(policy, epoch))
    return connection.execute(query).scalar_one()


def diagnosis(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any] | None:
    return connection.scalar(sa.select(diagnoses.c.result).where(_key(policy, epoch)))


def save_diagnosis(connection: sa.Connection, policy: str, epoch: int, result: Any) -> None:
    """Adds to what other tools have found."""
    result = (diagnosis(connection, policy, epoch) or {}) | result
    connection.execute(diagnoses.delete().where(_key(policy, epoch)))
    connection.execute(diagnoses.insert(), {"policy": policy, "epoch": epoch, "result": result})


def _key(policy: str, epoch: int) -> sa.ColumnElement[bool]:
    return (diagnoses.c.policy == policy) & (diagnoses.c.epoch == epoch)
