"""This module estimates what a policy can catch, before it runs.

Each observation adds to a test's log wealth about the Kullback-Leibler divergence between the
shifted rates and the nearest rates within its tolerance. The test must gain its log threshold
plus `_RESERVE`, since after a quiet time most of its capital is held in reserve, and not bet.
`benchmarks/power.py` checks these estimates against real tests.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from monitor.config.endpoint import PastSpec
from monitor.config.policy import Behavior
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Tolerance
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources import source_of
from monitor.scorers.base import Scorer

SIZES = ("small", "medium", "large")
BUDGET_DAYS = 30
"""A shift that a budget makes last longer than this is taken to be out of its reach."""
HISTORY_DAYS = 7
"""A history is assumed to be this old when a shift begins, unless the shift needs an older one."""
_RESERVE = 6.0
_MOST_GAIN, _MOST_RARE_GAIN = 0.4, 1.6
"""No bet gains more in one observation, unless it is against a history of rare events."""
_MEMORY_COST = 3.0
"""A memory needs this many times the replies of a history, for a bound that is as tight."""
_GAINS_BEFORE_FOLLOW_UP = (3.0, 1.7)
"""Follow-ups begin after these gains in log wealth: for the overall test, and for a group."""
Limit = Literal["lag", "baseline", "budget"]


@dataclass(frozen=True)
class Reach:
    """A `Reach` is the median cost of finding one shift, from its onset.

    Attributes:
        size: One of `SIZES`.
        shift: The distance over all of the behavior's prompts, or if `in_group`, within one group
            of median size.
        usual: For a yes/no score, the share of bad scores that is assumed before the shift.
        history_days: For a test against a history, the age that is assumed for it at the onset.
        beyond: The limit that keeps the shift from being found, if there is one.
        warm_up_hours: The part of `hours` that passes before the test can begin.
    """

    size: str
    shift: float
    in_group: bool
    usual: float | None
    calls: int | None
    hours: float | None
    history_days: int | None = None
    beyond: Limit | None = None
    warm_up_hours: float = 0.0


def divergence(now: float, before: float, epsilon: float, *, paired: bool) -> float:
    """Return one observation's divergence from the nearest two rates of which the second is at most
    epsilon higher. Unless observations are `paired`, the first rate is known."""

    def kl(p: float, q: float) -> float:
        return sum(x * math.log(x / y) for x, y in ((p, q), (1 - p, 1 - q)) if x > 0)

    if now <= before + epsilon:
        return 0.0
    if not paired:
        return kl(now, before + epsilon)
    between = (before + (now - epsilon - before) * step / 64 for step in range(1, 64))
    return min(kl(before, rate) + kl(now, rate + epsilon) for rate in between)


def detectable(pairs: int, epsilon: float, alpha: float, lost: float = 0.0) -> float | None:
    """Return the least shift that this many pairs find four times in five, or None if there is
    none. The score is yes/no with rates about one half, where a shift is hardest to see. The share
    of pairs that is `lost` can hide a shift of that size."""
    gain = (math.log(1 / alpha) + _RESERVE) / max(pairs, 1)
    margins = (digits / 10**zeros for zeros in (5, 4, 3, 2) for digits in range(10, 100))
    for shift in (round(epsilon + lost + margin, 5) for margin in margins):
        if shift >= 1 or gain > _MOST_GAIN / (1 + epsilon):
            break
        if divergence((1 + shift) / 2, (1 - shift) / 2, epsilon + lost, paired=True) >= gain:
            return shift
    return None


def reaches(
    loaded: LoadedPolicy, behavior: Behavior, banked: int | None, *, warm: bool = False
) -> Iterator[Reach]:
    """Yield the cost of each size of shift. `banked` is what is left of a baseline, if known. The
    times count the behavior's warm-up, unless it is `warm` already."""
    hours = 0.0 if warm else float(f"{_warm_up_hours(loaded, behavior):.2g}")
    for reach in _reaches(loaded, behavior, banked):
        total = reach.hours and float(f"{reach.hours + hours:.3g}")
        yield replace(reach, hours=total, warm_up_hours=hours)


