"""`Source` is what the stages of a round know about where pairs come from."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from monitor.config.document import Place
from monitor.domain.incidents import Incident
from monitor.domain.messages import SIDES, Pair
from monitor.domain.status import AlertKind, Idle, PolicyStatus
from monitor.domain.traffic import QueueChange, Selection
from monitor.policy.costs import guessed_dollars
from monitor.policy.grouping import PromptSets
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Asked, Drawn, Plan
from monitor.rounds.sides import Sides
from monitor.scorers.provided import Provided
from monitor.store.bank import BankEntry
from monitor.store.baselines import Baseline
from monitor.store.database import Database


class Supply(NamedTuple):
    """A source supplies a round with these parts of its `Plan`."""

    fresh: int = 0
    claimed: Sequence[BankEntry] = ()
    idle: Idle | None = None
    selection: Selection | None = None

    @property
    def pairs(self) -> int:
        return max(self.fresh, len(self.selection.pairs if self.selection else self.claimed))


class Source(ABC):
    """A round calls `take`, `draw`, `ask` and `consume`, in that order. The other methods have
    defaults that suit two live endpoints.

    Attributes:
        bank: The source's name in the bank, if it stores references there.
        baseline: Its recordings, if its references are recorded.
        banks_candidate: Whether it banks the candidate's replies, which a shift then changes too.
        no_gate: Why a gate cannot use it, if a gate cannot.
        take_only_reads: Whether `take` runs without the write lock, as it must if it is slow.
        calls_per_pair: The calls that one pair costs, without those of judges.
        versioned: The sides whose models' names are watched for a change.
        live: The sides that are called.
        paired: Whether each reply has a reference. Against a history, none has.
    """

    bank: str | None = None
    baseline: Baseline | None = None
    banks_candidate = False
    no_gate: str | None = None
    take_only_reads = False
    calls_per_pair = 2
    versioned: Sequence[str] = SIDES

    def __init__(self, loaded: LoadedPolicy) -> None:
        self.name, self.scorers, self.seed = loaded.name, loaded.scorers, loaded.seed
        self.live, self.paired = tuple(loaded.live), loaded.policy.paired
        self._loaded, self._policy, self.share = loaded, loaded.policy, loaded.share

    # The plan calls these.

    @abstractmethod
    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """Supply at most that many pairs. Claimed references leave the bank in this transaction."""

    def take_for_follow_up(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        return self.take(connection, status, pairs, now)

    def take_for_trial(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        return self.take(connection, status, pairs, now)

    def drain(
        self, connection: sa.Connection, status: PolicyStatus, now: float
    ) -> Selection | None:
        """Return the rows that go unused in a round that can take no pair."""
        return None

    def prompt_sets(self, connection: sa.Connection, status: PolicyStatus) -> PromptSets | None:
        """Return the sets to draw from, if there are groups, follow-ups or memories."""
        return None

    def mark_untestable(self, status: PolicyStatus, claimed: Sequence[BankEntry]) -> PolicyStatus:
        """Mark the open tests that cannot show a recovery on these references."""
        return status

    @property
    def runs_trials(self) -> bool:
        """Return whether a fault is tried with one pair before a full round is paid for again."""
        return bool(self.paid_calls)

    # The draw and the ask call these.

    @abstractmethod
    def draw(self, plan: Plan, rng: np.random.Generator) -> Drawn:
        """Choose the prompts. The choice must not depend on any reply that is still to come."""

    @abstractmethod
    async def ask(
        self, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
    ) -> Asked:
        """Ask the live sides, make pairs, and say which are to be scored."""

    # The conclusion and the commit call these.

    def consume(
        self, plan: Plan, asked: Asked, bet_on: Sequence[Pair]
    ) -> tuple[QueueChange | None, Counter[str]]:
        """Return what the round takes out of a queue, and what that adds to the totals."""
        return None, Counter()

    def tainted_times(
        self, status: PolicyStatus, ended: Sequence[Incident]
    ) -> list[tuple[float, float]]:
        """Return the times whose banked replies are to be discarded as these incidents end."""
        return []

    def why_no_pairs(self, plan: Plan) -> str | None:
        """Return why an empty round had no pairs, if the cause lies with the source."""
        return None

    def why_unscored(self, behavior: str, pairs: Sequence[Pair]) -> str:
        if self.scorers[behavior].of_episodes:
            return f"{behavior} gets no episodes; have each function return its list of messages"
        if isinstance(scorer := self.scorers[behavior], Provided):
            return f"{behavior} gets no score; have each function put {scorer.named} in `scores`"
        return f"the scorer of {behavior} gave no score: `check --probe` shows what is missing"

    def before_plan(self, database: Database, now: float) -> None:  # noqa: B027
        """Bring what the source has stored up to date, in transactions apart from the plan's."""

    def untested(self, connection: sa.Connection) -> float | None:
        """Return the share of prompts that the next rounds cannot draw, or None if they can draw
        nothing at all."""
        return 0.0

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        """Return a summary for each of the source's health alerts that should be firing."""
        return {}

    def update_no_data(self, connection: sa.Connection, summary: str) -> None:  # noqa: B027
        """Give a firing `no_data` alert a newer summary, if the source's causes change."""

    # Registration and `check` call these.

    def enrol(self, connection: sa.Connection) -> None:  # noqa: B027
        """Prepare what the store holds for the source, before the policy's first round."""

    def warnings(self) -> Iterable[tuple[Place, str]]:
        """Return what `check` warns of, with its place in the policy."""
        return ()

    def limit(self, pairs: float, banked: int | None) -> Literal["lag", "baseline"] | None:
        """Return what would end the test of a shift before it has had that many pairs."""
        return None

    @property
    def paid_calls(self) -> int:
        """Return the calls that one pair costs, with those of the judges."""
        replies = 2 if self.paired else 1
        judges = sum(scorer.helper_calls(replies) for scorer in self.scorers.values())
        return self.calls_per_pair + judges

    def scheduled_pairs(self) -> float:
        """Return the pairs of a day's scheduled rounds, whatever the budget."""
        return self._policy.schedule.pairs * self._policy.schedule.rounds_per_day()

    def daily_pairs(self) -> float:
        """Return the pairs of a day's scheduled rounds, within the budget of calls and dollars."""
        return min(self.scheduled_pairs(), self._budgeted_pairs())

    def daily_follow_ups(self) -> float:
        """Return the most pairs that follow-ups can add to a day."""
        schedule = self._policy.schedule
        spare = self._budgeted_pairs() - self.daily_pairs()
        return min(schedule.follow_up * schedule.rounds_per_day(), spare)

    def _budgeted_pairs(self) -> float:
        budget, paid = self._policy.budget, self.paid_calls
        pairs = budget.calls // paid if budget and budget.calls and paid else math.inf
        if not (budget and budget.dollars):
            return pairs
        price = sum(
            guessed_dollars(spec, self._loaded.prompts, self._loaded.generation(side).max_tokens)
            for side, spec in self._loaded.live.items()
        )
        return min(pairs, budget.dollars // price if price else math.inf)
