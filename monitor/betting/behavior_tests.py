"""This module runs a behavior's tests. Each watches, fires, recovers and watches again.

Test 0 is the overall test. The group tests follow, and then the test of traffic's later turns.

Until a test first fires, it has its full share of alpha. So that share bounds the chance that a
test which stays within its tolerance is ever named. All that follows an alert has as much again:
a test's j-th shift gets `1 / (j * (j + 1))` of the share, and these parts sum to 1. Half of a
part is for watching once the shift has gone, and less than half for its `IncidentTest`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple
from zlib import crc32

import numpy as np

from monitor.betting.frozen_sets import FrozenSets
from monitor.betting.history.family import Family
from monitor.betting.incident_test import repeat_share
from monitor.betting.open_shift import OpenShift, gap_of
from monitor.betting.recent import WITH_GROUPS, WITHOUT_GROUPS, RecentPairs
from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamSettings, Trace, scaled
from monitor.betting.watchers import Watchers
from monitor.betting.witness_test import WitnessTest
from monitor.domain.evidence import Evidence, Method
from monitor.domain.groups import BehaviorFindings, Firing, FiringKind, OpenTest, Standing

LATER_SHARE = 0.2
"""The test of later turns, if there is one, gets this part of its behavior's alpha."""
_MEASURE_EVERY = 512
"""Open shifts are measured again whenever the tests together have had this many more pairs."""


class Feeds(NamedTuple):
    """`Feeds` lists the pairs that each test bets on, by index and in the order drawn. Each of
    `rows` feeds the group beside it in `groups`, in which later turns count as one more group.
    `requests` has the id of each pair's request, if the behavior has a memory."""

    overall: Array
    rows: Array
    groups: Array
    requests: Array | None = None


