"""An executor runs the costly stages of a round: ask, score and bet. They never touch the store,
and so can run in this process or, with `monitor.cluster`, on another machine."""

import asyncio
import importlib
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from monitor.domain.threads import within
from monitor.isolation.proxies import LOAD_SECONDS
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import PolicyTestFactory
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Plan, Scored
from monitor.rounds.scoring import load_scorers
from monitor.rounds.sides import Sides, open_sides
from monitor.rounds.sources import source_of
from monitor.rounds.stages.ask import ask
from monitor.rounds.stages.bet import bet
from monitor.rounds.stages.score import score
from monitor.scorers.hosted import overrides
from monitor.store.conclusion import RoundBets

_torch_imported = threading.Event()


class Executor(Protocol):
    """Any stage may raise `WorkerLost`. Any other `ShiftwatchError` means that no call was made."""

    guards: tuple[CacheGuard, ...]

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked: ...

    async def score(self, plan: Plan, asked: Asked) -> Scored: ...

    async def bet(self, plan: Plan, scored: Scored) -> RoundBets: ...


class LocalExecutor:
    """With `keep_tests`, a test stays in memory between rounds however large it is."""

    def __init__(self, loaded: LoadedPolicy, sides: Sides, *, keep_tests: bool = False) -> None:
        self._factory = PolicyTestFactory(loaded, keep_tests)
        self._loaded, self._sides, self.guards = loaded, sides, sides.guards
        self.source = source_of(loaded)

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked:
        if drawn.prompts:
            await prepare(self._loaded, self._sides, scores=True)
        return await ask(self.source, self._sides, plan, drawn, stop)

    async def score(self, plan: Plan, asked: Asked) -> Scored:
        return await score(self.source, plan, asked)

    async def bet(self, plan: Plan, scored: Scored) -> RoundBets:
        return await bet(self.source, self._factory, plan, scored)


@asynccontextmanager
async def open_local_executor(loaded: LoadedPolicy) -> AsyncIterator[LocalExecutor]:
    async with open_sides(loaded) as sides:
        yield LocalExecutor(loaded, sides)


async def prepare(loaded: LoadedPolicy, sides: Sides | None, *, scores: bool) -> None:
    """Load the models and scorers, before any paid call and before the round's deadline runs."""
    work = [sides.prepare()] if sides else []
    loads = any(overrides(scorer, "load") for scorer in loaded.scorers.values())
    if scores and (loads or not _torch_imported.is_set()):
        work.append(load_scorers(loaded.scorers, first=_import_torch))
    seconds = max(loaded.policy.schedule.deadline, LOAD_SECONDS)
    await within(seconds, "loading the models and scorers", asyncio.gather(*work))


def _import_torch() -> None:
    importlib.import_module("monitor.betting.policy_test")
    _torch_imported.set()
