"""This module says what about a policy needs attention, for pages, `status` and the metrics."""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from monitor.domain import sentences
from monitor.domain.blindness import UNPROVEN
from monitor.domain.numbers import percent
from monitor.domain.status import PolicyStatus
from monitor.domain.times import minute

Kind = Literal[
    "shift", "no_data", "losing", "warning", "acknowledged", "paused", "starting", "watching"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds are in order of urgency, the most urgent first."""
URGENT = KINDS[:4]
_LOSING_SHARE = 0.02
FIRST_ROWS_WAIT = (
    "Its first rows wait ten times traffic.settle, to learn how long slow replies take."
)
_IDLE = {
    "budget_spent": "The budget is spent, so nothing is tested until midnight UTC.",
    "baseline_empty": "No reference is left to compare with.",
    "removed": "The policy was removed.",
}


class Flag(NamedTuple):
    kind: Kind
    why: str = ""

    @property
    def label(self) -> str:
        return "losing replies" if self.kind == "losing" else self.kind.replace("_", " ")


def flags(status: PolicyStatus) -> list[Flag]:
    """Return the policy's flags, the most urgent first, or `watching` if it has none."""
    raised = [*_shift_flags(status), *_health_flags(status)]
    return sorted(raised, key=lambda flag: KINDS.index(flag.kind)) or [Flag("watching")]


def _shift_flags(status: PolicyStatus) -> Iterator[Flag]:
    if status.epoch.shifted and status.idle != "removed":
        shifted = (behavior for behavior in status.epoch.behaviors if behavior.evidence.shifted)
        firing = any(not behavior.acknowledged for behavior in shifted)
        why = sentences.what(status.incidents[0]) if status.incidents else ""
        yield Flag("shift" if firing else "acknowledged", why)


def waiting(status: PolicyStatus) -> str:
    """Return a sentence about the rows of traffic that are queued, if there are any."""
    queued = status.traffic.total("queued") if status.traffic else 0
    return f"{status.vitals.intake.waiting(queued, time.time())}. " if queued else ""


def _health_flags(status: PolicyStatus) -> Iterator[Flag]:
    # A pair can lose two replies, and so `losses` is no share of pairs.
    losses = max(behavior.losses for behavior in status.epoch.behaviors)
    unit = status.epoch.unit
    share = max(status.drop_ratio, status.lacking if losses >= _LOSING_SHARE else 0.0)
    if status.idle == "paused":
        until = f" until {minute(status.paused_until)}" if status.paused_until else ""
        yield Flag("paused", f"Nothing is tested{until}.")
    elif status.idle in _IDLE:
        yield Flag("no_data", _IDLE[status.idle or ""])
    elif status.empty_rounds or status.overdue:
        why = status.last_error if status.empty_rounds else "its rounds are overdue"
        yield Flag("no_data", f"Nothing is being tested: {why or 'the last round gave no data'}")
    elif status.idle == "warming_up" and status.traffic:
        yield Flag("starting", f"{waiting(status)}{FIRST_ROWS_WAIT}")
    elif status.idle == "warming_up":
        yield Flag("starting", "It is warming up, and cannot fire yet.")
    elif not status.epoch.pairs:
        yield Flag("starting", f"{waiting(status)}This epoch has no {unit} yet.")
    elif max(share, losses) >= _LOSING_SHARE or "drop_rate" in status.firing:
        what = "pairs" if unit == "pairs" else "requests"
        why = f"{percent(share)} of recent {what} lack a reply or a score, so a shift can hide"
        yield Flag("losing", f"{why}{f': {status.last_error}' if status.last_error else '.'}")
    elif status.vitals.doubt:
        yield Flag("losing", f"A shift can hide, since {status.vitals.doubt}.")
    failing = any(
        behavior.sight.failing or behavior.memory_fault for behavior in status.epoch.behaviors
    )
    if (blind := status.blindness) and not blind.endswith(UNPROVEN):
        yield Flag("no_data" if failing else "warning", f"A shift can hide, since {blind}.")
    if (tags := status.vitals.intake.mistagged) and tags not in (status.last_error or ""):
        yield Flag("warning", f"A shift can hide, since {tags}.")
    if "baseline_low" in status.firing:
        yield Flag("warning", f"The baseline has {status.banked or 0:,} references left.")
    if change := status.vitals.version_change:
        yield Flag("warning", f"T{change[1:]}.")
    if "behind" in status.firing:
        yield Flag("warning", "The daemon is behind, and skips rounds.")
    if count := status.pending_deliveries:
        yield Flag("warning", f"Alert messages that are not delivered yet: {count:,}.")
