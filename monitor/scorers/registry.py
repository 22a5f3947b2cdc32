"""This module finds the scorer that a policy names, and builds it with the policy's options.

A name is a key of `BUILTIN`, an installed entry point, or a user's `module:name`. To add a built-in
scorer, write its class (`surface.Length` is the simplest), add it to `BUILTIN`, and describe it in
docs/reference/scorers.md. tests/scorers/test_scorer_contract.py then checks it with the others.
That test wants a docstring on the class, and sample values in its `OPTIONS` for required options.
"""

import inspect
import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from monitor.config import functions
from monitor.config.document import Document, Place
from monitor.config.fields import keys_of
from monitor.config.load import problems, validate
from monitor.config.policy import Behavior
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import NEEDS_MEMORY, Scorer
from monitor.scorers.provided import Provided

ENTRY_POINTS = "shiftwatch.scorers"
# Each value is a module of this package and a class in it. Modules are imported on first use.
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
    "looped": "episodes:Looped",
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
    "steps": "episodes:Steps",
    "template_leak": "health:TemplateLeak",
    "text": "fingerprints:Text",
    "tokens_per_second": "health:TokensPerSecond",
    "tool_arguments": "structure:ToolArguments",
    "tool_called": "structure:ToolCalled",
    "tool_errors": "episodes:ToolErrors",
    "tool_mix": "episodes:ToolMix",
    "tool_name": "structure:ToolName",
    "toxicity": "neural:Toxicity",
    "truncated": "health:Truncated",
    "unusual": "unusual:Unusual",
    "used_tool": "episodes:UsedTool",
    "zero_shot": "neural:ZeroShot",
}


def find_scorer(name: str, folder: Path = Path()) -> type[Scorer]:
    """Return the named scorer's class. A user's module may be installed, or lie in `folder`."""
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
    """Build a behavior's scorer. Errors point to `place`, where the behavior is in the policy."""
    with document.at(*place, "scorer"):
        name, folder = behavior.scorer, document.path.parent
        given = document.given.get(name)  # The Python API can pass a function itself.
        scorer_class = find_scorer(name, folder) if given is None else as_scorer(given, name)
    known = [*keys_of(scorer_class), *Behavior.model_fields]
    if {"of", "range"} & (behavior.options.keys() - {*known}):
        key = "of" if "of" in behavior.options else "range"
        raise document.error((*place, key), "is for a mean; write `of: mean, range: [LOW, HIGH]`")
    for key in behavior.options:
        if key not in known:
            raise document.error((*place, key), f"unknown key; {suggest(key, known)}")
    defaults = {"score": behavior.name} if issubclass(scorer_class, Provided) else {}
    return validate(TypeAdapter(scorer_class), defaults | behavior.options, document, place)


def scorer_from_flags(name: str, options: Mapping[str, Any]) -> Scorer:
    """Build the scorer that a command's `--scorer` and `--option` flags describe."""
    try:
        scorer = find_scorer(name).model_validate(options)
    except ValidationError as error:
        lines = [
            f"--scorer {name} --option {'.'.join(map(str, place))}: {problem}"
            for place, problem in problems(error, options)
        ]
        raise InputError("\n".join(lines)) from None
    if scorer.learns():
        raise InputError(f"--scorer {name} {NEEDS_MEMORY}")
    return scorer


def as_scorer(code: Any, path: str) -> type[Scorer]:
    """Return a user's `Scorer` subclass as it is, or wrap a plain function in one."""
    if isinstance(code, type) and issubclass(code, Scorer):
        return code
    if isinstance(code, type) or not callable(code):
        raise InputError(f"{path} is no scorer; use a function or a subclass of monitor.Scorer")
    if inspect.iscoroutinefunction(code):
        raise InputError(f"{path} is async, and a scorer is a plain function; remove `async`")

    class Function(Scorer):
        def score_one(self, prompt: Prompt, reply: Reply) -> float:
            return code(prompt, reply)

    return Function
