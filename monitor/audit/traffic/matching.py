"""Making pairs of one block's rows. It reads no store and no clock, and sees no reply."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monitor.audit.traffic.views import View, Views
from monitor.domain.traffic import Ticket


class Match(NamedTuple):
    """The rows of a pair, the reference's first, and the views that it is for."""

    rows: tuple[Ticket, ...]
    views: Sequence[View]


def shuffled(rows: Sequence[Ticket], rng: np.random.Generator) -> list[Ticket]:
    """The order of arrival goes by how long a reply took, so it must leave no trace."""
    return [rows[index] for index in rng.permutation(len(rows)).tolist()]


def by_request(
    rows: Sequence[Ticket],
    twins: Mapping[Ticket, Ticket],
    views: Views,
    began: Callable[[Ticket], float],
) -> tuple[list[Match], list[Ticket]]:
    """For shadow and mirrored: a pair for each request, but only for the first of each unit. Also
    returns the other rows. Twins are one request, so the reference's tags and unit stand for both.

    A random one of a unit's requests would not do: a tool call or a bad reply brings on another
    request, and would so make itself less likely to be taken.
    """
    matches, surplus, units = {}, list[Ticket](), set[str | None]()
    for row in sorted(rows, key=lambda own: (began(own), own)):
        both: tuple[Ticket, ...] = (row,)
        if twin := twins.get(row):
            both = (twin, row) if row.side else (row, twin)
        unit, seen = both[0].unit or both[-1].unit, views.of(both[0].tags or both[-1].tags)
        if seen and not (unit and unit in units):
            units.add(unit)
            matches[row] = Match(both, seen)
        else:
            surplus += both
    return [matches[row] for row in rows if row in matches], surplus


def beginnings(
    rows: Sequence[Ticket], late: Container[Ticket], rng: np.random.Generator
) -> Callable[[Ticket], float]:
    """A late row counts as begun at a random moment of the block that it has joined. By its own
    time it would always be its unit's first."""
    timely = [own.at for own in rows if own not in late]
    span = (min(timely), max(timely)) if timely else None
    moved = {own: rng.uniform(*span) for own in rows if span and own in late}
    return lambda row: moved.get(row, row.at)


def by_turns(rows: Sequence[Ticket], views: Views) -> list[Match]:
    """For a canary: in each view, the nth row of one side with the nth of the other.

    A pair made for the whole would be of two different tags, so each view makes its own. The tests
    learn nothing from each other, and so a row may serve once in each.
    """
    waiting: defaultdict[tuple[View, int], deque[Ticket]] = defaultdict(deque)
    matches = []
    for row in rows:
        met: defaultdict[tuple[Ticket, frozenset[str]], list[View]] = defaultdict(list)
        for view in views.of(row.tags):
            if others := waiting[view, 1 - row.side]:
                met[others.popleft(), view.tags].append(view)
            else:
                waiting[view, row.side].append(row)
        for (other, _), seen in met.items():
            matches.append(Match((other, row) if row.side else (row, other), seen))
    return matches


def repeats(rows: Iterable[Ticket], spent: Container[str]) -> set[Ticket]:
    """For a canary: every row but the first of its unit, by when the requests began."""
    found, seen = set(), set()
    for row in sorted((own for own in rows if own.unit), key=lambda own: (own.at, own)):
        if row.unit in seen or row.unit in spent:
            found.add(row)
        seen.add(row.unit)
    return found
