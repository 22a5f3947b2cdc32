"""What a round reads of the store after its bets: the open incidents, which its pairs add to, and
the evidence for new ones. A quiet round reads nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from monitor.domain import lives
from monitor.domain.groups import Alarm
from monitor.domain.lives import News
from monitor.domain.status import BehaviorStatus
from monitor.rounds.records import Plan
from monitor.store import evidence, incidents
from monitor.store.conclusion import RoundBets
from monitor.store.database import Database
from monitor.store.incidents import IncidentRecord
from monitor.store.views import StoredPair


class Shift(NamedTuple):
    """A test that is to raise an alert. Of its pairs, only the `examples` have replies.

    `lucky` are those since the test's own onset, and `since` those since the incident's.
    """

    behavior: BehaviorStatus
    lucky: Sequence[StoredPair]
    before: Sequence[StoredPair]
    since: Sequence[StoredPair]
    examples: Sequence[StoredPair]
    dossier: IncidentRecord


class Recalled(NamedTuple):
    """`lives` has the behaviors whose open tests may have changed, by name."""

    shifts: Sequence[Shift] = ()
    refined: Sequence[IncidentRecord] = ()
    lives: Mapping[str, BehaviorStatus] = {}


def is_due(plan: Plan, bets: RoundBets) -> bool:
    fired = any(findings.fired for findings in bets.findings.values())
    return fired or bool(bets.pairs and plan.status.incidents)


def recall(database: Database, plan: Plan, bets: RoundBets, now: float) -> Recalled:
    """The incidents are read anew, since a person may have acknowledged one during the round."""
    from monitor.store import incident_records

    name, epoch = plan.status.name, plan.status.epoch
    fresh = [
        StoredPair(position, epoch.rounds + 1, pair.at or now, pair, epoch.number)
        for position, pair in enumerate(bets.pairs, epoch.pairs + 1)
    ]
    shifts, refined, after = list[Shift](), list[IncidentRecord](), {}
    with database.read() as connection:
        first = incidents.count(connection, name) + 1
        stored = [incidents.dossier(connection, name, i.number) for i in plan.status.incidents]
        for behavior in map(bets.advance, epoch.behaviors):
            mine = [d for d in stored if d.incident.behavior == behavior.name]
            mine = [dossier for dossier in mine if not dossier.incident.ended_at]
            findings, known = bets.findings.get(behavior.name), [d.incident for d in mine]
            fired = findings.fired if findings else ()
            behavior, news = lives.advance(behavior, fired, known, first + len(shifts))
            for new in news:
                shifts.append(_shift(connection, plan, behavior, new, fresh, now))
                since = lives.changed_since(shifts[-1].dossier.incident)
                dated = (t._replace(changed_since=t.changed_since or since) for t in behavior.open)
                behavior = replace(behavior, open=tuple(dated))
            for old in mine:
                dossier = replace(old, incident=lives.told(old.incident, behavior, news, now))
                if not dossier.incident.settled:
                    dossier = incident_records.refined(dossier, behavior, fresh)
                if dossier.incident != old.incident or dossier.scores is not old.scores:
                    refined.append(dossier)
            after[behavior.name] = behavior
    return Recalled(shifts, refined, after)


def _shift(
    connection: sa.Connection,
    plan: Plan,
    behavior: BehaviorStatus,
    news: News,
    fresh: Sequence[StoredPair],
    now: float,
) -> Shift:
    from monitor.store import incident_records

    name, epoch = plan.status.name, plan.status.epoch
    behavior = replace(behavior, alarm=Alarm(news.group, 0, 0), acknowledged=False)
    focused = behavior.focused()
    before, since = evidence.find(connection, name, epoch, focused, fresh)
    dossier = incident_records.opened(name, news, epoch, focused, before, since, now)
    dossier = replace(dossier, incident=lives.told(dossier.incident, behavior, (), now))
    examples = evidence.examples(connection, name, dossier.incident.examples, fresh)
    rows, start = [*before, *since], (epoch.number, dossier.incident.start)
    onset = sum(row.place <= start for row in rows)
    context = evidence.context(focused, rows[:onset])
    return Shift(behavior, since, context, rows[onset:], examples, dossier)
