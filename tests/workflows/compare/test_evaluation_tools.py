"""These tests run `compare` on files that lm-eval, Inspect AI and promptfoo wrote.

`make run-fixtures` remakes those files.
"""

import csv
import json
import re
import shutil
import struct

import pytest

from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare
from monitor.workflows.compare.readers import eval_archive
from monitor.workflows.compare.readers.eval_archive import zipfile
from tests import ROOT

RUNS = ROOT / "tests/fixtures/runs"


def fixture(pattern):
    (path,) = RUNS.glob(pattern)
    return path


def rows_of(pattern):
    return [json.loads(line) for line in fixture(pattern).read_text().splitlines()]


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def members(pattern):
    with zipfile.ZipFile(fixture(pattern)) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}


def archive_of(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, value in content.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return path


def test_the_fixtures_tell_nothing_of_a_machine():
    paths = [path for path in RUNS.glob("*/**/*.*") if "tasks" not in path.parts]
    for path in paths:
        is_zip = path.suffix == ".eval"
        text = json.dumps(members(str(path.relative_to(RUNS)))) if is_zip else path.read_text()
        assert not re.search(r"/(tmp|home|root|work|opt|usr)/|https?://", text), path
    assert len(paths) > 20


@pytest.mark.parametrize("new", ["lm-eval/new", "lm-eval-0.4.5/new"])
@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("capitals", "acc,none"),
        ("capitals", "acc_norm,none"),
        ("sums", "exact_match,strict-match"),
        ("sums", "exact_match,flexible-extract"),
    ],
)
def test_lm_evals_means_are_its_own(new, task, metric):
    totals = [fixture(f"{folder}/results_*") for folder in ("lm-eval/old", new)]
    result = compare(*totals, metric=metric)
    reported = [json.loads(path.read_text())["results"][task][metric] for path in totals]
    assert [result.mean_reference, result.mean_candidate] == pytest.approx(reported)
    assert (
        result.method == "tango" and "Tasks that lack this metric are left out" in result.notes[0]
    )


def test_lm_evals_folders_need_no_flags(cli, tmp_path):
    shutil.copytree(RUNS / "lm-eval/new", tmp_path / "deep/down")
    (tmp_path / "deep/._samples_sums.jsonl").write_bytes(b"\0\5\x16\7")
    result = cli("compare", RUNS / "lm-eval/old", tmp_path, "--json").json
    assert [(group["name"], group["items"]) for group in result["groups"]] == [
        ("capitals", 6),
        ("sums", 8),
    ]
    assert result["metric"] == "acc; exact_match,flexible-extract"
    assert "also acc_norm; exact_match,strict-match" in result["notes"][0]
    assert compare(RUNS / "lm-eval", select=("old", "new")).to_json() == result


def test_lm_evals_flips_have_their_texts():
    flips = {
        (flip.task, flip.id): flip
        for flip in compare(RUNS / "lm-eval", select=("old", "new")).flips
    }
    flip = flips["sums", "1"]
    assert (flip.prompt.text, flip.prompt.expected) == (
        "Question: What is 8 + 34?\nAnswer:",
        ("42",),
    )
    assert flip.reference_reply.text.endswith("42") and flip.candidate_reply.text.endswith("32")
    choice = next(flip for (task, _), flip in flips.items() if task == "capitals")
    assert choice.candidate_reply.text.startswith(f"{choice.prompt.expected[0]} (log-likelihood -")


@pytest.mark.parametrize("task", ["sums", "capitals"])
def test_a_renamed_and_reordered_file_gives_the_same(tmp_path, task):
    old, new = (f"lm-eval/{side}/samples_{task}*" for side in ("old", "new"))
    turned = [{**row, "metrics": row["metrics"][::-1]} for row in rows_of(new)[::-1]]
    expected = compare(fixture(old), fixture(new))
    for reference in (fixture(old), save(tmp_path / "a.jsonl", rows_of(old)[::-1])):
        result = compare(reference, save(tmp_path / "b.jsonl", turned))
        assert (result.interval, result.metric) == (expected.interval, expected.metric)


