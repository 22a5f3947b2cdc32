"""This module makes pairs of one block's rows."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from monitor.domain.traffic import RowHeader
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import View

SPARSE_ROWS = 16
"""A block that has only one side reaches back over earlier ones, up to this many rows in all."""
NEAR_BLOCKS = 5
"""Groups and later turns have few rows, so their blocks reach back over this many at the least."""


class Unpaired(NamedTuple):
    """A view has this many `rows` in one block. Those that are in no pair are `left`, by side."""

    number: int
    rows: int
    left: tuple[deque[RowHeader], deque[RowHeader]]
    one_sided: bool = False


class MatchedRows(NamedTuple):
    """A match has the rows of a pair, the reference's first, and the views that it is for."""

    rows: tuple[RowHeader, ...]
    views: Sequence[View]


def by_request(
    rows: Sequence[RowHeader],
    twins: Mapping[RowHeader, RowHeader],
    turns: TurnCounter,
    began: Callable[[RowHeader], float],
) -> list[MatchedRows]:
    """Return a pair for each request that some test takes, in the shadow and mirrored modes."""
    matches = {}
    for row in sorted(rows, key=lambda row: (began(row), row)):
        if views := turns.views_of(row, twin := twins.get(row)):
            matches[row] = _match(row, twin, views) if twin else MatchedRows((row,), views)
    return [matches[row] for row in rows if row in matches]


def start_times(
    rows: Sequence[RowHeader], late: Container[RowHeader], rng: np.random.Generator
) -> Callable[[RowHeader], float]:
    """Return a function that gives a row's start. A late row gets a random moment of the block that
    it has joined, since by its real time it would always be its unit's first."""
    timely = [row.at for row in rows if row not in late]
    span = (min(timely), max(timely)) if timely else None
    moved = {row: rng.uniform(*span) for row in rows if span and row in late}
    return lambda row: moved.get(row, row.at)


def by_turns(
    number: int, rows: Sequence[RowHeader], turns: TurnCounter
) -> tuple[list[MatchedRows], dict[View, Unpaired]]:
    """Pair a canary's rows: in each view, the nth row of one side with the nth of the other. Return
    the matches, and the rows that found none.

    A pair made for the overall test may have two different tags, so each view makes separate pairs.
    The tests learn nothing from each other, and so a row may serve once in each.
    """
    in_order = sorted(rows, key=lambda row: (row.at, row))
    views = {row: turns.views_of(row) for row in in_order}
    sizes = Counter(view for row in rows for view in views[row])
    waiting = {view: Unpaired(number, size, (deque(), deque())) for view, size in sizes.items()}
    matches = []
    for row in rows:
        partners: defaultdict[tuple[RowHeader, frozenset[str]], list[View]] = defaultdict(list)
        for view in views[row]:
            if others := waiting[view].left[1 - row.side]:
                partners[others.popleft(), view.tags].append(view)
            else:
                waiting[view].left[row.side].append(row)
        for (other, _), shared_views in partners.items():
            matches.append(_match(row, other, shared_views))
    return matches, {
        view: block._replace(one_sided=block.rows == sum(map(len, block.left)))
        for view, block in waiting.items()
    }


def with_earlier(view: View, unpaired: Unpaired, earlier: Sequence[Unpaired]) -> list[MatchedRows]:
    """Pair what a block has left in a view with what the `earlier` blocks within its reach have
    left, the nearest first. The rows that are paired are taken out of both.

    In sparse traffic at most eight pairs lie across any one moment, so a drift cannot add up.
    """
    matches, size = [], unpaired.rows
    for block in reversed(earlier):
        near = view.group is not None and unpaired.number - block.number < NEAR_BLOCKS
        if (size := size + block.rows) > SPARSE_ROWS and not near:
            break
        for rows, others in zip(unpaired.left, reversed(block.left), strict=True):
            while rows and others and (near or (unpaired.one_sided and block.one_sided)):
                matches.append(_match(rows.popleft(), others.popleft(), [view]))
    return matches


def twins_among(rows: Sequence[RowHeader]) -> dict[RowHeader, RowHeader]:
    """Return each mirrored row's twin, which is the other side's row of the same request. Where
    several requests share an id, twins have the same variant, or else are nearest in time."""
    by_id = defaultdict[str, tuple[list[RowHeader], list[RowHeader]]](lambda: ([], []))
    for row in rows:
        by_id[row.id][row.side].append(row)
    pairs = list[tuple[RowHeader, RowHeader]]()
    for references, candidates in by_id.values():
        if len(references) * len(candidates) > 1:
            pairs += _nearest(references, candidates)
        else:
            pairs += zip(references, candidates, strict=False)
    return dict(pairs) | {candidate: reference for reference, candidate in pairs}


def _nearest(
    references: list[RowHeader], candidates: list[RowHeader]
) -> list[tuple[RowHeader, RowHeader]]:
    variants = {row.variant: row for row in candidates}
    pairs = [(row, variants[row.variant]) for row in references if row.variant in variants]
    taken = {row for pair in pairs for row in pair}
    rest = (
        sorted(set(rows) - taken, key=lambda row: (row.at, row))
        for rows in (references, candidates)
    )
    fewer, more = sorted(rest, key=len)
    for row in fewer:
        index = bisect_left(more, row.at, key=attrgetter("at"))
        near = range(max(index - 1, 0), min(index + 1, len(more)))
        pairs.append((row, more.pop(min(near, key=lambda place: abs(more[place].at - row.at)))))
    return pairs


def _match(row: RowHeader, other: RowHeader, views: Sequence[View]) -> MatchedRows:
    return MatchedRows((other, row) if row.side else (row, other), views)
