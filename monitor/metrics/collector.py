"""This module defines the series. A scrape reads committed state, so removed policies vanish."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from monitor.domain import attention
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import Standing
from monitor.domain.links import Links
from monitor.domain.status import (
    CONDITIONS,
    QUANTILES,
    SUM,
    TIMINGS,
    Idle,
    PolicyState,
    PolicyStatus,
)
from monitor.domain.traffic import FATES
from monitor.metrics import incidents

# A removed policy has no series.
_IDLE = [reason for reason in get_args(Idle) if reason != "removed"]

# Each name has its help text and its labels after `policy`. Values are in `PolicyStatus.totals`.
_COUNTERS = {
    "pairs": ("Pairs tested, or replies against a history, over all epochs.", ()),
    "pairs_drawn": ("Pairs drawn, whatever became of them.", ()),
    "pairs_incomplete": ("Pairs with a dropped or lost side.", ()),
    "pairs_tied": ("Pairs that both sides rejected alike.", ()),
    "rounds": ("Rounds committed.", ()),
    "follow_up_rounds": ("Rounds that were follow-ups.", ()),
    "follow_up_pairs": ("Pairs drawn for follow-ups.", ()),
    "round_errors": ("Rounds that failed as a whole.", ()),
    "requests": ("Prompts put to an endpoint.", ("side",)),
    "failures": ("Requests that gave no reply.", ("side", "kind", "reason")),
    "retried_losses": ("Attempts that were lost, and then made again.", ("side",)),
    "replies": ("Replies, by the reason for their end.", ("side", "finish")),
    "tokens": ("Tokens, as reported or else estimated.", ("side", "kind")),
    "unscored": ("Replies that a scorer could not score.", ("behavior",)),
    "deliveries": ("Attempts to deliver an alert.", ("route", "outcome")),
}

# The keys are fields of a reply.
_HISTOGRAMS = {
    "latency": ("reply_duration_seconds", "Time to a whole reply."),
    "first_token": ("first_token_seconds", "Time to a streamed reply's first token."),
    "tokens_per_second": ("tokens_per_second", "Speed of a streamed reply after its first token."),
}

_POLICY_GAUGES: dict[str, tuple[str, Callable[[PolicyStatus], float | None]]] = {
    "epoch": ("Number of the current epoch.", lambda status: status.epoch.number),
    "epoch_pairs": ("Pairs or replies tested in this epoch.", lambda status: status.epoch.pairs),
    "empty_rounds": ("Rounds in a row that gave no data.", lambda status: status.empty_rounds),
    "last_round_timestamp_seconds": (
        "When the last round ended.",
        lambda status: status.last_round_at,
    ),
    "round_interval_seconds": (
        "Mean time between rounds.",
        lambda status: status.limits.get("round_seconds"),
    ),
    "budget_calls": ("Calls allowed per UTC day.", lambda status: status.limits.get("calls")),
    "budget_tokens": ("Tokens allowed per UTC day.", lambda status: status.limits.get("tokens")),
    "budget_dollars": ("Dollars allowed per UTC day.", lambda status: status.limits.get("dollars")),
    "spent_dollars": (
        "Dollars spent this UTC day, as far as prices are known.",
        lambda status: status.spend.on(time.time()).dollars,
    ),
    "spent_calls": ("Calls made this UTC day.", lambda status: status.spend.on(time.time()).calls),
    "spent_tokens": (
        "Tokens used this UTC day.",
        lambda status: status.spend.on(time.time()).tokens,
    ),
    "drop_ratio": (
        "Share of recent pairs without a reply or score.",
        lambda status: status.drop_ratio,
    ),
    "epoch_start_timestamp_seconds": (
        "When the epoch began.",
        lambda status: status.epoch.started_at,
    ),
    "baseline_remaining": ("Stored reference replies not yet used.", lambda status: status.banked),
    "follow_ups_off": (
        "1 while a cache could replay replies unseen, so that no follow-up runs.",
        lambda status: bool(status.follow_ups_off) if status.limits.get("follow_up") else None,
    ),
    "deliveries_pending": (
        "Alert messages not yet delivered.",
        lambda status: status.pending_deliveries,
    ),
}

_BEHAVIOR_GAUGES: dict[str, tuple[str, Callable[[BehaviorStatus], float | None]]] = {
    "log_wealth": ("Evidence of a shift.", lambda status: status.evidence.log_wealth),
    "log_wealth_threshold": (
        "Evidence needed to fire.",
        lambda status: status.evidence.log_threshold,
    ),
    "shift_detected": ("1 once the test has fired.", lambda status: status.evidence.shifted),
    "shift_acknowledged": ("1 if the shift was acknowledged.", lambda status: status.acknowledged),
    "distance_lower": (
        "Lower bound on the distance.",
        lambda status: status.in_units(status.evidence.distance_lower),
    ),
    "cleared": ("1 if shown to be within tolerance.", lambda status: status.evidence.cleared),
    "tolerance_in_effect": (
        "Epsilon plus recent losses.",
        lambda status: status.in_units(status.tolerance_in_effect),
    ),
    "epsilon": ("The tolerated distance.", lambda status: status.in_units(status.epsilon)),
    "sensitivity": (
        "Smallest change found against a history.",
        lambda status: (size := status.whole.sensitivity) and status.in_units(size),
    ),
}

_GROUP_GAUGES: dict[str, tuple[str, Callable[[BehaviorStatus, Standing], float]]] = {
    "group_log_wealth": ("Evidence of a shift in a group.", lambda _, test: test.log_wealth),
    "group_log_wealth_threshold": (
        "Evidence that a group needs to fire.",
        lambda status, _: status.group_threshold,
    ),
    "group_shift_detected": ("1 once a group has fired.", lambda _, test: test.shifted),
}


class PolicyCollector(Collector):
    def __init__(
        self, read: Callable[[], Sequence[PolicyStatus]], links: Links | None = None
    ) -> None:
        self._read = read
        self._links = links or Links()

    def collect(self) -> Iterator[Metric]:
        policies = [policy.without_text() for policy in self._read()]
        yield from _counters(policies)
        yield from _gauges(policies)
        yield from _groups(policies)
        yield from _scores(policies)
        yield from _timings(policies)
        yield from _traffic(policies)
        yield from incidents.series(policies, self._links)
        yield from _context(policies, self._links)
        states = _gauge("policy_state", "1 for the policy's current state.", "state")
        idle = _gauge("idle", "1 while the policy asks for no pairs, for this reason.", "reason")
        firing = _gauge("alert_firing", "1 while this health alert fires.", "kind")
        for policy in policies:
            for kind in CONDITIONS:
                firing.add_metric([policy.name, kind], kind in policy.firing)
            for reason in _IDLE:
                idle.add_metric([policy.name, reason], policy.idle == reason)
            for state in get_args(PolicyState):
                states.add_metric([policy.name, state], policy.state == state)
        yield from (states, idle, firing)


@dataclass(frozen=True)
class DaemonFigures:
    """`DaemonFigures` has what only a running daemon knows. By policy, `missed` counts skipped
    rounds, and `lapses` counts failed rounds that the store does not have yet."""

    reloaded: bool
    leads: bool
    store_errors: int
    missed: Mapping[str, int]
    workers: int | None
    waiting: int = 0
    running: int = 0
    behind: bool = False
    task_failures: Mapping[str, int] = field(default_factory=dict)
    tasks_down: Sequence[str] = ()
    lapses: Mapping[str, int] = field(default_factory=dict)
    refused: Mapping[tuple[str, str], int] = field(default_factory=dict)


class DaemonCollector(Collector):
    def __init__(self, read: Callable[[], DaemonFigures]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        figures = self._read()
        for name, text, value in (
            ("config_last_reload_successful", "0 after a failed reload.", figures.reloaded),
            ("leader", "1 on the daemon that runs the rounds, and 0 on a standby.", figures.leads),
            ("rounds_waiting", "Rounds that are due and have not begun.", figures.waiting),
            ("rounds_running", "Rounds that are under way.", figures.running),
            ("behind", "1 while the daemon has more rounds than it can run.", figures.behind),
            ("ray_workers", "Ray workers that are up.", figures.workers),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"shiftwatch_{name}", text, value)
        text = "Failed database transactions."
        yield CounterMetricFamily("shiftwatch_store_errors", text, figures.store_errors)
        missed = _counter("rounds_missed", "Rounds skipped as the last had not ended.", "policy")
        for policy, count in figures.missed.items():
            missed.add_metric([policy], count)
        up = GaugeMetricFamily("shiftwatch_task_up", "0 just after a task fails.", labels=["task"])
        failures = _counter("task_failures", "Crashes of a background task.", "task")
        for task, count in figures.task_failures.items():
            up.add_metric([task], task not in figures.tasks_down)
            failures.add_metric([task], count)
        refused = _counter("traffic_refused", "Refused posts of traffic.", "policy", "reason")
        for labels, count in figures.refused.items():
            refused.add_metric(labels, count)
        yield from (missed, up, failures, refused)


def _counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"shiftwatch_{name}", text, labels=labels)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"shiftwatch_{name}", text, labels=["policy", *labels])


def _counters(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    families = {
        name: _counter(name, text, "policy", *labels) for name, (text, labels) in _COUNTERS.items()
    }
    zeros = {name: 0 for name, (_, labels) in _COUNTERS.items() if not labels}
    for policy in policies:
        for key, value in {**zeros, **policy.totals}.items():
            name, *labels = key.split("/")
            if name in families:
                families[name].add_metric([policy.name, *labels], value)
    yield from families.values()


def _gauges(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    for name, (text, of_policy) in _POLICY_GAUGES.items():
        family = _gauge(name, text)
        for policy in policies:
            if (value := of_policy(policy)) is not None:
                family.add_metric([policy.name], value)
        yield family
    for name, (text, of_behavior) in _BEHAVIOR_GAUGES.items():
        family = _gauge(name, text, "behavior")
        for policy in policies:
            for behavior in policy.epoch.behaviors:
                if (value := of_behavior(behavior)) is not None:
                    family.add_metric([policy.name, behavior.name], value)
        yield family


def _groups(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    """Yield the series of each behavior's leading group, or of all with `group_metrics`."""
    shown = [
        (policy.name, behavior, group)
        for policy in policies
        for behavior in policy.epoch.behaviors
        for group in (behavior.groups if behavior.group_metrics else [behavior.leader])
        if group
    ]
    for name, (text, value) in _GROUP_GAUGES.items():
        family = _gauge(name, text, "behavior", "group")
        for policy, behavior, group in shown:
            family.add_metric([policy, behavior.name, group.name], value(behavior, group.standing))
        yield family


