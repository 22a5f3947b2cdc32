"""One round: plan, draw, ask, score, bet, commit.

A round starts from committed state and keeps nothing in memory for the next. So a round that
dies at any point has not happened, and one that has committed cannot be counted again.
"""

import asyncio
import time
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from monitor.audit import conditions, finding, privacy, receivers, vitals
from monitor.audit.asking import Sides
from monitor.audit.experiment import Experiment
from monitor.audit.planning import Plan, plan_round
from monitor.audit.play import Draft, Player, WorkerLost, play_here
from monitor.audit.settings import public_settings
from monitor.domain.alerts import Alert
from monitor.domain.errors import ShiftwatchError, explain
from monitor.domain.probes import SIDES
from monitor.domain.status import Fault, PolicyStatus, Spend, without_detail
from monitor.domain.text import printable
from monitor.domain.threads import in_turn
from monitor.store import epochs, outbox, rounds, views
from monitor.store.database import Database
from monitor.store.incidents import CONTEXT_PAIRS
from monitor.store.rounds import RoundResult

ATTEMPTS = 3
PRIMING_ROUNDS = 16


def register(database: Database, experiment: Experiment) -> str | None:
    """Make the store ready for the policy's rounds. Returns why a new epoch began, if one did."""
    prepared = registration(experiment)
    with database.write(experiment.name) as connection:
        return epochs.register(connection, prepared, time.time())


def registration(experiment: Experiment) -> epochs.Registration:
    policy = experiment.policy
    return epochs.Registration(
        experiment.name,
        experiment.fingerprint,
        experiment.fresh_behaviors(),
        {
            name: route.severities
            for name, route in zip(policy.route_names(), policy.alerts, strict=True)
        },
        experiment.limits(),
        public_settings(policy),
        policy.alpha,
        experiment.fleet_alpha,
        receivers.describe(policy),
        experiment.former_fingerprints(),
    )


async def run_round(
    database: Database,
    experiment: Experiment,
    sides: Sides | Player,
    stop: asyncio.Event | None = None,
    pairs: int | None = None,
    *,
    scheduled: bool = False,
) -> RoundResult | None:
    """The committed result, or None if the epoch has ended or the round was committed by another.
    `stop` starts no more pairs. If the round is `scheduled`, the policy will have no data unless
    another follows in time.

    After a round that gave nothing, the next is a probe. If that goes well, a whole round follows
    at once.
    """
    size = pairs or experiment.policy.schedule.pairs
    first = await _one_round(database, experiment, sides, stop, size, scheduled)
    if not (first and first.probe) or first.empty or (stop and stop.is_set()):
        return first
    second = await _one_round(database, experiment, sides, stop, size, scheduled)
    return replace(second, alerts=[*first.alerts, *second.alerts]) if second else first


def record_lapse(
    database: Database, experiment: Experiment, count: int, cause: str, told: Alert | None
) -> None:
    """Note that `count` rounds came due and were not committed. `told` is an alert about that
    which has gone out past the store."""
    shown = cause if experiment.policy.privacy.open else without_detail(cause)
    with database.write(experiment.name) as connection:
        if told:
            outbox.fire(connection, told)
        status = views.status(connection, experiment.name)
        if status.idle == "removed":
            outbox.resolve(connection, status.name, epochs.REMOVED, time.time())
        else:
            status = vitals.after_lapse(status, experiment, count, printable(shown or ""))
            _update_health(connection, experiment, status, time.time())


