from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.status import Verdict

Outcome = Literal["shift", "cleared", "undecided", "quiet"]


@dataclass(frozen=True)
class Spent:
    """`Spent` is what one side cost. `dollars` is None where no price is known. Tokens are
    `estimated` from the length of the text if some reply came without counts."""

    calls: int
    prompt_tokens: int
    completion_tokens: int
    dollars: float | None
    estimated: bool = False


@dataclass(frozen=True)
class BehaviorVerdict:
    """A `BehaviorVerdict` is what a gate found of one behavior.

    Attributes:
        outcome: `cleared` means within tolerance. A behavior that can never be shown to be so is
            `quiet` until it fires.
        mean_reference: Over the pairs in which both replies have a score. A vector has none.
        distance_lower: The distance is at least this, and below `distance_upper`.
        share: The means are rates.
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

    def to_json(self) -> dict[str, Any]:
        shown = "outcome", "mean_reference", "mean_candidate", "distance_upper"
        return self.status.to_json() | {name: getattr(self, name) for name in shown}


@dataclass(frozen=True)
class GateFindings:
    """`GateFindings` has the fields of `gate --json`, except that `behaviors` is by name.

    Attributes:
        drawn: The pairs drawn, whatever became of them. `ties` were rejected by both sides alike.
        groups_cleared: Whether it passed with every group within tolerance. None without groups.
        withheld: Why failed requests or a blind scorer ruled out a pass, if they did.
        failures: By side, then `lost` or `dropped`, then reason: the requests that gave no reply.
        not_cleared: The tests that a pass was still waiting for.
        median_latency: The candidate's, in seconds.
    """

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
    median_latency: float | None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def calls(self) -> int:
        return sum(side.calls for side in self.spent.values())

    @property
    def tokens(self) -> int:
        return sum(side.prompt_tokens + side.completion_tokens for side in self.spent.values())

    @property
    def dollars(self) -> float | None:
        """Return the total cost, or None unless every side's price is known."""
        known = [side.dollars for side in self.spent.values() if side.dollars is not None]
        return round(sum(known), 8) if len(known) == len(self.spent) else None

    @property
    def candidate_failures(self) -> int:
        return sum(sum(kind.values()) for kind in self.failures.get("candidate", {}).values())

    @property
    def dollars_per_1000(self) -> float | None:
        """Return what a thousand requests of the candidate cost."""
        spent = self.spent["candidate"]
        if spent.dollars is None or not spent.prompt_tokens + spent.completion_tokens:
            return None
        replies = self.requests["candidate"] - self.candidate_failures
        return round(1000 * spent.dollars / max(replies, 1), 6)

    @property
    def cannot_be_cleared(self) -> list[str]:
        return [name for name, result in self.behaviors.items() if not result.status.clearable]

    def to_json(self) -> dict[str, Any]:
        derived = "calls", "tokens", "dollars", "dollars_per_1000", "cannot_be_cleared"
        return vars(self) | {
            **{name: getattr(self, name) for name in derived},
            "behaviors": [behavior.to_json() for behavior in self.behaviors.values()],
            "spent": {side: asdict(spent) for side, spent in self.spent.items()},
            "shifts": list(self.shifts),
            "warnings": list(self.warnings),
        }
