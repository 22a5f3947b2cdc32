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
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import follow_ups
from monitor.rounds.records import Plan
from monitor.rounds.sources import source_of
from monitor.rounds.sources.base import Supply
from monitor.store import histories, rounds, views
from monitor.store.database import Database
from monitor.store.groups import read_members

_POSTED_TOKENS = 500
"""A guess at a prompt of traffic, until the first replies tell."""


def plan_round(database: Database, loaded: LoadedPolicy, now: float, pairs: int) -> Plan | None:
    """None if the current epoch is another experiment's, as a deposed leader can find."""
    with _transaction(database, loaded) as connection:
        plan = _scheduled(connection, loaded, now, pairs)
    if plan and plan.cut and plan.reserved.calls:
        with database.write(loaded.name) as connection:
            rounds.add_spend(connection, loaded.name, plan.reserved)
    return plan


def _scheduled(
    connection: sa.Connection, loaded: LoadedPolicy, now: float, pairs: int
) -> Plan | None:
    status, source = views.status(connection, loaded.name), source_of(loaded)
    if not _is_current(loaded, status):
        return None
    if (status.paused_until or 0) > now:
        return Plan(status, None, idle="paused", at=now, cut=source.drain(connection, status, now))
    probe = status.vitals.fault if source.probes else None
    if source.probes:  # a fault that only whole rounds bring out must not go on costing them
        pairs = 1 if probe else max(pairs >> 2 * max(status.vitals.wasted_rounds - 1, 0), 1)
    if _keeps_books(loaded):
        pairs = min(pairs, loaded.policy.schedule.pairs, _affordable(loaded, status, now))
    if pairs < 1:
        supply = Supply(0, [], "budget_spent", source.drain(connection, status, now))
        return _plan(connection, loaded, status, supply, now)
    drawn = probe and loaded.prompts
    supply = Supply(1, []) if drawn else source.take(connection, status, pairs, now)
    return replace(_plan(connection, loaded, status, supply, now), probe=probe)


def plan_follow_up(
    database: Database, loaded: LoadedPolicy, now: float, gate_pairs: int | None = None
) -> Plan | None:
    """None unless one is due. A gate has no later rounds to save for, and `gate_pairs` left."""
    schedule, gate = loaded.policy.schedule, gate_pairs is not None
    with _transaction(database, loaded) as connection:
        status = views.status(connection, loaded.name)
        suspects = follow_ups.suspects(loaded, status, eager=gate)
        if not (suspects and _is_current(loaded, status)) or (status.paused_until or 0) > now:
            return None
        kept = 0 if gate or not loaded.policy.budget else schedule.rounds_left_today(now)
        spare = _affordable(loaded, status, now) - kept * schedule.pairs
        pairs = min(follow_ups.size(schedule.follow_up, status.vitals), spare, gate_pairs or spare)
        if pairs < 1:
            return None
        supply = source_of(loaded).take_more(connection, status, pairs, now)
        if not (supply.fresh or supply.claimed):
            return None
        plan = _plan(connection, loaded, status, supply, now)
        narrow = plan.sets and not supply.claimed and plan.sets.widest(suspects[0].test)
        return replace(plan, follow_up=(narrow or EVERY_PROMPT,))


def plan_clearing(
    database: Database, loaded: LoadedPolicy, now: float, groups: Sequence[str], pairs: int
) -> Plan | None:
    """Plan a gate's round that draws evenly from these groups, each named as `label` does it.
    Return None if the budget is spent, or if the source cannot choose its prompts.

    All prompts together count as one more group, so that a group whose every request fails does not
    look like an outage.
    """
    with _transaction(database, loaded) as connection:
        status = views.status(connection, loaded.name)
        pairs = min(pairs, _affordable(loaded, status, now))
        if pairs < 1 or source_of(loaded).bank or not status.vitals.may_follow:
            return None
        plan = _plan(connection, loaded, status, Supply(pairs, []), now)
        return replace(plan, follow_up=(*groups, EVERY_PROMPT), clearing=True)


