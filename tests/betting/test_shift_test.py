"""These tests cover the public `ShiftTest`: its inputs, its evidence and its saved state."""

import doctest

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import monitor
from monitor import InputError, ShiftTest
from monitor.betting import shift_test
from monitor.betting.witnesses.network import Head


def stream(pairs, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=pairs), rng.normal(shift, size=pairs)


def test_exports():
    errors = {"InputError", "ShiftwatchError", "WorkError"}
    types = {"Comparison", "Evidence", "GateVerdict", "Prompt", "Reply", "Scorer", "ToolCall"}
    types |= {"CandidateVerdicts", "Comparisons"}
    entries = {"Sender", "ShiftTest", "compare", "gate", "gate_async"}
    assert set(monitor.__all__) == {*entries, *types, *errors}
    assert [getattr(monitor, name).__name__ for name in monitor.__all__] == monitor.__all__
    assert not hasattr(monitor, "PolicyTest")


def test_the_docstring_example_runs():
    result = doctest.testmod(shift_test)
    assert result.attempted and not result.failed


def test_detected_at_is_the_first_crossing():
    test = ShiftTest()
    path = test.trace(*stream(300, 1.0)).log_wealth
    assert test.evidence.log_threshold == pytest.approx(np.log(20))
    assert test.evidence.detected_at == np.argmax(path >= np.log(20)) + 1 < 100
    assert (test.evidence.pairs, test.evidence.log_wealth) == (300, path[-1])


@settings(max_examples=10)
@given(st.lists(st.integers(0, 400), max_size=6), st.booleans())
def test_splitting_and_restoring_change_nothing(cuts, rounded):
    x, y = np.round(stream(400, 0.6), 0 if rounded else 9)
    test = ShiftTest(0.02)
    for part in np.split(np.arange(400), sorted(cuts)):
        test.update(x[part], y[part])
        saved, test = test.save(), ShiftTest(0.02)
        test.load(saved)
    assert test.evidence == ShiftTest(0.02).update(x, y)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1))
def test_scores_are_any_finite_numbers(pairs):
    assert np.isfinite(ShiftTest().update(*np.array(pairs * 3).T).log_wealth)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_scale_does_not_hide_a_shift(scale):
    assert ShiftTest().update(*np.multiply(stream(200, 1.0), scale)).shifted


def test_a_value_never_seen_before_is_learned_at_once():
    test = ShiftTest(0.02)
    test.update(np.zeros(3000), np.zeros(3000))
    assert test.update(np.zeros(100), np.ones(100)).shifted


def test_the_network_trains_without_touching_global_randomness():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    test = ShiftTest()
    test.update(*stream(1))
    head = test._test.witness.head
    weights = head.state()["weights"]
    with torch.no_grad():
        test.update(*stream(100, 1.0))
    assert (head.state()["weights"] != weights).any()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()


@pytest.mark.parametrize(
    ("x", "y"), [([1, np.nan], [1, 2]), ([1], [np.inf]), ([1, 2], [1]), (["a"], ["b"])]
)
def test_bad_scores_are_refused_and_change_nothing(x, y):
    test = ShiftTest()
    with pytest.raises(InputError):
        test.update(x, y)
    assert test.evidence.pairs == 0


@pytest.mark.parametrize(
    "keys",
    [{"epsilon": -0.1}, {"epsilon": 1}, {"alpha": 0}, {"direction": "left"}, {"bins": [2, 1]}],
)
def test_bad_settings_are_refused(keys):
    with pytest.raises(ValueError, match=next(iter(keys))):
        ShiftTest(**keys)


def test_the_update_is_adamw():
    head = Head(3, np.random.default_rng(0), torch.device("cpu"))
    twin = head.weights.detach().clone().requires_grad_()
    optimizer = torch.optim.AdamW([twin], lr=head._rate, weight_decay=head._decay)
    for _ in range(5):
        head.descend(head.weights.sin().sum())
        optimizer.zero_grad()
        twin.sin().sum().backward()
        optimizer.step()
    assert torch.allclose(head.weights, twin, atol=1e-6)


def test_the_shortcut_for_constant_scores_changes_nothing(monkeypatch):
    def play():
        rng, test = np.random.default_rng(0), ShiftTest(0.05)
        test.update(np.zeros(100), np.zeros(100))
        early = test.save()
        test.update(rng.random(100) < 0.1, rng.random(100) < 0.4)
        # These pairs push all earlier ones out of the window.
        test.update(np.zeros(4500), np.zeros(4500))
        return early, test.save()

    short = play()
    monkeypatch.setattr("monitor.betting.witnesses.scalar.ScalarWitness._flat", False)
    assert play() == short
