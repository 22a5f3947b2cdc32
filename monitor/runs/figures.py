"""The figures of joined runs: for all items, and for each task and tag."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from monitor.betting.paired import Gaps, interval
from monitor.betting.state import Array
from monitor.betting.verdicts import Rule
from monitor.domain.status import Verdict
from monitor.runs.joining import ABSENT, Join
from monitor.runs.run import Run
from monitor.runs.scale import Scale

MAX_GROUPS = 500
"""Of tasks, and of tags."""
Kind = Literal["task", "tag"]


@dataclass(frozen=True)
class Group:
    """The figures of a task or a tag, named as a `Comparison` names them. The means and their
    difference are None if no item has a score in both runs."""

    kind: Kind
    name: str
    verdict: Verdict
    items: int
    mean_reference: float | None
    mean_candidate: float | None
    difference: float | None
    interval: tuple[float, float]
    worse: int
    better: int
    unmatched: int
    failed: int


@dataclass(frozen=True)
class Paired:
    """For each item that is compared.

    Attributes:
        x: The reference's mean score, as `y` is the candidate's. NaN if it has none.
        worst: The least that the difference may be, as `best` is the most.
    """

    x: Array
    y: Array
    worst: Array
    best: Array
    missing: Array
    failed: Array

    @classmethod
    def of(cls, join: Join, scale: Scale) -> "Paired":
        x, x_least, x_most, x_tries, x_scored = _side(join.reference, join.x, scale)
        y, y_least, y_most, y_tries, y_scored = _side(join.candidate, join.y, scale)
        missing = (x_tries == 0) | (y_tries == 0)
        failed = ~missing & ((x_scored < x_tries) | (y_scored < y_tries))
        # Means of repeats can differ in their last bit alone.
        same = np.isclose(x, y, rtol=1e-14, atol=0.0) & ~failed
        worst, best = (np.where(same, 0.0, own) for own in (y_least - x_most, y_most - x_least))
        return cls(x, np.where(same, x, y), worst, best, missing, failed)

    @property
    def gaps(self) -> Array:
        return self.y - self.x

    def figures(self, kind: Kind, name: str, items: Array, scale: Scale, rule: Rule) -> Group:
        x, y = self.x[items], self.y[items]
        both = ~np.isnan(x + y)
        x, y = x[both], y[both]
        worst, best = Gaps.of(self.worst[items]), Gaps.of(self.best[items])
        ends = interval(scale.bound, worst, best, rule.alpha)
        return Group(
            kind,
            name,
            rule.verdict(*ends, can_pass=scale.known),
            len(items),
            _mean(x),
            _mean(y),
            _mean(y - x),
            ends,
            int((y < x).sum()),
            int((y > x).sum()),
            int(self.missing[items].sum()),
            int(self.failed[items].sum()),
        )


def _side(run: Run, items: Array, scale: Scale) -> tuple[Array, Array, Array, Array, Array]:
    """Each item's mean, the least and the most that it may be, its records and its scores."""
    tries, scored, sums = (
        np.where(items == ABSENT, 0, own[items]) for own in (run.tries, run.scored, run.sums)
    )
    due = np.maximum(tries, 1)
    least, most = ((sums + (due - scored) * end) / due for end in (scale.low, scale.high))
    return np.where(scored > 0, sums / np.maximum(scored, 1), np.nan), least, most, tries, scored


def _mean(values: Array) -> float | None:
    return math.fsum(values.tolist()) / len(values) + 0.0 if len(values) else None


def groups_of(
    join: Join, paired: Paired, scale: Scale, rule: Rule
) -> tuple[list[Group], list[Kind]]:
    """The groups, whose intervals share alpha equally, and the kinds that have too many."""
    chosen: list[tuple[Kind, str, Array]] = []
    crowded: list[Kind] = []
    for kind, members in _members(join):
        if members is None:
            crowded.append(kind)
        elif any(len(own) < len(join.x) for own in members.values()):
            chosen += [(kind, name, own) for name, own in sorted(members.items())]
    shared = rule.shared_by(len(chosen))
    return [paired.figures(*own, scale, shared) for own in chosen], crowded


def _members(join: Join) -> Iterator[tuple[Kind, dict[str, Array] | None]]:
    kinds: tuple[Kind, Kind] = ("task", "tag")
    for column, kind in enumerate(kinds):
        run, marks = join.marks(column)
        sets = run.tags if column else [(own,) if own else () for own in run.tasks]
        used, counts = np.unique(marks, return_counts=True)
        if len({name for mark in used if mark != ABSENT for name in sets[mark]}) > MAX_GROUPS:
            yield kind, None
            continue
        parts = defaultdict(list)
        for mark, items in zip(
            used, np.split(np.argsort(marks), counts.cumsum()[:-1]), strict=True
        ):
            for name in set(() if mark == ABSENT else sets[mark]):
                parts[name].append(items)
        yield kind, {name: np.concatenate(own) for name, own in parts.items()}
