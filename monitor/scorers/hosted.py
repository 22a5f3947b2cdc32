"""A user's scorer as the daemon has it: in a child process, with a stand-in that forwards to it."""

import asyncio
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from monitor.config.document import Document, Place
from monitor.config.endpoint import LiveSpec, PythonSpec
from monitor.config.load import validate
from monitor.config.policy import Behavior
from monitor.domain.errors import explain
from monitor.domain.messages import Endpoint, Outcome, Pair, Prompt, Reply
from monitor.isolation.child import ask_daemon, to_its_end
from monitor.isolation.guests import Guest, Hosts, Lost
from monitor.scorers.base import Sample, Scorer, Scores
from monitor.scorers.registry import import_path, scorer_of

_OF_PROMPTS = ("applies_to", "has_tags", "problem_with")
_OPTIONAL = (*_OF_PROMPTS, "looks_at", "extracted_from", "can_read", "score_async")
_CONSTANT = ("yes_no", "default_epsilon", "slack", "logprobs_needed", "shape", "identity")


def overrides(scorer: Scorer, method: str) -> bool:
    """Return whether a scorer has its own version of a method of `Scorer`."""
    if isinstance(scorer, Hosted):
        return method == "load" or method in scorer.facts["overrides"]
    return getattr(type(scorer), method) is not getattr(Scorer, method)


def about_each(scorer: Scorer, method: str, samples: Sequence[Sample]) -> list[Any]:
    """Return what `extracted_from` or `can_read` says of each sample, or None where it fails. A
    child process is asked once for them all, and that may raise Lost."""
    if isinstance(scorer, Hosted):
        return scorer.guest.wait("about_each", method, samples) if samples else []
    found: list[Any] = [None] * len(samples)
    for index, sample in enumerate(samples):
        with suppress(Exception):
            found[index] = _plain(scorer, method, *sample)
    return found


def _plain(scorer: Scorer, method: str, *arguments: Any) -> str | bool | None:
    """Return the method's answer as a value of JSON."""
    said = getattr(scorer, method)(*arguments)
    if method == "extracted_from":
        return None if said is None else str(said)
    return (str(said) if said else None) if method == "problem_with" else bool(said)


class Hosted(Scorer):
    """This is the stand-in. What never changes is asked once: the scorer's `facts`, and by method
    its `answers` about the policy's prompts."""

    guest: Any
    facts: Mapping[str, Any]
    answers: Mapping[str, Mapping[str, Any]]
    judge: Any

    def model_post_init(self, _: Any) -> None:
        vars(self).update(self.facts["class"])

    def yes_no(self) -> bool:
        return self.facts["yes_no"]

    def default_epsilon(self) -> float:
        return self.facts["default_epsilon"]

    def slack(self) -> float | None:
        return self.facts["slack"]

    def logprobs_needed(self) -> int:
        return self.facts["logprobs_needed"]

    def shape(self) -> tuple[int, ...]:
        return tuple(self.facts["shape"])

    def identity(self) -> dict[str, Any]:
        return self.facts["identity"]

    def helper(self) -> LiveSpec | None:
        return self.judge

    def helper_calls(self, replies: int) -> int:
        return self.facts["helper_calls"][replies]

    def applies_to(self, prompt: Prompt) -> bool:
        return self._forward("applies_to", prompt)

    def has_tags(self, prompt: Prompt) -> bool:
        return self._forward("has_tags", prompt)

    def problem_with(self, prompt: Prompt) -> str | None:
        return self._forward("problem_with", prompt)

    def looks_at(self, pair: Pair) -> bool:
        return self._forward("looks_at", pair)

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        return self._forward("extracted_from", prompt, reply)

    def can_read(self, prompt: Prompt, reply: Reply) -> bool:
        return self._forward("can_read", prompt, reply)

    def load(self) -> None:
        self.guest.wait("load", loading=True)

    def score(self, samples: Sequence[Sample]) -> Scores:
        return np.array(self.guest.wait("score", samples, None), np.float64)

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        loop = asyncio.get_running_loop()

        async def consult(prompt: Mapping[str, Any] | None) -> Outcome | None:
            assert helper
            work = helper.ask(Prompt.from_json(prompt)) if prompt else helper.turn()
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

        concurrency = helper and helper.concurrency
        scores = await self.guest.call("score", samples, concurrency, callback=consult)
        return np.array(scores, np.float64)

    def _forward(self, method: str, first: Any, *rest: Any) -> Any:
        if not overrides(self, method):
            return getattr(Scorer, method)(self, first, *rest)
        if method in self.answers and first.key in self.answers[method]:
            return self.answers[method][first.key]
        return self.guest.wait("forward", method, first, *rest)


