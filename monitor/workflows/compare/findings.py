"""This module holds the figures that a comparison found."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from monitor.domain.evidence import Direction
from monitor.domain.status import Verdict
from monitor.workflows.compare.figures import GroupFigures
from monitor.workflows.compare.flips import Flip
from monitor.workflows.compare.score_range import Method

Basis = Literal["mean", "items", "group", "blind"]
"""A verdict rests on the mean's interval, on the items' signs, on a task or a tag, or on a metric
that is 0 throughout."""


@dataclass(frozen=True, repr=False)
class ComparisonFindings:
    """These fields are those of `shiftwatch compare --json`, and the `names` of the two runs."""

    verdict: Verdict
    basis: Basis
    items: int
    mean_reference: float
    mean_candidate: float
    difference: float
    interval: tuple[float, float]
    worse: int
    better: int
    unmatched: int
    missing: int
    failed: int
    items_needed: int | None
    epsilon_cleared: float | None
    metric: str
    method: Method
    range: tuple[float, float] | None
    epsilon: float
    direction: Direction
    alpha: float
    groups: tuple[GroupFigures, ...]
    flips: tuple[Flip, ...]
    notes: tuple[str, ...]
    names: tuple[str, str]

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, without `names` and the flips' texts."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        del data["names"]
        data["groups"] = [{**asdict(group), "interval": [*group.interval]} for group in self.groups]
        data["flips"] = [
            {key: getattr(flip, key) for key in ("task", "id", "reference", "candidate")}
            for flip in self.flips
        ]
        return {key: [*value] if isinstance(value, tuple) else value for key, value in data.items()}
