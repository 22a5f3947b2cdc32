"""This module proposes the behaviors that suit a log."""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

from monitor.datasets.labels import MAX_KINDS
from monitor.domain.messages import Prompt, Reply
from monitor.policy.grouping import logged_tools
from monitor.scorers.base import normalize, words
from monitor.scorers.structure import Json, ToolArguments
from monitor.workflows.init.kinds import MIN_GROUP, grouping

SAMPLE = 5000
_FEW, _SOME, _NEARLY_ALL = 0.05, 0.1, 0.9
_FREE_WORDS = 4
_GROUP_EPSILONS = {"similarity": 0.5, "length": 0.5}
_GROUP_EPSILON = 0.3
"""A pass waits for every group, and a tight tolerance takes many pairs. Scores that are not yes or
no need more room, since any rewording moves them on each of a group's few prompts."""
_CODE_NAME = re.compile(
    r"(^|_)(sql|code|command|cmd|script|expression|filter|path|url|regex|pattern)s?$", re.I
)
_CODE = re.compile(
    r"[={}|]|\w\(|\s--?[a-z]|^\s*(?i:select\s.*\sfrom|insert into|delete from)\s", re.S
)
PolicyProposal = tuple[dict[str, Any], str]
"""A `PolicyProposal` has a behavior's keys, and the comment that says why it is proposed."""


def propose(prompts: Sequence[Prompt], *, tagged: bool) -> list[PolicyProposal]:
    """Propose behaviors. Each that looks at all of the prompts gets a group for each kind of
    request. If the prompts are `tagged`, their tags are those kinds."""
    kinds = grouping(prompts, tagged=tagged)

    def grouped(keys: dict[str, Any]) -> dict[str, Any]:
        if not kinds or keys.keys() & {"tags", "calls_only"}:
            return keys
        return keys | kinds | {"group_epsilon": _GROUP_EPSILONS.get(keys["scorer"], _GROUP_EPSILON)}

    return [(grouped(keys), why) for keys, why in _behaviors(prompts)]


def _behaviors(prompts: Sequence[Prompt]) -> Iterator[PolicyProposal]:
    sample = random.Random(0).sample(prompts, min(len(prompts), SAMPLE))
    logged = [prompt.logged for prompt in prompts if prompt.logged]
    yield from _of_log(sample, logged) if logged else _of_bare_prompts(prompts)
    calling = sum(bool(reply.tool_calls) for reply in logged) >= _SOME * len(prompts)
    if calling and not any(map(ToolArguments().problem_with, prompts)):
        why = "Arguments that fit their schema, even where they are ignored or unlike the log's."
        yield _guard("tool_arguments", 0.05, "down"), why
    if all(prompt.labels for prompt in prompts):
        yield {"name": "correct", **_guard("match", 0.03, "down")}, "Answers that match `expected`."
    yield _guard("refusal", 0.03, "up"), "Refusals and blocked replies."
    yield _guard("failed", 0.02, "up") | {"severity": "ticket"}, "Requests that fail."


def _guard(scorer: str, epsilon: float, direction: str) -> dict[str, Any]:
    return {"scorer": scorer, "epsilon": epsilon, "direction": direction}


def _of_bare_prompts(prompts: Sequence[Prompt]) -> Iterator[PolicyProposal]:
    if any(prompt.tools for prompt in prompts):
        yield {"scorer": "tool_called", "epsilon": 0.05}, "How often a tool is called."
    yield {"scorer": "length", "epsilon": 0.1}, "Replies that get longer or shorter."


