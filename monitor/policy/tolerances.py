"""This module turns a policy's behaviors into the settings of its statistical test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from monitor.config.policy import Behavior
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.blindness import ControlRecord, ScorerRecord
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.groups import LATER, Group
from monitor.domain.status import Epoch
from monitor.policy.fingerprint import (
    definition_key,
    grouping_key,
    history_key,
    memory_key,
    prompt_set_key,
)
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.base import Scorer
from monitor.scorers.episodes import UsedTool
from monitor.scorers.preference import Preference
from monitor.scorers.surface import Length

if TYPE_CHECKING:
    from monitor.betting.policy_test import PolicyTest

_MEASURES = {
    "latency": "s",
    "first_token": "s",
    "tokens_per_second": "tokens/s",
    "failed": "share",
    "steps": "steps",
}


@dataclass(frozen=True)
class PolicyTestFactory:
    """The factory builds an epoch's test, into which a round then loads the saved state."""

    loaded: LoadedPolicy
    keep_all: bool = False

    def build(self, epoch: Epoch) -> "PolicyTest":
        return new_test(self.loaded, self.loaded.seed(epoch), epoch.alpha, epoch.behaviors)

    def alpha(self, epoch: Epoch) -> float:
        return epoch.alpha or self.loaded.policy.alpha

    def cache_key(self, epoch: Epoch) -> tuple[object, ...] | None:
        """Return all that the test is built from, or None if it must not stay in memory. Vectors,
        groups, histories and the paper's method can be large."""
        policy = self.loaded.policy
        large = (one.vector or one.groups or one.history for one in epoch.behaviors)
        if not self.keep_all and (policy.method != "default" or any(large)):
            return None
        settings = tolerances(self.loaded, epoch.behaviors).items()
        return *settings, self.alpha(epoch), self.loaded.seed(epoch), policy.device


def new_test(
    loaded: LoadedPolicy,
    seed: int,
    alpha: float | None = None,
    behaviors: Sequence[BehaviorStatus] = (),
) -> "PolicyTest":
    from monitor.betting.policy_test import PolicyTest  # It loads torch, which is slow.

    policy, settings = loaded.policy, tolerances(loaded, behaviors)
    with loaded.document.at("device"):
        return PolicyTest(settings, alpha or policy.alpha, seed, policy.method, policy.device)


def tolerances(
    loaded: LoadedPolicy, behaviors: Sequence[BehaviorStatus] = ()
) -> dict[str, Tolerance]:
    """Return each behavior's tolerance, with the groups and the history that an epoch's `behaviors`
    have. Without those, the epoch is a new one."""
    statuses = {status.name: status for status in behaviors or fresh_behaviors(loaded)}
    return {
        spec.name: replace(
            _tolerance(spec, scorer),
            groups=len(status.groups),
            history=status.history,
            group_names=tuple(group.name for group in status.groups),
            memory=None if scorer.learns() else status.memory,
            later=bool(status.later),
            renewed=loaded.policy.mode == "canary",
        )
        for spec in loaded.policy.behaviors
        for scorer, status in [(loaded.scorers[spec.name], statuses[spec.name])]
    }


def _tolerance(spec: Behavior, scorer: Scorer) -> Tolerance:
    return replace(
        spec.tolerance,
        jitter=scorer.slack(),
        means=scorer.of_attempts or bool(spec.range),
        yes_no=scorer.yes_no() and not spec.range,
        vectors=scorer.vector,
        members=scorer.members,
    )


def fresh_behaviors(loaded: LoadedPolicy) -> list[BehaviorStatus]:
    """Return the status of each behavior at the start of an epoch."""
    specs, alpha = loaded.policy.behaviors, loaded.policy.alpha
    return [_status(loaded, spec).fresh(len(specs), alpha) for spec in specs]


def _status(loaded: LoadedPolicy, spec: Behavior) -> BehaviorStatus:
    policy, scorer = loaded.policy, loaded.scorers[spec.name]
    history, members = history_key(loaded, spec), loaded.groups.get(spec.name, {})
    tolerance = replace(_tolerance(spec, scorer), history=history)
    needed = [scorer.tool, scorer.before] if isinstance(scorer, UsedTool) and scorer.before else []
    measure = scorer.unit if isinstance(scorer, Length) else _MEASURES.get(spec.scorer, "")
    return BehaviorStatus(
        spec.name,
        spec.scorer,
        tolerance.epsilon,
        spec.direction,
        Evidence(0, 0.0, 0.0),
        vector=scorer.vector,
        unit="rounds" if scorer.per_round else "replies" if history else "pairs",
        severity=spec.severity,
        clearable=tolerance.clearable and policy.method == "default",
        groups=tuple(Group(name, len(places)) for name, places in members.items()),
        group_epsilon=tolerance.group_epsilon or None,
        group_metrics=spec.group_metrics,
        grouping=grouping_key(loaded, spec),
        history=history,
        memory=memory_key(loaded, spec),
        later=Group(LATER, 0) if policy.mode else None,
        sight=ScorerRecord(controls=ControlRecord() if isinstance(scorer, Preference) else None),
        definition=definition_key(loaded, spec),
        prompt_set=prompt_set_key(loaded, spec),
        measure=measure,
        width=spec.width if spec.range else None,
        tools={} if scorer.members or needed else None,
        needed_tools=tuple(needed),
    )
