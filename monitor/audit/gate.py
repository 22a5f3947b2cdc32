"""One verdict for a rollout, from fresh pairs."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from monitor.audit.asking import open_sides
from monitor.audit.bets import fresh_behaviors
from monitor.audit.experiment import Experiment
from monitor.audit.registration import register
from monitor.audit.round import run_round
from monitor.audit.sources import source_of
from monitor.domain.alerts import Alert
from monitor.domain.errors import WorkError
from monitor.domain.status import PRIVATE, Epoch, PolicyStatus, Verdict
from monitor.store import epochs, views
from monitor.store.database import Database

DEFAULT_MIN_PAIRS = 200
PROBES = 12
"""A side that has answered before may only be flaky, and so gets this many tries in a row."""


@dataclass(frozen=True)
class GateResult:
    """
    Attributes:
        failures: By side, then `lost` or `dropped`, then reason: the requests that gave no reply.
        requests: By side.
        unscored: By behavior, the replies that got no score.
        drawn: The pairs drawn, whatever became of them. `ties` were rejected by both sides alike.
        withheld: Why failed requests ruled out a pass, if they did.
    """

    verdict: Verdict
    reason: str
    epoch: Epoch
    alerts: list[Alert]
    failures: Mapping[str, Mapping[str, Mapping[str, int]]] = field(default_factory=dict)
    requests: Mapping[str, int] = field(default_factory=dict)
    unscored: Mapping[str, int] = field(default_factory=dict)
    withheld: str | None = None
    drawn: int = 0
    ties: int = 0


async def run_gate(
    database: Database,
    experiment: Experiment,
    max_pairs: int,
    min_pairs: int | None,
    progress: Callable[[int], None],
) -> GateResult:
    """Runs under a private name, so it sends no alert and leaves a daemon's test alone."""
    policy = experiment.policy
    if problem := source_of(experiment).no_gate:
        raise experiment.document.error(("reference",), problem)
    if min_pairs is None:
        behaviors, scorers = fresh_behaviors(experiment), experiment.scorers
        all_clearable = all(b.clearable or scorers[b.name].of_attempts for b in behaviors)
        min_pairs = 0 if all_clearable else min(DEFAULT_MIN_PAIRS, max_pairs // 2)
    experiment = replace(
        experiment,
        name=f"{policy.name}{PRIVATE}{secrets.token_hex(4)}",
        policy=policy.model_copy(update={"alerts": ()}),
    )
    await asyncio.to_thread(register, database, experiment)
    try:
        return await _run(database, experiment, max_pairs, min_pairs, progress)
    finally:
        with database.write(experiment.name) as connection:
            epochs.forget(connection, experiment.name)


async def _run(
    database: Database,
    experiment: Experiment,
    max_pairs: int,
    min_pairs: int,
    progress: Callable[[int], None],
) -> GateResult:
    def read() -> tuple[PolicyStatus, Epoch]:
        with database.read() as connection:
            name = experiment.name
            return views.status(connection, name), views.all_epochs(connection, name)[0]

    drawn, policy = 0, experiment.policy
    async with open_sides(experiment) as sides:
        while True:
            size = min(policy.schedule.pairs, max_pairs - drawn)
            result = await run_round(database, experiment, sides, pairs=size)
            assert result is not None  # nothing else knows this name
            status, epoch = await asyncio.to_thread(read)
            drawn += (size := 1 if result.health.probe else size)
            progress(size)
            verdict = "shift" if epoch.shifted else status.verdict(min_pairs)
            shifts = [alert for alert in result.alerts if alert.kind == "shift"]
            if verdict != "undecided":
                return _result(
                    verdict, _reason(verdict, epoch, min_pairs, ""), epoch, status, shifts
                )
            over = drawn >= max_pairs or status.idle is not None
            never = not epoch.pairs or status.empty_rounds == epoch.rounds
            dead = status.empty_rounds >= max(policy.health.no_data_rounds, 0 if never else PROBES)
            if (dead and not status.idle) or (over and never):
                raise WorkError(f"the gate got no data: {status.last_error or status.idle}")
            if over:
                ended = {"budget_spent": "the budget", "baseline_empty": "the baseline"}
                reason = _reason(
                    verdict, epoch, min_pairs, ended.get(status.idle or "", "--max-pairs")
                )
                return _result(verdict, reason, epoch, status, [])


def _result(
    verdict: Verdict, reason: str, epoch: Epoch, status: PolicyStatus, alerts: list[Alert]
) -> GateResult:
    failures: dict[str, dict[str, dict[str, int]]] = {}
    counts: dict[str, dict[str, int]] = {"requests": {}, "unscored": {}}
    for key, count in sorted(status.totals.items()):
        match key.split("/"):
            case ["failures", side, kind, why]:
                failures.setdefault(side, {}).setdefault(kind, {})[why] = int(count)
            case [name, label] if name in counts and count:
                counts[name][label] = int(count)
    withheld = None
    if verdict == "undecided":
        # Its idleness is the gate's own end, which the reason names.
        withheld = replace(status, idle=None).withheld
        reason += f"; there can be no pass while {withheld}" if withheld else ""
    drawn, ties = (int(status.totals.get(name, 0)) for name in ("pairs_drawn", "pairs_tied"))
    requests, unscored = counts["requests"], counts["unscored"]
    return GateResult(
        verdict, reason, epoch, alerts, failures, requests, unscored, withheld, drawn, ties
    )


def _reason(verdict: Verdict, epoch: Epoch, min_pairs: int, ended: str) -> str:
    if verdict == "shift":
        return "shifted: " + ", ".join(b.name for b in epoch.behaviors if b.evidence.shifted)
    if verdict == "pass":
        return "every behavior that can be cleared is within its tolerance"
    clearable = [b for b in epoch.behaviors if b.clearable]
    if not clearable:
        return "no behavior can be cleared; give a scalar one an epsilon above 0"
    if waiting := [b.name for b in clearable if not b.evidence.cleared]:
        return f"{ended} ran out before these were cleared: {', '.join(waiting)}"
    return f"{ended} ran out" + (
        f" before --min-pairs {min_pairs}" if epoch.pairs < min_pairs else ""
    )
