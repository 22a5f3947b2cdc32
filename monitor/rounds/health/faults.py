"""This module says why a round gave the test nothing. The next round is then a trial of one
pair, and a `Fault` names what that has to see working."""

from collections.abc import Mapping, Sequence

import numpy as np

from monitor.domain.errors import explain
from monitor.domain.messages import Pair, Reply, lost_attempts
from monitor.domain.status import Fault, PolicyStatus, RoundFailure
from monitor.rounds.scoring import Calls, PairScores
from monitor.rounds.sources.base import Source

_DIRECTION_OF_LOSSES = {"reference": "down", "candidate": "up"}


def of_endpoints(source: Source, status: PolicyStatus, calls: Mapping[str, Calls]) -> Fault:
    """Blame the sides that gave no reply. A trial asks the other side too only while the scorer
    `failed` can still learn from that."""
    dead = [
        side
        for side, side_calls in calls.items()
        if not any(isinstance(reply, Reply) and not reply.turned_down for _, reply in side_calls)
    ]
    losing = (side for side in dead if any(lost_attempts(outcome) for _, outcome in calls[side]))
    directions = {_DIRECTION_OF_LOSSES[side] for side in losing}
    failed_learns = any(
        source.scorers[behavior.name].of_attempts
        and not behavior.evidence.shifted
        and (behavior.direction in directions or (directions and behavior.direction == "any"))
        for behavior in status.epoch.behaviors
    )
    return Fault(tuple(dead if dead and not failed_learns else source.live))


def turned_down(pairs: Sequence[Pair]) -> str:
    """Return the cause of an empty round in which no request failed."""
    replies = (reply for pair in pairs for reply in pair.outcomes if isinstance(reply, Reply))
    if not (finishes := {reply.finish for reply in replies if reply.turned_down}):
        return "reference: lost: the banked replies of this round were all lost"
    fix = "check the prompts and max_tokens"
    return f"both sides: {min(finishes)}: no prompt reached a model; {fix}"


def of_scorers(source: Source, pairs: Sequence[Pair], scored: PairScores) -> RoundFailure | None:
    """Return a failure if a scorer raised an error, or if no behavior has a score to bet on."""
    for name, error in scored.errors.items():
        return RoundFailure(str(error), Fault(source.live, name))
    due = (scores if source.paired else scores[:, 1:] for scores in scored.scores.values())
    complete = (np.isfinite(scores).all(axis=tuple(range(1, scores.ndim))) for scores in due)
    if any(scored.unscored.values()) and not any(rows.any() for rows in complete):
        name = max(scored.unscored, key=scored.unscored.__getitem__)
        return RoundFailure(source.why_unscored(name, pairs), Fault(source.live, name))
    return None


def of_crash(source: Source, error: Exception, what: str) -> RoundFailure:
    return RoundFailure(str(explain(error, what)), Fault(source.live))
