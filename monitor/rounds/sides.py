"""Putting prompts to both sides in a way that favors neither."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from monitor.domain.messages import SIDES, Endpoint, Failure, Outcome, Pair, Prompt, Reply
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http.remote import interim
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.cache_guard import CacheGuard

NOT_ASKED = Failure("dropped", "not_asked", "the round ended before this pair's turn")
_CUT_OFF = Failure("lost", "round_deadline", "the round's deadline passed")


@dataclass
class Sides:
    """The live endpoints. There is no `reference` when references come from the bank, and no
    side that takes traffic."""

    reference: Endpoint | None
    candidate: Endpoint | None
    guards: tuple[CacheGuard, ...] = field(default_factory=lambda: (CacheGuard(), CacheGuard()))
    primed: bool = False
    """Whether the guards have been shown the replies from before this process began."""

    @property
    def live(self) -> dict[int, Endpoint]:
        return {i: e for i, e in enumerate((self.reference, self.candidate)) if e is not None}

    def unguarded(self, loaded: LoadedPolicy, pairs: Sequence[Pair]) -> tuple[str, ...] | None:
        """Those on which, going by these pairs, a cache could replay a reply unseen. None if a side
        gave no reply to go by."""
        found = []
        for side, spec in loaded.live.items():
            outcomes = (pair.outcomes[SIDES.index(side)] for pair in pairs)
            if not (replies := [o for o in outcomes if isinstance(o, Reply) and not o.turned_down]):
                return None
            if not (spec.uncached or self.guards[SIDES.index(side)].sees(replies)):
                found.append(side)
        return tuple(found)

    async def prepare(self) -> None:
        await asyncio.gather(*(endpoint.prepare() for endpoint in self.live.values()))


@asynccontextmanager
async def open_sides(loaded: LoadedPolicy) -> AsyncIterator[Sides]:
    async with AsyncExitStack() as stack:
        endpoints = {}
        for side, spec in loaded.live.items():
            endpoints[side] = open_endpoint(spec, loaded.generation(side))
            stack.push_async_callback(endpoints[side].aclose)
        yield Sides(endpoints.get("reference"), endpoints.get("candidate"))


def draw(prompts: Sequence[Prompt], count: int, rng: np.random.Generator) -> list[Prompt]:
    """At random with replacement: files are often sorted, and a walk would follow their trend."""
    return [prompts[index] for index in rng.integers(len(prompts), size=count)]


async def ask_pairs(
    sides: Sides,
    prompts: Sequence[Prompt],
    rng: np.random.Generator,
    deadline: float,
    stop: asyncio.Event | None = None,
    only: Collection[str] = SIDES,
) -> list[Pair]:
    """Pairs in the order drawn. A side that is not live, or not among `only`, is `NOT_ASKED`.

    Both requests of a pair start together, when an earlier pair makes room and the rate limits
    allow. So whether a pair is asked at all depends on earlier pairs only, and one that never
    starts can be dropped. One that the deadline cuts off may have been slow for what it was
    saying, and is lost. One that was only waiting to try again keeps the failure that it had.
    """
    live = {side: endpoint for side, endpoint in sides.live.items() if SIDES[side] in only}
    outcomes: list[list[Outcome]] = [[NOT_ASKED, NOT_ASKED] for _ in prompts]
    turns = enumerate(rng.choice([-1, 1], size=len(prompts)))

    async def ask(index: int, side: int) -> None:
        def note(outcome: Outcome | None) -> None:
            outcomes[index][side] = outcome or _CUT_OFF

        note(None)
        interim.set(note)
        try:
            outcome = await live[side].ask(prompts[index])
        except Exception as error:  # its message may hold a key, and its cause may be the reply
            outcome = Failure("lost", "internal_error", type(error).__name__)
        outcomes[index][side] = sides.guards[side].check(prompts[index], outcome)

    async def work() -> None:
        for index, coin in turns:
            paced = [own for own in live.values() if getattr(own, "paced", True)]
            if paced and not (stop and stop.is_set()):
                # In line together. Pairs that each held one turn would later go at twice the rate.
                await asyncio.gather(*(endpoint.turn() for endpoint in paced))
            if stop is not None and stop.is_set():
                return
            await asyncio.gather(*(ask(index, side) for side in list(live)[::coin]))

    with suppress(TimeoutError):
        async with asyncio.timeout(deadline), asyncio.TaskGroup() as group:
            for _ in range(min(len(prompts), *(e.concurrency for e in live.values()))):
                group.create_task(work())
    return [Pair(prompt, x, y) for prompt, (x, y) in zip(prompts, outcomes, strict=True)]


def admit(pairs: Sequence[Pair], *, first: bool, resting: bool = False) -> list[Pair]:
    """The pairs to bet on.

    A dead endpoint loses every reply, and worst cases would drain wealth for as long as it is
    down. So betting waits for an informative pair: at the `first` pairs of an epoch, and when
    `resting` after a round that had none. Skipping is a stake of zero, which is valid when it is
    settled before the pair is seen. That is why the pair that ends a rest is skipped too, as a
    probe's is. An epoch's first pair can stay, since an untaught witness stakes nothing.
    """
    kept = [pair for pair in pairs if not pair.dropped]
    if not (first or resting):
        return kept
    start = next((i for i, pair in enumerate(kept) if pair.informative), len(kept))
    return kept[start if first else start + 1 :]
