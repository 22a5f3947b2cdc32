"""The daemon runs a policy with `candidates` as one policy for each."""

import pytest

from tests.support import DaemonThread, alerts_of, dead_endpoint, status_of, wait_for
from tests.support.viewing import words_of
from tests.workflows.test_candidates import family

ONCE = {"every": "1h", "pairs": 160}


@pytest.fixture
def hosts(server):
    return {
        name: server(lambda _, text=text: text) for name, text in zip("rab", "445", strict=True)
    }


def write(folder, hosts, names, **more):
    candidates = {name: hosts[name].endpoint() for name in names}
    return family(folder, hosts["r"], candidates | more, schedule=ONCE)


def test_each_candidate_has_alerts_metrics_and_pages_and_one_page_compares_them(
    database, hosts, tmp_path
):
    with DaemonThread(database, write(tmp_path, hosts, "ab", down=dead_endpoint())) as daemon:
        wait_for(lambda: alerts_of(database, "bot.b") and status_of(database, "bot.a").epoch.pairs)
        wait_for(lambda: status_of(database, "bot.down").last_error)
        get = daemon.client.get
        assert 'policy="bot.a"' in get("/metrics").text
        assert 'href="bot">All candidates' in get("/policies/bot.a").text
        assert "Passed: a. Undecided: down. Shifted: b." in words_of(get("/policies/bot").text)
        joint = get("/api/v1/policies/bot/verdict").json()
        assert (joint["verdict"], joint["candidates"]["a"]["verdict"]) == ("shift", "pass")
    assert not alerts_of(database, "bot.a")
    assert [len(host.requests) for host in hosts.values()] == [160] * 3
    totals = (status_of(database, f"bot.{name}").totals for name in ("a", "b", "down"))
    assert sum(one.get("tokens/reference/prompt", 0) for one in totals) == 160 * 10


def test_commands_know_the_name_of_the_file(database, hosts, tmp_path, cli):
    with DaemonThread(database, write(tmp_path, hosts, "ab")):
        wait_for(lambda: alerts_of(database, "bot.b"))
    shown, paused = (
        cli(*words, "--state", tmp_path / "state") for words in (["status", "bot"], ["ack", "bot"])
    )
    assert shown.status == 1 and "bot.a: " in shown.out
    assert "name one of its candidates: bot.a, bot.b" in paused.err


def test_adding_and_removing_candidates_costs_the_others_nothing(database, hosts, tmp_path):
    with DaemonThread(database, write(tmp_path, hosts, "a")) as daemon:
        before = wait_for(lambda: (epoch := status_of(database, "bot.a").epoch).pairs and epoch)
        write(tmp_path, hosts, "ba")
        assert daemon.reload() is None
        wait_for(lambda: alerts_of(database, "bot.b"))
        write(tmp_path, hosts, "a")
        assert daemon.reload() is None and daemon.daemon.names == ["bot.a"]
    after = status_of(database, "bot.a").epoch
    assert (after.number, after.started_at) == (before.number, before.started_at)
    assert after.pairs >= before.pairs
