"""`--max-dollars` stops a gate at a sum, which all of its candidates draw on."""

import asyncio
from collections.abc import Sequence

from monitor.domain.errors import InputError
from monitor.domain.status import PolicyStatus
from monitor.policy.costs import token_prices
from monitor.policy.loaded import LoadedPolicy, require_prices


class Purse:
    """A `Purse` sets each round's likely cost aside before the round begins."""

    def __init__(self, dollars: float, policies: Sequence[LoadedPolicy]) -> None:
        for loaded in policies:
            require_prices(loaded.document, (), loaded.endpoints, "for --max-dollars")
        if not any(token_prices(spec) for loaded in policies for spec in loaded.endpoints):
            fix = "give the endpoints a `price`, such as {input: 1, output: 4}"
            raise InputError(f"--max-dollars has no price to go by; {fix}")
        self._dollars, self._count = dollars, len(policies)
        self._spent, self._aside, self._per_pair = (dict[str, float]() for _ in range(3))

    def settle(self, status: PolicyStatus) -> None:
        spent = self._spent[status.name] = status.dollars_of(status.totals)
        self._aside.pop(status.name, None)
        if status.totals.get("spent/replies"):
            self._per_pair[status.name] = spent / max(status.totals.get("pairs_drawn", 0), 1)

    async def allow(self, name: str, pairs: int) -> int:
        """Return how many of these pairs can be paid for. A first pair shows what one costs."""
        while True:
            left = self._dollars - sum(self._spent.values())
            if name not in self._per_pair:
                return int(left > 0)
            # Another candidate may have been paying for the reference so far.
            others = (price for other, price in self._per_pair.items() if other != name)
            price = max(self._per_pair[name] + max(others, default=0.0), 1e-12)
            # Half is held back, since replies vary in length, and so is each first pair to come.
            free = (left - sum(self._aside.values())) / price - self._count + len(self._per_pair)
            if (allowed := min(pairs, int(max(free / 2, free >= 1)))) > 0:
                self._aside[name] = allowed * price
                return allowed
            if not self._aside:
                return 0
            await asyncio.sleep(0.05)
