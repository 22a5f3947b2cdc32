"""What runs on the cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from monitor.config import fields
from monitor.endpoints.http import limits
from monitor.isolation.guests import release
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import executor
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Plan
from monitor.rounds.sides import Sides, open_sides
from monitor.rounds.stages import ask, bet

THREADS = 4096
Guards = tuple[CacheGuard, ...]


class Limiter:
    """The one place where every process waits for an account's turn."""

    def __init__(self) -> None:
        self._accounts: dict[str, tuple[float, limits.Account]] = {}

    async def turn(self, name: str, per_minute: float) -> None:
        if name not in self._accounts or self._accounts[name][0] != per_minute:
            self._accounts[name] = per_minute, limits.Account()
            self._accounts[name][1].join(per_minute)
        await self._accounts[name][1].turn()


class Rates(dict[str, float]):
    """Requests a minute, by account. A call waits for a turn at the `Limiter`."""

    limiter: Any = None

    async def __call__(self, name: str) -> None:
        if rate := self.get(name):
            await self.limiter.turn.remote(name, rate)


@dataclass(frozen=True)
class Brief:
    """What comes with every call, so that a worker that has just restarted can serve it.

    Attributes:
        key: Stands for one version of one policy.
        package: A list of one reference to the experiment, which Ray so leaves unfetched.
    """

    key: str
    package: list[Any]
    limiter: Any
    rates: Mapping[str, float | None]
    secrets: Mapping[str, str] = field(repr=False)


@dataclass
class _Held:
    loaded: LoadedPolicy
    sides: Sides
    stack: AsyncExitStack
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class Worker:
    """Serves many policies at once, as the daemon would, and keeps their models loaded."""

    def __init__(self) -> None:
        self._rates = Rates()
        self._held: dict[str, _Held] = {}
        self._started = False

    async def ping(self) -> None:
        if not self._started:
            self._started = True
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
            limits.defer_to(self._rates)

    async def prepare(self, brief: Brief, *, asks: bool, scores: bool) -> None:
        held = await self._hold(brief)
        await executor.prepare(held.loaded, held.sides if asks else None, scores=scores)
        if scores:
            # Fails ahead of any paid call if the device is not there.
            await asyncio.to_thread(bet.new_test, held.loaded, 0)

    async def ask(
        self, brief: Brief, plan: Plan, drawn: Drawn, guards: Guards
    ) -> tuple[Asked, Guards]:
        held = await self._hold(brief)
        held.sides.guards = guards
        await held.sides.prepare()
        return await ask.ask(held.loaded, held.sides, plan, drawn, held.stop), guards

    async def run(self, brief: Brief, stage: Callable[..., Awaitable[Any]], *given: Any) -> Any:
        """A stage that needs nothing of the worker but the experiment."""
        return await stage((await self._hold(brief)).loaded, *given)

    async def halt(self, key: str) -> None:
        if held := self._held.get(key):
            held.stop.set()

    async def forget(self, key: str) -> None:
        if held := self._held.pop(key, None):
            held.stop.set()
            await held.stack.aclose()
            kept = [guest for other in self._held.values() for guest in other.loaded.guests]
            await release([guest.host for guest in held.loaded.guests], kept)

    async def _hold(self, brief: Brief) -> _Held:
        await self.ping()
        self._rates.limiter = brief.limiter
        self._rates |= {name: rate or 0.0 for name, rate in brief.rates.items()}
        fields.SUPPLIED.update(brief.secrets)
        if brief.key not in self._held:
            loaded, stack = await brief.package[0], AsyncExitStack()
            sides = await stack.enter_async_context(open_sides(loaded))
            self._held[brief.key] = _Held(loaded, sides, stack)
        return self._held[brief.key]
