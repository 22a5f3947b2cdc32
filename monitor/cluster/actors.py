"""These Ray actors run on the cluster's nodes."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import ray

from monitor.config import fields
from monitor.endpoints.http import limits
from monitor.isolation.proxies import release
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import new_test
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.executor import LocalExecutor, prepare
from monitor.rounds.records import Asked, Drawn, Plan, Scored
from monitor.rounds.sides import Sides, open_sides
from monitor.rounds.stages.ask import ask
from monitor.store.conclusion import RoundBets

THREADS = 4096
Guards = tuple[CacheGuard, ...]


class Limiter:
    """Every process waits at this one actor for its turn within an account's rate limit."""

    def __init__(self) -> None:
        self._accounts: dict[str, tuple[float, limits.Account]] = {}

    async def turn(self, name: str, per_minute: float) -> None:
        if name not in self._accounts or self._accounts[name][0] != per_minute:
            self._accounts[name] = per_minute, limits.Account()
            self._accounts[name][1].join(per_minute)
        await self._accounts[name][1].turn()


class Rates(dict[str, float]):
    """`Rates` maps each account to its requests a minute. Calling it waits for a turn."""

    limiter: Any = None

    async def __call__(self, name: str) -> None:
        if rate := self.get(name):
            await self.limiter.turn.remote(name, rate)


@dataclass(frozen=True)
class CallContext:
    """This context comes with every call, so that a worker that has just restarted can serve it.

    Attributes:
        key: A name for one version of one policy.
        package: A reference to the loaded policy. Ray would fetch it if it were not in a list.
    """

    key: str
    package: list[Any]
    limiter: Any
    rates: Mapping[str, float | None]
    secrets: Mapping[str, str] = field(repr=False)


@dataclass
class _OpenPolicy:
    loaded: LoadedPolicy
    sides: Sides
    executor: LocalExecutor
    stack: AsyncExitStack
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class Worker:
    """A worker serves many policies at once, and keeps their models loaded."""

    def __init__(self) -> None:
        # Newer Ray shows all of a node's GPUs to an actor that was given none, so `device: auto`
        # would take someone else's. The processes of the user's code inherit this setting.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, ray.get_gpu_ids()))
        self._rates = Rates()
        self._policies: dict[str, _OpenPolicy] = {}
        self._started = False

    async def ping(self) -> None:
        if not self._started:
            self._started = True
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
            limits.defer_to(self._rates)

    async def prepare(self, context: CallContext, *, asks: bool, scores: bool) -> None:
        policy = await self._open(context)
        await prepare(policy.loaded, policy.sides if asks else None, scores=scores)
        if scores:
            # If the device is missing, this fails before any paid call.
            await asyncio.to_thread(new_test, policy.loaded, 0)

    async def ask(
        self, context: CallContext, plan: Plan, drawn: Drawn, guards: Guards
    ) -> tuple[Asked, Guards]:
        policy = await self._open(context)
        policy.sides.guards = guards
        await policy.sides.prepare()
        return await ask(policy.executor.source, policy.sides, plan, drawn, policy.stop), guards

    async def score(self, context: CallContext, plan: Plan, asked: Asked) -> Scored:
        return await (await self._open(context)).executor.score(plan, asked)

    async def bet(self, context: CallContext, plan: Plan, scored: Scored) -> RoundBets:
        return await (await self._open(context)).executor.bet(plan, scored)

    async def halt(self, key: str) -> None:
        if policy := self._policies.get(key):
            policy.stop.set()

    async def forget(self, key: str) -> None:
        if policy := self._policies.pop(key, None):
            policy.stop.set()
            await policy.stack.aclose()
            in_use = [proxy for other in self._policies.values() for proxy in other.loaded.proxies]
            await release([proxy.host for proxy in policy.loaded.proxies], in_use)

    async def _open(self, context: CallContext) -> _OpenPolicy:
        await self.ping()
        self._rates.limiter = context.limiter
        self._rates |= {name: rate or 0.0 for name, rate in context.rates.items()}
        fields.SUPPLIED.update(context.secrets)
        if context.key not in self._policies:
            loaded, stack = await context.package[0], AsyncExitStack()
            sides = await stack.enter_async_context(open_sides(loaded))
            executor = LocalExecutor(loaded, sides)
            self._policies[context.key] = _OpenPolicy(loaded, sides, executor, stack)
        return self._policies[context.key]
