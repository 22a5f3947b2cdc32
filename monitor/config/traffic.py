"""These specs say how a policy makes pairs of live traffic."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from monitor.config.fields import Duration, KeyProblem, Spec, Texts, null_means, parse_pause
from monitor.config.otlp import Otlp
from monitor.domain.groups import LATER, MAX_GROUPS
from monitor.domain.text import printable
from monitor.domain.trace_links import checked_template

FREE_PAIRS = 1000
"""`schedule.pairs` has this default where both sides are traffic and no judge is asked."""
Wait = Annotated[float, BeforeValidator(lambda value: parse_pause(str(value)))]


class TrafficGroups(Spec):
    groups: Texts = Field((), max_length=MAX_GROUPS)

    @field_validator("groups")
    @classmethod
    def _check_groups(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if any(not name.strip() or name != printable(name) for name in names):
            raise ValueError("has a tag that is blank or has control characters; remove it")
        if LATER in names:
            raise ValueError(f"has {LATER!r}, which names the test of later turns; rename that tag")
        return tuple(sorted(set(names)))


class TrafficSettings(TrafficGroups):
    """`TrafficSettings` has the keys of `traffic`. Its `groups` serve every behavior that has
    `by: tag` and lists no groups itself."""

    pair_by: Literal["id", "time"] | None = None
    rows: Literal["replies", "episodes"] = "replies"
    link: str | None = None
    settle: Wait = 120.0
    block: Duration = 60.0
    session: Wait = 1800.0
    otlp: Annotated[Otlp | None, null_means({})] = None

    @field_validator("link")
    @classmethod
    def _check_link(cls, link: str | None) -> str | None:
        return link and checked_template(link)

    @model_validator(mode="after")
    def _check_otlp(self) -> Self:
        if self.otlp:
            self.otlp.check_fit(self.pair_by)
        return self


def with_traffic_defaults(policy: dict[str, Any]) -> dict[str, Any]:
    """Check which sides of a raw policy take traffic, and return it with traffic's defaults."""
    reference_api, candidate_api = (
        side.get("api") if isinstance(side, dict) else None
        for side in map(policy.get, ("reference", "candidate"))
    )
    if candidate_api == "traffic" and reference_api != "traffic":
        why = "is compared only with other traffic"
        if reference_api in ("history", "past"):
            why = "needs a lag of whole days, since users' questions drift by the hour"
        fix = "use `{api: traffic}` here, or for a single stream `{api: traffic, lag: 7d}`"
        raise KeyProblem(f"traffic {why}; {fix}", "reference")
    if reference_api != "traffic":
        if "traffic" in policy:
            raise KeyProblem("needs `reference: {api: traffic}`; add that, or remove it", "traffic")
        return policy
    if "prompts" in policy:
        raise KeyProblem("traffic brings its own prompts; remove this", "prompts")
    policy = policy | {"prompts": {"rows": []}, "traffic": policy.get("traffic") or {}}
    if candidate_api == "traffic" and policy["reference"].get("lag"):
        policy = _with_lag_defaults(policy)
    behaviors, schedule = policy.get("behaviors"), policy.get("schedule", {"every": 300})
    if candidate_api == "traffic" and isinstance(behaviors, list) and isinstance(schedule, dict):
        judged = any(isinstance(keys, dict) and "endpoint" in keys for keys in behaviors)
        policy["schedule"] = schedule if judged else {"pairs": FREE_PAIRS, **schedule}
    return policy


def _with_lag_defaults(policy: dict[str, Any]) -> dict[str, Any]:
    """A change in what users ask can raise such a policy's alerts, so they are tickets."""
    traffic, behaviors = policy["traffic"], policy.get("behaviors")
    if isinstance(traffic, dict) and traffic.get("pair_by") == "time":
        policy = policy | {"traffic": traffic | {"pair_by": None}}
    if not isinstance(behaviors, list):
        return policy
    tickets = [
        {"severity": "ticket"} | keys if isinstance(keys, dict) else keys for keys in behaviors
    ]
    return policy | {"behaviors": tickets}
