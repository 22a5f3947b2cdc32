"""These tests run real rounds, with default settings, on users who have several turns or return.

`verdicts` lists each change of what /verdict says.
"""

from itertools import groupby

import pytest

from monitor.domain import traffic_problems
from monitor.domain.groups import LATER
from monitor.store import queue
from monitor.store.schema import traffic_queues, traffic_units
from tests.support import alerts_of
from tests.support.scripted import MIDNIGHT
from tests.support.users import (
    DAY,
    DEFAULTS,
    HOUR,
    MINUTE,
    REFUSALS,
    regulars,
    request,
    shadowed,
    talks,
)

MODES = ("shadow", "mirrored", "canary")
LOOSE = REFUSALS | {"epsilon": 0.1}
"""About 100 pairs show this behavior to be within tolerance."""


@pytest.fixture
def watched(fed):
    return lambda mode, *behaviors, **keys: fed(mode, list(behaviors), shadowed, **DEFAULTS | keys)


def verdicts(feed, posted, **keys):
    found = []
    for status in feed.live(posted, **keys):
        found.append(status.verdict())
        if found[-1] == "shift":
            break
    return [verdict for verdict, _ in groupby(found)]


def visit(feed, users, broken=0.0, rounds=1):
    """All users come within a minute, each with that many requests, as in a daily log."""
    for turn in range(rounds):
        rows = (
            request("canary", n, feed.now - HOUR + 60 * turn + n / users, n // 2 % 20 < 20 * broken)
            for n in range(users)
        )
        feed.post([fields for both in rows for _, fields in both])
    return feed.rounds()


@pytest.mark.parametrize("gap", [2, 25 * MINUTE])
@pytest.mark.parametrize("mode", MODES)
def test_a_candidate_that_refuses_every_later_turn_never_passes_and_then_fires(watched, mode, gap):
    feed = watched(mode, LOOSE)
    assert verdicts(feed, talks(mode, 60, 16, 2, gap, broken=bool)) == ["undecided", "shift"]
    (alert,) = alerts_of(feed.database)
    assert "in later turns" in alert.summary and not feed.behavior.whole.shifted


def test_first_turns_that_are_cleared_are_no_pass_before_a_later_one_could_have_come(watched):
    feed = watched("mirrored", LOOSE)
    assert verdicts(feed, talks("mirrored", 25, 10, 2, HOUR)) == ["undecided"]
    assert feed.behavior.note == "within tolerance on first turns"
    assert feed.status.epoch.not_cleared(groups=False) == [f"refusal/{LATER}"]


def test_a_trial_with_two_users_does_not_count_as_having_waited_for_later_turns(watched):
    feed = watched("mirrored", LOOSE)
    trial = [both for n in (-1, -2) for both in request("mirrored", n, MIDNIGHT + n * HOUR, False)]
    feed.post([fields for _, fields in trial])
    assert verdicts(feed, talks("mirrored", 25, 10, 1, 0)) == ["undecided"]


@pytest.mark.parametrize("turns", [1, 3, lambda user: 1 + (user == 7) * 99], ids=["1", "3", "few"])
@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_a_healthy_candidate_passes_whether_or_not_users_come_back(watched, mode, turns):
    feed = watched(mode, LOOSE)
    assert verdicts(feed, talks(mode, 65, 10, turns, 3 * MINUTE)) == ["undecided", "pass"]


def test_a_log_of_single_turns_passes_in_the_round_that_takes_it(watched):
    feed = watched("canary", LOOSE)
    feed.now += DAY
    feed.post([fields for _, fields in talks("canary", 65, 10, 1, 0)])
    assert feed.rounds().verdict() == "pass"


def test_rows_without_units_or_a_session_of_zero_wait_for_no_later_turn(watched):
    feed = watched("mirrored", LOOSE)
    assert verdicts(feed, talks("mirrored", 15, 10, 1, 0, unit=None))[-1] == "pass"
    feed = watched("mirrored", LOOSE, name="other", traffic={"settle": "2m", "session": 0})
    feed.now = MIDNIGHT
    assert verdicts(feed, talks("mirrored", 15, 10, 1, 0))[-1] == "pass"


def test_each_behavior_waits_only_for_the_later_turns_of_its_own_tags(watched):
    feed = watched("mirrored", LOOSE | {"tags": ["search"]}, LOOSE | {"name": "all"})
    posted = talks("mirrored", 45, 6, 1, 0, tags=["search"])
    posted += [
        both for n in range(80) for both in request("mirrored", -1 - n // 2, MIDNIGHT + n, 0)
    ]
    verdicts(feed, posted)
    assert feed.status.epoch.not_cleared() == [f"all/{LATER}"]


def test_a_shadow_with_a_dozen_users_passes_and_finds_a_break(watched):
    feed, posted = watched("shadow", LOOSE), regulars("shadow", 12, 900, 0, 0.2)
    posted += regulars("shadow", 12, 900, 0.2, 0.26, broken=1)
    assert verdicts(feed, posted, batch=100) == ["undecided", "pass", "shift"]


def test_short_periods_leave_no_backlog_when_rounds_are_rare(watched):
    feed = watched("mirrored", LOOSE, schedule={"every": "2h"})
    *_, status = feed.live(regulars("mirrored", 10, 500, 0, 0.25), batch=600)
    assert status.traffic.total("queued") < 50


@pytest.mark.parametrize("users", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_canary_with_only_returning_users_finds_a_break_on_day_ten(watched, users):
    feed = watched("canary", LOOSE)
    for day in range(1, 12):
        feed.now = MIDNIGHT + day * DAY
        status = visit(feed, users, broken=day >= 10)
        if status.verdict() == "shift":
            break
        assert not status.firing
    assert (day, status.verdict()) == (10, "shift")


def test_a_steady_flow_of_new_users_keeps_its_period_and_so_its_evidence(watched):
    feed = watched("canary", LOOSE, schedule={"every": "12h"}, traffic={"block": "1h"})
    *_, status = feed.live(talks("canary", 9 * 24 * 60, 0.05, 5, 60), batch=12 * HOUR)
    with feed.database.read() as connection:
        assert queue.read(connection, "bot").stream.period.number == 0
    assert status.verdict() == "pass"


def test_after_an_ack_the_same_users_show_a_shift_that_got_worse(watched):
    feed = watched("canary", REFUSALS)
    assert visit(feed, 600, broken=0.2).verdict() == "shift"
    feed.acknowledge()
    assert not visit(feed, 600, broken=0.2).firing
    for _ in range(3):
        feed.now += DAY
        status = visit(feed, 600, broken=1, rounds=3)
    assert "shift" in status.firing


def test_after_an_ack_every_user_counts_at_once_for_another_behavior(watched):
    length = {"scorer": "length", "epsilon": 0.1}
    feed = watched("canary", REFUSALS | {"name": "thumbs", "scorer": "provided"}, length)

    def come(**fields):
        for _, posted in (request("canary", n, feed.now - HOUR, False)[0] for n in range(200)):
            yield posted | fields if posted["side"] == "candidate" else posted

    feed.post(list(come(scores={"thumbs": 2})))
    feed.rounds()
    feed.acknowledge()
    feed.post(list(come(scores={"thumbs": 2}, reply="long " * 99)))
    assert [incident.behavior for incident in feed.rounds().incidents] == ["length", "thumbs"]
    assert feed.behavior.whole.pairs == 200


def test_a_canary_whose_candidate_goes_silent_has_no_data_although_users_come_back(watched):
    feed = watched("canary", LOOSE)
    posted = talks("canary", 70, 16, 3, MINUTE)
    posted = [(at, row) for at, row in posted if at < MIDNIGHT + 1800 or row["side"] != "candidate"]
    *_, status = feed.live(posted)
    assert "no_data" in status.firing and "no row of the candidate" in status.last_error


@pytest.mark.parametrize("mode", ["shadow", "mirrored"])
def test_one_user_who_is_all_of_the_traffic_is_no_data_and_no_shift(watched, mode):
    feed = watched(mode, REFUSALS)
    posted = [both for n in range(360) for both in request(mode, 1, MIDNIGHT + 20 * n, True)]
    *_, status = feed.live(posted, batch=100)
    assert status.epoch.pairs <= 2 and status.last_error == traffic_problems.NO_UNITS


def test_a_canary_of_storage_format_0005_gets_its_spent_users_back(watched):
    feed = watched("canary", LOOSE)
    visit(feed, 400)
    with feed.database.write("bot") as connection:
        connection.execute(traffic_units.update(), {"rows": None})
        connection.execute(traffic_queues.update(), {"stream": None})
    assert visit(feed, 400, broken=1).epoch.pairs == 200
    assert visit(feed, 400, broken=1).verdict() == "shift"
