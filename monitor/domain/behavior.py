"""This module holds the stored status of one behavior of a policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from monitor.domain.blindness import ControlRecord, LearnedPrompts, ScorerRecord
from monitor.domain.episodes import with_tools
from monitor.domain.evidence import Evidence
from monitor.domain.groups import (
    LATER,
    RECENT,
    Alarm,
    BehaviorFindings,
    Gap,
    Group,
    OpenTest,
    Standing,
)
from monitor.domain.messages import Pair
from monitor.domain.returning_users import ReturningUsers, UserTurn
from monitor.domain.text import one_line

Severity = Literal["page", "ticket"]
RECENT_PAIRS = 200
_LONG_RUN_PAIRS = 2000
_DISTANCES = ("epsilon", "group_epsilon", "tolerance_in_effect", "distance_lower", "sensitivity")
_JSON_FIELDS = (
    *("name", "scorer", "epsilon", "direction", "acknowledged", "vector", "unit", "severity"),
    *("clearable", "losses", "tolerance_in_effect", "blind"),
)


def weight_of(pairs: float) -> float:
    """Return the weight that the newest `pairs` have in a recent mean, whose weights decay."""
    return -math.expm1(-pairs / RECENT_PAIRS)


def updated_mean(mean: float, before: int, new: float, count: int) -> float:
    """Return a recent `mean` of `before` pairs, updated with `count` more whose mean is `new`."""
    return mean + (new - mean) * weight_of(count) / weight_of(before + count) if count else mean


@dataclass(frozen=True)
class BehaviorStatus:
    """A `BehaviorStatus` says where all of one behavior's tests stand. It is stored as JSON.

    Attributes:
        evidence: The overall test's, but it counts as fired while any test has an open shift.
        acknowledged: The behavior has open incidents, and a person has acknowledged them all.
        unit: What the evidence counts: pairs, replies or rounds.
        clearable: The behavior can be shown to be within tolerance.
        losses: Replies that were bet on at their worst case, per recent pair.
        lossy_rounds: Rounds that lost a reply since `losses` last rose above epsilon.
        whole: The overall test, which takes all of the behavior's prompts.
        later: On live traffic, the test of users' later turns.
        returning: How many users have had a later turn.
        open: The tests that have fired and not recovered.
        announced: Each test's gap at the latest alert, to tell a new shift from that one.
        definition: A hash of the behavior as the policy has it.
        prompt_set: The name under which each of its tests' prompts are stored.
        sight: What the epoch has shown of the scorer's ability to see a shift.
        blind: Why the scorer could not have seen a shift, if that rules out a pass.
        grouping: The name under which the members of its groups are stored.
        history: The name of the history that it is tested against, if any.
        memory: The name of what it remembers of each prompt, if anything.
        learned: How far its prompts are learned, if its scorer learns them.
        width: For a mean, the width of its range. Epsilons and distances are kept as shares of it.
        tools: How many of the reference's episodes have used each tool, if that matters to it.
        needed_tools: Its scorer can see nothing unless the reference uses these.
        measure: The unit of its scores, or `share` for a rate, where that is known.
    """

    name: str
    scorer: str
    epsilon: float
    direction: str
    evidence: Evidence
    acknowledged: bool = False
    vector: bool = False
    unit: str = "pairs"
    severity: Severity = "page"
    clearable: bool = False
    losses: float = 0.0
    lossy_rounds: int = 0
    whole: Standing = field(default_factory=Standing)
    groups: tuple[Group, ...] = ()
    group_epsilon: float | None = None
    group_metrics: bool = False
    grouping: str | None = None
    history: str | None = None
    alarm: Alarm | None = None
    measure: str = ""
    later: Group | None = None
    returning: ReturningUsers = field(default_factory=ReturningUsers)
    open: tuple[OpenTest, ...] = ()
    announced: tuple[tuple[str | None, Gap], ...] = ()
    definition: str | None = None
    prompt_set: str | None = None
    sight: ScorerRecord = field(default_factory=ScorerRecord)
    blind: str | None = None
    memory: str | None = None
    learned: LearnedPrompts | None = None
    width: float | None = None
    tools: Mapping[str, int] | None = None
    needed_tools: Sequence[str] = ()

    def in_units(self, share: float) -> float:
        """Return an epsilon or a distance as the policy would give it."""
        return float(f"{share * self.width:.10g}") if self.width else share

    @property
    def rare_tools(self) -> list[str]:
        """Return the tools that could vanish altogether, and stay within the tolerance."""
        limit = self.epsilon * self.evidence.pairs
        return [
            name for name, count in (self.tools or {}).items() if self.vector and count <= limit
        ]

    @property
    def parts(self) -> tuple[Group, ...]:
        """Return the tests other than the overall one, in the order in which they are numbered."""
        return (*self.groups, self.later) if self.later else self.groups

    @property
    def standings(self) -> dict[str | None, Standing]:
        """Return where each test stands, with the overall test first."""
        return {None: self.standing_of(None)} | {part.name: part.standing for part in self.parts}

    def epsilon_of(self, group: str | None) -> float:
        return self.epsilon if group in (None, LATER) else self.group_epsilon or self.epsilon

    def threshold_of(self, group: str | None) -> float:
        return self.evidence.log_threshold if group in (None, LATER) else self.group_threshold

    @property
    def tolerance_in_effect(self) -> float:
        """Return the least shift that is sure to be found, since lost replies can hide a change."""
        return min(self.epsilon + self.losses, 1.0)

    @property
    def tolerance_note(self) -> str:
        shown = self.in_units(round(self.tolerance_in_effect, 3))
        return f"{self.in_units(self.epsilon):g}{' in the mean' * bool(self.width)}" + (
            f" ({shown} with losses)" if self.losses >= 0.001 else ""
        )

    @property
    def group(self) -> str | None:
        """Return the group that the most urgent open incident is about."""
        return self.alarm.group if self.alarm else None

    @property
    def group_threshold(self) -> float:
        return self.evidence.log_threshold + math.log(max(len(self.groups), 1))

    @property
    def ranked(self) -> list[Group]:
        """Return the alert's group, then the others that fired, then those nearest to firing."""

        def rank(group: Group) -> tuple[bool, bool, float, float, float]:
            test = group.standing
            wealth = test.log_wealth
            return group.name == self.group, test.shifted, max(wealth, 0), test.suspicion, wealth

        return sorted(self.groups, key=rank, reverse=True)

    @property
    def leader(self) -> Group | None:
        return self.ranked[0] if self.groups else None

    @property
    def charted(self) -> list[Group]:
        """Return the tests whose wealth is stored for charts, beside the overall test's."""
        return [part for part in (self.leader, self.later) if part]

    @property
    def progress(self) -> float:
        """Return how far the nearest of its tests has come toward firing, from 0 to 1."""
        shares = [part.standing.log_wealth / self.threshold_of(part.name) for part in self.parts]
        overall = self.evidence.log_wealth / self.evidence.log_threshold
        return 1.0 if self.evidence.shifted else max(0.0, overall, *shares)

    @property
    def warming_up(self) -> bool:
        """Return whether the history or the memory is still too short for any shift to fire."""
        if self.learned and not self.learned.tested:
            return not self.memory_fault
        return bool(self.history) and self.whole.sensitivity is None

    @property
    def memory_fault(self) -> str | None:
        """Say why what was learned cannot show a shift. Against a history, a shift explains it."""
        if not self.learned or (self.history and self.evidence.shifted):
            return None
        return self.learned.fault(self.name, "model" if self.history else "reference")

    @property
    def learns(self) -> bool:
        """Return whether replies go into its history, as far as their tests have not fired."""
        return not any(test.group is None or test.untestable for test in self.open)

    @property
    def note(self) -> str:
        if not (learned := self.learned):
            return self._finding
        counts = {"still learning": learned.learning, "set aside": learned.set_aside}
        notes = [f"{n:,} of {learned.prompts:,} prompts {what}" for what, n in counts.items() if n]
        return "; ".join(filter(None, [self._finding, *notes]))

    @property
    def _finding(self) -> str:
        if self.acknowledged and self.evidence.shifted:
            return "acknowledged"
        if self.evidence.shifted:
            if self.group is None:
                return f"fired after {self.evidence.detected_at:,} {self.unit}"
            more = max(sum(part.standing.shifted for part in self.parts) - 1, 0)
            place = "later turns" if self.group == LATER else one_line(self.group, 40)
            return f"fired in {place}" + (f" and {more} more" if more else "")
        if self.warming_up:
            return "warming up"
        if self.history and not self.blind:
            size = float(f"{self.in_units(self.whole.sensitivity or 0):.2g}")
            return f"finds changes over {size:g}"
        if not self.evidence.cleared:
            return "its scorer may see nothing" if self.blind else ""
        if self.awaits_later_turns:
            return "within tolerance on first turns"
        return "within tolerance overall" if self.not_cleared() else "within tolerance"

    def fresh(self, behaviors: int, alpha: float) -> "BehaviorStatus":
        """Return the status at the start of an epoch in which that many behaviors share alpha."""
        evidence = Evidence(0, 0.0, math.log(behaviors * (2 if self.grouping else 1) / alpha))
        groups = tuple(Group(group.name, group.prompts) for group in self.groups)
        later = self.later and Group(LATER, 0)
        new = replace(self, evidence=evidence, whole=Standing(), groups=groups, later=later)
        new = replace(new, alarm=None, open=(), announced=(), acknowledged=False)
        new = replace(new, returning=ReturningUsers(), tools=None if self.tools is None else {})
        sight = ScorerRecord(controls=self.sight.controls and ControlRecord())
        return replace(new, losses=0.0, lossy_rounds=0, sight=sight, blind=None, learned=None)

    def after(
        self, evidence: Evidence, lost: int | None, findings: BehaviorFindings
    ) -> "BehaviorStatus":
        """Return the status after a round, with the overall test's new `evidence`. `lost` counts
        the round's missing scores, and is None for a follow-up."""
        new = self
        if lost is not None:
            count = evidence.pairs - self.evidence.pairs
            losses = updated_mean(self.losses, self.evidence.pairs, lost / max(count, 1), count)
            lossy = self.lossy_rounds + bool(lost) if losses > self.epsilon > 0 else 0
            new = replace(new, losses=losses, lossy_rounds=lossy)
        standings = zip(self.parts, findings.groups, strict=True)
        parts = tuple(part._replace(standing=standing) for part, standing in standings)
        if any(standing.shifted for standing in (findings.whole, *findings.groups)):
            first = self.evidence.detected_at or max(evidence.pairs, 1)
            evidence = replace(evidence, detected_at=evidence.detected_at or first, cleared=False)
        return replace(new, evidence=evidence, whole=findings.whole).with_parts(parts)

    def with_scorer_record(self, sight: ScorerRecord) -> "BehaviorStatus":
        """Return the status with its scorer's new record. A blind scorer rules out `cleared`."""
        direction = "any" if self.width or self.vector else self.direction  # These need no 0 or 1.
        due = sight.failing or self.evidence.cleared
        blind = sight.blindness(self.name, self.epsilon, direction) if due else None
        if due and (unused := set(self.needed_tools).difference(self.tools or ())):
            blind = f"{self.name} needs {min(unused)}, which the reference has never called"
        if self.learned:
            waits = self.learned.learning and self.evidence.cleared
            learning = f"{self.name} is still learning some prompts" if waits else None
            blind = self.memory_fault or learning or blind
        if not blind:
            return replace(self, sight=sight, blind=None)
        evidence = replace(self.evidence, cleared=False)
        overall = self.whole._replace(cleared=False)
        return replace(self, sight=sight, blind=blind, evidence=evidence, whole=overall)

    @property
    def awaits_later_turns(self) -> bool:
        """Return whether a pass waits for later turns, which are neither shown to be within
        tolerance, nor to be so rare that the tolerance covers them."""
        uncleared = self.clearable and self.later and not self.later.standing.cleared
        return bool(uncleared) and self.returning.matters(self.epsilon)

    @property
    def shows_later_turns(self) -> bool:
        return bool(self.later and (self.later.standing.pairs or self.returning.named))

    def not_cleared(self, *, groups: bool = True) -> list[str | None]:
        """Return the tests that a pass waits for. None stands for the overall test."""
        if not self.clearable:
            return []
        waiting = [group.name for group in self.groups if groups and not group.standing.cleared]
        return [*[None] * (not self.evidence.cleared), *waiting, *[LATER] * self.awaits_later_turns]

    def with_turns(self, turns: Sequence[UserTurn], session: float) -> "BehaviorStatus":
        return replace(self, returning=self.returning.after(turns, session, self.epsilon))

    def with_parts(self, parts: Sequence[Group]) -> "BehaviorStatus":
        count = len(self.groups)
        return replace(self, groups=tuple(parts[:count]), later=self.later and parts[count])

    def with_means(self, pairs: Sequence[Pair]) -> "BehaviorStatus":
        """Return the status with a round's pairs added to its groups' means, and to its tools."""
        if self.tools is not None:
            seen = [pair.outcomes[pair.alone] for pair in pairs if pair.counts_for(self.name)]
            self = replace(self, tools=with_tools(self.tools, seen))
        if not self.parts:
            return self
        means = {part.name: part.means for part in self.parts}
        memory = (0 if self.evidence.shifted else _LONG_RUN_PAIRS) if self.history else RECENT
        for pair in pairs:
            x, y = pair.scores.get(self.name, (None, None))
            x = y if self.history else x
            for name in pair.tests_of(self.name):
                if name in means and x is not None and y is not None:
                    means[name] = means[name].after(x, y, memory)
        return self.with_parts([part._replace(means=means[part.name]) for part in self.parts])

    def standing_of(self, group: str | None) -> Standing:
        """Return where one of its tests stands. Storage format 0001 has only the evidence."""
        if group is not None:
            return next((part.standing for part in self.parts if part.name == group), Standing())
        if self.groups or self.whole.pairs:
            return self.whole
        test = self.evidence
        return Standing(test.pairs, test.log_wealth, test.detected_at, test.onset, test.cleared)

    def for_alarm(self, standing: Standing | None = None) -> "BehaviorStatus":
        """Return the status with the evidence and the tolerance of the test that its alarm is
        about. An earlier `standing` of that test can take the place of the current one."""
        if not self.alarm:
            return self
        test, epsilon = standing or self.standing_of(self.group), self.epsilon_of(self.group)
        distance = max(self.evidence.distance_lower * (self.group is None), epsilon)
        findings = test.detected_at, distance, test.onset, test.cleared
        evidence = Evidence(test.pairs, test.log_wealth, self.threshold_of(self.group), *findings)
        return replace(self, epsilon=epsilon, evidence=evidence)

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "BehaviorStatus":
        """Read a stored status. Format 0005 has `heard` and a fourth alarm field, both unused."""
        nested: dict[str, Any] = {
            "evidence": Evidence(**data["evidence"]),
            "whole": Standing(*data.get("whole", ())),
            "groups": tuple(map(Group.from_stored, data.get("groups", ()))),
            "later": data.get("later") and Group.from_stored(data["later"]),
            "returning": ReturningUsers(*data.get("returning", ())),
            "alarm": data.get("alarm") and Alarm(*data["alarm"][:3]),
            "sight": ScorerRecord.from_stored(data["sight"]) if "sight" in data else ScorerRecord(),
            "learned": data.get("learned") and LearnedPrompts(*data["learned"]),
            "needed_tools": tuple(data.get("needed_tools", ())),
            "open": tuple(OpenTest(*test) for test in data.get("open", ())),
            "announced": tuple((name, Gap(*gap)) for name, gap in data.get("announced", ())),
        }
        return cls(**{key: value for key, value in data.items() if key != "heard"} | nested)

    def to_stored(self) -> dict[str, Any]:
        return vars(self) | {"evidence": asdict(self.evidence)}

    def to_json(self) -> dict[str, Any]:
        shown = asdict(self.evidence) | {name: getattr(self, name) for name in _JSON_FIELDS}
        shown |= {"shifted": self.evidence.shifted, "suspicion": self.whole.suspicion}
        if self.history:
            shown["sensitivity"] = self.whole.sensitivity
        if learned := self.learned:
            shown["prompts"] = {
                key: getattr(learned, key) for key in ("tested", "learning", "set_aside")
            }
        if self.parts:
            shown["whole"] = self.whole.to_json()
        if self.groups:
            shown["group_epsilon"] = self.group_epsilon
        if self.width:
            shown |= {key: self.in_units(shown[key]) for key in _DISTANCES if shown.get(key)}
            shown["of"] = "mean"
        if self.tools is not None and self.vector:
            shown["rare_tools"] = self.rare_tools
        if self.later:
            shown["later_turns"] = self.later.standing.to_json() | {
                "users": self.returning.users,
                "returned": self.returning.returned,
                "awaited": self.awaits_later_turns,
            }
        return shown | {"group": self.group, "groups": [group.to_json() for group in self.groups]}
