"""What every source answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from monitor.audit.experiment import Experiment
from monitor.config.document import Place
from monitor.domain.probes import Pair
from monitor.domain.status import AlertKind, Idle, PolicyStatus
from monitor.store.bank import Entry


class Supply(NamedTuple):
    """The prompts to draw, the references taken from the bank, and why no pair will come."""

    fresh: int
    claimed: list[Entry]
    idle: Idle | None = None


class Paired(NamedTuple):
    """Whole pairs, those of them that the scorer `failed` looks at, and replies for the bank."""

    pairs: Sequence[Pair]
    attempted: Sequence[Pair]
    deposits: Sequence[Entry] = ()


class Source(ABC):
    bank: str | None = None
    """Its name in the bank, if it keeps references there."""
    calls_per_pair = 2
    when_empty: str | None = None
    """What to tell the user when the bank has run out."""
    no_gate: str | None = None
    """Why a gate cannot use it, if it cannot."""
    banks_candidate = False
    """Its bank holds the candidate's own replies, so those since a shift must go."""

    def __init__(self, experiment: Experiment) -> None:
        self.policy = experiment.policy

    @abstractmethod
    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """For at most that many pairs. What is claimed leaves the bank in this transaction."""

    @abstractmethod
    def pair_up(self, claimed: Sequence[Entry], asked: Sequence[Pair], now: float) -> Paired:
        """`asked` has the live sides' outcomes: for the claimed prompts, then for the fresh."""

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        """A summary for each alert of its own whose condition holds."""
        return {}

    def doubts(self) -> Iterable[tuple[Place, str]]:
        """What `check` warns of."""
        return ()
