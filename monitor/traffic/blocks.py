"""This module cuts queued rows into blocks of time, which are numbered from the Unix epoch.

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
"""A side needs over 20 late rows to have a backlog, or over 100 if it has no timely rows."""
LONGEST_WAIT = 10
"""A block waits for its rows at most this many times `settle`."""
OLD_SECONDS = 3600.0
"""A row that comes this long after it began, and after the longest wait, is from an old log."""
FEW_ROWS, FEW_SHARE = 1, 0.002
"""The grace need not cover this many of the slowest rows, or this share if that is more."""


class Clock(NamedTuple):
    """A clock tells which rows are ready for a round.

    Attributes:
        closed: The time up to which blocks have closed.
        share: The share of the closed blocks' pairs that the last round sampled.
        grace: How many seconds blocks stay open beyond `settle`.
    """

    now: float
    settings: TrafficSettings
    closed: float = 0.0
    share: float = 1.0
    grace: float = 0.0

    @property
    def settled(self) -> float:
        return self.now - self.settings.settle - self.grace

    @property
    def longest_wait(self) -> float:
        return LONGEST_WAIT * self.settings.settle

    def with_grace_for(self, rows: Sequence[RowHeader]) -> "Clock":
        """Return the clock with a grace that covers the slow rows, if they are more than a few.

        Late rows make up for those that a block lacks only once they come as fast as they go
        missing. Until then, as after a quiet night, the quick replies alone could fire a test.
        """
        settle, longest = self.settings.settle, self.longest_wait
        waits = (row.received - row.at for row in rows if not row.again)
        delays = sorted(delay for delay in waits if settle < delay <= longest)
        if len(delays) <= (few := max(FEW_ROWS, int(FEW_SHARE * len(rows)))):
            return self
        return self._replace(grace=min(1.5 * delays[-1 - few], longest) - settle)

    def block_of(self, row: RowHeader) -> int:
        return math.floor(row.at / self.settings.block)

    def overdue(self, row: RowHeader) -> bool:
        return row.received > row.at + self.settings.settle

    def old(self, row: RowHeader) -> bool:
        return row.received > row.at + max(self.longest_wait, OLD_SECONDS)

    def ready(self, row: RowHeader) -> bool:
        """Return whether a row has settled. One that came after even the grace waits for `settle`
        again, as the other side's row may be just behind it."""
        if row.received > row.at + self.settings.settle + self.grace:
            return row.received <= self.now - self.settings.settle
        return row.at <= self.settled

    def split(self, rows: Sequence[RowHeader]) -> tuple[list[RowHeader], list[RowHeader]]:
        """Return the rows that are ready, and the others. The newest rows of an old log wait with
        the rest of it, so that it is tested in order of time."""
        waiting = (row.received for row in rows if self.old(row) and not self.ready(row))
        since, ready, unready = min(waiting, default=math.inf), list[RowHeader](), list[RowHeader]()
        for row in rows:
            (ready if row.received < since and self.ready(row) else unready).append(row)
        return ready, unready

    def late(self, row: RowHeader) -> bool:
        return row.at < self.closed and self.overdue(row)


class Blocks(NamedTuple):
    """`by_number` has each block's rows. Late rows that joined no block are either `thinned`, which
    means left out at the rate at which their blocks were sampled, or `waiting` for an open block.
    """

    by_number: dict[int, list[RowHeader]]
    thinned: Sequence[RowHeader] = ()
    waiting: Sequence[RowHeader] = ()


def into_blocks(
    rows: Sequence[RowHeader], clock: Clock, coming: bool, rng: np.random.Generator
) -> Blocks:
    """Put ready rows into blocks. `coming` says that the queue has timely rows that are not ready.

    Slow replies come late, so each block lacks its slowest. The late rows of earlier blocks make up
    for that, and must weigh no more and no less than the timely rows that they join. A row of an
    old log, or one that is sent again, is no slow reply, and keeps to the block of its time.
    """
    blocks: defaultdict[int, list[RowHeader]] = defaultdict(list)
    late, timely = list[RowHeader](), list[RowHeader]()
    for row in rows:
        live = not (row.again or clock.old(row))
        if live and clock.late(row):
            late.append(row)
        else:
            blocks[clock.block_of(row)].append(row)
            timely += [row] * live
    behind = _backlogged(late, timely) if timely or coming else {0, 1}
    stragglers, thinned = [row for row in late if row.side not in behind], list[RowHeader]()
    for row in (row for row in late if row.side in behind):
        (blocks[clock.block_of(row)] if rng.random() < clock.share else thinned).append(row)
    for row in stragglers if timely else ():
        blocks[clock.block_of(timely[rng.integers(len(timely))])].append(row)
    return Blocks(dict(blocks), thinned, () if timely else stragglers)


def _backlogged(late: Sequence[RowHeader], timely: Sequence[RowHeader]) -> set[int]:
    """Return the sides whose late rows outnumber the timely ones. Such rows are from a sender that
    is catching up, and in the open block they would set one hour against another."""
    on_time, backlogged = Counter(row.side for row in timely), set()
    for side, count in Counter(row.side for row in late).items():
        without_timely = max(len(timely), LONE_BACKLOG_ROWS)
        if count > (max(on_time[side], BACKLOG_ROWS) if on_time[side] else without_timely):
            backlogged.add(side)
    return backlogged
