"""This module puts the verdicts on several candidates together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from monitor.pages.candidates import (
    Bound,
    CandidateRow,
    CandidateTable,
    JointResult,
    in_order,
    price_cell,
    service_cells,
)
from monitor.pages.examples import Example
from monitor.workflows.gate import wording
from monitor.workflows.gate.findings import BehaviorVerdict
from monitor.workflows.gate.verdict import GateVerdict

Examples = Mapping[str, Sequence[tuple[Example, Any]]]


@dataclass(frozen=True, repr=False)
class CandidateVerdicts(JointResult):
    """`gate` returns `CandidateVerdicts` for a policy with `candidates`. It is true only if all of
    them `passed`. `candidates` has those that passed first, with the cheapest on top."""

    policy: str
    alpha: float
    candidates: Mapping[str, GateVerdict]
    examples: Examples = field(default_factory=dict)

    @classmethod
    def of(
        cls, policy: str, alpha: float, verdicts: Mapping[str, GateVerdict], examples: Examples
    ) -> "CandidateVerdicts":
        rows = in_order(_row(*named, ()) for named in verdicts.items())
        return cls(policy, alpha, {row.name: verdicts[row.name] for row in rows}, examples)

    @property
    def calls(self) -> int:
        return sum(one.calls for one in self.candidates.values())

    @property
    def tokens(self) -> int:
        return sum(one.tokens for one in self.candidates.values())

    @property
    def dollars(self) -> float | None:
        known = [one.dollars for one in self.candidates.values() if one.dollars is not None]
        return round(sum(known), 8) if len(known) == len(self.candidates) else None

    def to_json(self) -> dict[str, Any]:
        shown = "policy", "verdict", "alpha", "calls", "tokens", "dollars"
        candidates = {name: one.to_json() for name, one in self.candidates.items()}
        return {name: getattr(self, name) for name in shown} | {"candidates": candidates}

    def table(self) -> CandidateTable:
        verdicts = self.candidates
        rows = [_row(name, one, self.examples.get(name, ())) for name, one in verdicts.items()]
        longest = max(verdicts.values(), key=lambda one: one.pairs)
        reference = {
            name: wording.level(behavior, behavior.mean_reference)
            for name, behavior in longest.behaviors.items()
        }
        cost = "" if self.dollars is None else f", for {price_cell(self.dollars)}"
        notes = [
            f"Each candidate was compared with {longest.models['reference']}. A behavior's cell "
            "has its mean score, and a bound on its change in the watched direction.",
            f"The chance of any false shift is at most {100 * self.alpha:g}%, as is that of any "
            f"false pass. All of this took {self.calls:,} calls and {self.tokens:,} tokens{cost}.",
        ]
        return CandidateTable(f"gate for {self.policy}", rows, reference, notes)

    def __repr__(self) -> str:
        return f"<gate {self.policy}: {self.verdict}. {self.table().headline}>"


def _row(name: str, verdict: GateVerdict, examples: Sequence[tuple[Example, Any]]) -> CandidateRow:
    behaviors = verdict.behaviors
    price, requests = verdict.dollars_per_1000, verdict.requests.get("candidate", 0)
    cells = {key: _cell(behavior) for key, behavior in behaviors.items()}
    cells |= service_cells(verdict.candidate_failures, requests, verdict.median_latency, price)
    bounds = {
        key: Bound(one.distance_lower, one.distance_upper, None, one.epsilon, words)
        for key, one in behaviors.items()
        if (words := wording.bound(one))
    }
    reason = " ".join([wording.headline(verdict), *wording.notes(verdict)])
    return CandidateRow(name, verdict.verdict, reason, cells, bounds, price, examples)


def _cell(behavior: BehaviorVerdict) -> str:
    mean, bound = wording.level(behavior, behavior.mean_candidate), wording.bound(behavior)
    bound = ", ".join(filter(None, ["SHIFT" * (behavior.outcome == "shift"), bound]))
    return f"{mean} ({bound})" if mean and bound else mean or bound
