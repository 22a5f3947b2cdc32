"""These tests run `compare` on plain files and on values in Python."""

import asyncio
import gzip
import json
import math
import os
import re
import subprocess
import sys
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from markdown_it import MarkdownIt

from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare
from monitor.workflows.compare.flips import MAX_FLIPS
from monitor.workflows.compare.readers.columns import USUAL
from tests import ROOT
from tests.support.viewing import DESKTOP, PHONE, chromium, emulate, words_of

OLD, NEW = [1] * 162 + [0] * 2, [0] * 14 + [1] * 150


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        if not isinstance(content, str):
            rows = (
                entry if isinstance(entry, dict) else {"id": n, "score": entry}
                for n, entry in enumerate(content)
            )
            content = "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return save


def test_14_worse_and_2_better_of_164_is_a_shift(cli, write):
    done = cli("compare", write("a.jsonl", OLD), write("b.jsonl", NEW), "--json")
    expected = {"verdict": "shift", "items": 164, "worse": 14, "better": 2, "unmatched": 0}
    assert done.status == 1 and expected.items() <= done.json.items()
    assert done.json["interval"] == pytest.approx([-0.1274, -0.0278], abs=1e-4)
    figures = [done.json[key] for key in ("mean_reference", "mean_candidate", "difference")]
    assert figures == [162 / 164, 150 / 164, -12 / 164]
    assert done.json == compare(OLD, NEW).to_json()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 1, "Shift. The mean score fell by at least 0.0278."),
        ("--epsilon 0.05", 3, "A fresh run would need about 1,300 items"),
        ("--epsilon 0.13", 0, "Pass. Any change of the mean score is less than epsilon (0.13)."),
        ("--direction up --epsilon 0.01", 0, "Any rise"),
        ("--alpha 0.0001", 3, "Adding items until it decides voids the bound"),
    ],
)
def test_exit_status_and_words(cli, write, flags, status, words):
    done = cli("compare", write("a.jsonl", OLD), write("b.jsonl", NEW), *flags.split())
    assert done.status == status and words in done.out


def test_at_epsilon_0_it_names_an_epsilon_that_would_pass():
    text = compare(OLD, OLD).to_markdown()
    assert "With epsilon 0 there can be no pass" in text and "--epsilon of 0.023." in text
    assert compare(OLD, OLD, epsilon=0.023) and not compare(OLD, OLD, epsilon=0.022)


@pytest.mark.parametrize(
    "unknown", [None, math.nan, "", "NaN", "null", {"score": 1, "error": "x"}, {}]
)
@pytest.mark.parametrize("side", [0, 1])
def test_a_failed_item_counts_against_the_candidate_below_and_for_it_above(unknown, side):
    def run(last):
        sides = [dict.fromkeys(range(50), 1), dict.fromkeys(range(50), 1)]
        sides[side] |= dict.fromkeys(range(40, 50), last)
        return compare(*sides, intersect=True)

    result, extremes = run(unknown), [*run(0).interval, *run(1).interval]
    assert result.interval == (min(extremes), max(extremes))
    assert (result.items, result.failed, result.worse, result.better, result.difference) == (
        50,
        10,
        0,
        0,
        0,
    )


def test_missing_items_count_like_failed_ones_unless_the_runs_are_intersected():
    old, new = dict.fromkeys(range(300), 1), dict.fromkeys(range(30, 305), 1)
    result = compare(old, new, epsilon=0.05)
    assert (result.verdict, result.items, result.missing, result.unmatched) == (
        "undecided",
        300,
        30,
        35,
    )
    assert result.interval == compare(old, new | dict.fromkeys(range(30))).interval
    assert "none failed or missing" in result.to_markdown()
    both = compare(old, new, epsilon=0.05, intersect=True)
    assert (both.verdict, both.items, both.unmatched) == ("pass", 270, 35)


def test_failures_alone_make_no_shift():
    assert compare([1] * 100, [1] * 10 + [None] * 90).verdict == "undecided"


def test_repeats_are_averaged_and_are_no_longer_yes_or_no():
    old = [{"id": n % 20, "score": 1} for n in range(60)]
    new = [{"id": n % 20, "score": int(n != 0)} for n in range(60)]
    result = compare(old, new)
    assert (result.items, result.worse, result.method) == (20, 1, "betting")
    assert result.interval == pytest.approx(compare([1] * 20, [2 / 3] + [1] * 19).interval)
    assert compare(old, old).method == "betting"
    new[0]["score"] = None
    assert compare(old, new).interval == (result.interval[0], compare(old, old).interval[1])


