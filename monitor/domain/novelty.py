"""This module decides whether a test that has fired shows something that no open incident does.

The test itself has settled that there is a shift. This only decides between a new alert and joining
an incident, so it goes by plain standard errors.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import LATER, FiringKind, Gap, OpenTest

_SURE_ERRORS, _POSSIBLE_ERRORS = 2.0, 2.5
"""A gap is surely there at 2 standard errors, and an earlier gap may be off by up to 2.5."""
_UPDATE_ERRORS = 4.0
"""An open shift is measured again and again, so there a gap must stand out by this many errors."""


class IncidentSubject(NamedTuple):
    """An `IncidentSubject` is the test that an open incident is about."""

    group: str | None
    acknowledged: bool


def needs_alert(
    behavior: BehaviorStatus,
    name: str | None,
    kind: FiringKind,
    test: OpenTest | None,
    gaps: Mapping[str | None, Gap],
    announced: Mapping[str | None, Gap],
    subjects: Mapping[int, IncidentSubject],
) -> bool:
    """Return whether a test has found what no open incident tells of.

    Its gap is held against the one that the open incidents would explain. That is the gap of the
    tests around it, as far as its own pairs at the latest alert allow.
    """
    if not subjects:
        return True
    subject, first = subjects[test.incident] if test else None, kind == "first"
    if test and subject and name in (None, subject.group):
        if not subject.acknowledged:
            return False  # Its alert is still firing.
        if subject.group == name and test.incident == max(subjects):
            return True
    newest = behavior.standing_of(subjects[max(subjects)].group)
    if newest.calm or not newest.shifted:
        return True
    known, gap = announced.get(name, Gap()), gaps[name]
    explained = _around(behavior, name, gaps, {other.group for other in subjects.values()})
    if name is not None:
        explained = min(explained, known.mean + _POSSIBLE_ERRORS * known.error)
    seen_then = first and known.mean > _SURE_ERRORS * known.error
    explained = max(explained, known.mean - _POSSIBLE_ERRORS * known.error * (not seen_then))
    # A test fires on a lucky run, which also looks steadier than it is.
    error = max(gap.error, math.sqrt(max(explained * (1 - explained), 0) / max(gap.pairs, 1)))
    return gap.mean - _SURE_ERRORS * error - first * behavior.epsilon_of(name) > explained


def stands_out(
    behavior: BehaviorStatus,
    test: OpenTest,
    gaps: Mapping[str | None, Gap],
    announced: Mapping[str | None, Gap],
    subjects: Mapping[int, IncidentSubject],
) -> bool:
    """Return whether a test that has joined an incident now has a larger gap than that explains.
    The few pairs that made it fire may not have shown this, or it may have fallen further since."""
    name, named = test.group, {subject.group for subject in subjects.values()}
    if name in named or test.untestable:
        return False
    known, gap, epsilon = announced.get(name, Gap()), gaps[name], behavior.epsilon_of(name)
    if name is None and behavior.groups:
        # The groups that have not fired must have moved, and not only for sharing prompts.
        rest = [gaps[group.name] for group in behavior.groups if not group.standing.shifted]
        pairs = max(sum(gaps[group.name].pairs for group in behavior.groups), 1)
        moved = sum(part.mean * part.pairs for part in rest) / pairs
        error = math.hypot(*(part.error * part.pairs for part in rest)) / pairs
        grown = gap.mean - known.mean - _POSSIBLE_ERRORS * math.hypot(gap.error, known.error)
        return min(moved - _UPDATE_ERRORS * error, grown) > epsilon
    explained = _around(behavior, name, gaps, named)
    if known.mean > _SURE_ERRORS * known.error:
        explained = max(explained, known.mean)
    return gap.mean - _UPDATE_ERRORS * gap.error - epsilon > explained


def refined(known: Gap, gap: Gap) -> Gap:
    """Return a newer gap in place of the known one, if it is clearly lower, or if it agrees with
    that and is far more exact."""
    lower = gap.mean + _POSSIBLE_ERRORS * math.hypot(gap.error, known.error) < known.mean
    exact = gap.error < known.error / 1.5 and gap.mean < known.mean + _POSSIBLE_ERRORS * known.error
    return gap if gap.pairs and (lower or exact) else known


def _around(
    behavior: BehaviorStatus,
    name: str | None,
    gaps: Mapping[str | None, Gap],
    named: set[str | None],
) -> float:
    """Return the gap that a test would have from the shifts of the other tests alone.

    For the overall test, those are the groups that have fired, and a few that are about to and will
    then be listed. For a group, they are the worst third of the others, except for those that are
    `named` and so have an incident to themselves.
    """
    shifted = {other for other, standing in behavior.standings.items() if standing.shifted}
    groups = {group.name: gaps[group.name] for group in behavior.groups}
    if name == LATER:
        return gaps[None].mean if None in shifted else 0.0
    if name is None:
        limit = behavior.group_epsilon or 0.0
        beyond = {group for group, gap in groups.items() if gap.mean - gap.error > limit}
        about_to_fire = beyond - shifted
        shifted |= about_to_fire if len(about_to_fire) <= max(len(groups) / 4, 1) else set()
        share = _mean(
            [gap if group in shifted else gap._replace(mean=0) for group, gap in groups.items()]
        )
        return max(share, gaps[LATER].mean if LATER in shifted else 0.0)
    rest = sorted(gap for group, gap in groups.items() if group not in {name, *named} and gap.pairs)
    return _mean(rest[2 * len(rest) // 3 :])


def _mean(gaps: Sequence[Gap]) -> float:
    return sum(gap.mean * gap.pairs for gap in gaps) / max(sum(gap.pairs for gap in gaps), 1)
