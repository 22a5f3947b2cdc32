"""Why a round gave the test nothing, and so what the next one must probe."""

from collections.abc import Mapping, Sequence

import numpy as np
from rapidfuzz import fuzz

from monitor.domain import shortages
from monitor.domain.errors import explain
from monitor.domain.messages import Pair, Reply, lost_attempts
from monitor.domain.status import Fault, PolicyStatus, RoundFailure
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.scoring import Calls, PairScores
from monitor.scorers.provided import Provided

_AGAINST = {"reference": "down", "candidate": "up"}


def blame(loaded: LoadedPolicy, status: PolicyStatus, calls: Mapping[str, Calls]) -> Fault:
    """The sides that gave no reply. The other is asked too only while `failed` can use that."""
    dead = [
        side
        for side, own in calls.items()
        if not any(isinstance(o, Reply) and not o.turned_down for _, o in own)
    ]
    losing = {_AGAINST[side] for side in dead if any(lost_attempts(o) for _, o in calls[side])}
    counts = any(
        loaded.scorers[behavior.name].of_attempts
        and not behavior.evidence.shifted
        and (behavior.direction in losing or (losing and behavior.direction == "any"))
        for behavior in status.epoch.behaviors
    )
    return Fault(tuple(dead if dead and not counts else loaded.live))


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


def of_scorers(
    loaded: LoadedPolicy, pairs: Sequence[Pair], scored: PairScores
) -> RoundFailure | None:
    """If a scorer failed, or no behavior has a score to bet on."""
    for name, error in scored.errors.items():
        return RoundFailure(str(error), Fault(tuple(loaded.live), name))
    due = (own if loaded.policy.paired else own[:, 1:] for own in scored.scores.values())
    whole = (np.isfinite(own).all(axis=tuple(range(1, own.ndim))) for own in due)
    if any(scored.unscored.values()) and not any(own.any() for own in whole):
        name = max(scored.unscored, key=scored.unscored.__getitem__)
        return RoundFailure(unscored(loaded, name, pairs), Fault(tuple(loaded.live), name))
    return None


def of_crash(loaded: LoadedPolicy, error: Exception, what: str) -> RoundFailure:
    return RoundFailure(str(explain(error, what)), Fault(tuple(loaded.live)))


def unscored(loaded: LoadedPolicy, behavior: str, pairs: Sequence[Pair]) -> str:
    if isinstance(scorer := loaded.scorers[behavior], Provided):
        outcomes = (outcome for pair in pairs for outcome in pair.outcomes)
        posted = (reply.provided or {} for reply in outcomes if isinstance(reply, Reply))
        came = dict.fromkeys(name for row in posted if scorer.named not in row for name in row)
        alike = sorted(came, key=lambda name: -fuzz.ratio(name.casefold(), scorer.named.casefold()))
        return shortages.no_score(behavior, scorer.named, alike)
    if loaded.policy.mode and not scorer.helper():
        return f"rows lack what the behavior {behavior} is scored by; check what the sender posts"
    return f"the scorer of {behavior} gave no score: `check --probe` shows what is missing"
