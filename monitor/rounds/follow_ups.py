"""When to run an extra round, for which test, and how large.

All of this goes by committed pairs alone, and only chooses what is drawn next. So no setting here
can affect the guarantee: they trade calls for time.
"""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from monitor.domain.groups import label
from monitor.domain.status import BehaviorStatus, PolicyStatus, Vitals
from monitor.policy.loaded import LoadedPolicy

SHARE = 0.015
"""Each scheduled pair earns this much credit, and each follow-up pair costs 1. The more credit
there is, the less suspicion a follow-up needs. So a quiet policy spends about this share."""
_CREDITS = (-512.0, -64.0, 0.0, 40.0)
_WHOLE_BARS = (6.0, 3.5, 3.0, 2.0)
_GROUP_BARS = (6.0, 3.5, 3.0, 1.0)
_SMALLEST, _LARGEST = 8, 32


class Suspect(NamedTuple):
    """`excess` is how far the test's suspicion is above the bar for a follow-up."""

    excess: float
    behavior: str
    group: str | None

    @property
    def test(self) -> str:
        return label(self.behavior, self.group)


def suspects(loaded: LoadedPolicy, status: PolicyStatus, *, eager: bool) -> list[Suspect]:
    """The most suspicious first. With `eager`, as in a gate, there is no credit to save."""
    credit = _CREDITS[-1] if eager else status.vitals.credit
    return sorted(_above(loaded, status, *bars(credit)), key=lambda own: -own.excess)


def bars(credit: float) -> tuple[float, float]:
    """The suspicion beyond which a follow-up runs, for a whole and for a group."""
    whole, group = (float(np.interp(credit, _CREDITS, own)) for own in (_WHOLE_BARS, _GROUP_BARS))
    return whole, group


def _above(
    loaded: LoadedPolicy, status: PolicyStatus, whole_bar: float, group_bar: float
) -> Iterator[Suspect]:
    for behavior in status.epoch.behaviors:
        if loaded.scorers[behavior.name].per_round:
            continue
        firing = {i.number for i in status.incidents if not i.acknowledged_at}
        quiet = {test.group for test in behavior.open if test.incident in firing or test.untestable}
        broad = _is_broad(behavior)
        for group, standing in behavior.standings.items():
            suspicion = standing.rising if standing.shifted else standing.suspicion
            excess = suspicion - (whole_bar if group is None else group_bar)
            covered = broad and group is not None and not standing.shifted
            if excess > 0 and group not in quiet and not covered:
                yield Suspect(excess, behavior.name, group)


def _is_broad(behavior: BehaviorStatus) -> bool:
    """Return whether most groups are on their way to firing for a shift that is already known."""
    watching = [group.standing for group in behavior.groups if not group.standing.shifted]
    known = behavior.whole.shifted and not behavior.whole.calm
    return known and len(watching) > 1 and median(s.suspicion for s in watching) >= _GROUP_BARS[-1]


def size(limit: int, vitals: Vitals) -> int:
    """Short at first, since most suspicions fade at once. 0 if none may run now."""
    if not vitals.may_follow or vitals.fault or vitals.unguarded:
        return 0
    left = limit - vitals.followed
    return max(min(max(vitals.followed // 2, _SMALLEST), _LARGEST, left), 0)


def credit_after(vitals: Vitals, pairs: int) -> float:
    """After a scheduled round. Between two of those the bars stay where they are."""
    return min(max(vitals.credit + SHARE * pairs - vitals.followed, _CREDITS[0]), _CREDITS[-1])
