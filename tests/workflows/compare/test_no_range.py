"""These tests check that, without a range, a shift rests on the changes' signs, not their mean."""

import json

import numpy as np
import pytest

from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare


def shifts(draw, runs=200, **settings):
    rng = np.random.default_rng(0)
    results = (compare(*draw(rng), **settings) for _ in range(runs))
    return [result for result in results if result.verdict == "shift"]


def test_a_true_difference_of_0_is_never_called_a_shift_of_the_mean():
    """Of the items, 97% truly fall by 3 and the rest rise by 97."""
    found = shifts(lambda rng: ([100] * 50, np.where(rng.random(50) < 0.97, 97, 197)), 40)
    assert found and {result.basis for result in found} == {"items"}
    for words in (found[0].to_markdown(), found[0].to_html()):
        assert "mean score fell" not in words and "--range" in words
        assert "Of the items whose score changed, most fell." in words


def test_a_rare_large_rise_that_was_seen_keeps_many_small_falls_from_being_a_shift():
    assert compare([100] * 50, [97] * 49 + [197]).verdict == "undecided"


def test_equal_models_seldom_shift():
    assert len(shifts(lambda rng: rng.lognormal(0, 2, (2, 50)))) <= 10


def test_equal_models_seldom_shift_if_only_one_has_repeats():
    """A mean of skewed scores lies above a single one more often than not."""

    def draw(rng):
        repeats = [{"id": n % 50, "score": rng.lognormal(0, 2)} for n in range(400)]
        return repeats, dict(enumerate(rng.lognormal(0, 2, 50)))

    assert len(shifts(draw, 100)) <= 5


def test_uneven_repeats_still_show_a_shift_in_any_order():
    rng = np.random.default_rng(0)
    old = [{"id": n % 30, "score": rng.normal(10)} for n in range(100)]
    new = {n: rng.normal(7) for n in range(30)}
    assert compare(old, new).verdict == "shift" and compare(old, new) == compare(old[::-1], new)


def test_a_change_within_epsilon_is_seldom_a_shift():
    def draw(rng):
        return [50] * 50, 50 - 5 * (rng.random(50) < 0.2)

    assert len(shifts(draw, 100, epsilon=1)) <= 5


@pytest.mark.parametrize("epsilon", [0, 0.05])
def test_skewed_scores_that_all_fell_are_a_shift(epsilon):
    scores = np.random.default_rng(0).lognormal(0, 2, 50)
    assert compare(scores, scores / 2, epsilon=epsilon, direction="down").verdict == "shift"
    assert compare(scores, scores / 2, epsilon=epsilon, direction="up").verdict == "undecided"


def test_a_large_fall_of_some_items_is_a_shift():
    result = compare([80] * 200, [20] * 60 + [80] * 140, epsilon=2)
    assert result.verdict == "shift" and "most fell by more than epsilon (2)" in str(result)


def test_an_unknown_score_counts_against_a_shift():
    assert compare([9] * 8, [5] * 8).verdict == "shift"
    assert compare([9] * 16, [5] * 8 + [None] * 8).verdict == "undecided"


def perplexities(path, log_likelihoods):
    rows = (
        {"doc_id": n, "resps": [], "metrics": ["perplexity"], "perplexity": value}
        for n, value in enumerate(log_likelihoods)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_lm_evals_perplexity_rises_when_its_log_likelihoods_fall(tmp_path):
    old = perplexities(tmp_path / "old.jsonl", [-0.1, -0.2] * 200)
    new = perplexities(tmp_path / "new.jsonl", [-0.8, -0.9] * 200)
    guard = {"epsilon": 0.1, "direction": "up"}
    result = compare(old, new, **guard)
    assert (result.verdict, result.better, result.range) == ("shift", 400, None)
    assert "log of the perplexity" in str(result.notes)
    assert compare(old, new, range=(0, 4), **guard).verdict == "shift"
    with pytest.raises(InputError, match=r"(?s)outside the range.*log of the perplexity"):
        compare(old, new, range=(-4, 0), **guard)


@pytest.mark.parametrize("metric", ["word_perplexity", "byte_perplexity", "bits_per_byte"])
def test_lm_evals_log_likelihoods_with_their_lengths_are_not_taken_for_scores(tmp_path, metric):
    row = {"doc_id": 0, "resps": [], "metrics": [metric], metric: [-31.5, 12]}
    (path := tmp_path / "run.jsonl").write_text(json.dumps(row))
    for given in (None, metric):
        with pytest.raises(InputError, match=f"'{metric}' is not one number for each item"):
            compare(path, path, metric=given)
