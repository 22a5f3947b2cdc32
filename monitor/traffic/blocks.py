"""Cutting queued rows into blocks of time. It reads no store and no clock, and sees no reply.

The mix of questions drifts by the hour, and a canary's share of it changes. So rows are compared
only within a block, in which both are taken to hold still.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.config.traffic import TrafficSettings
from monitor.domain.traffic import RowHeader

BACKLOG_ROWS, LONE_BACKLOG_ROWS = 20, 100
"""So many late rows of a side are no backlog: if it has timely ones too, and if it has none."""
LONGEST_WAIT = 10
"""In times `settle`."""
OLD_SECONDS = 3600.0
"""A row that comes this long after it began, and after the longest wait, is from an old log."""
FEW_ROWS, FEW_SHARE = 1, 0.002


class Clock(NamedTuple):
    """`closed` and `share` are the queue's. Blocks stay open for `grace` beyond `settle`."""

    now: float
    settings: TrafficSettings
    closed: float = 0.0
    share: float = 1.0
    grace: float = 0.0

    @property
    def settled(self) -> float:
        return self.now - self.settings.settle - self.grace

    @property
    def longest(self) -> float:
        """Return the longest that a block waits for its rows."""
        return LONGEST_WAIT * self.settings.settle

    def waiting_for(self, tickets: Sequence[RowHeader]) -> "Clock":
        """With a grace that covers the queue's slow rows, if they are more than a few.

        Late rows make up for those that a block lacks only once they come as fast as they go
        missing. Until then, as after a quiet night, the quick replies alone can fire.
        """
        settle, longest = self.settings.settle, self.longest
        taken = (ticket.received - ticket.at for ticket in tickets if not ticket.again)
        delays = sorted(delay for delay in taken if settle < delay <= longest)
        if len(delays) <= (few := max(FEW_ROWS, int(FEW_SHARE * len(tickets)))):
            return self
        return self._replace(grace=min(1.5 * delays[-1 - few], longest) - settle)

    def cell(self, ticket: RowHeader) -> int:
        return math.floor(ticket.at / self.settings.block)

    def overdue(self, ticket: RowHeader) -> bool:
        return ticket.received > ticket.at + self.settings.settle

    def old(self, ticket: RowHeader) -> bool:
        return ticket.received > ticket.at + max(self.longest, OLD_SECONDS)

    def ready(self, ticket: RowHeader) -> bool:
        """A row that came after even the grace waits for `settle` again, as the other side's may
        be just behind it."""
        if ticket.received > ticket.at + self.settings.settle + self.grace:
            return ticket.received <= self.now - self.settings.settle
        return ticket.at <= self.settled

    def split(self, tickets: Sequence[RowHeader]) -> tuple[list[RowHeader], list[RowHeader]]:
        """Return the rows that are ready, and the others. The newest rows of an old log wait with
        the rest of it, so that it is tested in order of time."""
        waiting = (row.received for row in tickets if self.old(row) and not self.ready(row))
        since, ready, unready = min(waiting, default=math.inf), list[RowHeader](), list[RowHeader]()
        for row in tickets:
            (ready if row.received < since and self.ready(row) else unready).append(row)
        return ready, unready

    def late(self, ticket: RowHeader) -> bool:
        return ticket.at < self.closed and self.overdue(ticket)


class Blocks(NamedTuple):
    """
    Attributes:
        cells: Each block's rows, by its number on the grid of `traffic.block`.
        thinned: Late rows that are left out at the rate at which their blocks were sampled.
        waiting: Late rows that stay for the next open block.
    """

    cells: dict[int, list[RowHeader]]
    thinned: Sequence[RowHeader] = ()
    waiting: Sequence[RowHeader] = ()


def into_blocks(
    rows: Sequence[RowHeader], clock: Clock, coming: bool, rng: np.random.Generator
) -> Blocks:
    """Of rows that are ready. More are `coming` if timely ones are queued and not ready.

    Slow replies come late, so each block lacks its slowest. The late rows of earlier blocks make up
    for that, and must weigh no more and no less than the timely rows that they join. A row of an
    old log, or one that is sent again, is no slow reply, and keeps to the block of its time.
    """
    cells: defaultdict[int, list[RowHeader]] = defaultdict(list)
    late, timely = list[RowHeader](), list[RowHeader]()
    for row in rows:
        live = not (row.again or clock.old(row))
        if live and clock.late(row):
            late.append(row)
        else:
            cells[clock.cell(row)].append(row)
            timely += [row] * live
    behind = _backlogged(late, timely) if timely or coming else {0, 1}
    stragglers, thinned = [own for own in late if own.side not in behind], list[RowHeader]()
    for row in (own for own in late if own.side in behind):
        (cells[clock.cell(row)] if rng.random() < clock.share else thinned).append(row)
    for row in stragglers if timely else ():
        cells[clock.cell(timely[rng.integers(len(timely))])].append(row)
    return Blocks(dict(cells), thinned, () if timely else stragglers)


def _backlogged(late: Sequence[RowHeader], timely: Sequence[RowHeader]) -> set[int]:
    """The sides whose late rows outnumber the timely ones. Those are no slow replies, but a
    sender that is catching up. In the open block they would set one hour against another."""
    on_time = Counter(own.side for own in timely)
    return {
        side
        for side, count in Counter(own.side for own in late).items()
        if count
        > (
            max(on_time[side], BACKLOG_ROWS)
            if on_time[side]
            else max(len(timely), LONE_BACKLOG_ROWS)
        )
    }
