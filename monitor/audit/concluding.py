"""A round's sixth stage: from the old status and the new evidence to alerts, recovery and what to
keep. It is pure: it reads no store and no clock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.random import default_rng

from monitor.audit import attempts, faults, figures, privacy
from monitor.audit.experiment import Experiment
from monitor.audit.sources import source_of
from monitor.audit.stages import Asked, Graded, Plan
from monitor.audit.tally import commonest_failure, tally
from monitor.domain.errors import ShiftwatchError, WorkerLost
from monitor.domain.status import BehaviorStatus, Epoch, Setback, Spend
from monitor.store.conclusion import BankChange, Bets, Conclusion, RoundHealth
from monitor.store.incidents import CONTEXT_PAIRS
from monitor.store.views import StoredPair

Shifts = Mapping[BehaviorStatus, Sequence[StoredPair]]
"""Each behavior that has just fired, with its pairs since the onset."""


def just_fired(epoch: Epoch, bets: Bets) -> list[BehaviorStatus]:
    quiet = (behavior for behavior in epoch.behaviors if not behavior.evidence.shifted)
    return [behavior for behavior in map(bets.advance, quiet) if behavior.evidence.shifted]


def conclude(
    experiment: Experiment,
    plan: Plan,
    asked: Asked,
    graded: Graded,
    bets: Bets,
    shifts: Shifts,
    now: float,
) -> Conclusion:
    name, epoch, source = experiment.name, plan.status.epoch, source_of(experiment)
    counts = _counts(asked, graded, bets)
    calls = counts["spent/calls"] - plan.reserved.calls
    tokens = counts["spent/tokens"] - plan.reserved.tokens
    fired = [own for own in bets.evidence.values() if own.shifted]
    onsets = [since[0] for since in shifts.values() if since]
    began = min([plan.at, *(row.at for row in onsets)])
    # The onset is only an estimate, so the model may have changed as long again before it.
    changed_since = min(2 * began - now, now) if shifts else None
    first = min((row.position for row in onsets), default=epoch.pairs)
    conclusion = Conclusion(
        name,
        epoch.number,
        epoch.rounds + 1,
        now,
        _health(experiment, plan, asked, graded, bets),
        BankChange(source.bank, asked.deposits, changed_since if source.banks_candidate else None),
        counts,
        Spend(plan.reserved.day or Spend().on(now).day, calls, tokens),
        bets,
        alerts=[figures.shift_alert(name, epoch, *shift, now) for shift in shifts.items()],
        changed_since=changed_since,
        evidence_from=first - CONTEXT_PAIRS if shifts else None,
        recovered=bool(fired) and all(own.cleared for own in fired),
    )
    return privacy.redact(conclusion, experiment.policy.privacy)


def abandon(experiment: Experiment, plan: Plan, error: Exception, now: float) -> Conclusion:
    """For a round that raised. What it reserved is refunded only if it surely made no call."""
    unpaid = isinstance(error, ShiftwatchError) and not isinstance(error, WorkerLost)
    crash = faults.of_crash(experiment, error, "the round")
    asked = Asked(default_rng(0), {}, True, deposits=plan.claimed)
    graded = Graded([], Setback(crash.error, plan.probe) if unpaid else crash)
    plan = plan if unpaid else replace(plan, reserved=Spend())
    return conclude(experiment, plan, asked, graded, Bets(), {}, now)


def _counts(asked: Asked, graded: Graded, bets: Bets) -> Counter[str]:
    counts = tally({**asked.calls, "judge": graded.calls})
    counts.update({f"unscored/{name}": n for name, n in graded.unscored.items()}, rounds=1)
    if asked.calls:
        # A probe of one side stands in for the other, and so only looks like a tie.
        ties = sum(pair.tie and pair.reference is not pair.candidate for pair in asked.pairs)
        counts.update(
            pairs_drawn=len(asked.pairs), pairs_incomplete=_incomplete(asked), pairs_tied=ties
        )
    if bets.pairs:
        counts["pairs"] = len(bets.pairs)
    if bets.setback or graded.setback:
        counts["round_errors"] = 1
    return counts


def _incomplete(asked: Asked) -> int:
    return sum(not pair.complete or pair.turned_down == "context_length" for pair in asked.pairs)


def _health(
    experiment: Experiment, plan: Plan, asked: Asked, graded: Graded, bets: Bets
) -> RoundHealth:
    empty, error = asked.empty, commonest_failure(asked.calls)
    fault = None if asked.calls else plan.probe  # a probe that was called off is still due
    missing = _incomplete(asked) / max(len(asked.pairs), 1)
    if setback := bets.setback or graded.setback:
        empty, (error, fault) = True, setback
    elif empty and plan.idle == "baseline_empty":
        error = source_of(experiment).when_empty
    elif empty:
        error = error or faults.turned_down(asked.pairs)
        fault = faults.blame(experiment, plan.status, asked.calls)
    if shares := graded.batch and graded.batch.unscored_shares():
        worst = max(shares, key=shares.__getitem__)
        error, missing = error or faults.unscored(worst), max(missing, shares[worst])
    # A dead endpoint is not warming up.
    idle = None if empty and plan.idle == "warming_up" else plan.idle
    losses = attempts.first_losses(asked.attempted)
    return RoundHealth(empty, idle, bool(plan.probe), error, fault, missing, losses)
