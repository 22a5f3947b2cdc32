"""This stage plans what a round may ask, within the day's budget and with what its source has.

The plan also writes to the store. It books the round's cost and claims its stored references before
any call goes out, so that a crash can neither undo spending nor bring a used reference back.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import sqlalchemy as sa

from monitor.config.schedule import Schedule
from monitor.domain.groups import EVERY_PROMPT
from monitor.domain.messages import Pair
from monitor.domain.status import PolicyStatus, Spend
from monitor.rounds import follow_ups
from monitor.rounds.budget import DailyBudget
from monitor.rounds.records import Plan
from monitor.rounds.sources.base import Source, Supply
from monitor.store import histories, rounds, views
from monitor.store.database import Database


@dataclass(frozen=True)
class Planner:
    """The planner has a method for each kind of round, which returns None if none is to run."""

    database: Database
    source: Source
    budget: DailyBudget
    schedule: Schedule
    fingerprint: Mapping[str, str]

    def regular(self, now: float, pairs: int | None = None) -> Plan | None:
        """Plan a round on all prompts, or a trial round of one pair after a fault."""
        name = self.source.name
        with self._transaction() as connection:
            status = views.status(connection, name)
            if not self._is_current(status):
                return None
            plan = self._regular(connection, status, now, pairs or self.schedule.pairs)
        if self.source.take_only_reads and plan.reserved.calls:
            with self.database.write(name) as connection:
                rounds.add_spend(connection, name, plan.reserved)
        return plan

    def follow_up(self, now: float, gate_pairs: int | None = None) -> Plan | None:
        """Plan a follow-up. The daemon saves enough of the budget for the day's scheduled rounds.
        A gate has no such rounds, and may still draw `gate_pairs`."""
        schedule, is_gate = self.schedule, gate_pairs is not None
        with self._transaction() as connection:
            status = views.status(connection, self.source.name)
            test = follow_ups.most_suspicious(self.source.scorers, status, eager=is_gate)
            if not (test and self._is_current(status)) or status.is_paused(now):
                return None
            to_come = 0 if is_gate or not self.budget.limits else schedule.rounds_left_today(now)
            spare = self.budget.affordable_pairs(status, now) - to_come * schedule.pairs
            wanted = follow_ups.size(schedule.follow_up, status.vitals)
            if (pairs := min(wanted, spare, gate_pairs or spare)) < 1:
                return None
            supply = self.source.take_for_follow_up(connection, status, pairs, now)
            if not supply.pairs:
                return None
            plan = self._plan(connection, status, supply, now)
            drawn_from = plan.sets and not supply.claimed and plan.sets.set_for(test)
            return replace(plan, follow_up=(drawn_from or EVERY_PROMPT,))

    def for_groups(self, now: float, groups: Sequence[str], pairs: int) -> Plan | None:
        """Plan a gate's round that draws evenly from the groups with these labels. A source of
        stored references cannot choose its prompts, and so gets none.

        All prompts together count as one more group, so that a group whose every request fails does
        not look like an outage.
        """
        with self._transaction() as connection:
            status = views.status(connection, self.source.name)
            pairs = min(pairs, self.budget.affordable_pairs(status, now))
            if pairs < 1 or self.source.bank or not status.vitals.may_follow:
                return None
            plan = self._plan(connection, status, Supply(pairs), now)
            return replace(plan, follow_up=(*groups, EVERY_PROMPT), for_groups=True)

    def recorded(self, now: float, pairs: Sequence[Pair]) -> Plan:
        """Plan a round on pairs that have been paid for already."""
        with self._transaction() as connection:
            status = views.status(connection, self.source.name)
            return replace(self._plan(connection, status, Supply(), now), recorded=pairs)

    def _regular(
        self, connection: sa.Connection, status: PolicyStatus, now: float, pairs: int
    ) -> Plan:
        source, vitals = self.source, status.vitals
        if status.is_paused(now):
            unused = source.drain(connection, status, now)
            return Plan(
                status, None, idle="paused", selection=unused, deadline=self.schedule.deadline
            )
        trial = vitals.fault if source.runs_trials else None
        if source.runs_trials:
            # A fault may show only in full rounds. These then shrink to a quarter each time.
            pairs = 1 if trial else max(pairs // 4 ** max(vitals.wasted_rounds - 1, 0), 1)
        if self._books:
            pairs = min(pairs, self.schedule.pairs, self.budget.affordable_pairs(status, now))
        if pairs < 1:
            supply = Supply(idle="budget_spent", selection=source.drain(connection, status, now))
            return self._plan(connection, status, supply, now)
        take = source.take_for_trial if trial else source.take
        plan = self._plan(connection, status, take(connection, status, pairs, now), now)
        return replace(plan, trial=trial)

    def _plan(
        self, connection: sa.Connection, status: PolicyStatus, supply: Supply, now: float
    ) -> Plan:
        """Book what the supply will cost, and read the state that the bets start from."""
        source, reserved = self.source, Spend().on(now)
        if self._books and supply.idle != "budget_spent":
            reserved = self.budget.cost(status, supply.pairs, now)
            if not source.take_only_reads:
                rounds.add_spend(connection, source.name, reserved)
        behaviors, sets = status.epoch.behaviors, source.prompt_sets(connection, status)
        keys = {key for one in behaviors for key in (one.history, one.memory) if key}
        return Plan(
            source.mark_untestable(status, supply.claimed) if status.incidents else status,
            rounds.read_test_state(connection, source.name),
            supply.fresh,
            supply.claimed,
            supply.selection,
            reserved,
            supply.idle,
            sets=sets,
            mixes={one.name: sets.mix(one) for one in behaviors if one.memory and sets},
            histories=histories.read(connection, source.name, keys),
            deadline=self.schedule.deadline,
        )

    @property
    def _books(self) -> bool:
        """Return whether a plan has to book a cost or claim references."""
        return self.budget.limits is not None or self.source.bank is not None

    def _transaction(self) -> AbstractContextManager[sa.Connection]:
        writes = self._books and not self.source.take_only_reads
        return self.database.write(self.source.name) if writes else self.database.read()

    def _is_current(self, status: PolicyStatus) -> bool:
        """Return whether the stored epoch is this policy's. Another daemon may have edited it."""
        return status.epoch.fingerprint == self.fingerprint and status.idle != "removed"
