"""This module says what a gate is likely to cost, before it runs.

The reference answers some prompts twice. Such pairs are what an unchanged candidate would give, so
the real test is run on random draws from them. `benchmarks/candidates.py` checks the result.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from monitor.betting.witnesses.base import complete
from monitor.config.endpoint import LiveSpec
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.messages import Reply
from monitor.domain.status import DEFAULT_MIN_PAIRS
from monitor.endpoints.factory import open_endpoint
from monitor.policy.costs import token_prices
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import tolerances
from monitor.rounds.scoring import Calls, score_pairs
from monitor.rounds.sides import Sides, ask_pairs, draw_prompts
from monitor.rounds.sources import source_of
from monitor.rounds.tally import tokens_of
from monitor.scorers.base import Scores
from monitor.scorers.beyond_range import BeyondRange
from monitor.workflows.check.preflight import SideProbe

FEWEST_PAIRS, MOST_PAIRS, MOST_SECONDS, MOST_DOLLARS = 64, 256, 60.0, 0.5
LONGEST = 20_000
"""A simulated gate gives up after this many pairs."""
_BATCH, _DISAGREEMENTS, _STREAMS, _STEP = 16, 30, 11, 32


@dataclass(frozen=True)
class Cost:
    """A `Cost` has the median `pairs` of each candidate, and what all of them take together."""

    pairs: int
    calls: int
    dollars: float | None


@dataclass(frozen=True)
class Forecast:
    """A cost is None if it is over `LONGEST` pairs. `slowest` is the behavior that a pass waits for
    longest. The reference `disagrees` with itself in that share of the `probed` pairs."""

    to_pass: Cost | None
    to_fail: Cost | None
    slowest: str
    disagrees: float
    probed: int


async def forecast(
    policies: Sequence[LoadedPolicy], probes: Sequence[Mapping[str, SideProbe]]
) -> Forecast | None:
    """Return the forecast for a file's candidates, or None if they cannot be gated or pass."""
    loaded, rng = policies[0], np.random.default_rng()
    given = tolerances(loaded)
    clearable = {name: one for name, one in given.items() if one.clearable}
    if source_of(loaded).no_gate or loaded.policy.method != "default" or not clearable:
        return None
    scores, probed = await _self_pairs(loaded, clearable, rng)
    alpha = loaded.family.gate_alpha if loaded.family else loaded.policy.alpha
    passes, fails, size = {}, [], loaded.policy.schedule.pairs
    for name, pairs in scores.items():
        tolerance, scorer = replace(clearable[name], groups=0), loaded.scorers[name]
        rate = 1 / size if scorer.per_round else len(pairs) / probed
        passes[name] = _lengths(tolerance, alpha, pairs, rng, _is_cleared) / rate
        if groups := len(loaded.groups.get(name, ())):
            of_group = replace(tolerance, epsilon=tolerance.group_epsilon)
            each = _lengths(of_group, alpha, pairs, rng, _is_cleared).mean()
            passes[name] = np.maximum(passes[name], groups * each)
        if pairs.ndim == 2:
            share, worse = len(given) * (2 if groups else 1), _worse(tolerance, pairs, rng)
            fails.append(
                np.median(_lengths(tolerance, alpha / share, worse, rng, _is_shift)) / rate
            )
    if not passes:
        return None
    slowest = max(passes, key=lambda name: float(np.median(passes[name])))
    lengths = np.max([*passes.values()], axis=0)
    if any(not (given[name].clearable or one.of_attempts) for name, one in loaded.scorers.items()):
        lengths = np.maximum(lengths, DEFAULT_MIN_PAIRS)
    to_pass, to_fail = (
        _cost(size * np.ceil(np.array(one) / size), policies, probes)
        for one in (lengths, [max(fails, default=math.inf)])
    )
    return Forecast(to_pass, to_fail, slowest, float(_differ(scores[slowest]).mean()), probed)


async def _self_pairs(
    loaded: LoadedPolicy, clearable: Mapping[str, Tolerance], rng: np.random.Generator
) -> tuple[dict[str, Scores], int]:
    """Return these behaviors' scores for pairs in which both replies are the reference's, and the
    number of pairs. A recorded reference cannot be asked, so the candidate stands in for it."""
    side, spec = next(iter(loaded.live.items()))
    # Disagreements matter down to a rate of about epsilon, and so must have had a chance to show.
    fewest = max(FEWEST_PAIRS, *(3 / one.epsilon for one in clearable.values()))
    parts, count, dollars = defaultdict[str, list[Scores]](list), 0, 0.0
    deadline, ends = loaded.policy.schedule.deadline, time.monotonic() + MOST_SECONDS
    async with aclosing(open_endpoint(spec, loaded.generation(side))) as endpoint:
        await endpoint.prepare()
        while count < MOST_PAIRS and dollars < MOST_DOLLARS and time.monotonic() < ends:
            prompts = draw_prompts(loaded.prompts, _BATCH, rng)
            asked = await ask_pairs(Sides(endpoint, endpoint), prompts, rng, deadline)
            pairs, count = [pair for pair in asked if not pair.dropped], count + _BATCH
            dollars += _dollars(spec, [(one.prompt, x) for one in pairs for x in one.outcomes])
            for name in clearable:
                scorer, judged = loaded.scorers[name], Calls()
                needed = [scorer.behavior] if isinstance(scorer, BeyondRange) else []
                scorers = {one: loaded.scorers[one] for one in [*needed, name]}
                scored = await score_pairs(scorers, pairs, rng, judged, deadline)
                parts[name].append(scored.scores[name])
                dollars += _dollars(judge, judged) if (judge := scorer.helper()) else 0.0
            seen = (sum(_differ(part).sum() for part in listed) for listed in parts.values())
            if count >= fewest and not any(0 < n < _DISAGREEMENTS for n in seen):
                break
    joined = {name: np.concatenate(listed) for name, listed in parts.items()}
    return {name: scores for name, scores in joined.items() if len(complete(scores))}, count


