"""Whether a test that is beyond its tolerance tells of something that no open incident does.

The test itself has settled that there is a shift. This only decides between a new alert and joining
an incident, so it goes by plain standard errors.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import LATER, FiringKind, Gap, OpenTest

_SURE, _POSSIBLE = 2.0, 2.5
"""In standard errors: what a new gap has at the least, and how far off an earlier one may be."""
_CERTAIN = 4.0
"""Looks go on for as long as a shift does, so a gap must stand out by this many errors in one."""


class Lead(NamedTuple):
    """The test that an open incident is about."""

    group: str | None
    acknowledged: bool


def is_news(
    behavior: BehaviorStatus,
    name: str | None,
    kind: FiringKind,
    test: OpenTest | None,
    gaps: Mapping[str | None, Gap],
    announced: Mapping[str | None, Gap],
    leads: Mapping[int, Lead],
) -> bool:
    """Return whether a test has found what no open incident tells of.

    Its gap is held against the one that the open incidents would explain. That is the gap of the
    tests around it, as far as its own pairs at the latest alert allow.
    """
    if not leads:
        return True
    lead, first = leads[test.incident] if test else None, kind == "first"
    if test and lead and name in (None, lead.group):
        if not lead.acknowledged:
            return False  # its alert is still firing
        if lead.group == name and test.incident == max(leads):
            return True
    newest = behavior.standing_of(leads[max(leads)].group)
    if newest.calm or not newest.shifted:
        return True
    known, gap = announced.get(name, Gap()), gaps[name]
    explained = _around(behavior, name, gaps, {lead.group for lead in leads.values()})
    if name is not None:
        explained = min(explained, known.mean + _POSSIBLE * known.error)
    seen_then = first and known.mean > _SURE * known.error
    explained = max(explained, known.mean - _POSSIBLE * known.error * (not seen_then))
    # A test fires on a lucky run, which also looks steadier than it is.
    error = max(gap.error, math.sqrt(max(explained * (1 - explained), 0) / max(gap.pairs, 1)))
    return gap.mean - _SURE * error - first * behavior.epsilon_of(name) > explained


def stands_out(
    behavior: BehaviorStatus,
    test: OpenTest,
    gaps: Mapping[str | None, Gap],
    announced: Mapping[str | None, Gap],
    leads: Mapping[int, Lead],
) -> bool:
    """Return whether a test that an incident only covers has come to have more than that explains.
    The few pairs that made it fire may not have shown this, or it may have fallen further since."""
    name, led = test.group, {lead.group for lead in leads.values()}
    if name in led or test.untestable:
        return False
    known, gap, epsilon = announced.get(name, Gap()), gaps[name], behavior.epsilon_of(name)
    if name is None and behavior.groups:
        # The groups that have not fired must have moved, and not only for sharing prompts.
        rest = [gaps[group.name] for group in behavior.groups if not group.standing.shifted]
        pairs = max(sum(gaps[group.name].pairs for group in behavior.groups), 1)
        moved = sum(part.mean * part.pairs for part in rest) / pairs
        error = math.hypot(*(part.error * part.pairs for part in rest)) / pairs
        grown = gap.mean - known.mean - _POSSIBLE * math.hypot(gap.error, known.error)
        return min(moved - _CERTAIN * error, grown) > epsilon
    explained = _around(behavior, name, gaps, led)
    if known.mean > _SURE * known.error:
        explained = max(explained, known.mean)
    return gap.mean - _CERTAIN * gap.error - epsilon > explained


def refined(known: Gap, gap: Gap) -> Gap:
    """Return a newer gap in place of the known one, if it is clearly lower, or if it agrees with
    that and is far more exact."""
    lower = gap.mean + _POSSIBLE * math.hypot(gap.error, known.error) < known.mean
    exact = gap.error < known.error / 1.5 and gap.mean < known.mean + _POSSIBLE * known.error
    return gap if gap.pairs and (lower or exact) else known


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
