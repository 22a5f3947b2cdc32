"""These tests check that an upgrade keeps histories and open incidents.

released/incidents.py wrote the states.
"""

import lzma
import shutil
from contextlib import closing

import pytest

from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests import ROOT
from tests.released.incidents import BAD, BAD_TAG, GOOD, canary, visit
from tests.support import alerts_of, status_of
from tests.support.scripted import MIDNIGHT, Stage, answering, never, recovered
from tests.support.traffic import row

FOLDERS = sorted((ROOT / "tests/released").glob("[0-9]*/incidents"))
assert FOLDERS, "without a folder, every test here would be skipped"
LATER = MIDNIGHT + 3 * 86400


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.parent.name)
def folder(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "release")
    stored = lzma.decompress((folder / "shiftwatch.db.xz").read_bytes())
    (folder / "shiftwatch.db").write_bytes(stored)
    return folder


@pytest.fixture
def database(folder):
    with closing(Database(folder, create=False)) as database:
        yield database


@pytest.fixture
def resumed(database, folder):
    def resume(name, script):
        return Stage(database, load_policy(folder / f"{name}.yaml"), script, "new", LATER)

    return resume


def mend_a_typo(folder):
    path = folder / "prompts.jsonl"
    path.write_text(path.read_text().replace('"Q0"', '"Q0?"'))


@pytest.mark.parametrize("edited", [False, True])
def test_a_history_keeps_its_sensitivity(database, folder, resumed, edited):
    before = status_of(database, "quiet").epoch.behaviors[0].whole.sensitivity
    if edited:
        mend_a_typo(folder)
    stage = resumed("quiet", GOOD)
    assert not stage.play(1).alerts
    assert stage.behavior.whole.sensitivity == pytest.approx(before, abs=0.02)
    stage.candidate.script = BAD
    assert stage.play(2).alerts


@pytest.mark.parametrize(
    ("name", "edited"), [("firing", False), ("firing", True), ("no-epsilon", False)]
)
def test_an_alert_keeps_firing_until_a_rollback_is_proven(database, folder, resumed, name, edited):
    (before,) = alerts_of(database, name)
    if edited:
        mend_a_typo(folder)
    stage = resumed(name, BAD)
    assert not stage.play(10, until=never).alerts and alerts_of(database, name) == [before]
    stage.candidate.script = answering(1.0)
    stage.play(100, until=recovered)
    assert [alert.reason for alert in alerts_of(database, name)] == ["recovered"]


def test_an_acknowledged_group_stays_quiet_and_another_pages(resumed):
    stage = resumed("acknowledged", BAD_TAG)
    assert not stage.play(10).alerts
    assert [(i.group, i.state) for i in stage.status.incidents] == [("t3", "acknowledged")]
    stage.candidate.script = answering(0.95, t3=0, t7=0)
    assert [alert.evidence["group"] for alert in stage.play(30).alerts] == ["t7"]


def test_a_canary_goes_on_and_counts_no_user_twice(database, folder):
    feed = canary(database, folder, now=MIDNIGHT + 120)
    status = visit(feed, range(80, 120), "second")
    assert (status.epoch.number, status.epoch.behaviors[0].whole.pairs) == (1, 60)


def test_check_tells_the_cost_of_an_edit_without_upgrading_the_state(cli, folder):
    stored = (folder / "shiftwatch.db").read_bytes()
    assert "another version" not in cli("check", folder / "firing.yaml", "--state", folder).out
    mend_a_typo(folder)
    assert "Incident 1 stays open" in cli("check", folder / "firing.yaml", "--state", folder).out
    assert (folder / "shiftwatch.db").read_bytes() == stored


def test_a_row_from_before_the_upgrade_is_not_used_again_but_its_id_can_be(database, folder):
    feed = canary(database, folder, now=MIDNIGHT + 120)
    sent = [row(side, id=f"first {user}") for user, side in enumerate(["reference", "candidate"])]
    assert feed.post(sent) == (0, 2)
    assert feed.post([posted | {"at": MIDNIGHT - 5} for posted in sent]) == (0, 2)
    assert feed.post([posted | {"at": MIDNIGHT + 100} for posted in sent]) == (2, 0)