def test_means_that_differ_by_rounding_alone_are_no_flips():
    old, new = (
        [{"id": 1, "score": score} for score in both] for both in ((0.1, 0.2), (0.15, 0.15))
    )
    assert compare(old, new).flips == ()


def test_the_order_of_rows_changes_no_bit():
    rng = np.random.default_rng(0)
    sides = [
        [
            {"id": n % 150, "score": score, "tags": f"t{n % 7}", "reply": f"reply {n}"}
            for n, score in enumerate(rng.random(600).tolist())
        ]
        for _ in range(2)
    ]
    sides[1][5]["score"] = None
    first, second = compare(*sides), compare(*map(rng.permutation, sides))
    assert first == second and len(first.groups) == 7


def test_without_a_range_there_is_a_shift_but_no_pass():
    scores = np.random.default_rng(0).uniform(1, 5, 2000)
    same = compare(scores, scores, epsilon=0.5)
    assert (same.verdict, same.range, same.items_needed) == ("undecided", None, None)
    assert "--range" in same.to_markdown()
    assert compare(scores, scores + 1, epsilon=0.5).verdict == "shift"
    assert compare(scores, scores, epsilon=0.5, range=(1, 5)).verdict == "pass"
    assert np.isfinite(compare([7, 9], [8, None]).interval).all()


def test_a_metric_that_is_0_throughout_cannot_pass_a_guard_against_a_fall():
    zeros = [0] * 500
    result = compare(zeros, zeros, epsilon=0.02, direction="down")
    assert (result.verdict, result.basis, result.epsilon_cleared) == ("undecided", "blind", None)
    assert compare(zeros, zeros, epsilon=0.02, direction="up").passed
    assert compare(["Oslo"] * 500, ["Lima"] * 500, scorer="refusal", epsilon=0.02).passed


def test_what_is_taken_for_the_range_is_said():
    assert "taken as their range" in compare([0.2, 0.4], [0.3, 1]).notes[0]
    assert compare([0.2, 0.4], [0.3, 1], range="0,1").notes == ()
    wide = compare([0, 1], [1, 1], range="0,10")
    assert (wide.method, wide.range) == ("betting", (0, 10))


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("0,10", (0, 10)),
        ("0:10", (0, 10)),
        ("1..5", (1, 5)),
        ("1-5", (1, 5)),
        ("[-1, 2.5]", (-1, 2.5)),
        ("-1..2e0", (-1, 2)),
    ],
)
def test_spellings_of_a_range(text, ends):
    assert compare([1, 2], [2, 2], range=text).range == ends


def test_tasks_and_tags_get_corrected_figures():
    old = [{"task": f"t{n // 200}", "id": n % 200, "score": int(n >= 200)} for n in range(400)]
    new = [{**row, "score": 1 - row["score"]} if row["id"] < 30 else row for row in old]
    result = compare(old, new, epsilon=0.05)
    assert (result.verdict, result.items) == ("shift", 400)
    assert [(g.kind, g.name, g.verdict, g.better) for g in result.groups] == [
        ("task", "t0", "shift", 30),
        ("task", "t1", "shift", 0),
    ]
    assert result.groups[0].interval == compare(old[:200], new[:200], alpha=0.025).interval
    many = [{"id": n, "score": 1, "tags": [n, "all"]} for n in range(501)]
    assert not compare(many, many).groups and len(compare(many[:3], many[:3]).groups) == 4


SAVED = {
    "a.csv": "Scores\n\nID;Score;Note\n1,0;0,25;\n2,0;1;x\n\n3,0;50%;\nAverage;0,58;\n",
    "b.csv": "\ufeffitem_id,correct\r\n1.0,0.25\r\n2.0,TRUE\r\n 3 ,.5\r\n",
    "c.tsv": "score\tid\n0.5\t3\n0.25\t1\n1\t2\n1.75\t\n",
    "d.yaml": "- {id: 1, score: 0.25}\n- {id: 2, score: 1}\n- {id: 3, score: 0.5}\n",
    "e.json": json.dumps(
        {
            "id": "run",
            "model": "m",
            "results": [{"id": str(n), "score": s} for n, s in ((1, 0.25), (2, 1), (3, 0.5))],
        },
        indent=1,
    ),
}


@pytest.mark.parametrize("name", ["a.csv", "b.csv", "d.yaml", "e.json"])
def test_a_file_as_people_save_it_gives_the_same(write, name):
    result = compare(write(name, SAVED[name]), {1: 0.25, 2: 1, 3: 0.5}, select=(None, "score"))
    assert (result.items, result.unmatched, result.failed, result.flips) == (3, 0, 0, ())


