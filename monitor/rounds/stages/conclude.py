"""This stage turns the old status and the new evidence into a conclusion: the alerts, any
recovery, and all that the commit is to store. It reads no store and no clock."""

from collections import Counter
from dataclasses import replace

from numpy.random import default_rng

from monitor.config.policy import Privacy
from monitor.domain.alerts import Alert
from monitor.domain.errors import ShiftwatchError, WorkerLost
from monitor.domain.messages import SIDES, Pair, digest
from monitor.domain.status import Epoch, RoundFailure, Spend
from monitor.domain.versions import Versions, model_of, version_of
from monitor.policy.privacy import redact
from monitor.rounds import figures
from monitor.rounds.cache_guard import REPLAYED
from monitor.rounds.health import faults
from monitor.rounds.records import Asked, Plan, Scored
from monitor.rounds.sources.base import Source
from monitor.rounds.stages.recall import Recalled, Shift
from monitor.rounds.stages.score import first_losses
from monitor.rounds.tally import commonest_failure, tally, tally_posted, tally_unpaid
from monitor.store.conclusion import BankChange, Conclusion, RoundBets, RoundHealth
from monitor.store.evidence import CONTEXT_PAIRS

_STRETCH_PAIRS = 32
_COMPARED_PAIRS = 500
"""An alert's means come from at most this many of the newest pairs."""
_NOT_EVIDENCE = ("name", "acknowledged", "severity", "clearable", "cleared", "blind")


def conclude(
    source: Source,
    privacy: Privacy,
    plan: Plan,
    asked: Asked,
    scored: Scored,
    bets: RoundBets,
    recalled: Recalled,
    now: float,
) -> Conclusion:
    name, epoch = source.name, plan.status.epoch
    counts = _counts(plan, asked, scored, bets)
    queue_change, row_counts = source.consume(plan, asked, bets.pairs)
    counts.update(row_counts)
    # The plan has booked an estimate of the cost, and the commit books the difference.
    calls = counts["spent/calls"] - plan.reserved.calls
    tokens = counts["spent/tokens"] - plan.reserved.tokens
    dollars = plan.status.dollars_of(counts) - plan.reserved.dollars
    versions = _versions(source, plan, asked, now)
    shifts = [_with_versions(shift, versions) for shift in recalled.shifts]
    ended = [record.incident for record in recalled.refined if record.incident.ended_at]
    tainted = source.tainted_times(plan.status, ended)
    deposits = () if source.share else asked.deposits  # Another candidate may have used them.
    still_open = any(behavior.open for behavior in recalled.changed_behaviors.values())
    first_shifted = min((shift.record.incident.start + 1 for shift in shifts), default=0)
    conclusion = Conclusion(
        policy=name,
        epoch=epoch.number,
        number=epoch.rounds + 1,
        finished_at=now,
        health=_health(source, plan, asked, scored, bets),
        bank=BankChange(source.bank, deposits, tainted, source.baseline),
        counts=counts,
        spend=Spend(plan.reserved.day or Spend().on(now).day, calls, tokens, dollars),
        bets=bets,
        alerts=[_alert(name, epoch, shift, now) for shift in shifts],
        evidence_from=first_shifted - CONTEXT_PAIRS if shifts else None,
        recovered=bool(ended) and not still_open,
        changed_behaviors=recalled.changed_behaviors,
        incident_records=[*recalled.refined, *(shift.record for shift in shifts)],
        context=[row.place for shift in shifts for row in shift.before],
        versions=versions,
        queue=queue_change,
    )
    return redact(conclusion, privacy)


def _versions(source: Source, plan: Plan, asked: Asked, now: float) -> Versions:
    """Return the model names that servers have reported. Posted rows may span a whole day, and so
    are read in stretches, each with its time."""
    versions = plan.status.versions
    pairs = [pair for pair in asked.pairs if not pair.drawn_from]
    for index, side in enumerate(SIDES):
        if side not in source.versioned:
            continue
        if side in asked.calls:
            versions = versions.after(side, (outcome for _, outcome in asked.calls[side]), now)
        for first in range(0, len(pairs), _STRETCH_PAIRS) if side in asked.posted else ():
            stretch = pairs[first : first + _STRETCH_PAIRS]
            outcomes = [pair.outcomes[index] for pair in stretch]
            known = versions.seen.get(side, {})
            new = (pair for pair in stretch if version_of(pair.outcomes[index]) not in known)
            versions = versions.after(side, outcomes, next(new, stretch[0]).at or now)
    return versions


def _with_versions(shift: Shift, versions: Versions) -> Shift:
    incident = shift.record.incident.with_version(versions)
    return shift._replace(record=replace(shift.record, incident=incident))