def _keeps_books(loaded: LoadedPolicy) -> bool:
    return loaded.policy.budget is not None or source_of(loaded).bank is not None


def _transaction(database: Database, loaded: LoadedPolicy) -> AbstractContextManager[sa.Connection]:
    """Choosing among queued traffic takes a while, and no writer must wait for that."""
    writes = _keeps_books(loaded) and not loaded.policy.mode
    return database.write(loaded.name) if writes else database.read()


def _is_current(loaded: LoadedPolicy, status: PolicyStatus) -> bool:
    if not loaded.hashes:
        loaded.hashes.update(fingerprint(loaded))
    return status.epoch.fingerprint == loaded.hashes and status.idle != "removed"


def _plan(
    connection: sa.Connection,
    loaded: LoadedPolicy,
    status: PolicyStatus,
    supply: Supply,
    now: float,
) -> Plan:
    """Reserves what the supply will cost, and reads what its bets start from."""
    name, reserved = loaded.name, Spend(Spend().on(now).day)
    if _keeps_books(loaded) and supply.idle != "budget_spent":
        used = max(supply.fresh, len(supply.cut.pairs if supply.cut else supply.claimed))
        calls, tokens = _cost_of_pair(loaded, status)
        calls_in_all = used * calls + _control_calls(status, used)
        reserved = Spend(reserved.day, calls_in_all, math.ceil(used * tokens))
        if not supply.cut:
            rounds.add_spend(connection, name, reserved)
    keys = {behavior.history for behavior in status.epoch.behaviors if behavior.history}
    return Plan(
        source_of(loaded).marked(status, supply.claimed) if status.incidents else status,
        rounds.test_state(connection, name),
        supply.fresh,
        supply.claimed,
        reserved,
        supply.idle,
        at=now,
        sets=_sets(connection, loaded, status),
        histories=histories.read(connection, name, keys),
        cut=supply.cut,
    )


def _sets(
    connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus
) -> PromptSets | None:
    """With the groups as they are stored."""
    if not (loaded.prompts and (loaded.groups or loaded.policy.schedule.follow_up)):
        return None
    keys = {own.name: own.grouping for own in status.epoch.behaviors if own.grouping}
    if (memo := digest(keys)) not in loaded.sets:
        groups = {n: read_members(connection, loaded.name, key) for n, key in keys.items()}
        loaded.sets[memo] = PromptSets(loaded.prompts, loaded.scorers, groups)
    return loaded.sets[memo]


def _cost_of_pair(loaded: LoadedPolicy, status: PolicyStatus) -> tuple[int, float]:
    """Calls and tokens. Tokens go by this policy's mean so far, or at first by its settings."""
    calls = source_of(loaded).paid_calls
    if replies := status.totals.get("spent/replies"):
        return calls, calls * status.totals.get("spent/tokens", 0) / replies
    prompt = fmean([len(own.text) / 4 for own in loaded.prompts[:1000]] or [_POSTED_TOKENS])
    limit = loaded.generation("candidate").max_tokens if loaded.live else None
    return calls, calls * (prompt + (limit or 1024))


def _control_calls(status: PolicyStatus, pairs: int) -> int:
    """Return the calls for the judges' control pairs in a round of that many pairs."""
    judges = (behavior.sight.controls for behavior in status.epoch.behaviors)
    return sum(controls.due(pairs) for controls in judges if controls)


def _affordable(loaded: LoadedPolicy, status: PolicyStatus, now: float) -> int:
    """The pairs that the rest of the day's budget pays for."""
    limits = [sys.maxsize]
    if (budget := loaded.policy.budget) and source_of(loaded).paid_calls:
        spent, (calls, tokens) = status.spend.on(now), _cost_of_pair(loaded, status)
        if budget.calls:
            left = budget.calls - spent.calls
            limits.append((left - _control_calls(status, max(left, 0) // calls)) // calls)
        if budget.tokens:
            limits.append(int((budget.tokens - spent.tokens) / max(tokens, 1.0)))
    return min(limits)
