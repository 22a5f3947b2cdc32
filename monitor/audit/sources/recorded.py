"""A baseline: replies that `record` stored, each used once."""

import math
from typing import Literal, cast

import sqlalchemy as sa

from monitor.audit.experiment import Experiment
from monitor.audit.sources.banked import Banked
from monitor.audit.sources.base import Supply
from monitor.config.endpoint import RecordedSpec
from monitor.domain.probes import digest
from monitor.domain.status import AlertKind, PolicyStatus
from monitor.store import bank


def baseline_source(experiment: Experiment, *, former: bool = False) -> str:
    """A baseline's name in the bank. It serves only the prompts and settings that it was recorded
    for. A policy whose reference names none records under its own name. The `former` name is that
    of storage format 0001."""
    policy = experiment.policy
    name = getattr(policy.reference, "baseline", None) or policy.name
    settings = policy.generation.model_dump(exclude_none=True)
    top = experiment.generation("candidate").top_logprobs
    prompts = experiment.former_digest if former else experiment.prompts_digest
    return f"recorded/{name}/{digest([prompts, settings, top])}"


class Recorded(Banked):
    calls_per_pair = 1
    when_empty = (
        "no recorded replies are left for these prompts and settings; run `shiftwatch record`"
    )

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.bank = baseline_source(experiment)
        self._warn_below = cast(RecordedSpec, self.policy.reference).warn_below

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        claimed = bank.claim(connection, self.bank, pairs, math.inf)
        return Supply(0, claimed, None if claimed else "baseline_empty")

    def limit(self, pairs: float, banked: int | None) -> Literal["baseline"] | None:
        return "baseline" if banked is not None and pairs > banked else None

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        left = status.banked or 0
        if left >= self._warn_below * bank.recorded_size(connection, self.bank):
            return {}
        hours = 24 * left / status.limits["daily_pairs"]
        return {
            "baseline_low": f"{left:,} recorded replies are left, for about {hours:.1f} hours. "
            "Add more with `shiftwatch record`."
        }