class BehaviorTests:
    """`BehaviorTests` feeds each test's watcher, and an `OpenShift` too once the test has fired."""

    def __init__(self, settings: StreamSettings, method: Method) -> None:
        tolerance = self._tolerance = settings.tolerance
        self.watchers, self._alpha = Watchers(settings, method), settings.alpha
        count, self._fires_once = self.watchers.count, method == "paper"
        names = tolerance.group_names or tuple(map(str, range(tolerance.groups)))
        keys = [crc32(name.encode(errors="replace")) for name in names]  # These outlast an edit.
        self._keys = np.array([-1, *keys, *[-2] * tolerance.later])
        self._seen, self._shifts = np.zeros((2, count), np.int64)
        self._cleared = np.zeros(count, bool)
        self._period = 0
        self._recent = RecentPairs(WITH_GROUPS if count > 1 else WITHOUT_GROUPS)
        self._open: dict[int, OpenShift] = {}
        for test in range(count) if tolerance.later else ():
            self.watchers.restart(test, *self._alpha_parts(test))

    def evidence(self) -> Evidence:
        """Return the overall test's evidence."""
        evidence = self.watchers.evidence()
        if not self._seen.any():
            return evidence
        pairs, _, detected_at, onset, cleared, *_ = self._standing(0, self.watchers.standing(0))
        return replace(evidence, pairs=pairs, detected_at=detected_at, onset=onset, cleared=cleared)

    def feed(
        self, pairs: Array, feeds: Feeds, open_tests: Mapping[int, OpenTest], period: int
    ) -> tuple[BehaviorFindings, Trace]:
        """Bet on each pair in the tests that it feeds, and return what they found and a trace.
        `open_tests` are those with an open incident. In a new `period`, every user counts again."""
        self._catch_up(open_tests)
        if period != self._period and self._tolerance.renewed:
            self._renew(period)
        rows = np.r_[feeds.overall, feeds.rows].astype(int)
        tests = np.r_[np.zeros(len(feeds.overall)), feeds.groups + 1].astype(int)
        order = np.argsort(rows, kind="stable")
        rows, tests, before = rows[order], tests[order], self._seen.copy()
        frozen = 0 in self._open or any(test.untestable for test in open_tests.values())
        self.watchers.learn_only(~np.isin(np.arange(len(before)), [*self._open]) & (not frozen))
        scores = pairs = scaled(self._tolerance, pairs)
        if self.watchers.memory:  # There is no reference, so its place is free for the request.
            pairs = pairs.copy()
            pairs[:, 0].T[:] = feeds.requests
        fired, trace = self.watchers.update(pairs, rows, tests)
        scalars = scores if scores.ndim == 2 else trace.values
        self._seen += np.bincount(tests, minlength=len(before))
        self._recent.add(tests, scalars[rows])
        events: list[tuple[int, int, FiringKind]] = []
        for test in sorted(self._open):
            if self._fires_once or test not in tests:
                continue
            fed, shift = rows[tests == test], self._open[test]
            if rise := shift.update(pairs[fed], scalars[fed], open_tests.get(test)):
                at = int(before[test]) + rise.place + 1
                marks, shifted = (at, at - rise.streak), self._pairs_since(test, at - rise.streak)
                self._open[test] = shift.after(rise, marks, shifted, self._count_shift(test))
                events.append((int(fed[rise.place]), test, rise.kind))
            elif self._has_gone(test, open_tests.get(test)):
                self._watch_again(test)
                fired.pop(test, None)
        for test in fired.keys() - self._open.keys():
            self._begin(test)
            events.append((fired[test], test, "first"))
        standings = [self._standing(*numbered) for numbered in enumerate(self.watchers.standings())]
        self._cleared = np.array([standing.cleared for standing in standings])
        firings = [self._firing(test, kind) for _, test, kind in sorted(events)]
        due = before.sum() // _MEASURE_EVERY < self._seen.sum() // _MEASURE_EVERY
        if due and self._open and len(before) > 1:
            gaps = self._firing(min(self._open), "update").gaps
            firings += [Firing(_group_of(test), "update", gaps) for test in sorted(self._open)]
        return BehaviorFindings(standings[0], standings[1:], firings), trace

    def _catch_up(self, open_tests: Mapping[int, OpenTest]) -> None:
        """Open the shifts that the saved state lacks: those of a group that was removed and put
        back, and all those of storage format 0005 or older."""
        standings = [] if self._seen.any() else self.watchers.standings()
        for test, standing in enumerate(standings):
            self._seen[test] = standing.pairs
            if standing.shifted and test not in open_tests:
                self._shifts[test] = 1
                self._watch_again(test)
        for test in open_tests.keys() - self._open.keys():
            self._begin(test)

    def _alpha_parts(self, test: int) -> tuple[float, float]:
        """Return the parts of a test's alpha for firing and for clearing."""
        tolerance, shifts = self._tolerance, int(self._shifts[test])
        later = tolerance.later and test == len(self._seen) - 1
        share = LATER_SHARE if later else 1 - LATER_SHARE * tolerance.later
        renewed = repeat_share(self._period) if tolerance.renewed else 1.0
        return share * renewed / max(2 * shifts * (shifts + 1), 1), renewed

    def _count_shift(self, test: int) -> tuple[float, float]:
        """Count one more shift of this test, and return the thresholds of its bets."""
        self._shifts[test] += 1
        capital, renewed = self._alpha_parts(test)
        log_threshold = self.watchers.settings_of(test).log_threshold
        return log_threshold - np.log(4 * capital), self._alpha * renewed

    def _renew(self, period: int) -> None:
        """Restart all bets and witnesses, since a canary's users keep their sides, and so would
        give a test the same evidence twice."""
        self._period = period
        for test in range(len(self._seen)):
            if test in self._open:
                self._open[test].bets.begin_afresh()
            else:
                self.watchers.restart(test, *self._alpha_parts(test))

    def _pairs_since(self, test: int, onset: int) -> Array:
        return self._recent.of(test, self._recent.start_of(test, int(self._seen[test]) - onset))

    def _begin(self, test: int) -> None:
        """Open the shift of a test that has just fired, and freeze the sets that measure it."""
        standing, seen = self.watchers.standing(test), int(self._seen[test])
        skipped = seen - standing.pairs
        marks = skipped + (standing.detected_at or 1), skipped + (standing.onset or 0)
        shifted, witness = self._pairs_since(test, marks[1]), self.watchers.vector_witness(test)
        epsilon = self.watchers.settings_of(test).tolerance.epsilon
        if history := self.watchers.history_levels(test):
            family, indexes, tolerated, floors = history
            sets = FrozenSets(family, False, self._tolerance.means, indexes)
            sets = sets.led_by(shifted, floors[indexes])
            limits = tolerated[sets.indexes], floors[sets.indexes], epsilon
        else:
            if witness:
                sets = FrozenSets(Family.of_bins(), True, True, np.zeros(1, int))
            else:
                sets = FrozenSets.of_pairs(self._tolerance, self._recent.of(test), shifted)
            level = np.full(2 if witness else len(sets.indexes), (1 + epsilon) / 2)
            limits = level, level, epsilon / 2
        shift = OpenShift.begin(marks, sets, limits, shifted, self._count_shift(test), witness)
        if witness and isinstance(watcher := self.watchers.singles[test], WitnessTest):
            shift.bet = watcher.best_bet
        self._open[test] = shift

    def _has_gone(self, test: int, open_test: OpenTest | None) -> bool:
        if (open_test and open_test.untestable) or not self._open[test].bets.recovered:
            return False
        watcher = self.watchers.singles.get(test)
        still_clearing = isinstance(watcher, WitnessTest) and watcher.clearing is not None
        return self.watchers.standing(test).cleared or not still_clearing

    def _watch_again(self, test: int) -> None:
        self._open.pop(test, None)
        for other, shift in self._open.items():
            shift.rechecked = int(self._seen[other])
        self._cleared[test] = self.watchers.standing(test).cleared
        self.watchers.restart(test, *self._alpha_parts(test))

    def _standing(self, test: int, watching: Standing) -> Standing:
        cleared = watching.cleared or bool(self._cleared[test])
        standing = watching._replace(pairs=int(self._seen[test]), cleared=cleared)
        shift = self._open.get(test)
        return shift.standing(standing, self._recent.of(test)) if shift else standing

    def _firing(self, test: int, kind: FiringKind | Literal["update"]) -> Firing:
        """Measure every test since this one's onset, by the set in which its shift shows most."""
        shift, count = self._open[test], len(self._seen)
        start = self._recent.start_of(test, int(self._seen[test]) - shift.onset)
        usual = self.watchers.usual_rates(shift.sets)
        gaps = (gap_of(shift.sets, self._recent.of(n, start), usual[n]) for n in range(count))
        return Firing(_group_of(test), kind, tuple(gaps))

    def state(self) -> State:
        state = self.watchers.state()
        if not self._seen.any():
            return state
        lifecycle: State = {
            "counts": np.stack([self._keys, self._seen, self._shifts, self._cleared]),
            "period": np.array(self._period),
            **nest("recent", self._recent.state()),
        }
        for test, shift in self._open.items():
            lifecycle |= nest(f"open/{self._keys[test]}", shift.state())
        return state | nest("lives", lifecycle)

    def restore(self, state: State) -> None:
        """Restore the tests. If an edit has added or removed groups, the groups' watchers restart,
        and their open shifts go on."""
        if not (lifecycle := part("lives", state)):
            self.watchers.restore(state, groups=True)
            return
        keys, *counts = lifecycle["counts"]
        self.watchers.restore(state, groups=np.array_equal(keys, self._keys))
        self._period = int(lifecycle["period"])
        self._recent.restore(part("recent", lifecycle))
        places = {key: test for test, key in enumerate(self._keys.tolist())}
        moved = np.array([places.get(key, -1) for key in keys.tolist()])
        for current, saved in zip((self._seen, self._shifts, self._cleared), counts, strict=True):
            current[moved[moved >= 0]] = saved[moved >= 0]
        self._recent.tests = np.append(moved, -1)[self._recent.tests].astype(np.int16)
        for key in {int(name.split("/")[1]) for name in lifecycle if name.startswith("open/")}:
            if (test := places.get(key)) is not None:
                witness = self.watchers.vector_witness(test)
                self._open[test] = OpenShift.restored(part(f"open/{key}", lifecycle), witness)


def _group_of(test: int) -> int | None:
    return test - 1 if test else None
