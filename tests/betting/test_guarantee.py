"""These short seeded simulations check the false-alarm bound. The long ones are in benchmarks/."""

import numpy as np
import pytest

from monitor import ShiftTest
from monitor.betting import wealth
from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.betting.witnesses.scalar import ScalarWitness
from monitor.domain.evidence import Tolerance

ALPHA = 0.1


def false_alarm_rate(draw, tolerance, streams=50, behaviors=1):
    alarms = 0
    for seed in range(streams):
        rng = np.random.default_rng(seed)
        names = [str(i) for i in range(behaviors)]
        test = PolicyTest(dict.fromkeys(names, tolerance), ALPHA, seed)
        evidence = test.update({name: draw(rng) for name in names})
        alarms += any(e.shifted for e in evidence.values())
    return alarms / streams


def unchanged(rng):
    return rng.lognormal(size=(2, 300))


def at_epsilon(rng):
    return (rng.random((2, 300)) < [[0.3], [0.4]]).astype(float)


def mid_range_down(rng):
    x, y = rng.random((2, 300))
    return x, np.where((y > 0.4) & (y < 0.8), y - 0.4, y)


def vectors(rng):
    return rng.normal(size=(2, 150, 16))


def longest_lost(rng):
    x, y = rng.random((2, 300))
    return x, np.where(y > 0.8, np.nan, y)


@pytest.mark.parametrize(
    ("draw", "tolerance"),
    [
        (unchanged, Tolerance()),
        (at_epsilon, Tolerance(0.1)),
        (longest_lost, Tolerance()),
        (mid_range_down, Tolerance(0, "up")),
        (vectors, Tolerance()),
    ],
)
def test_false_alarms_stay_within_alpha(draw, tolerance):
    assert false_alarm_rate(draw, tolerance) <= ALPHA


def test_behaviors_share_alpha():
    def fired(behaviors, tests):
        """Count how many of 20 policies fire, with ten short streams split over that many tests."""
        alarms = 0
        for seed in range(20):
            rng, names = np.random.default_rng(seed), list(map(str, range(behaviors)))
            found = []
            for _ in range(tests):
                test = PolicyTest(dict.fromkeys(names, Tolerance(means=True)), 0.3, seed)
                found += test.update({n: 1.0 * (rng.random((2, 12)) < 0.5) for n in names}).values()
            alarms += any(evidence.shifted for evidence in found)
        return alarms / 20

    assert fired(10, 1) <= 0.3 < 0.45 < fired(1, 10)


@pytest.mark.parametrize("method", ["default", "paper"])
def test_each_of_k_behaviors_fires_at_k_over_alpha(method):
    test = PolicyTest(dict.fromkeys("abcd", Tolerance()), ALPHA, 0, method).behaviors["a"]
    path = test.update(*np.random.default_rng(0).normal([[0], [1]], size=(2, 200))).log_wealth
    first = [int(np.argmax(path >= np.log(k / ALPHA))) + 1 for k in (1, 4)]
    assert first[0] < first[1] == test.evidence.detected_at


@pytest.mark.parametrize("direction", ["any", "up", "down"])
def test_failures_in_bursts_raise_no_alarm_when_a_round_counts_once(direction):
    def bursts(rng):
        """Either side may lose a whole round. On average the sides are exactly epsilon apart."""
        rates = [[0.1], [0.15]] if direction != "down" else [[0.15], [0.1]]
        return 1.0 * (rng.random((2, 100)) < rates)

    assert false_alarm_rate(bursts, Tolerance(0.05, direction, means=True), 30) <= ALPHA


def test_the_same_bursts_counted_pair_by_pair_fail_that_check():
    def bursts(rng):
        return np.repeat(1.0 * (rng.random((2, 8)) < 0.2), 16, axis=1)

    assert false_alarm_rate(bursts, Tolerance(0.05, means=True), 20) > 3 * ALPHA


@pytest.mark.parametrize(
    ("direction", "rates"), [("up", (0, 0.4)), ("down", (0.4, 0)), ("any", (0.4, 0))]
)
def test_a_difference_of_means_fires_and_recovers_across_restarts(direction, rates):
    def go_on(saved, x, y, rounds):
        test = PolicyTest({"b": Tolerance(0.1, direction, means=True)}, ALPHA, 0)
        test.load(saved or test.save())
        feeds = Feeds(np.arange(rounds), *np.empty((2, 0), int))
        test.feed("b", np.full((rounds, 2), (x, y)), feeds)
        return test.evidence["b"], test.save()

    quiet, saved = go_on(None, 0.2, 0.2, 5)
    shifted, saved = go_on(saved, *rates, 40)
    assert not (quiet.shifted or quiet.cleared or shifted.cleared)
    assert shifted.onset == 5 and 0.1 < shifted.distance_lower <= 0.4
    # The sides are now exactly epsilon apart.
    assert go_on(saved, *(rate / 4 for rate in rates), 200)[0].shifted
    assert not go_on(saved, 0.0, 0.0, 200)[0].shifted


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("method", ["default", "paper"])
def test_a_tie_has_no_gap_and_a_loss_the_worst(shape, method):
    x, y = np.random.default_rng(0).normal(size=(2, 100, *shape))
    nothing, gained = np.full((20, *shape), np.nan), {}
    for tie in (True, False):
        test = ShiftTest(method=method)
        before = test.update(x, y + 2).log_wealth
        trace = test.trace(nothing, nothing, lost=True, ties=[tie] * 20)
        gained[tie] = trace.log_wealth[-1] - before
    assert gained[True] == pytest.approx(0, abs=0.01) and gained[False] < -5


@pytest.mark.parametrize("side", [0, 1])
def test_losses_cannot_clear_a_behavior(side):
    scores = np.full((2, 600), 1.0 - side)
    scores[side, ::8] = np.nan
    for tie in (False, True):
        test = ShiftTest(0.05, direction="up", bins=[0.5])
        test.trace(*scores, lost=True, ties=np.isnan(scores[side]) & tie)
        assert test.evidence.cleared == tie


def test_a_bettor_that_learns_before_it_bets_fails_the_same_check(monkeypatch):
    bets, learn = ScalarWitness.bets, ScalarWitness.learn

    def peek(self, pairs):
        learn(self, pairs)
        return bets(self, pairs)

    monkeypatch.setattr(ScalarWitness, "bets", peek)
    monkeypatch.setattr(ScalarWitness, "learn", lambda *_: None)
    assert false_alarm_rate(unchanged, Tolerance(), streams=20) > 3 * ALPHA


def test_dropping_lost_replies_fails_the_same_check():
    def dropped(rng):
        x, y = longest_lost(rng)
        return x[~np.isnan(y)], y[~np.isnan(y)]

    assert false_alarm_rate(dropped, Tolerance(), streams=20) > 3 * ALPHA


def test_the_reserve_creates_no_capital():
    assert np.exp(wealth.LOG_OPENING) + wealth.releases(0, 10**6).sum() + wealth.held(
        10**6
    ) == pytest.approx(1)


def test_accounts_follow_the_recurrence():
    multipliers = np.random.default_rng(0).uniform(0.1, 1.9, (16, 3))
    accounts = np.full(3, 0.5)
    for released, row in zip(wealth.releases(7, 16), multipliers, strict=True):
        accounts = (accounts + released) * row
    start = np.log(np.full(3, 0.5))
    assert wealth.account_paths(start, multipliers, 7)[-1] == pytest.approx(np.log(accounts))
    assert wealth.settle(start[None], multipliers[:, None], 7)[0] == pytest.approx(np.log(accounts))
