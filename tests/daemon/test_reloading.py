"""Policies, prompts and scorers may change under a running daemon, or while it is down."""

import json
import time

import pytest

from monitor.daemon import service
from monitor.daemon.scheduler import reload
from monitor.domain.messages import Prompt, Reply
from monitor.policy.loaded import load_policies, load_policy
from monitor.store import bank, epochs
from monitor.store.database import StoreError
from tests.support import DaemonThread, alerts_of, play, status_of, wait_for, write_policy

RARELY = {"every": "1h", "pairs": 48}
ROWS = [json.dumps({"prompt": f"question {number}"}) + "\n" for number in range(20)]


@pytest.fixture
def shifted(server, tmp_path):
    """Return a function that writes a policy that fires in its first round."""
    sides = server(), server(lambda _: "changed")
    return lambda name, **keys: write_policy(tmp_path, *sides, name, schedule=RARELY, **keys)


def test_a_reload_that_fails_part_way_changes_nothing(database, shifted, tmp_path, monkeypatch):
    def register(connection, policy, now):
        if policy.name == "d":
            raise StoreError("the disk is full")
        return real(connection, policy, now)

    monkeypatch.setattr(service, "WATCH_SECONDS", 0.2)
    real, removed = epochs.register, shifted("a")
    shifted("b")
    monkeypatch.setattr(service, "RETRY_SECONDS", 0)
    with DaemonThread(database, tmp_path) as daemon:
        wait_for(lambda: alerts_of(database, "a") and alerts_of(database, "b"))
        before = [status_of(database, name) for name in "ab"], dict(daemon.daemon.leader._runners)
        with monkeypatch.context() as patch:
            patch.setattr(epochs, "register", register)
            removed.unlink()
            for name in "bcd":
                shifted(name, alpha=0.02)
            assert daemon.reload() == "the disk is full"
            assert daemon.daemon.names == ["a", "b"]
            assert before == ([status_of(database, n) for n in "ab"], daemon.daemon.leader._runners)
        wait_for(lambda: daemon.daemon.names == ["b", "c", "d"])  # The reload is tried again.
    assert status_of(database, "b").epoch.number == 2 and not status_of(database, "a").firing


def test_a_path_that_begins_with_a_tilde(database, server, tmp_path):
    (tmp_path / "~prompts").mkdir()
    (prompts := tmp_path / "~prompts/a.jsonl").write_text("".join(ROWS))
    path = write_policy(tmp_path, server(), server(), prompts="~prompts/a.jsonl")
    with DaemonThread(database, path) as daemon:
        assert prompts in daemon.daemon._files and daemon.reload() is None


def test_half_a_prompt_file_begins_no_epoch(database, server, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "WATCH_SECONDS", 0.05)
    monkeypatch.setattr(reload, "NOTICED_SECONDS", 0.1)
    monkeypatch.setattr(reload, "CUT_SHORT_SECONDS", 60)
    (prompts := tmp_path / "prompts.jsonl").write_text("".join(ROWS))
    path = write_policy(tmp_path, server(), server(), prompts=prompts.name, schedule=RARELY)
    with DaemonThread(database, path) as daemon:
        with prompts.open("w") as file:
            file.writelines(ROWS[:8])
            file.flush()
            time.sleep(1)
            file.writelines([*ROWS[8:], '{"prompt": "one more"}'])
        wait_for(lambda: len(daemon.daemon.policies[0].prompts) == 21)
    assert status_of(database).epoch.number == 2


def test_a_bank_outlasts_a_change_that_is_undone(cli, database, server, tmp_path):
    def banked_with(rows, rounds):
        (tmp_path / "prompts.jsonl").write_text("".join(rows))
        play(database, load_policy(path), rounds)
        with database.read() as connection:
            return bank.remaining(connection, bank.past_source("bot"))

    path = write_policy(tmp_path, {"api": "past", "lag": "1h"}, server(), prompts="prompts.jsonl")
    assert banked_with(ROWS, 3) == 48
    kept = banked_with(ROWS[:8], 0)
    assert 0 < kept < 48 and banked_with(ROWS[:8], 1) == kept + 16
    assert banked_with(ROWS, 0) == 48 + 16
    cli("ack", "bot", "--restart", "--state", database.location)
    assert (banked_with(ROWS[:8], 0), banked_with(ROWS, 0)) == (0, 0)


