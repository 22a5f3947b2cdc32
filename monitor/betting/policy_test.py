"""This module tests all of a policy's behaviors together, with one alpha."""

from collections.abc import Iterable, Iterator, Mapping

from monitor.betting.behavior_tests import BehaviorTests
from monitor.betting.behavior_tests import Feeds as Feeds
from monitor.betting.history.bounds import History
from monitor.betting.history.forecasts import Forecasts
from monitor.betting.history.overall import HistoryTest
from monitor.betting.memory.replies import ReplyMemory
from monitor.betting.prompt_mix import PromptMix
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

    def history_of(self, name: str) -> History | None:
        return self._tests[name].watchers.history

    def memory_of(self, name: str) -> ReplyMemory | Forecasts | None:
        return self._tests[name].watchers.memory

    def _lasting(self, name: str) -> Iterator[tuple[str, History | ReplyMemory | Forecasts]]:
        """Yield what a behavior has learned that outlasts an epoch, each part with its name."""
        tolerance, watchers = self._tolerances[name], self._tests[name].watchers
        if tolerance.history and watchers.history:
            yield tolerance.history, watchers.history
        if tolerance.memory and watchers.memory:
            yield tolerance.memory, watchers.memory

    def save_histories(self, names: Iterable[str]) -> dict[str, bytes]:
        """Return the histories and the memories of these behaviors, by their names."""
        return {key: to_bytes(one.state()) for name in names for key, one in self._lasting(name)}

    def load(
        self,
        data: bytes | None,
        histories: Mapping[str, bytes] | None = None,
        mixes: Mapping[str, PromptMix] | None = None,
    ) -> None:
        """Go on from what was saved for a test with the same settings. `mixes` has the prompts of
        each behavior that has a memory."""
        state = from_bytes(data) if data else {}
        for name, tests in self._tests.items():
            for key, lasting in self._lasting(name):
                if saved := (histories or {}).get(key):
                    lasting.restore(from_bytes(saved))
            if tests.watchers.memory:
                tests.watchers.memory.use((mixes or {})[name])
            tests.restore(part(name, state))
