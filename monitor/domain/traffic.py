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


@dataclass(frozen=True)
class QueueChange:
    """What a round's commit does to the queue.

    Attributes:
        gone: The rows that leave it.
        units: Those that are spent for the epoch.
        closed: Blocks before this time are closed, if that has moved.
        share: Of the pairs in those blocks, the share that the round took.
    """

    gone: Sequence[Ticket] = ()
    units: Sequence[str] = ()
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
    """

    pairs: Sequence[Pair] = ()
    rows: Sequence[Sequence[Ticket]] = ()
    passed: Sequence[Ticket] = ()
    surplus: Sequence[Ticket] = ()
    late: frozenset[Ticket] = field(default_factory=frozenset)
    closed: float | None = None
    share: float | None = None
    why: str | None = None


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
