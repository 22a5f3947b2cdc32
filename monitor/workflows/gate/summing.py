"""This module works out a verdict's means, bounds, costs and warnings at the end of a gate."""

from collections.abc import Iterator, Mapping

import numpy as np

from monitor.betting.ceiling import distance_upper
from monitor.config.endpoint import LiveSpec
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import SIDES, Side
from monitor.domain.numbers import mean
from monitor.domain.status import BehaviorStatus, PolicyStatus
from monitor.domain.text import one_line
from monitor.policy import costs
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.stages.bet import tolerances
from monitor.rounds.tally import paid_calls
from monitor.scorers.base import Scorer
from monitor.workflows.check.preflight import prompt_warnings
from monitor.workflows.gate.findings import BehaviorVerdict, Outcome, Spent
from monitor.workflows.gate.pairs import GatePairs
from monitor.workflows.gate.rounds import GateResult
from monitor.workflows.gate.verdict import GateVerdict
from monitor.workflows.gate.warnings import _warnings


def verdict_of(
    loaded: LoadedPolicy, result: GateResult, status: PolicyStatus, collected: GatePairs
) -> GateVerdict:
    epoch, policy = result.epoch, loaded.policy
    given = tolerances(loaded, epoch.behaviors)
    behaviors = {
        own.name: _behavior(own, given[own.name], policy.alpha, collected.scores[own.name])
        for own in epoch.behaviors
    }
    scorers = loaded.scorers
    warnings = [text for name, own in behaviors.items() for text in _warnings(own, scorers[name])]
    warnings += _last_error(result, status)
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
        prompts=len(loaded.prompts),
        models={side: _model(loaded, side, collected) for side in SIDES},
        scorers={b.scorer: _meaning(scorers[b.name]) for b in policy.behaviors},
        spent=dict(_spent(loaded, status.totals, collected)),
        warnings=(*prompt_warnings(loaded), *warnings),
        not_cleared=list(result.not_cleared),
    )


def _model(loaded: LoadedPolicy, side: Side, collected: GatePairs) -> str:
    spec = getattr(loaded.policy, side)
    named = (
        getattr(spec, "model", None) or collected.models.get(side) or getattr(spec, "call", None)
    )
    return one_line(named or spec.api, 80)


def _meaning(scorer: Scorer) -> str:
    """Return the first sentence of the scorer's docstring."""
    words = " ".join((type(scorer).__doc__ or "").replace("`", "").split())
    return one_line(words.partition(". ")[0].rstrip("."))


def _behavior(
    status: BehaviorStatus, tolerance: Tolerance, alpha: float, collected: list[list[float]]
) -> BehaviorVerdict:
    evidence, scores = status.evidence, np.array(collected).reshape(-1, 2)
    complete = scores[np.isfinite(scores).all(axis=1)]
    x, y = map(mean, complete.T) if len(complete) and not status.vector else (None, None)
    outcome: Outcome = "undecided" if status.clearable else "quiet"
    upper = None
    if evidence.shifted:
        outcome = "shift"
    elif evidence.cleared:
        outcome, upper = "cleared", status.epsilon
    elif not (status.vector or status.blind):
        upper = distance_upper(tolerance, alpha, scores)
        upper = upper if upper and upper > evidence.distance_lower else None
    share = tolerance.means or (tolerance.yes_no and not status.vector)
    bounds = evidence.distance_lower, upper
    return BehaviorVerdict(status.name, outcome, status.epsilon, x, y, *bounds, status, share)


def _last_error(result: GateResult, status: PolicyStatus) -> Iterator[str]:
    if result.verdict != "pass" and status.last_error:
        yield f"the last failure was {status.last_error}"


def _spent(
    loaded: LoadedPolicy, totals: Mapping[str, float], collected: GatePairs
) -> Iterator[tuple[str, Spent]]:
    """Yield each side's cost. Judges count together, and have a price only if all have the same."""
    specs: dict[str, list[LiveSpec]] = {side: [spec] for side, spec in loaded.live.items()}
    if judges := [spec for scorer in loaded.scorers.values() if (spec := scorer.helper())]:
        specs["judge"] = judges
    for side, endpoints in specs.items():
        kinds = "prompt", "completion"
        read, written = (int(totals.get(f"tokens/{side}/{kind}", 0)) for kind in kinds)
        prices = [costs.token_prices(spec, collected.models.get(side)) for spec in endpoints]
        dollars = None
        if (price := prices[0]) and all(other == price for other in prices):
            dollars = round(read * price["prompt"] + written * price["completion"], 8)
        calls = paid_calls(totals, side)
        yield side, Spent(calls, read, written, dollars, side in collected.uncounted)
