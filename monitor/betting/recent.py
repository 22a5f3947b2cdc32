"""This module keeps a behavior's newest pairs, which show a shift's shape when a test fires."""

import numpy as np

from monitor.betting.state import Array, State

WITHOUT_GROUPS, WITH_GROUPS = 512, 2048


class RecentPairs:
    """`RecentPairs` has an entry for each pair and each test that it fed, in the order drawn."""

    def __init__(self, size: int) -> None:
        self.tests, self.pairs, self._size = np.empty(0, np.int16), np.empty((0, 2)), size

    def add(self, tests: Array, pairs: Array) -> None:
        """Trim the old entries and append the new, all of which stay until the next call."""
        self.tests = np.r_[self.tests[-self._size :], tests.astype(np.int16)]
        self.pairs = np.concatenate([self.pairs[-self._size :], pairs])

    def of(self, test: int, start: int = 0) -> Array:
        """Return that test's pairs, from the entry `start` on."""
        return self.pairs[start:][self.tests[start:] == test]

    def start_of(self, test: int, count: int) -> int:
        """Return the entry at which that test's newest `count` pairs begin, as far as is known."""
        entries = np.flatnonzero(self.tests == test)
        return int(entries[-count:][0]) if len(entries) and count else len(self.tests)

    def state(self) -> State:
        return {"tests": self.tests[-self._size :], "pairs": self.pairs[-self._size :]}

    def restore(self, state: State) -> None:
        self.tests, self.pairs = state["tests"], state["pairs"]
