"""This module brings the store in line with the policies that are to run, in one transaction."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from monitor.alerts.base import Notifier
from monitor.domain.alerts import Alert
from monitor.policy import receivers
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import registration
from monitor.store import epochs, fleet, outbox, views
from monitor.store.database import Database

BEHIND = (
    "shiftwatch is behind: it has more rounds than it can run, and skips some of each policy's. "
    "Shifts take longer to find."
)


@dataclass(frozen=True)
class Enrolment:
    """An enrolment has, by policy, the `reasons` for new epochs and the `notifiers`. `removed` has
    the reachable notifiers of removed policies that still have alerts to deliver."""

    reasons: Mapping[str, str]
    notifiers: Mapping[str, Mapping[str, Notifier]]
    removed: Mapping[str, Mapping[str, Notifier]]


def enrol(
    database: Database,
    wanted: Sequence[LoadedPolicy],
    changed: Sequence[LoadedPolicy],
    *,
    retire: bool = True,
) -> Enrolment:
    """Register the `changed` policies, and `retire` every stored policy that is not `wanted`."""
    notifiers = {loaded.name: receivers.notifiers(loaded) for loaded in changed}
    prepared = [(loaded, registration.prepare(loaded)) for loaded in changed]
    policies, now = {loaded.name: loaded.policy for loaded in wanted}, time.time()
    with database.write() as connection:
        if any(loaded.fleet_alpha for loaded in wanted):
            fleet.open_sequence(connection, len(wanted))
        reasons = {
            loaded.name: registration.enrol(connection, loaded, ready, now)
            for loaded, ready in prepared
        }
        gone = set(views.names(connection)) - policies.keys() if retire else set()
        for status in views.statuses(connection, gone):
            if status.idle != "removed":
                epochs.retire(connection, status, now)
        removed = {}
        for status in views.statuses(connection, gone):
            if status.pending_deliveries:
                routes = epochs.receivers(connection, status.name) or {}
                removed[status.name] = receivers.reopen(status.name, routes, policies.values())
    return Enrolment({name: why for name, why in reasons.items() if why}, notifiers, removed)


def set_behind(database: Database, policies: Sequence[LoadedPolicy], behind: bool) -> None:
    """Raise or end the alert that the daemon is behind. Policies with equal routes share one."""
    carriers = {}
    for loaded in reversed(policies):
        carriers[repr(loaded.policy.alerts), loaded.policy.health.severity] = loaded
    with database.write() as connection:
        now = time.time()
        for name in {alert.policy for alert in outbox.firing(connection) if alert.kind == "behind"}:
            outbox.resolve(connection, name, "its cause has ended", now, "behind")
        for carrier in carriers.values() if behind else ():
            epoch = views.status(connection, carrier.name).epoch.number
            alert = Alert(secrets.token_hex(16), "behind", carrier.name, epoch, None, BEHIND, now)
            outbox.fire(connection, replace(alert, severity=carrier.policy.health.severity))
