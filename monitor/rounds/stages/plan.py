"""A round's first stage: what it may ask, within the day's budget and with what its source has."""

import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import fmean

import sqlalchemy as sa

from monitor.domain.groups import EVERY_PROMPT
from monitor.domain.messages import digest
from monitor.domain.status import PolicyStatus, Spend
from monitor.policy.fingerprint import fingerprint
from monitor.policy.grouping import PromptSets
from monitor.policy.loaded import Experiment
from monitor.rounds import follow_ups
from monitor.rounds.records import Plan
from monitor.rounds.sources import source_of
from monitor.rounds.sources.base import Supply
from monitor.store import lasting, rounds, views
from monitor.store.database import Database

_POSTED_TOKENS = 500
"""A guess at a prompt of traffic, until the first replies tell."""


def plan_round(database: Database, experiment: Experiment, now: float, pairs: int) -> Plan | None:
    """None if the current epoch is another experiment's, as a deposed leader can find."""
    with _transaction(database, experiment) as connection:
        plan = _scheduled(connection, experiment, now, pairs)
    if plan and plan.cut and plan.reserved.calls:
        with database.write(experiment.name) as connection:
            rounds.add_spend(connection, experiment.name, plan.reserved)
    return plan


def _scheduled(
    connection: sa.Connection, experiment: Experiment, now: float, pairs: int
) -> Plan | None:
    status, source = views.status(connection, experiment.name), source_of(experiment)
    if not _is_current(experiment, status):
        return None
    if (status.paused_until or 0) > now:
        return Plan(status, None, idle="paused", at=now, cut=source.drain(connection, status, now))
    probe = status.vitals.fault if source.probes else None
    if source.probes:  # a fault that only whole rounds bring out must not go on costing them
        pairs = 1 if probe else max(pairs >> 2 * max(status.vitals.wasted_rounds - 1, 0), 1)
    if _keeps_books(experiment):
        pairs = min(pairs, experiment.policy.schedule.pairs, _affordable(experiment, status, now))
    if pairs < 1:
        supply = Supply(0, [], "budget_spent", source.drain(connection, status, now))
        return _plan(connection, experiment, status, supply, now)
    drawn = probe and experiment.prompts
    supply = Supply(1, []) if drawn else source.take(connection, status, pairs, now)
    return replace(_plan(connection, experiment, status, supply, now), probe=probe)


def plan_follow_up(
    database: Database, experiment: Experiment, now: float, gate_pairs: int | None = None
) -> Plan | None:
    """None unless one is due. A gate has no later rounds to save for, and `gate_pairs` left."""
    schedule, gate = experiment.policy.schedule, gate_pairs is not None
    with _transaction(database, experiment) as connection:
        status = views.status(connection, experiment.name)
        suspects = follow_ups.suspects(experiment, status, eager=gate)
        if not (suspects and _is_current(experiment, status)) or (status.paused_until or 0) > now:
            return None
        kept = 0 if gate or not experiment.policy.budget else schedule.rounds_left_today(now)
        spare = _affordable(experiment, status, now) - kept * schedule.pairs
        pairs = min(follow_ups.size(schedule.follow_up, status.vitals), spare, gate_pairs or spare)
        if pairs < 1:
            return None
        supply = source_of(experiment).take_more(connection, status, pairs, now)
        if not (supply.fresh or supply.claimed):
            return None
        plan = _plan(connection, experiment, status, supply, now)
        narrow = plan.sets and not supply.claimed and plan.sets.widest(suspects[0].test)
        return replace(plan, follow_up=(narrow or EVERY_PROMPT,))


def plan_clearing(
    database: Database, experiment: Experiment, now: float, groups: Sequence[str], pairs: int
) -> Plan | None:
    """Plan a gate's round that draws evenly from these groups, each named as `label` does it.
    Return None if the budget is spent, or if the source cannot choose its prompts.

    All prompts together count as one more group, so that a group whose every request fails does not
    look like an outage.
    """
    with _transaction(database, experiment) as connection:
        status = views.status(connection, experiment.name)
        pairs = min(pairs, _affordable(experiment, status, now))
        if pairs < 1 or source_of(experiment).bank or not status.vitals.may_follow:
            return None
        plan = _plan(connection, experiment, status, Supply(pairs, []), now)
        return replace(plan, follow_up=(*groups, EVERY_PROMPT), clearing=True)