def reach_now(loaded: LoadedPolicy, status: BehaviorStatus, shift: float) -> Reach | None:
    """Return the cost of a shift for a running test. It has `history_days` only if the history must
    grow first. Return None if the shift is within the tolerance."""
    behavior = next(one for one in loaded.policy.behaviors if one.name == status.name)
    prompts = sum(map(loaded.scorers[status.name].applies_to, loaded.prompts))
    slack = (status.whole.sensitivity or 1.0) - behavior.epsilon
    known = slack if slack <= (shift - behavior.epsilon) / 2 else None
    test = _Test(loaded, behavior, behavior.epsilon, prompts, len(loaded.scorers), False, known)
    return test.reach("", shift, None) if shift > behavior.epsilon else None


def _warm_up_hours(loaded: LoadedPolicy, behavior: Behavior) -> float:
    """Return the time until the past is a lag old, and until the prompts are learned. Under random
    draws, the last prompt needs some standard deviations more than the mean."""
    scorer, reference = loaded.scorers[behavior.name], loaded.policy.reference
    margin = 0.7 if not loaded.policy.paired else math.sqrt(2 * math.log(len(loaded.requests)))
    draws = (scorer.learns() + margin * math.sqrt(scorer.learns())) * len(loaded.requests)
    lag = reference.lag / 3600 if isinstance(reference, PastSpec) else 0.0
    return lag + 24 * draws / max(source_of(loaded).daily_pairs(), 1)


def _reaches(loaded: LoadedPolicy, behavior: Behavior, banked: int | None) -> Iterator[Reach]:
    scorer = loaded.scorers[behavior.name]
    prompts = sum(map(scorer.applies_to, loaded.prompts))
    tests = len(loaded.scorers) * (2 if behavior.by else 1)
    tolerance = behavior.tolerance
    for size, shift in zip(SIZES, _shifts(scorer, tolerance), strict=True):
        test = _Test(loaded, behavior, tolerance.epsilon, prompts, tests, False)
        yield test.reach(size, shift, banked)
    if tolerance.group_epsilon and (groups := loaded.groups.get(behavior.name)):
        usual = median(map(len, groups.values()))
        test = _Test(loaded, behavior, tolerance.group_epsilon, usual, tests * len(groups), True)
        for size, part in zip(SIZES, (0.15, 0.3, 0.7), strict=True):
            yield test.reach(size, test.epsilon + part * (1 - test.epsilon), banked)


def _shifts(scorer: Scorer, tolerance: Tolerance) -> list[float]:
    """Return a small, a medium and a large shift. For a rate they grow with its tolerance, since
    that says how rare its bad scores are."""
    margins, epsilon = [0.1, 0.2, 0.4], tolerance.epsilon
    if scorer.yes_no() or scorer.of_attempts or tolerance.range:
        steps = zip((1, 4, 14), (0.05, 0.15, 0.4), strict=True)
        margins = [min(times * (epsilon or 1), most) for times, most in steps]
    return [epsilon + min(margin, margin * 2 * (1 - epsilon)) for margin in margins]


