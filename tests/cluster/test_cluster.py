import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from psycopg.conninfo import make_conninfo

from monitor.domain.errors import WorkerLost
from monitor.domain.messages import Reply
from monitor.incident.diagnoses import diagnose_alert
from monitor.policy.loaded import load_policy
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.executor import LocalExecutor
from monitor.rounds.registration import register
from monitor.rounds.run import Rounds
from monitor.rounds.sides import open_sides
from monitor.store import bank, incidents, rounds, schema
from monitor.store.database import Database
from tests.support import free_port, play, status_of, wait_for, write_policy
from tests.support.rehearsal import BUDGET, PER_MINUTE, Rehearsal
from tests.support.services import PostgresServer

pytestmark = pytest.mark.both_stores


@pytest.mark.cluster
def test_a_cluster_equals_one_process_through_every_kill(tmp_path):
    with Rehearsal(tmp_path) as stage:
        stage.wait_for_rounds(2)
        assert (stage.leader.metric("leader"), stage.standby.metric("leader")) == (1, 0)
        assert stage.standby.metric("pairs_total") is None and stage.standby.policy("same")["pairs"]
        wait_for(lambda: stage.leader.metric("ray_workers") == 3)
        wait_for(lambda: "'0'" in (tmp_path / "places").read_text())  # The GPU's worker has scored.
        # A lost round's calls stay booked, whether or not they were made.
        wait_for(lambda: stage.arrivals)
        stage.in_mid_round(stage.signal_workers)
        stage.in_mid_round(stage.depose)
        stage.in_mid_round(stage.crash_database)
        wait_for(lambda: not stage.leader.policy("shifted")["pending_deliveries"])
        wait_for(lambda: stage.leader.policy("vendor")["pairs"] > 300)
        stage.vendor.broken = True
        assert wait_for(lambda: stage.leader.policy("vendor")["behaviors"][0]["group"]) == "t3"
        assert stage.leader.policy("vendor")["follow_up"]["pairs"]
        assert stage.leader.verdict("agent") == "pass"
        # Each process of the scorer has seen its worker's GPU, or none.
        assert set((tmp_path / "places").read_text().split()) <= {"'0'", "''"}
        found, expected = stage.results()
        stage.leader.process.terminate()
        assert stage.leader.process.wait(30) == 0
    assert found == expected
    assert len({body["id"] for body in stage.receiver.bodies}) == 2  # Each behavior has one.
    assert {body["policy"] for body in stage.receiver.bodies} == {"shifted"}
    assert {r["headers"]["authorization"] for r in stage.models.requests} == {"Bearer the-key"}
    assert 0 < len(stage.arrivals) <= 2 * BUDGET
    # Each leader may exceed the rate by a second's burst, and by pairs whose first turn had come.
    for count, at in enumerate(stage.arrivals, 1):
        assert count <= (at - stage.arrivals[0] + 3) * PER_MINUTE / 60
    logs = "".join(daemon.log.read_text() for daemon in stage.daemons)
    assert PostgresServer.PASSWORD not in logs and "the-key" not in logs


@pytest.fixture
def loaded(tmp_path, server):
    policy = write_policy(tmp_path, server(), server(lambda _: "longer"), budget={"calls": 999})
    return load_policy(policy)


class Fickle:
    """This executor runs `meanwhile` after each round's bets."""

    guards = CacheGuard(), CacheGuard()

    def __init__(self, loaded, meanwhile):
        self.loaded, self.meanwhile = loaded, meanwhile

    async def ask(self, plan, drawn, stop):
        async with open_sides(self.loaded) as sides:
            self.local = LocalExecutor(self.loaded, sides)
            return await self.local.ask(plan, drawn, stop)

    async def score(self, plan, asked):
        return await self.local.score(plan, asked)

    async def bet(self, plan, scored):
        bets = await self.local.bet(plan, scored)
        await asyncio.to_thread(self.meanwhile)
        return bets


@pytest.mark.parametrize(("losses", "pairs"), [(1, 16), (3, 0)])
def test_a_lost_workers_round_is_retried_and_its_calls_stay_paid(database, loaded, losses, pairs):
    fates = iter([True] * losses)

    def meanwhile():
        if next(fates, False):
            raise WorkerLost("a worker was lost")

    register(database, loaded)
    asyncio.run(Rounds(database, loaded, Fickle(loaded, meanwhile)).regular())
    status = status_of(database)
    assert (status.epoch.rounds, status.epoch.pairs) == (1, pairs)
    assert status.spend.calls == 32 * losses + 2 * pairs


def test_a_round_that_finishes_late_is_not_counted(database, loaded):
    register(database, loaded)
    late = Fickle(loaded, lambda: play(database, loaded, 2))
    assert asyncio.run(Rounds(database, loaded, late).regular()) is None
    assert status_of(database).epoch.pairs == 32


