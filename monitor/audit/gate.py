"""One verdict for a rollout, from fresh pairs."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from monitor.audit import follow_ups
from monitor.audit.asking import open_sides
from monitor.audit.bets import fresh_behaviors
from monitor.audit.experiment import Experiment
from monitor.audit.registration import register
from monitor.audit.round import run_follow_up, run_round
from monitor.audit.sources import source_of
from monitor.domain.alerts import Alert
from monitor.domain.errors import InputError, WorkError
from monitor.domain.groups import label
from monitor.domain.status import PRIVATE, Epoch, PolicyStatus, Verdict
from monitor.domain.text import one_line
from monitor.store import epochs, views
from monitor.store.database import Database

DEFAULT_MIN_PAIRS = 200
_LISTED = 12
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
        followed: Of those drawn, the pairs of follow-ups.
        groups_cleared: Whether it passed with every group cleared. None without groups.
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
    followed: int = 0
    groups_cleared: bool | None = None
    follow_ups_off: str | None = None


async def run_gate(
    database: Database,
    experiment: Experiment,
    max_pairs: int,
    min_pairs: int | None,
    progress: Callable[[int], None],
    *,
    clear_groups: bool = False,
) -> GateResult:
    async with entered(database, experiment, clear_groups) as private:
        return await play(database, private, max_pairs, min_pairs, progress)


@asynccontextmanager
async def entered(
    database: Database, experiment: Experiment, clear_groups: bool
) -> AsyncIterator[Experiment]:
    """Under a private name, so it sends no alert and leaves a daemon's test alone. What it has
    stored is forgotten afterwards."""
    policy = experiment.policy
    if problem := source_of(experiment).no_gate:
        raise experiment.document.error(("reference",), problem)
    if clear_groups and not experiment.groups:
        raise InputError("--clear-groups: no behavior has groups; give one `by`, or leave this out")
    experiment = replace(
        experiment,
        name=f"{policy.name}{PRIVATE}{secrets.token_hex(4)}",
        policy=policy.model_copy(update={"alerts": ()}),
        clear_groups=clear_groups,
    )
    await asyncio.to_thread(register, database, experiment)
    try:
        yield experiment
    finally:
        with database.write(experiment.name) as connection:
            epochs.forget(connection, experiment.name)


async def play(
    database: Database,
    experiment: Experiment,
    max_pairs: int,
    min_pairs: int | None,
    progress: Callable[[int], None],
) -> GateResult:
    """Rounds of an experiment that was `entered`. `progress` is called after each."""
    if min_pairs is None:
        behaviors, scorers = fresh_behaviors(experiment), experiment.scorers
        all_clearable = all(b.clearable or scorers[b.name].of_attempts for b in behaviors)
        min_pairs = 0 if all_clearable else min(DEFAULT_MIN_PAIRS, max_pairs // 2)

    def read() -> tuple[PolicyStatus, Epoch]:
        with database.read() as connection:
            name = experiment.name
            return views.status(connection, name), views.all_epochs(connection, name)[0]

    drawn, policy, cleared_at = 0, experiment.policy, 0
    async with open_sides(experiment) as sides:
        while True:
            size = min(policy.schedule.pairs, max_pairs - drawn)
            result = await run_follow_up(database, experiment, sides, gate_pairs=max_pairs - drawn)
            result = result or await run_round(database, experiment, sides, pairs=size)
            assert result is not None  # nothing else knows this name
            status, epoch = await asyncio.to_thread(read)
            drawn += (size := 1 if result.health.probe else result.health.follow_up or size)
            progress(size)
            verdict = "shift" if epoch.shifted else status.verdict(min_pairs)
            over = drawn >= max_pairs or status.idle is not None
            if verdict == "pass":
                # A group that looks broken gets as many pairs again to show it.
                cleared_at = cleared_at or drawn
                held = _suspects(experiment, status) and drawn < 2 * cleared_at and not over
                verdict = "undecided" if held or _uncleared(experiment, epoch) else verdict
            if verdict != "undecided":
                shifts = [alert for alert in result.alerts if alert.kind == "shift"]
                return _result(experiment, verdict, epoch, status, min_pairs, shifts)
            never = not epoch.pairs or status.empty_rounds == epoch.rounds
            dead = status.empty_rounds >= max(policy.health.no_data_rounds, 0 if never else PROBES)
            if (dead and not status.idle) or (over and never):
                raise WorkError(f"the gate got no data: {status.last_error or status.idle}")
            if over:
                return _result(experiment, verdict, epoch, status, min_pairs, [])


def _suspects(experiment: Experiment, status: PolicyStatus) -> list[str]:
    found = follow_ups.suspects(experiment, status, eager=True)
    return [own.test for own in found if own.group is not None]


def _uncleared(experiment: Experiment, epoch: Epoch) -> list[str]:
    """The groups that a pass is waiting for."""
    behaviors = epoch.behaviors if experiment.clear_groups else ()
    return [label(b.name, g.name) for b in behaviors for g in b.groups if not g.standing.cleared]


def _result(
    experiment: Experiment,
    verdict: Verdict,
    epoch: Epoch,
    status: PolicyStatus,
    min_pairs: int,
    alerts: list[Alert],
) -> GateResult:
    reason = _reason(experiment, verdict, epoch, status, min_pairs)
    failures: dict[str, dict[str, dict[str, int]]] = {}
    counts: dict[str, dict[str, int]] = {"requests": {}, "unscored": {}}
    for key, count in sorted(status.totals.items()):
        match key.split("/"):
            case ["failures", side, kind, why]:
                failures.setdefault(side, {}).setdefault(kind, {})[why] = int(count)
            case [name, whose] if name in counts and count:
                counts[name][whose] = int(count)
    withheld = None
    if verdict == "undecided":
        # Its idleness is the gate's own end, which the reason names.
        withheld = replace(status, idle=None).withheld
        reason += f"; there can be no pass while {withheld}" if withheld else ""
    drawn, ties, followed = (
        int(status.totals.get(name, 0)) for name in ("pairs_drawn", "pairs_tied", "follow_up_pairs")
    )
    cleared = verdict == "pass" and experiment.clear_groups if experiment.groups else None
    counted = failures, counts["requests"], counts["unscored"], withheld, drawn, ties, followed
    return GateResult(verdict, reason, epoch, alerts, *counted, cleared, status.follow_ups_off)


def _reason(
    experiment: Experiment, verdict: Verdict, epoch: Epoch, status: PolicyStatus, min_pairs: int
) -> str:
    if verdict == "shift":
        return "shifted: " + _listed(label(b.name, b.group) for b in epoch.behaviors if b.alarm)
    if verdict == "pass":
        return f"every behavior that can be cleared is within its tolerance{_groups(experiment)}"
    ends = {"budget_spent": "the budget", "baseline_empty": "the baseline"}
    ended = ends.get(status.idle or "", "--max-pairs")
    clearable = [b for b in epoch.behaviors if b.clearable]
    if not clearable:
        return "no behavior can be cleared; give a scalar one an epsilon above 0"
    waiting = [b.name for b in clearable if not b.evidence.cleared]
    if waiting := waiting + _uncleared(experiment, epoch):
        return f"{ended} ran out before these were cleared: {_listed(waiting)}"
    return f"{ended} ran out" + (
        f" before --min-pairs {min_pairs}" if epoch.pairs < min_pairs else ""
    )


def _groups(experiment: Experiment) -> str:
    if experiment.clear_groups:
        return ", and so is every group"
    unproven = " as a whole; no group fired, but groups are cleared only with --clear-groups"
    return unproven if experiment.groups else ""


def _listed(names: Iterable[str]) -> str:
    shown = [one_line(name, 80) for name in names]
    more = f" and {len(shown) - _LISTED} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + more
