"""Health alerts say that the monitoring itself has a problem. Each lasts as long as its cause."""

from dataclasses import replace

import sqlalchemy as sa

from monitor.config.policy import Health
from monitor.domain import sentences
from monitor.domain.alerts import Alert
from monitor.domain.blindness import FAILING
from monitor.domain.status import AlertKind, PolicyStatus, without_detail
from monitor.rounds.sources.base import Source
from monitor.store import outbox, rounds

LASTING_ROUNDS = 5
"""Losses above epsilon raise an alert once this many rounds have had one. A burst raises none."""


def update(
    connection: sa.Connection, source: Source, health: Health, status: PolicyStatus, now: float
) -> list[Alert]:
    """Save a policy's vitals, fire and resolve its health alerts, and return those that changed."""
    rounds.save_vitals(connection, status)
    explained = replace(status, last_error=status.cause(now))
    summaries = {} if status.idle == "paused" else _summaries(health, explained)
    summaries |= source.conditions(connection, explained)
    if change := status.vitals.version_change:
        summaries["version_change"] = (
            f"{change}. To accept that, run `shiftwatch ack {status.name}`."
        )
    if "no_data" in status.firing and "no_data" in summaries:
        source.update_no_data(connection, f"{status.name}: {summaries['no_data']}")
    return outbox.set_conditions(connection, status, summaries, health.severity, now)


def no_data(count: int, cause: str | None) -> str:
    return f"no data for {count} rounds{_why(cause)}."


def _summaries(health: Health, status: PolicyStatus) -> dict[AlertKind, str]:
    """Return a summary for each alert that should be firing. A spent budget repairs nothing, so it
    neither raises nor ends the other alerts."""
    summaries: dict[AlertKind, str] = {}
    if status.empty_rounds >= health.no_data_rounds:
        summaries["no_data"] = no_data(status.empty_rounds, status.last_error)
    elif status.vitals.unfunded_rounds >= health.no_data_rounds:
        summaries["budget_spent"] = "the budget is spent, so nothing is tested until midnight UTC."
    if "no_data" not in summaries and (blind := _blind(status)):
        summaries["no_data"] = blind
    firing = "drop_rate" in status.firing
    if firing or not (status.idle or "no_data" in summaries):
        summaries |= _drop_rate(health, status, firing)
    return summaries


def _blind(status: PolicyStatus) -> str | None:
    """Return a summary if some behavior gets pairs, and yet could not see a shift in them."""
    for behavior in status.epoch.behaviors:
        if behavior.sight.failing:
            return f"no data for {behavior.name}, since its judge {FAILING}."
        if fault := behavior.memory_fault:
            return f"no data for {behavior.name}, since it{fault.removeprefix(behavior.name)}."
        if behavior.learned and behavior.learned.learning and behavior.acknowledged:
            count = f"{behavior.learned.learning:,} of its prompts"
            return f"{behavior.name} does not test {count}, and learns none during its incident."
        edited = any(test.edited for test in behavior.open)
        if behavior.history and edited and behavior.acknowledged and not behavior.learns:
            standings = behavior.standings.items()
            if new := [test for test, standing in standings if standing.sensitivity is None]:
                return (
                    f"{behavior.name} has no history for {sentences.places(new)} since an edit, "
                    "and learns none while its incident is open. Undo the edit until that has "
                    "ended."
                )
    return None


def _drop_rate(health: Health, status: PolicyStatus, firing: bool) -> dict[AlertKind, str]:
    # Once firing, a rate must halve: one that hovers at its limit would fire again and again.
    scale, why = 0.5 if firing else 1.0, _why(status.last_error)
    if status.drop_ratio > scale * health.drop_rate:
        return {"drop_rate": f"{status.incomplete(status.drop_ratio)}{why}, which slows detection."}
    for behavior in status.epoch.behaviors:
        lasting = firing or behavior.lossy_rounds >= LASTING_ROUNDS
        if lasting and behavior.losses > scale * behavior.epsilon > 0:
            shares = behavior.epsilon, float(f"{behavior.tolerance_in_effect:.2g}")
            raised = "from {:g} to {:g}".format(*map(behavior.in_units, shares))
            return {"drop_rate": f"losses{why} raise the tolerance of {behavior.name} {raised}."}
    return {}


def _why(error: str | None) -> str:
    return f" ({without_detail(error)})" if error else ""
