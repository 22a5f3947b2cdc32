"""The candidates of one policy share their draws, the reference's replies, and the scores of those.

The nth time that a candidate asks for something, it gets the nth such thing, whoever has paid for
it. So each candidate sees fresh random draws, each of them once, just as it would alone. And none
waits for another candidate's endpoint.
"""

import asyncio
import random
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from monitor.domain.messages import Outcome, Prompt

T = TypeVar("T")
JOIN_SECONDS = 60.0
"""Rounds share only if they begin this close together, since both sides may drift."""


@dataclass
class Shelf:
    """A `Shelf` has what the candidates share, in a whole gate or in one round of the daemon."""

    seed: str
    began: float = 0.0
    items: defaultdict[Hashable, list[Any]] = field(default_factory=lambda: defaultdict(list))


class Sharing:
    """`Sharing` is what all candidates have in common. `slots` limits the reference's requests."""

    def __init__(self, seed: int | None, concurrency: int) -> None:
        self.seed = secrets.token_hex() if seed is None else str(seed)
        self.shelf, self.lock = Shelf(self.seed), threading.Lock()
        self.slots = asyncio.Semaphore(concurrency)


class Share:
    """A `Share` is one candidate's place on the shelf. Another has paid for its `unpaid` calls."""

    def __init__(self, sharing: Sharing) -> None:
        self.sharing, self.unpaid = sharing, list[tuple[Prompt, Outcome]]()
        self._use(sharing.shelf)

    def _use(self, shelf: Shelf) -> None:
        self._shelf, self._taken = shelf, Counter[Hashable]()
        self._draws: dict[Hashable, random.Random] = {}

    def begin_round(self, now: float) -> None:
        """Join the others' round if that has just begun, and otherwise begin one."""
        sharing = self.sharing
        if sharing.shelf is self._shelf or not 0 <= now - sharing.shelf.began <= JOIN_SECONDS:
            sharing.shelf = Shelf(f"{sharing.seed} {now}", now)
        self._use(sharing.shelf)

    def draw(self, name: str | None, prompts: Sequence[Prompt], count: int) -> list[Prompt]:
        """Draw from the set of prompts with that name, as the other candidates do."""
        if name not in self._draws:
            self._draws[name] = random.Random(f"{self._shelf.seed} {name}")
        return self._draws[name].choices(prompts, k=count)

    def take(self, key: Hashable, count: int, make: Callable[[int], Sequence[T]]) -> list[T]:
        """Return the next items under this key. `make` adds those that the shelf still lacks, as
        far as it can."""
        with self.sharing.lock:
            items, start = self._shelf.items[key], self._taken[key]
            if (missing := start + count - len(items)) > 0:
                items += make(missing)
            self._taken[key] = min(start + count, len(items))
            return items[start : start + count]

    def take_one(self, key: Hashable, make: Callable[[], T]) -> tuple[T, bool]:
        """Return the next item under this key, and whether it had to be made."""
        is_new = self._taken[key] == len(self._shelf.items[key])
        return self.take(key, 1, lambda _: [make()])[0], is_new
