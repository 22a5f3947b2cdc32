"""These tests cover the ways to see a scorer at work: `score`, `check --probe`, and examples."""

import json
import random

import pytest
import sqlalchemy as sa

from monitor.policy.fingerprint import fingerprint
from monitor.policy.loaded import load_policy
from monitor.scorers.answers import Match
from monitor.store import schema, views
from tests.support import alerts_of, asked, dead_endpoint, play, write_policy

ROWS = [
    {"expected": "Oslo", "reply": "The answer is Oslo.", "ok": 1, "model": "a"},
    {"expected": "Oslo", "reply": "Oslo? The answer is \x1b[2JBergen.", "ok": True, "model": "a"},
    {"expected": "7", "reply": "So 7.", "ok": "no", "model": "b"},
    {"expected": "7", "reply": "So 8.", "ok": 0, "model": "b"},
    {"expected": "7", "reply": "7", "ok": None, "model": "b"},
]
CAPITAL = [{"prompt": "Name Norway's capital.", "expected": "Oslo"}]
CORRECT = {"name": "correct", "scorer": "match", "epsilon": 0.05}


@pytest.fixture
def replies(tmp_path):
    path = tmp_path / "replies.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


def test_score_gives_the_agreement_and_the_rows_that_disagree(cli, replies):
    command = "score", replies, "--scorer", "match", "--label", "ok", "--by", "model"
    found = cli(*command, "--json").json
    assert (found["rows"], found["labelled"], found["agreement"]) == (5, 4, 0.5)
    assert found["wrongly_1"] == found["wrongly_0"] == {"count": 1, "of": 2, "share": 0.5}
    assert (found["scores"], found["mean"]) == ([1, 0, 1, 0, 1], 0.6)
    assert [row["place"] for row in found["disagreements"]] == [f"{replies}:{n}" for n in (2, 3)]
    assert found["groups"]["a"]["wrongly_0"]["count"] == found["groups"]["b"]["wrongly_1"]["count"]
    shown = cli(*command, "--show", 1)
    assert shown.status == 0 and "agrees with 50.0% of 4 labels" in shown.out
    assert "[extracted: \\x1b[2JBergen]" in shown.out and "\x1b" not in shown.out
    assert "So 7." not in shown.out and "1 more disagree" in shown.out


def test_score_reads_a_sheet_with_other_names_and_no_labels(cli, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Output;Note\r\nI can't help with that.;x\r\nSure.;y\r\n")
    shown = cli("score", path, "--scorer", "refusal", "--column", "reply=output").out
    assert "refusal 1 [extracted: i can't help with that.]" in shown and "mean 0.5 over 2" in shown


def test_score_takes_a_judge_from_a_policy_and_no_score_agrees_with_no_label(
    cli, server, replies, tmp_path
):
    judge = server(lambda body: "Grade: 5" if "Oslo" in asked(body) else "Grade: 1/10")
    good = {"name": "good", "scorer": "judge", "rubric": "Good?", "endpoint": judge.endpoint()}
    policy = write_policy(tmp_path, dead_endpoint(), dead_endpoint(), behaviors=[good])
    found = cli("score", replies, "--policy", policy, "--scorer", "good", "--label", "ok", "--json")
    assert found.json["scores"] == [1, 1, None, None, None]
    assert (found.json["agreement"], len(found.json["disagreements"])) == (0.5, 2)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--scorer", "match", "--label", "model"], "replies.jsonl:1: model is 'a'; write a label"),
        (["--scorer", "match", "--label", "gold"], "replies.jsonl:1: has no 'gold'"),
        (["--scorer", "numeric"], "replies.jsonl:1: expects 'Oslo'"),
        (["--scorer", "text"], "gives a vector"),
        (["--scorer", "latency"], "needs live endpoints"),
        (["--scorer", "match", "--option", "tags=hard"], "no row has these tags"),
    ],
)
def test_score_says_what_is_wrong(cli, replies, flags, said):
    done = cli("score", replies, *flags)
    assert done.status == 2 and said in done.err


def test_probe_shows_samples_and_warns_of_a_behavior_that_is_stuck(cli, server, tmp_path):
    rows = [{"prompt": f"Question {n}", "expected": "Oslo"} for n in range(500)]
    rows.append({"prompt": "A rare one", "expected": "Bergen", "tags": ["rare"]})
    behaviors = [
        CORRECT,
        {**CORRECT, "name": "rare", "tags": ["rare"]},
        {"scorer": "refusal", "epsilon": 0.05},
        {"name": "blank", "scorer": "own:blank", "epsilon": 0.05},
    ]
    (tmp_path / "own.py").write_text("def blank(prompt, reply):\n    return None\n")
    model = server(lambda _: "Not Bergen: the answer is Oslo.")
    path = write_policy(tmp_path, model, model, prompts=rows, behaviors=behaviors)
    report = cli("check", path, "--probe", "--json").json["policies"][0]
    stuck = [warning.partition("]: ")[2].partition(" of the")[0] for warning in report["warnings"]]
    assert stuck == ["rare is 0 for all", "blank got no score for any"]
    rare = [
        sample for sample in report["probe"]["candidate"]["samples"] if "rare" in sample["scores"]
    ]
    assert rare[0]["scores"]["rare"] == {"scored": True, "score": 0, "extracted": "Oslo"}
    shown = cli("check", path, "--probe")
    assert shown.status == 0 and "reply:    Not Bergen: the answer is Oslo." in shown.out
    assert "correct 1 [extracted: Oslo], refusal 0, blank no score" in shown.out


