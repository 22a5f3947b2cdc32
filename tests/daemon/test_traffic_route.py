"""These tests cover the traffic route of a running daemon."""

import gzip
import json
import os
import socket
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest

from monitor.daemon.http import traffic
from monitor.store import views
from monitor.traffic.posted import MAX_REQUEST_BYTES
from tests.support import DaemonProcess, DaemonThread, wait_for, write_policy
from tests.support.traffic import THUMBS, Feed, both, lines, row, rows, traffic_policy, twins

pytestmark = pytest.mark.both_stores

PATH = "/api/v1/policies/bot/traffic"
VERDICT = "/api/v1/policies/bot/verdict"
QUICK = {"schedule": {"every": "1s"}, "traffic": {"settle": 0}}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def post(daemon, body, token="post", path=PATH, **headers):
    content = lines(body) if isinstance(body, list) else body
    return daemon.client.post(path, content=content, headers=bearer(token) | headers)


@pytest.fixture
def start(database, tmp_path):
    """Return a function that makes a daemon that runs no rounds."""

    def make(mode="canary", tokens=(("token", "admin"), ("traffic_token", "post")), **keys):
        path = traffic_policy(tmp_path, mode, **keys)
        return DaemonThread(database, path, max_rounds=0, **dict(tokens))

    return make


@pytest.mark.slow
def test_a_verdict_waits_for_groups_unless_told_not_to_and_always_for_later_turns(start):
    grouped = THUMBS | {"epsilon": 0.1, "by": "tag", "group_epsilon": 0.2, "groups": ["a", "b"]}
    keys = {"behaviors": [grouped], "traffic": {"settle": 0}}
    with start("mirrored", **keys) as daemon:

        def said_after(posted):
            """Return the answers with groups and without, after a round on these rows."""
            post(daemon, posted)
            assert not Feed.beside(daemon).rounds(1).traffic.total("queued")
            said = [daemon.client.get(VERDICT + q).json() for q in ("", "?clear_groups=false")]
            assert all(answer.get("tested", True) for answer in said)
            return said

        def turn(tag):
            return [posted for n in range(300) for posted in twins(1, unit=n, tags=[tag])]

        whole, loose = said_after(twins(200, tags=["a"]))
        assert (whole["verdict"], whole["not_cleared"]) == ("undecided", ["thumbs/b"])
        assert (loose["verdict"], loose["groups_cleared"]) == ("pass", False)
        for said in said_after(turn("b")):
            assert (said["verdict"], said["not_cleared"]) == ("undecided", ["thumbs/(later turns)"])
        assert "Later turns" in daemon.client.get("/policies/bot", headers=bearer("admin")).text
        for said in said_after(turn("b")):
            assert (said["verdict"], said["groups_cleared"]) == ("pass", True)


def test_rows_are_taken_counted_shown_and_bet_on(start):
    with start(traffic={"settle": 0}) as daemon:
        posted = rows(40) + rows(30, "candidate", 0, prompt="<b>bold</b>")
        answer = post(daemon, posted)
        assert (answer.status_code, answer.json()) == (202, {"accepted": 70, "duplicates": 0})
        listed = gzip.compress(json.dumps(posted[:5]).encode())
        answer = post(daemon, listed, "admin", **{"content-encoding": "gzip"})
        assert answer.json() == {"accepted": 0, "duplicates": 5}
        Feed.beside(daemon).rounds()
        assert daemon.verdict() == "shift"
        counts = {"received": 70, "used": 60, "left_over": 10, "late": 0, "duplicate": 5}
        assert counts.items() < daemon.policy()["traffic"].items()
        assert {fate: daemon.metric("traffic_rows_total", fate=fate) for fate in counts} == counts
        assert daemon.metric("traffic_queued") == daemon.metric("spent_calls") == 0
        daemon.client.headers.update(bearer("admin"))
        page = daemon.client.get("/policies/bot").text
        assert "unused" in page and "&lt;b&gt;bold" in page and "<b>bold" not in page
        for path in ("/", "/policies/bot/incidents/1", "/policies/bot/behaviors/thumbs"):
            assert daemon.client.get(path).status_code == 200
        (pair,) = daemon.client.get("/api/v1/policies/bot/pairs?limit=1").json()
        assert pair["candidate_prompt"]["messages"][0]["content"] == "<b>bold</b>"


def test_the_senders_token_can_only_post(start):
    with start() as daemon:
        for token in ("wrong", "x"):
            assert post(daemon, rows(1), token).status_code == 401
        assert (
            daemon.client.post(PATH, content=lines(rows(1)), auth=("", "post")).status_code == 401
        )
        assert daemon.metric("traffic_refused_total", reason="token") == 3
        for path in ("/api/v1/policies/bot/ack", "/api/v1/policies/bot/pause?for=1h", "/-/reload"):
            assert post(daemon, b"", path=path).status_code == 401
        far = bearer("post") | {"x-forwarded-for": "203.0.113.9"}
        assert daemon.client.get("/api/v1/policies/bot/pairs", headers=far).status_code == 401
        assert daemon.policy()["traffic"]["received"] == 0