@dataclass(frozen=True)
class _Test:
    """A `_Test` is a behavior's overall test or a group's. It is one of `sharing` that share
    alpha. `slack` is how far its history's bound lies above the true rate, if that is known."""

    loaded: LoadedPolicy
    behavior: Behavior
    epsilon: float
    prompts: float
    sharing: int
    in_group: bool
    slack: float | None = None

    def reach(self, size: str, shift: float, banked: int | None) -> Reach:
        policy, source = self.loaded.policy, source_of(self.loaded)
        scorer, shift = self.loaded.scorers[self.behavior.name], round(shift, 4)
        usual, daily = self._usual(scorer, shift), source.daily_pairs()
        named = (
            size,
            round(shift * self.behavior.width, 8),
            self.in_group,
            usual if scorer.yes_no() else None,
        )
        if daily < 1:
            return Reach(*named, None, None, beyond="budget")
        share = self.prompts / len(self.loaded.prompts)
        if scorer.per_round:
            share = (1 - (1 - share) ** policy.schedule.pairs) / policy.schedule.pairs
        days, slack = None, self.slack or 0.0
        if not policy.paired and self.slack is None:
            threshold = math.log(4 * self.sharing / policy.alpha) * (
                _MEMORY_COST if scorer.vector else 1
            )
            days, slack = _history(usual, daily * share, threshold, (shift - self.epsilon) / 2)
        gain = self._gain(scorer, usual, shift, slack)
        needed = (math.log(self.sharing / policy.alpha) + _RESERVE) / gain
        scheduled, extra = self._split(scorer, needed, gain, share)
        # The round in which a test fires is paid for whole.
        whole_round = min(policy.schedule.pairs, daily)
        pairs, took = max(scheduled + whole_round / 2, whole_round) + extra, scheduled / daily
        beyond: Limit | None = source.limit(pairs, banked)
        if not beyond and daily < source.scheduled_pairs() and took > BUDGET_DAYS:
            beyond = "budget"
        calls = int(float(f"{pairs * source.paid_calls:.2g}"))
        hours = max(24 * took, 12 / policy.schedule.rounds_per_day())
        return Reach(*named, calls, float(f"{hours:.2g}"), days, beyond)

    def _usual(self, scorer: Scorer, shift: float) -> float:
        """Return the assumed rate of bad scores before the shift. A fault such as `refusal` has
        half of epsilon, up to 2%, and any other yes/no score 10%. A score that is not yes/no is
        taken to shift about its median, where that is hardest to see."""
        if scorer.of_attempts or (scorer.yes_no() and scorer.flags_faults):
            return min(self.behavior.tolerance.epsilon / 2, 0.02, (1 - shift) / 2)
        return min(0.1 if scorer.yes_no() or self.behavior.range else 1, (1 - shift) / 2)

    def _gain(self, scorer: Scorer, usual: float, shift: float, slack: float) -> float:
        paired, margin = self.loaded.policy.paired, shift - self.epsilon - slack
        if scorer.of_attempts:  # A round's mean varies little, so the largest stake wins.
            level = usual + slack + self.epsilon
            return math.log1p(
                margin * (1 / (1 + self.epsilon) if paired else 13 / (1 + 13 * level))
            )
        gain = divergence(usual + shift, usual, self.epsilon + slack, paired=paired)
        learning = 1.0 if scorer.yes_no() or scorer.members else 2.0 if scorer.vector else 0.9
        return (
            min(gain, _MOST_RARE_GAIN if scorer.learns() and not paired else _MOST_GAIN) / learning
        )

    def _split(
        self, scorer: Scorer, needed: float, gain: float, share: float
    ) -> tuple[float, float]:
        """Return the pairs of scheduled rounds and of follow-ups for `needed` observations."""
        source = source_of(self.loaded)
        if scorer.per_round or not (spare := source.daily_follow_ups()):
            return needed / share, 0.0
        alone = min(_GAINS_BEFORE_FOLLOW_UP[self.in_group] / gain, needed)
        aimed = share if source.bank else 1.0
        days = (needed - alone) / (source.daily_pairs() * share + spare * aimed)
        return alone / share + days * source.daily_pairs(), days * spare


def _history(rate: float, daily: float, threshold: float, most: float) -> tuple[int, float]:
    """Return the age in days at which a history's upper bound lies at most `most` above the true
    rate, and how far above it then lies. `threshold` is the log wealth that lowers the bound."""
    days = HISTORY_DAYS
    while True:
        term = threshold / daily / days
        if (slack := math.sqrt(2 * rate * (1 - rate) * term) + term) <= most:
            return days, slack
        days *= 2


_FIXES = {
    "lag": "needs more pairs than one lag holds, after which the changed model is its own "
    "reference; {history}lengthen the lag, or send more prompts",
    "baseline": "needs more replies than are left of the baseline; add some with `record`",
    "budget": f"is not found in {BUDGET_DAYS} days of this budget; raise `budget`",
}


def warnings(loaded: LoadedPolicy, reaches: Mapping[str, Sequence[Reach]]) -> Iterator[str]:
    """Yield a warning for each behavior's largest shift that is out of reach."""
    for index, behavior in enumerate(loaded.policy.behaviors):
        missed = [reach for reach in reaches[behavior.name] if reach.beyond]
        if worst := max(missed, key=lambda reach: (not reach.in_group, reach.shift), default=None):
            place = loaded.document.locate(("behaviors", index))
            what = f"a {worst.size} shift of {behavior.name}{' in one group' * worst.in_group}"
            fits = not loaded.scorers[behavior.name].pairwise and behavior.epsilon > 0
            fix = _FIXES[worst.beyond or ""].format(
                history="use `reference: {api: history}`, " * fits
            )
            yield f"{place}: {what} ({worst.shift:g}) {fix}"
