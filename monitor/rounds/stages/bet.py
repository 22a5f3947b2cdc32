"""A policy's test, and a round's fifth stage: betting on its scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from monitor.config.policy import Behavior
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.groups import LATER, Group, OpenTest
from monitor.domain.messages import Pair
from monitor.domain.sight import FAILING, Controls, Sight
from monitor.domain.status import BehaviorStatus, Epoch
from monitor.domain.threads import in_turn, within
from monitor.policy.fingerprint import definition_key, grouping_key, history_key, prompt_set_key
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import cached_tests
from monitor.rounds.health import faults
from monitor.rounds.records import BetInput, Plan, Scored
from monitor.rounds.scoring import with_scores
from monitor.scorers.preference import Preference
from monitor.scorers.surface import Length
from monitor.store.conclusion import RoundBets

if TYPE_CHECKING:
    from monitor.betting.policy_test import Feeds, PolicyTest

_MEASURES = {"latency": "s", "first_token": "s", "tokens_per_second": "tokens/s", "failed": "share"}


def tolerances(
    loaded: LoadedPolicy, behaviors: Sequence[BehaviorStatus] = ()
) -> dict[str, Tolerance]:
    """With the groups and histories of an epoch's `behaviors`, or else those of a new epoch."""
    both = zip(loaded.policy.behaviors, _in_order(loaded, behaviors), strict=True)
    return {
        spec.name: replace(
            spec.tolerance,
            jitter=scorer.slack(),
            means=scorer.of_attempts,
            yes_no=scorer.yes_no(),
            groups=len(status.groups),
            group_epsilon=spec.group_epsilon or 0.0,
            history=status.history,
            group_names=tuple(group.name for group in status.groups),
            later=bool(status.later),
            renewed=loaded.policy.mode == "canary",
        )
        for spec, status in both
        for scorer in [loaded.scorers[spec.name]]
    }


def _in_order(loaded: LoadedPolicy, behaviors: Sequence[BehaviorStatus]) -> list[BehaviorStatus]:
    """An epoch outlasts a new order of the policy's behaviors."""
    known = {own.name: own for own in behaviors or fresh_behaviors(loaded)}
    return [known[spec.name] for spec in loaded.policy.behaviors]


def fresh_behaviors(loaded: LoadedPolicy) -> list[BehaviorStatus]:
    policy = loaded.policy
    return [_status(loaded, b).fresh(len(policy.behaviors), policy.alpha) for b in policy.behaviors]


def _status(loaded: LoadedPolicy, spec: Behavior) -> BehaviorStatus:
    policy, scorer = loaded.policy, loaded.scorers[spec.name]
    history, members = history_key(loaded, spec), loaded.groups.get(spec.name, {})
    clearable = replace(spec.tolerance, means=scorer.of_attempts, history=history).clearable
    return BehaviorStatus(
        spec.name,
        spec.scorer,
        spec.epsilon,
        spec.direction,
        Evidence(0, 0.0, 0.0),
        vector=scorer.vector,
        unit="rounds" if scorer.per_round else "replies" if history else "pairs",
        severity=spec.severity,
        clearable=clearable and not scorer.vector and policy.method == "default",
        groups=tuple(Group(name, len(places)) for name, places in members.items()),
        group_epsilon=spec.group_epsilon,
        group_metrics=spec.group_metrics,
        grouping=grouping_key(loaded, spec),
        history=history,
        later=Group(LATER, 0) if policy.mode else None,
        sight=Sight(controls=Controls() if isinstance(scorer, Preference) else None),
        definition=definition_key(loaded, spec),
        prompt_set=prompt_set_key(loaded, spec),
        measure=scorer.unit if isinstance(scorer, Length) else _MEASURES.get(spec.scorer, ""),
    )


def new_test(
    loaded: LoadedPolicy,
    seed: int,
    alpha: float | None = None,
    behaviors: Sequence[BehaviorStatus] = (),
) -> "PolicyTest":
    from monitor.betting.policy_test import PolicyTest

    policy, given = loaded.policy, tolerances(loaded, behaviors)
    with loaded.document.at("device"):
        return PolicyTest(given, alpha or policy.alpha, seed, policy.method, policy.device)


