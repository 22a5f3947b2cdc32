"""Request rates, shared by every endpoint on one account."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from aiolimiter import AsyncLimiter

_accounts: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, "Account"]] = WeakKeyDictionary()
_referees: WeakKeyDictionary[asyncio.AbstractEventLoop, "Referee"] = WeakKeyDictionary()

Referee = Callable[[str], Awaitable[None]]
"""Waits for an account's turn, on behalf of several processes."""


class Account:
    """Goes at the lowest rate that any of its open endpoints names."""

    def __init__(self, name: str = "") -> None:
        self._name = name
        self._rates: list[float] = []
        self._limiter: AsyncLimiter | None = None

    def join(self, per_minute: float | None) -> None:
        if per_minute:
            self._set([*self._rates, per_minute])

    def leave(self, per_minute: float | None) -> None:
        if per_minute:
            rates = self._rates.copy()
            rates.remove(per_minute)
            self._set(rates)

    @property
    def paced(self) -> bool:
        return self._limiter is not None or asyncio.get_running_loop() in _referees

    async def turn(self) -> None:
        referee = _referees.get(asyncio.get_running_loop())
        if self._name and referee is not None:
            await referee(self._name)
        elif self._limiter:
            await self._limiter.acquire()

    def _set(self, rates: list[float]) -> None:
        old, new = min(self._rates, default=None), min(rates, default=None)
        self._rates = rates
        if new != old:
            # Providers enforce a minute's limit over shorter spans, so a burst is a second's worth.
            burst = max(1.0, (new or 0) / 60)
            self._limiter = AsyncLimiter(burst, burst * 60 / new) if new else None


def account(name: str) -> Account:
    return _accounts.setdefault(asyncio.get_running_loop(), {}).setdefault(name, Account(name))


def defer_to(referee: Referee | None) -> None:
    """From now on, this event loop's accounts leave their limits to `referee`."""
    if referee is not None:
        _referees[asyncio.get_running_loop()] = referee
    else:
        _referees.pop(asyncio.get_running_loop(), None)
