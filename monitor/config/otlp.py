"""Which attributes of a span make it a row of a policy's traffic."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from monitor.config.fields import KeyProblem, Spec
from monitor.domain.messages import SIDES, Side

REQUEST_MODEL = "gen_ai.request.model"
_OF_THE_REPLY = re.compile(
    r"(output|error|exception|http\.status_code|(gen_ai|llm|http|(gen_ai\.)?openai)\.response"
    r"|gen_ai\.(output\.messages|completion|usage)"
    r"|llm\.(output_messages|model_name|finish_reason|token_count|usage|cost))(\.|$)"
)


def as_text(value: Any) -> str | None:
    """How a policy's values and a span's are compared. None for what is no single value."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None


def _value(value: Any) -> str:
    if not isinstance(value, str | int) or value == "":
        raise ValueError("must be text, a whole number, true or false; put it in quotes")
    return str(as_text(value))


def _of_the_request(name: str) -> str:
    if _OF_THE_REPLY.match(name):
        problem = f"{name} depends on the reply, which must not decide whether a call counts"
        raise ValueError(f"{problem}; use one that is set before the call, like {REQUEST_MODEL}")
    return name


_SEVERAL = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Attribute = Annotated[str, Field(min_length=1)]
Early = Annotated[Attribute, AfterValidator(_of_the_request)]
Earlies = Annotated[tuple[Early, ...], _SEVERAL]
Values = Annotated[tuple[Annotated[str, BeforeValidator(_value)], ...], _SEVERAL]


class Otlp(Spec):
    """`unit` is the first of its attributes that a span has. None stands for the usual ones."""

    side: Early | None = None
    reference: Values = ()
    candidate: Values = ()
    unit: Earlies | None = None
    id: Early | None = None
    tags: Earlies = ()
    scores: dict[str, Attribute] = Field({}, max_length=64)
    where: dict[Early, Annotated[Values, Field(min_length=1)]] = Field({})

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        if shared := set(self.values("reference")) & set(self.values("candidate")):
            raise KeyProblem(f"{min(shared)!r} is on both sides; keep it on one", "candidate")
        return self

    @property
    def side_attribute(self) -> str | None:
        return self.side or (REQUEST_MODEL if self.reference or self.candidate else None)

    def values(self, side: Side) -> tuple[str, ...]:
        return getattr(self, side) or (side,)

    def check_fit(self, pair_by: str | None) -> None:
        """Raises KeyProblem, with a place in `traffic`."""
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
            fix = "name an attribute that twins share, or `trace_id` if a trace has one call a side"
            raise KeyProblem(f"is required with `pair_by: id`; {fix}", "otlp", "id")


def default_otlp(pair_by: str | None) -> Otlp:
    """For a policy that has no `otlp` key, and is sent spans by name."""
    return Otlp(
        side="shiftwatch.side" if pair_by else None, id="shiftwatch.id" if pair_by == "id" else None
    )
