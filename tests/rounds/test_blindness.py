"""A policy that is not being tested says so, says why, never passes, and stops paying."""

import asyncio
import itertools
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from monitor.daemon import service
from monitor.daemon.scheduler import admission, supervisor, watchdog
from monitor.domain import threads
from monitor.policy.loaded import load_policy
from monitor.rounds import executor
from monitor.rounds.stages import bet as bets
from monitor.rounds.stages import score as grading
from monitor.store import rounds, schema, sqlite
from monitor.store.database import Database
from tests.support import (
    BROKEN,
    Answer,
    DaemonThread,
    alerts_of,
    play,
    status_of,
    wait_for,
    write_policy,
)

LENGTH = {"scorer": "length", "epsilon": 0.4}
SCORER = """
import asyncio, math, sys, time
from monitor import Scorer
fault = None

def sleep():
    time.sleep(3600)

def spin():
    while True:
        pass

def cancel():
    raise asyncio.CancelledError

FAULTS = {"sleep": sleep, "spin": spin, "exit": sys.exit, "cancel": cancel,
          "raise": lambda: {}["key"], "nan": lambda: math.nan, "text": lambda: "high"}

class Own(Scorer):
    def load(self):
        if fault == "load":
            FAULTS["raise"]()

    def score_one(self, prompt, reply):
        if reply.text == "poison":
            sleep()
        return FAULTS[fault]() if fault in FAULTS else 1.0
"""


@pytest.fixture
def with_scorer(server, tmp_path):
    """Return a function that makes a server, a policy with a user's scorer, and that scorer's
    module."""

    def make(*others, tags=(), **keys):
        (tmp_path / "fickle.py").write_text(SCORER)
        fake, mine = server(), {**LENGTH, "name": "own", "scorer": "fickle:Own", "tags": list(tags)}
        path = write_policy(tmp_path, fake, fake, behaviors=[*others, mine], **keys)
        return fake, load_policy(path), sys.modules["fickle"]

    return make


@pytest.fixture
def impatient(monkeypatch):
    """Shorten the deadline of scoring alone, so that a busy machine loses no reply to it."""
    score = grading.score_pairs
    monkeypatch.setattr(
        grading, "score_pairs", lambda *given, **keys: score(*given[:-1], 0.3, **keys)
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sleep", "the scorer of own did not end within schedule.deadline"),
        ("spin", "the scorer of own did not end within schedule.deadline"),
        ("raise", "the scorer of own failed"),
        ("exit", "the scorer of own failed"),
        ("cancel", "the scorer of own failed"),
        ("text", "the scorer of own failed"),
        ("nan", "the scorer of own gave no score"),
        ("load", "loading the scorer of own failed with KeyError"),
    ],
)
def test_a_broken_scorer(database, with_scorer, request, monkeypatch, fault, cause):
    fake, loaded, module = with_scorer()
    assert play(database, loaded, 4).verdict() == "pass"
    module.fault, paid = fault, len(fake.requests)
    if fault in ("sleep", "spin"):
        request.getfixturevalue("impatient")
    status = play(database, loaded, 4)
    assert (status.state, status.verdict(), status.firing) == ("no_data", "undecided", {"no_data"})
    assert cause in alerts_of(database)[0].summary
    assert len(fake.requests) - paid == (0 if fault == "load" else 32 + 3 * 2)
    if fault == "spin":
        frames = sys._current_frames
        wait_for(
            lambda: all(frame.f_code is not module.spin.__code__ for frame in frames().values()), 20
        )
    monkeypatch.undo()
    module.fault = None
    status = play(database, loaded)
    assert (status.state, status.firing, status.epoch.number) == ("watching", set(), 1)


def test_a_trial_round_tries_the_scorer_that_failed(database, with_scorer):
    fake, loaded, module = with_scorer(LENGTH, tags=["science"], schedule={"every": 1, "pairs": 32})
    module.fault = "raise"
    assert play(database, loaded, 5).firing == {"no_data"} and len(fake.requests) == 64 + 4 * 2


def test_replies_that_hang_a_scorer_take_their_worst_case(database, with_scorer, request):
    fake, loaded, _ = with_scorer()
    seen = play(database, loaded, 2).epoch.pairs
    request.getfixturevalue("impatient")
    numbers = itertools.count(1)
    fake.respond = lambda _: "poison" if next(numbers) == 9 else "ok"
    (behavior,) = play(database, loaded).epoch.behaviors
    assert behavior.evidence.pairs == seen + 16 and behavior.losses > 0.5


def test_a_fault_that_spares_trial_rounds_shrinks_the_rounds(
    database, server, tmp_path, monkeypatch
):
    def bet(loaded, plan, *rest):
        return real(loaded, plan, *rest) if plan.trial else 1 / 0

    real, fake = bets._update, server()
    monkeypatch.setattr(bets, "_update", bet)
    status = play(database, load_policy(write_policy(tmp_path, fake, fake)), 5)
    assert status.firing == {"no_data"} and "ZeroDivisionError" in status.last_error
    assert len(fake.requests) == 2 * (16 + 16 + 4 + 1 + 1) + 2 * 4


