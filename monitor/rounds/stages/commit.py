"""A round's last stage, and the note of rounds that never reached it."""

import time
from dataclasses import replace

import sqlalchemy as sa

from monitor.domain import shortages
from monitor.domain.alerts import Alert
from monitor.domain.status import PolicyStatus, without_detail
from monitor.domain.text import printable
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.health import conditions, vitals
from monitor.rounds.sources import source_of
from monitor.store import epochs, outbox, rounds, views
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database


def commit(
    database: Database, loaded: LoadedPolicy, conclusion: Conclusion, scheduled: bool
) -> Conclusion | None:
    """Health is judged within the transaction, since a pause or a lapse may have come meanwhile.
    Its alerts are added to those of the conclusion."""
    now = conclusion.finished_at
    overdue_at = now + loaded.policy.patience(now) if scheduled else None
    with database.write(loaded.name) as connection:
        if not rounds.commit(connection, conclusion):
            return None
        status = views.status(connection, loaded.name)
        status = vitals.after_round(status, conclusion, loaded, overdue_at)
        if (untested := source_of(loaded).untested(connection)) is not None:
            status = replace(status, vitals=replace(status.vitals, untested=untested))
        raised = _update_health(connection, loaded, status, now)
    return replace(conclusion, alerts=[*conclusion.alerts, *raised])


def record_lapse(
    database: Database, loaded: LoadedPolicy, count: int, cause: str, told: Alert | None
) -> None:
    """Note that `count` rounds came due and were not committed. `told` is an alert about that
    which has gone out past the store."""
    shown = cause if loaded.policy.privacy.open else without_detail(cause)
    with database.write(loaded.name) as connection:
        if told:
            outbox.fire(connection, told)
        status = views.status(connection, loaded.name)
        if status.idle == "removed":
            outbox.resolve(connection, status.name, epochs.REMOVED, time.time())
        else:
            status = vitals.after_lapse(status, loaded, count, printable(shown or ""))
            _update_health(connection, loaded, status, time.time())


def _update_health(
    connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus, now: float
) -> list[Alert]:
    rounds.save_vitals(connection, status)
    found = conditions.evaluate(connection, loaded, replace(status, last_error=status.cause(now)))
    if "no_data" in status.firing and "no_data" in found and loaded.policy.mode:
        _retell(connection, status.name, f"{status.name}: {found['no_data']}")
    return outbox.set_conditions(connection, status, found, loaded.policy.health.severity, now)


def _retell(connection: sa.Connection, policy: str, summary: str) -> None:
    """A policy often lacks traffic at first, and only then gets rows that are at fault."""
    for alert in (alert for alert in outbox.firing(connection, policy) if alert.kind == "no_data"):
        news = shortages.is_news(alert.summary, summary)
        if news or shortages.names_no_fault(alert.summary):
            outbox.retell(connection, alert, summary, send=news)