def _scores(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    labels = ("behavior", "scorer", "severity", "direction")
    info = _gauge("behavior_info", "A behavior's settings.", *labels)
    means = _gauge("score_mean", "Mean of recent scores.", "behavior", "side")
    quantiles = _gauge("score_quantile", "Quantiles of recent scores.", "behavior", "side", "level")
    for policy in policies:
        for behavior in policy.epoch.behaviors:
            key = [policy.name, behavior.name]
            info.add_metric([*key, behavior.scorer, behavior.severity, behavior.direction], 1)
            for side, (mean, *values) in policy.recent.get(behavior.name, {}).items():
                means.add_metric([*key, side], mean)
                for level, value in zip(QUANTILES, values, strict=True):
                    quantiles.add_metric([*key, side, str(level)], value)
    yield from (info, means, quantiles)


def _context(policies: Sequence[PolicyStatus], links: Links) -> Iterator[Metric]:
    info = _gauge("policy_info", "The policy's page and dashboard.", "url", "dashboard")
    needs = _gauge("attention", "The most urgent thing to say of the policy.", "kind")
    prices = _gauge("token_price_dollars", "What one token costs.", "side", "kind")
    text = "When a side's server last began to report another version."
    versions = _gauge("version_change_timestamp_seconds", text, "side", "version")
    for policy in policies:
        name = policy.name
        info.add_metric([name, f"{links.pages}/policies/{name}", links.dashboard(name) or ""], 1)
        needs.add_metric([name, attention.flags(policy)[0].kind], 1)
        for key, dollars in policy.limits.items():
            if key.startswith("price/"):
                prices.add_metric([name, *key.split("/")[1:]], dollars)
        for change in {change.side: change for change in policy.versions.changes}.values():
            versions.add_metric([name, change.side, change.new], change.at)
    yield from (info, needs, prices, versions)


def _traffic(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    rows = _counter("traffic_rows", "Rows, by what became of them.", "policy", "side", "fate")
    queued = _gauge("traffic_queued", "Rows that wait for a round.", "side")
    limit = _gauge("traffic_queue_limit", "The most rows that can wait.", "mode")
    late = _counter("traffic_late_scores", "Later scores that reached no queued row.", "policy")
    for policy in policies:
        if traffic := policy.traffic:
            late.add_metric([policy.name], traffic.scores.get("late", 0))
            limit.add_metric([policy.name, traffic.mode], traffic.limit)
            for side, counts in traffic.rows.items():
                queued.add_metric([policy.name, side], counts["queued"])
                for fate in FATES:
                    rows.add_metric([policy.name, side, fate], counts[fate])
    yield from (rows, queued, limit, late)


def _timings(policies: Sequence[PolicyStatus]) -> Iterator[Metric]:
    for key, (name, text) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"shiftwatch_{name}", text, labels=["policy", "side"])
        for policy, side in product(policies, ("reference", "candidate", "judge")):
            if (total := policy.totals.get(f"{key}/{side}/{SUM}")) is not None:
                counts = (policy.totals.get(f"{key}/{side}/{bound}", 0) for bound in TIMINGS[key])
                buckets = list(zip(TIMINGS[key], accumulate(counts), strict=True))
                family.add_metric([policy.name, side], buckets, total / 1e6)
        yield family
