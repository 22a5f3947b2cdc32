"""This module reads policies, epochs, wealth histories and pairs."""

import json
import operator
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, TypedDict, cast

import sqlalchemy as sa

from monitor.domain import lifecycle
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError, suggest
from monitor.domain.incidents import Incident, Place
from monitor.domain.messages import Outcome, Pair, Prompt, outcome_from_json
from monitor.domain.status import PRIVATE, Epoch, PolicyStatus, Spend, Vitals
from monitor.domain.versions import Versions
from monitor.store import incidents, schema
from monitor.store.schema import alerts, deliveries, epochs, policies, prompts, rounds


@dataclass(frozen=True)
class StoredPair:
    """A `StoredPair` has a `position` that counts from 1 within the epoch. `at` is when its row of
    traffic began, or else when its round ended."""

    position: int
    round: int
    at: float
    pair: Pair
    epoch: int = 0

    @property
    def place(self) -> Place:
        return self.epoch, self.position


class Point(TypedDict):
    """A `Point` is the state after a round. `seen` and `log_wealth` are by behavior, and also have
    leading groups, as `behavior/group`. Only behaviors with a history have a `sensitivity`."""

    round: int
    finished_at: float
    pairs: int
    seen: dict[str, int]
    log_wealth: dict[str, float]
    sensitivity: dict[str, float] | None


_ITS_PROMPT = (prompts.c.policy == schema.pairs.c.policy) & (prompts.c.key == schema.pairs.c.prompt)
_ASKED = sa.func.coalesce(prompts.c.body, schema.pairs.c.asked)
_CELL, _ROW = "\x1f", "\x1e"  # Stored text has its control characters escaped.
_PENDING = (
    sa.select(sa.func.count())
    .where(deliveries.c.outcome == "pending", deliveries.c.policy == policies.c.name)
    .label("pending_deliveries")
)
_FIRING = (
    sa.select(sa.func.aggregate_strings(alerts.c.kind, ","))
    .where(alerts.c.resolved_at.is_(None), alerts.c.policy == policies.c.name)
    .label("firing")
)
_EPOCH = [column for column in epochs.c if column.name not in ("epoch", "settings")]
_POLICY = [column for column in policies.c if column.name != "receivers"]
_STATUSES = sa.select(*_POLICY, *_EPOCH, _PENDING, _FIRING).join_from(
    policies, epochs, (epochs.c.policy == policies.c.name) & (epochs.c.epoch == policies.c.epoch)
)
_NESTED = {"epoch", "spend", "firing", "vitals", "versions", "incidents"}
_PLAIN = {field.name for field in fields(PolicyStatus)} - _NESTED
_PLAIN_EPOCH = {field.name for field in fields(Epoch)} - {"number", "behaviors"}
# Every round reads a status three times, so these are built once.
_ONE = _STATUSES.where(policies.c.name == sa.bindparam("name"))
_IN_ORDER = _STATUSES.order_by(policies.c.name)
_NAMED = _IN_ORDER.where(policies.c.name.in_(sa.bindparam("names", expanding=True)))
_LISTED = _IN_ORDER.where(~policies.c.name.contains(PRIVATE))
_AT_NOW = _NAMED.add_columns((policies.c.paused_until > sa.bindparam("now")).label("paused"))
_CELLS = [sa.func.coalesce(sa.cast(cell, sa.Text), "") + _CELL for cell in _AT_NOW.subquery().c]
_STATUS_LINES = sa.select(sa.func.aggregate_strings(reduce(operator.add, _CELLS), _ROW))
_TEXTS = _ASKED, schema.pairs.c.reference, schema.pairs.c.candidate
_OUTCOMES = (
    sa.select(*(sa.cast(column, sa.Text) for column in _TEXTS))
    .outerjoin_from(schema.pairs, prompts, _ITS_PROMPT)
    .where(*(schema.pairs.c[name] == sa.bindparam(name) for name in ("policy", "epoch")))
    .where(schema.pairs.c.position > sa.bindparam("position"))
    .order_by(schema.pairs.c.position)
)


def statuses(connection: sa.Connection, names: Iterable[str] | None = None) -> list[PolicyStatus]:
    if names is None:
        return _statuses(connection, _LISTED)
    return _statuses(connection, _NAMED, names=list(names))


def _statuses(
    connection: sa.Connection, query: sa.Executable, **values: object
) -> list[PolicyStatus]:
    rows = [(row, _epoch(row)) for row in connection.execute(query, values)]
    current = incidents.current(connection, [row.name for row, epoch in rows if epoch.shifted])
    return [
        PolicyStatus(
            **{name: getattr(row, name) for name in _PLAIN},
            epoch=_with_open_tests(epoch, current.get(row.name, ())),
            spend=Spend(**row.spend),
            firing=frozenset(row.firing.split(",") if row.firing else ()),
            vitals=Vitals.from_stored(row.vitals),
            versions=Versions.from_stored(row.versions),
            incidents=current.get(row.name, ()),
        )
        for row, epoch in rows
    ]


def _with_open_tests(epoch: Epoch, open_incidents: Sequence[Incident]) -> Epoch:
    if not open_incidents:
        return epoch
    behaviors = (lifecycle.with_open_tests(old, open_incidents) for old in epoch.behaviors)
    return replace(epoch, behaviors=tuple(behaviors))


def status_hashes(connection: sa.Connection, names: Iterable[str]) -> dict[str, int]:
    """Return for each policy a hash that changes with its status, and costs far less to read."""
    joined = connection.scalar(_STATUS_LINES, {"names": list(names), "now": time.time()}) or ""
    return {line.partition(_CELL)[0]: hash(line) for line in joined.split(_ROW) if line}


