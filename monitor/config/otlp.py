"""This spec says which attributes of an OpenTelemetry span make it a row of a policy's traffic."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from monitor.config.fields import KeyProblem, Spec
from monitor.domain.messages import SIDES, Side

REQUEST_MODEL = "gen_ai.request.model"
_REPLY_ATTRIBUTE = re.compile(
    r"(output|error|exception|http\.status_code|(gen_ai|llm|http|(gen_ai\.)?openai)\.response"
    r"|gen_ai\.(output\.messages|completion|usage)"
    r"|llm\.(output_messages|model_name|finish_reason|token_count|usage|cost))(\.|$)"
)


def as_text(value: Any) -> str | None:
    """Return a scalar as the text by which a policy's value and a span's are compared, or None."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None


def _check_value(value: Any) -> str:
    if not isinstance(value, str | int) or value == "":
        raise ValueError("must be text, a whole number, true or false; put it in quotes")
    return str(as_text(value))


def _check_request_attribute(name: str) -> str:
    if _REPLY_ATTRIBUTE.match(name):
        problem = f"{name} depends on the reply, which must not decide whether a call counts"
        raise ValueError(f"{problem}; use one that is set before the call, like {REQUEST_MODEL}")
    return name


_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Attribute = Annotated[str, Field(min_length=1)]
RequestAttribute = Annotated[Attribute, AfterValidator(_check_request_attribute)]
RequestAttributes = Annotated[tuple[RequestAttribute, ...], _AS_LIST]
Values = Annotated[tuple[Annotated[str, BeforeValidator(_check_value)], ...], _AS_LIST]


class Otlp(Spec):
    """`Otlp` has the keys of `traffic.otlp`. A row's unit is the first attribute in `unit` that its
    span has. Without `unit`, the usual names for a user or a session are tried."""

    side: RequestAttribute | None = None
    reference: Values = ()
    candidate: Values = ()
    unit: RequestAttributes | None = None
    id: RequestAttribute | None = None
    tags: RequestAttributes = ()
    scores: dict[str, Attribute] = Field({}, max_length=64)
    where: dict[RequestAttribute, Annotated[Values, Field(min_length=1)]] = Field({})

    @model_validator(mode="after")
    def _check_sides_differ(self) -> Self:
        if shared := set(self.values("reference")) & set(self.values("candidate")):
            raise KeyProblem(f"{min(shared)!r} is on both sides; keep it on one", "candidate")
        return self

    @property
    def side_attribute(self) -> str | None:
        return self.side or (REQUEST_MODEL if self.reference or self.candidate else None)

    def values(self, side: Side) -> tuple[str, ...]:
        return getattr(self, side) or (side,)

    def check_fit(self, pair_by: str | None) -> None:
        """Raise KeyProblem, with a place under `traffic`, if these keys do not suit `pair_by`."""
        if not pair_by and self.candidate:
            problem = "is for two sides of traffic; remove it, or set `traffic.pair_by`"
            raise KeyProblem(problem, "otlp", "candidate")
        if pair_by and not self.side_attribute:
            fix = "name the attribute that does, or the two models in `reference` and `candidate`"
            raise KeyProblem(f"is required, to tell the sides apart; {fix}", "otlp", "side")
        for side in SIDES[: 2 if pair_by else 1]:
            if self.side_attribute == REQUEST_MODEL and not getattr(self, side):
                raise KeyProblem("is required; name the model that is asked for", "otlp", side)
        if pair_by == "id" and not self.id:
            fix = "name an attribute that both sides' spans share, "
            fix += "or `trace_id` if a trace has one call a side"
            raise KeyProblem(f"is required with `pair_by: id`; {fix}", "otlp", "id")


def default_otlp(pair_by: str | None) -> Otlp:
    """Return the settings of a policy that has no `otlp` key, and is sent spans by its name."""
    return Otlp(
        side="shiftwatch.side" if pair_by else None, id="shiftwatch.id" if pair_by == "id" else None
    )
