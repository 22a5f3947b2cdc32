"""This module holds a policy's stored status, as the API, the metrics and the commands show it."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from monitor.domain import traffic_problems
from monitor.domain.behavior import BehaviorStatus, weight_of
from monitor.domain.groups import label
from monitor.domain.incidents import Incident
from monitor.domain.times import timestamp
from monitor.domain.topics import Topics
from monitor.domain.traffic import Traffic, topic_tags
from monitor.domain.traffic_problems import SOURCE, Intake
from monitor.domain.versions import ModelNames, Versions

PolicyState = Literal["no_data", "watching", "shift"]
Verdict = Literal["pass", "shift", "undecided"]
Idle = Literal["paused", "budget_spent", "warming_up", "baseline_empty", "removed"]
"""`Idle` says why a round had no pairs to ask for."""
AlertKind = Literal[
    "shift",
    "no_data",
    "drop_rate",
    "baseline_low",
    "budget_spent",
    "version_change",
    "behind",
    "test",
]
CONDITIONS: tuple[AlertKind, ...] = (
    "no_data",
    "drop_rate",
    "baseline_low",
    "budget_spent",
    "version_change",
)
"""Each of these kinds of alert lasts as long as its cause, and has no test behind it."""
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
Recent = Mapping[str, Mapping[str, list[float]]]
"""`Recent` has, by behavior and side, the mean of recent scores and then their `QUANTILES`."""
LATENCY_BUCKETS = ("0.1", "0.25", "0.5", "1.0", "2.5", "5.0", "10.0", "30.0", "60.0", "+Inf")
_SPEED = ("5.0", "10.0", "20.0", "35.0", "50.0", "75.0", "100.0", "150.0", "250.0", "500.0", "+Inf")
TIMINGS = {
    "latency": LATENCY_BUCKETS,
    "first_token": ("0.05", *LATENCY_BUCKETS),
    "tokens_per_second": _SPEED,
}
"""Each of these fields of a reply has a histogram with these buckets."""
SUM = "microseconds"
"""The key of a histogram's sum ends with this word. The sum counts millionths of any unit."""
DEFAULT_STATE = "shiftwatch-state"
DEFAULT_MIN_PAIRS = 200
"""A gate takes this many pairs if a behavior can never be shown to be within tolerance."""
PRIVATE = "@"
"""No policy's name has this. A name with it is a gate's, and is not listed."""


def without_detail(error: str | None) -> str | None:
    """Return `side: reason` without the server's message, which may quote a prompt or a reply."""
    return error and ": ".join(error.split(": ")[: 2 if SOURCE.match(error) else 1])


def cache_warning(sides: Sequence[str]) -> str:
    """Say that follow-ups are off, since a cache could answer for these sides unnoticed."""
    return (
        f"follow-ups are off, since replies of the {' and the '.join(sides)} have no ids of their "
        "own, and a cache could replay them unseen; if there is none, set `cache: none` there"
    )


@dataclass(frozen=True)
class Epoch:
    """An `Epoch` is one run of a policy's test. `alpha` is the policy's, or its fleet share."""

    number: int
    seed: int
    rounds: int
    pairs: int
    behaviors: tuple[BehaviorStatus, ...]
    started_at: float
    start_reason: str
    ended_at: float | None = None
    alpha: float | None = None
    fingerprint: Mapping[str, str] = field(default_factory=dict)

    @property
    def shifted(self) -> bool:
        return any(behavior.evidence.shifted for behavior in self.behaviors)

    @property
    def unit(self) -> str:
        """Return the word for what `pairs` counts, which against a history is single replies."""
        return "replies" if any(behavior.history for behavior in self.behaviors) else "pairs"

    def numbered(self, topics: Topics) -> "Epoch":
        return replace(self, behaviors=tuple(map(topics.behavior, self.behaviors)))

    def not_cleared(self, *, groups: bool = True) -> list[str]:
        """Return the tests that a pass waits for, each named as `label` does it."""
        return [
            label(behavior.name, test)
            for behavior in self.behaviors
            for test in behavior.not_cleared(groups=groups)
        ]

    def verdict(self, min_pairs: int = 0, *, groups: bool = True) -> Verdict:
        """Return the verdict. A shift outranks a pass, and a pass needs a `clearable` behavior."""
        if self.shifted:
            return "shift"
        clearable = any(behavior.clearable for behavior in self.behaviors)
        cleared = clearable and not self.not_cleared(groups=groups)
        return "pass" if cleared and self.pairs >= min_pairs else "undecided"

    def to_json(self) -> dict[str, Any]:
        return {
            "epoch": self.number,
            "pairs": self.pairs,
            "rounds": self.rounds,
            "alpha": self.alpha,
            "started_at": timestamp(self.started_at),
            "start_reason": self.start_reason,
            "ended_at": timestamp(self.ended_at),
            "behaviors": [behavior.to_json() for behavior in self.behaviors],
        }


