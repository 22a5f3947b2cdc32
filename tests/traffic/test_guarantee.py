"""These seeded simulations check the rules that keep the false-alarm bound on live traffic.

Each has the candidate just at its tolerance, and shows that the same rows fire without the rule.
"""

from dataclasses import replace

import numpy as np
import pytest

from monitor.domain.traffic import RowHeader
from monitor.traffic import delays, matching
from monitor.traffic.blocks import Clock, into_blocks
from tests.support import visitors
from tests.support.visitors import Application, rows_to_alert

pytestmark = pytest.mark.slow

RUNS = 10
BRISK = Application(hours=2, per_minute=50)


def alarms(mode, application, change=list, **keys):
    runs = ((change(application.visits(mode, seed)), seed) for seed in range(RUNS))
    return sum(np.isfinite(rows_to_alert(mode, *run, **keys)) for run in runs)


def test_a_canary_that_ramps_while_the_questions_drift_is_quiet():
    application = replace(BRISK, ramp=True, gap=0.02, hours=3)
    assert alarms("canary", application) <= 1
    naive = (visitors.fires_without_blocks(application.visits("canary", n), n) for n in range(RUNS))
    assert sum(naive) == RUNS


@pytest.mark.parametrize("mode", ["shadow", "mirrored", "canary"])
def test_one_very_busy_user_does_not_fire(mode):
    application = replace(BRISK, sticky=True)
    assert alarms(mode, application) <= 1
    assert alarms(mode, application, visitors.without_units) >= 4


@pytest.mark.parametrize("mode", ["shadow", "mirrored", "canary"])
def test_a_user_whom_the_candidate_always_fails_does_not_fire_however_quiet_the_others_are(mode):
    application = Application(gap=0, hours=3, per_minute=4, turns=3, pest=True)
    assert alarms(mode, application) == 0
    assert alarms(mode, application, visitors.without_units) == RUNS


def test_a_canarys_regulars_do_not_fire_by_their_habits_however_many_periods_pass():
    application = Application(hours=30, per_minute=10, regulars=300, good=0.5)
    *_, last = visitors.play("canary", application.visits("canary", 0), 0, 1800)
    assert last.period >= 8
    assert alarms("canary", application, every=1800) <= 1
    assert alarms("canary", application, every=1800, renewed=False) >= 2


@pytest.mark.parametrize("mode", ["shadow", "mirrored", "canary"])
def test_later_turns_just_beyond_the_tolerance_seldom_pass_or_fire(mode):
    application = Application(0, hours=1, per_minute=60, turns=2, later_gap=0.021, good=1)
    runs = (visitors.play(mode, application.visits(mode, seed), seed) for seed in range(RUNS))
    assert sum(any(look.verdict != "undecided" for look in run) for run in runs) <= 1


def test_users_who_ask_again_after_a_bad_reply_do_not_fire(monkeypatch):
    application = replace(BRISK, retries=True, hours=3)
    assert alarms("shadow", application) <= 1
    monkeypatch.setattr(matching, "start_times", lambda rows, *_: rows.index)
    assert alarms("shadow", application) >= 4


def test_a_busy_users_late_rows_are_taken_no_more_often_than_the_others():
    timely = [RowHeader(0, n, 0, 6000 + 3 * n, 6000, str(n), "u", ()) for n in range(19)]
    rows, rng = (
        [*timely, late := RowHeader(1, 0, 0, 10, 6000, "x", "u", ())],
        np.random.default_rng(0),
    )
    rows.append(RowHeader(2, 0, 0, 5997, 6000, "y", None, ()))
    firsts = [min(rows[:20], key=matching.start_times(rows, {late}, rng)) for _ in range(1000)]
    assert 25 < firsts.count(late) < 75


@pytest.mark.parametrize("mode", ["shadow", "canary"])
def test_slow_replies_that_come_late_do_not_fire(mode):
    application = replace(BRISK, slow=0.25, hours=4, per_minute=25)
    assert alarms(mode, application) <= 1
    assert alarms(mode, application, visitors.without_late) >= 7


@pytest.mark.parametrize("mode", ["shadow", "mirrored", "canary"])
def test_a_fall_of_ten_points_is_found(mode):
    assert alarms(mode, Application(gap=0.1, hours=2, per_minute=50, drift=True)) >= 9


def test_blocks_stay_open_longer_while_more_than_a_few_rows_are_slow():
    def grace(*delays):
        rows = [RowHeader(0, n, 0, 0, delay, str(n), None, ()) for n, delay in enumerate(delays)]
        return Clock(9000, visitors.SETTINGS).with_grace_for(rows).grace

    assert grace(5, 5, 400) == grace(5, 5000, 5000) == grace(*[5] * 2000, 400, 400, 400) == 0
    assert (grace(5, 200, 400), grace(1000, 1100)) == (180, 1080)


def test_a_busy_streams_first_blocks_do_not_fire_for_lack_of_their_slow_rows(monkeypatch):
    application = Application(slow=0.25, hours=0.2, per_minute=500)
    assert alarms("shadow", application) <= 1
    monkeypatch.setattr(delays, "YOUNG_ROWS", 0)
    assert alarms("shadow", application) <= 1
    monkeypatch.setattr(Clock, "with_grace_for", lambda self, _: self)
    assert alarms("shadow", application) >= 5


@pytest.mark.parametrize("mode", ["shadow", "canary"])
def test_a_new_stream_whose_long_replies_have_not_come_yet_does_not_fire(mode, monkeypatch):
    application = Application(gap=0, hours=0.5, per_minute=100, long=True, good=0.7)
    assert alarms(mode, application, every=60) <= 1
    monkeypatch.setattr(delays, "YOUNG_ROWS", 0)
    assert alarms(mode, application, every=60) >= 8


def test_late_rows_with_no_block_to_join_weigh_as_much_as_their_own_blocks_did():
    clock = Clock(9000, visitors.SETTINGS, closed=5000, share=0.1)
    late = [RowHeader(0, n, 0, 4000, 5000, str(n), None, ()) for n in range(100)]
    rng = np.random.default_rng(0)
    assert into_blocks(late, clock, True, rng).waiting == late
    assert 80 < len(into_blocks(late, clock, False, rng).thinned) < 98


def test_an_old_log_of_both_sides_is_not_mixed_into_the_present():
    clock = Clock(9000, visitors.SETTINGS, closed=5000)
    old = [RowHeader(0, n, n % 2, 4000, 5000, str(n), None, ()) for n in range(200)]
    new = [RowHeader(1, n, n % 2, 8000, 8000, str(n), None, ()) for n in range(9)]
    rng = np.random.default_rng(0)
    assert list(into_blocks(new + old, clock, True, rng).by_number.values()) == [new, old]
    assert len(into_blocks(new + old[:40], clock, True, rng).by_number) == 1


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_a_sparse_canary_whose_questions_drift_by_the_hour_is_quiet_and_finds_a_shift(share):
    application = Application(hours=400, per_minute=0.2, drift=True, share=share)
    assert alarms("canary", application, every=3600) <= 1
    assert alarms("canary", replace(application, gap=0.3, hours=200), every=3600) >= RUNS - 2
