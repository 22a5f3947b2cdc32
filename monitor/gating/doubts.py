"""What may make a gate's verdict mean less than it seems."""

from collections.abc import Iterator

from monitor.gating.findings import BehaviorVerdict
from monitor.scorers.base import Scorer
from monitor.scorers.logged import SameCall, Similarity
from monitor.scorers.preference import Preference

_PROBE = "`shiftwatch check --probe` shows its replies"


def doubts(own: BehaviorVerdict, scorer: Scorer) -> Iterator[str]:
    name, level, direction = own.name, own.mean_reference, own.status.direction
    if own.outcome == "shift" or level is None:
        return
    room = {"down": level, "up": 1 - level}.get(direction, 1.0)
    if isinstance(scorer, Preference):
        if habit := scorer.habit():
            yield (
                f"the judge of {name} says {habit} for nearly all replies that differ, so it may "
                "see nothing; try it on a candidate that is known to be worse"
            )
    elif isinstance(scorer, SameCall) and level < 0.5:
        yield (
            f"even the reference makes the logged calls in only {level:.0%} of pairs, so {name} "
            f"shows little; {_PROBE}"
        )
    elif isinstance(scorer, Similarity) and level < 0.15:
        yield f"even the reference is far from the log, so {name} shows little; {_PROBE}"
    elif own.share and room <= own.epsilon:
        yield f"{name} is at {level:.0%} for the reference, and cannot go {direction}; {_PROBE}"
    if isinstance(scorer, SameCall) and scorer.ignore:
        yield f"{name} does not compare these arguments: {', '.join(scorer.ignore)}"
