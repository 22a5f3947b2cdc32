"""This module commits a round, in one transaction."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, replace

import sqlalchemy as sa

from monitor.domain import lifecycle
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Evidence
from monitor.domain.groups import Standing, label
from monitor.domain.incidents import RECOVERED
from monitor.domain.messages import Pair, outcome_to_json
from monitor.domain.status import PolicyStatus, Spend, Vitals
from monitor.domain.text import printable
from monitor.domain.traffic_problems import Intake
from monitor.store import (
    bank,
    baselines,
    epochs,
    histories,
    incidents,
    outbox,
    queue,
    retention,
    schema,
    views,
)
from monitor.store.conclusion import Conclusion
from monitor.store.recent import recent_scores
from monitor.store.schema import pairs, policies, prompts, test_states

MAX_FINISHES = 32

# Building a statement costs more than running it, so those of every round are built once.
_NAME: sa.BindParameter[str] = sa.bindparam("of_policy")
_TOTALS_AND_SPEND = sa.select(policies.c.totals, policies.c.spend).where(policies.c.name == _NAME)
_VITALS = sa.select(policies.c.vitals).where(policies.c.name == _NAME)
_STATE = sa.select(test_states.c.state).where(test_states.c.policy == _NAME)
_SET_STATE = test_states.update().where(test_states.c.policy == _NAME)
_ADD_PAIRS, _ADD_PROMPTS, _ADD_ROUND = pairs.insert(), prompts.insert(), schema.rounds.insert()
_KNOWN_PROMPTS = sa.select(prompts.c.key).where(
    prompts.c.policy == _NAME, prompts.c.key.in_(sa.bindparam("keys", expanding=True))
)


def read_test_state(connection: sa.Connection, policy: str) -> bytes | None:
    return connection.scalar(_STATE, {"of_policy": policy})


def commit(connection: sa.Connection, result: Conclusion) -> bool:
    """Store a round, and return whether it counted. Nothing is written if it is committed already,
    its epoch has ended, or its policy was removed."""
    status = views.status(connection, result.policy)
    if (status.epoch.number, status.epoch.rounds + 1) != (result.epoch, result.number):
        return False
    if status.idle == "removed":
        return False
    _insert_pairs(connection, result, status.epoch.pairs)
    _advance_epoch(connection, result, status)
    if result.evidence_from is not None:
        retention.keep_as_evidence(connection, result.policy, result.epoch, result.evidence_from)
    retention.keep_pairs(connection, result.policy, result.context)
    for record in result.incident_records:
        incidents.save(connection, record)
    if source := result.bank.source:
        bank.deposit(connection, source, result.bank.deposits)
        for times in result.bank.discard:
            bank.discard(connection, source, *times)
    if result.queue:
        queue.change(connection, result.policy, result.queue)
    _update_policy(connection, result, status)
    if (state := result.bets.state) is not None:
        row = {"of_policy": result.policy, "state": state}
        if not connection.execute(_SET_STATE, row).rowcount:
            connection.execute(test_states.insert(), {"policy": result.policy, "state": state})
    histories.save(connection, result.policy, result.bets.histories)
    for alert in result.alerts:
        outbox.fire(connection, alert)
    now = result.finished_at
    for incident in (record.incident for record in result.incident_records):
        if incident.reason:  # Any alert that takes its place has fired first.
            outbox.resolve(connection, result.policy, incident.reason, now, None, incident.number)
    if result.recovered:
        epochs.begin_again(connection, result.policy, RECOVERED, now)
    elif result.bets.joined and not result.incident_records:
        epochs.begin_again(connection, result.policy, "more prompts were learned", now)
    return True


def save_vitals(connection: sa.Connection, status: PolicyStatus) -> None:
    """Store a status's `vitals`, `drop_ratio`, `empty_rounds` and `last_error`."""
    row = {name: getattr(status, name) for name in ("drop_ratio", "empty_rounds", "last_error")}
    epochs.set_policy(connection, status.name, vitals=asdict(status.vitals), **row)


def change_intake(
    connection: sa.Connection, policy: str, change: Callable[[Intake], Intake]
) -> None:
    vitals = Vitals.from_stored(connection.scalar(_VITALS, {"of_policy": policy}))
    vitals = replace(vitals, intake=change(vitals.intake))
    epochs.set_policy(connection, policy, vitals=asdict(vitals))


def add_totals(connection: sa.Connection, policy: str, counts: Mapping[str, float]) -> None:
    old = connection.scalar(_TOTALS_AND_SPEND, {"of_policy": policy}) or {}
    epochs.set_policy(connection, policy, totals=_totals_after(old, counts))


def add_spend(connection: sa.Connection, policy: str, spend: Spend) -> None:
    old = Spend(**connection.execute(_TOTALS_AND_SPEND, {"of_policy": policy}).one().spend)
    epochs.set_policy(connection, policy, spend=_spend_after(old, spend))


def _totals_after(old: Mapping[str, float], counts: Mapping[str, float]) -> dict[str, float]:
    totals = dict(old)
    for key, count in counts.items():
        new = key.startswith("replies/") and key not in totals  # Servers choose these names.
        if new and sum(known.startswith("replies/") for known in totals) >= MAX_FINISHES:
            key = f"{key.rpartition('/')[0]}/other"
        totals[key] = totals.get(key, 0) + count
    return totals