def test_a_policy_that_is_deleted_while_the_daemon_is_down(
    database, shifted, server, tmp_path, monkeypatch
):
    shared, private = server(), server()
    monkeypatch.setenv("HOOK", private.url)
    routes = [{"type": "webhook", "url": shared.url}, {"type": "webhook", "url_env": "HOOK"}]
    path = shifted("bot", alerts=routes)
    write_policy(tmp_path, *[server()] * 2, "other", alerts=routes[:1], schedule=RARELY)
    with DaemonThread(database, tmp_path):
        wait_for(
            lambda: shared.bodies and private.bodies and not status_of(database).pending_deliveries
        )
    path.unlink()
    with DaemonThread(database, tmp_path):
        wait_for(lambda: len(shared.bodies) == len(private.bodies) == 2)
    assert shared.bodies[1]["reason"] == private.bodies[1]["reason"] == "the policy was removed"
    assert (status_of(database).idle, status_of(database).firing) == ("removed", set())


def test_a_policy_that_is_put_back_in_a_shift_pages_again(cli, database, shifted, server, tmp_path):
    def remove_and_put_back():
        path.rename(hidden := path.with_suffix(".off"))
        assert daemon.reload() is None and not status_of(database).firing
        hidden.rename(path)
        assert daemon.reload() is None

    receiver = server()
    path = shifted("bot", alerts=[{"type": "webhook", "url": receiver.url}])
    shifted("other")
    with DaemonThread(database, tmp_path) as daemon:
        wait_for(lambda: receiver.bodies)
        remove_and_put_back()
        remove_and_put_back()
        cli("ack", "bot", "--state", database.location)
        remove_and_put_back()
        wait_for(lambda: not status_of(database).pending_deliveries)
    assert [body["status"] for body in receiver.bodies] == ["firing", "resolved"] * 3
    assert len({body["id"] for body in receiver.bodies}) == 3 and receiver.bodies[4]["examples"]
    assert status_of(database).epoch.number == 1


def with_checks(folder, fake, value):
    folder.mkdir(exist_ok=True)
    (folder / "helpers.py").write_text(f"VALUE = {value}\n")
    (folder / "checks.py").write_text("import helpers\ndef score(*_):\n    return helpers.VALUE\n")
    keys = {"behaviors": [{"scorer": "checks:score"}], "schedule": {"every": 1, "pairs": 2}}
    return write_policy(folder, fake, fake, folder.name, **keys)


def test_each_folder_has_its_own_scorers(server, tmp_path, monkeypatch):
    paths = [with_checks(tmp_path / name, server(), value) for value, name in enumerate("abc")]
    monkeypatch.chdir(tmp_path / "c")
    monkeypatch.syspath_prepend(tmp_path / "c")  # `python -m` does this too.
    for order in (1, -1):
        scorers = [e.scorers["score"] for e in load_policies(paths[::order])][::order]
        assert [scorer.score_one(Prompt.of("q"), Reply("a")) for scorer in scorers] == [0, 1, 2]


def test_a_scorer_may_import_its_neighbor_in_mid_run(server, tmp_path):
    path = with_checks(tmp_path / "a", server(), 0)
    (path.parent / "late_one.py").write_text("VALUE = 7\n")
    (path.parent / "checks.py").write_text(
        "def score(*_):\n    return __import__('late_one').VALUE"
    )
    first, _ = load_policies([path, with_checks(tmp_path / "b", server(), 1)])
    assert first.scorers["score"].score_one(Prompt.of("q"), Reply("a")) == 7


def test_a_mended_scorer_is_read_again_in_the_same_epoch(database, server, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "WATCH_SECONDS", 0.05)
    path = with_checks(tmp_path / "bot", server(), "{}")
    with DaemonThread(database, path) as daemon:
        wait_for(lambda: daemon.policy()["last_error"])
        (path.parent / "helpers.py").write_text("VALUE = 42\n")  # The file keeps its size.
        wait_for(lambda: daemon.metric("score_mean", side="candidate") == 42)
        assert daemon.policy()["epoch"] == 1


def test_a_scorer_that_hangs_when_imported_fails_the_reload(
    database, server, tmp_path, monkeypatch
):
    # A reload that the watcher began could meet the hanging file after the short limit is undone.
    monkeypatch.setattr(service, "WATCH_SECONDS", 3600)
    path = with_checks(tmp_path / "bot", server(), 1)
    with DaemonThread(database, path) as daemon:
        with monkeypatch.context() as patch:
            patch.setattr(reload, "READ_SECONDS", 0.5)
            (path.parent / "helpers.py").write_text("import time\nwhile True: time.sleep(0.01)")
            assert "hangs when it is imported" in daemon.reload()
        with_checks(path.parent, server(), 2)
        assert daemon.reload() is None
