"""This benchmark measures whether groups, or behaviors, gain from sharing one network.

A shared network can learn that related groups moved alike, and it takes half of the groups' alpha.
It helps when there are many groups and no follow-ups. Follow-ups help far more and leave it nothing
to add, so shiftwatch does not share a network. Sharing one among behaviors gains nothing either.
"""

import copy
import math
from itertools import product

import numpy as np
import torch

from benchmarks.common import ALPHA, Table, arguments, parallel, speed, stream
from benchmarks.simulated import Simulated
from monitor.betting import groups as group_tests
from monitor.betting.ledger import Ledger
from monitor.betting.policy_test import PolicyTest
from monitor.betting.witnesses.network import Head
from monitor.domain.evidence import Tolerance

FAMILY, GROUP_EPSILON, WRONG = 4, 0.15, 0.07
# Each move says how many groups change, and how often they are then wrong. Neighboring groups are
# of one family.
MOVES = {
    "one falls to 40%": (1, 0.6),
    "two alike fall to 55%": (2, 0.45),
    "four alike fall to 55%": (4, 0.45),
    "eight fall to 65%": (8, 0.35),
}


class SharedWitness(Simulated):
    """Half of the groups' alpha goes to one more test, fed by every pair. A network sets its stake
    from the pair's group and that group's family."""

    def __init__(self, *given):
        super().__init__(*given)
        tests, count = self.test._tests["x"].watchers._groups, len(self.rates["x"])
        tests.log_threshold += math.log(2)
        self._threshold = tests.log_threshold - math.log(count)
        features = np.c_[np.eye(count), 2 * np.eye(count // FAMILY).repeat(FAMILY, axis=0)]
        self._inputs = np.r_[-features, features]
        self._head = Head(features.shape[1], self.rng.spawn(1)[0], torch.device("cpu"))
        self._ledger = Ledger((1,), np.array([0.6, 0.4]), group_tests.RESERVE, 2048.0)
        self._counts, self._stakes = np.zeros((count, 3)), np.zeros(count)

    def bet(self, name, groups, scores, overall):
        gaps = scores[:, 1] - scores[:, 0]
        won = self._stakes[groups] * (gaps - GROUP_EPSILON) / (1 + GROUP_EPSILON)
        gains = np.log1p(won[:, None, None] * [1.0, 0.5])
        path = self._ledger.play(np.zeros(1, int), gains, np.ones((len(gaps), 1), int))
        self._learn(groups, gaps)
        return super().bet(name, groups, scores, overall) or path.max() >= self._threshold

    def _learn(self, groups, gaps):
        self._counts *= math.exp(-len(gaps) / 1500)
        np.add.at(self._counts, (groups, gaps.astype(int) + 1), 1)
        lower, _, higher = self._counts.T
        sides = np.arange(len(self._inputs)).reshape(2, -1).T
        given = np.r_[sides, sides[:, ::-1]], np.r_[higher, lower] + 0.3
        good, bad = self._head.fit(self._inputs, *given, 3).reshape(2, -1)
        differing = (lower + higher + 1) / (self._counts.sum(axis=1) + 3)
        self._stakes = (np.tanh((bad - good) / 2) - GROUP_EPSILON / differing).clip(0, 0.95)


def over_groups(kind, count, follow_up, seed):
    """Return the calls until an alert for each move, which begins after 2,000 quiet pairs."""
    tolerance = Tolerance(0.03, "up", yes_no=True, groups=count, group_epsilon=GROUP_EPSILON)
    quiet = kind({"x": tolerance}, {"x": np.full((count, 2), WRONG)}, 0.01, seed, follow_up)
    quiet.until_alert(2000)
    found = []
    for moved, rate in MOVES.values():
        run = copy.deepcopy(quiet)
        run.rates["x"][:moved, 1] = rate
        found.append(2 * run.until_alert(10_000)[0])
    return found


def over_behaviors(data, case, shared, seed):
    """Return the pairs until the first of three behaviors fires.

    Each behavior has another shuffle of one file. They therefore shift alike and are independent,
    which is the best case for sharing.
    """
    rows = {name: stream(data, case, 3 * seed + n, 1500) for n, name in enumerate("abc")}
    test = PolicyTest(dict.fromkeys(rows, Tolerance()), ALPHA, seed)
    for start in range(0, 1500, 4):
        found = test.update({name: scores[start : start + 4].T for name, scores in rows.items()})
        if fired := [evidence.detected_at for evidence in found.values() if evidence.detected_at]:
            return min(fired)
        for name in "bc" if shared else "":
            test.behaviors[name].witness.head = test.behaviors["a"].witness.head
    return math.inf


def main():
    options = arguments(__doc__, runs=30, streams=100)
    columns = "groups", "shift", "`follow_up`", "own tests", "with a shared witness"
    table = Table("sharing-groups", *columns)
    for count, follow_up in product((20, 64), (0, 256)):
        jobs = (
            [(kind, count, follow_up, k) for k in range(options.runs)]
            for kind in (Simulated, SharedWitness)
        )
        found = [np.transpose(parallel(over_groups, kind_jobs)) for kind_jobs in jobs]
        for title, *calls in zip(MOVES, *found, strict=True):
            table.row(count, title, follow_up, *map(speed, calls))
    table = Table("sharing-behaviors", "case", "a head each", "one head")
    for case in ("uncensored", "tuned"):
        jobs = (
            [(options.data, case, shared, k) for k in range(options.streams)] for shared in (0, 1)
        )
        table.row(case, *(speed(parallel(over_behaviors, variant_jobs)) for variant_jobs in jobs))


if __name__ == "__main__":
    main()
