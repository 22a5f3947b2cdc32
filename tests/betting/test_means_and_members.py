"""These seeded simulations check both bounds, for a tolerance on a mean and on members' shares."""

import numpy as np
import pytest

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.domain.evidence import Tolerance

ALPHA, STREAMS = 0.1, 20
MEAN = Tolerance(0.04, "up", means=True, range=(0, 50))
MEMBERS = Tolerance(0.1, vectors=True, members=True)


def outcomes(tolerance, draw, pairs=600, streams=STREAMS, test_of=lambda found: found.whole):
    """Return the shares of streams that fired, and that were ever cleared. Each is saved midway."""
    fired = cleared = 0
    for seed in range(streams):
        rng, saved, was_cleared = np.random.default_rng(seed), (None, None), False
        for _ in range(3):
            test, rows = PolicyTest({"b": tolerance}, ALPHA, seed), np.arange(pairs // 3)
            test.load(*saved)
            grouped = rows[: len(rows) * bool(tolerance.groups)]
            found, _ = test.feed("b", draw(rng, len(rows)), Feeds(rows, grouped, grouped * 0))
            saved, was_cleared = (
                (test.save(), test.save_histories("b")),
                was_cleared or test_of(found).cleared,
            )
        fired, cleared = fired + test_of(found).shifted, cleared + was_cleared
    return fired / streams, cleared / streams


def steps(more, share=1.0, lost=0.0):
    def draw(rng, count):
        pairs = (
            rng.poisson(8, (count, 2)) + np.c_[np.zeros(count), more * (rng.random(count) < share)]
        )
        return np.where(rng.random((count, 2)) < [0, lost], np.nan, pairs)

    return draw


def tools(reference, candidate):
    """Return episodes that use each tool at its share."""

    def draw(rng, count):
        used = rng.random((count, 2, len(reference))) < [reference, candidate]
        return np.sort(used * np.arange(1.0, len(reference) + 1))[..., ::-1]

    return draw


GROUPED = Tolerance(0.9, "up", means=True, range=(0, 50), groups=1, group_epsilon=0.04)


@pytest.mark.parametrize(
    ("tolerance", "draw"),
    [
        (MEAN, steps(2)),
        (MEAN, steps(32, 1 / 16)),
        (MEAN, steps(2, lost=0.03)),
        (MEMBERS, tools([0.5] * 8, [0.6, 0.4] * 4)),
        (MEMBERS, tools([0.9, 0.0], [0.9, 0.1])),
    ],
)
def test_a_change_of_exactly_epsilon_is_seldom_a_shift_and_seldom_a_pass(tolerance, draw):
    assert max(outcomes(tolerance, draw)) <= ALPHA


@pytest.mark.parametrize(("more", "expected"), [(0, (0, 1)), (2, (0, 0)), (5, (1, 0))])
def test_a_group_has_a_tolerance_on_its_mean_too(more, expected):
    assert (
        outcomes(GROUPED, steps(more), streams=3, test_of=lambda found: found.groups[0]) == expected
    )


@pytest.mark.parametrize(
    ("tolerance", "draw", "expected"),
    [
        (MEAN, steps(-5), (0, 1)),
        (MEAN, steps(4), (1, 0)),
        (Tolerance(0.04, means=True, range=(0, 50)), steps(-4), (1, 0)),
        (Tolerance(0.04, "down", means=True, range=(0, 50)), steps(4), (0, 1)),
        (MEMBERS, tools([0.9, 0.3, 0.01], [0.9, 0.3, 0.0]), (0, 1)),
        (MEMBERS, tools([0.9, 0.0], [0.9, 0.3]), (1, 0)),
    ],
)
def test_clear_cases_are_decided(tolerance, draw, expected):
    assert outcomes(tolerance, draw, 900, 3) == expected
