"""The life of each of a behavior's tests, as its incidents tell it.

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
from monitor.domain.novelty import Lead, is_news, refined, stands_out

_REPLACED = {"worse": "it got worse", "back": "it came back"}


class News(NamedTuple):
    """A test is to raise an alert, which begins the incident with that `number`."""

    number: int
    group: str | None
    kind: FiringKind
    follows: int | None


def advance(
    behavior: BehaviorStatus, firings: Sequence[Firing], incidents: Sequence[Incident], number: int
) -> tuple[BehaviorStatus, list[News]]:
    """Place a round's firings among the open `incidents`, and return the alerts that they raise.

    `behavior` has the round's standings, and `number` is the next that an incident gets.
    """
    standings, news = behavior.standings, list[News]()
    leads = {i.number: Lead(i.group, bool(i.acknowledged_at)) for i in incidents}
    tests = {test.group: test for test in behavior.open if test.incident in leads}
    announced = dict(behavior.announced)
    for name in [name for name in tests if name in standings and not standings[name].shifted]:
        del tests[name]
        announced[name] = Gap(error=0.0)

    def announce(name: str | None, kind: FiringKind) -> None:
        new, old = number + len(news), tests[name].incident if name in tests else None
        news.append(News(new, name, kind, None if kind == "first" else old))
        leads[new] = Lead(name, False)
        replaced = old if old and leads[old].group == name else None
        for test in [test for test in tests.values() if test.incident == replaced]:
            tests[test.group] = test._replace(incident=new)
        known = tests.get(name, OpenTest(name, new, prompt_set=behavior.prompt_set))
        tests[name] = known._replace(incident=new)

    for firing in firings:
        name = None if firing.group is None else behavior.parts[firing.group].name
        gaps = dict(zip(standings, firing.gaps, strict=True))
        current = {test.incident: leads[test.incident] for test in tests.values()}
        if firing.kind == "look":
            if (
                name in tests
                and not news
                and stands_out(behavior, tests[name], gaps, announced, current)
            ):
                announce(name, "first")
                announced = gaps
            elif firing is firings[-1]:
                announced = {test: refined(announced.get(test, Gap()), gaps[test]) for test in gaps}
        elif is_news(behavior, name, firing.kind, tests.get(name), gaps, announced, current):
            announce(name, firing.kind)
            announced = gaps
        elif name not in tests:
            since = min(test.changed_since for test in tests.values())
            tests[name] = OpenTest(name, max(current), since, behavior.prompt_set)
    for name, test in list(tests.items()):
        lead = tests.get(leads[test.incident].group)
        alone = not (lead and lead.incident == test.incident)
        homes = [
            other.incident
            for other in tests.values()
            if other.group == leads[other.incident].group and None in (name, other.group)
        ]
        if alone and homes:  # another open incident may account for it, which the looks will tell
            tests[name] = test._replace(incident=max(homes))
        elif alone and not test.untestable and standings[name].persists and not news:
            announce(name, "remains")
            others = [other for other in tests.values() if other.incident == test.incident]
            tests |= {other.group: other._replace(incident=number) for other in others}
    told = tuple(announced.items()) if tests else ()
    return replace(behavior, open=tuple(tests.values()), announced=told), news


def told(
    incident: Incident, behavior: BehaviorStatus, news: Sequence[News], now: float
) -> Incident:
    """Return an open incident as it stands with its behavior's open tests."""
    tests = {test.group: test for test in behavior.open if test.incident == incident.number}
    covers = tuple(name for name in tests if name != incident.group)
    why = next((test.untestable for test in tests.values() if test.untestable), None)
    incident = replace(incident, covers=covers, untestable=why)
    if incident.group in tests:
        return incident
    for new in news:
        if new.follows == incident.number and not tests:
            reason = f"{_REPLACED.get(new.kind, 'part of it remains')}: see incident {new.number}"
            return replace(incident, recovered_at=None, ended_at=now, reason=reason)
    incident = replace(incident, recovered_at=incident.recovered_at or now)
    return incident if tests else replace(incident, ended_at=now, reason=RECOVERED)


def led(behavior: BehaviorStatus, incidents: Sequence[Incident]) -> BehaviorStatus:
    """Return a behavior with what follows from its policy's open incidents. Its alarm is at the
    worst of them."""
    mine = {i.number: i for i in incidents if i.behavior == behavior.name and not i.ended_at}
    if not mine:
        return replace(behavior, open=(), alarm=None, acknowledged=False)
    lead = min(mine.values(), key=by_urgency)
    evidence = behavior.evidence
    if not evidence.shifted:  # the group that fired has been removed
        evidence = replace(evidence, detected_at=max(evidence.pairs, 1), cleared=False)
    return replace(
        behavior,
        evidence=evidence,
        open=tuple(test for test in behavior.open if test.incident in mine),
        alarm=Alarm(lead.group, lead.start, lead.alert),
        acknowledged=all(incident.acknowledged_at for incident in mine.values()),
    )


def adopted(behavior: BehaviorStatus, incidents: Sequence[Incident]) -> BehaviorStatus:
    """Return a behavior of storage format 0005 or older with its open tests, which that lacks."""
    mine = sorted((i for i in incidents if i.behavior == behavior.name), key=lambda i: i.number)
    if behavior.open or not mine:
        return behavior
    tests = []
    for name, standing in behavior.standings.items():
        if standing.shifted and not standing.cleared:
            home = next((incident for incident in mine if incident.group == name), mine[-1])
            tests.append(OpenTest(name, home.number, changed_since(home)))
    return replace(behavior, open=tuple(tests))


def changed_since(incident: Incident) -> float:
    """Return the time from which replies may be the changed model's. The onset is only an estimate,
    so the model may have changed as long again before it."""
    return min(2 * incident.began_at - incident.fired_at, incident.earliest_at)
