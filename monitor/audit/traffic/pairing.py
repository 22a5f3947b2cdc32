"""Pairing a round's blocks in order of time, as far as their period goes. It reads no store and no
clock, and sees no reply."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.audit.traffic import matching
from monitor.audit.traffic.blocks import Clock
from monitor.audit.traffic.matching import Match, Unpaired
from monitor.audit.traffic.turns import Turns
from monitor.domain.periods import STALLED, Period
from monitor.domain.traffic import Mode, Ticket

SHORTEST_PERIOD = 10
"""A canary's period lasts at least this many blocks."""
REMEMBERED_UNITS = 10
"""A period ends once it has this many times the units that the queue has room for."""
NEAR_BLOCKS = 5
"""Groups and later turns have few rows, which a canary therefore pairs within this many blocks."""


class Block(NamedTuple):
    """A block that can close.

    Attributes:
        period: As it stands after the block.
        known: The block has rows of units that had been counted.
        repeats: What those count for, as `Period.repeats_in` has it.
    """

    cell: int
    rows: Sequence[Ticket]
    matches: Sequence[Match]
    period: Period
    known: bool
    repeats: int


@dataclass(frozen=True)
class Pairing:
    """It has what one round pairs its rows by. `twins` has the other row of each mirrored request,
    and `late` has the rows that have joined a later block than theirs."""

    mode: Mode
    turns: Turns
    clock: Clock
    twins: Mapping[Ticket, Ticket]
    late: Container[Ticket]
    rng: np.random.Generator

    def of_blocks(
        self,
        cells: Mapping[int, Sequence[Ticket]],
        unready: Sequence[Ticket],
        period: Period,
        limit: int,
    ) -> tuple[list[Block], list[int]]:
        """Return the blocks that can close, and the cells of those that stay open.

        A round's pairs are of one period. Live traffic's period ends with the round, so that no
        backlog grows. An old log's ends at once, and the blocks after it wait for the next round.
        """
        closing, held, unpaired = list[Block](), list[int](), dict[int, Unpaired]()
        clock, length, canary = self.clock, self.clock.settings.block, self.mode == "canary"
        open_cells = set(map(clock.cell, unready))
        for cell in sorted(cells):
            rows, end = matching.shuffled(cells[cell], self.rng), (cell + 1) * length
            near = [unpaired[n] for n in range(cell - NEAR_BLOCKS + 1, cell) if n in unpaired]
            made, left = self._matches(rows, near)
            arrivals = self.turns.end_block(end, len(made))
            if canary and not made and (cell in open_cells or end > clock.settled):
                held.append(cell)  # the other side's rows may yet come
                continue
            rows, unpaired[cell] = [*rows, *filter(None, map(self.twins.get, rows))], left
            known = bool(arrivals.known), period.repeats_in(arrivals)
            period = period.after(arrivals, SHORTEST_PERIOD * length, REMEMBERED_UNITS * limit)
            closing.append(Block(cell, rows, made, period, *known))
            if period.over and all(row.received > end + clock.longest for row in rows):
                break
        # Where both sides answer each request, a new period costs no alpha.
        if closing and (period.over or (period.waiting >= STALLED and not canary)):
            closing[-1] = closing[-1]._replace(period=period.following())
        return closing, held

    def _matches(
        self, rows: Sequence[Ticket], near: Sequence[Unpaired]
    ) -> tuple[list[Match], Unpaired]:
        if self.mode != "canary":
            began = matching.beginnings(rows, self.late, self.rng)
            return matching.by_request(rows, self.twins, self.turns, began), {}
        made, left = matching.by_turns(rows, self.turns)
        return made + matching.with_earlier(left, near), left
