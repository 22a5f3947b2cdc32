"""What may make a gate's verdict mean less than it seems."""

from collections.abc import Iterator

from monitor.domain.story import places
from monitor.scorers.base import Scorer
from monitor.scorers.logged import SameCall, Similarity
from monitor.workflows.gate.findings import BehaviorVerdict

_PROBE = "`shiftwatch check --probe` shows its replies"


def _warnings(behavior: BehaviorVerdict, scorer: Scorer) -> Iterator[str]:
    """Say what may make the verdict mean less than it seems."""
    name, level = behavior.name, behavior.mean_reference
    if behavior.outcome == "shift" or level is None:
        return
    if isinstance(scorer, SameCall) and level < 0.5:
        yield (
            f"even the reference makes the logged calls in only {level:.0%} of pairs, so {name} "
            f"shows little; {_PROBE}"
        )
    elif isinstance(scorer, Similarity) and level < 0.15:
        yield f"even the reference is far from the log, so {name} shows little; {_PROBE}"
    elif isinstance(scorer, SameCall) and (unlike := _unlike_the_log(behavior)):
        yield f"even the reference seldom makes the logged calls in {places(unlike)}; {_PROBE}"
    if isinstance(scorer, SameCall) and scorer.ignore:
        yield f"{name} does not compare these arguments: {', '.join(scorer.ignore)}"


def _unlike_the_log(behavior: BehaviorVerdict) -> list[str]:
    """Return the groups in which the score has no room to fall by their tolerance."""
    status = behavior.status
    limit = status.group_epsilon or 0.0
    return [g.name for g in status.groups if g.means.pairs and g.means.reference <= limit]
