"""These tests check that alerts, pages, reports and diagnoses take the same pairs as evidence."""

import itertools
import re

import pytest

from monitor.incident.diagnoses import slice_incident
from monitor.incident.report import stored_report
from monitor.policy.loaded import load_policy
from monitor.store import epochs, evidence, views
from tests.support import DaemonThread, alerts_of, asked, play, write_policy

pytestmark = pytest.mark.both_stores

TAGS = pytest.mark.parametrize("tags", [[], ["geography"]], ids=["all prompts", "one tag"])


@pytest.fixture
def fired(database, server, tmp_path, tags):
    """The candidate changes in mid-round, and the last round is the alert's."""
    numbers = itertools.count(1)
    candidate = server(lambda body: "ok" if next(numbers) < 170 else asked(body))
    behaviors = [{"scorer": "length", "epsilon": 0.05, "tags": tags}]
    keys = {"behaviors": behaviors, "schedule": {"every": "1h", "pairs": 48}}
    loaded = load_policy(write_policy(tmp_path, server(), candidate, **keys))
    assert play(database, loaded, 30, lambda status: status.epoch.shifted).epoch.shifted
    return candidate, loaded


def figures(found):
    return [found[key] for key in ("pairs_compared", "mean_reference", "mean_candidate")]


def reported(database):
    with database.read() as connection:
        return figures(stored_report(connection, "bot").to_json()["behaviors"][0])


@TAGS
@pytest.mark.slow
def test_all_agree_at_the_alert_and_a_rollback_neither_adds_nor_takes_away(database, fired):
    candidate, loaded = fired
    (alert,) = alerts_of(database)
    told = figures(alert.evidence)
    assert told[0] == alert.evidence["pairs"] - alert.evidence["onset"] > 0
    assert reported(database) == told

    play(database, loaded)
    assert reported(database)[0] > told[0]
    told = reported(database)
    candidate.respond = lambda _: "ok"
    assert play(database, loaded, 40, lambda status: status.epoch.number > 1).epoch.number == 2
    assert reported(database) == told
    with database.write() as connection:
        epoch = views.epoch(connection, "bot", 1)
        epochs.pause(connection, "bot", 3600, epoch.ended_at)
    assert slice_incident(database, "bot", epoch, None, lambda pairs, _: len(pairs)) == told[0]
    with DaemonThread(database, loaded.document.path) as daemon:
        plot = daemon.client.get("/policies/bot/plots/length.svg?epoch=1").text
    assert re.search(r"over (\d+) pairs", plot)[1] == str(told[0])


@TAGS
def test_the_pairs_before_the_onset_end_where_the_evidence_begins(database, fired):
    with database.read() as connection:
        epoch = views.epoch(connection, "bot", 1)
        before, since = evidence.pairs(connection, "bot", epoch, epoch.behaviors[0])
        seen = [row for row in views.all_pairs(connection, "bot", 1) if row.pair.scores]
    assert before + since == seen and len(before) == epoch.behaviors[0].evidence.onset


@pytest.mark.parametrize(
    ("onset", "alert", "end", "wanted"),
    [
        (None, None, 30, range(30)),
        (None, None, 9000, range(7000, 9000)),
        (None, 40, 90, range(90)),  # The paper's method has no onset.
        (100, 140, 900, range(100, 900)),
        (100, 140, 9000, range(100, 2100)),
        (100, 5000, 9000, range(100, 5000)),
        (100, 140, 120, range(100, 140)),
    ],
)
def test_the_rule(onset, alert, end, wanted):
    assert evidence.span(onset, alert, end) == wanted
