"""This module simulates yes/no behaviors with groups and follow-ups, without prompts or a store."""

import math
from dataclasses import replace

import numpy as np

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.domain.status import Vitals
from monitor.rounds import follow_ups


class Simulated:
    """`rates[behavior]` holds how often a reply scores 1, by group and side."""

    def __init__(self, tolerances, rates, alpha, seed, follow_up):
        self.test, self.rates = PolicyTest(tolerances, alpha, seed, device="cpu"), rates
        self.rng, self.vitals = np.random.default_rng(seed), Vitals(may_follow=True)
        self._tolerances, self._limit = tolerances, follow_up
        self.findings, self.pairs, self.followed = {}, 0, 0

    def bet(self, name, groups, scores, overall):
        rows = np.arange(len(groups))
        grouped = rows if self._tolerances[name].groups else rows[:0]
        feeds = Feeds(rows if overall else rows[:0], grouped, groups[grouped])
        self.findings[name] = self.test.feed(name, scores, feeds)[0]
        return bool(self.findings[name].fired)

    def play(self, pairs, group=None):
        """Play one round, from all prompts or from a group, and return whether a test fired."""
        count, fired = len(next(iter(self.rates.values()))), False
        groups = self.rng.integers(count, size=pairs) if group is None else np.full(pairs, group)
        self.pairs += pairs
        for name, rates in self.rates.items():
            if group is None or self._tolerances[name].groups:
                scores = 1.0 * (self.rng.random((pairs, 2)) < rates[groups])
                fired |= self.bet(name, groups, scores, group is None)
        return fired

    def interval(self):
        """Play a scheduled round and its follow-ups, and return whether a test fired."""
        if self.play(32):
            return True
        self.vitals = replace(
            self.vitals, followed=0, credit=follow_ups.credit_after(self.vitals, 32)
        )
        overall_bar, group_bar = follow_ups.bars(self.vitals.credit)
        while size := follow_ups.size(self._limit, self.vitals):
            excess = {None: max(f.whole.suspicion for f in self.findings.values()) - overall_bar}
            for found in self.findings.values():
                excess |= {
                    n: standing.suspicion - group_bar for n, standing in enumerate(found.groups)
                }
            if excess[group := max(excess, key=excess.get)] <= 0:
                break
            self.vitals = replace(self.vitals, followed=self.vitals.followed + size)
            self.followed += size
            if self.play(size, group):
                return True
        return False

    def until_alert(self, most):
        """Return the pairs and the intervals until an alert."""
        start, intervals = self.pairs, 0
        while self.pairs - start < most:
            intervals += 1
            if self.interval():
                return self.pairs - start, intervals - 0.5
        return math.inf, math.inf
