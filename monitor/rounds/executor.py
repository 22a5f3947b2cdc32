"""Who runs the costly stages of a round. They never touch the store, and so run as well on another
machine."""

import asyncio
import importlib
import threading
from functools import partial
from typing import Protocol

from monitor.domain.threads import within
from monitor.isolation.guests import LOAD_SECONDS
from monitor.policy.loaded import Experiment
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Graded, Plan
from monitor.rounds.scoring import load_scorers
from monitor.rounds.sides import Sides
from monitor.rounds.stages import ask, bet, score
from monitor.scorers.hosted import overrides
from monitor.store.conclusion import Bets

_has_torch = threading.Event()


class Executor(Protocol):
    """Any stage may raise WorkerLost. Another ShiftwatchError means that no call was made."""

    guards: tuple[CacheGuard, ...]
    primed: bool

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked: ...

    async def score(self, plan: Plan, asked: Asked) -> Graded: ...

    async def bet(self, plan: Plan, graded: Graded) -> Bets: ...


class LocalExecutor:
    def __init__(self, experiment: Experiment, sides: Sides) -> None:
        self._experiment, self._sides = experiment, sides
        self.score, self.bet = partial(score.score, experiment), partial(bet.bet, experiment)

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked:
        if drawn.prompts:
            await prepare(self._experiment, self._sides, scores=True)
        return await ask.ask(self._experiment, self._sides, plan, drawn, stop)


async def prepare(experiment: Experiment, sides: Sides | None, *, scores: bool) -> None:
    """Slow set-up, ahead of any paid call and of the round's clock."""
    work = [sides.prepare()] if sides else []
    loads = any(overrides(scorer, "load") for scorer in experiment.scorers.values())
    if scores and (loads or not _has_torch.is_set()):
        work.append(load_scorers(experiment.scorers, first=_import_torch))
    seconds = max(experiment.policy.schedule.deadline, LOAD_SECONDS)
    await within(seconds, "loading the models and scorers", asyncio.gather(*work))


def _import_torch() -> None:
    importlib.import_module("monitor.betting.policy_test")
    _has_torch.set()