def test_rows_that_name_no_filter_are_no_repeats(tmp_path):
    rows = rows_of("lm-eval-0.4.5/new/samples_sums*")
    (tmp_path / "list.jsonl").write_text(json.dumps(rows, indent=2))
    result = compare(save(tmp_path / "a.jsonl", rows), tmp_path / "list.jsonl", metric="filter-2")
    assert (result.items, result.method, result.mean_candidate) == (8, "tango", 5 / 8)


def test_a_target_that_lists_answers_is_read_as_those(tmp_path):
    rows = [{**row, "target": "['42', '90']"} for row in rows_of("lm-eval/old/samples_sums*")]
    path = save(tmp_path / "a.jsonl", rows)
    assert compare(path, path, scorer="numeric").mean_reference == 3 / 8


def test_a_task_that_the_candidate_lacks_is_missing():
    result = compare(RUNS / "lm-eval/old", fixture("lm-eval/new/samples_sums*"))
    assert (result.items, result.missing) == (14, 6)
    assert "Tasks that only the reference has: capitals." in result.notes


def test_equal_ids_of_different_questions_are_refused(tmp_path):
    old = fixture("lm-eval/old/samples_capitals*")
    rows = [
        {**row, "doc_id": 5 - row["doc_id"]} for row in rows_of("lm-eval/old/samples_capitals*")
    ]
    with pytest.raises(
        InputError, match=r"6 of 6 equal ids are different questions.*--id doc_hash"
    ):
        compare(old, save(tmp_path / "b.jsonl", rows))
    assert compare(old, tmp_path / "b.jsonl", id="doc_hash").flips == ()


def test_totals_without_samples_ask_for_log_samples(tmp_path):
    totals = shutil.copy(fixture("lm-eval/old/results_*"), tmp_path)
    for given in (totals, tmp_path):
        with pytest.raises(InputError, match="run lm-eval with --log_samples"):
            compare(given, RUNS / "lm-eval/new")


def test_a_damaged_part_of_a_folder_is_not_passed_over(tmp_path):
    shutil.copytree(RUNS / "lm-eval/old", tmp_path / "old")
    next(tmp_path.glob("old/samples_sums*")).write_text("")
    with pytest.raises(InputError, match=r"samples_sums.*is empty or damaged"):
        compare(tmp_path / "old", RUNS / "lm-eval/new")


def test_tasks_whose_metrics_have_no_common_scale_are_not_pooled(tmp_path):
    save(tmp_path / "capitals.jsonl", rows_of("lm-eval/old/samples_capitals*"))
    rows = rows_of("lm-eval/old/samples_sums*")
    save(
        tmp_path / "text.jsonl",
        [{**row, "metrics": ["perplexity"], "perplexity": -3} for row in rows],
    )
    with pytest.raises(InputError, match=r"different metrics .* pass --metric"):
        compare(tmp_path, tmp_path)


@pytest.mark.parametrize(
    "log",
    [
        "new/*_sums_*",
        "epochs/*",
        "errored-sample/*",
        "json/*",
        "score-on-error/*.eval",
        "score-on-error/*.json",
    ],
)
@pytest.mark.parametrize("metric", ["match", "graded", "marked", "words"])
def test_inspects_means_are_its_own(log, metric):
    path = fixture(f"inspect/{log}")
    header = (
        members(f"inspect/{log}")["header.json"]
        if path.suffix == ".eval"
        else json.loads(path.read_text())
    )
    (reported,) = (
        score["metrics"] for score in header["results"]["scores"] if score["name"] == metric
    )
    result = compare(RUNS / "inspect/old", path, metric=metric)
    assert result.mean_candidate == pytest.approx(next(iter(reported.values()))["value"])
    assert result.failed == log.startswith("errored")


def test_a_score_that_inspect_gave_despite_an_error_is_told_of(tmp_path):
    log = "inspect/score-on-error/*.eval"
    result = compare(RUNS / "inspect/old", fixture(log))
    assert "In the candidate's log of sums, 1 of the scores" in str(result.notes)
    assert compare(RUNS / "inspect/old", fixture(log), scorer="numeric").failed == 1
    content = members(log)
    del content["samples/2_epoch_1.json"]["scores"]["graded"]
    path = archive_of(tmp_path / "b.eval", content)
    assert compare(RUNS / "inspect/old", path, metric="graded").failed == 1
    content["samples/2_epoch_1.json"]["invalidation"] = {"reason": "the sandbox was down"}
    assert compare(RUNS / "inspect/old", archive_of(path, content)).failed == 1