def _dollars(spec: LiveSpec, calls: Calls) -> float:
    if not (prices := token_prices(spec)):
        return 0.0
    tokens = (tokens_of(prompt, reply) for prompt, reply in calls if isinstance(reply, Reply))
    return sum(read * prices["prompt"] + written * prices["completion"] for read, written in tokens)


def judged_share(loaded: LoadedPolicy) -> float:
    """Return the share of a pair's judging that is left if the reference's reply has its scores."""
    scorers = loaded.scorers.values()
    left = sum(scorer.helper_calls(1 + scorer.pairwise) for scorer in scorers)
    return left / max(sum(scorer.helper_calls(2) for scorer in scorers), 1)


def _differ(pairs: Scores) -> Scores:
    return (pairs[:, 0] != pairs[:, 1]).any(axis=tuple(range(1, pairs.ndim - 1)))


def _is_cleared(evidence: Evidence) -> bool:
    return evidence.cleared


def _is_shift(evidence: Evidence) -> bool:
    return evidence.shifted


def _lengths(
    tolerance: Tolerance,
    alpha: float,
    pairs: Scores,
    rng: np.random.Generator,
    has_ended: Callable[[Evidence], bool],
) -> Scores:
    """Return how many draws from these pairs each of several tests takes to end. For a pass, the
    pairs also count the other way round, since both sides are one model."""
    from monitor.betting.policy_test import PolicyTest  # It loads torch, which is slow.

    pairs = np.concatenate([pairs, pairs[:, ::-1]]) if has_ended is _is_cleared else pairs

    def lengths() -> Iterator[float]:
        for seed in range(_STREAMS):
            test, count = PolicyTest({"": tolerance}, alpha, seed, device="cpu"), 0
            while count < LONGEST and not has_ended(test.evidence[""]):
                drawn = rng.choice(pairs, max(_STEP, count // 8))
                test.update({"": (drawn[:, 0], drawn[:, 1])})
                count += len(drawn)
            yield count if has_ended(test.evidence[""]) else math.inf

    return np.array([*lengths()])


def _worse(tolerance: Tolerance, pairs: Scores, rng: np.random.Generator) -> Scores:
    """Return many pairs like these, in which the candidate has moved by twice the tolerance."""
    both = complete(pairs)
    # Copies keep the sides exactly alike, where draws would add a shift of some size by chance.
    pairs = rng.permutation(np.tile([*both, *both[:, ::-1]], (5000 // len(both), 1)))
    sign = -1 if tolerance.direction == "down" else 1
    if tolerance.direction == "any" and tolerance.yes_no and pairs.mean() > 0.5:
        sign = -1
    scores, moved = sign * pairs[:, 1], 2 * tolerance.epsilon
    if tolerance.range:
        low, high = sorted(sign * end for end in tolerance.range)
        target, room = high, (high - scores.clip(low, high).mean()) / (high - low)
    else:
        edges = [sign * edge for edge in tolerance.bins or ()]
        beyond = max([scores.max(), *edges]) + 1
        target = max(0, sign) if tolerance.yes_no else beyond
        room = np.mean(scores < target)
    pairs[np.linspace(0, room, len(pairs), endpoint=False) < moved, 1] = sign * target
    return pairs


def _cost(
    lengths: Scores, policies: Sequence[LoadedPolicy], probes: Sequence[Mapping[str, SideProbe]]
) -> Cost | None:
    """Return what gates of these lengths cost. The reference is asked until the last has ended."""
    each = float(np.quantile(lengths, 0.5, method="higher"))
    if each > LONGEST:
        return None
    last = min(np.quantile(lengths, 1 - 0.5 / len(policies), method="higher"), LONGEST)
    calls, dollars = 0.0, list[float | None]()
    for number, (loaded, probe) in enumerate(zip(policies, probes, strict=True)):
        judged = source_of(loaded).paid_calls - len(loaded.live)
        daily = max(probe["candidate"].calls_per_day, 1)
        pairs = {"candidate": each, "reference": last * (not number)}
        pairs["judge"] = each * (judged_share(loaded) if number else 1)
        for side, found in probe.items():
            calls += pairs[side] * (judged if side == "judge" else 1)
            price = found.dollars_per_day
            dollars.append(None if price is None else pairs[side] * price / daily)
    known = [one for one in dollars if one is not None]
    total = float(f"{sum(known):.2g}") if len(known) == len(dollars) else None
    return Cost(int(each), int(calls), total)
