"""`calibrate` proposes tolerances from a change that the user calls harmless."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from monitor.betting.calibration import MIN_PAIRS, calibrate, propose_for_groups, propose_jitter
from monitor.betting.witnesses.base import complete
from monitor.domain.errors import InputError, WorkError
from monitor.domain.evidence import Method, Tolerance
from monitor.policy.grouping import in_order
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.health.faults import turned_down
from monitor.rounds.scoring import load_scorers, score_pairs
from monitor.rounds.sides import ask_pairs, draw_prompts, open_sides
from monitor.rounds.tally import calls_by_side, commonest_failure
from monitor.scorers.base import Scores
from monitor.scorers.beyond_range import BeyondRange

ROUND = 100


async def collect_scores(
    loaded: LoadedPolicy, count: int, seed: int, progress: Callable[[int], None]
) -> tuple[dict[str, Scores], dict[str, list[Scores]]]:
    """Ask for `count` pairs, and return the scores by behavior, and the complete ones by group."""
    if count < MIN_PAIRS:
        raise InputError(f"--pairs {count} is too few to calibrate on; use {MIN_PAIRS} or more")
    if "reference" not in loaded.live:
        problem = "calibration needs two live endpoints; in a copy, name a harmless variant here"
        raise loaded.document.error(("reference",), problem)
    rng, deadline = np.random.default_rng(seed), loaded.policy.schedule.deadline
    scorers = {
        name: scorer
        for name, scorer in loaded.scorers.items()
        if not (scorer.of_attempts or scorer.learns() or isinstance(scorer, BeyondRange))
    }
    if not scorers:
        raise loaded.document.error(("behaviors",), "has none that can be calibrated")
    await load_scorers(scorers)
    rounds, prompt_keys = [], defaultdict[str, list[str]](list)
    size, unanswered = ROUND, 0
    if any(scorer.per_round for scorer in scorers.values()):  # Such a scorer needs enough rounds.
        size = min(max(3 * count // (4 * MIN_PAIRS), 1), ROUND)
    async with open_sides(loaded) as sides:
        await sides.prepare()
        for start in range(0, count, size):
            prompts = draw_prompts(loaded.prompts, min(size, count - start), rng)
            pairs = await ask_pairs(sides, prompts, rng, deadline)
            unanswered = 0 if any(pair.informative for pair in pairs) else unanswered + len(pairs)
            if unanswered >= ROUND:
                if start >= MIN_PAIRS:
                    break  # What has been paid for is enough to calibrate on.
                why = commonest_failure(calls_by_side(loaded.live, pairs)) or turned_down(pairs)
                raise WorkError(f"no pair was answered ({why})")
            scored = await score_pairs(scorers, pairs, rng, deadline=deadline)
            rounds.append(scored.scores)
            for name in loaded.groups.keys() & scorers.keys():
                prompt_keys[name] += [pairs[row].prompt.key for row in scored.rows[name]]
            progress(len(pairs))
    scores = {name: np.concatenate([batch[name] for batch in rounds]) for name in rounds[0]}
    ordered = np.array([prompt.key for prompt in in_order(loaded.prompts)])
    groups = {
        name: [
            complete(scores[name][np.isin(prompt_keys[name], ordered[places])])
            for places in members.values()
        ]
        for name, members in loaded.groups.items()
        if name in scorers
    }
    return scores, groups


def propose(
    scores: dict[str, Scores],
    groups: dict[str, list[Scores]],
    tolerances: dict[str, Tolerance],
    alpha: float,
    method: Method,
    shift: float | None,
    seed: int,
) -> dict[str, dict[str, Any]]:
    """Return a proposal for each behavior, except for vectors that have no `jitter`."""
    results: dict[str, dict[str, Any]] = {}
    for name in scores:
        paired, tolerance = complete(scores[name]), tolerances[name]
        if tolerance.jitter and len(paired):
            jitter = propose_jitter(paired)
            results[name] = {"epsilon": tolerance.epsilon, "jitter": jitter, "pairs": len(paired)}
        elif tolerance.range and len(paired) > 1:
            gaps = np.diff(paired.clip(*tolerance.range))[:, 0]
            most = abs(gaps.mean()) + 2 * gaps.std(ddof=1) / math.sqrt(len(gaps))
            least = (tolerance.range[1] - tolerance.range[0]) / 100
            results[name] = {
                "epsilon": float(f"{max(1.25 * most, least):.2g}"),
                "of": "mean",
                "pairs": len(gaps),
            }
        elif paired.ndim == 2:
            share = alpha / 2 if name in groups else alpha
            try:
                proposal = calibrate(paired, tolerance, share, method, shift, seed)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            results[name] = asdict(proposal) | {"direction": tolerance.direction}
            if name in groups and proposal.bins:
                group_epsilon = propose_for_groups(groups[name], proposal.bins, tolerance.direction)
                results[name]["group_epsilon"] = group_epsilon
                results[name]["fewest_group_pairs"] = min(map(len, groups[name]))
    return results
