"""Which queued rows a round takes, which it leaves over, and which wait. It reads no store and no
clock, and sees no reply."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.domain import shortages
from monitor.domain.periods import FEW_PAIRS, Period
from monitor.domain.traffic import Mode, RowHeader, Selection, TrafficState
from monitor.traffic import delays, matching
from monitor.traffic.blocks import Blocks, Clock, into_blocks
from monitor.traffic.matching import MatchedRows
from monitor.traffic.pairing import Block, Pairing
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import Views

ROUND_BYTES = 64 << 20


@dataclass(frozen=True)
class Queued:
    """What a round has read of the queue.

    Attributes:
        tickets: Every row that may be ready, and some that are not.
        unread: How many more there are, none of which is ready.
        counts: The rows that their units have had in this period, as `TurnCounter` names them.
        bereft: If mirrored, the ids and sides whose twins have left the queue, and whether a test
            has used those.
        limit: The most rows that the queue takes.
        onset: While incidents are open, when the latest of them began.
    """

    tickets: Sequence[RowHeader]
    unread: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)
    bereft: Mapping[tuple[str, int], bool] = field(default_factory=dict)
    stream: TrafficState = field(default_factory=TrafficState)
    limit: int = 100_000
    onset: float | None = None


class Room(NamedTuple):
    """It has the `pairs` that this round takes, and how many more can wait for the next rounds.
    If they are `free`, so can all those of an old log."""

    pairs: int
    backlog: int = 0
    free: bool = False


@dataclass
class _Sorted:
    """Rows that are ready. `surplus` can be in no pair, and `why` is the last reason for that."""

    blocks: Blocks = field(default_factory=lambda: Blocks({}))
    twins: Mapping[RowHeader, RowHeader] = field(default_factory=dict)
    surplus: list[RowHeader] = field(default_factory=list)
    late: frozenset[RowHeader] = frozenset()
    why: str | None = None

    def leave(self, rows: Sequence[RowHeader], why: str) -> None:
        self.surplus += rows
        self.why = why if rows else self.why


def choose(
    mode: Mode, queued: Queued, views: Views, clock: Clock, room: Room, rng: np.random.Generator
) -> tuple[Selection, list[MatchedRows]]:
    """The cut has no `pairs` yet. They are to be read for the matches."""
    tickets, stream = sorted(queued.tickets), queued.stream
    thinned: list[RowHeader] = []
    if mode != "mirrored":  # where a slow reply is lost, and so needs no waiting for
        stream, clock, tickets, thinned = delays.allow_for(stream, clock, tickets, queued.limit)
    ready, unready = clock.split(tickets)
    found = _Sorted()
    ready = _of_the_present(found, ready, queued.onset, clock)
    if mode != "shadow":
        ready = _with_both_logs(found, ready, tickets, queued, clock)
    if mode == "mirrored":
        _with_twins(found, ready, tickets, queued, clock)
    else:
        _by_time(found, ready, unready, queued, views, clock, rng)
    enough = room.pairs if room.free and room.pairs else math.inf
    turns = TurnCounter(views, queued.counts, stream.period)
    pairing = Pairing(mode, turns, clock, found.twins, found.late, rng, enough)
    closing, held, sparse = pairing.of_blocks(found.blocks.cells, unready, stream, queued.limit)
    matches = [(block.cell, match) for block in closing for match in block.matches]
    if of_a_log := enough < math.inf and any(clock.old(match.rows[0]) for _, match in matches):
        room = room._replace(backlog=len(matches))
    taken, share, first_left = _within(matches, room, rng)
    closed = [block for block in closing if block.cell < first_left]
    used = {own for match in taken for own in match.rows}
    timely = [block for block in closing if not found.late.issuperset(block.rows)]
    ends = [min(clock.settled, (timely[-1].cell + 1) * clock.settings.block)] if timely else []
    staying = (*held, *(block.cell for block in sparse), first_left)
    starts = [cell * clock.settings.block for cell in staying if ends]
    why = None
    if not matches:
        waiting = bool(unready or queued.unread or found.blocks.waiting)
        why = _why(mode, [*closing, *sparse], found.why, bool(held), waiting, stream.period)
    stream = delays.learned(stream, clock, [row for block in closed for row in block.rows])
    if closed:
        stream = stream._replace(period=closed[-1].period, dense=closed[-1].dense)
    cut = Selection(
        rows=[own.rows for own in taken],
        passed=[row for block in closed for row in block.rows if row not in used],
        surplus=[*found.surplus, *thinned],
        late=found.late,
        closed=min([*ends, *starts], default=None),
        share=share if timely and matches else None,
        why=why,
        marks=turns.marks,
        counted=turns.counted,
        period=queued.stream.period.number,
        stream=stream,
        turns=turns.early,
        session=clock.settings.session,
        more=of_a_log and max(found.blocks.cells) > min(closing[-1].cell, first_left - 1),
    )
    return cut, taken


def _of_the_present(
    found: _Sorted, ready: list[RowHeader], onset: float | None, clock: Clock
) -> list[RowHeader]:
    """Leave out the rows that would take an open incident back in time. They could make it look
    repaired, and they say nothing about now."""
    if onset is None:
        return ready
    since = max(onset, clock.closed - clock.longest)
    past = {row for row in ready if row.at < since and clock.late(row)}
    found.leave(sorted(past), shortages.OF_THE_PAST)
    found.late |= past
    return [row for row in ready if row not in past]


def _with_both_logs(
    found: _Sorted,
    ready: list[RowHeader],
    tickets: Sequence[RowHeader],
    queued: Queued,
    clock: Clock,
) -> list[RowHeader]:
    """Leave out an old log that has only one side. Its rows are then neither counted as their
    users' turns nor as lost replies, so that the whole log can be sent in its place."""
    old = set(filter(clock.old, tickets))
    if len(sides := {row.side for row in old}) != 1:
        return ready
    others = {row.id for row in tickets if row.side not in sides}
    alone = {row for row in old.intersection(ready) if row.id not in others}
    alone = {row for row in alone if not queued.bereft.get((row.id, row.side))}
    surplus = all(row.again and row.again.period is not None for row in alone)
    why = shortages.ONLY_SURPLUS if surplus else shortages.one_sided_log(1 - min(sides))
    found.leave(sorted(alone), why)
    found.late |= set(filter(clock.late, alone))
    return [row for row in ready if row not in alone]


