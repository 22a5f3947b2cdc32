"""What a round may ask: within the day's budget, and with the references that the bank holds."""

import math
from dataclasses import dataclass, field
from statistics import fmean

import sqlalchemy as sa

from monitor.audit.experiment import Experiment
from monitor.config.endpoint import PastSpec, RecordedSpec
from monitor.domain.status import Fault, Idle, PolicyStatus, Spend
from monitor.store import bank, rounds, views
from monitor.store.database import Database


@dataclass(frozen=True)
class Plan:
    """`fresh` prompts are drawn now: for both sides, or for the bank if the reference is the past.

    `reserved` is booked before any call goes out, so a crash cannot make the budget forget it.
    With a `probe`, one prompt is put to the sides that it names, and no reference is claimed.
    """

    status: PolicyStatus
    state: bytes | None
    fresh: int = 0
    claimed: list[bank.Entry] = field(default_factory=list)
    reserved: Spend = field(default_factory=Spend)
    idle: Idle | None = None
    probe: Fault | None = None


def plan_round(database: Database, experiment: Experiment, now: float, pairs: int) -> Plan | None:
    """None if the current epoch is another experiment's, as a deposed leader can find."""
    policy = experiment.policy
    plain = policy.budget is None and experiment.bank_source is None
    with database.read() if plain else database.write(experiment.name) as connection:
        status = views.status(connection, experiment.name)
        if status.epoch.fingerprint != experiment.fingerprint or status.idle == "removed":
            return None
        state = rounds.test_state(connection, experiment.name)
        if (status.paused_until or 0) > now:
            return Plan(status, None, idle="paused")
        # A fault that only whole rounds bring out must not go on costing whole rounds.
        probe, wasted = status.vitals.fault, max(status.vitals.wasted_rounds - 1, 0)
        pairs = 1 if probe else max(pairs >> 2 * wasted, 1)
        if plain:
            return Plan(status, state, pairs, probe=probe)
        calls, tokens = _cost_of_pair(experiment, status)
        pairs = min(pairs, _affordable(experiment, status.spend.on(now), calls, tokens))
        if pairs < 1:
            return Plan(status, state, idle="budget_spent")
        references = (
            (1, [], None) if probe else _references(connection, experiment, status, pairs, now)
        )
        fresh, claimed, idle = references
        used = max(fresh, len(claimed))
        reserved = Spend(Spend().on(now).day, used * calls, math.ceil(used * tokens))
        rounds.add_spend(connection, experiment.name, reserved)
        return Plan(status, state, fresh, claimed, reserved, idle, probe)


def _references(
    connection: sa.Connection, experiment: Experiment, status: PolicyStatus, pairs: int, now: float
) -> tuple[int, list[bank.Entry], Idle | None]:
    reference, source = experiment.policy.reference, experiment.bank_source
    if source is None:
        return pairs, [], None
    if isinstance(reference, PastSpec):
        claimed = bank.claim(connection, source, pairs, now - reference.lag)
        # After an alert nothing is banked: the changed model must not become its own reference.
        fresh = 0 if status.epoch.shifted else pairs
    else:
        claimed, fresh = bank.claim(connection, source, pairs, math.inf), 0
    return fresh, claimed, None if claimed else "warming_up" if fresh else "baseline_empty"


def _cost_of_pair(experiment: Experiment, status: PolicyStatus) -> tuple[int, float]:
    """Calls and tokens. Tokens go by this policy's mean so far, or at first by its settings."""
    judges = sum(scorer.helper() is not None for scorer in experiment.scorers.values())
    calls = (1 if isinstance(experiment.policy.reference, RecordedSpec) else 2) + 2 * judges
    if replies := status.totals.get("spent/replies"):
        return calls, calls * status.totals.get("spent/tokens", 0) / replies
    prompt = fmean(len(prompt.text) for prompt in experiment.prompts[:1000]) / 4
    return calls, calls * (prompt + (experiment.generation("candidate").max_tokens or 1024))


def _affordable(experiment: Experiment, spent: Spend, calls: int, tokens: float) -> int:
    budget = experiment.policy.budget
    limits = [experiment.policy.schedule.pairs]
    if budget and budget.calls:
        limits.append((budget.calls - spent.calls) // calls)
    if budget and budget.tokens:
        limits.append(int((budget.tokens - spent.tokens) / max(tokens, 1.0)))
    return min(limits)
