"""This module runs a gate's rounds, and decides what to draw next and when to stop."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from monitor.domain import sentences
from monitor.domain.alerts import Alert
from monitor.domain.groups import label
from monitor.domain.status import DEFAULT_MIN_PAIRS, PRIVATE, Epoch, PolicyStatus, Verdict
from monitor.domain.text import one_line
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import fresh_behaviors
from monitor.rounds.executor import open_local_executor
from monitor.rounds.registration import register
from monitor.rounds.run import Rounds
from monitor.rounds.sources import source_of
from monitor.store import epochs, views
from monitor.store.database import Database
from monitor.workflows.gate.purse import Purse

_LISTED = 12
_SUSPICION_TO_HOLD, _SUSPICION_TO_DRAW = 1.0, 2.0
"""A group's `suspicion` says how much worse than usual its recent pairs look. Above the first value
it delays a pass under --no-clear-groups, and above the second it gets extra pairs."""
_PAIRS_A_GROUP, _SMALLEST_ROUND = 2, 8
"""A round for a few groups is kept small, since the scorer `failed` gets only one observation from
a round of any size."""
_FLAKY_ROUNDS = 12
"""A side that has answered before may only be flaky, and so gets this many tries in a row."""


class GateResult(NamedTuple):
    """A `GateResult` says how the rounds ended. `GateFindings` explains its fields."""

    verdict: Verdict
    reason: str
    status: PolicyStatus
    alerts: list[Alert]
    withheld: str | None
    not_cleared: list[str]
    has_data: bool = True


@asynccontextmanager
async def private_policy(database: Database, loaded: LoadedPolicy) -> AsyncIterator[LoadedPolicy]:
    """Register the policy under a private name, so that it sends no alert and leaves a daemon's
    test alone. What it has stored is deleted afterwards."""
    policy = loaded.policy
    if problem := source_of(loaded).no_gate:
        raise loaded.document.error(("reference",), problem)
    loaded = replace(
        loaded,
        name=f"{policy.name}{PRIVATE}{secrets.token_hex(4)}",
        policy=policy.model_copy(update={"alerts": ()}),
    )
    await asyncio.to_thread(register, database, loaded)
    try:
        yield loaded
    finally:
        with database.write(loaded.name) as connection:
            epochs.forget(connection, loaded.name)


async def run_rounds(
    database: Database,
    loaded: LoadedPolicy,
    max_pairs: int,
    min_pairs: int | None,
    progress: Callable[[int], None],
    *,
    clear_groups: bool = True,
    purse: Purse | None = None,
) -> GateResult:
    """Run a privately registered policy to its verdict. `progress` is called after each round."""
    if min_pairs is None:
        behaviors, scorers = fresh_behaviors(loaded), loaded.scorers
        all_clearable = all(
            behavior.clearable or scorers[behavior.name].of_attempts for behavior in behaviors
        )
        min_pairs = 0 if all_clearable else min(DEFAULT_MIN_PAIRS, max_pairs // 2)

    def read() -> PolicyStatus:
        with database.read() as connection:
            return views.status(connection, loaded.name)

    drawn, policy, passed_at = 0, loaded.policy, 0
    focus: list[str] = []  # The next round draws from these groups, if there are any.
    async with open_local_executor(loaded) as executor:
        rounds = Rounds(database, loaded, executor)
        while True:
            left = max_pairs - drawn
            if purse:
                largest = max(policy.schedule.pairs, policy.schedule.follow_up)
                if not (left := await purse.allow(loaded.name, min(left, largest))):
                    return _result(
                        "undecided", read(), min_pairs, clear_groups, [], "--max-dollars"
                    )
            size = min(policy.schedule.pairs, left)
            result = await rounds.follow_up(gate_pairs=left)
            if focus and not result:
                few = min(size, max(_PAIRS_A_GROUP * len(focus), _SMALLEST_ROUND))
                result = await rounds.for_groups(focus, few)
            result = result or await rounds.regular(size)
            assert result is not None  # No other process knows this name.
            status = await asyncio.to_thread(read)
            if purse:
                purse.settle(status)
            epoch = status.epoch
            drawn += (size := 1 if result.health.trial else result.health.follow_up or size)
            progress(size)
            verdict = status.verdict(min_pairs, groups=clear_groups)
            over = drawn >= max_pairs or status.idle not in (None, "warming_up")
            if verdict == "pass" and not clear_groups:
                # A group that looks broken gets as many pairs again to show it.
                passed_at = passed_at or drawn
                if _suspects(epoch, _SUSPICION_TO_HOLD) and drawn < 2 * passed_at and not over:
                    verdict = "undecided"
            if verdict != "undecided":
                shifts = [alert for alert in result.alerts if alert.kind == "shift"]
                return _result(verdict, status, min_pairs, clear_groups, shifts)
            never_answered = not epoch.pairs or status.empty_rounds == epoch.rounds
            patience = max(policy.health.no_data_rounds, 0 if never_answered else _FLAKY_ROUNDS)
            dead = status.empty_rounds >= patience
            if (dead and not status.idle) or (over and never_answered):
                why = f"the gate got no data: {status.last_error or status.idle}"
                return GateResult("undecided", why, status, [], None, epoch.not_cleared(), False)
            waiting = _within_reach(epoch, clear_groups)
            if over or (status.blindness and not waiting and epoch.pairs >= min_pairs):
                return _result(verdict, status, min_pairs, clear_groups, [])
            only_groups = all("/" in test for test in waiting) and epoch.pairs >= min_pairs
            if only_groups and waiting and not status.vitals.doubt:
                focus = waiting
            else:  # Scheduled rounds must go on, and a rare group gets little from them.
                focus = [] if result.health.follow_up else _suspects(epoch, _SUSPICION_TO_DRAW)


def interrupted(database: Database, loaded: LoadedPolicy, clear_groups: bool) -> GateResult:
    with database.read() as connection:
        return _result(
            "undecided", views.status(connection, loaded.name), 0, clear_groups, [], "time"
        )


def _within_reach(epoch: Epoch, clear_groups: bool) -> list[str]:
    """Return the tests that a pass waits for, except those of a scorer that stays blind."""
    seeing = (
        behavior
        for behavior in epoch.behaviors
        if not behavior.blind or behavior.sight.awaits_proof
    )
    return replace(epoch, behaviors=tuple(seeing)).not_cleared(groups=clear_groups)


def _suspects(epoch: Epoch, threshold: float) -> list[str]:
    """Return the groups that look broken."""
    return [
        label(behavior.name, group.name)
        for behavior in epoch.behaviors
        for group in behavior.groups
        if group.standing.suspicion > threshold
    ]


def _result(
    verdict: Verdict,
    status: PolicyStatus,
    min_pairs: int,
    clear_groups: bool,
    alerts: list[Alert],
    limit: str = "--max-pairs",
) -> GateResult:
    epoch = status.epoch
    groups = clear_groups and verdict != "shift"
    waiting = [] if verdict == "pass" else epoch.not_cleared(groups=groups)
    # The reason lists only the first few, so the groups that look worst come before the others.
    worst = {
        label(behavior.name, group.name): group.standing.suspicion
        for behavior in epoch.behaviors
        for group in behavior.groups
    }
    waiting.sort(key=lambda test: -worst.get(test, math.inf))
    reason = _reason(verdict, status, min_pairs, waiting, limit)
    withheld = None
    if verdict == "undecided":
        # The status is idle only because the gate has ended, which the reason says already.
        withheld = replace(status, idle=None).withheld
        reason += f"; there can be no pass while {withheld}" if withheld else ""
    return GateResult(verdict, reason, status, alerts, withheld, waiting)


def _reason(
    verdict: Verdict, status: PolicyStatus, min_pairs: int, waiting: Sequence[str], limit: str
) -> str:
    epoch = status.epoch
    if verdict == "shift":
        places = (
            label(incident.behavior, incident.group) + sentences.where(None, incident.lies_in)
            for incident in status.incidents
        )
        return f"shifted: {_listed(places, 300)}"
    if verdict == "pass":
        groups = ", and so is every group" * any(behavior.groups for behavior in epoch.behaviors)
        if epoch.not_cleared():
            groups = " overall; no group fired, but not all are shown to be within tolerance"
        return f"every behavior that can pass is shown to be within tolerance{groups}"
    if not any(behavior.clearable for behavior in epoch.behaviors):
        return (
            "no behavior can be shown to be within tolerance; give a scalar one an epsilon above 0"
        )
    ends = {"budget_spent": "the budget", "baseline_empty": "the baseline"}
    ended = f"{ends.get(status.idle or '', limit)} ran out"
    if status.blindness and not {*waiting} & {*_within_reach(epoch, True)}:
        if not waiting:
            return "nothing has shifted"
        return f"these cannot be shown to be within tolerance: {_listed(waiting)}"
    if waiting:
        return f"{ended} before these were shown to be within tolerance: {_listed(waiting)}"
    return ended + (f" before --min-pairs {min_pairs}" if epoch.pairs < min_pairs else "")


def _listed(names: Iterable[str], limit: int = 80) -> str:
    shown = [one_line(name, limit) for name in names]
    more = f" and {len(shown) - _LISTED} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + more
