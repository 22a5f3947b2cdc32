"""Which queued rows a round takes, which it leaves over, and which wait. It reads no store and no
clock, and sees no reply."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.audit.traffic import matching
from monitor.audit.traffic.blocks import Blocks, Clock, into_blocks
from monitor.audit.traffic.matching import Match
from monitor.audit.traffic.views import Views
from monitor.domain.probes import SIDES
from monitor.domain.traffic import Cut, Mode, Ticket

ROUND_BYTES = 64 << 20
# These go into alerts, which keep only what comes before a colon.
NO_TRAFFIC = "no new traffic has come"
NO_UNITS = "new units have run out, and a canary takes each unit once in an epoch"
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
        spent: In a canary, those of their units that have had a row in this epoch.
        bereft: If mirrored, the ids whose twins have left the queue.
    """

    tickets: Sequence[Ticket]
    unread: int = 0
    spent: Container[str] = ()
    bereft: Container[str] = ()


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
    tickets = sorted(queued.tickets)
    if mode != "mirrored":  # where a slow reply is lost, and so needs no waiting for
        clock = clock.waiting_for(tickets)
    ready = [own for own in tickets if clock.ready(own)]
    unready = [own for own in tickets if not clock.ready(own)]
    if mode == "mirrored":
        found = _with_twins(ready, tickets, queued, clock)
    else:
        found = _by_time(mode, ready, unready, queued, views, clock, rng)
    open_cells = {clock.cell(own) for own in unready}
    blocks: dict[int, list[Ticket]] = {}
    matches: list[tuple[int, Match]] = []
    held = []
    for cell, rows in sorted(found.blocks.cells.items()):
        rows = matching.shuffled(rows, rng)
        if mode != "canary":
            began = matching.beginnings(rows, found.late, rng)
            made, others = matching.by_request(rows, found.twins, views, began)
            found.leave(others, NO_TAGS)
            rows = [own for match in made for own in match.rows]
        elif not (made := matching.by_turns(rows, views)) and (
            cell in open_cells or (cell + 1) * clock.settings.block > clock.settled
        ):
            held.append(cell)  # the other side's rows may yet come
            continue
        blocks[cell] = rows
        matches += ((cell, own) for own in made)
    taken, share, rest = _within(matches, room, rng)
    used = {own for match in taken for own in match.rows}
    passed = [t for cell, rows in blocks.items() if cell not in rest for t in rows if t not in used]
    timely = [cell for cell, rows in blocks.items() if not found.late.issuperset(rows)]
    ends = [min(clock.settled, (max(timely) + 1) * clock.settings.block)] if timely else []
    starts = [cell * clock.settings.block for cell in (*held, *rest) if ends]
    why = None
    if not matches:
        sides = {own.side for rows in blocks.values() for own in rows}
        waiting = bool(unready or queued.unread or found.blocks.waiting)
        why = _why(sides, found.why, bool(held), waiting)
    cut = Cut(
        rows=[own.rows for own in taken],
        passed=passed,
        surplus=found.surplus,
        late=found.late,
        closed=min([*ends, *starts], default=None),
        share=share if timely and matches else None,
        why=why,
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
    mode: Mode,
    ready: Sequence[Ticket],
    unready: Sequence[Ticket],
    queued: Queued,
    views: Views,
    clock: Clock,
    rng: np.random.Generator,
) -> _Sorted:
    found = _Sorted(late=frozenset(filter(clock.late, ready)))
    if mode == "canary":
        # Only a row that some test looks at stands for its unit.
        found.leave([own for own in ready if not views.of(own.tags)], NO_TAGS)
        ready, unready = ([t for t in rows if views.of(t.tags)] for rows in (ready, unready))
        again = matching.repeats([*ready, *unready], queued.spent)
        found.leave([own for own in ready if own in again], NO_UNITS)
        ready = [own for own in ready if own not in again]
    coming = bool(queued.unread) or not all(map(clock.overdue, unready))
    found.blocks = into_blocks(ready, clock, coming, rng)
    found.leave(found.blocks.thinned, ONLY_LATE)
    return found


def _within(
    matches: Sequence[tuple[int, Match]], room: Room, rng: np.random.Generator
) -> tuple[list[Match], float, set[int]]:
    """Those to take, their share of all that leave the queue, and the blocks that stay in it."""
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
        return taken, len(taken) / max(count, 1), set()
    return taken, 1.0, {cell for cell, _ in matches[len(taken) :]}


def reason(why: str | None, before: str | None) -> str | None:
    """For a round without pairs. Silence does not hide why the last rows made none, `before`."""
    if why != NO_TRAFFIC or not before or ": " in before:
        return why
    return before if before.startswith(NO_TRAFFIC) else f"{why}; before that, {before}"


def _why(sides: set[int], surplus: str | None, held: bool, waiting: bool) -> str | None:
    """`sides` are those with rows in blocks that closed without a pair."""
    if sides and surplus == NO_UNITS:
        return NO_UNITS
    if len(sides) == 1:
        absent = SIDES[1 - min(sides)]
        return f"a block of time has no row of the {absent}; send those, or raise traffic.block"
    if sides:
        return APART
    return None if held else surplus or (None if waiting else NO_TRAFFIC)
