"""What each stage of a round hands to the next. The last two, `Bets` and `Conclusion`, are the
store's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.domain.messages import Pair, Prompt
from monitor.domain.sight import Looks
from monitor.domain.status import Fault, Idle, PolicyStatus, RoundFailure, Spend
from monitor.domain.traffic import Selection
from monitor.policy.grouping import Fed, PromptSets
from monitor.rounds.scoring import Calls, PairScores
from monitor.store.bank import BankEntry


def copy_of(rng: np.random.Generator) -> np.random.Generator:
    """In a fraction of the time of `deepcopy`."""
    copy = np.random.default_rng(0)
    copy.bit_generator.state = rng.bit_generator.state
    return copy


@dataclass(frozen=True)
class Plan:
    """`fresh` prompts are drawn now: for both sides, or for the bank if the reference is the past.

    `reserved` is booked before any call goes out, so a crash cannot make the budget forget it. With
    a `probe`, one prompt is put to the sides that it names, and no reference is claimed. A
    `follow_up` has the names of the sets that it draws from, among the `sets`. So has a gate's
    round that is only for `clearing` groups. `histories` is the part of the test's state that
    outlasts epochs. Traffic has a `cut`, and draws nothing.
    """

    status: PolicyStatus
    state: bytes | None
    fresh: int = 0
    claimed: list[BankEntry] = field(default_factory=list)
    reserved: Spend = field(default_factory=Spend)
    idle: Idle | None = None
    probe: Fault | None = None
    at: float = 0.0
    follow_up: tuple[str, ...] = ()
    clearing: bool = False
    sets: PromptSets | None = None
    histories: Mapping[str, bytes] = field(default_factory=dict)
    cut: Selection | None = None

    def light(self, *, state: bool = False) -> "Plan":
        """For a stage that runs elsewhere, without the large parts that it does not need."""
        plan = replace(
            self, sets=None, cut=self.cut and Selection(why=self.cut.why, period=self.cut.period)
        )
        return plan if state else replace(plan, state=None, histories={})


@dataclass(frozen=True)
class Drawn:
    """
    Attributes:
        prompts: Those of the claimed references, then the fresh ones.
        drawn_from: For each prompt, the set that a follow-up drew it from, or else None.
        fed: For each prompt, the tests that its pair feeds, as a `Pair` has them.
        rng: The round's randomness as this stage left it. The next stage draws from a copy.
        posted: For traffic, the pairs of these prompts as far as they were posted.
    """

    prompts: Sequence[Prompt]
    drawn_from: Sequence[str | None]
    rng: np.random.Generator
    fed: Sequence[Fed]
    posted: Sequence[Pair] = ()


@dataclass(frozen=True)
class Asked:
    """
    Attributes:
        calls: For each side that was asked, every prompt and its outcome.
        empty: They give the test nothing of use; None if nothing was asked for the test.
        pairs: Every pair, in the order drawn.
        admitted: Those to score. A probe's is only tried, and then forgotten.
        attempted: Those that the scorer `failed` looks at, whatever becomes of them.
        deposits: For the bank: new references, and those that were not used after all.
        unguarded: Sides whose replies a cache could replay unseen; None if no reply came.
        posted: As `calls`, for the sides that take traffic. Nobody has paid for these.
    """

    rng: np.random.Generator
    calls: Mapping[str, Calls]
    empty: bool | None
    pairs: Sequence[Pair] = ()
    admitted: Sequence[Pair] = ()
    attempted: Sequence[Pair] = ()
    deposits: Sequence[BankEntry] = ()
    unguarded: tuple[str, ...] | None = None
    posted: Mapping[str, Calls] = field(default_factory=dict)


class BetInput(NamedTuple):
    pairs: Sequence[Pair]
    scored: PairScores

    def unscored_shares(self) -> dict[str, float]:
        """For each behavior that gave some replies no score, their share."""
        rows, sides = self.scored.rows, 1 if self.pairs[0].alone else 2
        return {
            name: n / (sides * len(rows[name])) for name, n in self.scored.unscored.items() if n
        }


@dataclass(frozen=True)
class Scored:
    """
    Attributes:
        calls: Those that judges made.
        unscored: By behavior, the replies that got no score.
        batch: What is bet on.
        trial: A probe's pair, to try the bets on and then forget.
        looks: By behavior, what the round shows of whether its scorer can see.
    """

    calls: Calls
    setback: RoundFailure | None
    unscored: Mapping[str, int] = field(default_factory=dict)
    batch: BetInput | None = None
    trial: BetInput | None = None
    looks: Mapping[str, Looks] = field(default_factory=dict)
