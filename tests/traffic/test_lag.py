"""With a `lag`, one stream of traffic is compared with itself."""

import random
from collections import Counter

import pytest

from monitor.domain import sentences, traffic_problems
from monitor.domain.errors import InputError
from monitor.domain.mix import Mix
from monitor.policy.loaded import load_policy
from monitor.store import queue, retention
from monitor.store.schema import traffic_topics
from tests.support import streams
from tests.support.scripted import MIDNIGHT
from tests.support.streams import DAY, FINE, HOUR
from tests.support.traffic import THUMBS, TRAFFIC, traffic_policy
from tests.support.viewing import Viewer

LAG = 6 * HOUR


@pytest.fixture
def lagged(fed):
    """Return a function that makes a feed with a lag of six hours, and a round every hour."""

    def make(live=False, behaviors=None, script=None, lag="6h", **keys):
        keys = streams.policy_keys(live, lag, "1h", **keys)
        return fed("shadow" if live else "canary", behaviors, script, **keys)

    return make


def hours(start, end, rate=1.0, each=120, **fields):
    """Return (time, row)s without a side, evenly spread. `rate` of them have a thumb up."""
    rng, count = random.Random(f"{start} {end}"), int((end - start) * each)
    times = (MIDNIGHT + start * HOUR + number * HOUR / each for number in range(count))
    return [
        (at + 1, {"id": f"{at}", "at": at, "prompt": f"Q {at}", "reply": "then"} | thumbs | fields)
        for at in times
        if (thumbs := {"scores": {"thumbs": int(rng.random() < rate)}})
    ]


def play(feed, posted):
    *_, status = feed.live(posted, 1800.0)
    return status


def times_of(pair):
    return [float(prompt.id) for prompt in pair.prompts]


@pytest.mark.both_stores
def test_each_row_serves_once_and_its_reference_is_one_lag_older(lagged):
    feed = lagged()
    assert play(feed, hours(0, 5)).idle == "warming_up" and not feed.status.last_error
    status = play(feed, hours(5, 15))
    pairs = list(map(times_of, feed.pairs()))
    assert len(pairs) > 300 and feed.calls == 0 and not status.firing
    assert max(Counter(at for pair in pairs for at in pair).values()) == 1
    assert all(abs(now - then - LAG) < HOUR / 2 for then, now in pairs)


def test_a_unit_is_only_ever_on_one_side(lagged):
    posted = [(at, row | {"unit": f"u{n % 97}"}) for n, (at, row) in enumerate(hours(0, 14))]
    units, feed = {float(row["id"]): row["unit"] for _, row in posted}, lagged()
    play(feed, posted)
    old, new = (
        {units[at] for at in side} for side in zip(*map(times_of, feed.pairs()), strict=True)
    )
    assert len(old) > 20 and len(new) > 20 and not old & new


def test_a_live_candidate_answers_each_old_request_once(lagged):
    asked = []
    feed = lagged(True, script=lambda prompt, rng: asked.append(prompt.id) or "now and much longer")
    streams.send_log(feed, hours(-6, 0))
    (incident,) = play(feed, hours(0, 3)).incidents
    assert len(asked) == len(set(asked)) and max(map(float, asked)) < feed.now - LAG
    assert sentences.meaning(incident).startswith("The model changed since 6")
    assert incident.severity == "page"


def test_an_old_log_fills_the_lag_at_once_and_the_alert_is_a_ticket(lagged):
    feed = lagged(lag="7d")
    streams.send_log(feed, hours(-7 * 24, -7 * 24 + 8))
    (incident,) = play(feed, hours(0, 4, rate=0.3)).incidents
    assert "Your traffic or your model changed since this time last week" in sentences.summary(
        incident
    )
    assert incident.severity == "ticket"


