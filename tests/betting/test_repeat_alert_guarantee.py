"""These seeded simulations check the bounds that hold after a first alert.

The long ones are in benchmarks/relapses.py.
"""

import numpy as np
import pytest

from tests.support.lifetimes import EPSILON, USUAL, Lifetime

pytestmark = pytest.mark.slow
ALPHA, RUNS = 0.2, 30
REFERENCES = pytest.mark.parametrize("history", [False, True], ids=["live", "history"])


def fired(seed, history, rate=0.8, **options):
    life = Lifetime(seed, history=history, **options)
    life.play(3072 * history)
    life.until_alert(6000, rate)
    assert life.alerts
    return life


@REFERENCES
@pytest.mark.parametrize("then", [0.8, USUAL - EPSILON], ids=["lasts", "rolled back to epsilon"])
def test_a_second_alert_is_false_with_a_chance_below_alpha(history, then):
    runs = (fired(seed, history, alpha=ALPHA, pairs=256) for seed in range(RUNS))
    assert np.mean([bool(run.play(2048, then)) for run in runs]) <= ALPHA


@REFERENCES
def test_a_creep_in_steps_of_two_points_pages_again_and_again(history):
    life = fired(0, history, pairs=128)
    levels = [level for level in np.arange(0.78, 0.1, -0.02) if life.play(256, level)]
    assert levels[0] > 0.55 and len(levels) >= 2
    assert {news.kind for news in life.alerts[1:]} == {"worse"}


@REFERENCES
@pytest.mark.parametrize("broken", [0.8, 0.3])
def test_a_relapse_takes_at_most_twice_the_pairs_of_the_first_alert(history, broken):
    def both(seed):
        life = Lifetime(seed, history=history, pairs=16)
        life.play(2048 * history)
        first = life.until_alert(6000, broken)
        life.until_calm()
        return first, life.until_alert(6000, broken)

    first, second = np.median([both(seed) for seed in range(9)], axis=0)
    assert second <= 2 * first < np.inf


def test_a_group_that_stays_broken_after_a_broad_shift_stays_listed():
    life = fired(0, False, 0.3, groups=5, pairs=64)
    assert not life.play(1024, 0.3)
    life.play(4096, USUAL, t2=0.3)
    assert [incident.covers for incident in life.incidents] == [("t2",)]


@REFERENCES
def test_a_whole_rollback_of_a_broad_shift_pages_nobody(history):
    for seed in range(3):
        life = fired(seed, history, 0.3, groups=10, pairs=64)
        life.play(1024, 0.3)
        assert not life.play(1536, 1.0)


def test_a_group_that_outlasts_the_overall_shift_is_announced():
    life = fired(0, False, 0.3, groups=20, pairs=128)
    life.play(2048, 0.3)
    (news,) = life.play(6000, 1.0, t2=0.4)
    assert (news.group, news.kind) == ("t2", "remains")


@REFERENCES
@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"rate": USUAL, "t0": 0.1}, {"rate": 0.83, "t0": 0.1}, None),
        ({"rate": 0.75}, {"rate": 0.75, "t2": 0.3}, "t2"),
    ],
    ids=["all others after one group", "one group after all"],
)
def test_an_acknowledged_shift_hides_no_other(history, before, after, named):
    def pairs(seed):
        life = Lifetime(seed, groups=5, history=history, pairs=64)
        life.play(3072 * history)
        assert len(life.play(2048, **before)) == 1
        found = life.until_alert(2048, **after)
        assert all(news.group == named for news in life.alerts[1:])
        return found

    assert np.median(list(map(pairs, range(3)))) <= 2048


def test_mending_one_of_two_acknowledged_groups_pages_nobody():
    life = Lifetime(0, groups=5, history=True, pairs=64)
    life.play(3072)
    life.play(1024, t0=0.1)
    life.play(1024, t0=0.1, t1=0.1)
    assert len(life.alerts) == 2 and not life.play(4096, t1=0.1)
    assert len(life.incidents) == 1
