"""These tests check that a release's state opens intact, and goes on in the same epoch.

released/make_state.py wrote the states.
"""

import csv
import json
import lzma
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from monitor.store import schema
from monitor.store.database import Database
from tests import ROOT
from tests.released.make_state import (
    EXPORTS,
    IDENTIFY,
    migration_hashes,
    next_rounds,
    scripted_models,
)
from tests.support import DaemonThread, alerts_of, status_of, wait_for

RELEASES = sorted((ROOT / "tests/released").glob("[0-9]*"))
assert RELEASES, "without a folder, every test here would be skipped"
NAMES = ["fired", "past", "quiet", "recorded"]
ROUNDING = 1e-9
TRAINING = 1e-4
"""Networks are trained in single precision, which varies with the processor and with torch."""


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def said(request, tmp_path, monkeypatch):
    """Return what the release said of its state, and work in a copy of its files."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    Path("state/shiftwatch.db").write_bytes(unpacked("state/shiftwatch.db.xz"))
    return json.loads(Path("expected.json").read_text())


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def state(request, said):
    """Return the location of the release's state, which today's code has not opened yet."""
    if request.param == "sqlite":
        return Path("state").resolve()
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute(unpacked("postgresql.sql.xz").decode())
    return url


@pytest.fixture
def upgraded(state):
    with closing(Database(state, create=False)) as database:
        yield database


@pytest.fixture
def models():
    with scripted_models() as server:
        yield server


def unpacked(name):
    return lzma.decompress(Path(name).read_bytes())


def assert_agrees(new, old, tolerance=ROUNDING, place=""):
    """Assert that `new` agrees with `old`. `new` may have further fields."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), place
        for key in old:
            assert_agrees(new[key], old[key], tolerance, f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, both in enumerate(zip(new, old, strict=True)):
            assert_agrees(*both, tolerance, f"{place}[{index}]")
    else:
        assert new == (pytest.approx(old, abs=tolerance) if isinstance(old, float) else old), place


def contents(state):
    """Return every row of every table, read without shiftwatch's code."""
    url = f"sqlite:///{state}/shiftwatch.db" if isinstance(state, Path) else state
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        (found := sa.MetaData()).reflect(connection)
        rows = {
            name: [row._asdict() for row in connection.execute(t.select().order_by(*t.primary_key))]
            for name, t in found.tables.items()
        }
    engine.dispose()
    del rows["alembic_version"]
    return rows


def test_released_migrations_are_unchanged(said):
    assert said["migrations"].items() <= migration_hashes().items()


def test_migration_keeps_every_row_and_column(state):
    before = contents(state)
    assert [row["name"] for row in before["policies"]] == NAMES
    Database(state, create=False).close()
    after = contents(state)
    assert_agrees(after, before, tolerance=0)
    for name, table in schema.metadata.tables.items():
        assert all(row.keys() == set(table.c.keys()) for row in after[name])


def test_status_and_report_say_what_the_release_said(state, said, cli):
    assert_agrees(cli("status", "--state", state, "--json").json, said["status"])
    report = cli("report", "fired", "--state", state, "--json").json
    # The sentence has the incident's estimate in place of the plain means.
    (incident,) = cli("incidents", "fired", "--state", state, "--json").json
    assert report["behaviors"][0]["incident"] == incident and incident["state"] == "firing"
    assert incident["estimate"]["low"] < said["report"]["behaviors"][0]["change"]
    assert incident["estimate"]["high"] > said["report"]["behaviors"][0]["change"]
    assert said["report"]["behaviors"][0].pop("summary").startswith("length went up")
    assert report["behaviors"][0]["summary"].startswith("length went up")
    assert_agrees(report, said["report"])


def test_exports_hold_what_the_releases_did(state, cli):
    def rows(path):
        text = Path(path).read_text("utf-8-sig").splitlines()
        return list(csv.DictReader(text) if path.endswith(".csv") else map(json.loads, text))

    for name, (flags, _) in EXPORTS.items():
        assert cli("export", "fired", "--out", f"new-{name}", *flags, "--state", state).status == 0
        assert_agrees(rows(f"new-{name}"), rows(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_policy_goes_on_as_it_would_have_without_the_upgrade(upgraded, models, said, name):
    assert_agrees(next_rounds(upgraded, models, name), said["next"][name], TRAINING)


@pytest.mark.parametrize("name", ["past", "recorded"])
def test_a_bank_is_used_on_in_order(state, models, name):
    def banked(rows):
        return [row for row in rows["bank"] if row["source"].startswith(f"{name}/")]

    before = contents(state)
    with closing(Database(state, create=False)) as database:
        next_rounds(database, models, name)
    after, old = contents(state), banked(before)
    known = {(row["policy"], row["epoch"], row["position"]) for row in before["pairs"]}
    new = (r for r in after["pairs"] if (r["policy"], r["epoch"], r["position"]) not in known)
    used = [row["reference"]["text"] for row in new]
    assert used == [row["reply"]["text"] for row in old[:16]]
    assert old[16:]
    assert_agrees(banked(after)[: len(old) - 16], old[16:], tolerance=0)


def test_a_daemon_sends_what_was_owed_once_and_pages_for_nothing_else(upgraded, models, said):
    def run_daemon():
        before = {name: status_of(upgraded, name).epoch.rounds for name in NAMES}
        with DaemonThread(upgraded, Path("policies").resolve()) as daemon:
            wait_for(lambda: all(daemon.policy(name)["rounds"] > before[name] for name in NAMES))
            wait_for(lambda: not daemon.policy("fired")["pending_deliveries"])

    (alert,) = alerts_of(upgraded, "fired")
    run_daemon()
    run_daemon()
    hooks = [request for request in models.requests if "hooks.invalid" in request["path"]]
    assert [(hook["path"], hook["body"]["id"], hook["body"]["status"]) for hook in hooks] == [
        ("http://hooks.invalid/owed", alert.id, "firing")
    ]
    assert hooks[0]["body"]["summary"] == alert.summary
    assert [a for a in alerts_of(upgraded, "fired") if a.kind == "shift"] == [alert]
    assert [status_of(upgraded, name).epoch.number for name in NAMES] == [
        policy["epoch"] for policy in said["status"]
    ]


@pytest.mark.parametrize("name", EXPORTS)
def test_an_old_export_replays_to_the_same_result(said, cli, name):
    replayed = cli("replay", name, "--epsilon", 0.05, *EXPORTS[name][1], "--json")
    assert_agrees(replayed.json, said["replay"][name], TRAINING)


def test_identify_reads_its_old_profiles_and_goes_on_from_its_journal(said, models, cli):
    for journal in Path("state/diagnosis").iterdir():
        journal.touch()  # A journal is valid for a day.
    assert_agrees(cli(*IDENTIFY, "--state", "state", "--json").json, said["identify"])
    assert len(models.requests) == said["identify"]["calls"]
