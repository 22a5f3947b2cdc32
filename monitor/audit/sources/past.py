"""The candidate's own replies from a lag ago."""

from collections.abc import Iterator
from typing import Literal, cast

import sqlalchemy as sa

from monitor.audit.experiment import Experiment
from monitor.audit.sources.banked import Banked
from monitor.audit.sources.base import Supply
from monitor.config.document import Place
from monitor.config.endpoint import PastSpec
from monitor.domain.status import PolicyStatus
from monitor.store import bank

FEW_PAIRS = 300


class Past(Banked):
    when_empty = "the replies from before the shift are used up; `ack --restart` banks new ones"
    no_gate = "a gate cannot wait for the past; use a live or a recorded reference"
    banks_candidate = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.bank = bank.past_source(experiment.name)
        self._lag = cast(PastSpec, self.policy.reference).lag

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        claimed = bank.claim(connection, self.bank, pairs, now - self._lag)
        if not self.goes_on(status.epoch.behaviors):
            return Supply(0, claimed, None if claimed else "baseline_empty")
        return Supply(pairs, claimed, None if claimed else "warming_up")

    def take_more(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """Replies that are not due yet, but old enough to be from before a change."""
        return Supply(0, bank.claim(connection, self.bank, pairs, now - self._lag / 2))

    def limit(self, pairs: float, banked: int | None) -> Literal["lag"] | None:
        return "lag" if pairs > self.daily_pairs() * self._lag / 86400 else None

    def doubts(self) -> Iterator[tuple[Place, str]]:
        if (held := int(self.daily_pairs() * self._lag / 86400)) < FEW_PAIRS:
            yield (
                ("reference", "lag"),
                f"holds only {held} pairs, and a change is visible for just that many; lengthen "
                f"the lag or probe more, for {FEW_PAIRS} at the least",
            )
