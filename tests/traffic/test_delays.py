"""These tests run real rounds on a new stream whose slow replies have not come yet."""

import random

import pytest

from monitor.domain import attention
from tests.support import alerts_of
from tests.support.scripted import MIDNIGHT
from tests.support.traffic import both, row, rows

SETTLE = 120
SHORT, LONG = "Yes.", "It depends. " * 40
KEYS = {"traffic": {"settle": SETTLE}, "schedule": {"every": "1m", "pairs": 100}}


def reply(prompt, rng):
    return LONG if rng.random() < 0.3 else SHORT


def stream(start, minutes, per_minute, delay=2):
    """Three replies in ten are long, and take four times `settle`."""
    rng = random.Random(0)
    times = (start + n * 60 / per_minute for n in range(minutes * per_minute))
    said = ((at, reply(None, rng)) for at in times)
    return [
        (at + (4 * SETTLE if text == LONG else delay), row(at=at, reply=text)) for at, text in said
    ]


@pytest.mark.parametrize("trial", [{}, {"at": MIDNIGHT - 5}, {"at": MIDNIGHT - 9999}, None])
def test_a_new_shadow_of_the_same_model_is_quiet_even_after_a_trial_row(fed, trial):
    feed = fed("shadow", script=reply, **KEYS)
    if trial is not None:
        feed.post([row(**trial)])
        assert feed.rounds(25).epoch.pairs == 1
    *_, status = feed.live(stream(feed.now, 22, 80))
    assert status.epoch.pairs > 700 and "shift" not in {a.kind for a in alerts_of(feed.database)}


def test_a_young_stream_says_so_ends_the_silence_and_loses_no_row(fed):
    feed = fed("canary")
    assert feed.rounds(4).firing == {"no_data"}
    feed.post(both(150, at=feed.now))
    status = feed.rounds(10)
    assert (status.idle, status.epoch.pairs, status.firing) == ("warming_up", 0, set())
    assert "to learn how long slow replies take" in attention.flags(status)[0].why
    assert feed.rounds(1).epoch.pairs == 150
    feed.post(both(5, at=feed.now - 1))
    assert feed.rounds().epoch.pairs == 155


def test_a_young_stream_that_stops_is_no_data(fed):
    feed = fed("canary")
    feed.post(both(3, at=feed.now - 1))
    assert feed.rounds(15).firing == {"no_data"}


def test_a_candidate_that_starts_later_is_young_then(fed):
    feed = fed("canary")
    feed.post(rows(150, at=feed.now - 1))
    feed.rounds(12)
    feed.post(both(5, at=feed.now - 1))
    assert [feed.rounds(count).epoch.pairs for count in (9, 2)] == [0, 5]


def test_a_young_stream_that_would_fill_the_queue_is_thinned_with_its_slow_rows(fed):
    feed = fed("shadow", script=reply, retention={"pairs": 1000}, **KEYS)
    for status in feed.live(stream(feed.now, 21, 100)):
        assert status.traffic.total("queued") < 800
    lengths = [pair.reference.text == LONG for pair in feed.pairs()]
    assert not alerts_of(feed.database) and 0.22 < sum(lengths) / len(lengths) < 0.38
