"""These records follow a row of live traffic, from its post to the round that takes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, Failure, Outcome, Pair, Prompt, Side
from monitor.domain.periods import Period, RowCounts
from monitor.domain.returning_users import UserTurn

Mode = Literal["shadow", "mirrored", "canary"]
Fate = Literal["received", "used", "left_over", "late", "duplicate"]
"""A row that was received is queued, used or unused (`left_over`). It may be late as well."""
FATES: tuple[Fate, ...] = get_args(Fate)
Refusal = Literal["token", "bad_row", "too_large", "queue_full", "busy"]
SPENT = 2**30
"""A unit gets this count once it can give no test another row in this period."""
YOUNG_ROWS = 50
"""A side's delays are known once this many of its rows have been given the longest wait."""
NO_TWIN = Failure("lost", "no_twin", "no row with this id came within traffic.settle")
_QUEUE = "queue/"


def topic_tags(count: int) -> tuple[str, ...]:
    """Return the tags of that many topics. Those of another count are other topics."""
    return tuple(f"topic {number} of {count}" for number in range(1, count + 1))


def is_topic(tag: str) -> bool:
    return bool(re.fullmatch(r"topic \d+ of \d+", tag))


class TooLarge(InputError):
    """A row or a request is past a limit, so sending it again is of no use."""


class PostedRow(NamedTuple):
    """A `PostedRow` is one request and its outcome. The prompt has the row's id and tags. A row
    that was a span has its `trace`. One that has only an id, a side and scores may be for an
    earlier row, which it then `amends`, and one that says so never is a row itself."""

    id: str
    side: Side
    at: float
    prompt: Prompt
    outcome: Outcome
    unit: str | None = None
    trace: str | None = None
    amends: Literal["perhaps", "surely"] | None = None

    def variant(self, received: float) -> str:
        """Return what tells this row from other rows with the same side and id."""
        if self.trace:
            return self.trace
        return self.prompt.request_key if self.at == received else f"{self.at:.3f}"


class LateScores(NamedTuple):
    """`LateScores` are for the newest row with this id, on each of these sides that has one."""

    id: str
    sides: Sequence[int]
    scores: Mapping[str, float]


class Unused(NamedTuple):
    """`Unused` is what is remembered of a row that no test has used, in case it is sent again.

    Attributes:
        period: The serial number of the period in which it was counted as a turn, if it was.
        views: The views that this turn was for, as `Views.suffix` names them.
    """

    period: int | None = None
    views: tuple[str, ...] = ()

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Unused":
        return cls(row[0], tuple(row[1]))


