"""These tests check that editing some prompts keeps the rest's evidence, and ends no alert."""

import json

import numpy as np
import pytest

from monitor.betting.history.bounds import History
from monitor.domain.evidence import Tolerance
from tests.support import alerts_of, write_policy
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, answering, never, recovered

ROWS = [{"prompt": f"Q{n}", "expected": "42", "tags": [f"t{n % 10}"]} for n in range(100)]
ADDED = [{"prompt": f"New {n}", "expected": "42", "tags": ["t0"]} for n in range(3)]


def edited(count=1, rows=ROWS, **changes):
    changed = [row | (changes or {"prompt": f"{row['prompt']}?"}) for row in rows[:count]]
    return [*changed, *rows[count:]]


@pytest.fixture
def saved(tmp_path):
    def save(rows):
        (tmp_path / "edited.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return "edited.jsonl"

    return save


@pytest.fixture
def running(staged, saved):
    def start(rows=ROWS, accuracy=0.93, reference=HISTORY, behaviors=(CORRECT,), **keys):
        stage = staged(reference, behaviors, prompts=saved(rows), **keys)
        stage.candidate.script = answering(accuracy)
        return stage

    return start


def broken(running, **keys):
    assert not running(**keys).play(20).alerts
    assert running(accuracy=0.3, **keys).play(10).alerts


@pytest.mark.parametrize("reference", [HISTORY, UNUSED], ids=["history", "live"])
@pytest.mark.slow
def test_a_typo_ends_no_alert_and_a_rollback_still_does(database, running, reference):
    broken(running, reference=reference)
    stage = running(edited(), 0.3, reference)
    assert not stage.play(20, until=never).alerts
    (alert,) = alerts_of(database)
    assert (alert.resolved_at, stage.status.state) == (None, "shift")
    running(edited(), 0.99, reference).play(200, until=recovered)
    assert [alert.reason for alert in alerts_of(database)] == ["recovered"]


@pytest.mark.parametrize(
    ("edit", "why"),
    [({"rows": edited(100)}, "so many of its prompts"), ({"generation": {"top_p": 0.5}}, "gener")],
)
def test_an_alert_that_cannot_be_tested_waits_and_nothing_learns(database, running, edit, why):
    broken(running)
    stage = running(accuracy=1.0, **edit)
    stage.play(40, until=never)
    (incident,) = stage.status.incidents
    assert incident.state == "firing" and why in incident.untestable
    assert stage.behavior.whole.sensitivity is None
    stage = running(accuracy=0.99)  # The edit is undone, and so is the fault.
    stage.play(200, until=recovered)
    assert [alert.reason for alert in alerts_of(database)] == ["recovered"]


@pytest.mark.parametrize("change", [{}, {"expected": "17"}, {"tags": ["t1"]}])
def test_one_prompt_in_a_hundred_costs_little_sensitivity(running, change):
    stage = running(behaviors=[BY_TAG])
    stage.play(50)
    before = stage.behavior
    stage = running(edited(**change), behaviors=[BY_TAG])
    stage.play(1)
    after = stage.behavior
    assert after.whole.sensitivity == pytest.approx(before.whole.sensitivity, abs=0.02)
    cost = [
        b.standing.sensitivity - a.standing.sensitivity
        for a, b in zip(before.groups, after.groups, strict=True)
    ]
    assert cost[0] > 0.05 > max(cost[2:])


def test_a_tag_that_no_test_goes_by_costs_nothing(running):
    running().play(30)
    assert running(edited(100, tags=["all"]), 0.4).play(3).alerts


def test_an_edit_of_other_behaviors_ends_no_alert(database, running):
    past, empty = {"api": "past", "lag": "2h"}, {"scorer": "empty"}
    broken(running, reference=past)
    running(accuracy=0.3, reference=past).play(6, until=never)
    for others in ([empty], [empty | {"epsilon": 0.2}], []):
        stage = running(accuracy=0.3, reference=past, behaviors=[*others, CORRECT])
        assert not stage.play(2, until=never).alerts
        assert [b.evidence.pairs for b in stage.status.epoch.behaviors[:-1]] == [64] * len(others)
    (alert,) = alerts_of(database)
    assert (alert.resolved_at, stage.status.state) == (None, "shift")


def test_a_new_group_that_cannot_learn_during_an_incident_is_told_of(running):
    broken(running, behaviors=[BY_TAG])
    running(behaviors=[BY_TAG]).acknowledge()
    stage = running([*ROWS, *edited(3, ADDED, tags=["new"])], 0.3, behaviors=[BY_TAG])
    (alert,) = stage.play(3, until=never).alerts
    assert alert.kind == "no_data" and "no history for the group new" in alert.summary


def test_a_model_that_breaks_with_an_edit_is_found_at_once(running):
    running().play(30)
    assert running([*edited(), *ADDED], 0.4).play(3).alerts


def test_successive_edits_add_up(running):
    running().play(50)
    sizes, rows = [], ROWS
    for _ in range(3):
        rows = edited(5, rows[5:] + rows[:5])
        (stage := running(rows)).play(1)
        sizes.append(stage.behavior.whole.sensitivity)
    assert np.diff(sizes) == pytest.approx([0.05, 0.05], abs=0.02)


def test_a_bound_holds_through_edits_that_make_the_prompts_as_hard_as_they_can():
    def too_low(seed):
        rng, row, rate = np.random.default_rng(seed), np.zeros(1, int), 0.1
        history = History(Tolerance(0.02, "up", yes_no=True))
        for _ in range(3):
            for _ in range(40):
                scores = 1.0 * (rng.random(history.room(row)[0]) < rate)
                inside = history.family.holds(scores, means=False)[:, None]
                history.add(row, inside, np.ones((len(scores), 1), bool))
            history.edit([0], [0.05])
            rate += 0.05
        return history.bounds(row, history.family.guarded("up"), -np.log([0.1])).item() < rate

    assert np.mean([too_low(seed) for seed in range(60)]) <= 0.1


def test_the_past_is_tested_on_without_a_gap(running):
    past = {"api": "past", "lag": "2h"}
    running(reference=past).play(6)
    stage = running([*edited(), *ADDED], reference=past)
    stage.play(1)
    assert stage.status.epoch.pairs >= 28 and stage.status.state == "watching"
    assert running([*edited(), *ADDED], 0.2, past).play(3).alerts


def test_a_recording_serves_its_unchanged_prompts(cli, database, running, server, saved, tmp_path):
    keys = {"reference": {"api": "recorded"}, "candidate": server(lambda _: "42").endpoint()}
    path = write_policy(tmp_path, **keys, prompts=saved(ROWS), behaviors=[CORRECT])
    cli("record", path, "--pairs", 400, "--state", database.location)
    running(**keys).play(1)
    stage = running([*edited(), *ADDED], **keys)
    stage.play(2)
    assert stage.status.epoch.pairs == 64 and 290 < stage.status.banked <= 400 - 96
    assert "Q0" not in {pair.prompt.text for pair in stage.pairs()}


def test_a_broken_model_is_not_added_to_a_recording(
    cli, database, running, server, saved, tmp_path
):
    keys = {"reference": {"api": "recorded"}, "candidate": server(lambda _: "42").endpoint()}
    path = write_policy(tmp_path, **keys, prompts=saved(ROWS), behaviors=[CORRECT])
    record = "record", path, "--pairs", 128, "--state", database.location
    cli(*record)
    assert running(accuracy=0.1, **keys).play(2).alerts
    refused = cli(*record)
    assert refused.status == 2 and "has an open incident" in refused.err
    assert cli(*record, "--replace").status == 0


def test_check_says_what_an_edit_will_cost_and_changes_nothing(
    cli, database, running, saved, tmp_path
):
    def check(rows, **keys):
        keys = {"prompts": saved(rows), "behaviors": [BY_TAG]} | keys
        path = write_policy(tmp_path, HISTORY, UNUSED, **keys)
        return " ".join(
            cli("check", path, "--state", database.location, "--json").json["policies"][0]["edit"]
        )

    broken(running, behaviors=[BY_TAG])
    stage = running(behaviors=[BY_TAG])
    before = stage.status
    assert check(ROWS) == ""
    small = check(edited())
    assert "Incident 1 stays open, and is still tested" in small
    assert "wider by 0.01, and by up to 0.1 in the group t0" in small
    assert "waits for a person" in check(edited(100)) and "new history" in check(edited(100))
    assert "Incident 1 ends" in check(ROWS, alpha=0.02)
    assert stage.status == before
