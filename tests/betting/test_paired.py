"""These tests cover the intervals and verdicts of `compare`."""

import doctest
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multinomial, t

from monitor.betting import yes_no
from monitor.betting.paired import STAKES, Gaps, Mixture, Student, interval
from monitor.betting.verdicts import VerdictRule
from monitor.betting.yes_no import exact, planned, tango
from monitor.workflows.compare import api


def table(fell, rose, items):
    return Gaps(np.array([-1.0, 0.0, 1.0]), np.array([fell, items - fell - rose, rose], float))


def yes_no_ends(fell, rose, items, alpha=0.05):
    return ends(exact, table(fell, rose, items), alpha)


def ends(bound, gaps, alpha=0.05):
    gaps = gaps if isinstance(gaps, Gaps) else Gaps.of(np.array(gaps, float))
    return interval(bound, gaps, gaps, alpha)


@pytest.mark.parametrize("module", [yes_no, api])
def test_the_docstrings_examples_hold(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted and not outcome.failed


# These are the papers' figures, as the tests of Pete Laud's R package ratesci quote them.
@pytest.mark.parametrize(
    ("fell", "rose", "items", "published"),
    [
        pytest.param(7, 1, 21, (-0.517, -0.026), id="Fagerland, Lydersen and Laake 2014"),
        pytest.param(8, 16, 86, (-0.020, 0.207), id="Agresti and Min 2005"),
    ],
)
def test_tangos_interval_is_the_published_one(fell, rose, items, published):
    assert ends(tango, table(fell, rose, items)) == pytest.approx(published, abs=5e-4)


def test_equal_items_prove_little():
    unseen = 1 - 0.025 ** (1 / 20)  # No valid interval can be narrower.
    assert yes_no_ends(0, 0, 20) == pytest.approx((-unseen, unseen), rel=0.01)
    assert ends(Mixture(1.0), [0] * 20)[1] > unseen
    assert ends(Student(10.0), [0] * 20)[1] > 1


def test_where_every_item_flipped_one_end_is_the_limit():
    assert yes_no_ends(10, 0, 10) == pytest.approx((-1, 1 - 2 * 0.025**0.1), abs=2e-3)
    assert ends(Mixture(4.0), [4] * 10)[1] == 4
    assert ends(Mixture(4.0), [-4] * 10)[0] == -4


@pytest.mark.parametrize(("items", "risk"), [(1, 0.025), (10, 0.025), (30, 0.025), (20, 0.001)])
def test_a_yes_no_bound_is_wrong_no_more_often_than_its_risk(items, risk):
    """Every table is counted. The worst true means are those just below a table's bound."""
    counts = np.array(
        [(f, r, items - f - r) for f in range(items + 1) for r in range(items + 1 - f)]
    )
    low = np.array([exact(table(fell, rose, items), risk) for fell, rose, _ in counts])
    wrong = []
    for mean in np.unique(low[low > -1]) - 1e-9:
        both = np.linspace(1e-9, 1 - 1e-9, 23) * (1 - abs(mean)) / 2
        rates = np.c_[both + max(-mean, 0), both + max(mean, 0), 1 - abs(mean) - 2 * both]
        wrong.append(multinomial.pmf(counts[low > mean, None], items, rates).sum(axis=0).max())
    assert 0.98 * risk < max(wrong) <= risk


@pytest.mark.parametrize("counts", [(14, 2, 164), (30, 40, 1000), (160_000, 150_000, 10**6)])
def test_the_exact_interval_is_hardly_wider_than_tangos(counts):
    widths = [np.diff(ends(bound, table(*counts)))[0] for bound in (exact, planned, tango)]
    assert widths == pytest.approx([widths[-1]] * 3, rel=0.025)


def test_a_worse_table_never_has_a_higher_end():
    """The exact bound ranks the tables by Tango's bound, and so relies on this order."""
    for bound, fell in product((tango, exact), range(12)):
        for rose in range(12 - fell):
            worse, low, better = (
                bound(table(*counts, 12), 0.025)
                for counts in ((fell + 1, rose), (fell, rose), (fell, rose + 1))
            )
            assert worse < low < better


def test_the_mixture_keeps_each_mean_whose_wealth_stays_low():
    gaps = np.random.default_rng(0).uniform(-3, 5, 40)

    def wealth(mean, way):
        stakes = np.array(STAKES)[:, None] / (10 + way * mean)
        return np.prod(1 + way * stakes * (gaps - mean), axis=1).mean()

    low, high = ends(Mixture(10.0), gaps)
    assert wealth(low, 1) == pytest.approx(2 / 0.05) == wealth(high, -1)


def test_a_t_interval_passes_falsely_when_a_few_items_collapse_and_the_mixture_does_not():
    rng, rule = np.random.default_rng(0), VerdictRule(0.02, "down", 0.05)
    runs = np.where(rng.random((2000, 50)) < 0.029, -1.0, rng.uniform(-0.02, 0.02, (2000, 50)))
    t_low = runs.mean(axis=1) - t.isf(0.025, 49) * runs.std(axis=1, ddof=1) / np.sqrt(50)
    assert np.mean(t_low > -0.02) == pytest.approx(0.23, abs=0.03)
    verdicts = {rule.verdict(*ends(Mixture(1.0), run)) for run in runs[:100]}
    assert verdicts == {"undecided"}


def test_adding_items_until_it_decides_voids_the_bound():
    looks, rule = np.array([100, 200, 400, 800, 1600]), VerdictRule(0.0, "any", 0.05)
    added = np.random.default_rng(0).multinomial(
        np.diff(looks, prepend=0), [0.1, 0.1, 0.8], (20_000, 5)
    )
    fell, rose, _ = np.moveaxis(added.cumsum(axis=1), 2, 0)
    # At epsilon 0 the verdict is nearly that of McNemar's test, which is quicker to work out.
    shifts = np.abs(fell - rose) > 1.959964 * np.sqrt(fell + rose)
    is_shift = np.vectorize(lambda *counts: rule.verdict(*yes_no_ends(*counts)) == "shift")
    assert (is_shift(fell[:20], rose[:20], looks) == shifts[:20]).mean() > 0.97
    assert shifts.any(axis=1).mean() == pytest.approx(0.18, abs=0.015)
    assert shifts[:, -1].mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("items", [10, 100])
def test_the_mixture_covers_a_lopsided_mean(items):
    runs = np.random.default_rng(items).choice([-1, 0.25], (150, items), p=[0.2, 0.8])
    low, high = np.array([ends(Mixture(1.0), gaps, 0.2) for gaps in runs]).T
    assert np.mean((low > 0) | (high < 0)) <= 0.2 and np.median(high - low) < 4 / np.sqrt(items)


def test_without_a_range_a_few_equal_gaps_prove_no_more_than_in_a_sign_test():
    assert ends(Student(9.0), [3] * 5)[0] < 0 < ends(Student(9.0), [3] * 6)[0]
    gaps = np.random.default_rng(0).normal(size=400)
    expected = t.interval(0.95, 399, gaps.mean(), gaps.std(ddof=1) / 20)
    assert ends(Student(9.0), gaps) == pytest.approx(expected)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.sampled_from([1e-9, 0.05, 0.9]))
