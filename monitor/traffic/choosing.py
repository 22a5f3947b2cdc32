"""This module chooses which queued rows a round takes, which go unused, and which wait."""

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
    """A snapshot is what a round has read of the queue.

    Attributes:
        rows: Every row that may be ready, and some that are not.
        unread: How many more there are, none of which is ready.
        counts: The rows that their units have had in this period, as `TurnCounter` names them.
        gone_twins: The ids and sides whose twins have left the queue, and whether those were used.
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
    """A round takes up to `pairs`, and a `backlog` of more can wait for the next rounds. If pairs
    are `free` of calls, so can all those of an old log."""

    pairs: int
    backlog: int = 0
    free: bool = False


@dataclass
class _Triage:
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
    """Return the selection, whose `pairs` are yet to be read, and the matches to read them for."""
    rows, stream = sorted(queued.tickets), queued.stream
    thinned: list[RowHeader] = []
    if mode != "mirrored":  # A slow mirrored reply is lost, and so is not waited for.
        stream, clock, rows, thinned = delays.allow_for_delays(stream, clock, rows, queued.limit)
    ready, unready = clock.split(rows)
    triage = _Triage()
    ready = _of_the_present(triage, ready, queued.onset, clock)
    if mode != "shadow":
        ready = _with_both_logs(triage, ready, rows, queued, clock)
    if mode == "mirrored":
        _with_twins(triage, ready, rows, queued, clock)
    else:
        _by_time(triage, ready, unready, queued, views, clock, rng)
    enough = room.pairs if room.free and room.pairs else math.inf
    turns = TurnCounter(views, queued.counts, stream.period)
    pairing = Pairing(mode, turns, clock, triage.twins, triage.late, rng, enough)
    closing, held, sparse = pairing.of_blocks(
        triage.blocks.by_number, unready, stream, queued.limit
    )
    matches = [(block.number, match) for block in closing for match in block.matches]
    if of_a_log := enough < math.inf and any(clock.old(match.rows[0]) for _, match in matches):
        room = room._replace(backlog=len(matches))
    taken, share, first_left = _sample_for_room(matches, room, rng)
    closed = [block for block in closing if block.number < first_left]
    used = {row for match in taken for row in match.rows}
    timely = [block for block in closing if not triage.late.issuperset(block.rows)]
    ends = [min(clock.settled, (timely[-1].number + 1) * clock.settings.block)] if timely else []
    staying = (*held, *(block.number for block in sparse), first_left)
    starts = [number * clock.settings.block for number in staying if ends]
    why = None
    if not matches:
        waiting = bool(unready or queued.unread or triage.blocks.waiting)
        why = _why_no_pairs(
            mode, [*closing, *sparse], triage.why, bool(held), waiting, stream.period
        )
    stream = delays.after_closing(stream, clock, [row for block in closed for row in block.rows])
    if closed:
        stream = stream._replace(period=closed[-1].period, dense=closed[-1].dense)
    selection = Selection(
        rows=[match.rows for match in taken],
        passed=[row for block in closed for row in block.rows if row not in used],
        surplus=[*triage.surplus, *thinned],
        late=triage.late,
        closed=min([*ends, *starts], default=None),
        share=share if timely and matches else None,
        why=why,
        marks=turns.marks,
        counted=turns.counted,
        period=queued.stream.period.number,
        stream=stream,
        turns=turns.early,
        session=clock.settings.session,
        more=of_a_log and max(triage.blocks.by_number) > min(closing[-1].number, first_left - 1),
    )
    return selection, taken


def _of_the_present(
    found: _Triage, ready: list[RowHeader], onset: float | None, clock: Clock
) -> list[RowHeader]:
    """Leave out the rows that would take an open incident back in time. They could make it look
    repaired, and they say nothing about now."""
    if onset is None:
        return ready
    since = max(onset, clock.closed - clock.longest_wait)
    past = {row for row in ready if row.at < since and clock.late(row)}
    found.leave(sorted(past), shortages.OF_THE_PAST)
    found.late |= past
    return [row for row in ready if row not in past]


def _with_both_logs(
    found: _Triage,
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
    found: _Triage,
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
            cells.setdefault(clock.block_of(row), []).append(row)
            if twin:
                first[row] = twin
                second.add(twin)
    found.blocks, found.twins = Blocks(cells), first
    found.late |= set(orphans)
    found.leave(orphans, shortages.NO_TWINS)


def _by_time(
    found: _Triage,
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


def _sample_for_room(
    matches: Sequence[tuple[int, MatchedRows]], room: Room, rng: np.random.Generator
) -> tuple[list[MatchedRows], float, float]:
    """Return the matches to take, their share of all that leave the queue, and the number of the
    first block that stays in it."""
    count = len(matches)
    sampled = count > room.pairs + room.backlog
    chosen = np.sort(rng.choice(count, room.pairs, replace=False)) if sampled else range(count)
    taken, size = list[MatchedRows](), 0
    for index in chosen[: room.pairs]:
        if size >= ROUND_BYTES:
            break
        taken.append(matches[index][1])
        size += sum(row.size for row in taken[-1].rows)
    if sampled or not room.backlog:
        return taken, len(taken) / max(count, 1), math.inf
    return taken, 1.0, min((number for number, _ in matches[len(taken) :]), default=math.inf)


def _why_no_pairs(
    mode: Mode,
    closing: Sequence[Block],
    surplus: str | None,
    held: bool,
    waiting: bool,
    period: Period,
) -> str | None:
    """Return why the `closing` blocks made no pair, or None if all is well. Many units that have
    all been counted only wait for the next period."""
    sides = {row.side for block in closing for row in block.rows}
    if mode == "canary" and len(sides) == 1:
        return shortages.one_side(1 - min(sides))
    if any(block.known for block in closing):
        enough = mode != "canary" or period.pairs >= FEW_PAIRS
        return None if enough and any(block.repeats for block in closing) else shortages.NO_UNITS
    if sides:
        return shortages.APART if mode == "canary" else shortages.NO_TAGS
    return None if held else surplus or (None if waiting else shortages.NO_TRAFFIC)
