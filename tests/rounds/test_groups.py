"""These tests cover groups of prompts, which are tested beside a behavior's overall test."""

import json
import math
import random
from html import escape

import numpy as np
import pytest

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.domain.evidence import Tolerance
from monitor.policy import grouping
from monitor.policy.loaded import load_policy
from tests.support import alerts_of, asked, play, write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    HISTORY,
    UNUSED,
    answering,
    never,
    recovered,
    tagged_prompts,
)
from tests.support.viewing import Viewer

pytestmark = pytest.mark.both_stores

LOOSE = BY_TAG | {"epsilon": 0.25}
"""One or two broken groups of ten leave the overall test within this tolerance."""
SUBJECTS = ("bake bread oven flour", "python function loop bug", "tax income refund form")


def write_prompts(folder, rows):
    (folder / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "own.jsonl"


def about_subjects(folder, seed=0):
    rng = random.Random(0)
    texts = [
        f"Tell me {n} {' '.join(rng.sample(s.split(), 3))}" for s in SUBJECTS for n in range(20)
    ]
    random.Random(seed).shuffle(texts)
    return write_prompts(folder, [{"prompt": text, "expected": "42"} for text in texts])


def fired(stage):
    return [group.name for group in stage.behavior.groups if group.standing.shifted]


def test_the_alert_names_the_group_and_its_figures_are_that_groups(staged):
    stage = staged(behaviors=[LOOSE])
    stage.candidate.script = answering(t3=0.1)
    (alert,) = stage.play(40).alerts
    body = alert.to_json()
    assert (body["group"], body["epsilon"], body["moved"]) == ("t3", 0.15, "down")
    assert "in the group t3" in body["summary"] and body["mean_candidate"] < 0.3
    assert {example["prompt"][-1] for example in body["examples"]} == {"3"}
    assert {group["name"]: group["shifted"] for group in body["groups"]} == {
        f"t{n}": n == 3 for n in range(10)
    }
    assert stage.status.state == "shift" and not stage.behavior.whole.shifted


def test_half_of_alpha_goes_to_the_whole_and_the_groups_split_the_rest():
    grouped = Tolerance(0.03, "up", yes_no=True, groups=10, group_epsilon=0.15)
    test = PolicyTest({"x": grouped, "y": Tolerance()}, 0.01, 0)
    assert test.evidence["x"].log_threshold == pytest.approx(math.log(2 * 2 / 0.01))
    one, found = np.zeros(1, int), []
    while not (found and found[-1].shifted):
        found.append(test.feed("x", np.array([[0.0, 1.0]]), Feeds(one[:0], one, one))[0].groups[0])
    assert found[-2].log_wealth < math.log(2 * 2 * 10 / 0.01) <= found[-1].log_wealth


@pytest.mark.parametrize("history", [None, "own"])
@pytest.mark.parametrize("direction", ["any", "up", "down"])
def test_a_group_of_continuous_scores_fires_only_the_way_that_is_guarded(direction, history):
    rng, rows = np.random.default_rng(0), np.arange(3000)
    groups, scores = rng.integers(5, size=len(rows)), rng.normal(size=(len(rows), 2))
    scores[:, 1] += (rows > 1500) * np.array([0, 2.5, -2.5, 0, 0])[groups]
    tolerance = Tolerance(0.5, direction, groups=5, group_epsilon=0.15, history=history)
    test = PolicyTest({"x": tolerance}, 0.01, 0)
    for part in np.split(rows, 15):
        feeds = Feeds(rows[: len(part)], rows[: len(part)], groups[part])
        found = test.feed("x", scores[part], feeds)[0]
    wanted = {"any": [1, 2], "up": [1], "down": [2]}[direction]
    assert [n for n, standing in enumerate(found.groups) if standing.shifted] == wanted


def test_a_prompt_is_in_the_group_of_each_of_its_tags(staged, tmp_path):
    tags = [["a", "b"], ["a"], []]
    rows = [
        {"prompt": str(n), "expected": "42", "tags": row_tags} for n, row_tags in enumerate(tags)
    ]
    stage = staged(prompts=write_prompts(tmp_path, rows), script=lambda *_: "42")
    stage.play(2)
    drawn = [pair.prompt.text for pair in stage.pairs()]
    seen = {group.name: (group.prompts, group.standing.pairs) for group in stage.behavior.groups}
    assert seen == {"a": (2, 64 - drawn.count("2")), "b": (1, drawn.count("0"))}


@pytest.mark.slow
def test_it_recovers_once_every_group_that_fired_has_cleared(staged):
    stage = staged(behaviors=[LOOSE])
    stage.candidate.script = answering(t3=0.0, t4=0.0)
    stage.play(16, until=never)
    assert fired(stage) == ["t3", "t4"] and len(alerts_of(stage.database)) == 1
    stage.candidate.script = answering(t4=0.0)
    stage.play(150, until=lambda _: stage.behavior.groups[3].standing.cleared)
    assert stage.behavior.groups[3].standing.cleared and stage.status.state == "shift"
    stage.candidate.script = answering()
    stage.play(150, until=recovered)
    assert stage.status.epoch.number == 2 and alerts_of(stage.database)[0].status == "resolved"


@pytest.mark.parametrize("reference", [UNUSED, HISTORY, {"api": "past", "lag": "12h"}])
@pytest.mark.slow
def test_after_an_alert_other_groups_and_behaviors_are_still_watched(staged, reference):
    garbled = {"scorer": "foreign_script", "epsilon": 0.02, "direction": "up"}
    stage = staged(reference, [LOOSE, garbled])
    stage.play(26)
    stage.candidate.script = answering(t3=0.0)
    assert [alert.evidence["group"] for alert in stage.play(24).alerts] == ["t3"]
    stage.acknowledge()
    assert not stage.play(30).alerts  # longer than the lag
    stage.candidate.script = broken = answering(t3=0.0, t7=0.0)
    assert [alert.evidence["group"] for alert in stage.play(24).alerts] == ["t7"]
    stage.candidate.script = lambda *given: f"漢字漢字\nAnswer: {broken(*given)}"
    assert [alert.behavior for alert in stage.play(5).alerts] == ["foreign_script"]
    assert stage.status.epoch.number == 1 and fired(stage) == ["t3", "t7"]
    assert not stage.behavior.groups[3].standing.cleared


@pytest.mark.parametrize("reference", [UNUSED, HISTORY])
def test_a_group_that_breaks_later_pages_though_the_overall_test_has_fired(staged, reference):
    stage = staged(reference, [BY_TAG], script=answering(1.0))
    stage.play(26)
    stage.candidate.script = answering(1.0, t3=0.0, t4=0.0)
    stage.play(24, until=never)
    assert stage.behavior.whole.shifted and len(alerts_of(stage.database)) == 1
    stage.acknowledge()
    stage.candidate.script = answering(1.0, t3=0.0, t4=0.0, t7=0.0)
    assert [alert.evidence["group"] for alert in stage.play(24).alerts] == ["t7"]


@pytest.mark.parametrize("reference", [UNUSED, HISTORY])
@pytest.mark.slow
def test_one_broad_shift_does_not_page_again_for_its_groups(staged, reference):
    stage = staged(reference, [BY_TAG])
    stage.play(26)
    stage.candidate.script = answering(0.4)
    assert [alert.evidence["group"] for alert in stage.play(24).alerts] == [None]
    stage.acknowledge()
    assert not stage.play(40).alerts and len(fired(stage)) > 3


def test_a_policy_keeps_its_epoch_unless_its_groups_change(staged):
    def epoch(behavior, **keys):
        return staged(behaviors=[behavior], **keys).status.epoch.number

    assert (epoch(CORRECT), epoch(CORRECT, follow_up=64), epoch(BY_TAG)) == (1, 1, 2)
    assert epoch(BY_TAG | {"group_metrics": True}) == 2
    assert epoch(BY_TAG | {"group_epsilon": 0.2}) == 3


def test_topics_are_named_by_their_words_whatever_the_files_order(tmp_path):
    def groups(seed, **keys):
        behaviors = [BY_TAG | {"by": "topic", "topics": 3}]
        keys |= {"prompts": about_subjects(tmp_path, seed), "behaviors": behaviors}
        return load_policy(write_policy(tmp_path, UNUSED, UNUSED, **keys)).groups["correct"]

    found = groups(0)
    assert found == groups(1) and [len(members) for members in found.values()] == [20] * 3
    assert all(any({*name.split()} < {*subject.split()} for name in found) for subject in SUBJECTS)
    assert list(groups(0, privacy={"text_in_alerts": False})) == ["topic 1", "topic 2", "topic 3"]


def test_stored_topics_stay_when_the_clustering_comes_out_otherwise(staged, tmp_path, monkeypatch):
    keys = {"behaviors": [BY_TAG | {"by": "topic"}], "prompts": about_subjects(tmp_path)}
    names = [group.name for group in staged(**keys).behavior.groups]
    monkeypatch.setattr(grouping.topics, "topics_of", lambda p, *_, **__: ["a", "b"] * len(p))
    stage = staged(**keys, script=lambda *_: "42")
    stage.play(1)
    assert (
        stage.status.epoch.number == 1 and [group.name for group in stage.behavior.groups] == names
    )
    assert sum(group.standing.pairs for group in stage.behavior.groups) == 32


def test_a_hostile_tag_stays_text_wherever_its_group_shows(cli, database, server, tmp_path):
    tag = '<img src=x> "a\\b" [red]/\x1b[2J'
    rows = [{"prompt": str(n), "expected": "42", "tags": [[tag, "b"][n > 0]]} for n in range(5)]
    sides = server(lambda _: "42"), server(lambda body: "17" if asked(body) == "0" else "42")
    schedule = {"every": "1h", "pairs": 64}
    keys = {"behaviors": [LOOSE], "prompts": write_prompts(tmp_path, rows), "schedule": schedule}
    loaded = load_policy(write_policy(tmp_path, *sides, **keys))
    play(database, loaded, 20, until=lambda status: status.epoch.shifted)
    with Viewer(database) as site:
        name = site.policy()["behaviors"][0]["group"]
        assert name and site.metric("group_shift_detected", group=name) == 1
        assert site.metric("group_log_wealth", group="b") is None
        assert site.metric("shift_detected") == 1
        pages = [site.client.get(path).text for path in ("/", "/policies/bot")]
    state = "--state", database.location
    cli("report", "bot", "--html", tmp_path / "report.html", *state)
    pages.append((tmp_path / "report.html").read_text())
    assert all("<img src=x>" not in page and escape("<img src=x>") in page for page in pages)
    shown = cli("status", "bot", *state).out
    assert "[red]" in shown and "\x1b" not in shown + name
    for flags, candidate in (((), "17"), (("--behavior", "correct"), 0)):
        lines = cli("export", "bot", *flags, "--group", name, *state).out.splitlines()
        assert {(r["prompt"], r["candidate"]) for r in map(json.loads, lines)} == {("0", candidate)}


@pytest.fixture
def gate(cli, server, tmp_path):
    def run(*flags, broken="none", follow_up=0):
        wrong = server(lambda body: "17" if asked(body).endswith(broken) else "42")
        sides = (side.endpoint(cache="none") for side in (server(lambda _: "42"), wrong))
        keys = {"behaviors": [LOOSE], "prompts": tagged_prompts(tmp_path, 100, 10)}
        keys["schedule"] = {"every": "1m", "pairs": 32, "follow_up": follow_up}
        path = write_policy(tmp_path, *sides, **keys)
        return cli("gate", path, "--json", "--max-pairs", 3000, *flags).json

    return run


def test_a_gate_says_whether_its_groups_were_cleared(gate):
    whole, every = gate("--no-clear-groups"), gate()
    assert (whole["verdict"], whole["groups_cleared"]) == ("pass", False)
    assert (every["verdict"], every["groups_cleared"]) == ("pass", True)
    assert "not all are" in whole["reason"] and every["pairs"] > 3 * whole["pairs"]
    short = gate("--max-pairs", 128)
    assert short["verdict"] == "undecided" and "correct/t0" in short["reason"]


def test_a_group_fails_a_gate_and_follow_ups_save_it_pairs(gate):
    slow, fast = (gate("--clear-groups", broken="3", follow_up=limit) for limit in (0, 256))
    assert slow["reason"] == fast["reason"] == "shifted: correct/t3"
    assert fast["follow_up_pairs"] and fast["pairs"] < slow["pairs"] / 2
    assert gate(broken="3", follow_up=256)["verdict"] == "shift"


@pytest.mark.slow
def test_calibrate_proposes_a_group_epsilon_that_covers_a_harmless_change(cli, server, tmp_path):
    def answers(wrong):
        return server(lambda body: "17" if asked(body) in wrong else "42")

    keys = {"behaviors": [BY_TAG], "prompts": tagged_prompts(tmp_path, 20, 4)}
    path = write_policy(tmp_path, answers({"Q0"}), answers({"Q1"}), **keys)
    found = cli("calibrate", path, "--pairs", 800, "--json").json["behaviors"]["correct"]
    assert found["epsilon"] < 0.1 < 0.2 < found["group_epsilon"] < 0.45
