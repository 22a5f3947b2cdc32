"""A round's second stage: choosing its prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.audit.asking import draw
from monitor.audit.experiment import Experiment
from monitor.audit.planning import Plan
from monitor.domain.probes import Prompt


@dataclass(frozen=True)
class Drawn:
    """
    Attributes:
        prompts: Those of the claimed references, then the fresh ones.
        drawn_from: The behavior whose prompts the fresh ones were drawn from, or None for all.
        rng: The round's randomness as this stage left it. The next stage draws from a copy.
    """

    prompts: Sequence[Prompt]
    drawn_from: str | None
    rng: np.random.Generator


def sample(experiment: Experiment, plan: Plan) -> Drawn:
    """The randomness of a whole round follows from its plan alone."""
    epoch, pool = plan.status.epoch, experiment.prompts
    rng = np.random.default_rng([experiment.seed(epoch), epoch.number, epoch.rounds])
    if behavior := plan.probe.behavior if plan.probe else None:
        pool = tuple(filter(experiment.scorers[behavior].applies_to, pool))
    claimed = [entry.prompt for entry in plan.claimed]
    return Drawn(claimed + draw(pool, plan.fresh, rng), behavior, rng)
