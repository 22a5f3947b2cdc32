"""This stage has the source draw the round's prompts. `sources/prompted.py` shows how."""

import numpy as np

from monitor.rounds.records import Drawn, Plan
from monitor.rounds.sources.base import Source


def draw(source: Source, plan: Plan) -> Drawn:
    """Seed the round's randomness from its plan, so that any machine gets the same result."""
    epoch = plan.status.epoch
    rng = np.random.default_rng([source.seed(epoch), epoch.number, epoch.rounds])
    return source.draw(plan, rng)
