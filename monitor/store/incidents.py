"""This module stores incidents, with their epochs' settings and diagnoses."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from monitor.betting.state import from_bytes, to_bytes
from monitor.domain.alerts import Alert
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError
from monitor.domain.groups import Group
from monitor.domain.incidents import Incident, by_urgency
from monitor.domain.status import PolicyStatus
from monitor.store.schema import diagnoses, epochs, incidents, policies

Scores = NDArray[np.float64]
POSITION, AT = 0, 1
# These reasons for the end of an incident or an epoch are stored, and compared later.
REMOVED = "the policy was removed"
EDITED = "the policy changed: prompts"
REDEFINED = "the policy changed: behaviors"


@dataclass(frozen=True)
class IncidentRecord:
    """An `IncidentRecord` is an incident with what it takes to refine it and to draw it.

    `scores` has a row for each of its test's pairs: the position, which is 0 in an earlier epoch,
    the time and both scores. `groups` are the behavior's, as they stood at the evidence's end.
    """

    incident: Incident
    scores: Scores = field(compare=False)
    groups: Sequence[Group] = ()


def save(connection: sa.Connection, record: IncidentRecord) -> None:
    """Store a record, but keep any acknowledgment or end that came since it was read."""
    incident = record.incident
    if stored := connection.scalar(sa.select(incidents.c.record).where(_key(incident))):
        if stored["ended_at"]:
            return
        incident = replace(incident, acknowledged_at=stored["acknowledged_at"])
    scores = to_bytes({"columns": record.scores.T})
    row = {"record": vars(incident), "groups": record.groups, "scores": scores}
    if stored:
        connection.execute(incidents.update().where(_key(incident)), row)
    else:
        key = {"policy": incident.policy, "number": incident.number, "epoch": incident.epoch}
        connection.execute(incidents.insert(), key | row)


def read_record(connection: sa.Connection, policy: str, number: int) -> IncidentRecord:
    query = sa.select(incidents).filter_by(policy=policy, number=number)
    if not (row := connection.execute(query).first() if 0 < number < 2**31 else None):
        last = count(connection, policy)
        known = f"use 1 to {last}" if last else "it has had none"
        raise InputError(f"there is no incident {number} of {policy}; {known}")
    scores = from_bytes(row.scores)["columns"].T
    groups = tuple(map(Group.from_stored, row.groups))
    return IncidentRecord(Incident.from_stored(row.record), scores, groups)


def count(connection: sa.Connection, policy: str) -> int:
    query = sa.select(sa.func.max(incidents.c.number)).where(incidents.c.policy == policy)
    return connection.scalar(query) or 0


def listed(
    connection: sa.Connection,
    policy: str,
    epoch: int | None = None,
    *,
    limit: int | None = None,
    last_epoch: int | None = None,
    before: int | None = None,
) -> list[Incident]:
    """Return a policy's incidents, newest first. `before` is an incident's number."""
    query = sa.select(incidents.c.record).filter_by(policy=policy).limit(limit)
    query = query.filter_by(epoch=epoch) if epoch else query
    query = query.where(incidents.c.epoch <= last_epoch) if last_epoch else query
    query = query.where(incidents.c.number < before) if before else query
    records = connection.scalars(query.order_by(incidents.c.number.desc()))
    return list(map(Incident.from_stored, records))


def current(connection: sa.Connection, names: Collection[str]) -> dict[str, tuple[Incident, ...]]:
    """Return the open incidents by policy, the most urgent first."""
    if not names:
        return {}
    now = (incidents.c.policy == policies.c.name) & (incidents.c.epoch == policies.c.epoch)
    query = sa.select(incidents.c.record).join(policies, now).where(policies.c.name.in_(names))
    by_policy = defaultdict(list)
    for incident in sorted(map(Incident.from_stored, connection.scalars(query)), key=by_urgency):
        if not incident.ended_at:
            by_policy[incident.policy].append(incident)
    return {name: tuple(ordered) for name, ordered in by_policy.items()}


def of_alarm(
    connection: sa.Connection, policy: str, epoch: int, behavior: BehaviorStatus
) -> Incident | None:
    """Return the incident that a behavior's alarm is at, or else its test's latest in the epoch."""
    test, known = (behavior.name, behavior.group), listed(connection, policy, epoch)
    of_test = [incident for incident in known if (incident.behavior, incident.group) == test]
    alarm = behavior.alarm
    alarming = [incident for incident in of_test if alarm and incident.alert == alarm.end]
    return next(iter(alarming or of_test), None)


def of_alert(connection: sa.Connection, alert: Alert) -> Incident | None:
    """Return a shift alert's incident. An alert of storage format 0001 does not name it, and was
    its test's first."""
    if alert.kind != "shift":
        return None
    test = alert.behavior, alert.evidence.get("group")
    oldest_first = reversed(listed(connection, alert.policy, alert.epoch))
    of_test = (incident for incident in oldest_first if (incident.behavior, incident.group) == test)
    number = alert.evidence.get("incident", {}).get("number")
    return next((incident for incident in of_test if number in (None, incident.number)), None)


def with_incident(connection: sa.Connection, alert: Alert) -> Alert:
    """Return an alert with what is known of its incident by now."""
    incident = of_alert(connection, alert)
    return alert.with_incident(incident) if incident else alert


def end(connection: sa.Connection, policy: str, epoch: int, reason: str, now: float) -> None:
    """End the incidents of that epoch that are still open."""
    for incident in listed(connection, policy, epoch):
        if not incident.ended_at:
            update(connection, replace(incident, ended_at=now, reason=reason))


def reopen(connection: sa.Connection, policy: str, epoch: int, reason: str) -> None:
    """Open the incidents of that epoch again that ended for this reason."""
    for incident in listed(connection, policy, epoch):
        if incident.reason == reason:
            update(connection, replace(incident, ended_at=None, reason=None))


def update(connection: sa.Connection, incident: Incident) -> None:
    connection.execute(incidents.update().where(_key(incident)), {"record": vars(incident)})


def _key(incident: Incident) -> sa.ColumnElement[bool]:
    return (incidents.c.policy == incident.policy) & (incidents.c.number == incident.number)


def settings(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any]:
    query = sa.select(epochs.c.settings).filter_by(policy=policy, epoch=epoch)
    return connection.execute(query).scalar_one()


def reference_kind(connection: sa.Connection, status: PolicyStatus) -> str:
    """Return the `api` of a policy's reference."""
    reference = settings(connection, status.name, status.epoch.number).get("reference", {})
    return reference.get("api", "")


def diagnosis(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any] | None:
    return connection.scalar(sa.select(diagnoses.c.result).filter_by(policy=policy, epoch=epoch))


def save_diagnosis(connection: sa.Connection, policy: str, epoch: int, result: Any) -> None:
    """Add a result to what other tools have found about this epoch."""
    result = (diagnosis(connection, policy, epoch) or {}) | result
    connection.execute(diagnoses.delete().filter_by(policy=policy, epoch=epoch))
    connection.execute(diagnoses.insert(), {"policy": policy, "epoch": epoch, "result": result})