def test_a_closing_row_with_no_label_is_no_item(write):
    with pytest.raises(InputError, match=r"c\.tsv:5: sums up the rows above"):
        compare(write("c.tsv", SAVED["c.tsv"]), [1])


def test_a_total_under_many_rows_is_left_out(write):
    rows = "id,score\n" + "".join(f"q{n},{score}\n" for n, score in enumerate(OLD))
    result = compare(write("a.csv", rows + "Total,162\n"), write("b.csv", rows))
    assert (result.items, result.unmatched, result.method) == (164, 0, "tango")


def test_parquet_workbooks_gzip_and_pipes(tmp_path, write):
    import openpyxl
    import pyarrow.parquet

    parquet, workbook = tmp_path / "a.parquet", openpyxl.Workbook()
    pyarrow.parquet.write_table(pyarrow.table({"id": range(164), "score": OLD}), parquet)
    for row in [("id", "score"), *enumerate(NEW)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "b.xlsx")
    assert compare(parquet, tmp_path / "b.xlsx").to_json() == compare(OLD, NEW).to_json()
    out, into = os.pipe()
    with open(out), open(into, "wb") as pipe:  # noqa: PTH123
        pipe.write(gzip.compress(write("b.jsonl", NEW).read_bytes()))
        pipe.close()
        assert compare(parquet, f"/dev/fd/{out}").worse == 14


def test_id_and_metric_may_be_paths(write):
    old, new = (
        [{"q": {"n": n}, "m": [{"f1": s}]} for n, s in enumerate(scores)] for scores in (OLD, NEW)
    )
    del new[20]["m"]
    result = compare(write("a.jsonl", old), write("b.jsonl", new), id="q.n", metric="m.0.f1")
    assert (result.worse, result.failed, result.metric) == (14, 1, "m.0.f1")


def test_a_named_column_that_only_late_rows_have_is_found():
    rows = [{"score": 1}] * 300 + [{"score": 0, "trouble": "timeout"}]
    assert compare(rows, rows, columns={"error": "trouble"}).failed == 1


def test_a_column_can_be_kept_from_its_usual_meaning():
    old, new = (
        [{"id": 1, "task": name, "error": error}] for name, error in (("a", 0.2), ("b", 0.1))
    )
    result = compare(old, new, metric="error", columns={"task": ""})
    assert (result.worse, result.failed) == (1, 0) and "would pass with" not in result.to_markdown()


def test_one_file_can_hold_both_runs(cli, write):
    pairs = list(zip(OLD, NEW, strict=True))
    wide = write("wide.jsonl", [{"id": n, "x": x, "y": y} for n, (x, y) in enumerate(pairs)])
    long = write(
        "long.jsonl",
        [
            {"id": n, "model": m, "score": s}
            for n, pair in enumerate(pairs)
            for m, s in zip("xy", pair, strict=True)
        ],
    )
    plain = write("pairs.csv", "reference,candidate\n" + "".join(f"{x},{y}\n" for x, y in pairs))
    both = "--reference", "x", "--candidate", "y"
    columns = "--column", "reference=x", "--column", "candidate=y"
    for arguments in (
        (wide, *both),
        (wide, wide, *columns),
        (long, *both),
        (plain,),
        (plain, plain),
    ):
        assert cli("compare", *arguments, "--json").json == compare(OLD, NEW).to_json()
    assert "several models' results" in cli("compare", long, long).err


def test_an_export_is_read_without_its_follow_ups(write):
    row = {"id": None, "prompt": "", "reference": "a", "candidate": "b"}
    lost = {**row, "candidate": "", "candidate_finish": "lost"}
    path = write("pairs.jsonl", [row, lost, {**row, "drawn_from": "x", "subset": 1}])
    result = compare(path, scorer="empty")
    assert (result.items, result.failed, result.better) == (2, 1, 0)


def replies(wrong, count=40):
    return [
        {
            "id": n,
            "prompt": f"What is {n} + 1?",
            "expected": n + 1,
            "reply": f"It is {n + (n >= wrong)}.",
        }
        for n in range(count)
    ]


def test_texts_are_scored_first(cli, write):
    old, new = write("a.jsonl", replies(0)), write("b.jsonl", replies(9))
    result = cli("compare", old, new, "--scorer", "numeric", "--json").json
    assert (result["verdict"], result["worse"], result["range"], result["notes"]) == (
        "shift",
        9,
        [0, 1],
        [],
    )
    pattern = "--scorer", "regex", "--option", r"pattern=is 0\.", "--json"
    assert cli("compare", old, new, *pattern).json["better"] == 1
    assert compare(old, new, scorer="length").range is None


