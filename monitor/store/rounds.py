"""The one transaction that ends a round."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import sqlalchemy as sa

from monitor.domain.evidence import Evidence
from monitor.domain.groups import Standing, label
from monitor.domain.numbers import mean
from monitor.domain.probes import SIDES, outcome_to_json
from monitor.domain.status import QUANTILES, RECENT_PAIRS, PolicyStatus, Recent, Spend
from monitor.domain.text import printable
from monitor.store import bank, epochs, incidents, lasting, outbox, retention, schema, views
from monitor.store.conclusion import Conclusion
from monitor.store.schema import policies, prompts, test_states

MAX_FINISHES = 32


def test_state(connection: sa.Connection, policy: str) -> bytes | None:
    return connection.scalar(sa.select(test_states.c.state).where(test_states.c.policy == policy))


def commit(connection: sa.Connection, result: Conclusion) -> bool:
    """False, with nothing written, if the round is committed already, its epoch has ended, or its
    policy was removed."""
    status = views.status(connection, result.policy)
    if (status.epoch.number, status.epoch.rounds + 1) != (result.epoch, result.number):
        return False
    if status.idle == "removed":
        return False
    _insert_pairs(connection, result, status.epoch.pairs)
    _advance_epoch(connection, result, status)
    add_totals(connection, result.policy, result.counts)
    add_spend(connection, result.policy, result.spend)
    if source := result.bank.source:
        bank.deposit(connection, source, result.bank.deposits)
        if result.bank.discard_since is not None:
            bank.discard(connection, source, result.bank.discard_since)
    _update_policy(connection, result, status)
    _keep_incidents(connection, result)
    if (state := result.bets.state) is not None:
        connection.execute(test_states.delete().where(test_states.c.policy == result.policy))
        connection.execute(test_states.insert(), {"policy": result.policy, "state": state})
    lasting.save_histories(connection, result.policy, result.bets.histories)
    for alert in result.alerts:
        outbox.fire(connection, alert)
    if result.recovered:
        epochs.begin_again(connection, result.policy, "recovered", result.finished_at)
    return True


def save_vitals(connection: sa.Connection, status: PolicyStatus) -> None:
    """Store a status's `vitals`, `drop_ratio`, `empty_rounds` and `last_error`."""
    row = {name: getattr(status, name) for name in ("drop_ratio", "empty_rounds", "last_error")}
    mine = policies.c.name == status.name
    connection.execute(policies.update().where(mine), row | {"vitals": asdict(status.vitals)})


def add_totals(connection: sa.Connection, policy: str, counts: Mapping[str, float]) -> None:
    mine = policies.c.name == policy
    totals = dict(connection.scalar(sa.select(policies.c.totals).where(mine)) or {})
    for key, count in counts.items():
        new = key.startswith("replies/") and key not in totals  # servers choose these names
        if new and sum(known.startswith("replies/") for known in totals) >= MAX_FINISHES:
            key = f"{key.rpartition('/')[0]}/other"
        totals[key] = totals.get(key, 0) + count
    connection.execute(policies.update().where(mine), {"totals": totals})


def add_spend(connection: sa.Connection, policy: str, spend: Spend) -> None:
    mine = policies.c.name == policy
    old = Spend(**connection.execute(sa.select(policies.c.spend).where(mine)).scalar_one())
    old = old.on(spend.day * 86400)
    new = Spend(old.day, max(old.calls + spend.calls, 0), max(old.tokens + spend.tokens, 0))
    connection.execute(policies.update().where(mine), {"spend": asdict(new)})


def _keep_incidents(connection: sa.Connection, result: Conclusion) -> None:
    if result.evidence_from is not None:
        retention.keep_as_evidence(connection, result.policy, result.epoch, result.evidence_from)
    retention.keep_pairs(connection, result.policy, result.context)
    for dossier in result.dossiers:
        incidents.save(connection, dossier)


