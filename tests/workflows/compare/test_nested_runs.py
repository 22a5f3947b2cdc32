"""These tests run `compare` on JSON documents that keep their results under ids."""

import json

import pytest

from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare

SCORES = {"a": 1, "b": 0, "c": 1, "d": 1}
ROWS = {id: {"score": score} for id, score in SCORES.items()}


@pytest.fixture
def saved(tmp_path):
    def save(document, name="run.json"):
        (path := tmp_path / name).write_text(json.dumps(document, indent=1))
        return path

    return save


@pytest.mark.parametrize(
    "settings",
    [
        None,
        {},
        {"model": "m", "seed": 1, "accuracy": 0.75},
        {"config": {"temperature": 0}, "summary": {"accuracy": 0.75}},
        {"judges": [{"name": "strict"}]},
    ],
)
@pytest.mark.parametrize(
    "results",
    [
        SCORES,
        ROWS,
        {id: "pass" if score else "fail" for id, score in SCORES.items()},
        {id: [score, score] for id, score in SCORES.items()},
        {id: [row, row] for id, row in ROWS.items()},
        {id: {**row, "prompt": "Why?", "steps": [{"score": 0}]} for id, row in ROWS.items()},
        {f"key-{id}": {**row, "question_id": id} for id, row in ROWS.items()},
    ],
)
def test_results_under_their_ids_are_items(saved, results, settings):
    document = results if settings is None else {**settings, "results": results}
    result = compare(SCORES, saved(document))
    assert (result.items, result.unmatched, result.mean_candidate, result.flips) == (4, 0, 0.75, ())


def test_several_rows_under_one_id_are_repeats(saved):
    result = compare(SCORES, saved({**ROWS, "a": [{"score": 1}, {"score": 0}], "b": [ROWS["b"]]}))
    assert (result.items, [flip.candidate for flip in result.flips]) == (4, [0.5])


@pytest.mark.parametrize("nothing", [None, [], {}, {"error": "timed out"}, {"seconds": 3}])
def test_an_id_without_a_score_has_failed(saved, nothing):
    assert compare(SCORES, saved({**ROWS, "a": nothing})).failed == 1


def test_columns_under_an_index_keep_their_ids(saved):
    """This is what `to_json` of pandas writes."""
    columns = {"id": dict(enumerate("dcba")), "correct": dict(enumerate([1, 1, 0, 1]))}
    result = compare(SCORES, saved(columns), select=(None, "correct"))
    assert (result.items, result.unmatched, result.flips) == (4, 0, ())


def test_flags_choose_among_scores_under_several_keys(saved):
    path = saved({"old": SCORES, "new": dict.fromkeys(SCORES, 0)})
    assert compare(path, select=("old", "new")).worse == 3
    assert compare(path, path, metric="old").mean_candidate == 0.75
    with pytest.raises(InputError, match=r"run.json: .* several keys \(old, new\).*--metric"):
        compare(path, path)


def test_replies_under_their_ids_can_be_scored(saved):
    path = saved({"model": "m", "replies": {"a": "{}", "b": "No.", "c": "[]", "d": "No."}})
    assert compare(path, path, scorer="json").mean_candidate == 0.5


def test_keys_that_disagree_with_the_rows_ids_need_a_flag(saved):
    rows = [{"sample_id": number, "score": number} for number in (0, 1)]
    path = saved({"law": rows, "math": rows})
    with pytest.raises(InputError, match=r"run.json: under 'law': .*--id json_key"):
        compare(path, path)
    assert compare(path, path, id="json_key").items == 2
    assert compare(path, path, columns={"task": "json_key"}).items == 4


@pytest.mark.parametrize(
    ("document", "metric", "message"),
    [
        ({**SCORES, "c": "maybe"}, None, "under 'c': score is 'maybe'"),
        ({**ROWS, "seed": 1}, None, "under 'seed': is not an object"),
        ({"a": {"grade": 1}, "b": {"grade": 0}}, None, r"it has .*grade.*--metric"),
        ({"day": "1", "all": {"a": [{"grade": 1}]}}, "grde", r"no column 'grde' \(it has .*grade"),
        ({"acc": SCORES}, "f1", "no column 'f1'"),
        ({"first": ROWS, "second": ROWS}, None, r"several keys \(first, second\)"),
        ({"accuracy": 0.75, "f1": 0.5}, None, "usual name for an id"),
        ({"accuracy": 0.75, "run_config": {"seed": 1, "top_p": 1}}, None, "usual name for an id"),
        ({"knobs": {"seed": 1, "top_p": 1}, "rows": [{"id": 1, "grade": 1}] * 3}, None, "grade"),
        ({"knobs": {"seed": 1, "top_p": 1}, "all": dict.fromkeys("abc", "B")}, None, "--metric"),
        ({"scores": [1, 0, 1]}, None, "not an object"),
    ],
)
def test_a_document_that_is_not_understood_is_refused(saved, document, metric, message):
    with pytest.raises(InputError, match=f"run.json: .*{message}"):
        compare(saved(document), SCORES, metric=metric)


def test_an_id_that_stands_twice_is_refused(tmp_path):
    (path := tmp_path / "run.json").write_text('{"a": 0, "b": 1, "a": 1}')
    with pytest.raises(InputError, match="the key 'a' stands twice"):
        compare(SCORES, path)


def evalplus(*statuses):
    rows = [
        {
            "task_id": f"Lists/{n}",
            "solution": f"return {n}",
            "base_status": base,
            "plus_status": plus,
        }
        for n, (base, plus) in enumerate(statuses)
    ]
    return {"date": "today", "hash": "f00", "eval": {row["task_id"]: [row] for row in rows}}


def test_evalplus_counts_a_solution_that_passes_both_sets_of_tests_in_time(saved):
    old = saved(evalplus(*[("pass", "pass")] * 4), "old.json")
    new = saved(evalplus(("pass", "pass"), ("fail", "pass"), ("pass", "timeout"), ("pass", "fail")))
    for metric, mean in {None: 0.25, "plus_status": 0.5, "base_status": 0.75}.items():
        result = compare(old, new, metric=metric)
        assert (result.items, result.failed, result.mean_candidate) == (4, 0, mean)
    assert result.flips[0].candidate_reply.text == "return 1"


def test_evalplus_on_its_base_tests_alone_does_not_stand_for_both(saved):
    both = saved(evalplus(("pass", "fail"), ("pass", "pass")), "both.json")
    base = saved(evalplus(("pass", None), ("pass", None)))
    assert (compare(base, both).metric, compare(base, both).flips) == ("base_status", ())
    with pytest.raises(InputError, match="lacks the reference's column 'base_and_plus'"):
        compare(both, base)
