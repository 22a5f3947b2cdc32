"""Why a round gave the test nothing, and so what the next one must probe."""

from collections.abc import Mapping, Sequence

import numpy as np
from rapidfuzz import fuzz

from monitor.domain import shortages
from monitor.domain.errors import explain
from monitor.domain.messages import Pair, Reply, lost_attempts
from monitor.domain.status import Fault, PolicyStatus, Setback
from monitor.policy.loaded import Experiment
from monitor.rounds.scoring import Calls, Scored
from monitor.scorers.provided import Provided

_AGAINST = {"reference": "down", "candidate": "up"}


def blame(experiment: Experiment, status: PolicyStatus, calls: Mapping[str, Calls]) -> Fault:
    """The sides that gave no reply. The other is asked too only while `failed` can use that."""
    dead = [
        side
        for side, own in calls.items()
        if not any(isinstance(o, Reply) and not o.turned_down for _, o in own)
    ]
    losing = {_AGAINST[side] for side in dead if any(lost_attempts(o) for _, o in calls[side])}
    counts = any(
        experiment.scorers[behavior.name].of_attempts
        and not behavior.evidence.shifted
        and (behavior.direction in losing or (losing and behavior.direction == "any"))
        for behavior in status.epoch.behaviors
    )
    return Fault(tuple(dead if dead and not counts else experiment.live))


def turned_down(pairs: Sequence[Pair]) -> str:
    """The cause of an empty round in which no request failed."""
    finishes = {
        o.finish for p in pairs for o in p.outcomes if isinstance(o, Reply) and o.turned_down
    }
    if not finishes:
        return "reference: lost: the banked replies of this round were all lost"
    return (
        f"both sides: {min(finishes)}: no prompt reached a model; check the prompts and max_tokens"
    )


def of_scorers(experiment: Experiment, pairs: Sequence[Pair], scored: Scored) -> Setback | None:
    """If a scorer failed, or no behavior has a score to bet on."""
    for name, error in scored.errors.items():
        return Setback(str(error), Fault(tuple(experiment.live), name))
    due = (own if experiment.policy.paired else own[:, 1:] for own in scored.scores.values())
    whole = (np.isfinite(own).all(axis=tuple(range(1, own.ndim))) for own in due)
    if any(scored.unscored.values()) and not any(own.any() for own in whole):
        name = max(scored.unscored, key=scored.unscored.__getitem__)
        return Setback(unscored(experiment, name, pairs), Fault(tuple(experiment.live), name))
    return None


def of_crash(experiment: Experiment, error: Exception, what: str) -> Setback:
    return Setback(str(explain(error, what)), Fault(tuple(experiment.live)))


def unscored(experiment: Experiment, behavior: str, pairs: Sequence[Pair]) -> str:
    if isinstance(scorer := experiment.scorers[behavior], Provided):
        outcomes = (outcome for pair in pairs for outcome in pair.outcomes)
        posted = (reply.provided or {} for reply in outcomes if isinstance(reply, Reply))
        came = dict.fromkeys(name for row in posted if scorer.named not in row for name in row)
        alike = sorted(came, key=lambda name: -fuzz.ratio(name.casefold(), scorer.named.casefold()))
        return shortages.no_score(behavior, scorer.named, alike)
    if experiment.policy.mode and not scorer.helper():
        return f"rows lack what the behavior {behavior} is scored by; check what the sender posts"
    return f"the scorer of {behavior} gave no score: `check --probe` shows what is missing"