def _update_policy(connection: sa.Connection, result: Conclusion, status: PolicyStatus) -> None:
    health, source = result.health, result.bank.source
    empty_rounds = 0 if health.empty is False else status.empty_rounds + bool(health.empty)
    paused = (status.paused_until or 0) > result.finished_at  # perhaps during this round
    row: dict[str, object] = {
        "banked": bank.remaining(connection, source) if source else None,
        "last_round_at": result.finished_at,
    }
    if result.versions and result.versions != status.versions:
        row["versions"] = vars(result.versions)
    if not health.follow_up:
        row |= {"empty_rounds": empty_rounds, "idle": "paused" if paused else health.idle}
        if health.error or not empty_rounds:  # an idle round does not end an outage, nor its cause
            row["last_error"] = health.error and printable(health.error)
        if result.bets.pairs:
            row["recent"] = _recent_scores(connection, result, status)
    connection.execute(policies.update().where(policies.c.name == result.policy), row)


def _recent_scores(connection: sa.Connection, result: Conclusion, status: PolicyStatus) -> Recent:
    """Of scheduled rounds. Against a history, only the candidate has scores."""
    sides = SIDES[1:] if any(behavior.history for behavior in status.epoch.behaviors) else SIDES
    pairs = schema.pairs
    query = sa.select(sa.cast(pairs.c.scores, sa.Text).label("text")).where(
        pairs.c.policy == result.policy, pairs.c.epoch == result.epoch, pairs.c.drawn_from.is_(None)
    )
    found = defaultdict(list)
    recent = query.order_by(pairs.c.position.desc()).limit(RECENT_PAIRS).subquery()
    # As one row: SQLite's driver gives up the GIL for each, and every other writer is waiting.
    joined = connection.scalar(sa.select(sa.func.aggregate_strings(recent.c.text, ",")))
    for scores in json.loads(f"[{joined}]"):
        for name, both in scores.items():
            if None not in (own := both[-len(sides) :]):
                found[name].append(own)
    summaries = {}
    for name, rows in found.items():
        values = np.array(rows)
        means, quantiles = list(map(mean, zip(*rows, strict=True))), np.sort(values, axis=0)
        figures = np.vstack([means, quantiles[(np.array(QUANTILES) * len(values)).astype(int)]])
        summaries[name] = dict(zip(sides, figures.T.tolist(), strict=True))
    return summaries


def _advance_epoch(connection: sa.Connection, result: Conclusion, status: PolicyStatus) -> None:
    total = status.epoch.pairs + len(result.bets.pairs)
    behaviors = result.bets.behaviors(status.epoch, result.alarms)
    connection.execute(
        schema.epochs.update().where(epochs.key(result.policy, result.epoch)),
        {"rounds": result.number, "pairs": total, "behaviors": [b.to_stored() for b in behaviors]},
    )
    tests: dict[str, Evidence | Standing] = {b.name: b.evidence for b in behaviors}
    tests |= {label(b.name, own.name): own.standing for b in behaviors if (own := b.leader)}
    sensitivity = {b.name: b.whole.sensitivity for b in behaviors if b.whole.sensitivity}
    row = {
        "policy": result.policy,
        "epoch": result.epoch,
        "round": result.number,
        "finished_at": result.finished_at,
        "pairs": total,
        "seen": {name: own.pairs for name, own in tests.items()},
        "log_wealth": {name: own.log_wealth for name, own in tests.items()},
        "sensitivity": sensitivity or None,
    }
    connection.execute(schema.rounds.insert(), row)


def _insert_pairs(connection: sa.Connection, result: Conclusion, before: int) -> None:
    if not result.bets.pairs:
        return
    used = {pair.prompt.key: pair.prompt for pair in result.bets.pairs}
    stored = sa.select(prompts.c.key).where(
        prompts.c.policy == result.policy, prompts.c.key.in_(used)
    )
    if new := used.keys() - set(connection.scalars(stored)):
        connection.execute(
            prompts.insert(),
            [{"policy": result.policy, "key": key, "body": used[key].to_json()} for key in new],
        )
    rows = [
        {
            "policy": result.policy,
            "epoch": result.epoch,
            "position": position,
            "round": result.number,
            "at": result.finished_at,
            "prompt": pair.prompt.key,
            "scores": pair.scores,
            "reference": outcome_to_json(pair.reference),
            "candidate": outcome_to_json(pair.candidate),
            "drawn_from": pair.drawn_from,
            "fed": {name: own for name, own in pair.fed.items() if own} or None,
        }
        for position, pair in enumerate(result.bets.pairs, before + 1)
    ]
    connection.execute(schema.pairs.insert(), rows)
