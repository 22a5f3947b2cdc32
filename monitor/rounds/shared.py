"""This module lets the candidates of one policy pay for the reference once. `domain/sharing.py`
says why each of their tests stays valid."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from monitor.domain.messages import Endpoint, Outcome, Prompt
from monitor.domain.sharing import Share, Sharing
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.base import Sample, Scores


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


class SharedReference:
    """This endpoint asks only for replies that no other candidate has asked for."""

    paced = False  # Only a request that is really sent waits for its turn.

    def __init__(self, endpoint: Endpoint, share: Share) -> None:
        self.concurrency = endpoint.concurrency
        self.prepare, self.aclose = endpoint.prepare, endpoint.aclose
        self._endpoint, self._share = endpoint, share

    async def turn(self) -> None:
        pass

    async def ask(self, prompt: Prompt) -> Outcome:
        request, is_new = self._share.take_one(
            prompt.key, lambda: asyncio.create_task(self._send(prompt))
        )
        outcome = await asyncio.shield(request)  # One candidate's deadline is not the others'.
        if not is_new:
            self._share.unpaid.append((prompt, outcome))
        return outcome

    async def _send(self, prompt: Prompt) -> Outcome:
        async with self._share.sharing.slots:
            await self._endpoint.turn()
            return await self._endpoint.ask(prompt)


async def shared_scores(
    share: Share,
    behavior: str,
    samples: Mapping[int, Sample],
    scores: Scores,
    score: Callable[[list[int]], Awaitable[None]],
) -> None:
    """Fill in the `scores` of these samples, in which even places are the reference's. `score` is
    called for the places that no other candidate scores."""
    promised, awaited = (dict[int, asyncio.Future[Any]]() for _ in range(2))
    for place in (place for place in samples if place % 2 == 0):
        key = behavior, samples[place].prompt.key, samples[place].reply
        future, is_new = share.take_one(key, asyncio.get_running_loop().create_future)
        (promised if is_new else awaited)[place] = future
    try:
        await score([place for place in samples if place not in awaited])
    finally:  # If the scorer has failed, these replies have no score for anyone.
        for place, future in promised.items():
            future.set_result(np.copy(scores[place]))
    for place, future in awaited.items():
        scores[place] = await asyncio.shield(future)