@dataclass(frozen=True)
class Spend:
    """`Spend` counts the calls, tokens and dollars of one UTC day, which is numbered from 1970."""

    day: int = 0
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def on(self, now: float) -> "Spend":
        """Return the spend at `now`. A later day starts at 0, and a clock set back renews none."""
        day = int(now // 86400)
        return Spend(day) if day > self.day else self


@dataclass(frozen=True)
class Fault:
    """A `Fault` is what a trial round must see working before a full round is paid for again.

    Attributes:
        sides: The sides to ask.
        behavior: The behavior whose scorer failed, if that was the fault.
    """

    sides: tuple[str, ...]
    behavior: str | None = None


class RoundFailure(NamedTuple):
    """A `RoundFailure` says why a round was of no use, and what a trial round must check."""

    error: str
    fault: Fault | None


@dataclass(frozen=True)
class Vitals:
    """`Vitals` says how well the monitoring itself works. It is stored as JSON.

    Attributes:
        fault: What went wrong in the last round, which makes the next one a trial round.
        wasted_rounds: Full rounds that were paid for since the last one that gave data.
        unfunded_rounds: Rounds in a row for which the budget had nothing left.
        counted: The pairs behind `drop_ratio`, or None if they are many.
        attempts: The pairs behind `first_losses`.
        first_losses: Each side's recent share of first attempts that were lost.
        turned_down: The recent share of prompts that the candidate turned down, less the
            reference's, with the weight that `drop_ratio` has.
        doubt: Why failed requests rule out a pass for now, if they do.
        overdue_at: If no further round has ended by then, the policy is not being tested.
        followed: Follow-up pairs since the last scheduled round.
        may_follow: That round, and each follow-up since, went well enough for another.
        credit: Follow-up pairs that scheduled rounds have saved up, as of the last of them.
        unguarded: Sides on which a reply from a cache could not be told from a fresh one.
        tested_at: When the test last got a pair.
        untested: The share of the prompts for which the recording in use has no replies.
        intake: What became of the latest requests with traffic.
        models: By side, the names that its server has reported for the model.
    """

    fault: Fault | None = None
    wasted_rounds: int = 0
    unfunded_rounds: int = 0
    counted: int | None = None
    attempts: int = 0
    first_losses: tuple[float, ...] = (0.0, 0.0)
    turned_down: float = 0.0
    doubt: str | None = None
    overdue_at: float | None = None
    followed: int = 0
    may_follow: bool = False
    credit: float = 0.0
    unguarded: tuple[str, ...] = ()
    tested_at: float | None = None
    untested: float = 0.0
    intake: Intake = field(default_factory=Intake)
    models: Mapping[str, ModelNames] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, data: Mapping[str, Any] | None) -> "Vitals":
        if not data:
            return cls()
        fault = data["fault"] and Fault(tuple(data["fault"]["sides"]), data["fault"]["behavior"])
        lists = {key: tuple(data.get(key, ())) for key in ("first_losses", "unguarded")}
        intake = Intake.from_stored(data.get("intake", ()))
        models = {side: ModelNames(*names) for side, names in data.get("models", {}).items()}
        return cls(**{**data, "fault": fault, "intake": intake, "models": models, **lists})

    @property
    def version_change(self) -> str | None:
        changes = (f"the {side} {one.change}" for side, one in self.models.items() if one.change)
        return ", and ".join(changes) or None


