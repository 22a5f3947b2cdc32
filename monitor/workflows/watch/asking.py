"""This module finds settings that an endpoint takes, and asks it the many prompts of the set-up."""

import asyncio
import math
import re
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.errors import WorkError
from monitor.domain.messages import Failure, Pair, Prompt, Reply
from monitor.endpoints.factory import open_endpoint
from monitor.reading.errors import BUSY
from monitor.rounds.sides import Sides, ask_pairs
from monitor.rounds.tally import calls_by_side, commonest_failure

ROOM_TOKENS = 2048
"""A model that cannot be kept from reasoning gets this many tokens."""
BUSY_WAIT = 20.0
_BATCH, _PATIENCE, _DEADLINE = 64, 3, 900.0
_PERIOD = 8
_NAMES = ("none", "minimal", "low")
_BUDGETS = {"thinkingBudget": 0}, {"thinkingLevel": "minimal"}, {"thinkingBudget": 128}
_EFFORTS: dict[str, list[dict[str, Any]]] = {
    **{api: [{"reasoning_effort": name} for name in _NAMES] for api in ("openai", "azure")},
    "responses": [{"reasoning": {"effort": name}} for name in _NAMES],
    "gemini": [{"generationConfig": {"thinkingConfig": config}} for config in _BUDGETS],
    "anthropic": [{"thinking": {"type": "disabled"}}, {"output_config": {"effort": "low"}}],
}
"""Each API has these ways to ask for little reasoning, the least first."""
_SPEC: TypeAdapter[LiveSpec] = TypeAdapter(LiveSpec)


@dataclass(frozen=True)
class Settings:
    """`Settings` has the keys of a policy's `candidate` and of its `generation`."""

    endpoint: dict[str, Any]
    generation: dict[str, Any]

    @property
    def spec(self) -> LiveSpec:
        return _SPEC.validate_python(self.endpoint)

    def with_keys(self, endpoint: dict[str, Any] | None = None, **generation: Any) -> "Settings":
        """Return the settings with these keys. One that is None is removed."""
        both = self.endpoint | (endpoint or {}), self.generation | generation
        return Settings(
            *({key: value for key, value in keys.items() if value is not None} for keys in both)
        )


@dataclass
class Asker:
    """An `Asker` counts the `calls` that it makes, and tells `progress` of each reply."""

    spec: LiveSpec
    generation: Generation
    progress: Callable[[int], None] = lambda replies: None
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    sides: Sides = field(default_factory=lambda: Sides(None, None))

    async def once(self, prompts: Sequence[Prompt]) -> list[Pair]:
        async with aclosing(open_endpoint(self.spec, self.generation)) as endpoint:
            await endpoint.prepare()
            return await ask_pairs(
                replace(self.sides, candidate=endpoint), prompts, self.rng, _DEADLINE
            )

    async def at_two_loads(self, prompts: Sequence[Prompt]) -> tuple[list[Pair], list[Pair]]:
        """Ask half of the prompts alone, and half among requests like another user's.

        A server caches the start of a prompt until other requests displace it. Computed anew in
        another batch, it is rounded differently, and then some replies differ from there on.
        """
        half, mixed = len(prompts) // 2, list[Prompt]()
        await self.each([self._foreign() for _ in range(_PERIOD)])
        alone = await self.each(prompts[:half])
        for start in range(half, len(prompts), _PERIOD):
            mixed += [self._foreign(), *prompts[start : start + _PERIOD]]
        among = await self.each(mixed)
        del among[:: _PERIOD + 1]
        return alone, among

    def _foreign(self) -> Prompt:
        number = self.rng.integers(10**6)
        turns = {"system": f"{number}: be brief.", "user": f"Count up from {number}."}
        return Prompt(tuple({"role": role, "content": text} for role, text in turns.items()))

    async def each(self, prompts: Sequence[Prompt]) -> list[Pair]:
        """Return a pair for each prompt, in order. A request that was dropped is sent again, so
        that no prompt is favored. Raise WorkError if the endpoint stops answering."""
        done, waiting, failures = dict[int, Pair](), list(range(len(prompts))), 0
        while waiting:
            batch, waiting = waiting[:_BATCH], waiting[_BATCH:]
            pairs = await self.once([prompts[index] for index in batch])
            outcomes = [pair.candidate for pair in pairs]
            failed = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
            again = [
                index
                for index, one in zip(batch, outcomes, strict=True)
                if isinstance(one, Failure) and (one.kind == "dropped" or one.status in BUSY)
            ]
            is_down = len(failed) == len(batch) and (again or len(batch) == _BATCH)
            is_final = is_down and failed[-1].reason in ("auth", "billing")
            if (failures := failures + 1 if is_down else 0) > _PATIENCE or is_final:
                raise WorkError(f"the endpoint has stopped answering ({why_failed(pairs)})")
            if is_down and any(failure.status in BUSY for failure in failed):
                await asyncio.sleep(BUSY_WAIT)
            done |= zip(batch, pairs, strict=True)
            waiting = again + waiting
            self.progress(len(batch) - len(again))
        return [done[index] for index in range(len(prompts))]


