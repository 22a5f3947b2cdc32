"""The spec of a policy."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from monitor.config.endpoint import (
    AnthropicSpec,
    BankSpec,
    CandidateSpec,
    Device,
    Generation,
    HistorySpec,
    LiveSpec,
    ModelSpec,
    ReferenceSpec,
    TrafficSpec,
)
from monitor.config.fields import (
    Count,
    Duration,
    KeyProblem,
    LocalPath,
    Name,
    Number,
    Spec,
    expand_home,
)
from monitor.config.routes import RouteSpec
from monitor.config.schedule import Schedule as Schedule
from monitor.config.traffic import TrafficGroups, TrafficSettings, completed
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Method, Tolerance
from monitor.domain.groups import MAX_GROUPS
from monitor.domain.messages import SIDES, Side
from monitor.domain.status import Severity
from monitor.domain.traffic import Mode

_SLACK_SECONDS = 5.0


class Budget(Spec):
    """Per UTC day, for all of a policy's endpoints and judges together."""

    calls: Count | None = Field(None, ge=2)
    tokens: Count | None = Field(None, ge=1)


class Health(Spec):
    """When the watching itself raises an alert."""

    no_data_rounds: Count = Field(3, ge=1)
    drop_rate: Number = Field(0.1, gt=0, le=1)
    severity: Severity = "ticket"


class Privacy(Spec):
    text_in_alerts: bool = True
    text_in_store: bool = True

    @property
    def open(self) -> bool:
        """Whether alerts and errors may quote a reply."""
        return self.text_in_alerts and self.text_in_store


class Retention(Spec):
    age: Duration = 30 * 86400.0
    pairs: Count = Field(100_000, ge=1000)


class Diagnosis(Spec):
    """What to find out after an alert. `known` asks for `identify`, and `budget` is in calls."""

    budget: Count = Field(5000, ge=1)
    explain: bool = True
    slices: bool = False
    known: LocalPath | None = None
    genes: Count = Field(128, ge=4)
    samples: Count = Field(8, ge=2)


class Behavior(Spec):
    """Keys beyond these are the scorer's options, and the scorer checks them."""

    model_config = ConfigDict(extra="allow")

    scorer: str
    name: Name = ""
    epsilon: Number = 0.0
    direction: Direction = "any"
    severity: Severity = "page"
    bins: tuple[Number, ...] | None = None
    by: Literal["tag", "topic", "tool"] | None = None
    group_epsilon: Number | None = Field(None, gt=0, lt=1)
    topics: Count | None = Field(None, ge=2, le=MAX_GROUPS)
    group_metrics: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_after_scorer(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("scorer"), str):
            return {"name": data["scorer"].rpartition(":")[2], **data}
        return data

    @model_validator(mode="after")
    def _valid(self) -> Self:
        for key, bins in (("epsilon", None), ("bins", self.bins)):
            try:
                Tolerance(self.epsilon, bins=bins)
            except InputError as error:
                raise KeyProblem(str(error), key) from None
        return self

    @model_validator(mode="after")
    def _groups_fit(self) -> Self:
        if self.by and not self.group_epsilon:
            raise KeyProblem(
                "needs group_epsilon, since a harmless change moves a small group further than "
                "the whole; add `group_epsilon: 0.3`, and let `calibrate` propose a better one",
                "by",
            )
        for key in ("group_epsilon", "group_metrics"):
            if getattr(self, key) and not self.by:
                raise KeyProblem("is about groups; add `by: tag` or `by: topic`, or remove it", key)
        if self.groups and self.by != "tag":
            raise KeyProblem("lists the groups of `by: tag`; use that, or remove it", "groups")
        if self.topics and self.by not in ("topic", "tool"):
            raise KeyProblem("counts the groups of `by: topic`; use that, or remove it", "topics")
        return self

    @property
    def has_topics(self) -> bool:
        """Return whether some of its groups are clusters, which are named by words of prompts."""
        return self.by == "topic" or bool(self.topics)

    @property
    def options(self) -> dict[str, Any]:
        extra = self.model_extra or {}
        return {key: own for key, own in extra.items() if not (self.by and key == "groups")}

    @property
    def groups(self) -> tuple[str, ...]:
        """The tags that it lists for `by`. Without that, `groups` may be a scorer's option."""
        listed = (self.model_extra or {}).get("groups", ()) if self.by else ()
        try:
            return TrafficGroups(groups=listed).groups
        except ValidationError:
            problem = f"must list up to {MAX_GROUPS} tags, like [billing, search]"
            raise KeyProblem(problem, "groups") from None

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.epsilon, self.direction, self.bins)


