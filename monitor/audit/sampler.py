"""A round's second stage: choosing its prompts, and the tests that each will feed."""

from collections.abc import Sequence

import numpy as np

from monitor.audit.asking import draw
from monitor.audit.experiment import Experiment
from monitor.audit.grouping import Fed
from monitor.audit.sources import source_of
from monitor.audit.stages import Drawn, Plan
from monitor.domain.probes import Prompt
from monitor.domain.status import Epoch


def sample(experiment: Experiment, plan: Plan) -> Drawn:
    """The randomness of a whole round follows from its plan alone."""
    epoch = plan.status.epoch
    pool: Sequence[Prompt] = experiment.prompts
    rng = np.random.default_rng([experiment.seed(epoch), epoch.number, epoch.rounds])
    if plan.cut:
        pairs = plan.cut.pairs
        return Drawn([own.prompt for own in pairs], None, rng, [], pairs)
    if behavior := plan.probe.behavior if plan.probe else None:
        pool = tuple(filter(experiment.scorers[behavior].applies_to, pool))
    if plan.follow_up and plan.sets:
        pool = plan.sets.pool(plan.follow_up)
    prompts = [entry.prompt for entry in plan.claimed] + draw(pool, plan.fresh, rng)
    fed = plan.sets.fed(prompts, plan.follow_up) if plan.sets else [{} for _ in prompts]
    if epoch.shifted and source_of(experiment).banks_candidate:
        for own, entry in zip(fed, plan.claimed, strict=False):
            _spare_fired(own, epoch, entry.at)
    return Drawn(prompts, plan.follow_up or behavior, rng, fed)


def _spare_fired(fed: Fed, epoch: Epoch, banked_at: float) -> None:
    """A test that has fired must not recover by taking the changed model for its reference."""
    for behavior in epoch.behaviors:
        if behavior.alarm and banked_at >= behavior.alarm.changed_since:
            tests = fed.get(behavior.name, (None,))
            fed[behavior.name] = tuple(own for own in tests if not behavior.has_fired(own))
