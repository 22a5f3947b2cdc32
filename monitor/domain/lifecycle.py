"""This module follows each of a behavior's tests from its firing to its recovery.

A test that fires either begins an incident, with an alert, or joins an open one that already covers
its shift. So a broad shift pages once, although each of its groups fires in time. Either way the
test stays listed until it has recovered, and its incident stays open until then.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import Alarm, Firing, FiringKind, Gap, OpenTest
from monitor.domain.incidents import RECOVERED, Incident, by_urgency
from monitor.domain.novelty import IncidentSubject, needs_alert, refined, stands_out

_REASONS = {"worse": "it got worse", "back": "it came back", "remains": "part of it remains"}


class NewAlert(NamedTuple):
    """A `NewAlert` is an alert that a test is to raise. It begins the incident `number`."""

    number: int
    group: str | None
    kind: FiringKind
    follows: int | None


def place_firings(
    behavior: BehaviorStatus, firings: Sequence[Firing], incidents: Sequence[Incident], number: int
) -> tuple[BehaviorStatus, list[NewAlert]]:
    """Place a round's firings among the open `incidents`, and return the alerts that they raise.

    `behavior` has the round's standings, and `number` is the next that an incident gets.
    """
    standings, alerts = behavior.standings, list[NewAlert]()
    subjects = {
        incident.number: IncidentSubject(incident.group, bool(incident.acknowledged_at))
        for incident in incidents
    }
    tests = {test.group: test for test in behavior.open if test.incident in subjects}
    announced = dict(behavior.announced)
    for name in [name for name in tests if name in standings and not standings[name].shifted]:
        del tests[name]
        announced[name] = Gap(error=0.0)

    def announce(name: str | None, kind: FiringKind) -> None:
        new, old = number + len(alerts), tests[name].incident if name in tests else None
        alerts.append(NewAlert(new, name, kind, None if kind == "first" else old))
        subjects[new] = IncidentSubject(name, False)
        replaced = old if old and subjects[old].group == name else None
        for test in [test for test in tests.values() if test.incident == replaced]:
            tests[test.group] = test._replace(incident=new)
        known = tests.get(name, OpenTest(name, new, prompt_set=behavior.prompt_set))
        tests[name] = known._replace(incident=new)

    for firing in firings:
        name = None if firing.group is None else behavior.parts[firing.group].name
        gaps = dict(zip(standings, firing.gaps, strict=True))
        current = {test.incident: subjects[test.incident] for test in tests.values()}
        if firing.kind == "update":
            if (
                name in tests
                and not alerts
                and stands_out(behavior, tests[name], gaps, announced, current)
            ):
                announce(name, "first")
                announced = gaps
            elif firing is firings[-1]:
                announced = {test: refined(announced.get(test, Gap()), gaps[test]) for test in gaps}
        elif needs_alert(behavior, name, firing.kind, tests.get(name), gaps, announced, current):
            announce(name, firing.kind)
            announced = gaps
        elif name not in tests:
            since = min(test.changed_since for test in tests.values())
            tests[name] = OpenTest(name, max(current), since, behavior.prompt_set)
    for name, test in list(tests.items()):
        subject = tests.get(subjects[test.incident].group)
        orphaned = not (subject and subject.incident == test.incident)
        covering = [
            other.incident
            for other in tests.values()
            if other.group == subjects[other.incident].group and None in (name, other.group)
        ]
        # Another open incident may account for it, as later measurements will tell.
        if orphaned and covering:
            tests[name] = test._replace(incident=max(covering))
        elif orphaned and not test.untestable and standings[name].persists and not alerts:
            announce(name, "remains")
            others = [other for other in tests.values() if other.incident == test.incident]
            tests |= {other.group: other._replace(incident=number) for other in others}
    last_gaps = tuple(announced.items()) if tests else ()
    return replace(behavior, open=tuple(tests.values()), announced=last_gaps), alerts


def updated_incident(
    incident: Incident, behavior: BehaviorStatus, alerts: Sequence[NewAlert], now: float
) -> Incident:
    """Return an open incident brought up to date with its behavior's open tests."""
    tests = {test.group: test for test in behavior.open if test.incident == incident.number}
    covers = tuple(name for name in tests if name != incident.group)
    why = next((test.untestable for test in tests.values() if test.untestable), None)
    incident = replace(incident, covers=covers, untestable=why)
    if incident.group in tests:
        return incident
    for alert in alerts:
        if alert.follows == incident.number and not tests:
            reason = f"{_REASONS[alert.kind]}: see incident {alert.number}"
            return replace(incident, recovered_at=None, ended_at=now, reason=reason)
    incident = replace(incident, recovered_at=incident.recovered_at or now)
    return incident if tests else replace(incident, ended_at=now, reason=RECOVERED)


def with_incidents(behavior: BehaviorStatus, incidents: Sequence[Incident]) -> BehaviorStatus:
    """Return the behavior with its alarm at the worst of its open incidents, if it has any."""
    of_behavior = (incident for incident in incidents if incident.behavior == behavior.name)
    active = {incident.number: incident for incident in of_behavior if not incident.ended_at}
    if not active:
        return replace(behavior, open=(), alarm=None, acknowledged=False)
    worst = min(active.values(), key=by_urgency)
    evidence = behavior.evidence
    if not evidence.shifted:  # The group that fired has been removed.
        evidence = replace(evidence, detected_at=max(evidence.pairs, 1), cleared=False)
    return replace(
        behavior,
        evidence=evidence,
        open=tuple(test for test in behavior.open if test.incident in active),
        alarm=Alarm(worst.group, worst.start, worst.alert),
        acknowledged=all(incident.acknowledged_at for incident in active.values()),
    )


def with_open_tests(behavior: BehaviorStatus, incidents: Sequence[Incident]) -> BehaviorStatus:
    """Return a behavior of storage format 0005 or older with the open tests that it lacks."""
    ordered = [incident for incident in incidents if incident.behavior == behavior.name]
    ordered.sort(key=lambda incident: incident.number)
    if behavior.open or not ordered:
        return behavior
    tests = []
    for name, standing in behavior.standings.items():
        if standing.shifted and not standing.cleared:
            owner = next((incident for incident in ordered if incident.group == name), ordered[-1])
            tests.append(OpenTest(name, owner.number, changed_since(owner)))
    return replace(behavior, open=tuple(tests))


def changed_since(incident: Incident) -> float:
    """Return the time from which replies may be the changed model's. The onset is only an estimate,
    so the model may have changed as long again before it."""
    return min(2 * incident.began_at - incident.fired_at, incident.earliest_at)
