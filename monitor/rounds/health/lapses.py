"""A lapse is a round that came due and was never committed. The daemon's watchdog finds them."""

import time
from dataclasses import replace

from monitor.domain.alerts import Alert
from monitor.domain.status import Fault, without_detail
from monitor.domain.text import printable
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.health import conditions
from monitor.rounds.sources import source_of
from monitor.store import epochs, outbox, views
from monitor.store.database import Database


def record_lapse(
    database: Database, loaded: LoadedPolicy, count: int, cause: str, sent: Alert | None
) -> None:
    """Store `count` lapses, and the alert that was `sent` while the store was unusable, if any."""
    shown = cause if loaded.policy.privacy.may_quote else without_detail(cause)
    with database.write(loaded.name) as connection:
        if sent:
            outbox.fire(connection, sent)
        status = views.status(connection, loaded.name)
        if status.idle == "removed":
            outbox.resolve(connection, status.name, epochs.REMOVED, time.time())
            return
        wasted, empty = status.vitals.wasted_rounds + 1, status.empty_rounds + count
        vitals = replace(status.vitals, fault=Fault(tuple(loaded.live)), wasted_rounds=wasted)
        status = replace(
            status, vitals=vitals, empty_rounds=empty, last_error=printable(shown or "")
        )
        conditions.update(connection, source_of(loaded), loaded.policy.health, status, time.time())
