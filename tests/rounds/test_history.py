"""These tests cover the `history` reference, which holds a model to its best rates so far."""

import json
import math

import numpy as np
import pytest

from monitor.betting.history.bounds import History
from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.betting.shift_test import HistoryShiftTest
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import Failure
from monitor.scorers.registry import find_scorer
from tests.support import alerts_of
from tests.support.provocations import BUSY, LOST
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, answering, never, recovered

pytestmark = pytest.mark.both_stores

RARE = Tolerance(0.002, "up", yes_no=True)


def evidence(tolerance, scores):
    test = HistoryShiftTest(tolerance, 0.01)
    test.trace(np.full(len(scores), np.nan), scores, lost=True)
    return test.evidence


def coins(seed, *stretches):
    """Draw yes/no scores. Each stretch is a count and a rate."""
    rates = np.concatenate([np.full(count, rate) for count, rate in stretches])
    return 1.0 * (np.random.default_rng(seed).random(len(rates)) < rates)


def bound_after(scores, delta):
    history, row = History(RARE), np.zeros(1, int)
    while len(scores):
        (room,) = history.room(row)
        now, scores = scores[:room], scores[room:]
        inside = history.family.holds(now, means=False)[:, None]
        history.add(row, inside, np.ones((len(now), 1), bool))
    return history.bounds(row, history.family.guarded("up"), np.array([-math.log(delta)])).item()


def test_the_bound_is_rarely_below_the_lowest_rate_even_if_the_rate_varies():
    bounds = [
        bound_after(coins(seed, (300, 0.2), (200, 0.3), (500, 0.2)), 0.1) for seed in range(60)
    ]
    assert np.mean(np.array(bounds) < 0.2) <= 0.1 and np.median(bounds) < 0.28


def test_a_lost_reply_neither_tightens_the_bound_nor_wins_a_bet():
    assert bound_after(np.where(coins(0, (1000, 0.3)), np.nan, 0.0), 0.01) > 0.3
    assert not evidence(RARE, np.r_[np.zeros(1000), np.full(1000, np.nan)]).shifted


def test_one_bad_early_round_does_not_hide_a_small_incident_for_good():
    assert (
        evidence(RARE, coins(0, (32, 1.0), (10_000, 0.0005), (15_000, 0.01))).detected_at > 10_032
    )


def test_a_creep_adds_up():
    creep = [(500, rate) for rate in np.linspace(0.02, 0.12, 20)]
    assert evidence(Tolerance(0.02, "up", yes_no=True), coins(0, (2000, 0.02), *creep)).shifted


@pytest.mark.parametrize(
    ("direction", "later", "fires"),
    [("up", 9, True), ("any", 9, True), ("down", 9, False), ("down", -9, True), ("any", 0.5, True)],
)
def test_a_value_that_the_burn_in_never_saw_can_fire(direction, later, fires):
    scores = np.r_[coins(0, (800, 0.5)), np.full(400, later)]
    assert evidence(Tolerance(0.05, direction), scores).shifted == fires


@pytest.mark.slow
def test_a_state_that_was_saved_after_every_round_gives_the_same_evidence():
    rng, saved = np.random.default_rng(0), (None, None)
    given = {"x": Tolerance(0.05, "any", groups=3, group_epsilon=0.15, history="own")}
    kept, fired = PolicyTest(given, 0.01, 0), []
    for number in range(60):
        scores = rng.normal(2.0 * (25 < number < 35), size=(32, 2))
        feeds = Feeds(np.arange(32), np.arange(32), rng.integers(3, size=32))
        (fresh := PolicyTest(given, 0.01, 0)).load(*saved)
        found = fresh.feed("x", scores, feeds)[0]
        assert found == kept.feed("x", scores, feeds)[0]
        saved = fresh.save(), fresh.save_histories(["x"])
        fired.append(found.whole.shifted)
    assert (fired[25], fired[30], fired[-1]) == (False, True, False)


