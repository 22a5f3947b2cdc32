"""This module opens what older releases stored. A storage format is the number of a migration.

`policy/legacy.py` has what needs a loaded policy, such as the old hashes. These short fallbacks
stay where their data is read:

- Format 0001: `from_bytes` and `WitnessTest.restore` in `betting/`, `evidence._onset_and_alert` and
  `incidents.of_alert` here, and `BehaviorStatus.standing_of`.
- Up to format 0005: `BehaviorTests._catch_up` and `PairedGroups.restore` in `betting/`;
  `queue.read`, `queue.counts`, `row_ids.recognize`, `baselines.without_family` and `join_family`
  here; and in `domain/`, `lifecycle.with_open_tests` and the `from_stored` methods.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

import sqlalchemy as sa

from monitor.domain.alerts import Alert
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import Alarm
from monitor.domain.lifecycle import NewAlert
from monitor.domain.messages import SIDES
from monitor.domain.status import Epoch
from monitor.domain.versions import Versions
from monitor.store import bank, evidence, incidents, outbox, views
from monitor.store.incidents import REMOVED
from monitor.store.schema import policies, rounds

Hashes = Mapping[str, Collection[str]]


def former_hashes(connection: sa.Connection, policy: str, of_0001: Hashes, of_0005: str) -> Hashes:
    """Return, by part, the old hashes that an unchanged policy's epoch may hold. Format 0005
    differs only in the hash of the behaviors."""
    return of_0001 if _in_format_0001(connection, policy) else {"behaviors": {of_0005}}


def rename_banks(connection: sa.Connection, policy: str, renamed: Mapping[str, str]) -> None:
    """Move banked replies from their names in format 0001 to their present ones."""
    if _in_format_0001(connection, policy):
        for source, target in renamed.items():
            bank.move(connection, source, target)


def _in_format_0001(connection: sa.Connection, policy: str) -> bool:
    """Return whether no later release, which would store receivers, has registered the policy."""
    return connection.scalar(sa.select(policies.c.receivers).filter_by(name=policy)) is None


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
    from monitor.store import incident_records  # It loads SciPy, which would slow every command.

    policy, epoch = alert.policy, epochs[alert.epoch - 1]
    unfocused = next(behavior for behavior in epoch.behaviors if behavior.name == alert.behavior)
    behavior = _focused(connection, alert, unfocused)
    before, since = evidence.find(connection, policy, epoch, behavior)
    new = NewAlert(number, behavior.group, "first", None)
    record = incident_records.opened(policy, new, epoch, behavior, before, since, alert.fired_at)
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
        record.incident.with_version(versions),
        acknowledged_at=alert.resolved_at if alert.reason == "acknowledged" else None,
        recovered_at=recovered,
        ended_at=epoch.ended_at,
        reason=epochs[epoch.number].start_reason if epoch.ended_at else None,
    )
    if alert.reason == REMOVED and views.status(connection, policy).idle == "removed":
        ended_at, reason = incident.ended_at or alert.resolved_at, incident.reason or REMOVED
        incident = replace(incident, ended_at=ended_at, reason=reason)
    if incident.reason == "recovered":
        incident = replace(incident, recovered_at=incident.ended_at)
    incidents.save(connection, replace(record, incident=incident))


def _focused(connection: sa.Connection, alert: Alert, behavior: BehaviorStatus) -> BehaviorStatus:
    """Return the behavior with this alert's alarm. An epoch stores only its latest alarm."""
    group = alert.evidence.get("group")
    if behavior.group == group:
        return behavior.for_alarm()
    query = sa.select(sa.func.max(rounds.c.pairs)).filter_by(policy=alert.policy, epoch=alert.epoch)
    end = connection.scalar(query.where(rounds.c.finished_at <= alert.fired_at)) or 0
    focused = replace(behavior, alarm=Alarm(group, 0, end)).for_alarm()
    count = alert.evidence["pairs"] - (alert.evidence["onset"] or 0)
    since = evidence.newest(connection, alert.policy, alert.epoch, focused, range(end), count)
    return replace(focused, alarm=Alarm(group, since[0].position - 1 if since else end, end))
