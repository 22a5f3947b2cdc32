"""`Policy` has the keys of a policy file. docs/reference/policy.md describes them for users."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from monitor.config.endpoint import (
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
    null_means,
)
from monitor.config.routes import RouteSpec
from monitor.config.schedule import Schedule
from monitor.config.traffic import TrafficGroups, TrafficSettings, with_traffic_defaults
from monitor.domain.behavior import Severity
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Method, Tolerance
from monitor.domain.groups import MAX_GROUPS
from monitor.domain.messages import SIDES, Side
from monitor.domain.traffic import Mode, topic_tags

TRAFFIC_TOPICS, _SLACK_SECONDS = 8, 5.0
_RANGE = TypeAdapter(tuple[Number, Number])


class Budget(Spec):
    """A budget is for one UTC day, and for all of a policy's endpoints and judges together."""

    calls: Count | None = Field(None, ge=2)
    tokens: Count | None = Field(None, ge=1)
    dollars: Number | None = Field(None, gt=0)


class Health(Spec):
    """These keys say when missing data or failed requests raise an alert."""

    no_data_rounds: Count = Field(3, ge=1)
    drop_rate: Number = Field(0.1, gt=0, le=1)
    severity: Severity = "ticket"


class Privacy(Spec):
    text_in_alerts: bool = True
    text_in_store: bool = True

    @property
    def may_quote(self) -> bool:
        """Return whether alerts and errors may quote a reply."""
        return self.text_in_alerts and self.text_in_store


class Retention(Spec):
    age: Duration = 30 * 86400.0
    pairs: Count = Field(100_000, ge=1000)


class Diagnosis(Spec):
    """These keys say what to find out after an alert. `known` turns on `identify`."""

    budget: Count = Field(5000, ge=1)  # This is a number of calls.
    explain: bool = True
    slices: bool = False
    known: LocalPath | None = None
    genes: Count = Field(128, ge=4)
    samples: Count = Field(8, ge=2)


