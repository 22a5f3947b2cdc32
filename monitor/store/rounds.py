"""The one transaction that ends a round."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from monitor.domain.alerts import Alert
from monitor.domain.evidence import Evidence
from monitor.domain.numbers import mean
from monitor.domain.probes import SIDES, Pair, outcome_to_json
from monitor.domain.status import (
    QUANTILES,
    RECENT_PAIRS,
    BehaviorStatus,
    Fault,
    Idle,
    PolicyStatus,
    Spend,
)
from monitor.domain.text import printable
from monitor.store import bank, epochs, outbox, retention, schema, views
from monitor.store.schema import policies, prompts, test_states

MAX_FINISHES = 32


@dataclass(frozen=True)
class RoundResult:
    """What one round adds.

    Attributes:
        pairs: The pairs that were bet on, in the order drawn.
        state: The test's new state, or None if no pair reached it.
        empty: The test got nothing of use; None if nothing was asked for it.
        probe: The round only tried whether a fault is mended.
        fault: What to probe, if the round was empty.
        lost: By behavior, the scores that were bet on at their worst case.
        first_losses: Each side's share of first attempts that were lost, if both made any.
        deposits: For the bank's `source`: new references, and those that were not used after all.
        tainted_since: References banked from this time on may be the changed model's.
        evidence_from: The first position of the pairs that retention must spare.
        flawed: Of the pairs drawn, the share that lacked a reply or a score.
        spend: The correction to what was reserved.
        recovered: Every behavior that fired is within its tolerance again, so the epoch ends.
        counts: Additions to the policy's totals.
    """

    policy: str
    epoch: int
    number: int
    finished_at: float
    pairs: Sequence[Pair] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    state: bytes | None = None
    alerts: Sequence[Alert] = ()
    empty: bool | None = True
    idle: Idle | None = None
    source: str | None = None
    deposits: Sequence[bank.Entry] = ()
    tainted_since: float | None = None
    evidence_from: int | None = None
    flawed: float = 0.0
    spend: Spend = field(default_factory=Spend)
    recovered: bool = False
    error: str | None = None
    counts: Mapping[str, float] = field(default_factory=dict)
    probe: bool = False
    fault: Fault | None = None
    lost: Mapping[str, int] = field(default_factory=dict)
    first_losses: tuple[float, float] | None = None

    def advance(self, behavior: BehaviorStatus) -> BehaviorStatus:
        evidence = self.evidence.get(behavior.name, behavior.evidence)
        return behavior.after(evidence, self.lost.get(behavior.name, 0))


def test_state(connection: sa.Connection, policy: str) -> bytes | None:
    return connection.scalar(sa.select(test_states.c.state).where(test_states.c.policy == policy))


def commit(connection: sa.Connection, result: RoundResult) -> bool:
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
    if result.source:
        bank.deposit(connection, result.source, result.deposits)
    if result.tainted_since is not None:
        bank.discard(connection, bank.past_source(result.policy), result.tainted_since)
    empty_rounds = 0 if result.empty is False else status.empty_rounds + bool(result.empty)
    health: dict[str, Any] = {
        "empty_rounds": empty_rounds,
        "idle": result.idle,
        "banked": bank.remaining(connection, result.source) if result.source else None,
        "last_round_at": result.finished_at,
    }
    if result.error or not empty_rounds:  # an idle round does not end an outage, nor its cause
        health["last_error"] = result.error and printable(result.error)
    if result.pairs:
        health["recent"] = _recent_scores(connection, result)
    if (status.paused_until or 0) > result.finished_at:
        health["idle"] = "paused"  # it was paused during this round
    connection.execute(policies.update().where(policies.c.name == result.policy), health)
    if result.evidence_from is not None:
        retention.keep_as_evidence(connection, result.policy, result.epoch, result.evidence_from)
    if result.state is not None:
        connection.execute(test_states.delete().where(test_states.c.policy == result.policy))
        connection.execute(test_states.insert(), {"policy": result.policy, "state": result.state})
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


def _recent_scores(connection: sa.Connection, result: RoundResult) -> dict[str, Any]:
    pairs = schema.pairs
    query = sa.select(sa.cast(pairs.c.scores, sa.Text).label("text")).where(
        pairs.c.policy == result.policy, pairs.c.epoch == result.epoch
    )
    found = defaultdict(list)
    recent = query.order_by(pairs.c.position.desc()).limit(RECENT_PAIRS).subquery()
    # As one row: SQLite's driver gives up the GIL for each, and every other writer is waiting.
    joined = connection.scalar(sa.select(sa.func.aggregate_strings(recent.c.text, ",")))
    for scores in json.loads(f"[{joined}]"):
        for name, both in scores.items():
            if None not in both:
                found[name].append(both)
    summaries = {}
    for name, rows in found.items():
        values = np.array(rows)
        means, quantiles = list(map(mean, zip(*rows, strict=True))), np.sort(values, axis=0)
        figures = np.vstack([means, quantiles[(np.array(QUANTILES) * len(values)).astype(int)]])
        summaries[name] = dict(zip(SIDES, figures.T.tolist(), strict=True))
    return summaries


def _advance_epoch(connection: sa.Connection, result: RoundResult, status: PolicyStatus) -> None:
    total = status.epoch.pairs + len(result.pairs)
    behaviors = list(map(result.advance, status.epoch.behaviors))
    connection.execute(
        schema.epochs.update().where(epochs.key(result.policy, result.epoch)),
        {"rounds": result.number, "pairs": total, "behaviors": list(map(asdict, behaviors))},
    )
    row = {
        "policy": result.policy,
        "epoch": result.epoch,
        "round": result.number,
        "finished_at": result.finished_at,
        "pairs": total,
        "seen": {b.name: b.evidence.pairs for b in behaviors},
        "log_wealth": {b.name: b.evidence.log_wealth for b in behaviors},
    }
    connection.execute(schema.rounds.insert(), row)


def _insert_pairs(connection: sa.Connection, result: RoundResult, before: int) -> None:
    if not result.pairs:
        return
    used = {pair.prompt.key: pair.prompt for pair in result.pairs}
    stored = sa.select(prompts.c.key).where(
        prompts.c.policy == result.policy, prompts.c.key.in_(used)
    )
    if new := used.keys() - set(connection.scalars(stored)):
        connection.execute(
            prompts.insert(),
            [{"policy": result.policy, "key": key, "body": asdict(used[key])} for key in new],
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
        }
        for position, pair in enumerate(result.pairs, before + 1)
    ]
    connection.execute(schema.pairs.insert(), rows)