def calls_at_two_loads(prompts: int) -> int:
    return prompts + _PERIOD + math.ceil((prompts - prompts // 2) / _PERIOD)


def why_failed(pairs: Sequence[Pair]) -> str:
    return (commonest_failure(calls_by_side(["candidate"], pairs)) or "").removeprefix(
        "candidate: "
    )


async def working_settings(
    settings: Settings, prompts: Sequence[Prompt]
) -> tuple[Settings, list[Pair]]:
    """Return the cheapest settings with which the endpoint answers these prompts, and its answers.
    Raise WorkError if it does not."""
    short = settings.generation["max_tokens"]
    settings, pairs = await _accepted(settings, prompts)
    if not _reasons(pairs) and settings.generation["max_tokens"] == short:
        return settings, pairs
    roomy = settings.with_keys(max_tokens=ROOM_TOKENS)
    for body in _EFFORTS[settings.endpoint["api"]]:
        if _answered(pairs := await _tried(less := roomy.with_keys({"body": body}), prompts)):
            roomy = less
            break
    else:
        roomy, pairs = await _accepted(roomy, prompts)
    brief = roomy.with_keys(max_tokens=short)
    # At any effort but the least, a model may skip its reasoning for one prompt and not another.
    if _reasons(pairs) or roomy.endpoint.get("body") != _EFFORTS[settings.endpoint["api"]][0]:
        return roomy, pairs
    briefly = await _tried(brief, prompts)
    return (brief, briefly) if _answered(briefly) and not _reasons(briefly) else (roomy, pairs)


async def _accepted(settings: Settings, prompts: Sequence[Prompt]) -> tuple[Settings, list[Pair]]:
    """Change the settings for as long as the endpoint rejects one of them."""
    while not _answered(pairs := await _tried(settings, prompts)):
        why, is_chat = why_failed(pairs), settings.endpoint["api"] in ("openai", "azure")
        remedies = {
            "temperature": settings.with_keys(temperature=None),
            "max_completion_tokens": settings.with_keys(
                {"max_tokens_field": "max_completion_tokens"} if is_chat else {}
            ),
            r"max_\w*tokens|output limit": settings.with_keys(max_tokens=ROOM_TOKENS),
            "": settings.with_keys(temperature=None),
        }
        fitting = (
            new for sign, new in remedies.items() if re.search(sign, why, re.I) and new != settings
        )
        if not (why.startswith("rejected") and (changed := next(fitting, None))):
            raise WorkError(
                f"the endpoint does not answer ({why}); check the model's name, --url and the key"
            )
        settings = changed
    return settings, pairs


async def _tried(settings: Settings, prompts: Sequence[Prompt]) -> list[Pair]:
    return await Asker(settings.spec, Generation(**settings.generation)).once(prompts)


def _answered(pairs: Sequence[Pair]) -> bool:
    return any(isinstance(pair.candidate, Reply) for pair in pairs)


def _reasons(pairs: Sequence[Pair]) -> bool:
    """Return whether the model spends tokens before it answers, even if it does not say so."""
    replies = [pair.candidate for pair in pairs if isinstance(pair.candidate, Reply)]
    silent = all(
        reply.finish == "length" and not (reply.text or reply.tool_calls) for reply in replies
    )
    return silent or any(reply.reasoning or reply.reasoning_tokens for reply in replies)
