"""These tests cover the `recorded` and `past` references, budgets, and cached replies."""

import itertools
import time

import pytest

from monitor.domain.messages import outcome_from_json
from monitor.policy.loaded import load_policy
from monitor.store import outbox, schema, views
from tests.support import REJECTED, Answer, asked, completion, planner_of, play, write_policy

pytestmark = pytest.mark.both_stores


def numbered(prefix="old"):
    numbers = itertools.count()
    return lambda body: f"{prefix} {next(numbers):05} {asked(body)}"


def stored(database, epoch=1):
    with database.read() as connection:
        return [row.pair for row in views.latest_pairs(connection, "bot", epoch, 10_000)]


def firing(database):
    with database.read() as connection:
        return sorted(alert.kind for alert in outbox.firing(connection))


@pytest.fixture
def recorded(cli, database, server, tmp_path):
    vendor = server(numbered())
    path = write_policy(tmp_path, {"api": "recorded"}, vendor.endpoint(retries=0))

    def record(count):
        return cli("record", path, "--pairs", count, "--state", database.location, "--json")

    assert record(70).json["remaining"] == 70
    return vendor, load_policy(path), record


def test_each_recorded_reply_is_used_once_across_epochs(cli, database, recorded):
    _, loaded, record = recorded
    with database.read() as connection:
        rows = connection.execute(schema.bank.select().order_by(schema.bank.c.id))
        order = [outcome_from_json(row.reply) for row in rows]
    play(database, loaded, 2)
    cli("ack", "bot", "--restart", "--state", database.location)
    assert play(database, loaded, 2).banked == 6 and firing(database) == ["baseline_low"]
    status = play(database, loaded, 2)
    assert (status.state, status.idle) == ("no_data", "baseline_empty")
    pairs = stored(database) + stored(database, 2)
    assert len({pair.reference.text for pair in pairs}) == len(pairs) == 70
    assert all(pair.reference.text.endswith(pair.prompt.text) for pair in pairs)
    assert [pair.reference for pair in pairs] == order
    record(100)
    assert play(database, loaded).state == "watching" and firing(database) == []


def test_a_tie_with_a_recorded_rejection_is_counted(cli, database, server, tmp_path):
    vendor = server(lambda body: REJECTED if "capital" in asked(body) else "ok")
    path = write_policy(tmp_path, {"api": "recorded"}, vendor)
    cli("record", path, "--pairs", 64, "--state", database.location)
    totals = play(database, load_policy(path), 4).totals
    assert totals["pairs_tied"] == totals["failures/candidate/lost/rejected"] > 0


def test_an_outage_uses_up_no_baseline(database, recorded):
    vendor, loaded, record = recorded
    vendor.respond = lambda _: Answer({}, 503)
    assert play(database, loaded, 2).banked == 70
    assert record(10).status == 4


def test_a_crash_cannot_bring_a_reference_back(database, recorded):
    _, loaded, _ = recorded
    play(database, loaded, 0)
    lost = planner_of(database, loaded).regular(time.time(), 16).claimed
    play(database, loaded, 4)
    assert not {entry.outcome for entry in lost} & {pair.reference for pair in stored(database)}


def test_the_past_as_reference(cli, database, server, tmp_path, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    vendor = server(numbered())
    behaviors = [{"scorer": "regex", "pattern": "^new", "epsilon": 0.05}]
    path = write_policy(tmp_path, {"api": "past", "lag": "8s"}, vendor, behaviors=behaviors)
    assert "holds only 128 pairs" in cli("check", path).out
    loaded = load_policy(path)

    def tick(rounds):
        for _ in range(rounds):
            clock[0] += 1
            status = play(database, loaded)
        return status

    status = tick(8)
    assert (status.idle, status.epoch.pairs, status.banked) == ("warming_up", 0, 128)
    assert tick(3).state == "watching"
    vendor.respond = numbered("new")
    status = tick(14)
    assert (status.state, status.idle, status.epoch.number) == ("shift", None, 1)
    assert "used up" in status.incidents[0].untestable
    # The shift stays, although the changed model is its own reference by now.
    assert tick(30).state == "shift"
    texts = [reply.text for pair in stored(database) for reply in pair.outcomes]
    assert len(set(texts)) == len(texts)
    cli("ack", "bot", "--restart", "--state", database.location)
    assert tick(11).state == "watching"


def test_a_daily_budget_of_calls_outlasts_a_crash(database, server, tmp_path, monkeypatch):
    fake = server()
    loaded = load_policy(write_policy(tmp_path, fake, fake, budget={"calls": 75}))
    play(database, loaded)
    # This round dies after its plan, and may have made its calls.
    planner_of(database, loaded).regular(time.time(), 16)
    status = play(database, loaded, 3)
    assert (len(fake.requests), status.spend.calls) == (42, 74)
    assert (status.idle, status.state) == ("budget_spent", "watching")
    status = play(database, loaded)
    assert (status.state, status.firing) == ("no_data", {"budget_spent"})
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    status = play(database, loaded)
    assert (status.spend.calls, status.state, status.firing) == (32, "watching", set())


def test_a_daily_budget_of_tokens(database, server, tmp_path):
    keys = {"budget": {"tokens": 1000}, "generation": {"max_tokens": 8}}
    status = play(database, load_policy(write_policy(tmp_path, server(), server(), **keys)), 6)
    assert 950 < status.spend.tokens <= 1000 and status.idle == "budget_spent"


def test_replies_from_a_cache_are_counted_and_not_bet_on(database, server, tmp_path):
    cache = server(lambda body: {**completion("ok"), "id": asked(body)})
    loaded = load_policy(write_policy(tmp_path, server(), cache, prompts=["a", "b"]))
    play(database, loaded)
    status = play(database, loaded)  # A new runner stands for a restart.
    assert status.epoch.pairs == 2 and status.totals["failures/candidate/dropped/cached"] == 30


def test_a_server_with_one_id_for_everything_is_no_cache(database, server, tmp_path):
    fake = server(lambda _: {**completion("ok"), "id": "same"})
    assert play(database, load_policy(write_policy(tmp_path, fake, fake)), 3).epoch.pairs == 48


def test_latency_counts_rounds_and_tags_narrow_a_behavior(database, server, tmp_path):
    behaviors = [{"scorer": "latency", "epsilon": 0.2}, {"scorer": "length", "tags": "science"}]
    loaded = load_policy(write_policy(tmp_path, server(), server(), behaviors=behaviors))
    latency, length = play(database, loaded, 3).epoch.behaviors
    science = [pair for pair in stored(database) if "science" in pair.prompt.tags]
    assert (latency.evidence.pairs, length.evidence.pairs) == (3, len(science))
