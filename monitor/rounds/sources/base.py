"""What every source answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import sqlalchemy as sa

from monitor.config.document import Place
from monitor.domain.incidents import Incident
from monitor.domain.messages import Pair
from monitor.domain.status import AlertKind, Idle, PolicyStatus
from monitor.domain.traffic import Selection
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import sides
from monitor.store.bank import BankEntry
from monitor.store.baselines import Baseline


class Supply(NamedTuple):
    """The prompts to draw, the references taken from the bank, and why no pair will come. Traffic
    has a `cut` of its queue instead."""

    fresh: int
    claimed: list[BankEntry]
    idle: Idle | None = None
    cut: Selection | None = None


class Paired(NamedTuple):
    """Whole pairs, those of them that the scorer `failed` looks at, and replies for the bank."""

    pairs: Sequence[Pair]
    attempted: Sequence[Pair]
    deposits: Sequence[BankEntry] = ()


class Source(ABC):
    bank: str | None = None
    """Its name in the bank, if it keeps references there."""
    baseline: Baseline | None = None
    """Its recordings, if its references are recorded."""
    calls_per_pair = 2
    when_empty: str | None = None
    """What to tell the user when the bank has run out."""
    no_gate: str | None = None
    """Why a gate cannot use it, if it cannot."""
    banks_candidate = False
    """Its bank holds the candidate's own replies, so those since a shift are the changed
    model's."""

    def __init__(self, loaded: LoadedPolicy) -> None:
        self.policy, self.scorers = loaded.policy, loaded.scorers

    @property
    def paid_calls(self) -> int:
        """For one pair, with those of the judges."""
        replies = 2 if self.policy.paired else 1
        return self.calls_per_pair + sum(own.helper_calls(replies) for own in self.scorers.values())

    @property
    def probes(self) -> bool:
        """Whether a fault is tried with one pair, before a whole round is paid for again."""
        return True

    def scheduled_pairs(self) -> float:
        """In a day, whatever the budget."""
        return self.policy.schedule.pairs * self.policy.schedule.rounds_per_day()

    def daily_pairs(self) -> float:
        """Of scheduled rounds, within a budget of calls."""
        return min(self.scheduled_pairs(), self._paid_pairs())

    def daily_follow_ups(self) -> float:
        """The most pairs that follow-ups can add to a day."""
        schedule = self.policy.schedule
        spare = self._paid_pairs() - self.daily_pairs()
        return min(schedule.follow_up * schedule.rounds_per_day(), spare)

    def _paid_pairs(self) -> float:
        budget = self.policy.budget
        paid = self.paid_calls
        return budget.calls // paid if budget and budget.calls and paid else math.inf

    def limit(self, pairs: float, banked: int | None) -> Literal["lag", "baseline"] | None:
        """What ends the test of a shift before it has had that many pairs."""
        return None

    @abstractmethod
    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """For at most that many pairs. What is claimed leaves the bank in this transaction."""

    def take_more(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """The same for a follow-up."""
        return self.take(connection, status, pairs, now)

    def drain(
        self, connection: sa.Connection, status: PolicyStatus, now: float
    ) -> Selection | None:
        """For a round that can take no pair: the traffic that goes by unused."""
        return None

    def enrol(self, connection: sa.Connection) -> None:  # noqa: B027 - optional
        """Prepare what the store holds for it, before its policy's first round."""

    def untested(self, connection: sa.Connection) -> float | None:
        """Return the share of the prompts that its next rounds cannot draw, or None if it has
        nothing left for them."""
        return 0.0

    def marked(self, status: PolicyStatus, claimed: Sequence[BankEntry]) -> PolicyStatus:
        """Return the status with the open tests marked that cannot recover on these references."""
        return status

    def tainted(self, status: PolicyStatus, ended: Sequence[Incident]) -> list[tuple[float, float]]:
        """Return the times whose banked replies are of no use now that these incidents have
        ended."""
        return []

    def sort(self, asked: Sequence[Pair]) -> Sequence[Pair]:
        """With each failure as lost or as dropped, where this source differs from the usual."""
        return asked

    @abstractmethod
    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        """`asked` has the live sides' outcomes: for the claimed prompts, then for the fresh."""

    def admit(self, pairs: Sequence[Pair], *, first: bool) -> list[Pair]:
        """Those to bet on. With `first`, the epoch has had none yet."""
        return sides.admit(pairs, first=first)

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        """A summary for each alert of its own whose condition holds."""
        return {}

    def doubts(self) -> Iterable[tuple[Place, str]]:
        """What `check` warns of."""
        return ()
