"""With `past`, the references are the candidate's replies from a `lag` ago. Drift that is slower
than the lag is not seen, because the reference drifts along."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, cast

import sqlalchemy as sa

from monitor.config.document import Place
from monitor.config.endpoint import PastSpec
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.incidents import RECOVERED, Incident
from monitor.domain.status import PolicyStatus
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources.banked import BankedSource
from monitor.rounds.sources.base import Supply
from monitor.store import bank
from monitor.store.bank import BankEntry

FEW_PAIRS = 300
USED_UP = "the replies from before it are used up"


class PastSource(BankedSource):
    no_gate = "a gate cannot wait for the past; use a live or a recorded reference"
    banks_candidate = True

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        self.bank = bank.past_source(loaded.name)
        self._lag = cast(PastSpec, self._policy.reference).lag

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        claimed = self._claim(connection, pairs, now - self._lag)
        if not claimed and (status.epoch.pairs or status.epoch.start_reason == RECOVERED):
            # There is a gap in the bank. Younger replies bridge it, and the lag grows back.
            claimed = self._claim(connection, -(-pairs // 2), now)
        return Supply(pairs, claimed, None if claimed else "warming_up")

    def mark_untestable(self, status: PolicyStatus, claimed: Sequence[BankEntry]) -> PolicyStatus:
        """Mark the open tests whose references are now the changed model's replies, since they must
        not recover by comparing that model with itself."""
        newest = max((entry.at for entry in claimed), default=-math.inf)

        def mark(behavior: BehaviorStatus) -> BehaviorStatus:
            tests = (
                test._replace(untestable=USED_UP) if newest >= test.changed_since else test
                for test in behavior.open
            )
            return replace(behavior, open=tuple(tests))

        behaviors = tuple(map(mark, status.epoch.behaviors))
        return replace(status, epoch=replace(status.epoch, behaviors=behaviors))

    def tainted_times(
        self, status: PolicyStatus, ended: Sequence[Incident]
    ) -> list[tuple[float, float]]:
        """Return when the model was changed. Beside those replies, a repair looks like a shift."""
        tests = [test for behavior in status.epoch.behaviors for test in behavior.open]
        return [
            (test.changed_since, incident.calm_since or incident.recovered_at)
            for incident in ended
            for test in tests
            if test.incident == incident.number and incident.recovered_at
        ]

    def take_for_follow_up(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        """Claim replies that are not due yet. At half a lag old, they predate a recent change."""
        return Supply(0, self._claim(connection, pairs, now - self._lag / 2))

    def _claim(self, connection: sa.Connection, pairs: int, before: float) -> list[BankEntry]:
        return self._with_current_prompts(bank.claim(connection, self.bank, pairs, before))

    def limit(self, pairs: float, banked: int | None) -> Literal["lag"] | None:
        return "lag" if pairs > self.daily_pairs() * self._lag / 86400 else None

    def warnings(self) -> Iterator[tuple[Place, str]]:
        if (held := int(self.daily_pairs() * self._lag / 86400)) < FEW_PAIRS:
            yield (
                ("reference", "lag"),
                f"holds only {held} pairs, and a change is visible for just that many; lengthen "
                f"the lag or schedule more pairs, for {FEW_PAIRS} at the least",
            )