def names(connection: sa.Connection) -> Sequence[str]:
    listed = sa.select(policies.c.name).where(~policies.c.name.contains(PRIVATE))
    return connection.scalars(listed).all()


def candidates_of(connection: sa.Connection, name: str) -> list[str]:
    """Return the policies of the candidates, if this is the name of their file and of no policy."""
    known = names(connection)
    return [] if name in known else [one for one in known if one.startswith(f"{name}.")]


def status(connection: sa.Connection, name: str) -> PolicyStatus:
    if matches := _statuses(connection, _ONE, name=name):
        return matches[0]
    known = names(connection)
    fix = suggest(name, known) if known else "run it first"
    if members := candidates_of(connection, name):
        fix = f"name one of its candidates: {', '.join(sorted(members))}"
    raise InputError(f"this state has no policy {name!r}; {fix}")


def all_epochs(connection: sa.Connection, policy: str) -> list[Epoch]:
    query = sa.select(epochs).where(epochs.c.policy == policy).order_by(epochs.c.epoch)
    return [_epoch(row) for row in connection.execute(query)]


def epoch(connection: sa.Connection, policy: str, number: int | None) -> Epoch:
    """Return the epoch with that number, or else the current one."""
    current = status(connection, policy).epoch
    if number is not None and not 1 <= number <= current.number:
        raise InputError(f"{policy} has no epoch {number}; use 1 to {current.number}")
    if number in (None, current.number):
        return current
    return _epoch(connection.execute(epochs.select().filter_by(policy=policy, epoch=number)).one())


def epoch_list(connection: sa.Connection, policy: str, last: int, limit: int) -> Sequence[Any]:
    """Return only each epoch's `number`, `started_at`, `start_reason` and `pairs`, newest first."""
    columns = epochs.c.epoch.label("number"), *epochs.c["started_at", "start_reason", "pairs"]
    query = sa.select(*columns).where(epochs.c.policy == policy, epochs.c.epoch <= last)
    return connection.execute(query.order_by(epochs.c.epoch.desc()).limit(limit)).all()


def history_stride(rounds_so_far: int) -> int:
    """Return the stride that leaves 250 to 500 rounds. As a power of two, it only ever thins."""
    return 1 << (rounds_so_far // 500).bit_length()


def history(connection: sa.Connection, policy: str, epoch: int) -> list[Point]:
    """Return the wealth after evenly spaced rounds, the last, and those that led to an alert."""
    of_epoch = (rounds.c.policy == policy) & (rounds.c.epoch == epoch)
    last = connection.scalar(sa.select(sa.func.max(rounds.c.round)).where(of_epoch)) or 0
    shown = (rounds.c.round % history_stride(last) == 0) | (rounds.c.round == last)
    columns = (rounds.c[name] for name in Point.__annotations__)
    query = sa.select(*columns).where(of_epoch, shown | rounds.c.evidence).order_by(rounds.c.round)
    return [cast(Point, dict(row)) for row in connection.execute(query).mappings()]


def latest_pairs(
    connection: sa.Connection, policy: str, epoch: int, limit: int
) -> list[StoredPair]:
    """Return the newest `limit` pairs, oldest first."""
    query = _pairs_of(policy, epoch).order_by(schema.pairs.c.position.desc()).limit(limit)
    return [_pair(row) for row in reversed(connection.execute(query).all())]


def all_pairs(
    connection: sa.Connection, policy: str, epoch: int, *conditions: sa.ColumnElement[bool]
) -> Iterator[StoredPair]:
    query = _pairs_of(policy, epoch).where(*conditions).order_by(schema.pairs.c.position)
    return map(_pair, connection.execute(query.execution_options(yield_per=20)))


def prompts_drawn(connection: sa.Connection, policy: str, epoch: int) -> tuple[Prompt, ...]:
    """Return each prompt that a stored pair of that epoch has."""
    used = sa.select(schema.pairs.c.prompt).filter_by(policy=policy, epoch=epoch)
    query = sa.select(prompts.c.body).filter_by(policy=policy).where(prompts.c.key.in_(used))
    return tuple(map(Prompt.from_json, connection.scalars(query)))


def outcomes_after(
    connection: sa.Connection, status: PolicyStatus, position: int
) -> Iterator[tuple[Prompt, list[Outcome]]]:
    """Yield the prompts and outcomes of the pairs after `position`. Nothing else is read, since a
    daemon that starts does this for every policy."""
    values = {"policy": status.name, "epoch": status.epoch.number, "position": position}
    for texts in connection.execute(_OUTCOMES, values):
        prompt, *outcomes = map(json.loads, texts)
        yield Prompt.from_json(prompt), list(map(outcome_from_json, outcomes))


def _pairs_of(policy: str, epoch: int) -> "sa.Select[Any]":
    query = sa.select(schema.pairs, prompts.c.body).outerjoin(prompts, _ITS_PROMPT)
    return query.where(schema.pairs.c.policy == policy, schema.pairs.c.epoch == epoch)


def _pair(row: Any) -> StoredPair:
    pair = Pair(
        Prompt.from_json(row.body or row.asked),
        outcome_from_json(row.reference),
        outcome_from_json(row.candidate),
        {name: (x, y) for name, (x, y) in row.scores.items()},
        row.drawn_from,
        {name: tuple(tests) for name, tests in (row.fed or {}).items()},
        row.candidate_asked and Prompt.from_json(row.candidate_asked),
        row.asked_at,
    )
    return StoredPair(row.position, row.round, row.asked_at or row.at, pair, row.epoch)


def _epoch(row: Any) -> Epoch:
    behaviors = tuple(map(BehaviorStatus.from_stored, row.behaviors))
    plain = {name: getattr(row, name) for name in _PLAIN_EPOCH}
    return Epoch(row.epoch, behaviors=behaviors, **plain)
