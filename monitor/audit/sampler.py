"""A round's second stage: choosing its prompts."""

import numpy as np

from monitor.audit.asking import draw
from monitor.audit.experiment import Experiment
from monitor.audit.stages import Drawn, Plan


def sample(experiment: Experiment, plan: Plan) -> Drawn:
    """The randomness of a whole round follows from its plan alone."""
    epoch, pool = plan.status.epoch, experiment.prompts
    rng = np.random.default_rng([experiment.seed(epoch), epoch.number, epoch.rounds])
    if behavior := plan.probe.behavior if plan.probe else None:
        pool = tuple(filter(experiment.scorers[behavior].applies_to, pool))
    claimed = [entry.prompt for entry in plan.claimed]
    return Drawn(claimed + draw(pool, plan.fresh, rng), behavior, rng)
