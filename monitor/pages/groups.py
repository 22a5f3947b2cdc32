"""A behavior's groups as a page shows them, the most damaged first."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.domain import story
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import LATER, Group
from monitor.domain.incidents import Incident
from monitor.domain.numbers import figure, percent
from monitor.domain.topics import Topics

_FEW = 5


class GroupRow(NamedTuple):
    """
    Attributes:
        levels: The reference's and the candidate's mean score, in words, if there are enough pairs.
        places: The same as percentages of the range that all groups cover.
        progress: Toward firing, from 0 to 1.
        number: What a topic is called in the metrics.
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
    """A group that has one of these incidents shows that incident's figures."""
    told = {own.group: own.estimate for own in incidents if own.estimate}
    means = {
        g.name: (g.means.reference, g.means.candidate) for g in groups if g.means.pairs >= _FEW
    }
    means |= {g.name: (own.reference, own.candidate) for g in groups if (own := told.get(g.name))}
    values = [value for both in means.values() for value in both]
    low, high = min([0.0, *values]), max([0.0, *values])
    share = low == 0 and high <= 1 and all(own.share for own in told.values())

    def row(group: Group) -> GroupRow:
        own, both = group.standing, means.get(group.name)
        progress = 1.0 if own.shifted else min(max(own.log_wealth / threshold, 0.0), 1.0)
        style = "fired" if own.shifted and not own.cleared else "near" if progress > 0.3 else "calm"
        if not both:
            return GroupRow(group, style, None, None, progress)
        if estimate := told.get(group.name):
            x, y = (story.level(estimate, value) for value in both)
        else:
            x, y = (percent(value) if share else figure(float(f"{value:.3g}")) for value in both)
        a, b = (100 * ((value / 2 - low / 2) / (high / 2 - low / 2 or 1)) for value in both)
        return GroupRow(group, style, (x, y), (a, b), progress)

    def rank(own: GroupRow) -> tuple[bool, float, float]:
        gap = abs(own.places[0] - own.places[1]) if own.places else 0.0
        return own.group.name in told, round(own.progress, 1), gap

    return sorted(map(row, groups), key=rank, reverse=True)
