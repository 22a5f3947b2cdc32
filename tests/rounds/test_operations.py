"""These tests cover health alerts, pausing, privacy, retention, export and backup."""

import csv
import itertools
import random
import time
from contextlib import closing

import pytest

from monitor.datasets.pairs import PairFile
from monitor.policy.loaded import load_policy
from monitor.store import outbox, retention, rounds, views
from monitor.store.database import Database
from monitor.store.schema import metadata
from tests.support import REJECTED, Answer, play, status_of, write_policy

pytestmark = pytest.mark.both_stores


@pytest.fixture
def setup(server, tmp_path):
    def make(respond=lambda _: "ok", **keys):
        candidate = server(respond)
        return candidate, load_policy(write_policy(tmp_path, server(), candidate, **keys))

    return make


def test_no_data_waits_then_alerts_then_resolves(database, setup):
    candidate, loaded = setup(lambda _: Answer({}, 401))
    assert not play(database, loaded, 2).firing
    assert play(database, loaded).firing == {"no_data"}
    candidate.respond = lambda _: "ok"
    assert not play(database, loaded).firing


def test_a_high_drop_rate_is_an_alert_of_its_own(database, setup):
    calls = itertools.count()
    _, loaded = setup(lambda _: REJECTED if next(calls) % 2 else "ok")
    status = play(database, loaded, 5)
    assert (status.state, status.firing) == ("watching", {"drop_rate"})


def test_a_pause_asks_nothing_and_silences_no_data(cli, database, setup):
    candidate, loaded = setup(lambda _: Answer({}, 401))
    play(database, loaded, 3)
    assert cli("pause", "bot", "--for", "1h", "--state", database.location).status == 0
    status = play(database, loaded, 2)
    assert (status.idle, status.firing, len(candidate.requests)) == ("paused", set(), 16 + 2)
    cli("pause", "bot", "--for", "0", "--state", database.location)
    assert play(database, loaded).idle is None and len(candidate.requests) == 16 + 3


def test_severity_chooses_routes_and_begins_no_epoch(database, setup, tmp_path):
    routes = [
        {"type": "webhook", "url": "http://127.0.0.1:1", "severities": [s], "name": s}
        for s in ("page", "ticket")
    ]
    candidate, loaded = setup(alerts=routes)
    play(database, loaded)
    path = tmp_path / "bot.yaml"
    path.write_text(path.read_text().replace("epsilon:", "severity: ticket\n  epsilon:"))
    candidate.respond = lambda _: "changed"
    assert play(database, load_policy(path), 4).epoch.number == 1
    with database.read() as connection:
        assert [delivery.route for delivery in outbox.next_deliveries(connection)] == ["ticket"]


@pytest.mark.parametrize("key", ["text_in_alerts", "text_in_store"])
def test_private_text_stays_out(database, setup, key):
    calls = itertools.count(1)
    echo = Answer({"error": "about the private reply"}, 400)
    _, loaded = setup(lambda _: "private" if next(calls) % 16 else echo, privacy={key: False})
    assert play(database, loaded, 4).state == "shift"
    with database.read() as connection:
        stored = {name: connection.execute(t.select()).all() for name, t in metadata.tables.items()}
    tables = {name for name, rows in stored.items() if "private" in repr(list(map(tuple, rows)))}
    assert tables == ({"pairs"} if key == "text_in_alerts" else set())


def test_retention_spares_the_test_and_the_evidence(database, setup, monkeypatch):
    for module in ("rounds.stages.conclude", "store.evidence"):
        monkeypatch.setattr(f"monitor.{module}.CONTEXT_PAIRS", 10)
    monkeypatch.setattr("monitor.store.evidence.MAX_PAIRS", 50)
    monkeypatch.setattr(retention, "BATCH", 25)
    candidate, loaded = setup()
    play(database, loaded, 5)
    candidate.respond = lambda _: "changed"
    fired = play(database, loaded, 9, until=lambda status: status.state == "shift").epoch.pairs
    before = play(database, loaded, 5)

    def prune(*limits):
        with database.write() as connection:
            state = rounds.read_test_state(connection, "bot")
            while retention.prune(connection, "bot", *limits):
                pass
            assert rounds.read_test_state(connection, "bot") == state
            return [row.position for row in views.all_pairs(connection, "bot", 1)]

    evidence = list(range(71, 131))
    assert prune(0, 20) == [*evidence, *range(fired + 61, fired + 81)]
    assert prune(time.time() + 1, 1000) == evidence
    assert status_of(database) == before
    assert play(database, loaded).epoch.pairs == fired + 96


TEXTS = ["=1+1", " @SUM(A1)", "'quoted", "-5", "", 'a,"b"\n;=c', "猫 😀"]


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.jsonl"])
def test_export_replays_to_the_same_evidence(cli, database, setup, tmp_path, name):
    rng = random.Random(0)
    _, loaded = setup(lambda _: rng.choice([*TEXTS, REJECTED]), alpha=0.05)
    evidence = play(database, loaded, 4).epoch.behaviors[0].evidence
    texts, scores = tmp_path / name, tmp_path / f"scores-{name}"
    export = ["export", "bot", "--state", database.location, "--out"]
    assert cli(*export, texts).status == cli(*export, scores, "--behavior", "length").status == 0
    for flags in ([texts, "--scorer", "length"], [scores]):
        replayed = cli("replay", *flags, "--epsilon", 0.05, "--json").json
        assert (replayed["log_wealth"], replayed["pairs"]) == (evidence.log_wealth, evidence.pairs)
    prompts = [p.prompt for _, p in PairFile(texts).replies()]
    assert all(prompt in loaded.prompts for prompt in prompts)
    assert cli(*export, texts).status == 2  # An export never overwrites a file.
    if name.endswith("csv"):
        with texts.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell.strip() for row in csv.reader(file) for cell in row]
        assert "'=1+1" in cells and not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_a_backup_restores(cli, database, setup, tmp_path):
    _, loaded = setup(lambda _: "changed")
    saved = play(database, loaded, 3)
    assert cli("backup", tmp_path / "copy", "--state", database.location).status == 0
    original = play(database, loaded)
    with closing(Database(tmp_path / "copy", create=False)) as copy:
        assert status_of(copy) == saved
        assert play(copy, loaded).epoch == original.epoch
    assert cli("backup", tmp_path / "copy", "--state", database.location).status == 2