async def bet(loaded: LoadedPolicy, plan: Plan, graded: Scored) -> RoundBets:
    """Each batch starts from the plan's state, so a trial leaves no trace."""

    async def place(batch: BetInput) -> RoundBets:
        work = in_turn(partial(_update, loaded, plan, batch), interrupt=True)
        return await within(loaded.policy.schedule.deadline, "betting", work)

    try:
        if graded.trial:
            await place(graded.trial)
        if not graded.batch:
            return RoundBets()
        alpha = plan.status.epoch.alpha or loaded.policy.alpha
        return replace(await place(graded.batch), looks=graded.looks, alpha=alpha)
    except Exception as error:
        return RoundBets(setback=faults.of_crash(loaded, error, "betting"))


def _update(loaded: LoadedPolicy, plan: Plan, batch: BetInput) -> RoundBets:
    epoch, sides = plan.status.epoch, 2 if loaded.policy.paired else 1
    settings = _warm_settings(loaded, epoch)
    if not (test := cached_tests.take(loaded.name, settings, plan.state)):
        test = new_test(loaded, loaded.seed(epoch), epoch.alpha, epoch.behaviors)
        test.load(plan.state, plan.histories)
    shown, lost, findings, period = {}, {}, {}, plan.cut.period if plan.cut else 0
    for behavior in epoch.behaviors:
        if (scores := batch.scored.scores.get(name := behavior.name)) is None:
            continue
        feeds = _feeds(behavior, [batch.pairs[row] for row in batch.scored.rows[name]])
        findings[name], trace = test.feed(name, scores, feeds, _open_tests(behavior), period)
        # A vector is too large to keep and to read. The value that the bet gave it is neither.
        shown[name] = scores if scores.ndim == 2 else trace.values
        lost[name] = int(np.isnan(shown[name][feeds.whole, -sides:]).sum())
    pairs = with_scores(batch.pairs, batch.scored.rows, shown)
    histories = test.save_histories(name for name, own in shown.items() if len(own))
    counted = None if plan.follow_up else lost
    evidence, state = test.evidence, test.save()
    if settings:
        cached_tests.keep(loaded.name, settings, state, test)
    return RoundBets(pairs, evidence, state, counted, None, findings, histories)


def _warm_settings(loaded: LoadedPolicy, epoch: Epoch) -> tuple[object, ...] | None:
    """All that the epoch's test is built from, or None if it is not to stay in memory. Vectors,
    groups and the paper's method can be large, and a history is no part of the saved state."""
    policy = loaded.policy
    if policy.method != "default" or any(
        b.vector or b.groups or b.history for b in epoch.behaviors
    ):
        return None
    given = tolerances(loaded, epoch.behaviors)
    return *given.items(), epoch.alpha or policy.alpha, loaded.seed(epoch), policy.device


def _open_tests(behavior: BehaviorStatus) -> dict[int, OpenTest]:
    """Return its open tests by their numbers, but for those of groups that have been removed."""
    numbers = {name: number for number, name in enumerate(behavior.standings)}
    tests = (test for test in behavior.open if test.group in numbers)
    if (
        behavior.sight.failing or behavior.sight.in_doubt
    ):  # a blind judge would let any shift recover
        tests = (test._replace(untestable=FAILING) for test in list(tests))
    return {numbers[test.group]: test for test in tests}


def _feeds(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> "Feeds":
    from monitor.betting.policy_test import Feeds

    places = {None: -1} | {group.name: index for index, group in enumerate(behavior.parts)}
    fed = [(row, places[own]) for row, p in enumerate(pairs) for own in p.tests_of(behavior.name)]
    rows, tests = np.array(fed, int).reshape(-1, 2).T
    return Feeds(rows[tests < 0], rows[tests >= 0], tests[tests >= 0])
