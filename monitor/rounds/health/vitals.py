"""A policy's vitals sum up how well its recent rounds went. They decide whether the next round is a
trial, whether a follow-up may run, and whether a pass is withheld."""

import math
from dataclasses import replace

from monitor.config.policy import Health
from monitor.domain.behavior import RECENT_PAIRS, updated_mean, weight_of
from monitor.domain.messages import is_turned_down
from monitor.domain.numbers import mean
from monitor.domain.status import PolicyStatus, Vitals
from monitor.domain.versions import ModelNames
from monitor.rounds import follow_ups
from monitor.rounds.sources.base import Source
from monitor.store.conclusion import Conclusion, RoundHealth

OUTAGE_PAIRS = 4
"""An outage is reported as no data, and not as a rate of drops. It counts as at most this many
pairs, so that rounds that are too small to tell the two apart still add up."""


def after_round(
    status: PolicyStatus,
    conclusion: Conclusion,
    source: Source,
    limits: Health,
    overdue_at: float | None,
) -> PolicyStatus:
    """Return the status with new vitals. `status` already has the round's pairs and totals."""
    health, drawn = conclusion.health, int(conclusion.counts.get("pairs_drawn", 0))
    vitals, ratio = _for_follow_ups(status.vitals, health, drawn), status.drop_ratio
    if conclusion.bets.pairs and not health.empty:
        vitals = replace(vitals, tested_at=conclusion.finished_at)
    if health.follow_up:
        return replace(status, vitals=vitals)
    models = {
        side: vitals.models.get(side, ModelNames()).after(names)
        for side, names in health.models.items()
        if names
    }
    vitals = replace(vitals, overdue_at=overdue_at, models={**vitals.models, **models})
    if health.empty is False:
        vitals = replace(vitals, fault=None, wasted_rounds=0)
    elif health.empty or health.trial:
        wasted = vitals.wasted_rounds + bool(health.fault and not health.trial)
        vitals = replace(vitals, fault=health.fault, wasted_rounds=wasted)
        drawn = min(drawn, OUTAGE_PAIRS) if health.empty and status.empty_rounds == 1 else 0
    ratio += weight_of(drawn) * ((1.0 if health.empty else health.missing) - ratio)
    x = mean(is_turned_down(pair.reference) for pair in conclusion.bets.pairs)
    y = mean(is_turned_down(pair.candidate) for pair in conclusion.bets.pairs)
    vitals = replace(
        vitals,
        turned_down=vitals.turned_down + weight_of(drawn) * (y - x - vitals.turned_down),
        unfunded_rounds=vitals.unfunded_rounds + 1 if health.idle == "budget_spent" else 0,
        counted=None if vitals.counted is None else vitals.counted + drawn,
    )
    if health.first_losses and source.paired:
        both = zip(vitals.first_losses, health.first_losses, strict=True)
        shares = tuple(updated_mean(old, vitals.attempts, new, drawn) for old, new in both)
        vitals = replace(vitals, first_losses=shares, attempts=vitals.attempts + drawn)
    status = replace(status, vitals=vitals, drop_ratio=ratio)
    return replace(status, vitals=replace(vitals, doubt=_why_no_pass(status, source, limits)))


def _for_follow_ups(vitals: Vitals, health: RoundHealth, drawn: int) -> Vitals:
    unguarded = vitals.unguarded if health.unguarded is None else health.unguarded
    vitals = replace(vitals, unguarded=unguarded, may_follow=health.empty is False)
    if health.follow_up:
        return replace(vitals, followed=vitals.followed + health.follow_up)
    return replace(vitals, followed=0, credit=follow_ups.credit_after(vitals, drawn))


def _why_no_pass(status: PolicyStatus, source: Source, limits: Health) -> str | None:
    """Return what withholds a pass. Unlike an alert, this does not wait for trouble to last."""
    vitals = status.vitals
    weight, limit = weight_of(vitals.counted or math.inf), limits.drop_rate
    if (share := status.lacking) > limit:
        return status.incomplete(share)
    # Filtered and overlong prompts are scored as replies, but no scorer may notice them.
    if (share := vitals.turned_down / weight) > limit:
        return f"the candidate alone turns down {share:.0%} of prompts, by a filter or for length"
    x, y = vitals.first_losses
    # The margin is two standard errors, or chance alone would often withhold a pass.
    margin = 2 * math.sqrt((x + y) / min(max(vitals.attempts, 1), 2 * RECENT_PAIRS))
    for behavior in status.epoch.behaviors:
        if behavior.losses > behavior.epsilon > 0:
            return f"losses of {behavior.losses:.1%} exceed the epsilon of {behavior.name}"
        gap = {"up": y - x, "down": x - y, "any": abs(y - x)}[behavior.direction]
        if source.scorers[behavior.name].of_attempts and gap > behavior.epsilon + margin:
            return f"{y:.0%} of the candidate's first attempts fail, and {x:.0%} of the reference's"
    return None
