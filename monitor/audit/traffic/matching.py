"""Making pairs of one block's rows. It reads no store and no clock, and sees no reply."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monitor.audit.traffic.turns import Turns
from monitor.audit.traffic.views import View
from monitor.domain.traffic import Ticket

Unpaired = Mapping[tuple[View, int], deque[Ticket]]
"""By view and side, the rows of a block that are in no pair."""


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
    turns: Turns,
    began: Callable[[Ticket], float],
) -> list[Match]:
    """For shadow and mirrored: a pair for each request that some test takes. Twins are one request,
    so the reference's tags and unit stand for both."""
    matches = {}
    for row in sorted(rows, key=lambda own: (began(own), own)):
        both: tuple[Ticket, ...] = (row,)
        if twin := twins.get(row):
            both = (twin, row) if row.side else (row, twin)
        if seen := turns.views_of(
            row, both[0].unit or both[-1].unit, both[0].tags or both[-1].tags
        ):
            matches[row] = Match(both, seen)
    return [matches[row] for row in rows if row in matches]


def beginnings(
    rows: Sequence[Ticket], late: Container[Ticket], rng: np.random.Generator
) -> Callable[[Ticket], float]:
    """A late row counts as begun at a random moment of the block that it has joined. By its own
    time it would always be its unit's first."""
    timely = [own.at for own in rows if own not in late]
    span = (min(timely), max(timely)) if timely else None
    moved = {own: rng.uniform(*span) for own in rows if span and own in late}
    return lambda row: moved.get(row, row.at)


def by_turns(rows: Sequence[Ticket], turns: Turns) -> tuple[list[Match], Unpaired]:
    """For a canary: in each view, the nth row of one side with the nth of the other. Return the
    matches, and the rows that found none.

    A pair made for the whole would be of two different tags, so each view makes its own. The tests
    learn nothing from each other, and so a row may serve once in each.
    """
    waiting: defaultdict[tuple[View, int], deque[Ticket]] = defaultdict(deque)
    matches = []
    in_order = sorted(rows, key=lambda row: (row.at, row))
    views = {row: turns.views_of(row, row.unit, row.tags) for row in in_order}
    for row in rows:
        met: defaultdict[tuple[Ticket, frozenset[str]], list[View]] = defaultdict(list)
        for view in views[row]:
            if others := waiting[view, 1 - row.side]:
                met[others.popleft(), view.tags].append(view)
            else:
                waiting[view, row.side].append(row)
        for (other, _), seen in met.items():
            matches.append(_match(row, other, seen))
    return matches, waiting


def with_earlier(unpaired: Unpaired, earlier: Sequence[Unpaired]) -> list[Match]:
    """Pair what a block has left of its groups and later turns with what the `earlier` blocks have
    left, the nearest first. The rows that are paired are taken out of both."""
    matches = []
    for (view, side), rows in unpaired.items():
        for block in reversed(earlier) if view.group is not None else ():
            while rows and (others := block.get((view, 1 - side))):
                matches.append(_match(rows.popleft(), others.popleft(), [view]))
    return matches


def _match(row: Ticket, other: Ticket, views: Sequence[View]) -> Match:
    return Match((other, row) if row.side else (row, other), views)
