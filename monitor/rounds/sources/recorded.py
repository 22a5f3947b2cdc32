"""With `recorded`, the references are a baseline: replies that `record` has stored."""

from functools import partial
from typing import Literal, cast

import sqlalchemy as sa

from monitor.config.endpoint import RecordedSpec
from monitor.domain.status import AlertKind, PolicyStatus
from monitor.policy.fingerprint import baseline_of
from monitor.policy.legacy import adopt_recordings
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Plan
from monitor.rounds.sources.banked import BankedSource
from monitor.rounds.sources.base import Supply
from monitor.store import bank, baselines

USED_UP = "no recorded replies are left for these prompts and settings; run `shiftwatch record`"


class RecordedSource(BankedSource):
    calls_per_pair = 1

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        self.baseline = self._baseline = baseline_of(loaded)
        self.bank = self._baseline.source
        self._warn_below = cast(RecordedSpec, self._policy.reference).warn_below

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        claim = partial(baselines.claim, connection, self._baseline)
        entries = self.share.take(self.bank, pairs, claim) if self.share else claim(pairs)
        claimed = self._with_current_prompts(entries)
        return Supply(0, claimed, None if claimed else "baseline_empty")

    def why_no_pairs(self, plan: Plan) -> str | None:
        return USED_UP if plan.idle == "baseline_empty" else None

    def enrol(self, connection: sa.Connection) -> None:
        adopt_recordings(connection, self._loaded)

    def untested(self, connection: sa.Connection) -> float | None:
        if bank.remaining(connection, self.bank):
            return 0.0
        if (recorded := baselines.next_requests(connection, self._baseline)) is None:
            return None
        requests = self._loaded.requests
        missing = sum(len(requests[key]) for key in requests.keys() - set(recorded))
        return missing / len(self._loaded.prompts)

    def limit(self, pairs: float, banked: int | None) -> Literal["baseline"] | None:
        return "baseline" if banked is not None and pairs > banked else None

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        left = status.banked or 0
        if (share := status.vitals.untested) > self._policy.health.drop_rate:
            return {
                "baseline_low": f"{share:.0%} of the prompts are new since the recording, and are "
                "not tested. Add them with `shiftwatch record`."
            }
        if left >= self._warn_below * baselines.recorded_size(connection, self._baseline):
            return {}
        hours = 24 * left / status.limits["daily_pairs"]
        return {
            "baseline_low": f"{left:,} recorded replies are left, for about {hours:.1f} hours. "
            "Add more with `shiftwatch record`."
        }