class PromptSource(Spec):
    """`prompts: FILE` and `prompts: [rows]` are short for `path` and `rows`."""

    path: str | None = None
    rows: tuple[Any, ...] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None
    split: str | None = None
    logged: bool = False
    every_turn: bool = False
    replies: str | None = None
    sample: Count | None = Field(None, ge=10, le=200_000)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.rows is None):
            raise ValueError("give a file, builtin:NAME, or a list of prompts")
        if self.sample and self.path is None:
            raise KeyProblem("is about a file; give a `path`, or remove it", "sample")
        if self.split == "":
            raise KeyProblem("is empty; put the separator in quotes, like ';' or '|'", "split")
        for key in ("every_turn", "replies"):
            if getattr(self, key) and not self.logged:
                raise KeyProblem("is about a log; add `logged: true`, or remove it", key)
        return self

    def files(self, folder: Path) -> list[Path]:
        """The user's own, for a policy in that folder."""
        named = filter(None, (self.path, self.replies))
        return [folder / expand_home(own) for own in named if not own.startswith("builtin:")]


class Policy(Spec):
    name: Name
    reference: ReferenceSpec
    candidate: CandidateSpec
    prompts: PromptSource
    generation: Generation = Generation()
    schedule: Schedule = Schedule(every=300)
    budget: Budget | None = None
    alpha: Number = Field(0.01, gt=0, lt=1)
    method: Method = "default"
    device: Device = "auto"
    seed: Count | None = Field(None, ge=0, lt=2**62)
    behaviors: tuple[Behavior, ...] = Field(min_length=1, max_length=64)
    alerts: tuple[RouteSpec, ...] = ()
    diagnosis: Diagnosis | None = None
    health: Health = Health()
    privacy: Privacy = Privacy()
    retention: Retention = Retention()
    traffic: TrafficSettings = TrafficSettings()

    @model_validator(mode="before")
    @classmethod
    def _for_traffic(cls, data: Any) -> Any:
        return completed(data) if isinstance(data, dict) else data

    @field_validator("prompts", mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if isinstance(value, list):
            return {"rows": value}
        return {"path": value} if isinstance(value, str) or value is None else value

    @field_validator("alerts", mode="before")
    @classmethod
    def _empty_list(cls, value: Any) -> Any:
        return () if value is None else value

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        lists = {"behaviors": [b.name for b in self.behaviors], "alerts": self.route_names()}
        for key, names in lists.items():
            for index, name in enumerate(names):
                if name in names[:index]:
                    problem = f"{name!r} is used twice; give each entry its own name"
                    raise KeyProblem(problem, key, index, "name")
        return self

    @model_validator(mode="after")
    def _method_fits(self) -> Self:
        for index, behavior in enumerate(self.behaviors):
            if self.method == "paper" and behavior.direction != "any":
                problem = (
                    "the paper's method has no direction; remove it, or use the default method"
                )
                raise KeyProblem(problem, "behaviors", index, "direction")
        wanted = {
            "groups": any(behavior.by for behavior in self.behaviors),
            "follow-ups": self.schedule.follow_up,
            "history": not self.paired,
        }
        for what in filter(wanted.get, wanted) if self.method == "paper" else ():
            raise KeyProblem(f"paper has no {what}; remove this, for the default method", "method")
        return self

    @model_validator(mode="after")
    def _traffic_fits(self) -> Self:
        if (len(self.posted) == 2) != bool(self.traffic.pair_by):
            problem = "is about two sides of traffic; remove it, since the candidate is asked"
            if len(self.posted) == 2:
                problem = "is required; use `id` if both sides get each request, or else `time`"
            raise KeyProblem(problem, "traffic", "pair_by")
        if self.mode and self.retention.age <= self.traffic.settle:
            raise KeyProblem("lets rows expire before they settle; raise it", "retention", "age")
        if self.mode and self.schedule.follow_up:
            raise KeyProblem("traffic has no follow-ups; remove this", "schedule", "follow_up")
        for index, own in enumerate(self.behaviors):
            if own.groups and not self.mode:
                problem = "is for traffic; remove it, since the prompts' tags are the groups"
                raise KeyProblem(problem, "behaviors", index, "groups")
            if self.mode and own.by and (own.by != "tag" or not self.groups_of(own)):
                problem = "traffic's groups are tags that are known in advance; use `by: tag`"
                raise KeyProblem(f"{problem} with `groups: [a, b]`", "behaviors", index, "by")
        if self.traffic.groups and not any(own.by for own in self.behaviors):
            raise KeyProblem("needs a behavior with `by: tag`; add that", "traffic", "groups")
        return self

    @model_validator(mode="after")
    def _limit_is_set(self) -> Self:
        for spec in (self.reference, self.candidate):
            if (
                isinstance(spec, AnthropicSpec)
                and not self.generation.under(spec.generation).max_tokens
            ):
                raise KeyProblem("is required by api anthropic; add it", "generation", "max_tokens")
        return self

    @model_validator(mode="after")
    def _bank_has_text(self) -> Self:
        if isinstance(self.reference, BankSpec) and not self.privacy.text_in_store:
            problem = "this reference is made of stored replies; remove this, or use a live one"
            raise KeyProblem(problem, "privacy", "text_in_store")
        if self.diagnosis and not self.privacy.text_in_store:
            problem = "a diagnosis stores replies; remove this, or `diagnosis`"
            raise KeyProblem(problem, "privacy", "text_in_store")
        return self

    @property
    def live(self) -> dict[Side, LiveSpec]:
        """The sides that can be asked."""
        sides = zip(SIDES, (self.reference, self.candidate), strict=True)
        return {side: spec for side, spec in sides if isinstance(spec, ModelSpec)}

    @property
    def posted(self) -> tuple[Side, ...]:
        """The sides that take traffic."""
        sides = zip(SIDES, (self.reference, self.candidate), strict=True)
        return tuple(side for side, spec in sides if isinstance(spec, TrafficSpec))

    @property
    def mode(self) -> Mode | None:
        if self.traffic.pair_by:
            return "mirrored" if self.traffic.pair_by == "id" else "canary"
        return "shadow" if isinstance(self.reference, TrafficSpec) else None

    @property
    def queue_limit(self) -> int:
        return self.retention.pairs * len(self.posted)

    def groups_of(self, behavior: Behavior) -> tuple[str, ...]:
        """For traffic."""
        return behavior.groups or self.traffic.groups if behavior.by else ()

    @property
    def paired(self) -> bool:
        """Each of the candidate's replies is compared with one reply of the reference."""
        return not isinstance(self.reference, HistorySpec)

    def patience(self, now: float) -> float:
        """Seconds within which another round must end, or else the policy is not being tested.

        One more round than `no_data_rounds` may come due, since a fleet's are spread out. The last
        may then take its deadline twice, to ask and to score.
        """
        rounds = self.schedule.span(now, self.health.no_data_rounds + 1)
        return rounds + 2 * self.schedule.deadline + _SLACK_SECONDS

    def route_names(self) -> list[str]:
        """How the outbox and the metrics know each route: its `name`, or `webhook`, `webhook-2`."""
        seen: Counter[str] = Counter()
        names = []
        for route in self.alerts:
            seen[route.type] += route.name is None
            count = seen[route.type]
            names.append(route.name or (route.type if count == 1 else f"{route.type}-{count}"))
        return names