@dataclass(frozen=True)
class PolicyStatus:
    """A `PolicyStatus` describes a policy and its current epoch.

    Attributes:
        empty_rounds: Rounds in a row that gave the test nothing.
        totals: Lifetime counts. A key is a name and its label values, joined by slashes.
        limits: The schedule's `round_seconds`, `daily_pairs` and any `follow_up`; the budget's
            `calls`, `tokens` and `dollars`; as `price/SIDE/KIND`, the dollars that a token costs;
            as `queue/MODE`, the rows of traffic that can be queued; and any `lag` of traffic.
        banked: Unused references, if they come from a baseline or from the past.
        drop_ratio: The share of recent pairs that lacked a reply or a score.
        firing: The kinds of alert that are firing.
        incidents: The open incidents, the most urgent first.
        topics: The names of all topics that the policy has had, in the order of their numbers.
    """

    name: str
    epoch: Epoch
    empty_rounds: int = 0
    last_round_at: float | None = None
    last_error: str | None = None
    totals: Mapping[str, float] = field(default_factory=dict)
    pending_deliveries: int = 0
    idle: Idle | None = None
    spend: Spend = Spend()
    limits: Mapping[str, float] = field(default_factory=dict)
    banked: int | None = None
    paused_until: float | None = None
    drop_ratio: float = 0.0
    recent: Recent = field(default_factory=dict)
    firing: frozenset[AlertKind] = frozenset()
    vitals: Vitals = Vitals()
    versions: Versions = field(default_factory=Versions)
    incidents: tuple[Incident, ...] = ()
    topics: Sequence[str] | None = None

    def is_paused(self, now: float) -> bool:
        return (self.paused_until or 0) > now

    def at(self, now: float) -> "PolicyStatus":
        """Return the status with what the store learns only in the next round: that a pause has run
        out, and what has been posted to a policy that lacked traffic."""
        status = replace(self, last_error=self.cause(now)) if self.empty_rounds else self
        if self.is_paused(now) or not (self.paused_until or self.idle == "paused"):
            return status
        return replace(status, paused_until=None, idle=None if self.idle == "paused" else self.idle)

    def cause(self, now: float) -> str | None:
        """Say why the last rounds gave no data."""
        if not (self.last_error and (traffic := self.traffic)):
            return self.last_error
        intake, tested_at = self.vitals.intake, self.vitals.tested_at or 0.0
        queued = 0 if traffic.lag else traffic.total("queued")  # Most of those are kept rows.
        return traffic_problems.explained(self.last_error, intake, queued, tested_at, now)

    def without_text(self) -> "PolicyStatus":
        """Return the status as anyone may see it: with no error's text, and numbered topics."""
        intake = self.vitals.intake
        intake = intake._replace(mistagged=without_detail(intake.mistagged) or "", topics=())
        vitals = replace(self.vitals, intake=intake)
        status = replace(self, last_error=without_detail(self.last_error), vitals=vitals)
        if not (topics := self.numbering).numbers:
            return status
        incidents = tuple(map(topics.incident, self.incidents))
        return replace(status, epoch=self.epoch.numbered(topics), incidents=incidents, topics=None)

    @property
    def numbering(self) -> Topics:
        return Topics(self.topics or ())

    @property
    def traffic(self) -> Traffic | None:
        return Traffic.of(self.limits, self.totals)

    @property
    def topic_words(self) -> dict[str, str]:
        """Return the typical words of each topic of its traffic."""
        return dict(zip(topic_tags(len(words := self.vitals.intake.topics)), words, strict=True))

    def dollars_of(self, counts: Mapping[str, float]) -> float:
        """Return what the calls in these counts have cost. A lost call costs as much as a reply."""
        prices = (item for item in self.limits.items() if item[0].startswith("price/"))
        paid = sum(
            price * counts.get(f"tokens{key.removeprefix('price')}", 0) for key, price in prices
        )
        calls, replies = counts.get("spent/calls", 0), counts.get("spent/replies", 0)
        if replies or not self.totals.get("spent/replies"):
            return paid * calls / max(replies, 1)
        return calls * self.dollars_per_call

    @property
    def dollars_per_call(self) -> float:
        return self.dollars_of(self.totals) / max(self.totals.get("spent/calls", 0), 1)

    def incomplete(self, share: float) -> str:
        what = "pairs" if self.epoch.unit == "pairs" else "requests"
        return f"{share:.0%} of recent {what} lack a reply or a score"

    @property
    def lacking(self) -> float:
        """Return the share of recent pairs that lacked a reply or a score. Unlike `drop_ratio`, it
        does not begin at zero."""
        return min(self.drop_ratio / weight_of(self.vitals.counted or math.inf), 1.0)

    @property
    def overdue(self) -> bool:
        return time.time() >= (self.vitals.overdue_at or math.inf)

    @property
    def state(self) -> PolicyState:
        if self.epoch.shifted:
            return "shift"
        blind = self.empty_rounds or self.overdue or self.firing & {"budget_spent", "no_data"}
        warming_up = all(behavior.warming_up for behavior in self.epoch.behaviors)
        return "no_data" if blind or warming_up or not self.epoch.pairs else "watching"

    @property
    def withheld(self) -> str | None:
        """Say why there can be no pass now, whatever was shown to be within tolerance before."""
        if self.idle:
            return f"the policy is idle ({self.idle})"
        if self.state == "no_data":
            learning = (one.name for one in self.epoch.behaviors if one.learned and one.warming_up)
            why = self.blindness or next((f"{name} is still learning" for name in learning), None)
            return (not self.empty_rounds and why) or "the policy has no data"
        if self.vitals.doubt or "drop_rate" in self.firing:
            return self.vitals.doubt or "the drop_rate alert is firing"
        return self.blindness

    @property
    def blindness(self) -> str | None:
        """Say what part of the policy could have shifted unseen, if any."""
        behaviors = self.epoch.behaviors
        epsilons = (behavior.epsilon for behavior in behaviors if behavior.clearable)
        if self.vitals.untested > min(epsilons, default=0.0):
            return f"{self.vitals.untested:.1%} of the prompts are new since the recording"
        return next((behavior.blind for behavior in behaviors if behavior.blind), None)

    @property
    def follow_ups_off(self) -> str | None:
        """Say why the follow-ups that the policy asks for do not run, if they do not."""
        sides = self.vitals.unguarded if self.limits.get("follow_up") else ()
        return cache_warning(sides) if sides else None

    def verdict(self, min_pairs: int = 0, *, groups: bool = True) -> Verdict:
        verdict = self.epoch.verdict(min_pairs, groups=groups)
        return "undecided" if verdict == "pass" and self.withheld else verdict

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state,
            **self.epoch.to_json(),
            "last_round_at": timestamp(self.last_round_at),
            "idle": self.idle,
            "overdue": self.overdue,
            "paused_until": timestamp(self.paused_until),
            "banked": self.banked,
            "follow_up": {
                "limit": int(self.limits.get("follow_up", 0)),
                "pairs": int(self.totals.get("follow_up_pairs", 0)),
                "rounds": int(self.totals.get("follow_up_rounds", 0)),
                "off": self.follow_ups_off,
            },
            "traffic": traffic.to_json() if (traffic := self.traffic) else None,
            **({"topics": numbers} if (numbers := self.numbering.numbers) else {}),
            "last_error": self.last_error,
            "pending_deliveries": self.pending_deliveries,
            "open_incidents": [incident.to_json() for incident in self.incidents],
        }
