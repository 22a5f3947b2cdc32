"""Between the bet and the conclusion, a round may read incidents from the store. It adds its pairs
to the open ones, and begins one for each new shift. A quiet round skips this stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from monitor.domain import lifecycle, mix
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.episodes import MAX_SHOWN, is_episode, tool_uses
from monitor.domain.groups import Alarm
from monitor.domain.lifecycle import NewAlert
from monitor.rounds.records import Plan
from monitor.store import evidence, incidents
from monitor.store.conclusion import RoundBets
from monitor.store.database import Database
from monitor.store.incidents import IncidentRecord
from monitor.store.views import StoredPair

_EPISODES = 200


class Shift(NamedTuple):
    """A `Shift` has what a new alert needs. Of its pairs, only the `examples` have replies.

    `since` has the pairs since the incident's onset, and `since_test_onset` those since the onset
    that the test itself estimated.
    """

    behavior: BehaviorStatus
    since_test_onset: Sequence[StoredPair]
    before: Sequence[StoredPair]
    since: Sequence[StoredPair]
    examples: Sequence[StoredPair]
    record: IncidentRecord


class Recalled(NamedTuple):
    """`refined` has the open incidents that changed. `changed_behaviors` has each behavior by name,
    with its open tests as they now stand."""

    shifts: Sequence[Shift] = ()
    refined: Sequence[IncidentRecord] = ()
    changed_behaviors: Mapping[str, BehaviorStatus] = {}


def needs_recall(plan: Plan, bets: RoundBets) -> bool:
    fired = any(findings.fired for findings in bets.findings.values())
    return fired or bool(bets.pairs and plan.status.incidents)


def recall(database: Database, plan: Plan, bets: RoundBets, now: float) -> Recalled:
    """Read the incidents anew, since a person may have acknowledged one during the round."""
    from monitor.store import incident_records  # It loads SciPy, which would slow every command.

    name, epoch = plan.status.name, plan.status.epoch
    new_pairs = [
        StoredPair(position, epoch.rounds + 1, pair.at or now, pair, epoch.number)
        for position, pair in enumerate(bets.pairs, epoch.pairs + 1)
    ]
    shifts, refined, after = list[Shift](), list[IncidentRecord](), {}
    with database.read() as connection:
        next_number = incidents.count(connection, name) + 1
        stored = [
            incidents.read_record(connection, name, incident.number)
            for incident in plan.status.incidents
        ]
        for behavior in map(bets.advance, epoch.behaviors):
            records = [record for record in stored if record.incident.behavior == behavior.name]
            records = [record for record in records if not record.incident.ended_at]
            known = [record.incident for record in records]
            fired = findings.fired if (findings := bets.findings.get(behavior.name)) else ()
            number = next_number + len(shifts)
            behavior, alerts = lifecycle.place_firings(behavior, fired, known, number)
            for alert in alerts:
                shifts.append(_new_shift(connection, plan, behavior, alert, new_pairs, now))
                since = lifecycle.changed_since(shifts[-1].record.incident)
                dated = (
                    test._replace(changed_since=test.changed_since or since)
                    for test in behavior.open
                )
                behavior = replace(behavior, open=tuple(dated))
            for old in records:
                incident = lifecycle.updated_incident(old.incident, behavior, alerts, now)
                record = replace(old, incident=incident)
                if not incident.settled:
                    record = incident_records.refined(record, behavior, new_pairs)
                if record.incident != old.incident or record.scores is not old.scores:
                    refined.append(record)
            after[behavior.name] = behavior
    return Recalled(shifts, refined, after)


def _new_shift(
    connection: sa.Connection,
    plan: Plan,
    behavior: BehaviorStatus,
    alert: NewAlert,
    new_pairs: Sequence[StoredPair],
    now: float,
) -> Shift:
    from monitor.store import incident_records

    name, epoch = plan.status.name, plan.status.epoch
    behavior = replace(behavior, alarm=Alarm(alert.group, 0, 0), acknowledged=False)
    focused = behavior.for_alarm()
    before, since = evidence.find(connection, name, epoch, focused, new_pairs)
    record = incident_records.opened(name, alert, epoch, focused, before, since, now)
    incident = lifecycle.updated_incident(record.incident, behavior, (), now)
    record = replace(record, incident=incident)
    examples = evidence.examples(connection, name, record.incident.examples, new_pairs)
    rows, start = [*before, *since], (epoch.number, record.incident.start)
    onset = sum(row.place <= start for row in rows)
    context = evidence.context(focused, rows[:onset])
    if any(is_episode(outcome) for row in new_pairs for outcome in row.pair.outcomes):
        old, new = (
            [row.pair for row in evidence.with_replies(connection, name, part[-_EPISODES:])]
            for part in (context if behavior.history else rows[onset:], rows[onset:])
        )
        uses = tool_uses(
            (pair.outcomes[pair.alone] for pair in old), (pair.candidate for pair in new)
        )
        record = replace(
            record, incident=replace(incident, tools=tuple(uses[:MAX_SHOWN]), tool_pairs=len(new))
        )
    if (traffic := plan.status.traffic) and traffic.lag:
        pairs = [row.pair for row in rows[onset:] if behavior.unit == "pairs"]
        tallies = mix.with_pairs({}, behavior.name, pairs) if traffic.mode == "canary" else None
        record = replace(
            record, incident=replace(record.incident, lag=traffic.lag, tallies=tallies)
        )
    return Shift(behavior, since, context, rows[onset:], examples, record)