def _keeps_books(experiment: Experiment) -> bool:
    return experiment.policy.budget is not None or source_of(experiment).bank is not None


def _transaction(
    database: Database, experiment: Experiment
) -> AbstractContextManager[sa.Connection]:
    """Choosing among queued traffic takes a while, and no writer must wait for that."""
    writes = _keeps_books(experiment) and not experiment.policy.mode
    return database.write(experiment.name) if writes else database.read()


def _is_current(experiment: Experiment, status: PolicyStatus) -> bool:
    if not experiment.hashes:
        experiment.hashes.update(fingerprint(experiment))
    return status.epoch.fingerprint == experiment.hashes and status.idle != "removed"


def _plan(
    connection: sa.Connection,
    experiment: Experiment,
    status: PolicyStatus,
    supply: Supply,
    now: float,
) -> Plan:
    """Reserves what the supply will cost, and reads what its bets start from."""
    name, reserved = experiment.name, Spend(Spend().on(now).day)
    if _keeps_books(experiment) and supply.idle != "budget_spent":
        used = max(supply.fresh, len(supply.cut.pairs if supply.cut else supply.claimed))
        calls, tokens = _cost_of_pair(experiment, status)
        calls_in_all = used * calls + _control_calls(status, used)
        reserved = Spend(reserved.day, calls_in_all, math.ceil(used * tokens))
        if not supply.cut:
            rounds.add_spend(connection, name, reserved)
    keys = {behavior.history for behavior in status.epoch.behaviors if behavior.history}
    return Plan(
        source_of(experiment).marked(status, supply.claimed) if status.incidents else status,
        rounds.test_state(connection, name),
        supply.fresh,
        supply.claimed,
        reserved,
        supply.idle,
        at=now,
        sets=_sets(connection, experiment, status),
        histories=lasting.read_histories(connection, name, keys),
        cut=supply.cut,
    )


def _sets(
    connection: sa.Connection, experiment: Experiment, status: PolicyStatus
) -> PromptSets | None:
    """With the groups as they are stored."""
    if not (experiment.prompts and (experiment.groups or experiment.policy.schedule.follow_up)):
        return None
    keys = {own.name: own.grouping for own in status.epoch.behaviors if own.grouping}
    if (memo := digest(keys)) not in experiment.sets:
        groups = {n: lasting.members(connection, experiment.name, key) for n, key in keys.items()}
        experiment.sets[memo] = PromptSets(experiment.prompts, experiment.scorers, groups)
    return experiment.sets[memo]


def _cost_of_pair(experiment: Experiment, status: PolicyStatus) -> tuple[int, float]:
    """Calls and tokens. Tokens go by this policy's mean so far, or at first by its settings."""
    calls = source_of(experiment).paid_calls
    if replies := status.totals.get("spent/replies"):
        return calls, calls * status.totals.get("spent/tokens", 0) / replies
    prompt = fmean([len(own.text) / 4 for own in experiment.prompts[:1000]] or [_POSTED_TOKENS])
    limit = experiment.generation("candidate").max_tokens if experiment.live else None
    return calls, calls * (prompt + (limit or 1024))


def _control_calls(status: PolicyStatus, pairs: int) -> int:
    """Return the calls for the judges' control pairs in a round of that many pairs."""
    judges = (behavior.sight.controls for behavior in status.epoch.behaviors)
    return sum(controls.due(pairs) for controls in judges if controls)


def _affordable(experiment: Experiment, status: PolicyStatus, now: float) -> int:
    """The pairs that the rest of the day's budget pays for."""
    limits = [sys.maxsize]
    if (budget := experiment.policy.budget) and source_of(experiment).paid_calls:
        spent, (calls, tokens) = status.spend.on(now), _cost_of_pair(experiment, status)
        if budget.calls:
            left = budget.calls - spent.calls
            limits.append((left - _control_calls(status, max(left, 0) // calls)) // calls)
        if budget.tokens:
            limits.append(int((budget.tokens - spent.tokens) / max(tokens, 1.0)))
    return min(limits)
