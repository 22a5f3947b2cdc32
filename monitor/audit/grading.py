"""A round's fourth stage: scoring its pairs, and choosing what is bet on."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.audit import attempts, faults
from monitor.audit.collecting import Asked
from monitor.audit.experiment import Experiment
from monitor.audit.planning import Plan
from monitor.audit.scoring import Calls, Scored, score_round
from monitor.domain.probes import Pair
from monitor.domain.status import Setback


class Batch(NamedTuple):
    pairs: Sequence[Pair]
    scored: Scored

    def unscored_shares(self) -> dict[str, float]:
        """For each behavior that gave some replies no score, their share."""
        rows = self.scored.rows
        return {name: n / (2 * len(rows[name])) for name, n in self.scored.unscored.items() if n}


@dataclass(frozen=True)
class Graded:
    """
    Attributes:
        calls: Those that judges made.
        unscored: By behavior, the replies that got no score.
        batch: What is bet on.
        trial: A probe's pair, to try the bets on and then forget.
    """

    calls: Calls
    setback: Setback | None
    unscored: Mapping[str, int] = field(default_factory=dict)
    batch: Batch | None = None
    trial: Batch | None = None


async def score(experiment: Experiment, plan: Plan, asked: Asked) -> Graded:
    """A scorer may fail for what a reply says, so its round takes the worst case like any loss."""
    rng, deadline = deepcopy(asked.rng), experiment.policy.schedule.deadline
    calls: Calls = []
    try:
        scored = await score_round(experiment.scorers, asked.admitted, rng, calls, deadline)
        setback = None if asked.empty else faults.of_scorers(experiment, scored)
        batch = Batch(asked.admitted, scored)
        trial = batch if plan.probe and batch.pairs and not setback else None
        if plan.probe or (setback and not plan.status.epoch.pairs):  # nothing is at stake yet
            batch = Batch([], Scored())
        batch = _with_attempts(experiment, asked.attempted, batch)
    except Exception as error:
        return Graded(calls, faults.of_crash(experiment, error, "scoring"))
    return Graded(calls, setback, scored.unscored, batch if batch.pairs else None, trial)


def _with_attempts(experiment: Experiment, attempted: Sequence[Pair], batch: Batch) -> Batch:
    """Gives each `failed` behavior its observation. That is stored with one of the round's pairs,
    which joins the batch if no other behavior bets on it."""
    pairs, rows, scores = list(batch.pairs), dict(batch.scored.rows), dict(batch.scored.scores)
    for name, scorer in experiment.scorers.items():
        mine = [pair for pair in attempted if scorer.of_attempts and scorer.applies_to(pair.prompt)]
        if shares := attempts.first_losses(mine):
            if (example := attempts.most_telling(mine)) not in pairs:
                pairs.append(example)
            rows[name], scores[name] = [pairs.index(example)], np.array([shares])
    return Batch(pairs, Scored(rows, scores, batch.scored.unscored))