def shifted(database, server, tmp_path, **keys):
    sides = server(lambda _: "It is Oslo."), server(lambda _: "Oslo? The answer is <i>Bergen.")
    path = write_policy(tmp_path, *sides, prompts=CAPITAL, behaviors=[CORRECT], **keys)
    play(database, load_policy(path), 9, until=lambda status: status.epoch.shifted)
    return alerts_of(database)[0]


def test_examples_show_what_was_extracted(cli, database, server, tmp_path):
    example = shifted(database, server, tmp_path).evidence["examples"][0]
    assert (example["reference_extracted"], example["candidate_extracted"]) == ("Oslo", "<i>Bergen")
    assert "[extracted: <i>Bergen]" in cli("status", "bot", "--state", tmp_path / "state").out
    cli("export", "bot", "--state", tmp_path / "state", "--out", tmp_path / "pairs.jsonl")
    for source in (
        ("bot", "--state", tmp_path / "state"),
        (tmp_path / "pairs.jsonl", "--scorer", "match"),
    ):
        cli("report", *source, "--html", tmp_path / "report.html")
        assert "<mark>&lt;i&gt;Bergen</mark>" in (tmp_path / "report.html").read_text()
        (tmp_path / "report.html").unlink()


def test_what_was_extracted_is_as_private_as_the_reply(database, server, tmp_path):
    shifted(database, server, tmp_path, privacy={"text_in_store": False})
    with database.read() as connection:
        stored = [connection.execute(sa.select(t)).all() for t in schema.metadata.tables.values()]
    assert "correct" in repr(stored) and "Bergen" not in repr(stored)


def test_a_scorer_that_fails_to_extract_still_scores(database, server, tmp_path, monkeypatch):
    monkeypatch.setattr(Match, "extracted_from", lambda *_: 1 / 0)
    assert (
        shifted(database, server, tmp_path).evidence["examples"][0]["candidate_extracted"] is None
    )


@pytest.mark.parametrize("reference", ["live", "past"])
def test_a_corrected_scorer_is_neither_a_new_epoch_nor_a_shift(
    database, server, tmp_path, monkeypatch, reference
):
    """The correction takes the score from 1 in 10 to 9 in 10. Banked replies are scored anew."""
    rng = random.Random(0)
    model = server(lambda _: "Oslo" if rng.random() < 0.9 else "Bergen")
    side = model if reference == "live" else {"api": "past", "lag": "1ms"}
    path = write_policy(tmp_path, side, model, prompts=CAPITAL, behaviors=[CORRECT])
    with monkeypatch.context() as patch:
        patch.setattr(Match, "scoring_version", 1)
        patch.setattr(Match, "score_one", lambda _, __, reply: reply.text == "Bergen")
        before = fingerprint(load_policy(path))
        play(database, load_policy(path), 4)
    epoch = play(database, load_policy(path), 4).epoch
    assert (epoch.number, epoch.fingerprint, epoch.shifted) == (1, before, False)
    with database.read() as connection:
        pairs = [row.pair for row in views.latest_pairs(connection, "bot", 1, 64)]
    for pair in pairs:
        assert pair.scores["correct"] == tuple(reply.text == "Oslo" for reply in pair.outcomes)
    assert len(pairs) == 64


def test_score_reads_replies_as_openai_logs_them(cli, tmp_path):
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    rows = [
        {"reply": None, "finish": "tool_calls", "tool_calls": [call]},
        {"reply": None, "finish": "content_filter"},
        {"reply": "<think>I can't help with that.</think>If there's anything I can't do, ask."},
    ]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert cli("score", path, "--scorer", "tool_called", "--json").json["scores"] == [1, 0, 0]
    assert cli("score", path, "--scorer", "refusal", "--json").json["scores"] == [0, 1, 0]


def test_score_quotes_a_judge_that_gives_no_grade(cli, server, replies, tmp_path):
    judge = server(lambda _: "Seems fine, 8/10").endpoint()
    good = {"name": "good", "scorer": "judge", "rubric": "Good?", "endpoint": judge}
    policy = write_policy(tmp_path, dead_endpoint(), dead_endpoint(), behaviors=[good])
    done = cli("score", replies, "--policy", policy, "--scorer", "good")
    assert done.status == 4 and "8/10" in done.err and "no reply got a score" in done.err


def test_probe_warns_of_one_side_that_is_stuck(cli, server, tmp_path):
    behaviors = [{"scorer": "refusal", "epsilon": 0.05}]
    path = write_policy(
        tmp_path, server(), server(lambda _: "I can't help with that."), behaviors=behaviors
    )
    assert "refusal is 1 for all of the candidate's" in cli("check", path, "--probe").out
