"""A policy's test, and a round's fifth stage: betting on its scores."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from monitor.audit import faults
from monitor.audit.experiment import Experiment
from monitor.audit.scoring import with_scores
from monitor.audit.stages import Batch, Graded, Plan
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.status import BehaviorStatus
from monitor.domain.threads import in_turn, within
from monitor.store.conclusion import Bets

if TYPE_CHECKING:
    from monitor.betting.policy_test import PolicyTest


def tolerances(experiment: Experiment) -> dict[str, Tolerance]:
    scored = ((b, experiment.scorers[b.name]) for b in experiment.policy.behaviors)
    return {
        b.name: replace(b.tolerance, jitter=scorer.slack(), means=scorer.of_attempts)
        for b, scorer in scored
    }


def fresh_behaviors(experiment: Experiment) -> list[BehaviorStatus]:
    policy, given = experiment.policy, tolerances(experiment)
    evidence = Evidence(0, 0.0, math.log(len(policy.behaviors) / policy.alpha))
    return [
        BehaviorStatus(
            b.name,
            b.scorer,
            b.epsilon,
            b.direction,
            evidence,
            vector=scorer.vector,
            unit="rounds" if scorer.per_round else "pairs",
            severity=b.severity,
            clearable=given[b.name].clearable and not scorer.vector and policy.method == "default",
        )
        for b, scorer in ((b, experiment.scorers[b.name]) for b in policy.behaviors)
    ]


def new_test(experiment: Experiment, seed: int, alpha: float | None = None) -> "PolicyTest":
    from monitor.betting.policy_test import PolicyTest

    policy, alpha = experiment.policy, alpha or experiment.policy.alpha
    with experiment.document.at("device"):
        return PolicyTest(tolerances(experiment), alpha, seed, policy.method, policy.device)


async def bet(experiment: Experiment, plan: Plan, graded: Graded) -> Bets:
    """Each batch starts from the plan's state, so a trial leaves no trace."""

    async def place(batch: Batch) -> Bets:
        work = in_turn(partial(_update, experiment, plan, batch), interrupt=True)
        return await within(experiment.policy.schedule.deadline, "betting", work)

    try:
        if graded.trial:
            await place(graded.trial)
        return await place(graded.batch) if graded.batch else Bets()
    except Exception as error:
        return Bets(setback=faults.of_crash(experiment, error, "betting"))


def _update(experiment: Experiment, plan: Plan, batch: Batch) -> Bets:
    test = new_test(experiment, experiment.seed(plan.status.epoch), plan.status.epoch.alpha)
    if plan.state is not None:
        test.load(plan.state)
    shown = {}
    for name, scores in batch.scored.scores.items():
        trace = test.behaviors[name].update(scores[:, 0], scores[:, 1])
        # A vector is too large to keep and to read. The value that the bet gave it is neither.
        shown[name] = scores if scores.ndim == 2 else trace.values
    lost = {name: int(np.isnan(values).sum()) for name, values in shown.items()}
    pairs = with_scores(batch.pairs, batch.scored.rows, shown)
    return Bets(pairs, test.evidence, test.save(), lost)
