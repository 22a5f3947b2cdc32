"""Scorers by name, import path or entry point."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from monitor.config import functions
from monitor.config.document import Document, Place
from monitor.config.load import problems, validate
from monitor.config.policy import Behavior
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer
from monitor.scorers.provided import Provided

ENTRY_POINTS = "shiftwatch.scorers"
# Name: module and class. A module is imported only when one of its scorers is used.
BUILTIN = {
    "bleu": "overlap:Bleu",
    "chrf": "overlap:Chrf",
    "classifier": "neural:Classifier",
    "completion_tokens": "health:CompletionTokens",
    "embedding": "neural:Embedding",
    "empty": "health:Empty",
    "failed": "health:Failed",
    "first_token": "health:FirstToken",
    "foreign_script": "health:ForeignScript",
    "json": "structure:Json",
    "judge": "judge:Judge",
    "latency": "health:Latency",
    "length": "surface:Length",
    "logprobs": "fingerprints:Logprobs",
    "match": "answers:Match",
    "numeric": "answers:Numeric",
    "preference": "preference:Preference",
    "prompt_tokens": "health:PromptTokens",
    "provided": "provided:Provided",
    "reasoning_tokens": "health:ReasoningTokens",
    "refusal": "refusal:Refusal",
    "regex": "surface:Regex",
    "repetition": "health:Repetition",
    "rouge": "overlap:Rouge",
    "same_call": "logged:SameCall",
    "similarity": "logged:Similarity",
    "template_leak": "health:TemplateLeak",
    "text": "fingerprints:Text",
    "tokens_per_second": "health:TokensPerSecond",
    "tool_arguments": "structure:ToolArguments",
    "tool_called": "structure:ToolCalled",
    "tool_name": "structure:ToolName",
    "toxicity": "neural:Toxicity",
    "truncated": "health:Truncated",
    "zero_shot": "neural:ZeroShot",
}


def find_scorer(name: str, folder: Path = Path()) -> type[Scorer]:
    """`module:name` is looked for among installed packages, and then in `folder`."""
    if name in BUILTIN:
        return pkgutil.resolve_name(f"monitor.scorers.{BUILTIN[name]}")
    path = import_path(name)
    return as_scorer(functions.find(path, folder), path)


def import_path(name: str) -> str:
    """Return the `module:name` of a scorer that is not built in."""
    if ":" in name:
        return name
    plugins = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    path = plugins.get(name, name)
    if ":" not in path:
        raise InputError(f"{name!r} is not a scorer; {suggest(name, [*BUILTIN, *plugins])}")
    return path


def scorer_of(document: Document, place: Place, behavior: Behavior) -> Scorer:
    """Build the scorer of the behavior that stands at that place in a policy."""
    with document.at(*place, "scorer"):
        name, folder = behavior.scorer, document.path.parent
        given = document.given.get(name)
        kind = find_scorer(name, folder) if given is None else as_scorer(given, name)
    known = [*(f.alias or name for name, f in kind.model_fields.items()), *Behavior.model_fields]
    for key in behavior.options:
        if key not in known:
            raise document.error((*place, key), f"unknown key; {suggest(key, known)}")
    named = {"score": behavior.name} if issubclass(kind, Provided) else {}
    return validate(TypeAdapter(kind), named | behavior.options, document, place)


def configured(name: str, options: Mapping[str, Any]) -> Scorer:
    """A scorer as `--scorer` and `--option` give it."""
    try:
        return find_scorer(name).model_validate(options)
    except ValidationError as error:
        lines = [
            f"--scorer {name} --option {'.'.join(map(str, place))}: {problem}"
            for place, problem in problems(error, options)
        ]
        raise InputError("\n".join(lines)) from None


def as_scorer(found: Any, path: str) -> type[Scorer]:
    if isinstance(found, type) and issubclass(found, Scorer):
        return found
    if isinstance(found, type) or not callable(found):
        raise InputError(f"{path} is no scorer; use a function or a subclass of monitor.Scorer")
    if inspect.iscoroutinefunction(found):
        raise InputError(f"{path} is async, and a scorer is a plain function; remove `async`")
    return _from_function(found)


def _from_function(function: Callable[[Prompt, Reply], float]) -> type[Scorer]:
    class Function(Scorer):
        def score_one(self, prompt: Prompt, reply: Reply) -> float:
            return function(prompt, reply)

    return Function
