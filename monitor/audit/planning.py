"""A round's first stage: what it may ask, within the day's budget and with what its source has."""

import math
from statistics import fmean

from monitor.audit.experiment import Experiment
from monitor.audit.fingerprint import fingerprint
from monitor.audit.sources import source_of
from monitor.audit.sources.base import Source, Supply
from monitor.audit.stages import Plan
from monitor.domain.status import PolicyStatus, Spend
from monitor.store import rounds, views
from monitor.store.database import Database


def plan_round(database: Database, experiment: Experiment, now: float, pairs: int) -> Plan | None:
    """None if the current epoch is another experiment's, as a deposed leader can find."""
    source = source_of(experiment)
    books = experiment.policy.budget is not None or source.bank is not None
    with database.write(experiment.name) if books else database.read() as connection:
        status = views.status(connection, experiment.name)
        if status.epoch.fingerprint != fingerprint(experiment) or status.idle == "removed":
            return None
        if (status.paused_until or 0) > now:
            return Plan(status, None, idle="paused", at=now)
        # A fault that only whole rounds bring out must not go on costing whole rounds.
        probe, wasted = status.vitals.fault, max(status.vitals.wasted_rounds - 1, 0)
        pairs = 1 if probe else max(pairs >> 2 * wasted, 1)
        state = rounds.test_state(connection, experiment.name)
        calls, tokens = _cost_of_pair(experiment, source, status) if books else (0, 0.0)
        if books:
            pairs = min(pairs, _affordable(experiment, status.spend.on(now), calls, tokens))
        if pairs < 1:
            return Plan(status, state, idle="budget_spent", at=now)
        supply = Supply(1, []) if probe else source.take(connection, status, pairs, now)
        used = max(supply.fresh, len(supply.claimed))
        reserved = Spend(Spend().on(now).day, used * calls, math.ceil(used * tokens))
        if books:
            rounds.add_spend(connection, experiment.name, reserved)
        return Plan(status, state, supply.fresh, supply.claimed, reserved, supply.idle, probe, now)


def _cost_of_pair(
    experiment: Experiment, source: Source, status: PolicyStatus
) -> tuple[int, float]:
    """Calls and tokens. Tokens go by this policy's mean so far, or at first by its settings."""
    judges = sum(scorer.helper() is not None for scorer in experiment.scorers.values())
    calls = source.calls_per_pair + 2 * judges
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