def test_a_reply_with_no_score_has_failed():
    result = compare(
        ["a", "bb", "c", "d"],
        ["a", "b", None, "?"],
        scorer=lambda _, reply: {"a": 1, "b": 0}.get(reply.text[0], 1 / (reply.text != "?")),
    )
    assert (result.items, result.failed) == (4, 2)


def test_it_works_while_an_event_loop_runs():
    async def cell():
        return compare(replies(0), replies(9), scorer="numeric")

    assert asyncio.run(cell()).worse == 9


def test_the_manual_is_true():
    pages = ("commands.md", "files.md")
    manual = "".join((ROOT / "docs/reference" / page).read_text() for page in pages)
    for names in (*USUAL.values(), compare(OLD, NEW).to_json()):
        assert not [name for name in names if f"`{name}`" not in manual]


def test_it_imports_no_torch():
    code = (
        "import sys; from monitor import compare; "
        "compare(['a'], [''], scorer='empty').to_html(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_result_is_frozen_and_true_only_if_it_passed():
    verdicts = {
        result.verdict: bool(result)
        for result in (compare(OLD, NEW, epsilon=e) for e in (0, 0.05, 0.2))
    }
    assert verdicts == {"shift": False, "undecided": False, "pass": True}
    result = compare(np.array(OLD, bool), iter(NEW))
    assert result._repr_markdown_().startswith("## shiftwatch compare: shift")
    with pytest.raises(FrozenInstanceError):
        result.verdict = "pass"


@pytest.mark.parametrize(
    ("candidate", "flags", "message"),
    [
        ([{"id": "x", "score": 1}], "", "no ids in common: "),
        ([{"id": 0, "task": "b", "score": 1}], "", "runs of different tasks: "),
        ([{"id": 0, "score": 1, "prompt": "q", "expected": "b"}], "", "different questions"),
        (
            [{"id": 0, "f1": 1}],
            "",
            "b.jsonl: has no column with a usual name for a score (it has id, f1)",
        ),
        ([{"id": 0, "correct": 1}], "", "b.jsonl: lacks the reference's column 'score'"),
        ([{"key": 0, "score": 1}], "", "b.jsonl: has no column with a usual name for an id"),
        ([1, {"id": "", "score": 1}, 1], "", "b.jsonl:2: has no id"),
        (["good"], "", "b.jsonl:1: score is 'good', not a finite number"),
        ([[1, 0]], "", "b.jsonl:1: score is [1, 0], not one number"),
        ([math.inf], "", "b.jsonl:1: score is over the limit of 1e+100"),
        ([None], "", "b.jsonl: none of its 1 results has a score"),
        ([None, 1], "", "no item has a score in both"),
        ("", "", "b.jsonl: is empty"),
        ('{"id": 0, "score": 1}\n{"id": 1, "sco', "", "b.jsonl:2: is not valid JSON"),
        ("[" * 100_000, "", "is nested over 32 levels"),
        ([7], "--range 0,5", "b.jsonl: the item '0' has the score 7, outside the range"),
        ([1], "--range 5,0", "--range 5,0: give the lowest"),
        ([1], "--metric f1", "a.jsonl: has no column 'f1'"),
        ([1], "--id key", "a.jsonl: has no column 'key'"),
        ([1], "--reference x", "a.jsonl: has no column 'x'"),
        ([1], "--column tag=x", "did you mean 'tags'?"),
        ([1], "--epsilon 2", "epsilon 2 would pass any scores from 0 to 1"),
        ([1], "--epsilon nan", "epsilon must be at least 0"),
        ([1], "--alpha 1", "alpha must be"),
        ([1], "--scorer text", "gives a vector"),
        ([1], "--scorer empty", "has no column with a usual name for a reply"),
        ([1], "--option a=b", "add --scorer"),
        ("", "--report no/such/folder.html", "cannot be written"),
        ([1], "--markdown b.jsonl", "would be overwritten"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(cli, write, monkeypatch, tmp_path, candidate, flags, message):
    monkeypatch.chdir(tmp_path)
    write("a.jsonl", [{"id": 0, "task": "a", "score": 1, "prompt": "p", "expected": "a"}])
    write("b.jsonl", candidate)
    done = cli("compare", "a.jsonl", "b.jsonl", *flags.split())
    assert (done.status, done.out) == (2, "") and message in done.err


def test_one_run_alone_is_no_comparison(cli, write):
    path = write("a.jsonl", OLD)
    assert "gives both sides one run" in cli("compare", path).err
    assert "Both sides are the very same run." in compare(path, path).notes


HOSTILE = "</details><script>alert(1)</script>\x1b[2J\n```\n# @all [x](http://a.invalid) | \ud800"


@pytest.fixture
def hostile(write):
    def run(side):
        text = HOSTILE + "W" * 3000
        rows = (
            {"id": f"{n}{HOSTILE}", "task": f"{n % 60}{text}", "tags": [HOSTILE], "prompt": text}
            | {"expected": text, "reply": f"{side}{text}", HOSTILE: (side + (n < 10)) % 2}
            for n in range(MAX_FLIPS + 20)
        )
        return write(f"{side}.jsonl", rows)

    return run(1), run(0)


def test_untrusted_text_stays_text_and_the_outputs_stay_small(cli, hostile, tmp_path):
    comment, report = tmp_path / "c.md", tmp_path / "c.html"
    done = cli("compare", *hostile, "--metric", HOSTILE, "--markdown", comment, "--report", report)
    assert done.status == 1 and "\x1b" not in done.out + comment.read_text() + report.read_text()
    rendered = MarkdownIt().enable("table").render(comment.read_text())
    assert len(comment.read_text()) < 65_536
    assert rendered.count("</details>") == 2 and rendered.count("<h") == 3
    for page in (rendered, report.read_text()):
        assert "<script" not in page and "&lt;script&gt;" in page
        assert not re.search('<a (?!class="badge" href="#)', page)
    assert f"{MAX_FLIPS} of the 110 items that fell" in words_of(report.read_text())


def test_the_report_has_the_flipped_items_with_both_replies():
    words = words_of(compare(replies(0), replies(2), scorer="numeric").to_html())
    assert (
        "What is 1 + 1? expected: 2 Reference score 1 It is 2. Candidate score 0 It is 1." in words
    )
    assert "The 2 items that fell" in words and "What is 2 + 1?" not in words
    assert "item 13 1 → 0" in words_of(compare(OLD, NEW).to_html())


@pytest.mark.services
def test_the_report_fits_a_phone_and_a_desktop(hostile, tmp_path):
    (tmp_path / "c.html").write_text(compare(*hostile, metric=HOSTILE).to_html())
    with chromium() as browser:
        for width in (PHONE, DESKTOP):
            emulate(browser, width, "light")
            browser.get((tmp_path / "c.html").as_uri())
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_replay_without_a_shift_says_what_it_could_have_found(cli, write):
    pairs = [{"reference": n % 2, "candidate": n // 2 % 2} for n in range(164)]
    done = cli("replay", write("pairs.jsonl", pairs))
    assert done.status == 0 and "That is not proof of no change." in done.out
    assert "could have found a shift of 0.24" in done.out and "`shiftwatch compare`" in done.out
    assert cli("replay", write("pairs.jsonl", pairs), "--json").json["detectable"] == 0.24
    assert "too few" in cli("replay", write("pairs.jsonl", pairs[:10])).out


@pytest.mark.slow
@pytest.mark.parametrize(("pairs", "epsilon"), [(30, 0.0), (164, 0.05)])
def test_replay_does_find_the_shift_that_it_names(pairs, epsilon):
    from benchmarks.compare import found

    assert 0.75 <= found("yes/no about one half", pairs, epsilon, 60)[1] < 1


@pytest.mark.parametrize(
    ("first", "second", "problem", "columns"),
    [
        ({"prompt": "easy"}, {"prompt": "hard"}, "another prompt", {"prompt": ""}),
        ({"metric": "acc"}, {"metric": "toxicity"}, "differ in 'metric'", {"repeat": "metric"}),
        ({"prompt": "a", "target": "1"}, {"prompt": "b", "target": "1"}, None, {}),
        ({"run_name": "first", "n": 1}, {"run_name": "second", "n": 2}, None, {}),
    ],
)
def test_rows_with_one_id_are_averaged_only_if_they_are_repeats(
    write, first, second, problem, columns
):
    rows = [{"id": n, "score": 1, **fields} for fields in (first, second) for n in range(9)]
    runs = write("a.jsonl", rows), write("b.jsonl", rows)
    assert compare(*runs, columns=columns).items == 9
    if problem:
        with pytest.raises(InputError, match=rf"a\.jsonl:\d+: .*{problem}"):
            compare(*runs)


def test_python_values_that_would_mislead_are_refused_or_pointed_out():
    with pytest.raises(InputError, match="differ in length"):
        compare(OLD, NEW[1:])
    with pytest.raises(InputError, match=r"not '0\.02'"):
        compare(OLD, NEW, epsilon="0.02")
    blind = compare(["a"] * 9, ["b"] * 9, scorer=lambda _, reply: reply == "a")
    assert "Every score of both runs is 0" in str(blind.notes)
