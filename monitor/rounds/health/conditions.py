"""Alerts about the watching itself. Each lasts for as long as its cause."""

import sqlalchemy as sa

from monitor.config.policy import Health
from monitor.domain import story
from monitor.domain.sight import FAILING
from monitor.domain.status import AlertKind, PolicyStatus, without_detail
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources import source_of

LASTING_ROUNDS = 5
"""Rounds with a loss, all while losses exceed epsilon. One burst is not yet worth a ticket."""


def evaluate(
    connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus
) -> dict[AlertKind, str]:
    """A summary for each kind of alert whose condition holds."""
    found = {} if status.idle == "paused" else watching(loaded.policy.health, status)
    return found | source_of(loaded).conditions(connection, status)


def no_data(rounds: int, cause: str | None) -> str:
    return f"no data for {rounds} rounds{_why(cause)}."


def watching(health: Health, status: PolicyStatus) -> dict[AlertKind, str]:
    """Running out of budget mends nothing, so it neither raises nor ends the other alerts."""
    found: dict[AlertKind, str] = {}
    if status.empty_rounds >= health.no_data_rounds:
        found["no_data"] = no_data(status.empty_rounds, status.last_error)
    elif status.vitals.unfunded_rounds >= health.no_data_rounds:
        found["budget_spent"] = "the budget is spent, so nothing is tested until midnight UTC."
    if "no_data" not in found and (blind := _blind(status)):
        found["no_data"] = blind
    firing = "drop_rate" in status.firing
    if firing or not (status.idle or "no_data" in found):
        found |= _drop_rate(health, status, firing)
    return found


def _blind(status: PolicyStatus) -> str | None:
    """Say which behavior gets pairs and can find nothing in them, if one does."""
    for behavior in status.epoch.behaviors:
        if behavior.sight.failing:
            return f"no data for {behavior.name}, since its judge {FAILING}."
        edited = any(test.edited for test in behavior.open)
        if behavior.history and edited and behavior.acknowledged and not behavior.learns:
            standings = behavior.standings.items()
            if new := [test for test, standing in standings if standing.sensitivity is None]:
                return (
                    f"{behavior.name} has no history for {story.places(new)} since an edit, and "
                    "learns none while its incident is open. Undo the edit until that has ended."
                )
    return None


def _drop_rate(health: Health, status: PolicyStatus, firing: bool) -> dict[AlertKind, str]:
    # Once firing, a rate must halve: one that hovers at its limit would fire again and again.
    scale, why = 0.5 if firing else 1.0, _why(status.last_error)
    if status.drop_ratio > scale * health.drop_rate:
        share = f"{status.drop_ratio:.0%} of recent pairs lack a reply or a score"
        return {"drop_rate": f"{share}{why}, which slows detection."}
    for behavior in status.epoch.behaviors:
        lasting = firing or behavior.lossy_rounds >= LASTING_ROUNDS
        if lasting and behavior.losses > scale * behavior.epsilon > 0:
            raised = f"from {behavior.epsilon:g} to {behavior.tolerance_in_effect:.2g}"
            return {"drop_rate": f"losses{why} raise the tolerance of {behavior.name} {raised}."}
    return {}


def _why(error: str | None) -> str:
    return f" ({without_detail(error)})" if error else ""
