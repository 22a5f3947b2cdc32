"""Incidents for the shift alerts of a state that was written before there were any."""

from dataclasses import replace
from itertools import groupby

import sqlalchemy as sa

from monitor.domain.alerts import Alert
from monitor.domain.groups import Alarm
from monitor.domain.lives import News
from monitor.domain.messages import SIDES
from monitor.domain.status import BehaviorStatus, Epoch
from monitor.domain.versions import Versions
from monitor.store import evidence, incident_records, incidents, outbox, views
from monitor.store.epochs import REMOVED
from monitor.store.schema import rounds


def add_incidents(connection: sa.Connection) -> None:
    """Make an incident of each shift alert in a state from before format 0004."""
    for policy in views.names(connection):
        epochs, known = views.all_epochs(connection, policy), set()
        for alert in outbox.shifts(connection, policy):
            test = alert.epoch, alert.behavior, alert.evidence.get("group")
            if test not in known:  # An alert fires again if its policy is put back.
                known.add(test)
                _add_incident(connection, len(known), alert, epochs)


def _add_incident(
    connection: sa.Connection, number: int, alert: Alert, epochs: list[Epoch]
) -> None:
    policy, epoch = alert.policy, epochs[alert.epoch - 1]
    unfocused = next(behavior for behavior in epoch.behaviors if behavior.name == alert.behavior)
    behavior = _focused(connection, alert, unfocused)
    before, since = evidence.find(connection, policy, epoch, behavior)
    record = incident_records.opened(
        policy,
        News(number, behavior.group, "first", None),
        epoch,
        behavior,
        before,
        since,
        alert.fired_at,
    )
    incident = record.incident
    within = range(incident.alert, min(incident.alert + evidence.MAX_PAIRS, epoch.pairs))
    later = evidence.newest(connection, policy, epoch.number, behavior, within, len(within))
    record = incident_records.refined(record, unfocused, later)
    recovered = later[-1].at if later and unfocused.standing_of(incident.group).cleared else None
    versions = Versions()
    read = evidence.with_replies(connection, policy, [*before[-evidence.CONTEXT_PAIRS :], *since])
    for at, rows in groupby(read, lambda row: row.at):
        outcomes = [row.pair.outcomes for row in rows]
        for index, side in enumerate(SIDES):
            versions = versions.after(side, (sides[index] for sides in outcomes), at)
    incident = replace(
        record.incident.beside(versions),
        acknowledged_at=alert.resolved_at if alert.reason == "acknowledged" else None,
        recovered_at=recovered,
        ended_at=epoch.ended_at,
        reason=epochs[epoch.number].start_reason if epoch.ended_at else None,
    )
    if alert.reason == REMOVED and views.status(connection, policy).idle == "removed":
        incident = replace(
            incident,
            ended_at=incident.ended_at or alert.resolved_at,
            reason=incident.reason or REMOVED,
        )
    if incident.reason == "recovered":
        incident = replace(incident, recovered_at=incident.ended_at)
    incidents.save(connection, replace(record, incident=incident))


def _focused(connection: sa.Connection, alert: Alert, behavior: BehaviorStatus) -> BehaviorStatus:
    """Focus a behavior on this alert's test. An epoch has only the latest alert's place."""
    group = alert.evidence.get("group")
    if behavior.group == group:
        return behavior.focused()
    query = sa.select(sa.func.max(rounds.c.pairs)).filter_by(policy=alert.policy, epoch=alert.epoch)
    end = connection.scalar(query.where(rounds.c.finished_at <= alert.fired_at)) or 0
    focused = replace(behavior, alarm=Alarm(group, 0, end)).focused()
    count = alert.evidence["pairs"] - (alert.evidence["onset"] or 0)
    since = evidence.newest(connection, alert.policy, alert.epoch, focused, range(end), count)
    return replace(focused, alarm=Alarm(group, since[0].position - 1 if since else end, end))
