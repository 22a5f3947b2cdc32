"""What a round says about the watching itself: whether to probe, and whether a pass can stand."""

import math
from dataclasses import replace

from monitor.domain.messages import is_turned_down
from monitor.domain.numbers import mean
from monitor.domain.status import RECENT_PAIRS, Fault, PolicyStatus, Vitals, faded, weight_of
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import follow_ups
from monitor.store.conclusion import Conclusion, RoundHealth

OUTAGE_PAIRS = 4
"""An outage is no data, and not a rate. It counts as this many pairs at most, so that rounds that
are too small to tell the two apart still add up."""


def after_round(
    status: PolicyStatus, result: Conclusion, loaded: LoadedPolicy, overdue_at: float | None
) -> PolicyStatus:
    """`status` has the round committed."""
    health, drawn = result.health, int(result.counts.get("pairs_drawn", 0))
    vitals, ratio = _for_follow_ups(status.vitals, health, drawn), status.drop_ratio
    if result.bets.pairs and not health.empty:
        vitals = replace(vitals, tested_at=result.finished_at)
    if health.follow_up:
        return replace(status, vitals=vitals)
    vitals = replace(vitals, overdue_at=overdue_at)
    if health.empty is False:
        vitals = replace(vitals, fault=None, wasted_rounds=0)
    elif health.empty or health.probe:
        wasted = vitals.wasted_rounds + bool(health.fault and not health.probe)
        vitals = replace(vitals, fault=health.fault, wasted_rounds=wasted)
        drawn = min(drawn, OUTAGE_PAIRS) if health.empty and status.empty_rounds == 1 else 0
    ratio += weight_of(drawn) * ((1.0 if health.empty else health.missing) - ratio)
    x, y = (mean(is_turned_down(p.outcomes[side]) for p in result.bets.pairs) for side in range(2))
    vitals = replace(
        vitals,
        turned_down=vitals.turned_down + weight_of(drawn) * (y - x - vitals.turned_down),
        unfunded_rounds=vitals.unfunded_rounds + 1 if health.idle == "budget_spent" else 0,
        counted=None if vitals.counted is None else vitals.counted + drawn,
    )
    if health.first_losses and loaded.policy.paired:
        both = zip(vitals.first_losses, health.first_losses, strict=True)
        shares = tuple(faded(old, vitals.attempts, new, drawn) for old, new in both)
        vitals = replace(vitals, first_losses=shares, attempts=vitals.attempts + drawn)
    status = replace(status, vitals=vitals, drop_ratio=ratio)
    return replace(status, vitals=replace(vitals, doubt=_doubt(status, loaded)))


def _for_follow_ups(vitals: Vitals, health: RoundHealth, drawn: int) -> Vitals:
    unguarded = vitals.unguarded if health.unguarded is None else health.unguarded
    vitals = replace(vitals, unguarded=unguarded, may_follow=health.empty is False)
    if health.follow_up:
        return replace(vitals, followed=vitals.followed + health.follow_up)
    return replace(vitals, followed=0, credit=follow_ups.credit_after(vitals, drawn))


def after_lapse(
    status: PolicyStatus, loaded: LoadedPolicy, rounds: int, cause: str
) -> PolicyStatus:
    """With rounds that came due and could not be committed."""
    wasted = status.vitals.wasted_rounds + 1
    vitals = replace(status.vitals, fault=Fault(tuple(loaded.live)), wasted_rounds=wasted)
    empty = status.empty_rounds + rounds
    return replace(status, vitals=vitals, empty_rounds=empty, last_error=cause)


def _doubt(status: PolicyStatus, loaded: LoadedPolicy) -> str | None:
    """An alert waits until trouble has lasted. A pass is held back at once."""
    vitals = status.vitals
    weight, limit = weight_of(vitals.counted or math.inf), loaded.policy.health.drop_rate
    if (share := status.lacking) > limit:
        return f"{share:.0%} of recent pairs lack a reply or a score"
    # These are scored as replies, but the policy may have no scorer that sees them.
    if (share := vitals.turned_down / weight) > limit:
        return f"the candidate alone turns down {share:.0%} of prompts, by a filter or for length"
    x, y = vitals.first_losses
    # Two standard errors, or chance alone would often hold a pass back.
    margin = 2 * math.sqrt((x + y) / min(max(vitals.attempts, 1), 2 * RECENT_PAIRS))
    for behavior in status.epoch.behaviors:
        if behavior.losses > behavior.epsilon > 0:
            return f"losses of {behavior.losses:.1%} exceed the epsilon of {behavior.name}"
        gap = {"up": y - x, "down": x - y, "any": abs(y - x)}[behavior.direction]
        if loaded.scorers[behavior.name].of_attempts and gap > behavior.epsilon + margin:
            return f"{y:.0%} of the candidate's first attempts fail, and {x:.0%} of the reference's"
    return None
