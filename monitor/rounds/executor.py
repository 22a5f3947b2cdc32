"""Who runs the costly stages of a round. They never touch the store, and so run as well on another
machine."""

import asyncio
import importlib
import threading
from functools import partial
from typing import Protocol

from monitor.domain.threads import within
from monitor.isolation.guests import LOAD_SECONDS
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Plan, Scored
from monitor.rounds.scoring import load_scorers
from monitor.rounds.sides import Sides
from monitor.rounds.stages import ask, bet, score
from monitor.scorers.hosted import overrides
from monitor.store.conclusion import RoundBets

_has_torch = threading.Event()


class Executor(Protocol):
    """Any stage may raise WorkerLost. Another ShiftwatchError means that no call was made."""

    guards: tuple[CacheGuard, ...]
    primed: bool

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked: ...

    async def score(self, plan: Plan, asked: Asked) -> Scored: ...

    async def bet(self, plan: Plan, graded: Scored) -> RoundBets: ...


class LocalExecutor:
    def __init__(self, loaded: LoadedPolicy, sides: Sides) -> None:
        self._loaded, self._sides = loaded, sides
        self.score, self.bet = partial(score.score, loaded), partial(bet.bet, loaded)

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked:
        if drawn.prompts:
            await prepare(self._loaded, self._sides, scores=True)
        return await ask.ask(self._loaded, self._sides, plan, drawn, stop)


async def prepare(loaded: LoadedPolicy, sides: Sides | None, *, scores: bool) -> None:
    """Slow set-up, ahead of any paid call and of the round's clock."""
    work = [sides.prepare()] if sides else []
    loads = any(overrides(scorer, "load") for scorer in loaded.scorers.values())
    if scores and (loads or not _has_torch.is_set()):
        work.append(load_scorers(loaded.scorers, first=_import_torch))
    seconds = max(loaded.policy.schedule.deadline, LOAD_SECONDS)
    await within(seconds, "loading the models and scorers", asyncio.gather(*work))


def _import_torch() -> None:
    importlib.import_module("monitor.betting.policy_test")
    _has_torch.set()
