"""This module gives each test its *watcher*: the bets with which it looks for a new shift."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from monitor.betting.frozen_sets import FrozenSets
from monitor.betting.groups import PairedGroups
from monitor.betting.history.bets import SPARSE_PACE, HistoryBets
from monitor.betting.history.bounds import History
from monitor.betting.history.family import Family
from monitor.betting.history.forecasts import Forecasts
from monitor.betting.history.overall import HistoryTest
from monitor.betting.means import MeanTest
from monitor.betting.members import MemberTest
from monitor.betting.memory.replies import ReplyMemory
from monitor.betting.memory.witness import MemoryTest
from monitor.betting.paper import PaperTest
from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamSettings, StreamTest, Trace
from monitor.betting.witness_test import WitnessTest
from monitor.betting.witnesses.base import Witness
from monitor.domain.evidence import Evidence, Method
from monitor.domain.groups import Standing

METHODS: dict[Method, type[StreamTest]] = {"default": WitnessTest, "paper": PaperTest}


class Watchers:
    """`Watchers` holds a behavior's watchers, numbered as in `behavior_tests`.

    The overall test and that of later turns are `singles`, and the group tests run in parallel. A
    test may have only a part of its share of alpha. It then begins with that much capital, so its
    log wealth is shown that much lower, and its threshold stays the same.
    """

    def __init__(self, settings: StreamSettings, method: Method) -> None:
        tolerance, count = settings.tolerance, settings.tolerance.groups
        self._settings = settings
        self._kind: Callable[[StreamSettings], StreamTest] = METHODS[method]
        self.memory: ReplyMemory | Forecasts | None = None
        if tolerance.means:
            self._kind = MeanTest
        elif tolerance.memory and tolerance.vectors:
            self.memory = ReplyMemory()
            self._kind = partial(MemoryTest, memory=self.memory)
        elif tolerance.members:
            self._kind = MemberTest
        self.count = 1 + count + tolerance.later
        self._capitals = np.ones((self.count, 2))
        yes_no = tolerance.yes_no or tolerance.means  # A group gets one request, and not a mean.
        loose = replace(tolerance, epsilon=tolerance.group_epsilon, yes_no=yes_no)
        for_groups = replace(settings, tolerance=loose, behaviors=settings.behaviors * count)
        self.history = History(tolerance) if tolerance.history and not self.memory else None
        self._groups: PairedGroups | HistoryBets | None = None
        self.singles: dict[int, StreamTest | HistoryTest] = {}
        if self.history:
            self.memory = forecasts = Forecasts() if tolerance.memory else None
            self.singles[0] = HistoryTest(settings, self.history, forecasts)
            if count:
                rows = 1 + np.arange(count)
                self._groups = HistoryBets(for_groups, self.history, rows, SPARSE_PACE, forecasts)
        else:
            singles = [0, self.count - 1] if tolerance.later else [0]
            self.singles = {test: self._kind(settings) for test in singles}
            self._groups = PairedGroups(for_groups, count) if count else None

    @property
    def overall(self) -> StreamTest | HistoryTest:
        return self.singles[0]

    def settings_of(self, test: int) -> StreamSettings:
        is_group = test not in self.singles
        return self._groups.settings if self._groups and is_group else self._settings

    def vector_witness(self, test: int) -> Witness | None:
        watcher = self.singles.get(test)
        return watcher.vector_witness() if isinstance(watcher, WitnessTest) else None

    def evidence(self) -> Evidence:
        evidence = self.overall.evidence
        log_wealth = evidence.log_wealth + self._log_capital(0)
        return replace(evidence, log_wealth=log_wealth, log_threshold=self._settings.log_threshold)

    def _log_capital(self, test: int) -> float:
        """Return what to add to a `StreamTest`'s log wealth. Other watchers add it themselves."""
        stream = isinstance(self.singles.get(test), StreamTest)
        return float(np.log(self._capitals[test, 0])) if stream else 0.0

    def standing(self, test: int) -> Standing:
        if not (watcher := self.singles.get(test)):
            return self.standings()[test]
        standing = watcher.standing
        return standing._replace(log_wealth=standing.log_wealth + self._log_capital(test))

    def standings(self) -> list[Standing]:
        overall, *later = map(self.standing, self.singles)
        return [overall, *(self._groups.standings() if self._groups else ()), *later]

    def learn_only(self, tests: Array) -> None:
        """Keep the next replies out of the history of every test that is false here."""
        if isinstance(self.overall, HistoryTest):
            self.overall.bets.learning = tests[:1]
        if isinstance(self._groups, HistoryBets):
            self._groups.learning = tests[1:]
        if isinstance(self.memory, ReplyMemory):
            self.memory.learning = bool(tests[0])

    def update(self, pairs: Array, rows: Array, tests: Array) -> tuple[dict[int, int], Trace]:
        """Bet on the pair in each of `rows` in the test beside it. Return the tests that fired,
        each with its pair's row, and a trace for all of the pairs."""
        burning_in, fired = self.history and not self.history.family, {}
        trace = Trace(np.full(len(pairs), np.nan), np.full((len(pairs), 2), np.nan))
        for test, watcher in self.singles.items():
            fed, before = rows[tests == test], watcher.standing
            trace.log_wealth[fed], trace.values[fed] = watcher.update(*pairs[fed].swapaxes(0, 1))
            if (after := watcher.standing).detected_at and not before.shifted:
                fired[test] = int(fed[after.detected_at - before.pairs - 1])
        if self._groups and not burning_in:
            if isinstance(self._groups, HistoryBets):
                self._groups.learning &= 0 not in fired
            grouped = ~np.isin(tests, [*self.singles])
            by_group = self._groups.update(tests[grouped] - 1, pairs[rows[grouped]])
            fired |= {group + 1: int(rows[grouped][entry]) for group, entry in by_group.items()}
        if isinstance(self.memory, Forecasts) and self.history and (family := self.history.family):
            self.memory.learn(
                pairs[:, 0], family.holds(pairs[:, 1], means=self._settings.tolerance.means)
            )
        return fired, trace

    def restart(self, test: int, capital: float, clearing: float) -> None:
        """Begin a test afresh, with these parts of its alpha for firing and for clearing."""
        self._set_capital(test, capital, clearing)
        watcher = self.singles.get(test)
        if isinstance(watcher, HistoryTest):
            watcher.bets.restart(0)
        elif self._groups and not watcher:
            self._groups.restart(test - 1)

    def _set_capital(self, test: int, capital: float, clearing: float) -> None:
        self._capitals[test] = capital, clearing
        watcher, settings = self.singles.get(test), self._settings
        if isinstance(watcher, HistoryTest):
            watcher.bets.log_capitals[0] = np.log(capital)
        elif watcher:
            shares = settings.behaviors * clearing / capital
            reduced = replace(settings, alpha=settings.alpha * clearing, behaviors=shares)
            self.singles[test] = self._kind(reduced)
        elif self._groups:
            self._groups.log_capitals[test - 1] = np.log(capital)
            self._groups.alphas[test - 1] = settings.alpha * clearing

    def history_levels(self, test: int) -> tuple[Family, Array, Array, Array] | None:
        """Return a history's sets, the indexes of those that are guarded, and for every set the
        rates that prove a recovery and that are no shift. A paired test has none."""
        if not (self.history and isinstance(self.overall, HistoryTest)):
            return None
        family = self.history.family or Family.of_bins()
        guarded = family.guarded(self._settings.tolerance.direction)
        if test and isinstance(self._groups, HistoryBets):
            return family, guarded, *self._groups.limits(test - 1, family)
        return family, guarded, *self.overall.bets.limits(0, family)

    def usual_rates(self, sets: FrozenSets) -> list[float]:
        """Return for each test the rate that the first of these sets has without a shift."""
        if sets.paired:
            return [0.5] * self.count
        if not (self.history and np.array_equal(self.history.family or (), sets.family)):
            return [0.0] * self.count
        return self.history.rates(np.arange(self.count))[:, sets.indexes[0]].tolist()

    def state(self) -> State:
        state = self.overall.state()
        if (self._capitals != 1).any():
            state["capitals"] = self._capitals
        if self._settings.tolerance.later:
            state |= nest("later", self.singles[self.count - 1].state())
        return state | (nest("groups", self._groups.state()) if self._groups else {})

    def restore(self, state: State, *, groups: bool) -> None:
        """Restore the watchers. Unless `groups` is true, those of the groups begin afresh."""
        saved = part("groups", state)
        groups = groups and len(saved.get("detected_at", ())) == self._settings.tolerance.groups
        for test, capital in enumerate(state.get("capitals", np.empty((0, 2))).tolist()):
            if groups or not test:
                self._set_capital(test, *capital)
        for test, watcher in self.singles.items():
            if "detected_at" in (arrays := part("later", state) if test else state):
                watcher.restore(arrays)
        if self._groups and groups:
            self._groups.restore(saved)
