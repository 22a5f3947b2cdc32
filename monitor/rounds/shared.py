"""This module lets the candidates of one policy pay for the reference once. `domain/sharing.py`
says why each of their tests stays valid."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.domain.messages import Endpoint, Outcome, Prompt
from monitor.domain.sharing import Share, Sharing
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.base import Sample, Scores

_PATIENCE = 3


def with_shares(policies: Sequence[LoadedPolicy]) -> list[LoadedPolicy]:
    """Return the policies, with the members of each family joined."""
    families = {
        loaded.family.name: Sharing(
            loaded.policy.seed, getattr(loaded.policy.reference, "concurrency", 1)
        )
        for loaded in policies
        if loaded.family
    }
    return [
        replace(loaded, share=Share(families[loaded.family.name])) if loaded.family else loaded
        for loaded in policies
    ]


@dataclass
class _Request:
    """A `_Request` to the reference is sent by the first candidate that is ready for it."""

    turn: asyncio.Task[None]
    sent: asyncio.Task[Outcome] | None = None


class SharedReference:
    """This endpoint asks only for replies that no other candidate has asked for."""

    def __init__(self, endpoint: Endpoint, share: Share, request: _Request | None = None) -> None:
        self.concurrency = endpoint.concurrency
        self.prepare, self.aclose = endpoint.prepare, endpoint.aclose
        self._endpoint, self._share, self._request = endpoint, share, request

    @property
    def paced(self) -> bool:
        return getattr(self._endpoint, "paced", True)

    def for_prompt(self, prompt: Prompt) -> "SharedReference":
        """Return the endpoint for one request. All candidates wait for the same turn."""
        request, _ = self._share.take_one(
            prompt.key, lambda: _Request(asyncio.create_task(self._endpoint.turn()))
        )
        return SharedReference(self._endpoint, self._share, request)

    async def turn(self) -> None:
        if self._request:  # A shield keeps one candidate's deadline from the others.
            await asyncio.shield(self._request.turn)

    async def ask(self, prompt: Prompt) -> Outcome:
        if not (request := self._request):
            return await self.for_prompt(prompt).ask(prompt)
        is_new = not request.sent
        request.sent = request.sent or asyncio.create_task(self._send(prompt))
        outcome = await asyncio.shield(request.sent)
        if not is_new:
            self._share.unpaid.append((prompt, outcome))
        return outcome

    async def _send(self, prompt: Prompt) -> Outcome:
        await self.turn()
        async with self._share.sharing.slots:
            return await self._endpoint.ask(prompt)


async def shared_scores(
    share: Share,
    behavior: str,
    samples: Mapping[int, Sample],
    scores: Scores,
    score: Callable[[list[int]], Awaitable[None]],
) -> None:
    """Fill in the `scores` of these samples, in which even places are the reference's. `score` is
    called for the places that no other candidate scores. Another's batch also holds its replies,
    which may slow the scorer or break it. So what does not come soon is scored here after all."""
    promised, awaited = (dict[int, asyncio.Future[Any]]() for _ in range(2))
    for place in (place for place in samples if place % 2 == 0):
        key = behavior, samples[place].prompt.key, samples[place].reply
        future, is_new = share.take_one(key, asyncio.get_running_loop().create_future)
        (promised if is_new else awaited)[place] = future
    began, succeeded = time.monotonic(), False
    try:
        await score([place for place in samples if place not in awaited])
        succeeded = True
    finally:
        for place, future in promised.items():
            future.set_result(np.copy(scores[place]) if succeeded else None)
    if awaited:
        await asyncio.wait(awaited.values(), timeout=_PATIENCE * (time.monotonic() - began) + 0.25)
    for place, future in [*awaited.items()]:
        if future.done() and future.result() is not None:
            scores[place] = awaited.pop(place).result()
    await score([*awaited])