class Behavior(Spec):
    """A behavior is one score to test. Its other keys are options, which the scorer checks."""

    model_config = ConfigDict(extra="allow")

    scorer: str
    name: Name = ""
    epsilon: Number = 0.0
    direction: Direction = "any"
    severity: Severity = "page"
    bins: tuple[Number, ...] | None = None
    by: Literal["tag", "topic", "tool"] | None = None
    group_epsilon: Number | None = Field(None, gt=0)
    topics: Count | None = Field(None, ge=2, le=MAX_GROUPS)
    group_metrics: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_after_scorer(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("scorer"), str):
            return {"name": data["scorer"].rpartition(":")[2], **data}
        return data

    @model_validator(mode="after")
    def _check_tolerance(self) -> Self:
        if self.range and self.bins:
            raise KeyProblem("does not apply to a mean; remove it", "bins")
        for key in ("epsilon", "group_epsilon"):
            value = getattr(self, key) or 0.0
            if self.range and not 0 <= value < self.width:
                raise KeyProblem(f"must be below the range's width, {self.width:g}; lower it", key)
        for key, value, bins in (
            ("epsilon", self.epsilon, None),
            ("group_epsilon", self.group_epsilon, None),
            ("bins", 0, self.bins),
        ):
            try:
                Tolerance((value or 0.0) / self.width, bins=bins)
            except InputError as error:
                mean = "; for the score's units, add `of: mean` and a `range`" * ((value or 0) >= 1)
                raise KeyProblem(f"{error}{mean}", key) from None
        return self

    @property
    def range(self) -> tuple[float, float] | None:
        """Return the range of `of: mean`. Without that, `range` may be a scorer's option."""
        if (extra := self.model_extra or {}).get("of") != "mean":
            return None
        with suppress(ValidationError):
            low, high = _RANGE.validate_python(extra.get("range"))
            if 0 < high - low < 1e300:
                return low, high
        problem = "a mean needs the lowest and the highest usual score; write `range: [0, 50]`"
        raise KeyProblem(problem, "range" if "range" in extra else "of")

    @property
    def width(self) -> float:
        """Return what a tolerance of 1 comes to in the units of `epsilon`."""
        return self.range[1] - self.range[0] if self.range else 1.0

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.by and not self.group_epsilon:
            raise KeyProblem(
                "needs group_epsilon, since a harmless change moves a small group further than "
                "all prompts; add `group_epsilon: 0.3`, and let `calibrate` propose a better one",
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
        taken = ["groups"] * bool(self.by) + ["of", "range"] * bool(self.range)
        taken += ["of"] * (extra.get("of") == "share")
        return {key: value for key, value in extra.items() if key not in taken}

    @property
    def groups(self) -> tuple[str, ...]:
        """Return the tags listed for `by`. Without `by`, `groups` may be a scorer's option."""
        listed = (self.model_extra or {}).get("groups", ()) if self.by else ()
        try:
            return TrafficGroups(groups=listed).groups
        except ValidationError:
            problem = f"must list up to {MAX_GROUPS} tags, like [billing, search]"
            raise KeyProblem(problem, "groups") from None

    @property
    def tolerance(self) -> Tolerance:
        """Return the tolerance. For a mean, its epsilons are shares of the range."""
        shares = self.epsilon / self.width, (self.group_epsilon or 0.0) / self.width
        tolerance = Tolerance(shares[0], self.direction, self.bins, group_epsilon=shares[1])
        return replace(tolerance, means=bool(self.range), range=self.range)


class PromptSource(Spec):
    """`prompts: FILE` and `prompts: [rows]` are short for `path` and `rows`."""

    path: str | None = None
    rows: tuple[Any, ...] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None
    split: str | None = None
    logged: bool = False
    every_turn: bool = False
    episodes: bool = False
    replies: str | None = None
    sample: Count | None = Field(None, ge=10, le=200_000)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.path is None) == (self.rows is None):
            raise ValueError("give a file, builtin:NAME, or a list of prompts")
        if self.sample and self.path is None:
            raise KeyProblem("is about a file; give a `path`, or remove it", "sample")
        if self.split == "":
            raise KeyProblem("is empty; put the separator in quotes, like ';' or '|'", "split")
        if self.episodes and self.every_turn:
            raise KeyProblem("an episode gives one prompt; remove this", "every_turn")
        for key in ("every_turn", "episodes", "replies"):
            if getattr(self, key) and not self.logged:
                raise KeyProblem("is about a log; add `logged: true`, or remove it", key)
        return self

    def files(self, folder: Path) -> list[Path]:
        """Return the user's files that hold the prompts of a policy in that folder."""
        named = filter(None, (self.path, self.replies))
        return [folder / expand_home(path) for path in named if not path.startswith("builtin:")]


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
    alerts: Annotated[tuple[RouteSpec, ...], null_means(())] = ()
    diagnosis: Diagnosis | None = None
    health: Health = Health()
    privacy: Privacy = Privacy()
    retention: Retention = Retention()
    traffic: TrafficSettings = TrafficSettings()

    @model_validator(mode="before")
    @classmethod
    def _add_traffic_defaults(cls, data: Any) -> Any:
        return with_traffic_defaults(data) if isinstance(data, dict) else data

    @field_validator("prompts", mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, list):
            return {"rows": value}
        return {"path": value} if isinstance(value, str) or value is None else value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        behaviors = [behavior.name for behavior in self.behaviors]
        for key, names in (("behaviors", behaviors), ("alerts", self.route_names())):
            for index, name in enumerate(names):
                if name in names[:index]:
                    problem = f"{name!r} is used twice; give each entry its own name"
                    raise KeyProblem(problem, key, index, "name")
        return self

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        for index, behavior in enumerate(self.behaviors):
            if self.method == "paper" and behavior.direction != "any":
                fix = "remove it, or use the default method"
                problem = f"the paper's method has no direction; {fix}"
                raise KeyProblem(problem, "behaviors", index, "direction")
        features = {
            "groups": any(behavior.by for behavior in self.behaviors),
            "follow-ups": self.schedule.follow_up,
            "history": not self.paired,
            "means": any(behavior.range for behavior in self.behaviors),
        }
        for feature, used in features.items():
            if used and self.method == "paper":
                problem = f"paper has no {feature}; remove this, for the default method"
                raise KeyProblem(problem, "method")
        return self

    @model_validator(mode="after")
    def _check_traffic(self) -> Self:
        if getattr(self.candidate, "lag", None):
            raise KeyProblem("belongs to the reference; move it there", "candidate", "lag")
        if self.lag:
            self._check_lag()
        elif (len(self.posted) == 2) != bool(self.traffic.pair_by):
            problem = "is about two sides of traffic; remove it, since the candidate is asked"
            if len(self.posted) == 2:
                problem = "is required; use `id` if both sides get each request, or else `time`"
                problem += ". For a single stream, give the reference a `lag`"
            raise KeyProblem(problem, "traffic", "pair_by")
        if self.mode and self.retention.age <= self.traffic.settle:
            raise KeyProblem("lets rows expire before they settle; raise it", "retention", "age")
        if self.mode and self.schedule.follow_up:
            raise KeyProblem("traffic has no follow-ups; remove this", "schedule", "follow_up")
        for index, behavior in enumerate(self.behaviors):
            if behavior.groups and not self.mode:
                problem = "is for traffic; remove it, since the prompts' tags are the groups"
                raise KeyProblem(problem, "behaviors", index, "groups")
            if self.mode and behavior.by and not self.groups_of(behavior):
                problem = "traffic's groups are known in advance; use `by: topic`, or `by: tag`"
                raise KeyProblem(f"{problem} with `groups: [a, b]`", "behaviors", index, "by")
            if self.mode and behavior.topics not in (None, self.topic_count):
                problem = f"traffic has one set of topics; write {self.topic_count} here too"
                raise KeyProblem(problem, "behaviors", index, "topics")
        if self.traffic.groups and all(behavior.by != "tag" for behavior in self.behaviors):
            raise KeyProblem("needs a behavior with `by: tag`; add that", "traffic", "groups")
        return self

    def _check_lag(self) -> None:
        if self.traffic.pair_by:
            raise KeyProblem("is about two streams; remove it, or the `lag`", "traffic", "pair_by")
        if self.mode == "canary" and self.traffic.otlp and self.traffic.otlp.side_attribute:
            problem = "names a side, and a single stream has none; choose its calls with `where`"
            raise KeyProblem(problem, "traffic", "otlp")
        if self.lag < self.traffic.block:
            problem = f"is {self.lag:g} seconds, and so shorter than `traffic.block`"
            raise KeyProblem(f"{problem}; give it a unit, as in 7d", "reference", "lag")
        if self.lag + self.traffic.settle > self.retention.age:
            fix = f"shorten it, or write `retention: {{age: {int(self.lag // 86400) + 2}d}}`"
            raise KeyProblem(f"outlasts `retention.age`; {fix}", "reference", "lag")

    @model_validator(mode="after")
    def _check_max_tokens(self) -> Self:
        for spec in self.live.values():
            generation = self.generation.with_overrides(spec.generation)
            if spec.api == "anthropic" and not generation.max_tokens:
                raise KeyProblem("is required by api anthropic; add it", "generation", "max_tokens")
        return self

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if self.reference.api in ("recorded", "past") and not self.privacy.text_in_store:
            problem = "this reference is made of stored replies; remove this, or use a live one"
            raise KeyProblem(problem, "privacy", "text_in_store")
        if self.diagnosis and not self.privacy.text_in_store:
            problem = "a diagnosis stores replies; remove this, or `diagnosis`"
            raise KeyProblem(problem, "privacy", "text_in_store")
        return self

    @property
    def live(self) -> dict[Side, LiveSpec]:
        """Return the sides that can be asked."""
        sides = zip(SIDES, (self.reference, self.candidate), strict=True)
        return {side: spec for side, spec in sides if isinstance(spec, ModelSpec)}

    @property
    def posted(self) -> tuple[Side, ...]:
        """Return the sides that take traffic."""
        sides = zip(SIDES, (self.reference, self.candidate), strict=True)
        return tuple(side for side, spec in sides if isinstance(spec, TrafficSpec))

    @property
    def lag(self) -> float:
        """Return the age of the references if they are earlier traffic, and otherwise 0."""
        return self.reference.lag or 0.0 if isinstance(self.reference, TrafficSpec) else 0.0

    @property
    def sides_of_rows(self) -> tuple[Side, ...]:
        """Return the sides that a posted row may have. With a lag, a coin decides that later."""
        return self.posted[-1:] if self.lag else self.posted

    @property
    def topic_count(self) -> int:
        """Return into how many topics traffic is sorted. With a lag, they describe its mix."""
        wanted = [behavior.topics or 0 for behavior in self.behaviors if behavior.by == "topic"]
        if not (self.mode and (wanted or (self.lag and self.privacy.text_in_store))):
            return 0
        return max(wanted, default=0) or TRAFFIC_TOPICS

    @property
    def mode(self) -> Mode | None:
        if len(self.posted) == 2:
            return "mirrored" if self.traffic.pair_by == "id" else "canary"
        return "shadow" if isinstance(self.reference, TrafficSpec) else None

    @property
    def queue_limit(self) -> int:
        return self.retention.pairs * (2 if self.lag else len(self.posted))

    def groups_of(self, behavior: Behavior) -> tuple[str, ...]:
        """Return the tags that are a behavior's groups in a policy that takes traffic."""
        if behavior.by == "topic":
            return topic_tags(self.topic_count)
        return behavior.groups or self.traffic.groups if behavior.by == "tag" else ()

    @property
    def paired(self) -> bool:
        """Return whether each reply of the candidate is compared with one of the reference."""
        return not isinstance(self.reference, HistorySpec)

    def patience(self, now: float) -> float:
        """Return the seconds within which a round must end, or else the policy is not being tested.

        They cover one round more than `no_data_rounds`, since the daemon delays rounds to spread
        them out. The last round may then take its deadline twice: to ask, and to score.
        """
        rounds = self.schedule.span(now, self.health.no_data_rounds + 1)
        return rounds + 2 * self.schedule.deadline + _SLACK_SECONDS

    def route_names(self) -> list[str]:
        """Name each route for the outbox and metrics: by `name`, or like `webhook`, `webhook-2`."""
        seen: Counter[str] = Counter()
        names = []
        for route in self.alerts:
            seen[route.type] += route.name is None
            count = seen[route.type]
            names.append(route.name or (route.type if count == 1 else f"{route.type}-{count}"))
        return names
