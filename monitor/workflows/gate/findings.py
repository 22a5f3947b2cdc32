"""The figures of a gate's verdict."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from monitor.domain.status import BehaviorStatus, Verdict

Outcome = Literal["shift", "cleared", "undecided", "quiet"]


@dataclass(frozen=True)
class Spent:
    """`dollars` is None where no price is known. Tokens are `estimated` from the length of the
    text if some reply came without counts."""

    calls: int
    prompt_tokens: int
    completion_tokens: int
    dollars: float | None
    estimated: bool = False


@dataclass(frozen=True)
class BehaviorVerdict:
    """
    Attributes:
        outcome: `quiet` if it has not fired and can never be cleared.
        mean_reference: Over the pairs in which both replies have a score. A vector has none.
        distance_lower: The distance is at least this, and below `distance_upper`.
        status: The rest of its evidence.
    """

    name: str
    outcome: Outcome
    epsilon: float
    mean_reference: float | None
    mean_candidate: float | None
    distance_lower: float
    distance_upper: float | None
    status: BehaviorStatus = field(repr=False)
    share: bool = field(default=False, repr=False)
    """Its means are rates."""

    def to_json(self) -> dict[str, Any]:
        shown = "outcome", "mean_reference", "mean_candidate", "distance_upper"
        return self.status.to_json() | {name: getattr(self, name) for name in shown}


@dataclass(frozen=True)
class GateFindings:
    """The fields of `gate --json`, but `behaviors` is by name."""

    policy: str
    verdict: Verdict
    reason: str
    pairs: int
    drawn: int
    ties: int
    follow_up_pairs: int
    follow_ups_off: str | None
    groups_cleared: bool | None
    behaviors: Mapping[str, BehaviorVerdict]
    withheld: str | None
    requests: Mapping[str, int]
    failures: Mapping[str, Mapping[str, Mapping[str, int]]]
    unscored: Mapping[str, int]
    shifts: tuple[Mapping[str, Any], ...]
    alpha: float
    prompts: int
    models: Mapping[str, str]
    scorers: Mapping[str, str]
    spent: Mapping[str, Spent]
    warnings: tuple[str, ...]
    not_cleared: list[str]

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def calls(self) -> int:
        return sum(own.calls for own in self.spent.values())

    @property
    def tokens(self) -> int:
        return sum(own.prompt_tokens + own.completion_tokens for own in self.spent.values())

    @property
    def dollars(self) -> float | None:
        """None unless every side's price is known."""
        known = [own.dollars for own in self.spent.values() if own.dollars is not None]
        return round(sum(known), 8) if len(known) == len(self.spent) else None

    @property
    def cannot_be_cleared(self) -> list[str]:
        return [name for name, own in self.behaviors.items() if not own.status.clearable]

    def to_json(self) -> dict[str, Any]:
        derived = "calls", "tokens", "dollars", "cannot_be_cleared"
        return vars(self) | {
            **{name: getattr(self, name) for name in derived},
            "behaviors": [own.to_json() for own in self.behaviors.values()],
            "spent": {side: asdict(own) for side, own in self.spent.items()},
            "shifts": list(self.shifts),
            "warnings": list(self.warnings),
        }
