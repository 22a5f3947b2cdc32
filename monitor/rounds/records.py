"""Each stage of a round hands one of these records to the next. The last two, `RoundBets` and
`Conclusion`, are in `store/conclusion.py`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.betting.prompt_mix import PromptMix
from monitor.domain.blindness import RoundChecks
from monitor.domain.messages import Pair, Prompt
from monitor.domain.status import Fault, Idle, PolicyStatus, RoundFailure, Spend
from monitor.domain.traffic import Selection
from monitor.policy.grouping import Fed, PromptSets
from monitor.rounds.scoring import Calls, PairScores
from monitor.store.bank import BankEntry


@dataclass(frozen=True)
class Plan:
    """A plan says what a round may ask, and what its bets start from.

    Attributes:
        state: The test's saved state. `histories` has the part that outlasts epochs, with memories.
        mixes: The prompts of each behavior that has a memory.
        fresh: How many prompts to draw.
        claimed: The stored references that the round has taken from the bank.
        selection: The rows of traffic that the round has chosen. Only their source reads it.
        recorded: Pairs that have been answered already, which are taken in place of a draw.
        reserved: The cost that has been booked.
        idle: Why no pair is due, if none is.
        trial: In a trial round, the fault that may be over. The round's one pair is never counted.
        follow_up: In an extra round, the names of those `sets` of prompts to draw from.
        for_groups: Whether the extra round is a gate's, for groups that its pass waits for.
        deadline: The seconds that asking, each scorer and betting may take.
    """

    status: PolicyStatus
    state: bytes | None
    fresh: int = 0
    claimed: Sequence[BankEntry] = ()
    selection: Selection | None = None
    reserved: Spend = field(default_factory=Spend)
    idle: Idle | None = None
    trial: Fault | None = None
    follow_up: tuple[str, ...] = ()
    for_groups: bool = False
    sets: PromptSets | None = None
    histories: Mapping[str, bytes] = field(default_factory=dict)
    deadline: float = math.inf
    mixes: Mapping[str, PromptMix] = field(default_factory=dict)
    recorded: Sequence[Pair] = ()

    @property
    def period(self) -> int:
        """Return the period of the round's pairs. Within one, each user of traffic counts once."""
        return self.selection.period if self.selection else 0

    def light(self, *, state: bool = False) -> "Plan":
        """Return the plan without its large parts, for a stage that runs on another machine."""
        selection = self.selection and Selection(why=self.selection.why, period=self.period)
        plan = replace(self, sets=None, selection=selection)
        return plan if state else replace(plan, state=None, histories={}, mixes={})


@dataclass(frozen=True)
class Drawn:
    """`Drawn` holds the round's prompts.

    Attributes:
        prompts: The prompts of the claimed references, and then the fresh ones.
        rng: The round's randomness as this stage left it. The next stage draws from a copy.
        drawn_from: For each prompt, the set that it came from, or None for all prompts.
        fed: For each prompt, the tests that will bet on its pair, as in `Pair.fed`.
        posted: The pairs of these prompts, as far as they were posted or recorded.
    """

    prompts: Sequence[Prompt]
    rng: np.random.Generator
    drawn_from: Sequence[str | None] = ()
    fed: Sequence[Fed] = ()
    posted: Sequence[Pair] = ()


@dataclass(frozen=True)
class Asked:
    """`Asked` holds the round's pairs.

    Attributes:
        calls: For each side that was asked, every prompt and its outcome.
        empty: Whether the pairs give the test nothing, or None if nothing was asked for it.
        pairs: Every pair, in the order drawn.
        admitted: The pairs to score and bet on. The others were dropped, or came in an outage.
        attempted: The pairs that the scorer `failed` looks at, whether or not they are admitted.
        deposits: The references to bank: new ones, and claimed ones that went unused.
        unguarded: The sides on which a cache could go unnoticed, or None if no reply came.
        unpaid: Those of the reference's calls for which another candidate has paid.
        posted: The same as `calls` for the sides that are posted, which cost nothing.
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
    unpaid: Calls = field(default_factory=list)


class BetInput(NamedTuple):
    pairs: Sequence[Pair]
    scored: PairScores

    def unscored_shares(self) -> dict[str, float]:
        """Return the share of unscored replies, for each behavior that has some."""
        rows, sides = self.scored.rows, 1 if self.pairs[0].alone else 2
        counts = self.scored.unscored.items()
        return {name: count / (sides * len(rows[name])) for name, count in counts if count}


@dataclass(frozen=True)
class Scored:
    """`Scored` holds the round's scores.

    Attributes:
        calls: The calls that judges made.
        unscored: For each behavior, how many replies got no score.
        batch: The pairs and scores to bet on.
        trial: A trial round's pair, which is bet on and then forgotten.
        checks: For each behavior, what the round shows of whether its scorer can see a shift.
    """

    calls: Calls
    failure: RoundFailure | None
    unscored: Mapping[str, int] = field(default_factory=dict)
    batch: BetInput | None = None
    trial: BetInput | None = None
    checks: Mapping[str, RoundChecks] = field(default_factory=dict)


def copy_of(rng: np.random.Generator) -> np.random.Generator:
    """Copy a generator, in a fraction of the time that `deepcopy` takes."""
    copy = np.random.default_rng(0)
    copy.bit_generator.state = rng.bit_generator.state
    return copy
