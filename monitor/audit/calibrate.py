"""Calibration on a policy's two endpoints, the candidate being a harmless variant."""

from collections.abc import Callable

import numpy as np

from monitor.audit.asking import ask_pairs, draw, open_sides
from monitor.audit.experiment import Experiment
from monitor.audit.faults import turned_down
from monitor.audit.scoring import load_scorers, score_pairs
from monitor.audit.tally import calls_by_side, commonest_failure
from monitor.betting.calibration import MIN_PAIRS
from monitor.betting.witness import complete
from monitor.domain.errors import InputError, WorkError
from monitor.scorers.base import Scores

ROUND = 100


async def collect_scores(
    experiment: Experiment, count: int, seed: int, progress: Callable[[int], None]
) -> dict[str, Scores]:
    """Per behavior, the complete pairs out of `count` fresh ones."""
    if count < MIN_PAIRS:
        raise InputError(f"--pairs {count} is too few to calibrate on; use {MIN_PAIRS} or more")
    if "reference" not in experiment.live:
        raise experiment.document.error(("reference",), "calibration needs two live endpoints")
    rng, deadline = np.random.default_rng(seed), experiment.policy.schedule.deadline
    scorers = {name: own for name, own in experiment.scorers.items() if not own.of_attempts}
    if not scorers:
        raise experiment.document.error(("behaviors",), "has none that can be calibrated")
    await load_scorers(scorers)
    rounds = []
    async with open_sides(experiment) as sides:
        await sides.prepare()
        for start in range(0, count, ROUND):
            prompts = draw(experiment.prompts, min(ROUND, count - start), rng)
            pairs = await ask_pairs(sides, prompts, rng, deadline)
            if not any(pair.informative for pair in pairs):
                if start >= MIN_PAIRS:
                    break  # calibrate on what has been paid for
                why = commonest_failure(calls_by_side(sides, pairs)) or turned_down(pairs)
                raise WorkError(f"no pair was answered ({why})")
            rounds.append((await score_pairs(scorers, pairs, rng, deadline=deadline)).scores)
            progress(len(pairs))
    return {name: complete(np.concatenate([r[name] for r in rounds])) for name in rounds[0]}
