"""These tests cover what `replay` and `report` make of the order of rows, and of an empty test."""

import json
import shlex
from datetime import datetime, timedelta

import numpy as np
import pytest

from monitor.policy.loaded import load_policy
from monitor.rounds.registration import register
from monitor.workflows.replay.spill import spilled
from tests.support import dead_endpoint, play, write_policy
from tests.support.viewing import words_of

EPSILON = "--epsilon", 0.02


@pytest.fixture
def write(tmp_path):
    def save(rows):
        (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "pairs.jsonl"

    return save


def rows_of(scores):
    return [{"reference": x, "candidate": y} for x, y in np.asarray(scores, float).tolist()]


def equal(count=400):
    """Each pair is there both ways round, so the file as a whole has no difference at all."""
    half = np.random.default_rng(0).random((count // 2, 2))
    return rows_of(np.random.default_rng(1).permutation(np.r_[half, half[:, ::-1]]))


def by_score(rows):
    return sorted(rows, key=lambda row: row["reference"])


def late_change():
    """The last 40 pairs show a shift, which all 640 together do not at an epsilon of 0.1."""
    return equal(600) + rows_of([[0.9, 0.1]] * 40)


def timed(rows, column="time", spell=lambda n: str(datetime(2025, 1, 1) + timedelta(seconds=n))):
    return [{**row, column: spell(n)} for n, row in enumerate(rows)]


def exported(rows):
    marks = {"time": "2025-01-01T00:00:00Z", "candidate_finish": "stop"}
    return [{"position": n, **row, **marks} for n, row in enumerate(rows, 1)]


def test_equal_models_sorted_by_score_are_undecided(cli, write):
    path = write(by_score(equal()))
    done = cli("replay", path, *EPSILON)
    assert done.status == 3 and "--in-order" in done.out and "Shift found" not in done.out
    assert "either the file is sorted, or the model changed near row " in done.out
    facts = cli("replay", path, *EPSILON, "--json").json
    assert (facts["verdict"], facts["shifted"], facts["cleared"]) == ("undecided", False, False)
    assert facts["in_order"]["shifted"] and facts["detectable"] is None
    assert cli("replay", path, *EPSILON, "--shuffle").status == 0
    assert cli("replay", path, "--shuffle", "--in-order").status == 2


def test_a_late_change_is_placed_and_in_order_settles_it(cli, write):
    path = write(late_change())
    undecided = cli("replay", path, "--epsilon", 0.1, "--json")
    assert undecided.status == 3 and undecided.json["in_order"]["row"] == pytest.approx(601, abs=10)
    settled = cli("replay", path, "--epsilon", 0.1, "--in-order", "--json")
    assert settled.status == 1 and settled.json["onset"] + 1 == undecided.json["in_order"]["row"]


def test_the_row_counts_those_that_the_scorer_passes_over(cli, write):
    other = {"reference": "a", "candidate": "a", "tags": "other"}
    same, changed = ({"reference": "a", "candidate": text, "tags": "x"} for text in ("a", ""))
    path = write([other] * 300 + [same] * 400 + [changed] * 30)
    flags = "--scorer", "empty", "--option", "tags=x", "--epsilon", 0.1, "--json"
    assert cli("replay", path, *flags).json["in_order"]["row"] == 701


def test_a_shift_of_the_whole_file_is_one_in_any_order(cli, write):
    done = cli("replay", write(by_score(rows_of([[1, 0], [0, 0]] * 100))), *EPSILON, "--json")
    assert (done.status, done.json["verdict"], done.json["onset"]) == (1, "shift", None)
    assert cli("replay", write(equal()), *EPSILON).status == 0


@pytest.mark.parametrize(
    "mark",
    [
        exported,
        timed,
        lambda rows: timed(rows, "created_at", lambda n: 1_700_000_000 + n // 8),
        lambda rows: timed(rows, "timestamp", int),
        lambda rows: timed(rows)[::-1],
        lambda rows: by_score(exported(rows)),
    ],
    ids=["export", "dates", "Unix times with ties", "a counter", "newest first", "sorted export"],
)
def test_a_file_with_times_is_tested_in_their_order(cli, write, mark):
    done = cli("replay", write(mark(late_change())), "--epsilon", 0.1, "--json")
    assert done.status == 1 and done.json["onset"] == pytest.approx(600, abs=10)
    assert cli("replay", write(by_score(mark(equal()))), *EPSILON).status == 0


@pytest.mark.parametrize(
    "spell",
    [lambda n: "2025-01-01", lambda n: f"2025-01-0{1 + n // 390}", lambda n: n / 7, lambda n: "?"],
    ids=["one day", "two days", "a latency", "no time"],
)
def test_times_that_do_not_order_the_rows_vouch_for_nothing(cli, write, spell):
    assert cli("replay", write(timed(by_score(equal()), spell=spell)), *EPSILON).status == 3


def test_a_column_of_times_can_be_named_and_a_closing_total_needs_none(cli, tmp_path):
    rows = timed(late_change(), "sent")
    lines = [f"{row['sent']},{row['reference']},{row['candidate']}" for row in rows[::-1]]
    totals = [str(sum(row[side] for row in rows)) for side in ("reference", "candidate")]
    path = tmp_path / "pairs.csv"
    path.write_text("\n".join(["sent,reference,candidate", *lines, ",".join(["Total", *totals])]))
    facts = cli("replay", path, "--epsilon", 0.1, "--column", "time=sent", "--json").json
    assert (facts["verdict"], facts["order"], facts["pairs"]) == ("shift", "time", 640)


def test_replies_without_times_are_doubted_against_their_history_too(cli, write):
    rows = [
        {"reference": "", "reference_finish": "none", "candidate": int(n < 400)} for n in range(600)
    ]
    flags = "--epsilon", 0.05, "--direction", "down", "--bins", 0.5
    assert cli("replay", write(rows), *flags).status == 3
    assert cli("replay", write(exported(rows)), *flags).status == 1


def test_files_of_one_length_are_not_all_shuffled_alike(tmp_path):
    """Sorted files are nearly equal, so an unlucky order would raise a false alarm in them all."""

    def order(scores, seed=0):
        with spilled([(range(50), scores)], tmp_path) as spill:
            shuffled = spill.shuffled(seed)
            assert (np.concatenate(list(spill.chunks(shuffled))) == scores[shuffled]).all()
            return shuffled.tolist()

    first, second = np.random.default_rng(0).random((2, 50, 2, 3))
    assert order(first) == order(first) and order(first) not in (order(second), order(first, 1))


def test_sorted_files_of_equal_models_seldom_shift(cli, write):
    rng = np.random.default_rng(0)
    files = (by_score(rows_of(rng.random((100, 2)) < 0.5)) for _ in range(25))
    statuses = [cli("replay", write(rows), *EPSILON).status for rows in files]
    assert statuses.count(1) <= 2 and statuses.count(3) >= 20


def test_a_report_of_a_file_goes_by_the_same_rule(cli, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, page = write(late_change()), tmp_path / "pairs-report.html"
    done = cli("report", path, "--epsilon", 0.1)
    for words in (done.out, words_of(page.read_text())):
        assert "either the file is sorted" in words and "no shift" not in words.lower()
    assert done.status == 3
    for flag, status in (("--in-order", 1), ("--no-shuffle", 1), ("--shuffle", 0)):
        done = cli("report", path, "--epsilon", 0.1, flag, "--json")
        (behavior,) = done.json["behaviors"]
        again = cli(*shlex.split(behavior["commands"])[1:], "--json")
        assert done.status == again.status == status
        assert again.json["log_wealth"] == behavior["log_wealth"]
    done = cli("report", write(timed(late_change())[::-1]), "--epsilon", 0.1, "--json")
    assert done.status == 1 and done.json["behaviors"][0]["onset"] == pytest.approx(600, abs=10)


LOST = {"reference": 1, "candidate": None, "candidate_finish": "lost"}


def test_a_replay_of_lost_replies_is_not_fine(cli, write):
    done = cli("replay", write([LOST] * 50))
    assert done.status == 4 and "Nothing was tested" in done.out and "No shift" not in done.out
    done = cli("replay", write([LOST] * 150 + equal(50)))
    assert done.status == 3 and "150 of the 200 pairs lacked a reply" in done.out
    assert cli("replay", write([LOST] * 5 + equal(50))).status == 0
    alone = {**LOST, "reference": "", "reference_finish": "none"}
    assert cli("replay", write([alone] * 50), *EPSILON).status == 4


def assert_nothing_was_tested(cli, page, *arguments):
    done = cli("report", *arguments, "--html", page)
    assert done.status == 4
    for words in (done.out, words_of(page.read_text())):
        assert "Nothing was tested" in words and "no shift" not in words.lower()
    done = cli("report", *arguments, "--json")
    assert (done.status, done.json["verdict"], done.json["shifted"]) == (4, "untested", False)


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_report_of_a_policy_with_no_pairs(cli, database, server, tmp_path, rounds):
    behaviors = [{"scorer": "length", "epsilon": 0.1}, {"scorer": "failed", "epsilon": 0.9}]
    policy = write_policy(tmp_path, server(), dead_endpoint(), behaviors=behaviors)
    register(database, loaded := load_policy(policy))
    if rounds:
        play(database, loaded, rounds)
    assert_nothing_was_tested(cli, tmp_path / "page.html", "bot", "--state", database.location)


def test_a_report_names_a_behavior_that_no_pair_has_tested(cli, database, server, tmp_path):
    judge = {"name": "good", "scorer": "judge", "rubric": "Good?", "epsilon": 0.1}
    judge["endpoint"] = server(lambda _: "No grade.").endpoint()
    behaviors = [{"scorer": "length", "epsilon": 0.1}, judge]
    policy = write_policy(tmp_path, server(), server(lambda _: "no"), behaviors=behaviors)
    play(database, load_policy(policy), 1)
    done = cli("report", "bot", "--state", database.location, "--json")
    assert done.status == 3 and "no pair has tested good" in done.json["doubt"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pairs.csv", "reference,candidate\n"),
        ("pairs.jsonl", ""),
        ("pairs.json", "[]"),
        ("pairs.jsonl", json.dumps(LOST)),
        ("pairs.jsonl", '{"reference": 1, "candidate": 0, "drawn_from": "x", "subset": 1}'),
    ],
)
def test_a_report_of_a_file_with_no_pairs(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert_nothing_was_tested(cli, tmp_path / "page.html", tmp_path / name)
