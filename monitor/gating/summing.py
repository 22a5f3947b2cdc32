"""From the end of a gate to its verdict: means, bounds and costs."""

from collections.abc import Iterator, Mapping

import numpy as np

from monitor.audit import costs
from monitor.audit.bets import tolerances
from monitor.audit.experiment import Experiment
from monitor.audit.gate import GateResult
from monitor.audit.preflight import prompt_doubts
from monitor.audit.tally import paid_calls
from monitor.betting.ceiling import distance_upper
from monitor.config.endpoint import LiveSpec
from monitor.domain.evidence import Tolerance
from monitor.domain.numbers import mean
from monitor.domain.status import BehaviorStatus, PolicyStatus
from monitor.gating.findings import BehaviorVerdict, Outcome, Spent
from monitor.gating.pairs import Collected
from monitor.gating.verdict import GateVerdict


def verdict_of(
    experiment: Experiment, result: GateResult, status: PolicyStatus, collected: Collected
) -> GateVerdict:
    epoch, policy = result.epoch, experiment.policy
    given = tolerances(experiment, epoch.behaviors)
    behaviors = {
        own.name: _behavior(own, given[own.name], policy.alpha, collected.scores[own.name])
        for own in epoch.behaviors
    }
    warnings = [*_vacuous(behaviors), *_last_error(result, status)]
    return GateVerdict(
        policy=policy.name,
        verdict=result.verdict,
        reason=result.reason,
        pairs=epoch.pairs,
        drawn=result.drawn,
        ties=result.ties,
        follow_up_pairs=result.followed,
        follow_ups_off=result.follow_ups_off,
        groups_cleared=result.groups_cleared,
        behaviors=behaviors,
        withheld=result.withheld,
        requests=result.requests,
        failures=result.failures,
        unscored=result.unscored,
        shifts=tuple({"summary": own.summary, **own.evidence} for own in result.alerts),
        alpha=policy.alpha,
        spent=dict(_spent(experiment, status.totals, collected)),
        warnings=(*prompt_doubts(experiment), *warnings),
    )


def _behavior(
    status: BehaviorStatus, tolerance: Tolerance, alpha: float, found: list[list[float]]
) -> BehaviorVerdict:
    evidence, scores = status.evidence, np.array(found).reshape(-1, 2)
    whole = scores[np.isfinite(scores).all(axis=1)]
    x, y = map(mean, whole.T) if len(whole) and not status.vector else (None, None)
    outcome: Outcome = "undecided" if status.clearable else "quiet"
    upper = None
    if evidence.shifted:
        outcome = "shift"
    elif evidence.cleared:
        outcome, upper = "cleared", status.epsilon
    elif not status.vector:
        upper = distance_upper(tolerance, alpha, scores)
        upper = upper if upper and upper > evidence.distance_lower else None
    share = tolerance.means or (tolerance.yes_no and not status.vector)
    bounds = evidence.distance_lower, upper
    return BehaviorVerdict(status.name, outcome, status.epsilon, x, y, *bounds, status, share)


def _vacuous(behaviors: Mapping[str, BehaviorVerdict]) -> Iterator[str]:
    for name, own in behaviors.items():
        if own.share and own.mean_reference is not None and own.outcome != "shift":
            direction = own.status.direction
            room = {"down": own.mean_reference, "up": 1 - own.mean_reference}.get(direction, 1)
            if own.status.scorer == "same_call" and own.mean_reference < 0.5:
                yield (
                    f"even the reference makes the logged calls in only {own.mean_reference:.0%} "
                    f"of pairs, so {name} shows little; see `check --probe`, and `ignore` free text"
                )
            # Between equally good replies, a judge finds ties.
            elif room <= own.epsilon and own.status.scorer != "preference":
                yield (
                    f"{name} is at {own.mean_reference:.0%} for the reference, so it has no "
                    f"room to go {direction}, and shows nothing; look at `check --probe`"
                )


def _last_error(result: GateResult, status: PolicyStatus) -> Iterator[str]:
    if result.verdict != "pass" and status.last_error:
        yield f"the last failure was {status.last_error}"


def _spent(
    experiment: Experiment, totals: Mapping[str, float], collected: Collected
) -> Iterator[tuple[str, Spent]]:
    """Judges are counted together, and have a price only if it is the same for all."""
    specs: dict[str, list[LiveSpec]] = {side: [spec] for side, spec in experiment.live.items()}
    if judges := [spec for own in experiment.scorers.values() if (spec := own.helper())]:
        specs["judge"] = judges
    for side, own in specs.items():
        kinds = "prompt", "completion"
        read, written = (int(totals.get(f"tokens/{side}/{kind}", 0)) for kind in kinds)
        prices = [costs.token_prices(spec, collected.models.get(side)) for spec in own]
        dollars = None
        if (price := prices[0]) and all(other == price for other in prices):
            dollars = round(read * price["prompt"] + written * price["completion"], 8)
        calls = paid_calls(totals, side)
        yield side, Spent(calls, read, written, dollars, side in collected.uncounted)