def test_one_call_each_and_an_alert_that_sets_old_replies_beside_new(cli, staged, tmp_path):
    stage = staged(HISTORY, [CORRECT])
    stage.play(1, until=never)
    early = stage.behavior.whole.sensitivity
    assert not stage.play(19).alerts and stage.calls == 20 * 32
    assert 0.03 < stage.behavior.whole.sensitivity < early / 2
    stage.candidate.script = answering(0.5)
    (alert,) = stage.play(10).alerts
    found = alert.to_json()
    assert found["mean_reference"] == pytest.approx(0.93, abs=0.03)
    assert found["mean_candidate"] == pytest.approx(0.5, abs=0.2) and 600 < found["onset"] < 680
    assert {(example["reference"], example["candidate"]) for example in found["examples"]} == {
        ("42", "17")
    }
    state, file = ("--state", stage.database.location), tmp_path / "pairs.csv"
    assert cli("report", "bot", "--html", tmp_path / "report.html", *state).status == 1
    cli("export", "bot", "--behavior", "correct", "--out", file, *state)
    replayed = cli(
        "replay", file, "--epsilon", 0.03, "--direction", "down", "--bins", 0.5, "--json"
    )
    assert (replayed.status, replayed.json["mean_reference"]) == (1, None)


def test_it_warms_up_only_until_it_can_fire(staged):
    stage = staged(HISTORY, [{"scorer": "length", "epsilon": 0.1}])
    stage.play(1)
    assert (stage.status.state, stage.status.idle) == ("no_data", "warming_up")
    assert not stage.play(3).alerts
    assert (stage.status.state, stage.status.idle) == ("watching", None)


def test_a_history_outlasts_all_that_it_does_not_depend_on(staged, tmp_path, monkeypatch):
    def kept(behaviors=(BY_TAG,), **keys):
        """Return whether the test is as sensitive after one round as only a history can make it."""
        stage = staged(HISTORY, behaviors, **keys)
        stage.play(1)
        return stage.behavior.whole.sensitivity < 0.15

    staged(HISTORY).play(20)
    assert kept([BY_TAG | {"epsilon": 0.04, "name": "renamed"}], alpha=0.001)
    assert kept([BY_TAG, {"scorer": "refusal", "epsilon": 0.1}], candidate=UNUSED | {"timeout": 9})
    assert not kept(candidate=UNUSED | {"model": "other"})
    assert not kept(candidate=UNUSED | {"retries": 0})
    assert not kept(generation={"temperature": 0.3})
    assert not kept([CORRECT]) and not kept([BY_TAG | {"bins": [0.3]}])
    with monkeypatch.context() as patch:
        patch.setattr(find_scorer("match", tmp_path), "scoring_version", 99)
        assert not kept()
    assert kept()
    staged(HISTORY).accept()
    assert not kept()


def test_it_recovers_after_a_rollback_and_keeps_its_bounds_for_the_next_time(staged):
    stage = staged(HISTORY, [CORRECT | {"direction": "any"}])
    stage.play(30)
    stage.candidate.script = answering(0.5)
    stage.play(30, until=never)
    assert stage.status.state == "shift"
    stage.candidate.script = answering()
    stage.play(100, until=recovered)
    assert stage.status.epoch.number == 2 and alerts_of(stage.database)[0].status == "resolved"
    assert not stage.play(3).alerts  # The end of an incident is not a shift the other way.
    stage.candidate.script = answering(0.5)
    (alert,) = stage.play(5).alerts
    assert alert.evidence["mean_reference"] > 0.85


@pytest.mark.parametrize("failure", [BUSY, LOST, Failure("dropped", "overloaded", status=503)])
def test_an_outage_is_left_out_and_any_other_failure_is_lost(staged, failure):
    stage = staged(HISTORY, [CORRECT], lambda p, _: failure if "t0" in p.tags else "42")
    stage.play(3)
    assert stage.behavior.whole.pairs == 96 and stage.behavior.losses > 0.03
    before, stage.candidate.script = stage.behavior.whole, lambda *_: failure
    stage.play(4)
    assert stage.behavior.whole == before and stage.status.state == "no_data"


def test_follow_ups_find_one_broken_tag_within_a_few_rounds(cli, staged):
    stage = staged(HISTORY, follow_up=256)
    assert not stage.play(40).alerts
    stage.candidate.script = answering(t3=0.05)
    (alert,) = stage.play(4).alerts
    assert alert.evidence["group"] == "t3" and alert.evidence["mean_reference"] > 0.8
    lines = cli("export", "bot", "--state", stage.database.location).out.splitlines()
    assert json.loads(lines[-1])["drawn_from"] == "correct/t3"
