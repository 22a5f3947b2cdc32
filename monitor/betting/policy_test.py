"""This module tests all of a policy's behaviors together, with one alpha."""

from collections.abc import Iterable, Mapping

from monitor.betting.behavior_tests import BehaviorTests
from monitor.betting.behavior_tests import Feeds as Feeds
from monitor.betting.history.overall import HistoryTest
from monitor.betting.state import Array, State, from_bytes, nest, part, to_bytes
from monitor.betting.stream import StreamSettings, StreamTest, Trace
from monitor.betting.watchers import METHODS
from monitor.betting.witnesses.device import pick_device
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence, Method, Tolerance
from monitor.domain.groups import BehaviorFindings, OpenTest


class PolicyTest:
    """A `PolicyTest` lets each of K behaviors fire at a wealth of K / alpha. If a behavior has
    groups, its overall test gets half of its share, and the group tests split the rest.

    By the union bound, the chance of ever naming a behavior that is within its tolerance is at
    most alpha, however the behaviors depend on each other.
    """

    def __init__(
        self,
        tolerances: Mapping[str, Tolerance],
        alpha: float,
        seed: int,
        method: Method = "default",
        device: str = "auto",
    ) -> None:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must be above 0 and below 1, such as 0.01, not {alpha}")
        if seed < 0:
            raise InputError(f"seed must be 0 or more, not {seed}")
        if method not in METHODS:
            raise InputError(f"method must be default or paper, not {method!r}")
        directions = {tolerance.direction for tolerance in tolerances.values()}
        if method == "paper" and directions - {"any"}:
            raise InputError("the paper's method has no direction; use any, or the default method")
        self._tolerances, self._tests = tolerances, dict[str, BehaviorTests]()
        target = pick_device(device)
        for name, tolerance in tolerances.items():
            share = len(tolerances) * (2 if tolerance.groups else 1)
            settings = StreamSettings(tolerance, alpha, share, seed, target)
            self._tests[name] = BehaviorTests(settings, method)

    @property
    def behaviors(self) -> dict[str, StreamTest | HistoryTest]:
        """Return each behavior's overall test."""
        return {name: tests.watchers.overall for name, tests in self._tests.items()}

    @property
    def evidence(self) -> dict[str, Evidence]:
        return {name: tests.evidence() for name, tests in self._tests.items()}

    def update(self, scores: Mapping[str, tuple[Array, Array]]) -> dict[str, Evidence]:
        """Bet on each behavior's (reference, candidate) scores, with NaN for a lost reply. Only the
        overall test is fed, and it fires once."""
        for name, (x, y) in scores.items():
            self._tests[name].watchers.overall.update(x, y)
        return self.evidence

    def feed(
        self,
        name: str,
        pairs: Array,
        feeds: Feeds,
        open_tests: Mapping[int, OpenTest] | None = None,
        period: int = 0,
    ) -> tuple[BehaviorFindings, Trace]:
        """Bet on each of a behavior's pairs in the tests that it feeds, as `BehaviorTests` does."""
        return self._tests[name].feed(pairs, feeds, open_tests or {}, period)

    def save(self) -> bytes:
        """Return all of the state except the histories."""
        state: State = {}
        for name, tests in self._tests.items():
            state |= nest(name, tests.state())
        return to_bytes(state)

    def save_histories(self, names: Iterable[str]) -> dict[str, bytes]:
        """Return the histories of these behaviors, by the name of each history."""
        return {
            key: to_bytes(history.state())
            for name in names
            if (key := self._tolerances[name].history)
            and (history := self._tests[name].watchers.history)
        }

    def load(self, data: bytes | None, histories: Mapping[str, bytes] | None = None) -> None:
        """Go on from what was saved for a test with the same settings."""
        state = from_bytes(data) if data else {}
        for name, tests in self._tests.items():
            saved = (histories or {}).get(self._tolerances[name].history or "")
            if saved and (history := tests.watchers.history):
                history.restore(from_bytes(saved))
            tests.restore(part(name, state))