def _alert(policy: str, epoch: Epoch, shift: Shift, now: float) -> Alert:
    behavior, incident = shift.behavior.for_alarm(), shift.record.incident
    newest = [row.pair for row in shift.since[-_COMPARED_PAIRS:]]
    shown = (row.pair for row in shift.examples if _can_be_shown(row.pair))
    evidence = {
        **{key: value for key, value in behavior.to_json().items() if key not in _NOT_EVIDENCE},
        **figures.describe(behavior, newest, before=[row.pair for row in shift.before]),
        "examples": [figures.example(pair, behavior) for pair in shown],
        "suspicion": behavior.standing_of(behavior.group).suspicion,
    }
    if (onset := evidence["onset"]) is not None:  # The incident's onset replaces the test's.
        evidence["onset"] = max(onset + len(shift.since_test_onset) - len(shift.since), 0)
    of_behavior = digest([policy, epoch.number, epoch.seed, "shift", behavior.name])
    identity = digest([of_behavior, incident.number])
    alert = Alert(identity, "shift", policy, epoch.number, behavior.name, "", now, evidence)
    return replace(alert, severity=behavior.severity).with_incident(incident)


def _can_be_shown(pair: Pair) -> bool:
    return not pair.textless or any(outcome.link for outcome in pair.outcomes)


def abandon(
    source: Source, privacy: Privacy, plan: Plan, error: Exception, now: float
) -> Conclusion:
    """Conclude a round that raised an error. It is refunded only if it surely made no call."""
    unpaid = isinstance(error, ShiftwatchError) and not isinstance(error, WorkerLost)
    crash = faults.of_crash(source, error, "the round")
    asked = Asked(default_rng(0), {}, True, deposits=plan.claimed)
    scored = Scored([], RoundFailure(crash.error, plan.trial) if unpaid else crash)
    plan = plan if unpaid else replace(plan, reserved=Spend())
    return conclude(source, privacy, plan, asked, scored, RoundBets(), Recalled(), now)


def _counts(plan: Plan, asked: Asked, scored: Scored, bets: RoundBets) -> Counter[str]:
    counts = tally({**asked.calls, "judge": scored.calls})
    counts.update({f"unscored/{name}": n for name, n in scored.unscored.items()}, rounds=1)
    counts.update(tally_posted(asked.posted))
    counts.update(tally_unpaid(asked.unpaid))
    if asked.calls or asked.posted:
        # In a trial round, one side may stand in for the other, which only looks like a tie.
        ties = sum(pair.tie and pair.reference is not pair.candidate for pair in asked.pairs)
        counts.update(
            pairs_drawn=len(asked.pairs), pairs_incomplete=_incomplete(asked), pairs_tied=ties
        )
    if plan.follow_up and not plan.for_groups:
        counts.update(follow_up_rounds=1, follow_up_pairs=len(asked.pairs))
    if bets.pairs:
        counts["pairs"] = len(bets.pairs)
    if bets.failure or scored.failure:
        counts["round_errors"] = 1
    return counts


def _incomplete(asked: Asked) -> int:
    return sum(not pair.complete or pair.turned_down == "context_length" for pair in asked.pairs)


def _health(
    source: Source, plan: Plan, asked: Asked, scored: Scored, bets: RoundBets
) -> RoundHealth:
    """Return whether the round itself worked, and if it did not, why."""
    empty, error = asked.empty, commonest_failure({**asked.posted, **asked.calls})
    fault = None if asked.pairs else plan.trial  # A trial that was called off is still due.
    missing = _incomplete(asked) / max(len(asked.pairs), 1)
    if failure := bets.failure or scored.failure:
        empty, (error, fault) = True, failure
    elif empty and (shortage := source.why_no_pairs(plan)):
        error = shortage
    elif empty:
        error = error or faults.turned_down(asked.pairs)
        fault = faults.of_endpoints(source, plan.status, asked.calls)
    if shares := scored.batch and scored.batch.unscored_shares():
        worst = max(shares, key=shares.__getitem__)
        error = error or source.why_unscored(worst, asked.pairs)
        missing = max(missing, shares[worst])
    # Follow-ups ask the same few prompts, so once a cache answers, it will answer the rest.
    if plan.follow_up and any(REPLAYED in pair.outcomes for pair in asked.pairs):
        empty = True
    after = map(bets.advance, plan.status.epoch.behaviors)
    idle = plan.idle or ("warming_up" if all(behavior.warming_up for behavior in after) else None)
    idle = None if empty and idle == "warming_up" else idle  # A dead endpoint is not warming up.
    follow_up = max(plan.fresh, len(plan.claimed)) if plan.follow_up else 0
    losses = first_losses(asked.attempted)
    trial, sides = bool(plan.trial), {**asked.posted, **asked.calls}.items()
    models = {
        side: [*filter(None, (model_of(one) for _, one in calls))]
        for side, calls in sides
        if side in source.versioned
    }
    return RoundHealth(
        empty, idle, trial, error, fault, missing, losses, follow_up, asked.unguarded, models
    )
