"""This module takes one yes/no behavior through its incidents, with the real tests and rules but
with no store."""

import math
from dataclasses import replace

import numpy as np

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.domain import lifecycle
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.groups import Group
from monitor.domain.incidents import Incident

USUAL, EPSILON, GROUP_EPSILON = 0.95, 0.03, 0.15


class Lifetime:
    """The reference is right at the rate `USUAL`. Every alert is acknowledged, unless `heeded` is
    false. A recovery begins no new epoch here."""

    def __init__(self, seed, groups=0, history=False, alpha=0.01, heeded=True, pairs=32):
        tolerance = Tolerance(EPSILON, "down", yes_no=True, history="h" if history else None)
        tolerance = replace(tolerance, groups=groups, group_epsilon=GROUP_EPSILON)
        self._test, self._rng = (
            PolicyTest({"x": tolerance}, alpha, seed),
            np.random.default_rng(seed),
        )
        parts = tuple(Group(f"t{n}", 1) for n in range(groups))
        self.behavior = BehaviorStatus(
            "x", "match", EPSILON, "down", Evidence(0, 0, 0), groups=parts
        )
        self.behavior = replace(self.behavior, group_epsilon=GROUP_EPSILON)
        self.incidents, self.alerts, self.heeded, self._pairs = [], [], heeded, pairs

    def round(self, rate, **by_tag):
        """Play a round, and return its alerts."""
        count, rows = len(self.behavior.groups), np.arange(self._pairs)
        rates = np.array([by_tag.get(f"t{n}", rate) for n in range(max(count, 1))])
        groups = self._rng.integers(len(rates), size=len(rows))
        chances = np.column_stack([np.full(len(rows), USUAL), rates[groups]])
        scores, grouped = (
            1.0 * (self._rng.random(chances.shape) < chances),
            rows[: len(rows) * bool(count)],
        )
        numbers = {name: n for n, name in enumerate(self.behavior.standings)}
        told = {numbers[test.group]: test for test in self.behavior.open}
        found, _ = self._test.feed("x", scores, Feeds(rows, grouped, groups[grouped]), told)
        behavior = self.behavior.after(self._test.evidence["x"], 0, found)
        behavior, news = lifecycle.place_firings(
            behavior, found.fired, self.incidents, len(self.alerts) + 1
        )
        known = [*self.incidents, *map(self._opened, news)]
        known = [lifecycle.updated_incident(incident, behavior, news, 1.0) for incident in known]
        self.incidents = [incident for incident in known if not incident.ended_at]
        self.behavior, self.alerts = (
            lifecycle.with_incidents(behavior, self.incidents),
            [*self.alerts, *news],
        )
        return news

    def _opened(self, news):
        facts = (
            "x",
            news.group,
            "page",
            EPSILON,
            "pairs",
            False,
            False,
            1.0,
            0,
            0,
            0,
            1.0,
            False,
            1.0,
        )
        return Incident("bot", news.number, 1, *facts, acknowledged_at=self.heeded or None)

    def until(self, done, most, rate, **by_tag):
        """Return how many pairs pass until a round's alerts meet `done`, or infinity after
        `most`."""
        for pairs in range(self._pairs, most + 1, self._pairs):
            if done(self.round(rate, **by_tag)):
                return pairs
        return math.inf

    def until_alert(self, most, rate, **by_tag):
        return self.until(bool, most, rate, **by_tag)

    def until_calm(self, most=10_000):
        lead = self.alerts[-1].group
        return self.until(lambda _: self.behavior.standing_of(lead).calm, most, USUAL)

    def play(self, pairs, rate=USUAL, **by_tag):
        """Play that many pairs, and return their alerts."""
        before = len(self.alerts)
        self.until(lambda _: False, pairs, rate, **by_tag)
        return self.alerts[before:]
