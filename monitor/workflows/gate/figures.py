"""This module works out a verdict's means, bounds, costs and warnings at the end of a gate."""

from collections.abc import Iterator, Mapping
from statistics import median

import numpy as np

from monitor.betting.upper_bound import distance_upper
from monitor.config.endpoint import LiveSpec
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import SIDES, Side
from monitor.domain.numbers import mean
from monitor.domain.sentences import places
from monitor.domain.text import one_line
from monitor.policy import costs
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import tolerances
from monitor.rounds.tally import paid_calls
from monitor.scorers.base import Scorer
from monitor.scorers.episodes import UsedTool
from monitor.scorers.logged import SameCall, Similarity
from monitor.workflows.check.preflight import prompt_warnings
from monitor.workflows.gate.findings import BehaviorVerdict, Outcome, Spent
from monitor.workflows.gate.hidden_means import hidden_mean
from monitor.workflows.gate.pairs import GatePairs
from monitor.workflows.gate.rounds import GateResult
from monitor.workflows.gate.verdict import GateVerdict

_LISTED = 20
_PROBE = "`shiftwatch check --probe` shows its replies"


def verdict_of(loaded: LoadedPolicy, result: GateResult, collected: GatePairs) -> GateVerdict:
    status, policy, scorers = result.status, loaded.policy, loaded.scorers
    epoch, totals = status.epoch, status.totals
    given = tolerances(loaded, epoch.behaviors)
    behaviors, warnings = {}, prompt_warnings(loaded)
    for behavior in epoch.behaviors:
        name = behavior.name
        behaviors[name] = _behavior(behavior, given[name], policy.alpha, collected.scores[name])
        warnings += _warnings(behaviors[name], scorers[name])
    reason = result.reason
    for spec in policy.behaviors:
        found, scorer = behaviors[spec.name], scorers[spec.name]
        if found.outcome == "cleared":
            if (
                hidden := hidden_mean(spec, scorer, collected.scores[spec.name])
            ) and result.verdict == "pass":
                reason = f"{hidden}. Apart from that, {reason}"
            elif hidden:
                warnings.append(hidden)
        if found.outcome == "cleared" and (rare := found.status.rare_tools):
            more = f" and {len(rare) - _LISTED} more" * (len(rare) > _LISTED)
            names = ", ".join(rare[:_LISTED]) + more
            reason += f"; these tools are too rare for {spec.name} to cover: {names}"
        if isinstance(scorer, UsedTool):
            unused = sorted({scorer.tool, scorer.before or scorer.tool} - collected.tools)
            warnings += (
                f"no episode has called {tool}, so {spec.name} shows little; check its spelling"
                for tool in unused
            )
    if result.verdict != "pass" and status.last_error:
        warnings.append(f"the last failure was {status.last_error}")
    failures: dict[str, dict[str, dict[str, int]]] = {}
    counts: dict[str, dict[str, int]] = {"requests": {}, "unscored": {}}
    for key, count in sorted(totals.items()):
        match key.split("/"):
            case ["failures", side, kind, why]:
                failures.setdefault(side, {}).setdefault(kind, {})[why] = int(count)
            case [name, whose] if name in counts and count:
                counts[name][whose] = int(count)
    all_within_tolerance = result.verdict == "pass" and not epoch.not_cleared()
    return GateVerdict(
        policy=policy.name,
        verdict=result.verdict,
        reason=reason,
        pairs=epoch.pairs,
        drawn=int(totals.get("pairs_drawn", 0)),
        ties=int(totals.get("pairs_tied", 0)),
        follow_up_pairs=int(totals.get("follow_up_pairs", 0)),
        follow_ups_off=status.follow_ups_off,
        groups_cleared=all_within_tolerance if loaded.groups else None,
        behaviors=behaviors,
        withheld=result.withheld,
        requests=counts["requests"],
        failures=failures,
        unscored=counts["unscored"],
        shifts=tuple({"summary": alert.summary, **alert.evidence} for alert in result.alerts),
        alpha=policy.alpha,
        prompts=len(loaded.prompts),
        models={side: _model(loaded, side, collected) for side in SIDES},
        scorers={
            behavior.scorer: _meaning(scorers[behavior.name]) for behavior in policy.behaviors
        },
        spent=dict(_spent(loaded, totals, collected)),
        warnings=tuple(warnings),
        not_cleared=result.not_cleared,
        median_latency=round(median(collected.latencies), 6) if collected.latencies else None,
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
    share = (tolerance.means and not tolerance.range) or (tolerance.yes_no and not status.vector)
    bounds = status.in_units(evidence.distance_lower), upper and status.in_units(upper)
    return BehaviorVerdict(
        status.name, outcome, status.in_units(status.epsilon), x, y, *bounds, status, share
    )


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


def _warnings(behavior: BehaviorVerdict, scorer: Scorer) -> Iterator[str]:
    """Say what may make the verdict mean less than it seems."""
    name, level = behavior.name, behavior.mean_reference
    if behavior.outcome == "shift" or level is None:
        return
    if isinstance(scorer, SameCall) and level < 0.5:
        yield (
            f"even the reference makes the logged calls in only {level:.0%} of pairs, so {name} "
            f"shows little; {_PROBE}"
        )
    elif isinstance(scorer, Similarity) and level < 0.15:
        yield f"even the reference is far from the log, so {name} shows little; {_PROBE}"
    elif isinstance(scorer, SameCall) and (unlike := _unlike_the_log(behavior)):
        yield f"even the reference seldom makes the logged calls in {places(unlike)}; {_PROBE}"
    if isinstance(scorer, SameCall) and scorer.ignore:
        yield f"{name} does not compare these arguments: {', '.join(scorer.ignore)}"


def _unlike_the_log(behavior: BehaviorVerdict) -> list[str]:
    """Return the groups in which the score has no room to fall by their tolerance."""
    status = behavior.status
    limit = status.group_epsilon or 0.0
    tested = (group for group in status.groups if group.means.pairs)
    return [group.name for group in tested if group.means.reference <= limit]