def hosted_scorer(
    hosts: Hosts,
    document: Document,
    place: Place,
    behavior: Behavior,
    prompts: Sequence[Prompt],
    deadline: float,
) -> Hosted:
    with document.at(*place, "scorer"):
        path = import_path(behavior.scorer)
    recipe = partial(_served, Document(document.path, lines=document.lines), place, behavior)
    settings, title = repr((behavior.name, behavior.options)), f"the scorer of {behavior.name}"
    fields = {"caller": str(document.path), "title": title, "seconds": deadline}
    try:
        guest, facts = hosts.admit(path, document.path, recipe, settings, **fields)
        answers = _answers(guest.reader, facts["overrides"], prompts)
    except Lost as error:
        raise document.error((*place, "scorer"), str(error)) from None
    judge = facts["helper"] and pickle.loads(bytes.fromhex(facts["helper"]))
    if isinstance(judge, PythonSpec):
        judge = validate(TypeAdapter(PythonSpec), judge, document, place)
    return Hosted(tags=facts["tags"], guest=guest, facts=facts, answers=answers, judge=judge)


def _answers(
    guest: Guest, methods: Sequence[str], prompts: Sequence[Prompt]
) -> dict[str, dict[str, Any]]:
    if not (prompts and (wanted := [method for method in _OF_PROMPTS if method in methods])):
        return {}
    keys, found = (
        [prompt.key for prompt in prompts],
        guest.wait("about", wanted, prompts, loading=True),
    )
    return {method: dict(zip(keys, answers, strict=True)) for method, answers in found.items()}


# The rest runs in the child process.


def _served(document: Document, place: Place, behavior: Behavior) -> "_ServedScorer":
    return _ServedScorer(behavior.name, scorer_of(document, place, behavior))


class _ServedScorer:
    def __init__(self, name: str, scorer: Scorer) -> None:
        self._name, self._scorer = name, scorer

    def describe(self) -> dict[str, Any]:
        scorer = self._scorer
        if judge := scorer.helper():  # the daemon finds a judge's function by itself
            judge = type(judge).model_construct(judge.model_fields_set, **dict(judge))
        return {
            **{method: getattr(scorer, method)() for method in _CONSTANT},
            "class": {name: getattr(scorer, name) for name in sorted(Scorer.__class_vars__)},
            "tags": scorer.tags,
            "overrides": [method for method in _OPTIONAL if overrides(scorer, method)],
            "helper": judge and pickle.dumps(judge).hex(),
            "helper_calls": [scorer.helper_calls(replies) for replies in range(3)],
        }

    async def load(self) -> None:
        try:
            if overrides(self._scorer, "load"):
                await to_its_end(self._scorer.load)
        except Exception as error:
            raise explain(error, f"loading the scorer of {self._name}") from None

    async def score(self, samples: Sequence[Sample], concurrency: int | None) -> Any:
        if overrides(self._scorer, "score_async"):
            scores = await self._scorer.score_async(
                samples, _ForwardedJudge(concurrency) if concurrency else None
            )
        else:
            scores = await to_its_end(partial(self._scorer.score, samples))
        return np.asarray(scores, np.float64).tolist()

    def about(self, methods: Sequence[str], prompts: Sequence[Prompt]) -> dict[str, Any]:
        return {method: [_plain(self._scorer, method, p) for p in prompts] for method in methods}

    async def about_each(self, method: str, samples: Sequence[Sample]) -> list[Any]:
        return await to_its_end(partial(about_each, self._scorer, method, samples))

    async def forward(self, method: str, *arguments: Any) -> str | bool | None:
        return await to_its_end(partial(_plain, self._scorer, method, *arguments))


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