def _of_log(prompts: Sequence[Prompt], logged: Sequence[Reply]) -> Iterator[PolicyProposal]:
    if any(reply.tool_calls for reply in logged) or any(prompt.tools for prompt in prompts):
        keys, why = _guard("same_call", 0.05, "down"), "The logged tools, with equal arguments."
        if free := _free_text(prompts):
            keys["ignore"], why = free, f"{why} Those in `ignore` look like free text."
        yield keys, why
        calling = [prompt for prompt in prompts if logged_tools(prompt)]
        # If no side can make the calls, this behavior is blind, and so keeps a gate from passing.
        unoffered = calling and not any(prompt.tools for prompt in calling)
        if unoffered or _FEW <= len(calling) / len(prompts) < 0.5:
            calls_only = {"name": "logged_calls", **keys, "epsilon": 0.1, "calls_only": True}
            yield calls_only, "The same among the logged calls, which words would outweigh."
    # To `same_call`, any words are as good as the logged ones, so even a few need this.
    worded = sum(bool(reply.text.strip()) for reply in logged) >= _SOME * len(logged)
    if worded or not all(reply.tool_calls for reply in logged):
        why = "Wording like the log's. If another wording is fine, use `preference` instead."
        yield _guard("similarity", 0.1, "down"), why
    yield from _structure(prompts)


def _structure(prompts: Sequence[Prompt]) -> Iterator[PolicyProposal]:
    def is_json(prompt: Prompt, *, fenced: bool) -> bool:
        reply = prompt.logged or Reply("")
        nested = reply.text.lstrip()[:1] in ("{", "[", "`")  # A bare number is JSON too.
        return nested and bool(_JSON[fenced].score_one(prompt, reply))

    if not (parsed := [prompt for prompt in prompts if is_json(prompt, fenced=True)]):
        return
    keys = _guard("json", 0.02, "down")
    if sum(is_json(prompt, fenced=False) for prompt in parsed) < _NEARLY_ALL * len(parsed):
        keys["fenced"] = True
    sizes = Counter(tag for prompt in prompts for tag in set(prompt.tags))
    within = Counter(tag for prompt in parsed for tag in set(prompt.tags))
    tags = sorted(tag for tag, n in within.items() if n >= max(_NEARLY_ALL * sizes[tag], MIN_GROUP))
    if len(parsed) < _NEARLY_ALL * len(prompts) and 0 < len(tags) <= MAX_KINDS:
        keys["tags"] = tags
    if "tags" in keys or len(parsed) >= _SOME * len(prompts):
        yield keys, "Replies that parse as JSON. Add `schema` to check their shape."


_JSON = {fenced: Json(fenced=fenced) for fenced in (False, True)}


def _free_text(prompts: Sequence[Prompt]) -> list[str]:
    """Return the tool arguments that hold free text, which a model never writes twice alike. An
    argument that copies from the conversation, or takes one of a few values, can be compared, and
    code must be."""
    seen: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
    for prompt in prompts:
        calls = prompt.logged.tool_calls if prompt.logged else ()
        conversation = normalize(prompt.text) if calls else ""
        for call in calls:
            with suppress(ValueError, RecursionError):
                for path, text in _texts(call.name, json.loads(call.arguments)):
                    seen[path].append((text, normalize(text) in conversation))
    return sorted(
        path
        for path, uses in seen.items()
        if median(_length(text) for text, _ in uses) >= _FREE_WORDS
        and not (
            _CODE_NAME.search(path.rpartition(".")[2]) or _mostly_code(text for text, _ in uses)
        )
        and 2 * sum(copied for _, copied in uses) < len(uses)
        and (2 * len(set(uses)) > len(uses) or median(len(text) for text, _ in uses) > 80)
    )


def _mostly_code(texts: Iterable[str]) -> bool:
    matches = [bool(_CODE.search(text)) for text in texts]
    return 2 * sum(matches) > len(matches)


def _length(text: str) -> float:
    """Count words. A date, a web address or an id is one word, and so are two Han characters."""
    return sum(1 if word.isascii() else max(len(words(word)) / 2, 1) for word in text.split())


def _texts(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _texts(f"{path}.{key}", member)
    elif isinstance(value, list):
        for member in value:
            yield from _texts(path, member)
