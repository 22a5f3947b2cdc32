"""This module reads and checks policy files. Its errors name the file, the key and the fix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from monitor.config.candidates import Family, as_member, keys_of_candidate, one_of
from monitor.config.document import Document, Place, read_document
from monitor.config.fields import KeyProblem
from monitor.config.policy import Policy
from monitor.domain.errors import InputError, suggest

T = TypeVar("T")

_MAX_PROBLEMS = 10
_MAPPING = "must be a mapping, like {key: value}"
_NUMBER = "must be a number, like 0.02"
_INTEGER = "must be a whole number, like 32"
_WORDING = {
    "missing": "is required; add it",
    "model_type": _MAPPING,
    "model_attributes_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": "must be a list; start each entry with a dash",
    "string_type": "must be text; put it in quotes",
    "float_parsing": _NUMBER,
    "float_type": _NUMBER,
    "int_parsing": _INTEGER,
    "int_type": _INTEGER,
    "int_from_float": _INTEGER,
    "bool_parsing": "must be true or false",
    "too_short": "is empty; add an entry",
}
_POLICY = TypeAdapter(Policy)


@dataclass(frozen=True)
class PolicyFile:
    policy: Policy
    document: Document
    family: Family | None = None


def read_policy_file(path: Path) -> PolicyFile:
    return policy_in(read_document(path))


def policy_in(document: Document) -> PolicyFile:
    if not isinstance(document.data, dict):
        raise document.error((), "is not a policy; `shiftwatch init` writes one to start from")
    first = one_of(document)
    if not first.candidate:
        return PolicyFile(validate(_POLICY, document.data, document), document)
    policy, family = as_member(validate(_POLICY, keys_of_candidate(first), first), first)
    return PolicyFile(policy, first, family)


def policy_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the `listed_files`, each once, however many names it has."""
    return list({file.resolve(): file for file in listed_files(paths)}.values())


def listed_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files named, and the .yaml and .yml files directly in the folders named."""
    listed: list[Path] = []
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(
                file
                for file in path.iterdir()
                if file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")
            )
            if not files:
                raise InputError(f"{path}: holds no .yaml file; `shiftwatch init` writes one")
        listed += files
    return listed


def validate(adapter: TypeAdapter[T], data: Any, document: Document, place: Place = ()) -> T:
    """Check `data`, which stands at `place` in `document`."""
    try:
        function_sources = {"given": document.given, "host_function": document.host_function}
        context = {"folder": document.path.parent, **function_sources}
        return adapter.validate_python(data, context=context)
    except ValidationError as failure:
        lines = [
            f"{document.locate((*place, *inner))}: {problem}"
            for inner, problem in problems(failure, data)
        ]
        raise InputError("\n".join(lines)) from None


def problems(failure: ValidationError, data: Any) -> list[tuple[Place, str]]:
    """Return each problem's place and message. No value is quoted, since it may be a secret."""
    # A list whose entries are all bad is not also "empty".
    errors = [
        error for error in failure.errors() if error["type"] != "too_short" or not error["input"]
    ]
    return [_describe(error, data) for error in errors[:_MAX_PROBLEMS]]


def _describe(error: Mapping[str, Any], data: Any) -> tuple[Place, str]:
    place, context, kind = _without_tags(error["loc"], data), error.get("ctx", {}), error["type"]
    cause = context.get("error")
    if isinstance(cause, Exception):
        return (*place, *(cause.place if isinstance(cause, KeyProblem) else ())), str(cause)
    if kind.startswith("union_tag"):
        place = (*place, context["discriminator"].strip("'"))
        if kind == "union_tag_not_found":
            return place, _WORDING["missing"]
        known = context["expected_tags"].replace("'", "").split(", ")
        return place, f"is unknown; {suggest(context['tag'], known)}"
    return place, _WORDING.get(kind, error["msg"].replace("Input should", "must"))


def _without_tags(location: Place, data: Any) -> Place:
    """Remove a union's tag, such as `openai`, which pydantic puts among the file's keys."""
    place = []
    for step in location:
        if isinstance(data, dict):
            if step not in data and step in (data.get("api"), data.get("type")):
                continue
            data = data.get(step)
        elif isinstance(data, list) and isinstance(step, int):
            data = data[step]
        place.append(step)
    return tuple(place)
