"""A round's second stage: choosing its prompts, and the tests that each will feed."""

from collections.abc import Sequence

import numpy as np

from monitor.domain.messages import Prompt
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Drawn, Plan
from monitor.rounds.sides import draw


def sample(loaded: LoadedPolicy, plan: Plan) -> Drawn:
    """The randomness of a whole round follows from its plan alone."""
    epoch = plan.status.epoch
    pool: Sequence[Prompt] = loaded.prompts
    rng = np.random.default_rng([loaded.seed(epoch), epoch.number, epoch.rounds])
    if plan.cut:
        pairs = plan.cut.pairs
        return Drawn([pair.prompt for pair in pairs], [], rng, [], pairs)
    if behavior := plan.probe.behavior if plan.probe else None:
        pool = tuple(filter(loaded.scorers[behavior].applies_to, pool))
    prompts, count = [entry.prompt for entry in plan.claimed], len(plan.claimed) + plan.fresh
    sets: list[str | None] = [next(iter(plan.follow_up), None)] * count
    if len(plan.follow_up) > 1 and plan.sets:
        names = [
            plan.follow_up[index]
            for index in np.resize(rng.permutation(len(plan.follow_up)), count)
        ]
        prompts, sets = [draw(plan.sets.pool(name), 1, rng)[0] for name in names], [*names]
    else:
        pool = plan.sets.pool(plan.follow_up[0]) if plan.follow_up and plan.sets else pool
        prompts += draw(pool, plan.fresh, rng)
    fed = list(map(plan.sets.fed, prompts, sets)) if plan.sets else [{} for _ in prompts]
    return Drawn(prompts, [name or behavior for name in sets], rng, fed)
