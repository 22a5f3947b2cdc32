"""In the daemon, a user's scorer runs in a child process, and a `HostedScorer` forwards to it."""

import asyncio
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from monitor.config.document import Document, Place
from monitor.config.endpoint import LiveSpec, PythonSpec
from monitor.config.load import validate
from monitor.config.policy import Behavior
from monitor.domain.errors import explain
from monitor.domain.messages import Endpoint, Outcome, Prompt
from monitor.isolation.child import ask_daemon, run_interruptibly
from monitor.isolation.proxies import CallLost, Hosts
from monitor.scorers.base import Sample, Scorer, Scores
from monitor.scorers.registry import import_path, scorer_of

# A child process is asked about these methods of `Scorer` once, when the policy is read.
_OF_PROMPTS = ("applies_to", "has_tags", "problem_with")
_CONSTANT = ("yes_no", "default_epsilon", "slack", "logprobs_needed", "shape", "identity")
_OVERRIDABLE = (*_OF_PROMPTS, "looks_at", "extracted_from", "can_read", "score_async")


def overrides(scorer: Scorer, method: str) -> bool:
    """Return whether a scorer overrides that method of `Scorer`."""
    if isinstance(scorer, HostedScorer):
        return method == "load" or method in scorer.facts["overrides"]
    return getattr(type(scorer), method) is not getattr(Scorer, method)


def about_each(scorer: Scorer, method: str, samples: Sequence[Sample]) -> list[Any]:
    """Return the result of `extracted_from` or `can_read` for each sample, or None where it fails.
    A child process gets one call for all the samples, which may raise `CallLost`."""
    if isinstance(scorer, HostedScorer):
        return scorer.proxy.wait("about_each", method, samples) if samples else []
    results: list[Any] = [None] * len(samples)
    for index, sample in enumerate(samples):
        with suppress(Exception):
            results[index] = _call_for_json(scorer, method, *sample)
    return results


def _call_for_json(scorer: Scorer, method: str, *arguments: Any) -> str | bool | None:
    """Call a scorer's method, and return the result as a JSON value."""
    result = getattr(scorer, method)(*arguments)
    if method == "extracted_from":
        return None if result is None else str(result)
    return (str(result) if result else None) if method == "problem_with" else bool(result)


def _constant(method: str) -> Callable[..., Any]:
    return lambda self: self.facts[method]


def _forwarded(method: str) -> Callable[..., Any]:
    def forward(self: "HostedScorer", subject: Any, *rest: Any) -> Any:
        if not overrides(self, method):
            return getattr(Scorer, method)(self, subject, *rest)
        if method in self.answers and subject.key in self.answers[method]:
            return self.answers[method][subject.key]
        return self.proxy.wait("forward", method, subject, *rest)

    return forward


class HostedScorer(Scorer):
    """This stand-in for a user's scorer calls the child process only for what can change."""

    proxy: Any
    facts: Mapping[str, Any]  # `_ServedScorer.describe` lists them.
    answers: Mapping[str, Mapping[str, Any]]  # These are results by method and by prompt key.
    judge: Any

    yes_no: ClassVar = _constant("yes_no")
    default_epsilon: ClassVar = _constant("default_epsilon")
    slack: ClassVar = _constant("slack")
    logprobs_needed: ClassVar = _constant("logprobs_needed")
    identity: ClassVar = _constant("identity")
    applies_to: ClassVar = _forwarded("applies_to")
    has_tags: ClassVar = _forwarded("has_tags")
    problem_with: ClassVar = _forwarded("problem_with")
    looks_at: ClassVar = _forwarded("looks_at")
    extracted_from: ClassVar = _forwarded("extracted_from")
    can_read: ClassVar = _forwarded("can_read")

    def model_post_init(self, _: Any) -> None:
        vars(self).update(self.facts["class"])

    def shape(self) -> tuple[int, ...]:
        return tuple(self.facts["shape"])

    def helper(self) -> LiveSpec | None:
        return self.judge

    def helper_calls(self, replies: int) -> int:
        return self.facts["helper_calls"][replies]

    def load(self) -> None:
        self.proxy.wait("load", loading=True)

    def score(self, samples: Sequence[Sample]) -> Scores:
        return np.array(self.proxy.wait("score", samples, None), np.float64)

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        loop = asyncio.get_running_loop()

        async def consult(prompt: Mapping[str, Any] | None) -> Outcome | None:
            assert helper
            work = helper.ask(Prompt.from_json(prompt)) if prompt else helper.turn()
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

        concurrency = helper and helper.concurrency
        scores = await self.proxy.call("score", samples, concurrency, callback=consult)
        return np.array(scores, np.float64)


