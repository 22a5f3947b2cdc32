"""This module decides when the users of live traffic may count again. Times are those of rows.

A test takes one row of each unit, so it starves once the same users keep coming back. Whether it
has is told from the units that come, and never from their replies.

A canary's users keep their sides, so its tests begin afresh in each period, with the part of alpha
that `repeat_share` gives. In the other modes no user is tied to a side, and the tests go on.
"""

from collections.abc import Set
from typing import NamedTuple

FEW_PAIRS = 50
"""A period with fewer pairs than this could hardly find a shift."""
RUN_OUT = 1 / 3
"""Units have run out once the share of fresh rows is below this part of the period's mean."""
_MIN_EXPECTED_ROWS = 20
"""A check for whether units have run out waits until it can expect this many fresh rows."""
_THREE_HOURS, _HALF_A_DAY = 3 * 3600.0, 12 * 3600.0
STALLED = 50
"""After this many known units in a row, and no fresh row, a test is getting nothing."""


class Arrivals(NamedTuple):
    """`Arrivals` says what one block of time brought, up to `at`.

    Attributes:
        fresh: The rows that a test took from a unit for the first time in this period.
        known: The units that had other rows than those.
    """

    at: float
    pairs: int
    fresh: int
    known: Set[str]


class RowCounts(NamedTuple):
    """`RowCounts` counts the `rows` with a unit `since` a time, and the `fresh` ones among them. A
    known unit's rows count as one in each block."""

    since: float = 0.0
    fresh: int = 0
    rows: int = 0

    def plus(self, at: float, fresh: int, rows: int) -> "RowCounts":
        return RowCounts(self.since or at, self.fresh + fresh, self.rows + rows)


class Period(NamedTuple):
    """A `Period` is a stretch of an epoch in which each unit counts once.

    Attributes:
        first_at: When the epoch's first row with a unit began.
        earlier: Its rows up to the last check for whether units have run out.
        lately: Its rows since that check.
        lone_unit: The known unit that was the only one in the last block that had any.
        waiting: The known units that have come since the last fresh row.
        over: The period is to end, as its units have run out.
        serial: The period's number among those of all epochs. `number` counts within one.
    """

    number: int = 0
    first_at: float = 0.0
    pairs: int = 0
    earlier: RowCounts = RowCounts()
    lately: RowCounts = RowCounts()
    lone_unit: str | None = None
    waiting: int = 0
    over: bool = False
    serial: int = 0

    @property
    def begun(self) -> bool:
        return bool(self.earlier.rows or self.lately.rows)

    def repeats_in(self, block: Arrivals) -> int:
        """Return how many known units came. A unit that comes alone again and again counts once, so
        that no single user can begin a period, and count again in it."""
        return len(block.known - {self.lone_unit})

    def after(self, block: Arrivals, shortest: float, most: int) -> "Period":
        """Return the period with that block added. It lasts at least `shortest` seconds, unless it
        has had the `most` fresh rows that are remembered."""
        if not (block.fresh or block.known):
            return self
        repeats = self.repeats_in(block)
        lone_unit = None if repeats else self.lone_unit
        new = self._replace(
            first_at=self.first_at or block.at,
            pairs=self.pairs + block.pairs,
            lately=self.lately.plus(block.at, block.fresh, block.fresh + repeats),
            lone_unit=min(block.known) if len(block.known) == 1 else lone_unit,
            waiting=0 if block.fresh else self.waiting + repeats,
        )
        if new.over or new.earlier.fresh + new.lately.fresh >= most:
            return new._replace(over=True)
        return new._checked_at(block.at, shortest)

    def following(self) -> "Period":
        return Period(self.number + 1, self.first_at, serial=self.serial + 1)

    def _checked_at(self, at: float, shortest: float) -> "Period":
        """Check whether units have run out. Each period leaves less alpha to the next, so periods
        must last ever longer."""
        earlier, lately = self.earlier, self.lately
        expected = lately.rows * (earlier.fresh / earlier.rows if earlier.fresh else 1.0)
        enough = max(_MIN_EXPECTED_ROWS, earlier.fresh / 10)
        if expected < enough and at - lately.since < _HALF_A_DAY:
            return self
        least = max(min((at - self.first_at) / 3, _THREE_HOURS), shortest)
        age = at - (earlier.since or lately.since)
        old = age >= (least if self.pairs >= FEW_PAIRS else _HALF_A_DAY)
        over = old and lately.fresh < RUN_OUT * expected
        return self._replace(earlier=earlier.plus(*lately), lately=RowCounts(), over=over)
