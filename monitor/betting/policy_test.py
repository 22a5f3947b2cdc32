"""Several behaviors tested together, sharing one alpha."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.betting.behavior import BehaviorTest
from monitor.betting.device import pick_device
from monitor.betting.groups import PairedGroups, Tests
from monitor.betting.history.bets import SPARSE_PACE, HistoryBets
from monitor.betting.history.bounds import History
from monitor.betting.history.whole import HistoryTest
from monitor.betting.means import MeanTest
from monitor.betting.paper import PaperTest
from monitor.betting.state import Array, State, from_bytes, nest, part, to_bytes
from monitor.betting.stream import Settings, StreamTest, Trace
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence, Method, Tolerance
from monitor.domain.groups import Findings

_METHODS: dict[Method, type[StreamTest]] = {"default": BehaviorTest, "paper": PaperTest}


class Feeds(NamedTuple):
    """Which pairs feed which tests, by index and in the order drawn. Those in `whole` feed the
    whole, and each in `rows` feeds the group beside it in `groups`."""

    whole: Array
    rows: Array
    groups: Array


class PolicyTest:
    """Each of K behaviors fires at wealth K / alpha, with its own head of the network. If it has
    groups, the whole gets half of its share, and they split the rest.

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
        if method not in _METHODS:
            raise InputError(f"method must be default or paper, not {method!r}")
        if method == "paper" and any(t.direction != "any" for t in tolerances.values()):
            raise InputError("the paper's method has no direction; use any, or the default method")
        self.behaviors: dict[str, StreamTest | HistoryTest] = {}
        """The test of all of each behavior's prompts."""
        self._groups: dict[str, Tests] = {}
        self._histories: dict[str, History] = {}
        self._tolerances = tolerances
        target = pick_device(device)
        for name, tolerance in tolerances.items():
            share = len(tolerances) * (2 if tolerance.groups else 1)
            self._add(name, Settings(tolerance, alpha, share, seed, target), method)

    def _add(self, name: str, settings: Settings, method: Method) -> None:
        tolerance, count = settings.tolerance, settings.tolerance.groups
        loose = replace(tolerance, epsilon=tolerance.group_epsilon)
        each = replace(settings, tolerance=loose, behaviors=settings.behaviors * count)
        if tolerance.history:
            history = self._histories[name] = History(tolerance)
            self.behaviors[name] = HistoryTest(settings, history)
            if count:
                self._groups[name] = HistoryBets(each, history, 1 + np.arange(count), SPARSE_PACE)
        else:
            self.behaviors[name] = (MeanTest if tolerance.means else _METHODS[method])(settings)
            if count:
                self._groups[name] = PairedGroups(each, count, clear=tolerance.clear_groups)

    @property
    def evidence(self) -> dict[str, Evidence]:
        return {name: test.evidence for name, test in self.behaviors.items()}

    def update(self, scores: Mapping[str, tuple[Array, Array]]) -> dict[str, Evidence]:
        """Bet on (reference, candidate) scores per behavior. NaN marks a lost reply."""
        for name, (x, y) in scores.items():
            self.behaviors[name].update(x, y)
        return self.evidence

    def feed(self, name: str, pairs: Array, feeds: Feeds) -> tuple[Findings, Trace]:
        """Bet on each of a behavior's pairs in the tests that it feeds. The trace is the
        whole's."""
        whole, groups = self.behaviors[name], self._groups.get(name)
        history = self._histories.get(name)
        before, burning_in = whole.standing, history and not history.family
        trace = whole.update(pairs[feeds.whole, 0], pairs[feeds.whole, 1])
        after, fired = whole.standing, dict[int | None, int]()
        if after.detected_at and not before.shifted:
            fired[None] = int(feeds.whole[after.detected_at - before.pairs - 1])
        if isinstance(groups, HistoryBets):
            groups.learning &= not after.shifted
        if groups and not burning_in:
            found = groups.update(feeds.groups, pairs[feeds.rows])
            fired |= {group: int(feeds.rows[entry]) for group, entry in found.items()}
        order = sorted(fired, key=fired.__getitem__)
        return Findings(after, groups.standings() if groups else (), order), trace

    def save(self) -> bytes:
        """All but the histories."""
        state: State = {}
        for name, test in self.behaviors.items():
            state |= nest(name, test.state())
            if groups := self._groups.get(name):
                state |= nest(f"{name}/groups", groups.state())
            if key := self._tolerances[name].history:
                state[f"{name}/history/{key}"] = np.empty(0)
        return to_bytes(state)

    def save_histories(self, names: Iterable[str]) -> dict[str, bytes]:
        """Those of these behaviors, by the name of each history."""
        keys = {name: self._tolerances[name].history for name in names}
        return {key: to_bytes(self._histories[name].state()) for name, key in keys.items() if key}

    def load(self, data: bytes | None, histories: Mapping[str, bytes] | None = None) -> None:
        """Go on from what was saved for a test with the same settings."""
        state = from_bytes(data) if data else {}
        for name, test in self.behaviors.items():
            key, groups = self._tolerances[name].history, self._groups.get(name)
            if key and (saved := (histories or {}).get(key)):
                self._histories[name].restore(from_bytes(saved))
            own = part(name, state)
            whole = test.bets if isinstance(test, HistoryTest) else test
            for tests, mine in ((whole, own), (groups, part("groups", own))):
                if not (tests and "detected_at" in mine):
                    continue
                if isinstance(tests, HistoryBets):
                    tests.restore(mine, same_history=f"history/{key}" in own)
                else:
                    tests.restore(mine)
