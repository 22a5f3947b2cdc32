"""These tests check that tasks and tags have a say in the verdict of `compare`."""

import json

import numpy as np
import pytest

from monitor.workflows.compare.api import compare

GUARD = {"epsilon": 0.02, "direction": "down"}


def runs_with(before, after, *, others=3000, column="task", tasks=1):
    """The group `sums` has these scores, among items that are all right in both runs."""
    rest = [{"id": f"r{n}", column: f"t{n % tasks}", "score": 1} for n in range(others)]
    return [
        [*rest, *({"id": n, column: "sums", "score": score} for n, score in enumerate(scores))]
        for scores in (before, after)
    ]


def noisy_runs(rng, tasks, items, noise):
    """Return the runs of two equal models, which each get the share `noise` of the items wrong."""
    return [
        [
            {"id": n, "task": f"t{n // items}", "score": score}
            for n, score in enumerate((rng.random(tasks * items) > noise).tolist())
        ]
        for _ in range(2)
    ]


@pytest.mark.parametrize("direction", ["down", "any"])
@pytest.mark.parametrize(("column", "kind"), [("task", "task"), ("tags", "tag")])
def test_a_group_that_falls_from_all_to_none_is_a_shift(cli, tmp_path, column, kind, direction):
    paths = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    runs = runs_with([1] * 20, [0] * 20, column=column)
    for path, rows in zip(paths, runs, strict=True):
        path.write_text("\n".join(map(json.dumps, rows)))
    done = cli("compare", *paths, "--epsilon", 0.02, "--direction", direction)
    assert done.status == 1 and f"Shift. In the {kind} sums, the mean score fell by" in done.out
    result = compare(*runs, epsilon=0.02, direction=direction)
    assert (result.verdict, result.basis) == ("shift", "group") and result.interval[0] > -0.02


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1] * 2, [0] * 2),
        ([1] * 3, [0] * 3),
        ([1] * 5, [0] * 5),
        ([1] * 5, [1, 0, 0, 0, 0]),
        ([1] * 10, [1, 0] * 5),
        ([0.9] * 6, [0.5] * 6),
    ],
)
def test_a_large_fall_in_a_small_task_is_undecided(before, after):
    runs = runs_with(before, after)
    result = compare(*runs, **GUARD)
    assert (result.verdict, result.basis, result.items_needed) == ("undecided", "group", None)
    assert [group.name for group in result.groups if group.in_doubt] == ["sums"]
    assert "In the task sums, the mean score fell" in result.to_markdown()
    assert compare(*runs, epsilon=0.02, direction="up").passed
    assert compare(*runs[::-1], epsilon=0.02, direction="up").verdict == "undecided"


def test_the_epsilon_that_is_said_to_clear_covers_the_tasks_too():
    runs = runs_with([1] * 10, [1, 0] * 5)
    cleared = compare(*runs, **GUARD).epsilon_cleared
    assert compare(*runs, epsilon=cleared + 1e-6, direction="down").passed
    assert not compare(*runs, epsilon=cleared - 1e-6, direction="down").passed


def test_a_task_that_failed_or_is_missing_as_a_whole_is_not_passed():
    old, failed = runs_with([1, 0, 1, 0], [None] * 4)
    for new in (failed, failed[:-4]):
        result = compare(old, new, **GUARD)
        assert result.verdict == "undecided" and "no item has a score" in result.to_markdown()
    assert compare(old, failed[:-4], intersect=True, **GUARD).passed


def test_one_flip_among_five_items_is_noise():
    assert compare(*runs_with([1] * 5, [1, 1, 1, 1, 0]), **GUARD).passed


def test_a_healthy_candidate_with_many_small_tasks_passes_and_a_collapse_among_them_does_not():
    rng, passed = np.random.default_rng(0), 0
    for _ in range(20):
        old, new = noisy_runs(rng, 200, 5, 0.08)
        passed += compare(old, new, epsilon=0.06, direction="down").passed
    assert passed >= 18
    old[:3], new[:3] = (
        [{"id": n, "task": "sums", "score": score} for n in range(3)] for score in (1, 0)
    )
    assert compare(old, new, epsilon=0.06, direction="down").verdict == "undecided"


@pytest.mark.parametrize(("items", "verdict"), [(30, "shift"), (3, "undecided")])
def test_a_task_counts_however_many_there_are(items, verdict):
    result = compare(*runs_with([1] * items, [0] * items, tasks=600), **GUARD)
    assert result.verdict == verdict and [group.name for group in result.groups] == ["sums"]


@pytest.mark.slow
def test_the_run_and_its_tasks_share_alpha():
    """At epsilon 0 and with many flips, the run and its tasks each nearly use their alpha."""
    rng = np.random.default_rng(1)
    verdicts = [compare(*noisy_runs(rng, 3, 40, 0.5), alpha=0.3).verdict for _ in range(100)]
    assert 0.1 < verdicts.count("shift") / 100 <= 0.3


def test_an_interval_beyond_epsilon_that_its_share_of_alpha_does_not_confirm_is_undecided():
    old = [{"id": n, "score": int(n >= 4)} for n in range(200)]
    new = [{"id": n, "score": int(not 4 <= n < 17)} for n in range(200)]
    assert compare(old, new).verdict == "shift"
    result = compare([{**row, "tags": f"t{row['id'] % 5}"} for row in old], new)
    assert result.verdict == "undecided" and "share alpha" in result.to_markdown()


def test_a_name_in_the_headline_stays_text():
    old, new = (
        [{**row, "task": row["task"].replace("sums", "<b>@all [x](y)")} for row in rows]
        for rows in runs_with([1] * 20, [0] * 20)
    )
    result = compare(old, new, **GUARD)
    assert result.verdict == "shift" and "<b>@all" not in result.to_html()
    assert "<b>@all" not in result.to_markdown().split("<details>")[0]
