"""These tests run the daemon as a process, against HTTP servers."""

import json
import os
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

from monitor.store import views
from monitor.store.database import Database
from tests.support import Answer, DaemonProcess, asked, dead_endpoint, wait_for, write_policy
from tests.support.scripted import Vendor

SECRET = "sk-never-show-this"


@pytest.mark.services
def test_one_alert_and_no_other_across_kills(server, tmp_path):
    rng = random.Random(0)

    def respond(body):
        changed = body["model"] == "swapped" and swapped
        return "word " * rng.randint(*((20, 30) if changed else (1, 10)))

    swapped = False
    reference, candidate = server(respond), server(respond)
    receiver = server(lambda _: Answer({}, 503))
    alerts = [{"type": "webhook", "url": f"{receiver.url}/{SECRET}"}]
    keyed = reference.endpoint(api_key_env="KEY")
    for name, side in [
        ("same", candidate),
        ("changed", candidate.endpoint(model="swapped")),
        ("dead", dead_endpoint()),
    ]:
        write_policy(tmp_path, keyed, side, name, alerts=alerts * (name != "dead"), alpha=0.001)
    state = tmp_path / "state"

    with DaemonProcess(tmp_path, state, env={**os.environ, "KEY": SECRET}) as daemon:
        wait_for(lambda: daemon.policy("changed")["pairs"] >= 32)
        second = subprocess.run(daemon.command, capture_output=True, text=True, env=daemon.env)
        assert second.returncode == 4 and "another daemon" in second.stderr

        seen = daemon.policy("changed")["pairs"]
        calls = len(candidate.requests)
        wait_for(lambda: len(candidate.requests) > calls)
        daemon.kill()  # The daemon is in the middle of a round.
        swapped = True
        assert daemon.start().policy("changed")["pairs"] >= seen

        wait_for(lambda: receiver.requests)
        daemon.kill()  # The alert is committed, but not delivered.
        accepted = []
        receiver.respond = lambda body: accepted.append(body) or {}
        daemon.start()
        rounds = wait_for(lambda: accepted and daemon.policy("changed")["rounds"])
        wait_for(lambda: daemon.policy("changed")["rounds"] >= rounds + 2)

        policies = {p["name"]: p for p in daemon.client.get("/api/v1/policies").json()}
        states = {name: (p["state"], p["epoch"]) for name, p in policies.items()}
        assert states == {"same": ("watching", 1), "changed": ("shift", 1), "dead": ("no_data", 1)}
        assert daemon.metric("shift_detected", policy="changed", behavior="length") == 1
        assert daemon.metric("shift_detected", policy="same") == 0
        assert daemon.metric("pairs_total", policy="dead") == 0
        assert daemon.metric("failures_total", side="candidate", reason="connection") > 0
        assert daemon.client.get("/api/v1/policies/nope").status_code == 404
        assert daemon.client.get("/-/healthy").status_code == 200
        shown = daemon.client.get("/metrics").text + json.dumps(daemon.policy("changed"))

        daemon.process.terminate()
        assert daemon.process.wait(30) == 0

    (alert,) = accepted
    assert (alert["policy"], alert["kind"], alert["status"]) == ("changed", "shift", "firing")
    assert alert["moved"] == "up" and alert["examples"]
    assert {body["id"] for body in receiver.bodies} == {alert["id"]}
    with closing(sqlite3.connect(state / "shiftwatch.db")) as db:
        for name in ("same", "changed"):
            query = "select count(*), max(position) from pairs where policy = ?"
            stored, last = db.execute(query, [name]).fetchone()
            query = "select behaviors from epochs where policy = ?"
            behaviors = json.loads(db.execute(query, [name]).fetchone()[0])
            assert stored == last == behaviors[0]["evidence"]["pairs"]
        shown += "".join(db.iterdump())
    log = daemon.log.read_text()
    assert json.loads(log.splitlines()[-1])["event"] == "stopped"
    assert SECRET not in shown + log


@pytest.mark.services
def test_groups_follow_ups_and_a_history_go_on_after_a_kill(server, tmp_path):
    receiver, state = server(), tmp_path / "state"
    with Vendor() as vendor:
        path = vendor.policy(
            tmp_path, alerts=[{"type": "webhook", "url": receiver.url}], alpha=1e-6
        )
        with DaemonProcess(path, state) as daemon:
            wait_for(lambda: daemon.policy()["pairs"] >= 500)
            healthy, vendor.broken = vendor.respond, True

            def kill_in_a_follow_up(body):
                if all(asked(earlier).endswith("3") for earlier in vendor.bodies[-7:]):
                    daemon.process.kill()
                return healthy(body)

            vendor.respond = kill_in_a_follow_up
            daemon.process.wait(90)
            vendor.respond = healthy
            daemon.start()
            wait_for(lambda: receiver.requests)
            assert daemon.metric("follow_up_pairs_total") > 0 < daemon.metric("sensitivity")
    assert [(alert_body["group"], alert_body["epoch"]) for alert_body in receiver.bodies] == [
        ("t3", 1)
    ]
    with closing(Database(state)) as database, database.read() as connection:
        (behavior,) = views.status(connection, "bot").epoch.behaviors
        pairs = [row.pair for row in views.all_pairs(connection, "bot", 1)]
    assert behavior.whole.pairs == sum(not pair.drawn_from for pair in pairs)
    assert sum(group.standing.pairs for group in behavior.groups) == len(pairs)
