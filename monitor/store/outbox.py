"""This module stores alerts and the messages owed for them, in the transaction of their cause."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa

from monitor.domain.alerts import Alert, Delivery
from monitor.domain.behavior import Severity
from monitor.domain.incidents import Incident
from monitor.domain.messages import digest
from monitor.domain.status import CONDITIONS, AlertKind, PolicyStatus
from monitor.store import actions, incidents
from monitor.store.schema import alerts, deliveries, policies

# A daemon runs these twice a second, so they are built once.
_FIRING = sa.select(alerts).where(alerts.c.resolved_at.is_(None)).order_by(alerts.c.fired_at)
_OLDEST = (
    sa.select(sa.func.min(deliveries.c.id))
    .where(deliveries.c.outcome == "pending")
    .group_by(deliveries.c.policy, deliveries.c.route)
)
_OWED = (
    sa.select(alerts, deliveries.c.id.label("number"), deliveries.c.route, deliveries.c.status)
    .join_from(deliveries, alerts, alerts.c.id == deliveries.c.alert)
    .where(deliveries.c.id.in_(_OLDEST))
)


def fire(connection: sa.Connection, alert: Alert) -> None:
    connection.execute(alerts.insert(), asdict(alert))
    routes = connection.scalar(sa.select(policies.c.routes).where(policies.c.name == alert.policy))
    takers = [route for route, severities in (routes or {}).items() if alert.severity in severities]
    _enqueue(connection, alert, takers)


def resolve(
    connection: sa.Connection,
    policy: str,
    reason: str,
    now: float,
    kind: AlertKind | None = None,
    incident: int | None = None,
) -> list[Alert]:
    """Resolve a policy's firing alerts, or those of one kind or incident, and tell the routes that
    were told they fired."""
    resolved = [
        replace(alert, resolved_at=now, reason=reason)
        for alert in firing(connection, policy)
        if kind in (None, alert.kind) and (not incident or _number(connection, alert) == incident)
    ]
    for alert in resolved:
        row = {"resolved_at": now, "reason": reason}
        connection.execute(alerts.update().filter_by(id=alert.id), row)
        _send_again(connection, alert)
    return resolved


def update_summary(connection: sa.Connection, alert: Alert, summary: str, *, send: bool) -> None:
    """Give a firing alert a new summary, and perhaps `send` it again under its id."""
    connection.execute(alerts.update().where(alerts.c.id == alert.id).values(summary=summary))
    if send:
        _send_again(connection, alert)


def _send_again(connection: sa.Connection, alert: Alert) -> None:
    routes = sa.select(deliveries.c.route).where(deliveries.c.alert == alert.id)
    _enqueue(connection, alert, dict.fromkeys(connection.scalars(routes)))


def set_conditions(
    connection: sa.Connection,
    status: PolicyStatus,
    present: Mapping[AlertKind, str],
    severity: Severity,
    now: float,
) -> list[Alert]:
    """Fire the kinds of alert that are `present`, with those summaries, and resolve the other
    `CONDITIONS`. Return the alerts that changed."""
    name, epoch = status.name, status.epoch
    active = status.firing.intersection(CONDITIONS)
    changed = []
    for kind in active - present.keys():
        reason = "the policy was paused" if status.idle == "paused" else "its cause has ended"
        changed += resolve(connection, name, reason, now, kind)
    for kind in present.keys() - active:
        identity = digest([name, epoch.seed, epoch.rounds, kind, now])
        alert = Alert(identity, kind, name, epoch.number, None, f"{name}: {present[kind]}", now)
        alert = replace(alert, severity="ticket" if kind == "version_change" else severity)
        fire(connection, alert)
        changed.append(alert)
    return changed


def firing(connection: sa.Connection, policy: str | None = None) -> list[Alert]:
    query = _FIRING if policy is None else _FIRING.where(alerts.c.policy == policy)
    return [_alert(row) for row in connection.execute(query)]


def recent(connection: sa.Connection, policy: str) -> list[Alert]:
    query = sa.select(alerts).where(alerts.c.policy == policy).order_by(alerts.c.fired_at.desc())
    return [_alert(row) for row in connection.execute(query.limit(50))]


def shifts(connection: sa.Connection, policy: str) -> list[Alert]:
    """Return a policy's shift alerts, oldest first."""
    query = sa.select(alerts).filter_by(policy=policy, kind="shift")
    return list(map(_alert, connection.execute(query.order_by(*alerts.c["fired_at", "behavior"]))))


def last_of(connection: sa.Connection, incident: Incident) -> Alert | None:
    """Return an incident's latest alert. It has more than one if its policy was put back."""
    newest_first = reversed(shifts(connection, incident.policy))
    latest = (alert for alert in newest_first if alert.epoch == incident.epoch)
    return next((alert for alert in latest if _number(connection, alert) == incident.number), None)


def _number(connection: sa.Connection, alert: Alert) -> int | None:
    incident = incidents.of_alert(connection, alert)
    return incident.number if incident else None


def next_deliveries(connection: sa.Connection) -> list[Delivery]:
    """Return each route's oldest pending message, so that "resolved" never overtakes "firing"."""
    owed = []
    for row in connection.execute(_OWED).all():
        alert = _alert(row)
        if row.status == "firing":
            alert = replace(alert, resolved_at=None, reason=None)
        else:
            done = actions.recent(connection, alert.policy, alert.epoch)
            note = next((action.note for action in done if action.at == alert.resolved_at), None)
            alert = replace(incidents.with_incident(connection, alert), note=note or None)
        owed.append(Delivery(row.number, row.route, alert))
    return owed


def close_delivery(connection: sa.Connection, delivery: int, outcome: str) -> None:
    connection.execute(deliveries.update().where(deliveries.c.id == delivery), {"outcome": outcome})


def _enqueue(connection: sa.Connection, alert: Alert, routes: Iterable[str]) -> None:
    message = {"alert": alert.id, "policy": alert.policy, "status": alert.status}
    for route in routes:
        connection.execute(deliveries.insert(), {**message, "route": route, "outcome": "pending"})


def _alert(row: Any) -> Alert:
    return Alert(**{column.name: getattr(row, column.name) for column in alerts.c})