@pytest.mark.parametrize(
    "stage",
    [
        "sources.prompted.draw_prompts",
        "sources.prompted.admit",
        "stages.score.score_pairs",
        "stages.bet._update",
    ],
)
def test_a_crash_in_any_stage(database, server, tmp_path, monkeypatch, stage):
    loaded = load_policy(write_policy(tmp_path, server(), server()))
    monkeypatch.setattr(f"monitor.rounds.{stage}", lambda *_, **__: [][0])
    assert play(database, loaded, 3).firing == {"no_data"}
    assert "failed with IndexError" in alerts_of(database)[0].summary


def test_betting_has_a_deadline(database, server, tmp_path, monkeypatch):
    within = bets.within
    monkeypatch.setattr(bets, "_update", lambda *_: time.sleep(3600))
    monkeypatch.setattr(bets, "within", lambda _, *rest: within(0.2, *rest))
    status = play(database, load_policy(write_policy(tmp_path, server(), server())))
    assert (status.state, status.last_error) == ("no_data", "betting did not end within 0.2 s")


def test_a_saved_state_that_cannot_be_read(database, server, tmp_path):
    fake = server()
    play(database, loaded := load_policy(write_policy(tmp_path, fake, fake)))
    with database.write() as connection:
        connection.execute(schema.test_states.update(), {"state": b"torn"})
    assert play(database, loaded, 4).firing == {"no_data"} and len(fake.requests) == 64 + 3 * 2


@pytest.mark.parametrize("dead", [0, 1])
@pytest.mark.parametrize("answer", [BROKEN, Answer({}, 401)])
def test_a_dead_side_is_tried_alone_until_it_answers(database, server, tmp_path, dead, answer):
    sides = [server(), server()]
    sides[dead].respond = lambda _: answer
    specs = (side.endpoint(retries=0) for side in sides)
    loaded = load_policy(write_policy(tmp_path, *specs, budget={"calls": 80}))
    assert play(database, loaded, 8).firing == {"no_data"}
    assert (len(sides[dead].requests), len(sides[1 - dead].requests)) == (16 + 7, 16)
    sides[dead].respond = lambda _: "ok"
    status = play(database, loaded)
    assert (status.state, status.epoch.pairs, status.firing) == ("watching", 16, set())


def test_a_side_that_comes_back_blocking_everything_is_a_shift(database, server, tmp_path):
    candidate = server(lambda _: Answer({}, 401))
    play(database, loaded := load_policy(write_policy(tmp_path, server(), candidate)), 2)
    candidate.respond = lambda _: Answer({"error": {"code": "content_filter"}}, 400)
    assert play(database, loaded, 3).state == "shift"


def test_running_out_of_budget_does_not_resolve_no_data(database, server, tmp_path):
    dead = server(lambda _: BROKEN).endpoint(retries=0)
    path = write_policy(tmp_path, server(), dead, budget={"calls": 36})
    status = play(database, load_policy(path), 9)
    assert (status.idle, status.firing) == ("budget_spent", {"no_data"})
    assert status.last_error.startswith("candidate: server_error")


@pytest.fixture
def watched(server, tmp_path, monkeypatch):
    """Return a model server, a receiver of alerts, and a policy that uses both."""
    monkeypatch.setattr(watchdog, "POLL_SECONDS", 0.05)
    fake, receiver = server(), server()
    keys = {"alerts": [{"type": "webhook", "url": receiver.url}], "health": {"no_data_rounds": 2}}
    return fake, receiver, write_policy(tmp_path, fake, fake, behaviors=[LENGTH], **keys)


@pytest.mark.parametrize(
    ("name", "value"),
    [("ALL_PROXY", "socks://me:hunter2@127.0.0.1:1"), ("https_proxy", "http://me:hunter2@[::1]:x")],
)
def test_an_unusable_proxy_variable(cli, database, watched, monkeypatch, name, value):
    _, receiver, path = watched
    monkeypatch.setenv(name, value)
    assert f"cannot use {name}" in cli("check", path).out
    with DaemonThread(database, path) as daemon:
        (alert,) = wait_for(lambda: receiver.bodies)
        shown = daemon.policy()
    assert alert["kind"] == "no_data" and "(reference: proxy)" in alert["summary"]
    assert name in shown["last_error"] and "hunter2" not in str(shown)


def test_a_crash_in_the_commit(database, watched, monkeypatch):
    _, receiver, path = watched
    insert = rounds._insert_pairs
    with DaemonThread(database, path) as daemon:
        wait_for(lambda: daemon.policy()["state"] == "watching")
        monkeypatch.setattr(
            rounds, "_insert_pairs", lambda c, r, n: 1 / 0 if r.bets.pairs else insert(c, r, n)
        )
        (alert,) = wait_for(lambda: receiver.bodies)
        assert "ZeroDivisionError" in alert["summary"] and daemon.policy()["state"] == "no_data"
        monkeypatch.undo()
        wait_for(lambda: receiver.bodies[-1]["status"] == "resolved")


