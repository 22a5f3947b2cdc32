"""The life of each of a behavior's tests, as its incidents tell it.

A test that fires either begins an incident, with an alert, or joins an open one that already covers
its shift. So a broad shift pages once, although each of its groups fires in time. Either way the
test stays listed until it has recovered, and its incident stays open until then.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import LATER, Alarm, Firing, FiringKind, Gap, OpenTest
from monitor.domain.incidents import RECOVERED, Incident

_SURE, _POSSIBLE = 2.0, 2.5
"""In standard errors: what a new gap has at the least, and how far off an earlier one may be."""
_REPLACED = {"worse": "it got worse", "back": "it came back"}


class News(NamedTuple):
    """A test is to raise an alert, which begins the incident with that `number`."""

    number: int
    group: str | None
    kind: FiringKind
    follows: int | None


class _Lead(NamedTuple):
    """The test that an open incident is about."""

    group: str | None
    acknowledged: bool


def advance(
    behavior: BehaviorStatus, firings: Sequence[Firing], incidents: Sequence[Incident], number: int
) -> tuple[BehaviorStatus, list[News]]:
    """Place a round's firings among the open `incidents`, and return the alerts that they raise.

    `behavior` has the round's standings, and `number` is the next that an incident gets.
    """
    standings, news = behavior.standings, list[News]()
    leads = {i.number: _Lead(i.group, bool(i.acknowledged_at)) for i in incidents}
    tests = {test.group: test for test in behavior.open if test.incident in leads}
    announced = dict(behavior.announced)
    for name in [name for name in tests if name in standings and not standings[name].shifted]:
        del tests[name]
        announced[name] = Gap(error=0.0)

    def announce(name: str | None, kind: FiringKind) -> None:
        new, old = number + len(news), tests[name].incident if name in tests else None
        news.append(News(new, name, kind, None if kind == "first" else old))
        leads[new] = _Lead(name, False)
        replaced = old if old and leads[old].group == name else None
        for test in [test for test in tests.values() if test.incident == replaced]:
            tests[test.group] = test._replace(incident=new)
        known = tests.get(name, OpenTest(name, new, prompt_set=behavior.prompt_set))
        tests[name] = known._replace(incident=new)

    for firing in firings:
        name = None if firing.group is None else behavior.parts[firing.group].name
        gaps = dict(zip(standings, firing.gaps, strict=True))
        current = {test.incident: leads[test.incident] for test in tests.values()}
        if _is_news(behavior, name, firing.kind, tests.get(name), gaps, announced, current):
            announce(name, firing.kind)
            announced = gaps
        elif name not in tests:
            since = min(test.changed_since for test in tests.values())
            tests[name] = OpenTest(name, max(current), since, behavior.prompt_set)
    for name, test in list(tests.items()):
        lead = tests.get(leads[test.incident].group)
        alone = not (lead and lead.incident == test.incident)
        if alone and not test.untestable and standings[name].persists and not news:
            announce(name, "remains")
            others = [other for other in tests.values() if other.incident == test.incident]
            tests |= {other.group: other._replace(incident=number) for other in others}
    told = tuple(announced.items()) if tests else ()
    return replace(behavior, open=tuple(tests.values()), announced=told), news


def _is_news(
    behavior: BehaviorStatus,
    name: str | None,
    kind: FiringKind,
    test: OpenTest | None,
    gaps: Mapping[str | None, Gap],
    announced: Mapping[str | None, Gap],
    leads: Mapping[int, _Lead],
) -> bool:
    """Return whether a test has found what no open incident tells of.

    Its gap is held against the one that the open incidents would explain. That is the gap of the
    tests around it, as far as its own pairs at the latest alert allow.
    """
    if not leads:
        return True
    lead, first = leads[test.incident] if test else None, kind == "first"
    if test and lead and name in (None, lead.group):
        if first or not lead.acknowledged:
            return False  # it has been told of, or its alert is still firing
        if lead.group == name and test.incident == max(leads):
            return True
    newest = behavior.standing_of(leads[max(leads)].group)
    if newest.calm or not newest.shifted:
        return not (test and first)
    known, gap = announced.get(name, Gap()), gaps[name]
    explained = _around(behavior, name, gaps, {lead.group for lead in leads.values()})
    if name is not None:
        explained = min(explained, known.mean + _POSSIBLE * known.error)
    seen_then = first and known.mean > _SURE * known.error
    explained = max(explained, known.mean - _POSSIBLE * known.error * (not seen_then))
    # A test fires on a lucky run, which also looks steadier than it is.
    error = max(gap.error, math.sqrt(max(explained * (1 - explained), 0) / max(gap.pairs, 1)))
    return gap.mean - _SURE * error - first * behavior.epsilon_of(name) > explained


def _around(
    behavior: BehaviorStatus, name: str | None, gaps: Mapping[str | None, Gap], led: set[str | None]
) -> float:
    """Return the gap that a test would have from the shifts of the other tests alone.

    For the whole, those are the groups that have fired, and a few that are about to and will then
    be named. For a group, they are the worst third of the others, but for those that are `led` and
    so have an incident to themselves.
    """
    shifted = {other for other, standing in behavior.standings.items() if standing.shifted}
    groups = {group.name: gaps[group.name] for group in behavior.groups}
    if name == LATER:
        return gaps[None].mean if None in shifted else 0.0
    if name is None:
        limit = behavior.group_epsilon or 0.0
        next_ones = {g for g, gap in groups.items() if gap.mean - gap.error > limit} - shifted
        shifted |= next_ones if len(next_ones) <= max(len(groups) / 4, 1) else set()
        share = _mean(
            [gap if group in shifted else gap._replace(mean=0) for group, gap in groups.items()]
        )
        return max(share, gaps[LATER].mean if LATER in shifted else 0.0)
    rest = sorted(gap for group, gap in groups.items() if group not in {name, *led} and gap.pairs)
    return _mean(rest[2 * len(rest) // 3 :])


def _mean(gaps: Sequence[Gap]) -> float:
    return sum(gap.mean * gap.pairs for gap in gaps) / max(sum(gap.pairs for gap in gaps), 1)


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
    newest that is still firing, or else at the newest."""
    mine = {i.number: i for i in incidents if i.behavior == behavior.name and not i.ended_at}
    if not mine:
        return replace(behavior, open=(), alarm=None, acknowledged=False)
    lead = max(mine.values(), key=lambda i: (not i.acknowledged_at, not i.recovered_at, i.number))
    evidence = behavior.evidence
    if not evidence.shifted:  # the group that fired has been removed
        evidence = replace(evidence, detected_at=max(evidence.pairs, 1), cleared=False)
    return replace(
        behavior,
        evidence=evidence,
        open=tuple(test for test in behavior.open if test.incident in mine),
        alarm=Alarm(lead.group, lead.start, lead.alert),
        acknowledged=bool(lead.acknowledged_at),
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