def test_inspects_folders_need_no_flags():
    result = compare(RUNS / "inspect/old", RUNS / "inspect/new")
    assert (result.metric, result.items, result.worse, result.better) == ("match", 11, 4, 1)
    assert [group.name for group in result.groups] == ["few-sums", "sums", "large", "small"]
    assert (result.flips[0].prompt.text, result.flips[0].prompt.expected) == (
        "What is 8 + 34?",
        ("42",),
    )
    assert "The sum is 32." in result.flips[0].candidate_reply.text


def test_epochs_are_repeats():
    result = compare(fixture("inspect/new/*_sums_*"), RUNS / "inspect/epochs")
    assert (result.items, result.method, [flip.candidate for flip in result.flips]) == (
        8,
        "betting",
        [0.5],
    )


def test_the_samples_that_a_log_never_reached_are_missing_on_either_side(tmp_path):
    complete, truncated = fixture("inspect/old/*_sums_*"), fixture("inspect/errored-log/*")
    content = members("inspect/errored-log/*")
    del content["header.json"]
    for pair in (
        (complete, truncated),
        (truncated, complete),
        (archive_of(tmp_path / "killed", content), complete),
    ):
        result = compare(*pair)
        assert (result.items, result.missing, result.failed) == (
            8,
            3,
            2,
        ) and "has the status" in result.to_markdown()
        assert compare(*pair, intersect=True).items == 5


def test_an_unknown_grade_is_not_taken_for_0(tmp_path):
    content = members("inspect/new/*_sums_*")
    content["samples/3_epoch_1.json"]["scores"]["match"]["value"] = "B"
    with pytest.raises(InputError, match="sample 3: match is 'B', not a finite number"):
        compare(RUNS / "inspect/old", archive_of(tmp_path / "b.eval", content))


def test_damaged_and_oversized_archives_are_refused(tmp_path, monkeypatch):
    def refused(content, message):
        (tmp_path / "b.eval").write_bytes(content)
        with pytest.raises(InputError, match=message):
            compare(RUNS / "inspect/old", tmp_path / "b.eval")

    log, header = (
        fixture("inspect/new/*_sums_*").read_bytes(),
        members("inspect/new/*_sums_*")["header.json"],
    )
    refused(log[:5000], "cut off or damaged")
    refused(log[:3000] + bytes(500) + log[3500:], "cut off or damaged")
    parts = {"header.json": header, "samples/1.json": b" " * (4 << 20)}
    refused(
        archive_of(tmp_path / "zip", parts, zipfile.ZIP_BZIP2).read_bytes(), "not compressed as"
    )
    bomb = archive_of(tmp_path / "zip", parts, zipfile.ZIP_ZSTANDARD).read_bytes()
    refused(bomb.replace(struct.pack("<I", 4 << 20), struct.pack("<I", 10)), "cut off or damaged")
    monkeypatch.setattr(eval_archive, "FREE_BYTES", 1 << 20)
    refused(bomb, "inflates past the limit of 1 MiB")


@pytest.mark.parametrize("name", ["new.json", "new.jsonl", "new.csv"])
def test_promptfoos_counts_are_its_own_whatever_the_order_of_its_tests(name):
    reported = json.loads((RUNS / "promptfoo/new.json").read_text())["results"]["prompts"][0][
        "metrics"
    ]
    graded = reported["testPassCount"] + reported["testFailCount"]
    totals = {
        None: reported["testPassCount"],
        "score": reported["score"],
        **reported["namedScores"],
    }
    for metric, total in totals.items():
        result = compare(RUNS / "promptfoo/old.json", RUNS / "promptfoo" / name, metric=metric)
        assert (result.items, result.failed) == (5, reported["testErrorCount"])
        assert result.mean_candidate == total / graded
    assert [
        flip.id for flip in compare(RUNS / "promptfoo/old.csv", RUNS / "promptfoo" / name).flips
    ] == [f"question=What is {problem}?" for problem in ("8 + 34", "45 + 45", "73 + 8")]