@pytest.mark.slow
def test_the_sample_is_bounded_and_covers_the_whole_lag(lagged, database):
    feed = lagged(retention={"pairs": 1000})
    log = [row for _, row in hours(-6, 0, each=2000)]
    refusals = 0
    while log:
        try:
            feed.post(log[:500])
            log = log[500:]
        except queue.QueueFull:  # A sender tries again, until a round has made room.
            refusals += 1
            feed.rounds(1)
            feed.now -= HOUR - 20
    with database.read() as connection:
        kept = queue.headers_until(connection, "bot", feed.now + DAY)
    by_hour = Counter((row.at - MIDNIGHT) // HOUR for row in kept if row.kept)
    assert refusals > 10 and by_hour.total() <= 1500
    assert len(by_hour) == 6 and min(by_hour.values()) > 40


def test_an_incidents_rows_are_no_reference_and_its_alert_keeps_firing(lagged):
    feed = lagged()
    streams.send_log(feed, hours(-6, 0))
    status = play(feed, hours(0, 16, rate=0.3))
    assert max(then for then, _ in map(times_of, feed.pairs())) < MIDNIGHT + HOUR / 2
    assert [one.recovered_at for one in status.incidents] == [None] and status.firing
    assert traffic_problems.tainted(1, is_open=True) in status.last_error
    feed.accept()
    streams.send_log(feed, hours(0, 16, rate=0.3))
    status = play(feed, hours(18, 22, rate=0.3))
    assert status.epoch.pairs > 100 and not status.incidents


def test_a_rollback_within_the_lag_is_a_recovery(lagged):
    feed = lagged(behaviors=[THUMBS | {"epsilon": 0.1}], lag="1d")
    streams.send_log(feed, hours(-24, 0))
    assert play(feed, hours(0, 3, rate=0.3)).incidents
    assert not play(feed, hours(3, 14)).firing


@pytest.mark.slow
def test_a_shift_that_began_within_the_log_does_not_recover_against_itself(lagged):
    feed = lagged(behaviors=[THUMBS | {"epsilon": 0.1}], lag="1d")
    streams.send_log(feed, hours(-24, -20, 0.9, 300) + hours(-20, 0, 0.4, 300))
    (incident,) = play(feed, hours(0, 22, 0.4, 300)).incidents
    assert incident.state == "firing" and not incident.calm_since


@pytest.mark.slow
def test_a_log_that_runs_up_to_now_leaves_no_gap_and_no_error(fed):
    feed = fed("canary", None, None, **streams.policy_keys(lag="1h", every="1m"))
    streams.send_log(feed, hours(-1, 0, each=1200))
    errors = {status.last_error for status in feed.live(hours(0, 1.3, each=1200), 20.0)}
    assert errors == {None}
    assert {int((now - MIDNIGHT) // 300) for _, now in map(times_of, feed.pairs())} >= {*range(14)}


@pytest.mark.slow
def test_slow_replies_that_are_worse_raise_no_alert(fed):
    feed = fed(
        "canary", [THUMBS | {"direction": "any"}], None, **streams.policy_keys(lag="2h", every="5m")
    )
    posted = [
        (at + 400 * (not row["scores"]["thumbs"]), row) for at, row in hours(0, 8, 0.6, each=400)
    ]
    *_, status = feed.live(sorted(posted, key=lambda timed: timed[0]), 30.0)
    means = [sum(pair.scores["thumbs"][side] for pair in feed.pairs()) for side in (0, 1)]
    assert status.epoch.pairs > 800 and not status.incidents
    assert means[0] == pytest.approx(means[1], rel=0.1)


@pytest.mark.slow
def test_rows_that_are_discarded_make_no_later_row_late(lagged, database):
    feed = lagged(lag="1d", retention={"pairs": 1000})
    play(feed, hours(0, 14, each=1000))
    feed.accept()
    with database.write("bot") as connection:
        while retention.prune(connection, "bot", 0, 1000):
            pass
        assert 0 < queue.read(connection, "bot").forgotten <= feed.now


def test_large_rows_are_kept_evenly(lagged, database):
    feed, rng = lagged(retention={"pairs": 1000}, traffic={"block": "1m"}), random.Random(0)
    play(feed, [(at, row | {"prompt": rng.randbytes(30_000).hex()}) for at, row in hours(0, 7)])
    with database.read() as connection:
        assert 0 < queue.read(connection, "bot").size < 0.6 * 2000 * queue.BYTES_PER_ROW


@pytest.mark.parametrize("live", [False, True])
def test_groups_that_an_edit_adds_are_tested_on_the_rows_kept_before(lagged, live):
    streams.send_log(lagged(live, [FINE], lag="1d"), streams.stream(-1, 0, users=100))
    by_topic = FINE | {"by": "topic", "group_epsilon": 0.1}
    tagged = FINE | {"name": "login", "tags": ["login"]}
    feed = lagged(live, [by_topic, tagged], streams.model(), lag="1d")
    by_topic, tagged = play(feed, streams.stream(0, 0.6, users=100)).epoch.behaviors
    assert tagged.evidence.pairs and any(group.standing.pairs for group in by_topic.groups)


def test_topics_follow_the_privacy_settings_and_retention(lagged, database):
    def stored():
        with database.read() as connection:
            return [row.sealed for row in connection.execute(traffic_topics.select())]

    private, log = {"lag": "1d", "privacy": {"text_in_store": False}}, streams.stream(-1, 0)
    streams.send_log(lagged(**private), log[:100])
    assert stored() == []
    streams.send_log(feed := lagged(lag="1d"), log[100:200])
    assert stored() == [False]
    with database.write("bot") as connection:
        retention.prune(connection, "bot", feed.now + 1, 1000)
    assert stored() == []
    streams.send_log(feed, log[200:])
    assert feed.status.vitals.intake.topics
    feed = lagged(behaviors=[FINE | {"by": "topic", "group_epsilon": 0.1}], **private)
    assert stored() == [True] and not feed.status.vitals.intake.topics


def test_rows_that_were_kept_for_another_lag_are_not_used(lagged):
    streams.send_log(lagged(), hours(-6, 0))
    feed = lagged(lag="3h")
    play(feed, hours(0, 6))
    gaps = [now - then for then, now in map(times_of, feed.pairs())]
    assert gaps and all(abs(gap - 3 * HOUR) < HOUR / 2 for gap in gaps)


def test_a_later_score_reaches_a_row_on_either_side(lagged):
    feed = lagged(traffic={"settle": "45m"})
    posted = hours(0, 18)
    votes = [(at + 1, {"id": row["id"], "scores": {"thumbs": 0}}) for at, row in posted]
    play(feed, posted + votes)
    assert {tuple(pair.scores["thumbs"]) for pair in feed.pairs()} == {(0, 0)}


def first_mix(feed, **change):
    streams.send_log(feed, streams.stream(-7.3, -6, users=200, tagged=change.get("tagged", True)))
    statuses = feed.live(streams.stream(0, 1, users=200, **change), 1800.0)
    return next(status for status in statuses if status.incidents).incidents[0]


@pytest.mark.parametrize("by", ["tag", "topic"])
def test_the_mix_explains_a_change_in_what_users_ask(lagged, database, by):
    incident = first_mix(lagged(behaviors=[FINE], lag="7d"), more_coding=15, tagged=by == "tag")
    assert (incident.mix.by, incident.mix.changed) == (by, True) and incident.mix.explains >= 0.7
    assert not incident.lies_in
    with Viewer(database) as viewer:
        assert "The mix explains most" in viewer.words("/policies/bot/incidents/1")
        assert viewer.policy()["open_incidents"][0]["mix"]["by"] == by


def test_the_mix_does_not_explain_a_fall_within_a_topic(lagged):
    incident = first_mix(lagged(behaviors=[FINE], lag="7d"), falls={"shipping": 0.7})
    assert incident.mix.explains < 0.25 and incident.lies_in == ("shipping",)


def test_a_changed_mix_does_not_hide_a_fall_within_a_topic():
    kinds = {"coding": [200, 600, 100, 300, 400], "shipping": [800, 400, 680, 300, 980]}
    assert str(Mix.of({"tag": kinds})).endswith("Scores within shipping have shifted as well.")
    kinds["shipping"][3:] = 335, 1015
    assert Mix.of({"tag": kinds})[2:] == (1.0, "coding", 0.2, 0.6, None)


@pytest.mark.parametrize("private", [False, True])
def test_topics_are_learned_from_early_rows_and_then_frozen(lagged, database, private):
    behaviors = [FINE | {"by": "topic", "topics": 4, "group_epsilon": 0.1}]
    keys = {"lag": "1d", "privacy": {"text_in_store": not private}}
    feed = lagged(True, behaviors, streams.model({"login": 0.7}), **keys)
    streams.send_log(feed, streams.stream(-1, 0, users=100, tagged=False))
    topics = feed.status.vitals.intake.topics
    feed = lagged(True, behaviors, streams.model({"login": 0.7}), **keys)
    statuses = feed.live(streams.stream(0, 1, users=100, tagged=False), 1800.0)
    status = next(status for status in statuses if status.incidents)
    assert status.vitals.intake.topics == topics and len(topics) == (0 if private else 4)
    with Viewer(database) as viewer, Viewer(database, None, local=False) as stranger:
        assert ("login" in viewer.words("/policies/bot")) != private
        assert "login" not in stranger.words("/policies/bot") + viewer.metrics().decode()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"lag": "30d"}, "write `retention: {age: 32d}`"),
        ({"traffic": {"pair_by": "id"}}, "remove it, or the `lag`"),
        ({"candidate": TRAFFIC | {"lag": "1d"}}, "belongs to the reference"),
        ({"lag": 7}, "give it a unit"),
        ({"reference": TRAFFIC}, "give the reference a `lag`"),
    ],
)
def test_an_error_names_the_fix(tmp_path, keys, words):
    mode = "shadow" if "candidate" in keys else "canary"
    with pytest.raises(InputError) as refused:
        load_policy(traffic_policy(tmp_path, mode, **streams.policy_keys(**keys)))
    assert words in str(refused.value)