def test_a_deposed_leader_cannot_feed_the_epoch_of_a_changed_policy(database, loaded):
    register(database, replace(loaded, prompts=loaded.prompts[:5]))
    assert asyncio.run(Rounds(database, loaded, Fickle(loaded, list)).regular()) is None


def test_writers_side_by_side_lose_no_update_and_share_no_reference(database, loaded):
    register(database, loaded)
    with database.write() as connection:
        entries = [bank.BankEntry(loaded.prompts[0], Reply("x"), 0.0)] * 120
        bank.deposit(connection, "shared", entries)

    def work(number):
        with database.write("bot") as connection:
            rounds.add_totals(connection, "bot", {"count": 1})
        with database.write(f"gate{number}") as connection:
            return [entry.id for entry in bank.claim(connection, "shared", 3, 1.0)]

    with ThreadPoolExecutor(8) as threads:
        claimed = [entry for claims in threads.map(work, range(40)) for entry in claims]
    assert len(claimed) == len(set(claimed)) == 120
    assert status_of(database).totals["count"] == 40


def contents(location):
    with closing(Database(location)) as database, database.read() as connection:
        return {
            name: connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
        }


def test_a_state_moves_to_postgres_and_back_whole(cli, postgres, server, tmp_path):
    odd = "nul \x00 lone \ud800 猫"
    keys = {"alerts": [{"type": "webhook", "url": server().url}]}
    live = load_policy(write_policy(tmp_path, server(), server(lambda _: odd), **keys))
    past = load_policy(write_policy(tmp_path, {"api": "past", "lag": "1h"}, server(), "past"))
    old, url = tmp_path / "old", postgres.new_database()
    with closing(Database(old)) as database:
        assert play(database, live, 4).state == "shift" and play(database, past).banked == 16
        with database.sole_daemon():
            assert "daemon" in cli("migrate", url, "--state", old).err
    run = cli("migrate", url, "--state", old)
    assert run.status == 0 and PostgresServer.PASSWORD not in run.out
    assert contents(url) == contents(old)
    assert cli("migrate", url, "--state", old).status == 2
    assert cli("backup", tmp_path / "back", "--state", url).status == 0
    assert contents(tmp_path / "back") == contents(old)
    went_on = []
    for location in (old, url):
        with closing(Database(location)) as database:
            went_on.append((play(database, live, 2).epoch, play(database, past).banked))
            assert cli("ack", "bot", "--state", location).status == 0
    assert went_on[0] == went_on[1]


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("postgresql://me:top-secret@127.0.0.1:{port}/db", 4, "check that the server is up"),
        ("postgresql://me:top-secret@127.0.0.1:port/db", 2, "a URL like"),
        ("postgresql://me:top@secret@127.0.0.1:{port}/db", 2, "%40"),
        ("host=127.0.0.1 port={port} user=me password=top-secret", 4, "check that the server"),
        ("host=127.0.0.1 password='top secret", 2, "libpq"),
        ("host=127.0.0.1 password=top secret", 2, "libpq"),
        ("host=127.0.0.1;password=top-secret", 2, "libpq"),
        ("Server=127.0.0.1;Password=top-secret", 2, "libpq"),
        ("postgresql://me:top-secret@127.0.0.1:{port},127.0.0.1:{port}/db", 4, "check that the"),
        ("postgresql://me:top@secret@127.0.0.1:{port},127.0.0.1:{port}/db", 2, "%40"),
        ("postgresql://me@127.0.0.1:{port}/db?password=top-secret", 4, "check that the server"),
        ("mysql://me:top-secret@127.0.0.1:{port}/db", 2, "a URL like"),
    ],
)
def test_a_bad_url_names_the_fix_and_not_the_password(cli, url, status, message):
    run = cli("status", "--state", url.format(port=free_port()))
    assert run.status == status and message in run.err and "secret" not in run.err


def test_a_state_by_several_hosts_or_by_keywords(cli, postgres, loaded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = postgres.new_database()
    with closing(Database(url)) as database:
        play(database, loaded)
    several = url.replace("@", f"@127.0.0.1:{free_port()},")
    for location in (several, make_conninfo(url), make_conninfo(several)):
        assert cli("status", "bot", "--json", "--state", location).json["pairs"] == 16
    assert "both ends" in cli("migrate", make_conninfo(url), "--state", url).err
    assert not list(tmp_path.glob("*password*"))


def test_a_diagnosis_waits_for_no_other_policys_lock(postgres, server, tmp_path):
    path = write_policy(
        tmp_path, server(), server(lambda _: "longer"), diagnosis={"explain": False}
    )
    with closing(Database(postgres.new_database())) as database:
        play(database, loaded := load_policy(path), 3)
        with ThreadPoolExecutor(1) as threads, database.write("another"):
            threads.submit(asyncio.run, diagnose_alert(database, loaded)).result(20)
        with database.read() as connection:
            assert incidents.diagnosis(connection, "bot", 1) == {"problems": []}