def test_a_store_that_takes_no_writes(tmp_path, watched, monkeypatch):
    fake, receiver, path = watched
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "STORE_SECONDS", 0.1)
    with closing(Database(tmp_path / "s")) as database, DaemonThread(database, path) as daemon:
        wait_for(lambda: daemon.verdict() == "pass")
        with closing(sqlite3.connect(database.backend.name, 30, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            paid = len(fake.requests)
            (alert,) = wait_for(lambda: receiver.bodies)
            assert alert["kind"] == "no_data" and "the store cannot be used" in alert["summary"]
            assert (daemon.policy()["state"], daemon.verdict()) == ("no_data", "undecided")
            assert daemon.metric("alert_firing", kind="no_data") == 1
            assert len(fake.requests) - paid <= 32
        wait_for(lambda: receiver.bodies[-1]["status"] == "resolved")
    assert {body["id"] for body in receiver.bodies} == {alert["id"]}


def test_a_round_that_never_ends_and_a_daemon_that_is_gone(cli, database, with_scorer, monkeypatch):
    _, loaded, _ = with_scorer()
    monkeypatch.setattr(type(loaded.policy), "patience", lambda *_: 1.5)
    with DaemonThread(database, loaded.document.path) as daemon:
        wait_for(lambda: daemon.policy()["state"] == "watching")
        monkeypatch.setattr(executor, "load_scorers", lambda *_, **__: asyncio.sleep(3600))
        wait_for(lambda: status_of(database).overdue and "no_data" in status_of(database).firing)
        assert "no round has ended" in alerts_of(database)[0].summary
        monkeypatch.setattr("monitor.daemon.scheduler.runner.STOP_GRACE", 0)
    assert "is the daemon running?" in cli("status", "--state", database.location).out


def test_a_background_task_that_fails_is_seen_and_started_again(database, watched, monkeypatch):
    monkeypatch.setattr(service, "WATCH_SECONDS", 0.05)
    with DaemonThread(database, watched[2]) as daemon:
        assert daemon.metric("task_up", task="files") == 1
        with monkeypatch.context() as patch:
            patch.setattr(service, "snapshot", lambda _: 1 / 0)
            wait_for(lambda: daemon.client.get("/-/healthy").status_code == 503)
        assert "files" in daemon.client.get("/-/healthy").text
        assert daemon.metric("task_up", task="files") == 0 < daemon.metric("task_failures_total")
        write_policy(watched[2].parent, watched[0], watched[0], alpha=0.02)
        wait_for(lambda: daemon.policy()["epoch"] == 2)
        monkeypatch.setattr(supervisor, "PROBATION_SECONDS", 0)
        assert daemon.client.get("/-/healthy").status_code == 200


def test_rounds_are_admitted_in_order_and_not_while_work_waits(monkeypatch):
    async def run():
        limiter, begun, ends = admission.Admission(6), [], [asyncio.Event() for _ in range(9)]

        async def enter(number):
            async with limiter.slot():
                begun.append(number)
                await ends[number].wait()

        monkeypatch.setattr(threads, "backlog", lambda: 1)
        tasks = [asyncio.create_task(work) for work in (limiter.run(), *map(enter, range(9)))]
        await asyncio.sleep(0.2)
        assert begun == [0, 1, 2, 3]
        tasks[1 + 4].cancel()
        ends[2].set()
        await asyncio.sleep(0.1)
        assert begun[4:] == [5]
        monkeypatch.undo()
        await asyncio.to_thread(wait_for, lambda: limiter.running == 6)
        await asyncio.sleep(0.1)
        assert (begun[5:], limiter.waiting) == ([6, 7], 1)

    asyncio.run(run())


def test_a_daemon_that_is_behind_skips_fairly_and_says_so_once(
    database, server, tmp_path, monkeypatch
):
    monkeypatch.setattr(admission, "CROWDED_SECONDS", 0.2)
    monkeypatch.setattr(admission, "CAUGHT_UP_SECONDS", 0.2)
    slow, receiver = server(lambda _: time.sleep(0.3) or "ok"), server()
    keys = {
        "schedule": {"every": 1, "pairs": 1},
        "alerts": [{"type": "webhook", "url": receiver.url}],
    }
    paths = [write_policy(tmp_path, slow, slow, f"p{number}", **keys) for number in range(8)]
    with DaemonThread(database, tmp_path, max_rounds=1) as daemon:
        (alert,) = wait_for(lambda: receiver.bodies)
        assert alert["kind"] == "behind" and daemon.metric("behind") == 1
        assert daemon.metric("rounds_missed_total") and daemon.metric("rounds_running") <= 1
        done = [policy["rounds"] for policy in daemon.client.get("/api/v1/policies").json()]
        assert max(done) - min(done) <= 1
        for path in paths[1:]:
            path.unlink()
        daemon.reload()
        wait_for(lambda: receiver.bodies[-1]["status"] == "resolved")
    assert {body["id"] for body in receiver.bodies} == {alert["id"]}
