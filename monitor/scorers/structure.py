"""These scorers check JSON replies and tool calls."""

import json
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from jsonschema import SchemaError
from jsonschema.validators import Draft202012Validator, validator_for
from pydantic import Field, ValidationInfo, field_validator

from monitor.config.document import read_document
from monitor.domain.messages import Prompt, Reply
from monitor.domain.text import one_line
from monitor.scorers.base import YesNo
from monitor.scorers.schemas import fits

_FENCE = re.compile(r"```[a-zA-Z]*\s(.*)```", re.DOTALL)


def _schema_problem(schema: Any) -> str | None:
    if not isinstance(schema, dict):
        return "is not a JSON Schema; write it as a mapping"
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"is not a JSON Schema ({one_line(error.message)}); correct it"
    return None


@lru_cache(1024)
def _cached_schema_problem(schema: str) -> str | None:
    """Check each schema once, since that is slow and a log has the same tools in every row."""
    return _schema_problem(json.loads(schema))


def _parameters(prompt: Prompt) -> dict[str, Any]:
    functions = (tool.get("function", tool) for tool in prompt.tools)
    return {function.get("name"): function.get("parameters") or {} for function in functions}


class Json(YesNo):
    """The score is 1 if the reply is JSON that fits `schema`: a mapping, or the path of a file."""

    schema_: dict[str, Any] | None = Field(None, alias="schema")
    fenced: bool = False

    @field_validator("schema_", mode="before")
    @classmethod
    def _read_schema(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            path = Path((info.context or {}).get("folder", ".")) / value
            try:
                value = json.loads(path.read_bytes())
            except (OSError, ValueError, RecursionError):
                value = read_document(path).data  # This reads YAML, or names the bad line.
        if problem := _schema_problem(value):
            raise ValueError(problem)
        return value

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        fence = _FENCE.fullmatch(reply.text.strip()) if self.fenced else None
        try:
            return fits(fence[1] if fence else reply.text, self.schema_)
        except TimeoutError:
            return math.nan


class ToolCalled(YesNo):
    """The score is 1 if the reply calls a tool."""

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return bool(reply.tool_calls)


class ToolName(YesNo):
    """The score is 1 if the first tool called is one of `expected`, or else one that the logged
    reply called. The name `none` expects no call."""

    needs_expected = True

    def applies_to(self, prompt: Prompt) -> bool:
        return self.has_tags(prompt)

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged else super().problem_with(prompt)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        logged = [call.name for call in prompt.logged.tool_calls] if prompt.logged else []
        wanted = prompt.labels or logged or ["none"]
        return (reply.tool_calls[0].name if reply.tool_calls else "none") in wanted


class ToolArguments(YesNo):
    """The score is 1 if the reply calls only offered tools, with arguments that fit the schemas."""

    def problem_with(self, prompt: Prompt) -> str | None:
        for name, schema in _parameters(prompt).items():
            if problem := _cached_schema_problem(json.dumps(schema)):
                return f"has a tool {name!r} whose `parameters` {problem}"
        return None if prompt.tools else "has no `tools`; add them, or narrow this with `tags`"

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        offered = _parameters(prompt)
        try:
            return bool(reply.tool_calls) and all(
                call.name in offered and fits(call.arguments or "{}", offered[call.name])
                for call in reply.tool_calls
            )
        except TimeoutError:
            return math.nan