class RowHeader(NamedTuple):
    """A `RowHeader` is a queued row without its content, so that no choice can go by the reply.

    Attributes:
        batch: With `slot`, where the row itself is.
        side: An index into `SIDES`.
        id: A keyed hash, as is `unit`.
        size: In bytes. It may only end a round after this row, and never keep the row out.
        variant: A keyed hash of what tells it from other rows with its id.
        again: What is remembered of the row, if it has come before and was not used.
        kept: It waits to be a reference, and so its times have the policy's lag added.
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
    variant: str = ""
    again: Unused | None = None
    kept: bool = False

    @property
    def dated(self) -> bool:
        """Return whether the sender gave the row a time. Otherwise it has that of its arrival."""
        return self.at != self.received

    @classmethod
    def from_stored(cls, row: list[Any]) -> "RowHeader":
        """Read a stored header. Storage format 0005 ends with `size`."""
        row[7] = tuple(row[7])
        if len(row) > 10 and row[10]:
            row[10] = Unused.from_stored(row[10])
        return cls(*row)


class TrafficState(NamedTuple):
    """`TrafficState` is what rounds have learned of a policy's traffic.

    Attributes:
        timed: How many of each side's rows have been given the longest wait.
        young_at: The time of the last round at which its delays were not known yet.
        sample: The share that is kept of the rows up to then.
        grace: How long beyond `settle` its slow rows have lately taken.
        dense: In a canary, the last block that closed had both sides.
    """

    timed: tuple[int, int] = (0, 0)
    young_at: float = 0.0
    sample: float = 1.0
    grace: float = 0.0
    period: Period = Period()
    dense: bool = False

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "TrafficState":
        timed, young_at, sample, grace, stored, *rest = row
        period = Period(*stored)
        earlier, lately = RowCounts(*period.earlier), RowCounts(*period.lately)
        period = period._replace(earlier=earlier, lately=lately)
        return cls((timed[0], timed[1]), young_at, sample, grace, period, *rest)

    @classmethod
    def of_unknown_past(cls, rows: int) -> "TrafficState":
        """Return the state of a queue that had that many rows in storage format 0005. All count as
        fresh, so its period ends at the first check if its units have run out."""
        period = Period(pairs=rows, earlier=RowCounts(1, rows, rows))
        return cls((YOUNG_ROWS, YOUNG_ROWS), period=period)


@dataclass(frozen=True)
class QueueChange:
    """A `QueueChange` is what a round's commit does to the queue.

    Attributes:
        gone: The rows that leave the queue.
        unused: The rows among those that may be sent again.
        units: The new counts of units in the `period` with that number.
        stream: The traffic's state after the round, whose period may be the next.
        closed: Blocks before this time are closed, if that has moved.
        share: Of the pairs in those blocks, the share that the round took.
        turns: By behavior, the first and second turns among the rows that leave, in order of time.
        session: How long a user is given to come back for a later turn.
        more: The rest of an old log is ready for another round.
    """

    gone: Sequence[RowHeader] = ()
    unused: Mapping[RowHeader, Unused] = field(default_factory=dict)
    units: Mapping[str, int] = field(default_factory=dict)
    period: int = 0
    stream: TrafficState | None = None
    closed: float | None = None
    share: float | None = None
    turns: Mapping[str, Sequence[UserTurn]] = field(default_factory=dict)
    session: float = 0.0
    more: bool = False


@dataclass(frozen=True)
class Selection:
    """A `Selection` is what a round has chosen from the queue, where it stays until the commit.

    Attributes:
        pairs: The pairs in the order of the bets. In shadow, the candidate is still to be asked.
        rows: For each pair, the rows that it is made of.
        passed: Rows that could have been in a pair. They stay if the round ends early.
        surplus: Rows that can never be in a pair.
        late: The rows, among all of these, that came after their block had closed.
        why: What keeps pairs from coming. None if there are some, or some are on their way.
        marks: For a row with a unit, that unit's counts once the row has left the queue.
        counted: For a row that has been counted as a turn, what to remember if it is not used.
        period: The number of the period that the pairs belong to.
        stream: The traffic's state once all of these rows have left.
        turns: For a row that is a user's first or second turn, each behavior that counts it so.
        session: The policy's `traffic.session`.
        more: The rest of an old log is ready for another round.
    """

    pairs: Sequence[Pair] = ()
    rows: Sequence[Sequence[RowHeader]] = ()
    passed: Sequence[RowHeader] = ()
    surplus: Sequence[RowHeader] = ()
    late: frozenset[RowHeader] = field(default_factory=frozenset)
    closed: float | None = None
    share: float | None = None
    why: str | None = None
    marks: Mapping[RowHeader, Mapping[str, int]] = field(default_factory=dict)
    counted: Mapping[RowHeader, Unused] = field(default_factory=dict)
    period: int = 0
    stream: TrafficState | None = None
    turns: Mapping[RowHeader, Sequence[tuple[str, UserTurn]]] = field(default_factory=dict)
    session: float = 0.0
    more: bool = False


def total_key(side: int, fate: Fate) -> str:
    """Return the key under which a policy's totals count these rows."""
    return f"traffic_rows/{SIDES[side]}/{fate}"


def limit_key(mode: Mode) -> str:
    """Return the key under which a policy's limits hold that of its queue."""
    return _QUEUE + mode


class Traffic(NamedTuple):
    """`Traffic` counts `rows` by side and fate, over all epochs. `limit` is the queue's. Of the
    `scores` that came after their rows, some were `added` and some came too `late`."""

    mode: str
    limit: int
    rows: Mapping[str, Mapping[str, int]]
    scores: Mapping[str, int] = {}
    lag: float = 0.0

    @classmethod
    def of(cls, limits: Mapping[str, float], totals: Mapping[str, float]) -> "Traffic | None":
        if not (key := next((name for name in limits if name.startswith(_QUEUE)), None)):
            return None
        mode, rows = key.removeprefix(_QUEUE), dict[str, dict[str, int]]()
        for index, side in enumerate(SIDES[: 1 if mode == "shadow" else 2]):
            row = rows[side] = {fate: int(totals.get(total_key(index, fate), 0)) for fate in FATES}
            row["queued"] = row["received"] - row["used"] - row["left_over"]
        scores = {fate: int(totals.get(f"traffic_scores/{fate}", 0)) for fate in ("added", "late")}
        scores = scores if any(scores.values()) else {}
        return cls(mode, int(limits[key]), rows, scores, limits.get("lag", 0.0))

    def total(self, name: str) -> int:
        return sum(counts[name] for counts in self.rows.values())

    def to_json(self) -> dict[str, Any]:
        totals = {name: self.total(name) for name in (*FATES, "queued")}
        shown = {"mode": self.mode, **totals, "queue_limit": self.limit, "sides": self.rows}
        shown |= {"lag": self.lag} if self.lag else {}
        return shown | {f"{fate}_scores": count for fate, count in self.scores.items()}
