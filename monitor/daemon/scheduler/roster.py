"""Bringing the store in line with the policies that are to run: all of it, or none."""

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
    """By policy.

    Attributes:
        reasons: Why a new epoch began, where one did.
        notifiers: Of the policies that were registered.
        removed: The routes that can still be reached, of removed policies that owe a message.
    """

    reasons: Mapping[str, str]
    notifiers: Mapping[str, Mapping[str, Notifier]]
    removed: Mapping[str, Mapping[str, Notifier]]


def enrol(
    database: Database, every: Sequence[LoadedPolicy], changed: Sequence[LoadedPolicy]
) -> Enrolment:
    """Register the `changed` policies, and retire all that are not among `every`: also those that
    were removed while no daemon ran."""
    notifiers = {loaded.name: receivers.notifiers(loaded) for loaded in changed}
    prepared = [(loaded, registration.registration(loaded)) for loaded in changed]
    policies, now = {loaded.name: loaded.policy for loaded in every}, time.time()
    with database.write() as connection:
        if any(loaded.fleet_alpha for loaded in every):
            fleet.open_sequence(connection, len(every))
        reasons = {e.name: registration.enrol(connection, e, ready, now) for e, ready in prepared}
        gone = set(views.names(connection)) - policies.keys()
        for status in views.statuses(connection, gone):
            if status.idle != "removed":
                epochs.retire(connection, status, now)
        removed = {
            name: receivers.reopen(
                name, epochs.receivers(connection, name) or {}, policies.values()
            )
            for name in (s.name for s in views.statuses(connection, gone) if s.pending_deliveries)
        }
    return Enrolment({name: why for name, why in reasons.items() if why}, notifiers, removed)


def set_behind(database: Database, policies: Sequence[LoadedPolicy], behind: bool) -> None:
    """The alert is about the daemon. So of policies with the same routes, only one carries it."""
    carriers = {(repr(e.policy.alerts), e.policy.health.severity): e for e in reversed(policies)}
    with database.write() as connection:
        now = time.time()
        for name in {alert.policy for alert in outbox.firing(connection) if alert.kind == "behind"}:
            outbox.resolve(connection, name, "its cause has ended", now, "behind")
        for carrier in carriers.values() if behind else ():
            epoch = views.status(connection, carrier.name).epoch.number
            alert = Alert(secrets.token_hex(16), "behind", carrier.name, epoch, None, BEHIND, now)
            outbox.fire(connection, replace(alert, severity=carrier.policy.health.severity))
