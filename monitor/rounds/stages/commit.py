"""This stage stores a round's conclusion, with its alerts, in one transaction."""

from dataclasses import replace

from monitor.config.policy import Health
from monitor.rounds.health import conditions, vitals
from monitor.rounds.sources.base import Source
from monitor.store import rounds, views
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database


def commit(
    database: Database,
    source: Source,
    health: Health,
    conclusion: Conclusion,
    overdue_at: float | None = None,
) -> Conclusion | None:
    """Return the conclusion with any health alerts added, or None if the round came too late.

    Health is judged within the transaction, since a pause may have come during the round. The
    policy will lack data if no further round has been committed by `overdue_at`.
    """
    with database.write(source.name) as connection:
        if not rounds.commit(connection, conclusion):
            return None
        status = views.status(connection, source.name)
        status = vitals.after_round(status, conclusion, source, health, overdue_at)
        if (untested := source.untested(connection)) is not None:
            status = replace(status, vitals=replace(status.vitals, untested=untested))
        raised = conditions.update(connection, source, health, status, conclusion.finished_at)
    return replace(conclusion, alerts=[*conclusion.alerts, *raised])
