"""Two endpoints that are asked at the same moment."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from monitor.config.document import Place
from monitor.config.endpoint import RemoteSpec
from monitor.domain.messages import Pair
from monitor.domain.status import PolicyStatus
from monitor.rounds.sources.base import Paired, Source, Supply
from monitor.store.bank import BankEntry


class LiveSource(Source):
    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        return Supply(pairs, [])

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        return Paired(asked, asked)

    def doubts(self) -> Iterator[tuple[Place, str]]:
        x, y = self.policy.live.values()
        if isinstance(x, RemoteSpec) and isinstance(y, RemoteSpec) and x.retries != y.retries:
            yield (
                ("candidate", "retries"),
                f"is {y.retries}, and the reference's is {x.retries}. Retries change which replies "
                "arrive, and so can look like a shift; give both sides the same",
            )
