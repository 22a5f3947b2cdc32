"""These tests cover the estimate of a change's size, and the version changes shown beside it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.betting.size import size_of, size_of_all
from monitor.domain import sentences
from monitor.domain.incidents import Estimate
from monitor.domain.messages import Failure, Reply
from monitor.domain.versions import Versions
from monitor.store.incident_records import estimate_of

SCORES = st.sampled_from([0.0, 1.0]) | st.floats(allow_nan=False, allow_infinity=False)


def yes_no(rng, count, x, y):
    return 1.0 * (rng.random((count, 2)) < [x, y])


def test_stopping_at_a_lucky_run_does_not_inflate_it():
    """The stream stops when 5 of the last 100 candidates have said yes, at a true rate of 1.5%."""
    found = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows = np.r_[yes_no(rng, 1000, 0, 0), yes_no(rng, 20_000, 0, 0.015)]
        stop = 1 + int(np.argmax(np.convolve(rows[:, 1], np.ones(100))[: len(rows)] >= 5))
        found.append(size_of(rows[:stop], stop))
    assert np.median([estimate.change for estimate in found]) == pytest.approx(0.015, rel=0.3)
    assert sum(estimate.low <= 0.015 <= estimate.high for estimate in found) >= 21


@pytest.mark.parametrize("paired", [True, False])
def test_a_rollback_is_left_out_unless_the_change_comes_back(paired):
    rng = np.random.default_rng(0)
    parts = [yes_no(rng, n, 0.9, y) for n, y in ((500, 0.9), (200, 0.4), (400, 0.9), (40, 0.4))]
    during, after, back = (size_of(np.vstack(parts[:n]), 560, paired=paired) for n in (2, 3, 4))
    assert (during.ended, back.ended, during.way) == (None, None, -1)
    assert after.ended == pytest.approx(700, abs=12) and after.began == pytest.approx(500, abs=12)
    assert after.change == pytest.approx(during.change, abs=0.05)
    assert after.low < -0.5 < after.high and after.reference == pytest.approx(0.9, abs=0.03)


def test_a_reference_that_moved_is_shown_where_it_is():
    rng = np.random.default_rng(0)
    size = size_of(np.r_[yes_no(rng, 900, 0.9, 0.9), yes_no(rng, 100, 0.2, 0.9)], 1000)
    assert size.way == 1 and size.reference == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("onset", [15, 50, 400])
@pytest.mark.parametrize("side", [0, 1])
def test_the_side_that_fell_is_named_at_the_alert_and_long_after(onset, side):
    rates = [0.4, 0.93] if side == 0 else [0.93, 0.4]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = np.r_[yes_no(rng, onset, 0.93, 0.93), yes_no(rng, 2000, *rates)]
        first = size_of(rows[: onset + 45], onset + 45)
        later = size_of(rows, onset + 45, of_reference=first.of_reference)
        assert first.of_reference == later.of_reference == (side == 0)
        assert [later.reference, later.reference + later.change] == pytest.approx(rates, abs=0.04)


def test_a_change_of_spread_has_no_direction():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(150, 2)) * [1, 4]
    size = size_of(np.r_[rng.normal(size=(300, 2)), wide, -wide], 600)
    assert size.way == 0 and size.low < 0 < size.high


@pytest.mark.parametrize("scale", [1e-300, 1e-6, 1, 1e12, 1.7e308])
@pytest.mark.parametrize("count", [2, 3, 50])
def test_any_finite_scores_give_finite_figures(scale, count):
    scores = np.tile([-scale, scale], (count, 1))
    for size in (size_of(scores, count), size_of(scores, count, paired=False), size_of_all(scores)):
        estimate = estimate_of(size, scores)
        assert np.isfinite(estimate[:5]).all() and estimate.low <= estimate.change <= estimate.high


@given(st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=60), st.floats(0, 1), st.booleans())
@settings(max_examples=100)
def test_no_scores_can_keep_an_alert_from_going_out(rows, share, paired):
    scores = np.array(rows)
    size = size_of(scores, 2 + round(share * (len(rows) - 2)), paired=paired)
    assert np.isfinite(estimate_of(size, scores)[:5]).all()
    assert size.earliest <= size.began < size.lasted <= len(rows) > (size.ended or 0)


def test_figures_are_rounded_once_and_add_up():
    estimate = Estimate(0.9312, 0, -0.7641, -0.9013, -0.00001, 20, True).rounded()
    assert estimate[:5] == (0.93, 0.17, -0.76, -0.9, 0)
    assert sentences.size(estimate) == "-76 points (95% interval -90 to 0)"
    assert Estimate(0.97, 0, 0.1, 0.0, 0.2, 20, True).rounded()[:3] == (0.9, 1, 0.1)


def test_what_counts_as_a_change_of_version():
    versions = Versions()
    rounds = ["aa", "ab", "ba", "aa", "bb", *["cc"] * 9, "aa", "a<", ""]
    for at, names in enumerate(rounds, 1):
        outcomes = [*(Reply("", model=name) for name in names), Failure("lost", "timeout")]
        versions = versions.after("candidate", outcomes, at)
    assert [change[1:] for change in versions.changes] == [
        (2, "a", "b"),
        (6, "b", "c"),
        (15, "c", "a"),
        (16, "a", "_"),
    ]