def hosted_scorer(
    hosts: Hosts,
    document: Document,
    place: Place,
    behavior: Behavior,
    prompts: Sequence[Prompt],
    deadline: float,
) -> HostedScorer:
    """Build a behavior's scorer in a child process, and return its stand-in."""
    with document.at(*place, "scorer"):
        path = import_path(behavior.scorer)
    recipe = partial(_ServedScorer, Document(document.path, lines=document.lines), place, behavior)
    settings, title = repr((behavior.name, behavior.options)), f"the scorer of {behavior.name}"
    fields = {"caller": str(document.path), "title": title, "seconds": deadline}
    try:
        proxy, facts = hosts.build(path, document.path, recipe, settings, **fields)
        methods, answers = [method for method in _OF_PROMPTS if method in facts["overrides"]], {}
        if methods and prompts:
            answers = proxy.for_reload.wait("about_prompts", methods, prompts, loading=True)
    except CallLost as error:
        raise document.error((*place, "scorer"), str(error)) from None
    judge = facts["helper"] and pickle.loads(bytes.fromhex(facts["helper"]))
    if isinstance(judge, PythonSpec):
        judge = validate(TypeAdapter(PythonSpec), judge, document, place)
    return HostedScorer(tags=facts["tags"], proxy=proxy, facts=facts, answers=answers, judge=judge)


class _ServedScorer:
    """This class wraps the user's scorer in the child process, and serves `HostedScorer`."""

    def __init__(self, document: Document, place: Place, behavior: Behavior) -> None:
        self._name, self._scorer = behavior.name, scorer_of(document, place, behavior)

    def describe(self) -> dict[str, Any]:
        scorer = self._scorer
        if judge := scorer.helper():  # The copy leaves out a Python judge's function.
            judge = type(judge).model_construct(judge.model_fields_set, **dict(judge))
        return {
            **{method: getattr(scorer, method)() for method in _CONSTANT},
            "class": {name: getattr(scorer, name) for name in sorted(Scorer.__class_vars__)},
            "tags": scorer.tags,
            "overrides": [method for method in _OVERRIDABLE if overrides(scorer, method)],
            "helper": judge and pickle.dumps(judge).hex(),
            "helper_calls": [scorer.helper_calls(replies) for replies in range(3)],
        }

    async def load(self) -> None:
        try:
            if overrides(self._scorer, "load"):
                await run_interruptibly(self._scorer.load)
        except Exception as error:
            raise explain(error, f"loading the scorer of {self._name}") from None

    async def score(self, samples: Sequence[Sample], concurrency: int | None) -> Any:
        if overrides(self._scorer, "score_async"):
            judge = _ForwardedJudge(concurrency) if concurrency else None
            scores = await self._scorer.score_async(samples, judge)
        else:
            scores = await run_interruptibly(partial(self._scorer.score, samples))
        return np.asarray(scores, np.float64).tolist()

    def about_prompts(self, methods: Sequence[str], prompts: Sequence[Prompt]) -> dict[str, Any]:
        return {
            method: {prompt.key: _call_for_json(self._scorer, method, prompt) for prompt in prompts}
            for method in methods
        }

    async def about_each(self, method: str, samples: Sequence[Sample]) -> list[Any]:
        return await run_interruptibly(partial(about_each, self._scorer, method, samples))

    async def forward(self, method: str, *arguments: Any) -> str | bool | None:
        return await run_interruptibly(partial(_call_for_json, self._scorer, method, *arguments))


class _ForwardedJudge:
    """This endpoint asks through the daemon, which counts and paces the calls."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency

    async def prepare(self) -> None:
        pass

    aclose = prepare

    async def turn(self) -> None:
        await ask_daemon(None)

    async def ask(self, prompt: Prompt) -> Outcome:
        return await ask_daemon(prompt.to_json())
