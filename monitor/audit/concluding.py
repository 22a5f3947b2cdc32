"""A round's sixth stage: from the old status and the new evidence to alerts, recovery and what to
keep. It is pure: it reads no store and no clock."""

from collections import Counter
from collections.abc import Mapping, Sequence

from monitor.audit import attempts, faults, figures, privacy
from monitor.audit.collecting import Asked
from monitor.audit.experiment import Experiment
from monitor.audit.grading import Graded
from monitor.audit.planning import Plan
from monitor.audit.sources import source_of
from monitor.audit.tally import commonest_failure, tally
from monitor.domain.errors import ShiftwatchError, WorkerLost
from monitor.domain.probes import Pair
from monitor.domain.status import BehaviorStatus, Epoch, Idle, Setback, Spend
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
    fired = [own for own in bets.evidence.values() if own.shifted]
    onsets = [since[0] for since in shifts.values() if since]
    began = min([plan.at, *(row.at for row in onsets)])
    discard_since = source.discard_since(began, now) if shifts else None
    first = min((row.position for row in onsets), default=epoch.pairs)
    conclusion = Conclusion(
        name,
        epoch.number,
        epoch.rounds + 1,
        now,
        _health(experiment, plan, asked, graded, bets),
        BankChange(source.bank, asked.deposits, discard_since),
        counts,
        _correction(plan.reserved, counts, now),
        bets,
        alerts=[figures.shift_alert(name, epoch, *shift, now) for shift in shifts.items()],
        evidence_from=first - CONTEXT_PAIRS if shifts else None,
        recovered=bool(fired) and all(own.cleared for own in fired),
    )
    return privacy.redact(conclusion, experiment.policy.privacy)


def abandon(experiment: Experiment, plan: Plan, error: Exception, now: float) -> Conclusion:
    """For a round that raised. What it reserved is refunded only if it surely made no call."""
    unpaid = isinstance(error, ShiftwatchError) and not isinstance(error, WorkerLost)
    crash = faults.of_crash(experiment, error, "the round")
    epoch, counts = plan.status.epoch, Counter(rounds=1, round_errors=1)
    conclusion = Conclusion(
        experiment.name,
        epoch.number,
        epoch.rounds + 1,
        now,
        _spoiled(plan, Setback(crash.error, plan.probe) if unpaid else crash),
        BankChange(source_of(experiment).bank, plan.claimed),
        counts,
        _correction(plan.reserved if unpaid else Spend(), counts, now),
    )
    return privacy.redact(conclusion, experiment.policy.privacy)


def _correction(reserved: Spend, counts: Counter[str], now: float) -> Spend:
    calls, tokens = counts["spent/calls"] - reserved.calls, counts["spent/tokens"] - reserved.tokens
    return Spend(reserved.day or Spend().on(now).day, calls, tokens)


def _counts(asked: Asked, graded: Graded, bets: Bets) -> Counter[str]:
    counts = tally({**asked.calls, "judge": graded.calls})
    counts.update({f"unscored/{name}": n for name, n in graded.unscored.items()}, rounds=1)
    if asked.calls:
        ties = sum(pair.tie for pair in asked.pairs if len(asked.calls) == 2)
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
    if setback := bets.setback or graded.setback:
        return _spoiled(plan, setback, asked.attempted)
    error, fault = commonest_failure(asked.calls), None if asked.calls else plan.probe
    missing = _incomplete(asked) / max(len(asked.pairs), 1)
    if asked.empty and plan.idle == "baseline_empty":
        error = source_of(experiment).when_empty
    elif asked.empty:
        error = error or faults.turned_down(asked.pairs)
        fault = faults.blame(experiment, plan.status, asked.calls)
    if shares := graded.batch and graded.batch.unscored_shares():
        worst = max(shares, key=shares.__getitem__)
        error, missing = error or faults.unscored(worst), max(missing, shares[worst])
    losses = attempts.first_losses(asked.attempted)
    idle = _idle(plan, asked.empty)
    return RoundHealth(asked.empty, idle, bool(plan.probe), error, fault, missing, losses)


def _spoiled(plan: Plan, setback: Setback, attempted: Sequence[Pair] = ()) -> RoundHealth:
    losses = attempts.first_losses(attempted)
    return RoundHealth(True, _idle(plan, True), bool(plan.probe), *setback, first_losses=losses)


def _idle(plan: Plan, empty: bool | None) -> Idle | None:
    """A dead endpoint is not warming up."""
    return None if empty and plan.idle == "warming_up" else plan.idle