def test_without_any_token_nothing_is_taken(start):
    with start(tokens=()) as daemon:
        answer = post(daemon, rows(1))
        assert answer.status_code == 403 and "SHIFTWATCH_TOKEN" in answer.text


def test_only_a_policy_with_traffic_takes_it(database, server, tmp_path):
    with DaemonThread(database, write_policy(tmp_path, server(), server()), token="t") as daemon:
        assert post(daemon, rows(1), "t").status_code == 409
        assert post(daemon, rows(1), "t", PATH.replace("bot", "nobody")).status_code == 404
        assert post(daemon, rows(1), "x", PATH.replace("bot", "nobody")).status_code == 401


def test_a_refusal_takes_no_row_and_is_counted(start):
    with start(retention={"pairs": 1000}) as daemon:
        answer = post(daemon, [row(), row(side="left")])
        assert answer.status_code == 400 and answer.json()["error"].startswith("row 2: ")
        bomb = gzip.compress(b" " * (MAX_REQUEST_BYTES + 1))
        chunks = (b" " * (1 << 20) for _ in range(17))
        for body in ([row(), row(reply="x" * (1 << 20))], b" " * (MAX_REQUEST_BYTES + 1), chunks):
            assert post(daemon, body).status_code == 413
        assert post(daemon, bomb, **{"content-encoding": "gzip"}).status_code == 413
        assert post(daemon, bomb[:99], **{"content-encoding": "gzip"}).status_code == 400
        assert post(daemon, both(1000)).status_code == 202
        for _ in range(2):
            answer = post(daemon, rows(1))
            assert (answer.status_code, answer.headers["retry-after"]) == (429, "5")
        counts = {"bad_row": 2, "too_large": 4, "queue_full": 2, "busy": 0}
        assert {
            reason: daemon.metric("traffic_refused_total", reason=reason) for reason in counts
        } == counts
        assert daemon.policy()["traffic"]["received"] == 2000


@contextmanager
def stalled_post(daemon):
    """Yield the connection of a request whose body the daemon has begun to wait for, and its
    answer as a file. One byte of the body is missing."""
    address = "127.0.0.1", daemon.client.base_url.port
    with socket.create_connection(address, 60) as sock, sock.makefile("rb") as answer:
        head = f"POST {PATH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer post\r\n"
        sock.sendall(f"{head}expect: 100-continue\r\ncontent-length: 2\r\n\r\n{{".encode())
        assert answer.readline().startswith(b"HTTP/1.1 100") and answer.readline() == b"\r\n"
        yield sock, answer


def test_senders_that_stall_are_limited_and_then_dropped(start, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_HELD_REQUESTS", 1)
    with start() as daemon:
        with stalled_post(daemon) as (sock, answer):
            assert post(daemon, rows(1)).status_code == 429
            assert daemon.client.get("/").status_code == 200
            sock.sendall(b"}")
            assert answer.readline().startswith(b"HTTP/1.1 400")
        with monkeypatch.context() as patch:
            patch.setattr(traffic, "READ_SECONDS", 0.05)
            with stalled_post(daemon) as (_, answer):
                assert answer.readline().startswith(b"HTTP/1.1 408")
        assert post(daemon, rows(1)).status_code == 202


@pytest.mark.services
def test_a_row_that_got_202_outlives_kills_and_is_used_once(database, tmp_path):
    policy = traffic_policy(tmp_path, "mirrored", **QUICK)
    env = os.environ | {"SHIFTWATCH_TRAFFIC_TOKEN": "post"}
    daemon = DaemonProcess(policy, database.location, env=env, log=tmp_path / "log")
    taken, done = [], threading.Event()

    def send():
        """Post as a sender must: again and again until it is answered."""
        while not done.is_set():
            names = range(len(taken), len(taken) + 5)
            batch = [row(side, id=name) for name in names for side in ("reference", "candidate")]
            with suppress(httpx.TransportError):
                if post(daemon, batch).status_code == 202:
                    taken.extend(names)
            done.wait(0.02)

    sender = threading.Thread(target=send, daemon=True)
    with daemon:
        sender.start()
        for _ in range(3):
            before = daemon.policy()["pairs"]
            wait_for(lambda before=before: daemon.policy()["pairs"] > before)
            daemon.kill()
            daemon.start()
        done.set()
        sender.join()
        wait_for(lambda: not daemon.policy()["traffic"]["queued"])
    with database.read() as connection:
        used = [int(stored.pair.prompt.id) for stored in views.all_pairs(connection, "bot", 1)]
    assert len(set(used)) == len(used) and set(taken) <= set(used)
