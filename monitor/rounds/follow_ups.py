"""A follow-up is an extra round for a test whose recent replies look worse than usual. This module
decides when one runs, for which test, and how large it is.

A test's *suspicion* is the log of what its best recent run of bets has won. The decision goes by
committed pairs alone, and only chooses what is drawn next. So no constant here can affect the
guarantee: they trade calls for time.
"""

from collections.abc import Mapping
from statistics import median

import numpy as np

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import label
from monitor.domain.status import PolicyStatus, Vitals
from monitor.scorers.base import Scorer

SHARE = 0.015
"""Each scheduled pair earns this much credit, and each follow-up pair costs 1. The more credit
there is, the less suspicion a follow-up needs. So a quiet policy spends about this share."""
_CREDITS = (-512.0, -64.0, 0.0, 40.0)
# These are the suspicions that a follow-up needs at each of those credits.
_OVERALL_BARS = (6.0, 3.5, 3.0, 2.0)
_GROUP_BARS = (6.0, 3.5, 3.0, 1.0)
_MIN_PAIRS, _MAX_PAIRS = 8, 32


def bars(credit: float) -> tuple[float, float]:
    """Return the suspicion beyond which a follow-up runs, for an overall test and for a group."""
    overall = float(np.interp(credit, _CREDITS, _OVERALL_BARS))
    return overall, float(np.interp(credit, _CREDITS, _GROUP_BARS))


def most_suspicious(
    scorers: Mapping[str, Scorer], status: PolicyStatus, *, eager: bool
) -> str | None:
    """Return the label of the test whose suspicion is furthest above its bar, if any is above. An
    `eager` caller, such as a gate, has no later rounds to save credit for."""
    overall_bar, group_bar = bars(_CREDITS[-1] if eager else status.vitals.credit)
    firing = {incident.number for incident in status.incidents if not incident.acknowledged_at}
    excesses = {}
    for behavior in status.epoch.behaviors:
        if scorers[behavior.name].per_round:
            continue
        exempt = {
            test.group for test in behavior.open if test.incident in firing or test.untestable
        }
        broad = _is_broad(behavior)
        for group, standing in behavior.standings.items():
            suspicion = standing.rising if standing.shifted else standing.suspicion
            excess = suspicion - (overall_bar if group is None else group_bar)
            covered = broad and group is not None and not standing.shifted
            if excess > 0 and group not in exempt and not covered:
                excesses[label(behavior.name, group)] = excess
    return max(excesses, key=excesses.__getitem__, default=None)


def _is_broad(behavior: BehaviorStatus) -> bool:
    """Return whether most groups are on their way to firing for a shift that is already known."""
    watching = [group.standing.suspicion for group in behavior.groups if not group.standing.shifted]
    known = behavior.whole.shifted and not behavior.whole.calm
    return known and len(watching) > 1 and median(watching) >= _GROUP_BARS[-1]


def size(limit: int, vitals: Vitals) -> int:
    """Return the pairs of the next follow-up, or 0 if none may run now. The first follow-ups are
    short, since most suspicions fade at once."""
    if not vitals.may_follow or vitals.fault or vitals.unguarded:
        return 0
    left = limit - vitals.followed
    return max(min(max(vitals.followed // 2, _MIN_PAIRS), _MAX_PAIRS, left), 0)


def credit_after(vitals: Vitals, pairs: int) -> float:
    """Return the credit after a scheduled round. Between two such rounds it stays the same."""
    return min(max(vitals.credit + SHARE * pairs - vitals.followed, _CREDITS[0]), _CREDITS[-1])
