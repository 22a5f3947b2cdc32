"""Every source but traffic draws prompts from the policy's set, and puts them to its endpoints."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from monitor.domain.messages import Failure, Pair, Prompt, digest
from monitor.domain.status import PolicyStatus
from monitor.policy.grouping import PromptSets
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Asked, Drawn, Plan
from monitor.rounds.sides import NOT_ASKED, Sides, admit, ask_pairs, draw_prompts
from monitor.rounds.sources.base import Source, Supply
from monitor.rounds.tally import calls_by_side
from monitor.store.bank import BankEntry
from monitor.store.groups import read_members


class Paired(NamedTuple):
    """`Paired` holds finished pairs, those that the scorer `failed` sees, and replies to bank."""

    pairs: Sequence[Pair]
    attempted: Sequence[Pair]
    deposits: Sequence[BankEntry] = ()


class PromptedSource(Source):
    """Subclasses differ mainly in `pair_up`, which gives each reply its reference."""

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        self._sets: dict[str, PromptSets] = {}

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        return Supply(pairs)

    def take_for_trial(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """Supply a fresh prompt, so that a trial uses up no stored reference."""
        return Supply(pairs)

    def prompt_sets(self, connection: sa.Connection, status: PolicyStatus) -> PromptSets | None:
        """Return the sets with the groups as they are stored, since topics outlast an edit."""
        behaviors = status.epoch.behaviors
        remembers = any(behavior.memory for behavior in behaviors)
        if not (self._loaded.groups or self._policy.schedule.follow_up or remembers):
            return None
        keys = {behavior.name: behavior.grouping for behavior in behaviors if behavior.grouping}
        if (version := digest(keys)) not in self._sets:
            groups = {name: read_members(connection, self.name, keys[name]) for name in keys}
            self._sets[version] = PromptSets(self._loaded.prompts, self.scorers, groups)
        return self._sets[version]

    def draw(self, plan: Plan, rng: np.random.Generator) -> Drawn:
        if pairs := plan.recorded:
            tests = [
                (plan.sets.fed(one.prompt, None) if plan.sets else {}) | {**one.fed}
                for one in pairs
            ]
            return Drawn([pair.prompt for pair in pairs], rng, [None] * len(pairs), tests, pairs)
        pool: Sequence[Prompt] = self._loaded.prompts
        if behavior := plan.trial.behavior if plan.trial else None:
            pool = tuple(filter(self.scorers[behavior].applies_to, pool))
        count, names = len(plan.claimed) + plan.fresh, plan.follow_up
        origins: Sequence[str | None]
        if len(names) > 1 and plan.sets:  # The sets take turns, in a random order.
            origins = turns = [names[i] for i in np.resize(rng.permutation(len(names)), count)]
            prompts = [self._draw(name, plan.sets.pool(name), 1, rng)[0] for name in turns]
        else:
            origins = [names[0] if names else None] * count
            pool = plan.sets.pool(names[0]) if names and plan.sets else pool
            prompts = [
                *(entry.prompt for entry in plan.claimed),
                *self._draw(names[0] if names else behavior, pool, plan.fresh, rng),
            ]
        fed = list(map(plan.sets.fed, prompts, origins)) if plan.sets else [{} for _ in prompts]
        return Drawn(prompts, rng, [origin or behavior for origin in origins], fed)

    def _draw(
        self, name: str | None, pool: Sequence[Prompt], count: int, rng: np.random.Generator
    ) -> list[Prompt]:
        return self.share.draw(name, pool, count) if self.share else draw_prompts(pool, count, rng)

    async def ask(
        self, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
    ) -> Asked:
        rng, names = drawn.rng, plan.trial.sides if plan.trial else self.live
        answers = drawn.posted or await ask_pairs(
            sides, drawn.prompts, rng, plan.deadline, stop, names
        )
        asked: Sequence[Pair] = [
            replace(pair, drawn_from=origin, fed=fed)
            for pair, origin, fed in zip(answers, drawn.drawn_from, drawn.fed, strict=True)
        ]
        if stop and stop.is_set():  # Pairs that never started are no failures.
            asked = [pair for pair in asked if pair.outcomes != (NOT_ASKED, NOT_ASKED)]
            if not asked:
                return Asked(rng, {}, None, deposits=plan.claimed)
        if plan.trial:
            by_side = calls_by_side(self.live, asked)
            calls = {side: made for side, made in by_side.items() if side in names}
            # A trial of one behavior draws from its prompts alone, which `failed` must not count.
            return Asked(rng, calls, None, asked, attempted=[] if plan.trial.behavior else asked)
        asked = self.classify_failures(asked)
        pairs, attempted, fresh = self.pair_up(plan.claimed, asked, time.time())
        admitted = self.admit(pairs, first=not plan.status.epoch.pairs)
        answered = any(not isinstance(pair.candidate, Failure) for pair in asked)
        # References that no test has seen go back, or an outage would use up a baseline.
        sent = {index for index, pair in enumerate(asked) if pair.candidate != NOT_ASKED}
        used = sent if admitted or answered else set()
        unused = [entry for index, entry in enumerate(plan.claimed) if index not in used]
        empty: bool | None = not any(pair.informative for pair in pairs)
        if plan.idle and plan.idle != "baseline_empty":  # No pair was due.
            empty = not answered if asked else None
        calls, unguarded = (
            calls_by_side(self.live, asked),
            sides.unguarded(self._loaded.live, asked),
        )
        return Asked(rng, calls, empty, pairs, admitted, attempted, [*fresh, *unused], unguarded)

    def classify_failures(self, asked: Sequence[Pair]) -> Sequence[Pair]:
        """Return the pairs with each failure marked as lost or as dropped."""
        return asked

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        """Finish the pairs. `asked` has the claimed references' prompts first, then fresh ones."""
        return Paired(asked, asked)

    def admit(self, pairs: Sequence[Pair], *, first: bool) -> list[Pair]:
        """Return the pairs to bet on. `first` is true if the epoch has no pairs yet."""
        return admit(pairs, first=first)