@pytest.mark.parametrize("name", ["both.json", "both.csv"])
def test_promptfoos_providers_and_prompts_are_never_averaged(cli, name):
    path = RUNS / "promptfoo" / name
    for flags in ((), ("--reference", "old", "--candidate", "new")):
        done = cli("compare", path, path, *flags)
        assert done.status == 2 and "4: [new] Be brief. {{question}}" in done.err
    assert compare(path, select=("[old] Be", "4")).worse == 1
    assert compare(path, select=("1", "2")).worse == 0


def test_promptfoos_csv_from_a_spreadsheet_gives_the_same(tmp_path):
    old, new = RUNS / "promptfoo/old.json", RUNS / "promptfoo/new.csv"
    header, *rows = csv.reader(new.read_text().splitlines())
    rows = [[re.sub(r"^(\d)\.", r"\1,", cell) for cell in row] for row in rows]
    with (tmp_path / "b.csv").open("w", encoding="utf-16", newline="") as file:
        lines = [["Results"], map(str.upper, header), *rows, ["Total"]]
        csv.writer(file, delimiter=";").writerows(lines)
    result = compare(old, tmp_path / "b.csv", metric="score")
    assert result.to_json() == compare(old, new, metric="score").to_json()


def test_promptfoos_repeats_are_one_item():
    result = compare(RUNS / "promptfoo/repeats.jsonl", RUNS / "promptfoo/new.json")
    assert (result.items, result.worse, result.method) == (2, 1, "betting")


def test_promptfoos_errors_are_told_from_failed_assertions_without_a_failure_reason(tmp_path):
    rows = [
        {**row, "failureReason": None, "response": {}} for row in rows_of("promptfoo/new.jsonl")
    ]
    result = compare(RUNS / "promptfoo/old.json", save(tmp_path / "b.jsonl", rows))
    assert (result.failed, result.worse) == (1, 2)
    rows[1]["gradingResult"]["componentResults"][0]["metadata"] = {"graderError": True}
    assert compare(RUNS / "promptfoo/old.json", save(tmp_path / "b.jsonl", rows)).failed == 2


@pytest.mark.parametrize("pattern", ["lm-eval/{}/samples_sums*", "inspect/{}", "promptfoo/{}.json"])
def test_a_scorer_reads_the_tools_replies_against_their_targets(pattern):
    paths = [fixture(pattern.format(side)) for side in ("old", "new")]
    theirs, ours = compare(*paths), compare(*paths, scorer="numeric")
    assert (ours.interval, ours.failed, ours.metric) == (theirs.interval, theirs.failed, "numeric")


@pytest.mark.parametrize(
    ("reference", "candidate", "options", "message"),
    [
        ("lm-eval/old/samples_sums*", "lm-eval/new/samples_cap*", {}, "runs of different tasks"),
        ("inspect/old/*_sums_*", "inspect/json", {}, "runs of different tasks"),
        ("lm-eval/old/samples_sums*", "promptfoo/new.json", {}, "no ids in common"),
        ("lm-eval-bleu", "lm-eval-bleu", {}, "'bleu' is not one number for each item.*--scorer"),
        ("lm-eval", "lm-eval/new", {}, "several runs of one task; choose with --reference"),
        ("inspect/old", "inspect", {}, "several models; choose with --candidate"),
        ("inspect/old", "inspect", {"select": (None, "mockllm/new")}, "several runs of one task"),
        ("lm-eval/old", "lm-eval/new", {"metric": "f1"}, "no metric 'f1'; use one of: acc; "),
        (
            "promptfoo/old.json",
            "promptfoo/new.json",
            {"metric": "f1"},
            "use one of: success, score",
        ),
        ("lm-eval/old", "lm-eval/new", {"scorer": "match"}, "capitals.*:1: has no reply to score"),
        ("promptfoo", "promptfoo", {}, "has no samples of lm-eval and no logs"),
    ],
)
def test_runs_that_cannot_be_compared(reference, candidate, options, message):
    with pytest.raises(InputError, match=message):
        compare(fixture(reference), fixture(candidate), **options)


def test_a_task_whose_samples_were_not_copied_is_told_of(tmp_path):
    runs = [shutil.copytree(RUNS / "lm-eval" / name, tmp_path / name) for name in ("old", "new")]
    assert "not there" not in str(compare(*runs).notes)
    for path in tmp_path.glob("*/samples_sums_*"):
        path.unlink()
    assert "whose samples are not there: sums" in str(compare(*runs).notes)