async def _one_round(
    database: Database,
    experiment: Experiment,
    sides: Sides | Player,
    stop: asyncio.Event | None,
    size: int,
    scheduled: bool,
) -> RoundResult | None:
    """A round whose worker is lost is planned anew, so that its budget and references are not used
    twice. Workers cannot commit, so one that finishes late changes nothing."""
    for attempt in range(1, ATTEMPTS + 1):
        plan = await in_turn(lambda: plan_round(database, experiment, time.time(), size))
        if plan is None:
            return None
        if not sides.primed:
            await in_turn(partial(_prime, database, experiment, plan, sides))
        draft, reserved = Draft.of(experiment, plan), plan.reserved
        try:
            if isinstance(sides, Sides):
                draft = await play_here(experiment, sides, plan, draft, stop)
            else:
                draft = await sides.play(plan, draft, stop)
        except Exception as error:
            if isinstance(error, WorkerLost) and attempt < ATTEMPTS:
                continue
            if isinstance(error, ShiftwatchError) and not isinstance(error, WorkerLost):
                draft.fail(error, plan.probe)  # no call was made
            else:
                draft.fail(explain(error, "the round"), Fault(tuple(experiment.live)))
                reserved = Spend()  # no refund
        break
    assert plan is not None
    return await in_turn(partial(_finish, database, experiment, plan, draft, reserved, scheduled))


def _prime(database: Database, experiment: Experiment, plan: Plan, sides: Sides | Player) -> None:
    count = min(PRIMING_ROUNDS * experiment.policy.schedule.pairs, 1000)
    with database.read() as connection:
        stored = views.latest_pairs(connection, plan.status.name, plan.status.epoch.number, count)
    for row in stored:
        for side in map(SIDES.index, experiment.live):
            sides.guards[side].check(row.pair.prompt, row.pair.outcomes[side])
    sides.primed = True


def _finish(
    database: Database,
    experiment: Experiment,
    plan: Plan,
    draft: Draft,
    reserved: Spend,
    scheduled: bool,
) -> RoundResult | None:
    now, counts = time.time(), draft.counts
    spend = Spend(
        reserved.day or Spend().on(now).day,
        counts["spent/calls"] - reserved.calls,
        counts["spent/tokens"] - reserved.tokens,
    )
    result = _with_alerts(database, plan, draft.result, now)
    result = replace(result, counts=counts, spend=spend, finished_at=now)
    result = privacy.redact(result, experiment.policy.privacy)
    overdue_at = now + experiment.policy.patience(now) if scheduled else None
    return _commit(database, experiment, result, overdue_at)


def _with_alerts(database: Database, plan: Plan, result: RoundResult, now: float) -> RoundResult:
    epoch, started = plan.status.epoch, result.finished_at
    fresh = [
        views.StoredPair(position, result.number, now, pair)
        for position, pair in enumerate(result.pairs, epoch.pairs + 1)
    ]
    alerts, tainted, first = [], None, None
    for before in epoch.behaviors:
        after = result.advance(before)
        if after.evidence.shifted and not before.evidence.shifted:
            with database.read() as connection:
                since = finding.since_onset(connection, result.policy, epoch, after, fresh)
            alerts.append(finding.shift_alert(result.policy, epoch, after, since, now))
            start = since[0].position if since else epoch.pairs
            first = min(start - CONTEXT_PAIRS, start if first is None else first)
            # What was banked since the shift began is the changed model's. The onset is only an
            # estimate, so as much again goes.
            began = min([started, *(row.at for row in since[:1])])
            tainted = min(tainted or now, 2 * began - now)
    return replace(result, alerts=alerts, tainted_since=tainted, evidence_from=first)


def _commit(
    database: Database, experiment: Experiment, result: RoundResult, overdue_at: float | None
) -> RoundResult | None:
    with database.write(result.policy) as connection:
        if not rounds.commit(connection, result):
            return None
        status = views.status(connection, experiment.name)
        status = vitals.after_round(status, result, experiment, overdue_at)
        raised = _update_health(connection, experiment, status, result.finished_at)
    return replace(result, alerts=[*result.alerts, *raised])


def _update_health(
    connection: sa.Connection, experiment: Experiment, status: PolicyStatus, now: float
) -> list[Alert]:
    rounds.save_vitals(connection, status)
    found = conditions.evaluate(connection, experiment, status)
    return outbox.set_conditions(connection, status, found, experiment.policy.health.severity, now)
