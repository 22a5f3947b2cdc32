"""JSON replies and tool calls."""

import json
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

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
    try:
        if not isinstance(schema, dict):
            return "is not a JSON Schema; write it as a mapping"
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"is not a JSON Schema ({one_line(error.message)}); correct it"
    return None


@lru_cache(1024)
def _written_problem(schema: str) -> str | None:
    """A log has the same few tools in every row, and checking a schema is slow."""
    return _schema_problem(json.loads(schema))


def _parameters(prompt: Prompt) -> dict[str, Any]:
    functions = (tool.get("function", tool) for tool in prompt.tools)
    return {function.get("name"): function.get("parameters") or {} for function in functions}


class Json(YesNo):
    """1 if the reply is JSON, and fits `schema`: a mapping, or the path of a file."""

    schema_: dict[str, Any] | None = Field(None, alias="schema")
    fenced: bool = False

    @field_validator("schema_", mode="before")
    @classmethod
    def _valid(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            path = Path((info.context or {}).get("folder", ".")) / value
            try:
                value = json.loads(path.read_bytes())
            except (OSError, ValueError, RecursionError):
                value = read_document(path).data  # YAML, or the error with its line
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
    """1 if the reply calls a tool."""

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return bool(reply.tool_calls)


class ToolName(YesNo):
    """1 if the first tool called is one of `expected`, or without that one that the logged reply
    called. `none` expects no call."""

    needs_expected: ClassVar[bool] = True

    def applies_to(self, prompt: Prompt) -> bool:
        return self.has_tags(prompt)

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged else super().problem_with(prompt)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        logged = [call.name for call in prompt.logged.tool_calls] if prompt.logged else []
        wanted = prompt.labels or logged or ["none"]
        return (reply.tool_calls[0].name if reply.tool_calls else "none") in wanted


class ToolArguments(YesNo):
    """1 if the reply calls tools, each one offered and with arguments that fit its schema."""

    def problem_with(self, prompt: Prompt) -> str | None:
        for name, schema in _parameters(prompt).items():
            if problem := _written_problem(json.dumps(schema)):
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
