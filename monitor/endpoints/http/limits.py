"""This module limits the rate of requests, which all endpoints on one account share."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from aiolimiter import AsyncLimiter

SharedLimiter = Callable[[str], Awaitable[None]]
"""A shared limiter waits for the named account's turn, on behalf of several processes."""

_accounts: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, "Account"]] = WeakKeyDictionary()
_deferred: WeakKeyDictionary[asyncio.AbstractEventLoop, SharedLimiter | None] = WeakKeyDictionary()


class Account:
    """An account goes at the lowest rate that any of its open endpoints names."""

    def __init__(self, name: str = "") -> None:
        self._name, self._rates = name, list[float]()
        self._rate: float | None = None
        self._limiter: AsyncLimiter | None = None

    def join(self, per_minute: float | None) -> None:
        if per_minute:
            self._rates.append(per_minute)
            self._follow_lowest_rate()

    def leave(self, per_minute: float | None) -> None:
        if per_minute:
            self._rates.remove(per_minute)
            self._follow_lowest_rate()

    @property
    def paced(self) -> bool:
        return self._limiter is not None or _deferred.get(asyncio.get_running_loop()) is not None

    async def turn(self) -> None:
        shared = _deferred.get(asyncio.get_running_loop())
        if self._name and shared is not None:
            await shared(self._name)
        elif self._limiter:
            await self._limiter.acquire()

    def _follow_lowest_rate(self) -> None:
        if (new := min(self._rates, default=None)) != self._rate:
            self._rate = new
            # Providers enforce a minute's limit over shorter spans, so a burst is a second's worth.
            burst = max(1.0, (new or 0) / 60)
            self._limiter = AsyncLimiter(burst, burst * 60 / new) if new else None


def account(name: str) -> Account:
    return _accounts.setdefault(asyncio.get_running_loop(), {}).setdefault(name, Account(name))


def defer_to(shared: SharedLimiter | None) -> None:
    """Make this event loop's accounts leave their limits to `shared`, or with None stop that."""
    _deferred[asyncio.get_running_loop()] = shared
