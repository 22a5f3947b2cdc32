"""This module puts prompts to both sides in a way that favors neither."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from monitor.config.endpoint import LiveSpec
from monitor.domain.messages import SIDES, Endpoint, Failure, Outcome, Pair, Prompt, Reply, Side
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http.remote import on_interim
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.shared import SharedReference

NOT_ASKED = Failure("dropped", "not_asked", "the round ended before this pair's turn")
_CUT_OFF = Failure("lost", "round_deadline", "the round's deadline passed")


@dataclass
class Sides:
    """`Sides` holds the open endpoints. A side that is not called, such as a recording or posted
    traffic, is None."""

    reference: Endpoint | None
    candidate: Endpoint | None
    guards: tuple[CacheGuard, ...] = field(default_factory=lambda: (CacheGuard(), CacheGuard()))

    @property
    def live(self) -> dict[int, Endpoint]:
        both = enumerate((self.reference, self.candidate))
        return {side: endpoint for side, endpoint in both if endpoint is not None}

    def unguarded(
        self, specs: Mapping[Side, LiveSpec], pairs: Sequence[Pair]
    ) -> tuple[str, ...] | None:
        """Return the sides on which a cache could replay a reply unnoticed, going by these pairs.
        Return None if a side gave no reply to go by."""
        exposed = []
        for side, spec in specs.items():
            outcomes = (pair.outcomes[SIDES.index(side)] for pair in pairs)
            replies = [outcome for outcome in outcomes if isinstance(outcome, Reply)]
            if not (replies := [reply for reply in replies if not reply.turned_down]):
                return None
            if not (spec.uncached or self.guards[SIDES.index(side)].sees(replies)):
                exposed.append(side)
        return tuple(exposed)

    async def prepare(self) -> None:
        await asyncio.gather(*(endpoint.prepare() for endpoint in self.live.values()))


@asynccontextmanager
async def open_sides(loaded: LoadedPolicy) -> AsyncIterator[Sides]:
    async with AsyncExitStack() as stack:
        endpoints = {}
        for side, spec in loaded.live.items():
            endpoints[side] = open_endpoint(spec, loaded.generation(side))
            stack.push_async_callback(endpoints[side].aclose)
        if loaded.share and "reference" in endpoints:
            endpoints["reference"] = SharedReference(endpoints["reference"], loaded.share)
        yield Sides(endpoints.get("reference"), endpoints.get("candidate"))


def draw_prompts(prompts: Sequence[Prompt], count: int, rng: np.random.Generator) -> list[Prompt]:
    """Draw at random with replacement, since a sorted file read in order would show a trend."""
    return [prompts[index] for index in rng.integers(len(prompts), size=count)]


async def ask_pairs(
    sides: Sides,
    prompts: Sequence[Prompt],
    rng: np.random.Generator,
    deadline: float,
    stop: asyncio.Event | None = None,
    only: Collection[str] = SIDES,
) -> list[Pair]:
    """Return a pair for each prompt, in order. A side that is not called, or is not among `only`,
    has the outcome `NOT_ASKED`.

    Both requests of a pair start together, when an earlier pair makes room and the rate limits
    allow. So whether a pair is asked at all depends on earlier pairs only, and a pair that never
    starts can be dropped. A request that the deadline cuts off may have been slow because of what
    it was saying, and so is lost. If it was only waiting to retry, it keeps the failure that it
    had.
    """
    live = {side: endpoint for side, endpoint in sides.live.items() if SIDES[side] in only}
    outcomes: list[list[Outcome]] = [[NOT_ASKED, NOT_ASKED] for _ in prompts]
    turns = enumerate(rng.choice([-1, 1], size=len(prompts)))

    async def ask(index: int, side: int, endpoint: Endpoint) -> None:
        def record(outcome: Outcome | None) -> None:
            outcomes[index][side] = outcome or _CUT_OFF

        record(None)
        on_interim.set(record)
        try:
            outcome = await endpoint.ask(prompts[index])
        except Exception as error:  # The message may hold a key, so only the type is kept.
            outcome = Failure("lost", "internal_error", type(error).__name__)
        outcomes[index][side] = sides.guards[side].check(prompts[index], outcome)

    async def work() -> None:
        for index, coin in turns:
            both = {
                side: one.for_prompt(prompts[index]) if isinstance(one, SharedReference) else one
                for side, one in live.items()
            }
            paced = [endpoint for endpoint in both.values() if getattr(endpoint, "paced", True)]
            if paced and not (stop and stop.is_set()):
                # Both sides queue together. Otherwise pairs that each held one turn would later go
                # at twice the rate.
                await asyncio.gather(*(endpoint.turn() for endpoint in paced))
            if stop is not None and stop.is_set():
                return
            await asyncio.gather(*(ask(index, side, both[side]) for side in list(live)[::coin]))

    with suppress(TimeoutError):
        async with asyncio.timeout(deadline), asyncio.TaskGroup() as group:
            for _ in range(min(len(prompts), *(side.concurrency for side in live.values()))):
                group.create_task(work())
    return [Pair(prompt, x, y) for prompt, (x, y) in zip(prompts, outcomes, strict=True)]


def admit(pairs: Sequence[Pair], *, first: bool, resting: bool = False) -> list[Pair]:
    """Return the pairs to bet on.

    A dead endpoint loses every reply, and worst cases would drain wealth for as long as it is down.
    So betting waits for an informative pair, both at the `first` pairs of an epoch and when
    `resting` after a round that had none. Skipping a pair is a stake of zero, which is valid if it
    is settled before the pair is seen. That is why the pair that ends a rest is skipped too. An
    epoch's first pair can stay, since a witness that has learned nothing stakes nothing.
    """
    kept = [pair for pair in pairs if not pair.dropped]
    if not (first or resting):
        return kept
    start = next((i for i, pair in enumerate(kept) if pair.informative), len(kept))
    return kept[start if first else start + 1 :]