def _spend_after(old: Spend, spend: Spend) -> dict[str, float]:
    day, *amounts = astuple(old.on(spend.day * 86400))
    sums = (max(before + more, 0) for before, more in zip(amounts, astuple(spend)[1:], strict=True))
    return asdict(Spend(day, *sums))


def _update_policy(connection: sa.Connection, result: Conclusion, status: PolicyStatus) -> None:
    health = result.health
    empty_rounds = 0 if health.empty is False else status.empty_rounds + bool(health.empty)
    paused = status.is_paused(result.finished_at)  # A pause may have come mid-round.
    row: dict[str, object] = {
        "banked": baselines.references_left(connection, result.bank.source, result.bank.baseline),
        "last_round_at": result.finished_at,
        "totals": _totals_after(status.totals, result.counts),
        "spend": _spend_after(status.spend, result.spend),
    }
    if result.versions and result.versions != status.versions:
        row["versions"] = vars(result.versions)
    if not health.follow_up:
        row |= {"empty_rounds": empty_rounds, "idle": "paused" if paused else health.idle}
        if health.error or not empty_rounds:  # An idle round ends neither an outage nor its cause.
            row["last_error"] = health.error and printable(health.error)
        if result.bets.pairs:
            row["recent"] = recent_scores(connection, status)
    epochs.set_policy(connection, result.policy, **row)


def _advance_epoch(connection: sa.Connection, result: Conclusion, status: PolicyStatus) -> None:
    total = status.epoch.pairs + len(result.bets.pairs)
    behaviors = _behaviors_after(result, status)
    stored = [behavior.to_stored() for behavior in behaviors]
    epoch = {"rounds": result.number, "pairs": total, "behaviors": stored}
    epochs.set_epoch(connection, result.policy, result.epoch, **epoch)
    tests: dict[str, Evidence | Standing] = {new.name: new.evidence for new in behaviors}
    sensitivity = {}
    for behavior in behaviors:
        tests |= {label(behavior.name, group.name): group.standing for group in behavior.charted}
        if behavior.whole.sensitivity:
            sensitivity[behavior.name] = behavior.whole.sensitivity
    row = {
        "policy": result.policy,
        "epoch": result.epoch,
        "round": result.number,
        "finished_at": result.finished_at,
        "pairs": total,
        "seen": {name: test.pairs for name, test in tests.items()},
        "log_wealth": {name: test.log_wealth for name, test in tests.items()},
        "sensitivity": sensitivity or None,
    }
    connection.execute(_ADD_ROUND, row)


def _behaviors_after(result: Conclusion, status: PolicyStatus) -> list[BehaviorStatus]:
    """Return the behaviors after the round, keeping what a person or a reload changed meanwhile."""
    known = {incident.number: incident for incident in status.incidents}
    for incident in (record.incident for record in result.incident_records):
        if stored := known.get(incident.number):
            known[incident.number] = replace(incident, acknowledged_at=stored.acknowledged_at)
        elif incident.fired_at == result.finished_at:
            known[incident.number] = incident
    after = []
    for behavior in map(result.bets.advance, status.epoch.behaviors):
        if result.queue and (turns := result.queue.turns.get(behavior.name)):
            behavior = behavior.with_turns(turns, result.queue.session)
        if updated := result.changed_behaviors.get(behavior.name):
            behavior = replace(behavior, open=updated.open, announced=updated.announced)
        if known:
            behavior = lifecycle.with_incidents(behavior, list(known.values()))
        after.append(behavior)
    return after


def _insert_pairs(connection: sa.Connection, result: Conclusion, before: int) -> None:
    if not result.bets.pairs:
        return
    if not result.queue:
        _insert_prompts(connection, result)
    rows = [
        {
            "policy": result.policy,
            "epoch": result.epoch,
            "position": position,
            "round": result.number,
            "at": result.finished_at,
            **(_traffic_columns(pair) if result.queue else {"prompt": pair.prompt.key}),
            "scores": pair.scores,
            "reference": outcome_to_json(pair.reference),
            "candidate": outcome_to_json(pair.candidate),
            "drawn_from": pair.drawn_from,
            "fed": {name: tests for name, tests in pair.fed.items() if tests} or None,
        }
        for position, pair in enumerate(result.bets.pairs, before + 1)
    ]
    connection.execute(_ADD_PAIRS, rows)


def _insert_prompts(connection: sa.Connection, result: Conclusion) -> None:
    used = {pair.prompt.key: pair.prompt for pair in result.bets.pairs}
    stored = connection.scalars(_KNOWN_PROMPTS, {"of_policy": result.policy, "keys": list(used)})
    if new := used.keys() - set(stored.all()):
        rows = [{"policy": result.policy, "key": key, "body": used[key].to_json()} for key in new]
        connection.execute(_ADD_PROMPTS, rows)


def _traffic_columns(pair: Pair) -> dict[str, object]:
    """Return the columns of a pair of traffic, whose prompts are stored with it."""
    asked, other = pair.prompt.to_json(), pair.candidate_prompt and pair.candidate_prompt.to_json()
    return {"prompt": "", "asked": asked, "candidate_asked": other, "asked_at": pair.at}
