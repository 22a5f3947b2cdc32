"""This module prepares a behavior's groups for a page, the most damaged first."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.domain import sentences
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import LATER, Group
from monitor.domain.incidents import Incident
from monitor.domain.numbers import figure, percent
from monitor.domain.topics import Topics

_MIN_PAIRS = 5


class GroupRow(NamedTuple):
    """A `GroupRow` is one group's line on a page.

    `levels` are both sides' mean scores as text, if there are enough pairs, and `places` are those
    means as percentages of the range of all groups. `progress` toward an alert runs from 0 to 1.
    `number` is what a topic is called in the metrics.
    """

    group: Group
    style: str
    levels: tuple[str, str] | None
    places: tuple[float, float] | None
    progress: float
    number: str = ""


def with_numbers(rows: Sequence[GroupRow], topics: Topics, *, text: bool) -> list[GroupRow]:
    """Return the rows with topics' numbers, which replace their words unless `text` is shown."""
    if text:
        return [row._replace(number=topics.numbers.get(row.group.name, "")) for row in rows]
    return [row._replace(group=topics.groups([row.group])[0]) for row in rows]


def later_rows(behavior: BehaviorStatus, incidents: Sequence[Incident]) -> list[GroupRow]:
    """Return the row of a behavior's later turns, if its traffic names any users."""
    if not (behavior.later and behavior.shows_later_turns):
        return []
    return rows_of([behavior.later], behavior.threshold_of(LATER), incidents)


def rows_of(
    groups: Sequence[Group], threshold: float, incidents: Sequence[Incident] = ()
) -> list[GroupRow]:
    """Return the groups' rows. A group with one of these incidents shows that one's figures."""
    estimates = {incident.group: incident.estimate for incident in incidents if incident.estimate}
    means = {}
    for group in groups:
        if estimate := estimates.get(group.name):
            means[group.name] = estimate.reference, estimate.candidate
        elif group.means.pairs >= _MIN_PAIRS:
            means[group.name] = group.means.reference, group.means.candidate
    values = [value for both in means.values() for value in both]
    low, high = min([0.0, *values]), max([0.0, *values])
    share = low == 0 and high <= 1 and all(estimate.share for estimate in estimates.values())

    def row(group: Group) -> GroupRow:
        standing, both = group.standing, means.get(group.name)
        progress = 1.0 if standing.shifted else min(max(standing.log_wealth / threshold, 0.0), 1.0)
        style = "near" if progress > 0.3 else "calm"
        if standing.shifted and not standing.cleared:
            style = "fired"
        if not both:
            return GroupRow(group, style, None, None, progress)
        if estimate := estimates.get(group.name):
            x, y = (sentences.level(estimate, value) for value in both)
        else:
            x, y = (percent(value) if share else figure(float(f"{value:.3g}")) for value in both)
        a, b = (100 * ((value / 2 - low / 2) / (high / 2 - low / 2 or 1)) for value in both)
        return GroupRow(group, style, (x, y), (a, b), progress)

    def rank(line: GroupRow) -> tuple[bool, float, float]:
        gap = abs(line.places[0] - line.places[1]) if line.places else 0.0
        return line.group.name in estimates, round(line.progress, 1), gap

    return sorted(map(row, groups), key=rank, reverse=True)