def _with_twins(
    found: _Sorted,
    ready: Sequence[RowHeader],
    tickets: Sequence[RowHeader],
    queued: Queued,
    clock: Clock,
) -> None:
    """A request is ready with its earlier row. Taking it as soon as both are there would put quick
    replies first."""
    twins, gone = matching.twins_among(tickets), set(found.surplus)
    cells: dict[int, list[RowHeader]] = {}
    first, orphans, second = {}, [], set[RowHeader]()
    for row in sorted(ready, key=lambda own: own.at):
        twin = twins.get(row)
        if twin in gone or (not twin and (row.id, row.side) in queued.bereft):
            orphans.append(row)
        elif row not in second:
            cells.setdefault(clock.cell(row), []).append(row)
            if twin:
                first[row] = twin
                second.add(twin)
    found.blocks, found.twins = Blocks(cells), first
    found.late |= set(orphans)
    found.leave(orphans, shortages.NO_TWINS)


def _by_time(
    found: _Sorted,
    ready: Sequence[RowHeader],
    unready: Sequence[RowHeader],
    queued: Queued,
    views: Views,
    clock: Clock,
    rng: np.random.Generator,
) -> None:
    found.late |= set(filter(clock.late, ready))
    found.leave([own for own in ready if not views.of(own.tags)], shortages.NO_TAGS)
    ready, unready = ([t for t in rows if views.of(t.tags)] for rows in (ready, unready))
    coming = bool(queued.unread) or not all(map(clock.overdue, unready))
    found.blocks = into_blocks(ready, clock, coming, rng)
    found.leave(found.blocks.thinned, shortages.ONLY_LATE)


def _within(
    matches: Sequence[tuple[int, MatchedRows]], room: Room, rng: np.random.Generator
) -> tuple[list[MatchedRows], float, float]:
    """Return those to take, their share of all that leave the queue, and the cell from which the
    blocks stay in it."""
    count = len(matches)
    sampled = count > room.pairs + room.backlog
    chosen = np.sort(rng.choice(count, room.pairs, replace=False)) if sampled else range(count)
    taken, size = list[MatchedRows](), 0
    for index in chosen[: room.pairs]:
        if size >= ROUND_BYTES:
            break
        taken.append(matches[index][1])
        size += sum(own.size for own in taken[-1].rows)
    if sampled or not room.backlog:
        return taken, len(taken) / max(count, 1), math.inf
    return taken, 1.0, min((cell for cell, _ in matches[len(taken) :]), default=math.inf)


def _why(
    mode: Mode,
    closing: Sequence[Block],
    surplus: str | None,
    held: bool,
    waiting: bool,
    period: Period,
) -> str | None:
    """`closing` are the blocks that have ended without a pair. Many units that have all been
    counted only wait for the next period."""
    sides = {row.side for block in closing for row in block.rows}
    if mode == "canary" and len(sides) == 1:
        return shortages.one_side(1 - min(sides))
    if any(block.known for block in closing):
        enough = mode != "canary" or period.pairs >= FEW_PAIRS
        return None if enough and any(block.repeats for block in closing) else shortages.NO_UNITS
    if sides:
        return shortages.APART if mode == "canary" else shortages.NO_TAGS
    return None if held else surplus or (None if waiting else shortages.NO_TRAFFIC)
