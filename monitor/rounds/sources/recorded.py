"""A baseline: replies that `record` stored, each used once."""

from typing import Literal, cast

import sqlalchemy as sa

from monitor.config.endpoint import RecordedSpec
from monitor.domain.messages import digest
from monitor.domain.status import AlertKind, PolicyStatus
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources.banked import BankedSource
from monitor.rounds.sources.base import Supply
from monitor.store import bank, baselines, views
from monitor.store.baselines import Baseline


def baseline_source(loaded: LoadedPolicy, prompts_digest: str | None = None) -> str:
    """Return the name in the bank of the recording for a policy's settings, and for its prompts or
    those with that digest. A policy whose reference names no baseline records under its own
    name."""
    policy = loaded.policy
    settings = policy.generation.model_dump(exclude_none=True)
    top = loaded.generation("candidate").top_logprobs
    prompts = loaded.prompts_digest if prompts_digest is None else prompts_digest
    return f"{_prefix(loaded)}{digest([prompts, settings, top])}"


def _prefix(loaded: LoadedPolicy) -> str:
    policy = loaded.policy
    return f"recorded/{getattr(policy.reference, 'baseline', None) or policy.name}/"


def baseline_of(loaded: LoadedPolicy) -> Baseline:
    family = baseline_source(loaded, "")
    return Baseline(baseline_source(loaded), family, loaded.requests.keys())


def adopt_recordings(connection: sa.Connection, loaded: LoadedPolicy) -> None:
    """Find the recordings of storage format 0005 or older that have this policy's settings.

    Their names are hashes that take in their prompts. Those are the present ones, those of one of
    the policy's epochs, or all that the recording itself holds.
    """
    mine = baseline_of(loaded)
    for source, prompts in baselines.without_family(connection, _prefix(loaded)).items():
        epochs = views.all_epochs(connection, loaded.policy.name)
        held = digest(sorted({prompt.key for prompt in prompts.values()}))
        digests = {held, *(epoch.fingerprint["prompts"] for epoch in epochs)}
        if source == mine.source:
            baselines.join_family(connection, mine, prompts)
        elif any(source == baseline_source(loaded, known) for known in digests):
            requests = {prompt.request_key for prompt in prompts.values()}
            baselines.join_family(connection, Baseline(source, mine.family, requests), prompts)


class RecordedSource(BankedSource):
    calls_per_pair = 1
    when_empty = (
        "no recorded replies are left for these prompts and settings; run `shiftwatch record`"
    )

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        self.baseline = self._baseline = baseline_of(loaded)
        self.bank = self._baseline.source
        self._warn_below = cast(RecordedSpec, self.policy.reference).warn_below

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        claimed = self._current(baselines.claim(connection, self._baseline, pairs))
        return Supply(0, claimed, None if claimed else "baseline_empty")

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
        if (share := status.vitals.untested) > self.policy.health.drop_rate:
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
