"""A tolerance on the share of replies lets a few of them move very far. This module finds the
behaviors that have passed so, although their means are clearly far apart."""

import math

import numpy as np

from monitor.betting.witnesses.base import complete
from monitor.config.policy import Behavior
from monitor.domain.numbers import figure
from monitor.scorers.base import Scorer
from monitor.workflows.watch.writing import flow

_FAR, _STANDARD_ERRORS = 0.2, 2.5


def hidden_mean(behavior: Behavior, scorer: Scorer, collected: list[list[float]]) -> str | None:
    """Say that the mean has moved in the guarded direction, and what to add, or return None."""
    if behavior.range or scorer.vector or scorer.yes_no() or scorer.of_attempts:
        return None
    scores = complete(np.array(collected, float).reshape(-1, 2))
    if len(scores) < 2 or np.abs(scores).max() > 1e100:
        return None
    (old, new), gaps = scores.mean(axis=0), np.diff(scores)[:, 0]
    direction = "up" if new > old else "down"
    scale = max(abs(old), scores[:, 0].std())
    least = max(_FAR * scale, _STANDARD_ERRORS * gaps.std(ddof=1) / math.sqrt(len(gaps)))
    if abs(new - old) <= least or behavior.direction not in ("any", direction):
        return None
    lowest, highest = scores[:, 0].min(), scores[:, 0].max()
    ends = [-_round_up(-3 * lowest) if lowest < 0 else 0, _round_up(3 * max(highest, scale, 1e-6))]
    options = {key: value for key, value in behavior.options.items() if key != "endpoint"}
    line = {"name": f"{behavior.name}_mean", "scorer": behavior.scorer, **options, "of": "mean"}
    if behavior.scorer == "provided":
        line.setdefault("score", behavior.name)
    line |= {"range": ends, "epsilon": _round_up((ends[1] - ends[0]) / 50), "direction": direction}
    moved = f"the mean of {behavior.name} went {direction} from {figure(old)} to {figure(new)}"
    fix = f"to bound that, add the behavior {flow(line)}"
    return f"{moved}, as its tolerance on the share of replies allows; {fix}"


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    rounded = float(f"{next(step for step in (1, 2, 5, 10) if step * unit >= value) * unit:g}")
    return int(rounded) if rounded >= 1 else rounded
