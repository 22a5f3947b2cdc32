"""These tests check that each row is used once, even if it is sent again."""

import random
import time

import pytest

from monitor.domain import traffic_problems
from monitor.policy.loaded import load_policy
from monitor.store import epochs
from monitor.traffic import turns
from tests.support import DaemonThread, wait_for
from tests.support.traffic import THUMBS, Feed, both, row, rows, traffic_policy, twins
from tests.traffic.test_modes import MODES, ids, some

pytestmark = pytest.mark.both_stores

DAY = 86_400


def export(mode, at, **fields):
    """Return a day's rows for 20 pairs, whose ids begin at 0."""
    sides = ("reference",) if mode == "shadow" else ("reference", "candidate")
    return [
        row(side, id=n, **({"at": at + n + index} if at else {}), **fields)
        for index, side in enumerate(sides)
        for n in range(20)
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rounds_between", [0, 2])
def test_two_days_with_the_same_ids_are_both_used_and_each_once(fed, mode, rounds_between):
    feed = fed(mode, schedule={"every": "1m", "pairs": 100})
    days = [export(mode, feed.now - n * DAY, prompt=f"day {n}") for n in (2, 1)]
    for day in days:
        assert feed.post(day) == (len(day), 0)
        if rounds_between:
            feed.rounds(rounds_between)
    assert feed.rounds().epoch.pairs == 40
    amended = [
        posted | {"reply": "other", "scores": {"thumbs": 0}, "prompt": "?"} for posted in days[0]
    ]
    assert feed.post(amended + days[1]) == (0, 2 * len(amended))


@pytest.mark.parametrize("private", [False, True])
def test_without_a_time_a_row_is_new_only_if_its_request_is(fed, private):
    feed = fed("canary", privacy={"text_in_store": not private})
    assert feed.post([row(id=1, prompt="Monday's")]) == (1, 0)
    feed.now += 1
    assert feed.post([row(id=1, prompt="Monday's", reply="another", thumbs=0)]) == (0, 1)
    assert feed.post([row(id=1, prompt="Tuesday's")]) == (1, 0)


def test_one_time_is_the_same_however_it_is_written(fed):
    feed = fed("canary", retention={"age": "100d"})
    seconds = 1_700_000_000.25
    times = seconds, "2023-11-14T22:13:20.250Z", "2023-11-14T23:13:20.25+01:00", 1000 * seconds
    assert feed.post([row(id=1, at=at) for at in times]) == (1, 3)


@pytest.mark.parametrize("dated", [True, False])
def test_twins_whose_id_comes_again_are_of_one_request(fed, dated):
    feed = fed("mirrored")
    monday, tuesday = (
        export("mirrored", dated and feed.now - n * DAY, prompt=f"day {n}", reply=f"day {n}")
        for n in (2, 1)
    )
    feed.post(tuesday[:20] + monday[21:] + monday[:20] + tuesday[20:])
    feed.rounds()
    whole = [pair for pair in feed.pairs() if pair.complete]
    assert len(whole) == 39 and all(pair.reference.text == pair.candidate.text for pair in whole)


def test_a_missing_twin_is_lost_although_its_id_was_used_the_day_before(fed):
    feed = fed("mirrored")
    feed.post(export("mirrored", feed.now - 2 * DAY))
    feed.rounds()
    feed.post(export("mirrored", feed.now - DAY)[:-1])
    assert feed.rounds().epoch.pairs == 40
    assert sum(not pair.complete for pair in feed.pairs()) == 1


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_an_old_log_whose_sides_came_one_after_the_other_is_used_when_it_comes_whole(fed, mode):
    feed = fed(mode)
    feed.post(some(mode, 5))
    feed.rounds()
    log = [
        posted | {"unit": f"{posted['side']} {posted['id']}"}
        for posted in export(mode, feed.now - DAY)
    ]
    for side, absent in ((log[:20], "candidate"), (log[20:], "reference")):
        feed.post(side)
        assert f"none of the {absent}; send it again" in feed.rounds().last_error
    assert feed.count("used", "left_over") == (10, 40)
    assert feed.post(log) == (40, 0)
    assert feed.rounds().epoch.pairs == feed.behavior.whole.pairs == 25
    assert feed.post(log) == (0, 40)


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
@pytest.mark.parametrize("fault", ["score", "tag", "pause", "restart"])
def test_rows_that_no_test_has_used_can_be_sent_again_and_are_still_first_turns(fed, mode, fault):
    feed = fed(mode, [THUMBS | {"tags": ["billing"]}])
    right = some(mode, 20, at=feed.now - DAY, tags=["billing"])
    right = [posted | {"unit": posted["id"]} for posted in right]
    wrong = {"score": {"scores": {"thumb": 1}}, "tag": {"tags": ["Billing"]}}.get(fault, {})
    with feed.database.write("bot") as connection:
        epochs.pause(connection, "bot", 100 * (fault == "pause"), feed.now)
    feed.post([posted | wrong for posted in right])
    if fault == "restart":
        feed.accept()
    assert feed.rounds().epoch.pairs == 0
    assert feed.post(right) == (40, 0)
    assert feed.rounds().epoch.pairs == feed.behavior.whole.pairs == 20
    assert feed.count("received", "used", "left_over") == (80, 40, 40)


def test_sending_everything_again_and_again_uses_no_row_and_no_user_twice(fed, monkeypatch):
    monkeypatch.setattr(turns, "uniform_hash", lambda _: 1.0)  # Every second turn is drawn.
    feed, rng = fed("canary", schedule={"every": "10m", "pairs": 8}), random.Random(0)
    began = feed.now - DAY
    log = [
        row(side, id=f"{user} {turn}", unit=user, at=began + 60 * turn)
        for user, side in enumerate(["reference"] * 30 + ["candidate"] * 10)
        for turn in range(3)
    ]
    for _ in range(3):
        feed.post(rng.sample(log, len(log)))
        feed.rounds(4)
    used = ids(feed.pairs())
    assert len(used) == len(set(used)) == 40
    for pair in feed.pairs():
        turn = "0" if pair.counts_for("thumbs") else "1"
        assert [prompt.id[-1] for prompt in pair.prompts] == [turn, turn]


def test_a_surplus_that_is_sent_again_is_not_set_against_later_rows(fed):
    feed = fed("canary", traffic={"settle": "6s"})
    surplus = rows(15, at=feed.now - 1) + rows(15)
    feed.post(surplus + both(5))
    feed.rounds(3)
    before = len(feed.pairs())
    feed.post(surplus + rows(20) + rows(60, "candidate"))
    feed.rounds(3)
    later = {name for _, name in ids(feed.pairs()[before:])}
    assert len(later) == 40 and later.isdisjoint(posted["id"] for posted in surplus)


@pytest.mark.parametrize(("share", "least"), [(0.5, 0.8), (0.1, 0.95)])
def test_a_sparse_log_gets_blocks_that_fit_it(fed, share, least):
    feed, rng = fed("canary"), random.Random(0)
    sides = ["candidate" if rng.random() < share else "reference" for _ in range(400)]
    feed.post([row(side, at=feed.now - 10 * DAY + 600 * n, id=n) for n, side in enumerate(sides)])
    assert feed.rounds().epoch.pairs >= least * min(map(sides.count, set(sides)))
    assert max(abs(int(x.id) - int(y.id)) for x, y in (p.prompts for p in feed.pairs())) < 16


def test_a_sparse_stream_is_paired_across_rounds(fed):
    feed = fed("canary", schedule={"every": "5m"})
    for side in ["reference", "candidate"] * 4:
        feed.post([row(side)])
        feed.rounds(3)
    assert feed.count("used", "left_over") == (8, 0)


def test_a_morning_of_one_side_is_not_set_against_an_afternoon_of_the_other(fed):
    feed = fed("canary")
    began = feed.now - DAY
    feed.post(
        [
            row(side, at=began + 120 * n)
            for n, side in enumerate(["reference"] * 200 + ["candidate"] * 200)
        ]
    )
    assert feed.rounds().epoch.pairs <= 8


def test_a_side_that_never_comes_is_named_while_the_other_waits(fed):
    feed = fed("canary")
    for _ in range(12):
        feed.post(rows(1))
        status = feed.rounds(1)
    assert status.firing == {"no_data"} and "no row of the candidate" in status.last_error
    assert feed.count("queued") <= 10


def test_a_late_twin_of_a_row_that_was_not_drawn_is_no_loss(fed):
    feed = fed("mirrored", schedule={"every": "10m", "pairs": 5})
    posted = twins(30)
    feed.post(posted[:45])
    feed.rounds()
    feed.post(posted[45:])
    assert feed.rounds().epoch.pairs <= 5


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_all_of_a_large_old_log_is_tested_in_order_without_waiting_for_the_schedule(
    database, tmp_path, mode
):
    keys = {"schedule": {"every": "1h", "pairs": 50}, "traffic": {"settle": 0}}
    path, began = traffic_policy(tmp_path, mode, **keys), time.time() - 2 * DAY
    log = [posted for n in range(60) for posted in some(mode, 7, at=began + 60 * n)]
    feed = Feed(database, load_policy(path), now=time.time())
    feed.post(log)
    with DaemonThread(database, path) as daemon:
        wait_for(lambda: not daemon.policy()["traffic"]["queued"])
    times = [pair.at for pair in feed.pairs()]
    assert len(times) == 420 and times == sorted(times)


def test_the_page_does_not_ask_for_a_side_that_has_come(fed):
    feed = fed("canary")
    log = rows(30, at=feed.now - DAY) + rows(5, "candidate", at=feed.now - DAY)
    for _ in range(2):
        feed.post(log)
        status = feed.rounds()
    assert status.last_error == traffic_problems.ONLY_UNUSED and feed.count("late") == 0
