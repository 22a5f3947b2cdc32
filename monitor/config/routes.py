"""These specs describe the routes by which alerts are delivered."""

from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from monitor.config.fields import (
    Duration,
    KeyProblem,
    Name,
    Spec,
    Url,
    Variable,
    check_url,
    read_secret,
)
from monitor.domain.behavior import Severity

LabelName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Route(Spec):
    """Every route has these keys. `url_env` is for a URL that is a secret."""

    name: Name | None = None
    url: Url | None = None
    url_env: Variable | None = None
    timeout: Duration = 10.0
    severities: tuple[Severity, ...] = ("page", "ticket")

    @model_validator(mode="after")
    def _check_url_is_set(self) -> Self:
        if not (self.url or self.url_env) or {"url", "url_env"} <= self.model_fields_set:
            raise KeyProblem("set either url or url_env", "url")
        return self

    def address(self) -> str:
        return check_url(read_secret(self.url_env) or self.url or "")

    def secret(self) -> str | None:
        return None


class WebhookSpec(Route):
    type: Literal["webhook"]
    secret_env: Variable | None = None

    def secret(self) -> str | None:
        return read_secret(self.secret_env)


class AlertmanagerSpec(Route):
    """This route reaches one Alertmanager, so a policy lists each replica as a route."""

    type: Literal["alertmanager"]
    resend: Duration = 60.0
    labels: dict[LabelName, str] = Field(default_factory=dict)


class SlackSpec(Route):
    type: Literal["slack"]


class PagerDutySpec(Route):
    type: Literal["pagerduty"]
    routing_key_env: Variable
    url: Url | None = "https://events.pagerduty.com/v2/enqueue"
    severities: tuple[Severity, ...] = ("page",)

    def secret(self) -> str | None:
        return read_secret(self.routing_key_env)


class AppriseSpec(Route):
    type: Literal["apprise"]
    url: str | None = None

    @model_validator(mode="after")
    def _check_installed(self) -> Self:
        if find_spec("apprise") is None:
            raise KeyProblem("needs an extra; install shiftwatch with [apprise]", "type")
        return self

    def address(self) -> str:
        return read_secret(self.url_env) or self.url or ""


RouteSpec = Annotated[
    WebhookSpec | AlertmanagerSpec | SlackSpec | PagerDutySpec | AppriseSpec,
    Field(discriminator="type"),
]
