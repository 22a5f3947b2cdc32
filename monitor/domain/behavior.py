"""Committed facts about one behavior of a policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import median
from typing import Any, Literal

from monitor.domain.evidence import Evidence
from monitor.domain.groups import RECENT, Alarm, Findings, Group, Standing
from monitor.domain.probes import Pair
from monitor.domain.text import one_line

Severity = Literal["page", "ticket"]
RECENT_PAIRS = 200
_SPARED_PAIRS, _CALM = 20, 1.0
_LONG_RUN = 2000
_SHOWN = (
    *("name", "scorer", "epsilon", "direction", "acknowledged", "vector", "unit", "severity"),
    *("clearable", "losses", "tolerance_in_effect"),
)


def weight_of(pairs: float) -> float:
    """The part of a recent mean that the newest `pairs` make up."""
    return -math.expm1(-pairs / RECENT_PAIRS)


def faded(mean: float, before: int, new: float, count: int) -> float:
    """The recent mean of `before` pairs, after `count` more whose mean is `new`."""
    return mean + (new - mean) * weight_of(count) / weight_of(before + count) if count else mean


@dataclass(frozen=True)
class BehaviorStatus:
    """`evidence` is that of the whole, but it has fired once any test has, and is then cleared when
    all that fired are.

    Attributes:
        unit: What the evidence counts: pairs, replies or rounds.
        losses: Replies that were bet on at their worst case, per recent pair.
        lossy_rounds: Rounds that lost a reply since `losses` last rose above epsilon.
        whole: The test of all its prompts, by itself. `heard` is as a `Group` has it.
        grouping: The name under which the members of its groups are stored.
        history: The name of the history that it is tested against, if any.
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
    heard: int = 0
    groups: tuple[Group, ...] = ()
    group_epsilon: float | None = None
    group_metrics: bool = False
    grouping: str | None = None
    history: str | None = None
    alarm: Alarm | None = None
    measure: str = ""

    @property
    def tolerance_in_effect(self) -> float:
        """A worst case can hide a change, so only a shift beyond this is sure to be found."""
        return min(self.epsilon + self.losses, 1.0)

    @property
    def tolerance_note(self) -> str:
        shown = round(self.tolerance_in_effect, 3)
        return f"{self.epsilon:g}" + (f" ({shown} with losses)" if self.losses >= 0.001 else "")

    @property
    def group(self) -> str | None:
        """The group that its latest alert is about."""
        return self.alarm.group if self.alarm else None

    @property
    def group_threshold(self) -> float:
        return self.evidence.log_threshold + math.log(max(len(self.groups), 1))

    @property
    def ranked(self) -> list[Group]:
        """The group of its alert, then the others that fired, then those nearest to firing."""

        def rank(group: Group) -> tuple[bool, bool, float, float, float]:
            own = group.standing
            wealth = own.log_wealth
            return group.name == self.group, own.shifted, max(wealth, 0), own.suspicion, wealth

        return sorted(self.groups, key=rank, reverse=True)

    @property
    def leader(self) -> Group | None:
        return self.ranked[0] if self.groups else None

    @property
    def progress(self) -> float:
        """How far the nearest of its tests has come toward firing, from 0 to 1."""
        shares = [own.standing.log_wealth / self.group_threshold for own in self.groups]
        whole = self.evidence.log_wealth / self.evidence.log_threshold
        return 1.0 if self.evidence.shifted else max(0.0, whole, *shares)

    @property
    def warming_up(self) -> bool:
        """Its history is still too short for any shift to fire."""
        return bool(self.history) and self.whole.sensitivity is None

    @property
    def recovers(self) -> bool:
        """Whether a rollback can be proven in good time."""
        return self.clearable or (bool(self.history) and self.scorer != "failed")

    @property
    def used_up(self) -> bool:
        """It can raise no further alert in this epoch."""
        return self.has_fired(None) and all(own.standing.shifted for own in self.groups)

    def has_fired(self, group: str | None) -> bool:
        """Whether that one of its tests has."""
        if group is None:
            return self.whole.shifted if self.groups else self.evidence.shifted
        return any(own.name == group and own.standing.shifted for own in self.groups)

    @property
    def note(self) -> str:
        if self.acknowledged and self.evidence.shifted:
            return "acknowledged"
        if self.evidence.shifted:
            if self.group is None:
                return f"fired at {self.evidence.detected_at:,}"
            more = sum(group.standing.shifted for group in self.groups) - 1
            return f"fired in {one_line(self.group, 40)}" + (f" and {more} more" if more else "")
        if self.history:
            size = self.whole.sensitivity
            return "warming up" if size is None else f"finds changes over {size:.2g}"
        if not self.evidence.cleared:
            return ""
        every = all(group.standing.cleared for group in self.groups)
        return "within tolerance" if every else "within tolerance as a whole"

    def fresh(self, behaviors: int, alpha: float) -> "BehaviorStatus":
        """At the start of an epoch in which that many behaviors share alpha."""
        evidence = Evidence(0, 0.0, math.log(behaviors * (2 if self.grouping else 1) / alpha))
        groups = tuple(Group(own.name, own.prompts) for own in self.groups)
        new = replace(self, evidence=evidence, whole=Standing(), groups=groups, alarm=None)
        return replace(new, acknowledged=False, heard=0, losses=0.0, lossy_rounds=0)

    def after(
        self, evidence: Evidence, lost: int | None, findings: Findings | None = None
    ) -> "BehaviorStatus":
        """With a round's evidence for the whole, for which `lost` scores were missing. A follow-up
        has None there."""
        new = replace(self, evidence=evidence)
        if lost is not None:
            count = evidence.pairs - self.evidence.pairs
            losses = faded(self.losses, self.evidence.pairs, lost / max(count, 1), count)
            lossy = self.lossy_rounds + bool(lost) if losses > self.epsilon > 0 else 0
            new = replace(new, losses=losses, lossy_rounds=lossy)
        if not findings:
            return new
        both = zip(self.groups, findings.groups, strict=True)
        groups = tuple(old._replace(standing=own) for old, own in both)
        if fired := [own for own in (findings.whole, *findings.groups) if own.shifted]:
            first = self.evidence.detected_at or evidence.detected_at or max(evidence.pairs, 1)
            evidence = replace(evidence, detected_at=first, cleared=all(f.cleared for f in fired))
        return replace(new, evidence=evidence, whole=findings.whole, groups=groups)

    def with_means(self, pairs: Sequence[Pair]) -> "BehaviorStatus":
        """With a round's pairs in its groups' means."""
        if not self.groups:
            return self
        means = {own.name: own.means for own in self.groups}
        memory = (0 if self.evidence.shifted else _LONG_RUN) if self.history else RECENT
        for pair in pairs:
            x, y = pair.scores.get(self.name, (None, None))
            x = y if self.history else x
            for name in pair.tests_of(self.name):
                if name is not None and x is not None and y is not None:
                    means[name] = means[name].after(x, y, memory)
        return replace(self, groups=tuple(g._replace(means=means[g.name]) for g in self.groups))

    def standing_of(self, group: str | None) -> Standing:
        """Of one of its tests."""
        if not self.groups:
            own = self.evidence
            marks = own.pairs, own.log_wealth, own.detected_at, own.onset, own.cleared
            return Standing(*marks)
        return next((own.standing for own in self.groups if own.name == group), self.whole)

    def is_news(self, group: int | None, standing: Standing) -> bool:
        """Whether it would raise an alert if that test fired now, with that standing.

        A behavior has one alert. Once that is acknowledged, a shift that began later gets another.
        """
        if not self.evidence.shifted:
            return True
        if not self.acknowledged:
            return False
        if group is None:
            return not self.has_fired(None) and standing.began >= self.heard
        old = self.groups[group]
        later = not old.standing.shifted and standing.began >= old.heard
        return later and (not self.whole.shifted or self._stands_apart(old, standing))

    def _stands_apart(self, group: Group, now: Standing) -> bool:
        """After a broad shift the groups fire one by one, and their onsets can look late. So this
        one must have been spared for a while after the whole's onset, and the rest must be calm."""
        before_ack = group.heard * (1 - (self.whole.onset or 0) / max(self.heard, 1))
        if before_ack + now.began - group.heard < max(_SPARED_PAIRS, now.pairs - now.began):
            return False
        rest = [own.standing for own in self.groups if own is not group]
        return median([own.suspicion for own in rest if not own.shifted] or [0]) < _CALM

    def alarmed(self, alarm: Alarm) -> "BehaviorStatus":
        since = min(own.changed_since for own in (self.alarm, alarm) if own)
        return replace(self, alarm=alarm._replace(changed_since=since), acknowledged=False)

    def silenced(self) -> "BehaviorStatus":
        if self.acknowledged or not self.evidence.shifted:
            return self
        groups = tuple(own._replace(heard=own.standing.pairs) for own in self.groups)
        return replace(self, acknowledged=True, heard=self.evidence.pairs, groups=groups)

    def focused(self) -> "BehaviorStatus":
        """With the evidence and the tolerance of the test that its alert is about."""
        if not (self.groups and self.alarm):
            return self
        own, epsilon, threshold = self.whole, self.epsilon, self.evidence.log_threshold
        if self.group is not None and self.leader and self.group_epsilon:
            own, epsilon, threshold = self.leader.standing, self.group_epsilon, self.group_threshold
        distance = self.evidence.distance_lower if self.group is None else epsilon
        marks = own.detected_at, distance, own.onset, self.evidence.cleared
        evidence = Evidence(own.pairs, own.log_wealth, threshold, *marks)
        return replace(self, epsilon=epsilon, evidence=evidence)

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "BehaviorStatus":
        nested = {
            "evidence": Evidence(**data["evidence"]),
            "whole": Standing(*data.get("whole", ())),
            "groups": tuple(map(Group.from_stored, data.get("groups", ()))),
            "alarm": data.get("alarm") and Alarm(*data["alarm"]),
        }
        return cls(**{**data, **nested})

    def to_stored(self) -> dict[str, Any]:
        return vars(self) | {"evidence": asdict(self.evidence)}

    def to_json(self) -> dict[str, Any]:
        shown = asdict(self.evidence) | {name: getattr(self, name) for name in _SHOWN}
        shown |= {"shifted": self.evidence.shifted, "suspicion": self.whole.suspicion}
        if self.history:
            shown["sensitivity"] = self.whole.sensitivity
        if self.groups:
            shown |= {"group_epsilon": self.group_epsilon, "whole": self.whole.to_json()}
        return shown | {"group": self.group, "groups": [own.to_json() for own in self.groups]}
