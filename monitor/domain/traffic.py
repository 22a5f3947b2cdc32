"""Rows of live traffic, from the request that posts them to the round that takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from monitor.domain.errors import InputError
from monitor.domain.probes import SIDES, Outcome, Pair, Prompt, Side

Mode = Literal["shadow", "mirrored", "canary"]
Fate = Literal["received", "used", "left_over", "late", "duplicate"]
"""A row that was received is queued, used or left over. It may be late as well."""
FATES: tuple[Fate, ...] = get_args(Fate)
Refusal = Literal["token", "bad_row", "too_large", "queue_full", "busy"]
SPENT = 2**30
"""The count of a unit that can give no test another row in this period."""
FEW_UNITS, HALF_A_DAY = 200, 43200.0
_QUEUE = "queue/"


class TooLarge(InputError):
    """A row or a request is past a limit, so sending it again is of no use."""


class Posted(NamedTuple):
    """One request and what became of it. The prompt has the row's id and tags."""

    id: str
    side: Side
    at: float
    prompt: Prompt
    outcome: Outcome
    unit: str | None = None


class Ticket(NamedTuple):
    """What a round knows of a queued row when it chooses. So it cannot go by the reply.

    Attributes:
        batch: With `slot`, where the row itself is.
        side: An index into `SIDES`.
        id: A keyed hash, as is `unit`.
        size: In bytes. It may only end a round after this row, and never keep the row out.
    """

    batch: int
    slot: int
    side: int
    at: float
    received: float
    id: str
    unit: str | None
    tags: tuple[str, ...]
    size: int = 0


class Period(NamedTuple):
    """A stretch of an epoch in which each unit counts once. Times are those of rows.

    It is looked at now and then, and ends when its units have run out: few rows are still *fresh*,
    that is, from a unit that a test has not had yet, and more are repeats.

    Attributes:
        first_at: When the epoch's first row with a unit began.
        looked_at: When it was last looked at. `fresh` and `repeats` count the rows since.
        counted: All of its fresh rows.
    """

    number: int = 0
    first_at: float = 0.0
    looked_at: float = 0.0
    counted: int = 0
    fresh: int = 0
    repeats: int = 0

    def after(self, at: float, fresh: int, repeats: int, shortest: float, most: int) -> "Period":
        """Return it with a block that ends at that time. A period has at `most` that many fresh
        rows, and is looked at ever more seldom, from every `shortest` seconds to twice a day."""
        if not (fresh or repeats):
            return self
        first, looked, counted = self.first_at or at, self.looked_at or at, self.counted + fresh
        new = Period(
            self.number, first, looked, counted, self.fresh + fresh, self.repeats + repeats
        )
        wait = max((looked - first) / 2, shortest) if counted >= FEW_UNITS else HALF_A_DAY
        if counted < most and at - looked < min(wait, HALF_A_DAY):
            return new
        run_out = new.fresh < min(counted / 10, new.repeats)
        new = new._replace(looked_at=at, fresh=0, repeats=0)
        return new.following() if run_out or counted >= most else new

    def following(self) -> "Period":
        return Period(self.number + 1, self.first_at, self.looked_at)


class Stream(NamedTuple):
    """What rounds have learned of a policy's traffic.

    Attributes:
        began: When each side's first row began, or 0 if its rows do not say so, or None before any.
        sample: The share of the rows that is kept while their delays are not known yet.
        grace: How long beyond `settle` its slow rows have lately taken.
    """

    began: tuple[float | None, float | None] = (None, None)
    sample: float = 1.0
    grace: float = 0.0
    period: Period = Period()

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Stream":
        return cls((row[0][0], row[0][1]), row[1], row[2], Period(*row[3]))


@dataclass(frozen=True)
class QueueChange:
    """What a round's commit does to the queue.

    Attributes:
        gone: The rows that leave it.
        units: The new counts of units in the `period` with that number.
        stream: The stream after the round, whose period may be the next.
        closed: Blocks before this time are closed, if that has moved.
        share: Of the pairs in those blocks, the share that the round took.
    """

    gone: Sequence[Ticket] = ()
    units: Mapping[str, int] = field(default_factory=dict)
    period: int = 0
    stream: Stream | None = None
    closed: float | None = None
    share: float | None = None


@dataclass(frozen=True)
class Cut:
    """What a round has chosen from the queue. Nothing leaves the queue before its commit.

    Attributes:
        pairs: In the order of the bets. In shadow, the candidate is still to be asked.
        rows: For each pair, the rows that it is made of.
        passed: Rows that could have been in a pair. They stay if the round ends early.
        surplus: Rows that never can be.
        late: Those of all these that came after their block had closed.
        why: What keeps pairs from coming. None if there are some, or some are on their way.
        marks: For a row with a unit, that unit's counts once the row has left the queue.
        period: The number of the period that the pairs belong to.
        stream: The stream once all of these rows have left.
    """

    pairs: Sequence[Pair] = ()
    rows: Sequence[Sequence[Ticket]] = ()
    passed: Sequence[Ticket] = ()
    surplus: Sequence[Ticket] = ()
    late: frozenset[Ticket] = field(default_factory=frozenset)
    closed: float | None = None
    share: float | None = None
    why: str | None = None
    marks: Mapping[Ticket, Mapping[str, int]] = field(default_factory=dict)
    period: int = 0
    stream: Stream | None = None


def total_key(side: int, fate: Fate) -> str:
    """Among a policy's totals."""
    return f"traffic_rows/{SIDES[side]}/{fate}"


def limit_key(mode: Mode) -> str:
    """Among a policy's limits, that of its queue."""
    return _QUEUE + mode


class Traffic(NamedTuple):
    """`rows` counts them by side and fate, over all epochs. `limit` is the queue's."""

    mode: str
    limit: int
    rows: Mapping[str, Mapping[str, int]]

    @classmethod
    def of(cls, limits: Mapping[str, float], totals: Mapping[str, float]) -> "Traffic | None":
        if not (key := next((own for own in limits if own.startswith(_QUEUE)), None)):
            return None
        mode, rows = key.removeprefix(_QUEUE), dict[str, dict[str, int]]()
        for index, side in enumerate(SIDES[: 1 if mode == "shadow" else 2]):
            own = rows[side] = {fate: int(totals.get(total_key(index, fate), 0)) for fate in FATES}
            own["queued"] = own["received"] - own["used"] - own["left_over"]
        return cls(mode, int(limits[key]), rows)

    def total(self, name: str) -> int:
        return sum(own[name] for own in self.rows.values())

    def to_json(self) -> dict[str, Any]:
        totals = {name: self.total(name) for name in (*FATES, "queued")}
        return {"mode": self.mode, **totals, "queue_limit": self.limit, "sides": self.rows}