def test_an_interval_is_finite_and_holds_its_own_mean(gaps, alpha):
    for bound, sample in ((Mixture(1.0), gaps), (Student(1.0), gaps), (exact, np.round(gaps))):
        low, high = ends(bound, sample, alpha)
        assert np.isfinite([low, high]).all() and low - 1e-9 <= np.mean(sample) <= high + 1e-9


@pytest.mark.parametrize(
    ("low", "high", "verdicts"),
    [
        (-0.01, 0.01, "pass pass pass"),
        (-0.09, -0.03, "shift shift pass"),
        (0.03, 0.09, "shift pass shift"),
        (-0.03, 0.01, "undecided undecided pass"),
        (-0.02, 0.02, "undecided undecided undecided"),
        (-0.09, -0.02, "undecided undecided pass"),
    ],
)
def test_the_verdict_by_direction(low, high, verdicts):
    rules = [VerdictRule(0.02, direction, 0.05) for direction in ("any", "down", "up")]
    assert [rule.verdict(low, high) for rule in rules] == verdicts.split()


@pytest.mark.parametrize(("fell", "rose", "epsilon"), [(5, 5, 0.02), (12, 6, 0.0)])
def test_the_items_asked_for_decide_four_runs_in_five(fell, rose, epsilon):
    rule, seen = VerdictRule(epsilon, "any", 0.05), table(fell, rose, 200)
    items = rule.items_needed(planned, seen, 201)
    fresh = np.random.default_rng(0).multinomial(items, seen.counts / 200, 500)
    verdicts = [rule.verdict(*yes_no_ends(f, r, items)) for f, _, r in fresh]
    assert verdicts.count("undecided") / 500 == pytest.approx(0.2, abs=0.06)


def test_no_number_of_items_decides_a_difference_that_equals_epsilon():
    assert VerdictRule(0.0, "any", 0.05).items_needed(planned, table(5, 5, 200), 201) is None
