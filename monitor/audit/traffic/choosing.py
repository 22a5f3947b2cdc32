"""Which queued rows a round takes, which it leaves over, and which wait. It reads no store and no
clock, and sees no reply."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.audit.traffic import delays
from monitor.audit.traffic.blocks import Blocks, Clock, into_blocks
from monitor.audit.traffic.matching import Match
from monitor.audit.traffic.pairing import Block, Pairing
from monitor.audit.traffic.turns import Turns
from monitor.audit.traffic.views import Views
from monitor.domain.periods import FEW_PAIRS, Period
from monitor.domain.probes import SIDES
from monitor.domain.traffic import Cut, Mode, Stream, Ticket

ROUND_BYTES = 64 << 20
# These go into alerts, which keep only what comes before a colon.
NO_TRAFFIC = "no new traffic has come"
NO_UNITS = "there are too few units, and each has been counted"
NO_TAGS = "no row has a tag that a behavior looks at"
NO_TWINS = "rows came after their twins had been given up; raise traffic.settle"
ONLY_LATE = "only late rows have come; raise traffic.settle"
APART = "no block of time has rows of both sides that a behavior looks at; raise traffic.block"


@dataclass(frozen=True)
class Queued:
    """What a round has read of the queue.

    Attributes:
        tickets: Every row that may be ready, and some that are not.
        unread: How many more there are, none of which is ready.
        counts: The rows that their units have had in this period, as `Turns` names them.
        bereft: If mirrored, the ids whose twins have left the queue.
        limit: The most rows that the queue takes.
    """

    tickets: Sequence[Ticket]
    unread: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)
    bereft: Container[str] = ()
    stream: Stream = field(default_factory=Stream)
    limit: int = 100_000


class Room(NamedTuple):
    """The `pairs` that this round takes, and how many more can wait for the next rounds."""

    pairs: int
    backlog: int = 0


@dataclass
class _Sorted:
    """Rows that are ready. `surplus` can be in no pair, and `why` is the last reason for that."""

    blocks: Blocks = field(default_factory=lambda: Blocks({}))
    twins: Mapping[Ticket, Ticket] = field(default_factory=dict)
    surplus: list[Ticket] = field(default_factory=list)
    late: frozenset[Ticket] = frozenset()
    why: str | None = None

    def leave(self, rows: Sequence[Ticket], why: str) -> None:
        self.surplus += rows
        self.why = why if rows else self.why


def choose(
    mode: Mode, queued: Queued, views: Views, clock: Clock, room: Room, rng: np.random.Generator
) -> tuple[Cut, list[Match]]:
    """The cut has no `pairs` yet. They are to be read for the matches."""
    tickets, stream = sorted(queued.tickets), queued.stream
    thinned: list[Ticket] = []
    if mode != "mirrored":  # where a slow reply is lost, and so needs no waiting for
        stream, clock, tickets, thinned = delays.allow_for(stream, clock, tickets, queued.limit)
    ready = [own for own in tickets if clock.ready(own)]
    unready = [own for own in tickets if not clock.ready(own)]
    if mode == "mirrored":
        found = _with_twins(ready, tickets, queued, clock)
    else:
        found = _by_time(ready, unready, queued, views, clock, rng)
    turns = Turns(views, queued.counts, stream.period.number)
    pairing = Pairing(mode, turns, clock, found.twins, found.late, rng)
    closing, held = pairing.of_blocks(found.blocks.cells, unready, stream.period, queued.limit)
    matches = [(block.cell, match) for block in closing for match in block.matches]
    taken, share, first_left = _within(matches, room, rng)
    closed = [block for block in closing if block.cell < first_left]
    used = {own for match in taken for own in match.rows}
    timely = [block for block in closing if not found.late.issuperset(block.rows)]
    ends = [min(clock.settled, (timely[-1].cell + 1) * clock.settings.block)] if timely else []
    starts = [cell * clock.settings.block for cell in (*held, first_left) if ends]
    why = None
    if not matches:
        waiting = bool(unready or queued.unread or found.blocks.waiting)
        why = _why(mode, closing, found.why, bool(held), waiting, stream.period)
    stream = delays.learned(stream, clock, [row for block in closed for row in block.rows])
    cut = Cut(
        rows=[own.rows for own in taken],
        passed=[row for block in closed for row in block.rows if row not in used],
        surplus=[*found.surplus, *thinned],
        late=found.late,
        closed=min([*ends, *starts], default=None),
        share=share if timely and matches else None,
        why=why,
        marks=turns.marks,
        period=stream.period.number,
        stream=stream._replace(period=closed[-1].period) if closed else stream,
        turns=turns.early,
        session=clock.settings.session,
    )
    return cut, taken


def _with_twins(
    ready: Sequence[Ticket], tickets: Sequence[Ticket], queued: Queued, clock: Clock
) -> _Sorted:
    """A request is ready with its earlier row. Taking it as soon as both are there would put quick
    replies first."""
    known = {(own.id, own.side): own for own in tickets}
    cells: dict[int, list[Ticket]] = {}
    twins, orphans, done = {}, [], set()
    for row in sorted(ready, key=lambda own: own.at):
        if row.id in queued.bereft:
            orphans.append(row)
        elif row.id not in done:
            done.add(row.id)
            cells.setdefault(clock.cell(row), []).append(row)
            if twin := known.get((row.id, 1 - row.side)):
                twins[row] = twin
    found = _Sorted(Blocks(cells), twins, late=frozenset(orphans))
    found.leave(orphans, NO_TWINS)
    return found


def _by_time(
    ready: Sequence[Ticket],
    unready: Sequence[Ticket],
    queued: Queued,
    views: Views,
    clock: Clock,
    rng: np.random.Generator,
) -> _Sorted:
    found = _Sorted(late=frozenset(filter(clock.late, ready)))
    found.leave([own for own in ready if not views.of(own.tags)], NO_TAGS)
    ready, unready = ([t for t in rows if views.of(t.tags)] for rows in (ready, unready))
    coming = bool(queued.unread) or not all(map(clock.overdue, unready))
    found.blocks = into_blocks(ready, clock, coming, rng)
    found.leave(found.blocks.thinned, ONLY_LATE)
    return found


def _within(
    matches: Sequence[tuple[int, Match]], room: Room, rng: np.random.Generator
) -> tuple[list[Match], float, float]:
    """Return those to take, their share of all that leave the queue, and the cell from which the
    blocks stay in it."""
    count = len(matches)
    sampled = count > room.pairs + room.backlog
    chosen = np.sort(rng.choice(count, room.pairs, replace=False)) if sampled else range(count)
    taken, size = list[Match](), 0
    for index in chosen[: room.pairs]:
        if size >= ROUND_BYTES:
            break
        taken.append(matches[index][1])
        size += sum(own.size for own in taken[-1].rows)
    if sampled or not room.backlog:
        return taken, len(taken) / max(count, 1), math.inf
    return taken, 1.0, min((cell for cell, _ in matches[len(taken) :]), default=math.inf)


def reason(why: str | None, before: str | None) -> str | None:
    """For a round without pairs. Silence does not hide why the last rows made none, `before`."""
    if why != NO_TRAFFIC or not before or ": " in before:
        return why
    return before if before.startswith(NO_TRAFFIC) else f"{why}; before that, {before}"


def _why(
    mode: Mode,
    closing: Sequence[Block],
    surplus: str | None,
    held: bool,
    waiting: bool,
    period: Period,
) -> str | None:
    """`closing` are the blocks that close without a pair. Many units that have all been counted
    only wait for the next period."""
    sides = {row.side for block in closing for row in block.rows}
    if mode == "canary" and len(sides) == 1:
        absent = SIDES[1 - min(sides)]
        return f"a block of time has no row of the {absent}; send those, or raise traffic.block"
    if any(block.known for block in closing):
        enough = mode != "canary" or period.pairs >= FEW_PAIRS
        return None if enough and any(block.repeats for block in closing) else NO_UNITS
    if sides:
        return APART
    return None if held else surplus or (None if waiting else NO_TRAFFIC)
