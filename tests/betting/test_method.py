"""These tests cover the test's options and estimates, calibration, and the paper's method."""

import numpy as np
import pytest
import torch

from monitor import InputError, ShiftTest
from monitor.betting.calibration import propose
from monitor.betting.policy_test import PolicyTest
from monitor.domain.evidence import Tolerance


def normal(pairs, shift, dimensions=(), seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, pairs, *dimensions))
    return x, y + shift


def rates(pairs, reference, candidate, seed=0):
    return 1.0 * (np.random.default_rng(seed).random((2, pairs)) < [[reference], [candidate]])


@pytest.mark.parametrize(("direction", "shift"), [("up", 1), ("down", -1)])
def test_a_direction_guards_one_way(direction, shift):
    assert ShiftTest(direction=direction).update(*normal(200, shift)).shifted
    assert not ShiftTest(direction=direction).update(*normal(400, -3 * shift)).shifted


def test_a_directed_witness_is_monotone():
    test = ShiftTest(direction="up")
    x, y = normal(300, 0)
    test.update(x, 2 * y)
    assert (np.diff(test._test.witness.table, axis=0) >= 0).all()


def test_bins_hide_what_happens_inside_them():
    x, y = np.random.default_rng(0).random((2, 300))
    assert ShiftTest().update(x, y / 2).shifted
    assert not ShiftTest(bins=[1.0]).update(x, y / 2).shifted


def test_vectors_show_shifts_of_mean_and_of_spread():
    assert ShiftTest().update(*normal(150, 0.15, [200])).shifted
    x, y = normal(300, 0, [16])
    assert ShiftTest().update(x, 1.4 * y).shifted


def test_vectors_keep_their_shape_and_have_no_direction():
    test = ShiftTest()
    test.update(*normal(5, 0, [4]))
    with pytest.raises(InputError, match="shape"):
        test.update(*normal(5, 0, [3]))
    with pytest.raises(InputError, match="no direction"):
        ShiftTest(direction="up").update(*normal(5, 0, [4]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("method", "dimensions", "scale"),
    [("default", [5], 1), ("default", [90], 1e300), ("default", [3], 0), ("paper", [], 1)],
)
def test_splitting_and_restoring_change_nothing(method, dimensions, scale):
    x, y = np.multiply(normal(190, 0.5, dimensions), scale)
    test = ShiftTest(method=method)
    for part in np.split(np.arange(190), [1, 37, 101, 150]):
        test.update(x[part], y[part])
        saved, test = test.save(), ShiftTest(method=method)
        test.load(saved)
    assert test.evidence == ShiftTest(method=method).update(x, y)


def test_distance_lower_approaches_the_distance_from_below():
    assert 0.2 <= ShiftTest().update(*rates(2000, 0.2, 0.5)).distance_lower <= 0.3


@pytest.mark.parametrize("unchanged", [0, 1000])
def test_onset(unchanged):
    test = ShiftTest()
    assert test.update(*normal(unchanged, 0, seed=1)).onset is None
    assert test.update(*normal(400, 1.5)).onset == pytest.approx(unchanged, abs=25)


def test_an_unchanged_behavior_clears_only_with_a_tolerance():
    streams = [rates(600, 0.05, 0.05, seed) for seed in range(15)]
    assert np.median([ShiftTest(0.05).update(*scores).cleared for scores in streams]) == 1
    assert not ShiftTest(0.0).update(*streams[1]).cleared


def test_a_behavior_at_epsilon_is_rarely_cleared():
    tests = (ShiftTest(0.2, 0.1).update(*rates(300, 0.3, 0.1, seed)) for seed in range(30))
    assert sum(evidence.cleared for evidence in tests) <= 3


def test_lost_replies_do_not_help_to_clear():
    test = PolicyTest({"b": Tolerance(0.1, "up")}, 0.05, 0)
    x, y = rates(600, 0.0, 0.3)
    assert not test.update({"b": (x, np.where(y == 1, np.nan, y))})["b"].cleared


def test_a_shift_inside_one_bin_recovers_only_when_it_ends():
    x, y = np.random.default_rng(0).random((2, 3000))
    # Each quartile's scores crowd into its lower half.
    fine = np.floor(y * 4) / 4 + (y * 4 % 1) / 8
    test = ShiftTest(0.2)
    unrecovered = test.update(x[:1500], fine[:1500])
    assert unrecovered.shifted and not unrecovered.cleared
    assert test.update(x[1500:], y[1500:]).cleared


def test_calibration_bounds_the_distance_from_above():
    proposals = [propose(rates(500, 0.1, 0.15, k).T, Tolerance(), "default", 0) for k in range(200)]
    assert np.mean([tolerance.epsilon < 0.05 for tolerance, _ in proposals]) <= 0.03


def test_the_neural_net_distance():
    _, distance = propose(rates(2000, 0.2, 0.7).T, Tolerance(), "paper", 0)
    assert 0.25 < distance < 0.56


def test_the_paper_pays_epsilon_on_every_pair():
    scores = normal(199, 1.0)
    free, taxed = (ShiftTest(epsilon, method="paper").update(*scores) for epsilon in (0, 0.01))
    assert free.detected_at > 100
    assert free.log_wealth - taxed.log_wealth == pytest.approx(1.99)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_is_refused_where_there_is_none():
    with pytest.raises(InputError, match="no GPU"):
        ShiftTest(device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize(("method", "shape"), [("default", []), ("default", [4]), ("paper", [])])
def test_state_moves_between_devices(devices, method, shape):
    first, second = (ShiftTest(method=method, device=device) for device in devices)
    first.update(*normal(150, 1.0, shape))
    second.load(first.save())
    assert second.evidence == first.evidence
    more = normal(100, 1.0, shape, seed=1)
    assert second.update(*more).log_wealth == pytest.approx(first.update(*more).log_wealth, rel=0.1)
