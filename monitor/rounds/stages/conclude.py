"""A round's sixth stage: from the old status and the new evidence to alerts, recovery and what to
keep. It is pure: it reads no store and no clock."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from numpy.random import default_rng

from monitor.domain import shortages
from monitor.domain.alerts import Alert
from monitor.domain.errors import ShiftwatchError, WorkerLost
from monitor.domain.messages import SIDES, digest
from monitor.domain.status import BehaviorStatus, Epoch, RoundFailure, Spend
from monitor.domain.versions import Versions, version_of
from monitor.policy import privacy
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import attempts, figures
from monitor.rounds.cache_guard import REPLAYED
from monitor.rounds.health import faults
from monitor.rounds.records import Asked, Plan, Scored
from monitor.rounds.sources import source_of
from monitor.rounds.stages.recall import Recalled, Shift
from monitor.rounds.tally import commonest_failure, tally, tally_posted
from monitor.store.conclusion import BankChange, Conclusion, RoundBets, RoundHealth
from monitor.store.evidence import CONTEXT_PAIRS
from monitor.traffic.consuming import consume

_STRETCH = 32


def conclude(
    loaded: LoadedPolicy,
    plan: Plan,
    asked: Asked,
    graded: Scored,
    bets: RoundBets,
    recalled: Recalled,
    now: float,
) -> Conclusion:
    name, epoch, source = loaded.name, plan.status.epoch, source_of(loaded)
    counts = _counts(plan, asked, graded, bets)
    change = None
    if plan.cut:
        early = not asked.empty and (plan.probe or len(asked.pairs) < len(plan.cut.pairs))
        reached = len(asked.pairs) if early and plan.cut.pairs else None
        change, rows = consume(plan.cut, reached, bets.pairs)
        counts.update(rows)
    calls = counts["spent/calls"] - plan.reserved.calls
    tokens = counts["spent/tokens"] - plan.reserved.tokens
    versions = _versions(plan, asked, now)
    shifts = [_beside(own, versions) for own in recalled.shifts]
    after = list(map(bets.advance, epoch.behaviors))
    ended = [dossier.incident for dossier in recalled.refined if dossier.incident.ended_at]
    still_open = any(behavior.open for behavior in recalled.lives.values())
    first = min((own.dossier.incident.start + 1 for own in shifts), default=0)
    conclusion = Conclusion(
        name,
        epoch.number,
        epoch.rounds + 1,
        now,
        _health(loaded, plan, asked, graded, bets, after),
        BankChange(
            source.bank, asked.deposits, source.tainted(plan.status, ended), source.baseline
        ),
        counts,
        Spend(plan.reserved.day or Spend().on(now).day, calls, tokens),
        bets,
        alerts=[_alert(name, epoch, own, now) for own in shifts],
        evidence_from=first - CONTEXT_PAIRS if shifts else None,
        recovered=bool(ended) and not still_open,
        lives=recalled.lives,
        dossiers=[*recalled.refined, *(own.dossier for own in shifts)],
        context=[row.place for own in shifts for row in own.before],
        versions=versions,
        queue=change,
    )
    return privacy.redact(conclusion, loaded.policy.privacy)


def _versions(plan: Plan, asked: Asked, now: float) -> Versions:
    """Posted rows may span a whole day, and so are taken in stretches, each at its own time."""
    versions = plan.status.versions
    pairs = [pair for pair in asked.pairs if not pair.drawn_from]
    for index, side in enumerate(SIDES):
        if side in asked.calls:
            versions = versions.after(side, (outcome for _, outcome in asked.calls[side]), now)
        for first in range(0, len(pairs), _STRETCH) if side in asked.posted else ():
            stretch = pairs[first : first + _STRETCH]
            outcomes = [pair.outcomes[index] for pair in stretch]
            known = versions.seen.get(side, {})
            new = (p for p, o in zip(stretch, outcomes, strict=True) if version_of(o) not in known)
            versions = versions.after(side, outcomes, next(new, stretch[0]).at or now)
    return versions


def _beside(shift: Shift, versions: Versions) -> Shift:
    incident = shift.dossier.incident.beside(versions)
    return shift._replace(dossier=replace(shift.dossier, incident=incident))


def _alert(policy: str, epoch: Epoch, shift: Shift, now: float) -> Alert:
    alert = figures.shift_alert(policy, epoch, shift.behavior, shift.since, now, shift.before)
    alert = replace(alert, id=digest([alert.id, shift.dossier.incident.number]))
    shown = (row.pair for row in shift.examples if not row.pair.textless)
    examples = [figures.example(pair, shift.behavior) for pair in shown]
    evidence = {**alert.evidence, "examples": examples}
    if evidence["onset"] is not None:
        evidence["onset"] = max(evidence["onset"] + len(shift.lucky) - len(shift.since), 0)
    alert = replace(alert, evidence=evidence)
    return alert.telling(shift.dossier.incident)


def abandon(loaded: LoadedPolicy, plan: Plan, error: Exception, now: float) -> Conclusion:
    """For a round that raised. What it reserved is refunded only if it surely made no call."""
    unpaid = isinstance(error, ShiftwatchError) and not isinstance(error, WorkerLost)
    crash = faults.of_crash(loaded, error, "the round")
    asked = Asked(default_rng(0), {}, True, deposits=plan.claimed)
    graded = Scored([], RoundFailure(crash.error, plan.probe) if unpaid else crash)
    plan = plan if unpaid else replace(plan, reserved=Spend())
    return conclude(loaded, plan, asked, graded, RoundBets(), Recalled(), now)


def _counts(plan: Plan, asked: Asked, graded: Scored, bets: RoundBets) -> Counter[str]:
    counts = tally({**asked.calls, "judge": graded.calls})
    counts.update({f"unscored/{name}": n for name, n in graded.unscored.items()}, rounds=1)
    counts.update(tally_posted(asked.posted))
    if asked.calls or asked.posted:
        # A probe of one side stands in for the other, and so only looks like a tie.
        ties = sum(pair.tie and pair.reference is not pair.candidate for pair in asked.pairs)
        counts.update(
            pairs_drawn=len(asked.pairs), pairs_incomplete=_incomplete(asked), pairs_tied=ties
        )
    if plan.follow_up and not plan.clearing:
        counts.update(follow_up_rounds=1, follow_up_pairs=len(asked.pairs))
    if bets.pairs:
        counts["pairs"] = len(bets.pairs)
    if bets.setback or graded.setback:
        counts["round_errors"] = 1
    return counts


def _incomplete(asked: Asked) -> int:
    return sum(not pair.complete or pair.turned_down == "context_length" for pair in asked.pairs)


def _health(
    loaded: LoadedPolicy,
    plan: Plan,
    asked: Asked,
    graded: Scored,
    bets: RoundBets,
    after: Sequence[BehaviorStatus],
) -> RoundHealth:
    empty, error = asked.empty, commonest_failure({**asked.posted, **asked.calls})
    fault = None if asked.pairs else plan.probe  # a probe that was called off is still due
    missing = _incomplete(asked) / max(len(asked.pairs), 1)
    if setback := bets.setback or graded.setback:
        empty, (error, fault) = True, setback
    elif empty and plan.idle == "baseline_empty":
        error = source_of(loaded).when_empty
    elif empty and plan.cut and not plan.cut.pairs:
        error = shortages.after(
            plan.cut.why, plan.status.last_error if plan.status.empty_rounds else None
        )
    elif empty:
        error = error or faults.turned_down(asked.pairs)
        fault = faults.blame(loaded, plan.status, asked.calls)
    if shares := graded.batch and graded.batch.unscored_shares():
        worst = max(shares, key=shares.__getitem__)
        error = error or faults.unscored(loaded, worst, asked.pairs)
        missing = max(missing, shares[worst])
    # Follow-ups ask the same few prompts, so once a cache answers, it will answer the rest.
    if plan.follow_up and any(REPLAYED in pair.outcomes for pair in asked.pairs):
        empty = True
    idle = plan.idle or ("warming_up" if all(own.warming_up for own in after) else None)
    idle = None if empty and idle == "warming_up" else idle  # a dead endpoint is not
    follow_up = max(plan.fresh, len(plan.claimed)) if plan.follow_up else 0
    losses = attempts.first_losses(asked.attempted)
    probe = bool(plan.probe)
    return RoundHealth(
        empty, idle, probe, error, fault, missing, losses, follow_up, asked.unguarded
    )
