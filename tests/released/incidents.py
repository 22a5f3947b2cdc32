"""This module writes histories and open incidents as a release stores them.

`make_state.py` runs it with the release's code, from storage format 0005 on, and
`test_upgrade_incidents.py` reads what it wrote.
"""

import lzma
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.layouts import load_policy, scripted, traffic
from monitor.store.database import Database
from tests.support import write_policy

SIDES = "reference", "candidate"
GOOD, BAD, BAD_TAG = (
    scripted.answering(0.95),
    scripted.answering(0.3),
    scripted.answering(0.95, t3=0),
)
# Each policy has the reference, the behavior, and the script that follows 30 good rounds.
POLICIES = {
    "quiet": (scripted.HISTORY, scripted.BY_TAG, None),
    "firing": (scripted.HISTORY, scripted.BY_TAG, BAD),
    "acknowledged": (scripted.UNUSED, scripted.BY_TAG | {"epsilon": 0.3}, BAD_TAG),
    "no-epsilon": (
        scripted.UNUSED,
        {key: scripted.CORRECT[key] for key in scripted.CORRECT.keys() - {"epsilon"}},
        BAD,
    ),
}


def visit(feed, users, turn="first"):
    """Give each of these users a turn on that user's side."""
    feed.post(
        [traffic.row(SIDES[user % 2], id=f"{turn} {user}", unit=f"user {user}") for user in users]
    )
    return feed.rounds()


def canary(database, folder, **keys):
    loaded = load_policy(folder / "canary.yaml")
    return traffic.Feed(database, replace(loaded, queue_secret="token"), **keys)


def write(folder):
    folder.mkdir()
    keys = {"prompts": scripted.tagged_prompts(folder, 100, 10)}
    keys["schedule"] = {"every": 1800, "pairs": 32, "follow_up": 256}
    with closing(Database(folder / "state")) as database:
        for name, (reference, behavior, then) in POLICIES.items():
            path = write_policy(
                folder, reference, scripted.UNUSED, name, behaviors=[behavior], **keys
            )
            stage = scripted.Stage(database, load_policy(path), GOOD)
            assert not stage.play(30).alerts
            if then:
                stage.candidate.script = then
                assert stage.play(30).alerts
            if name == "acknowledged":
                stage.acknowledge()
        traffic.traffic_policy(folder, "canary", name="canary")
        assert visit(canary(database, folder), range(100)).epoch.pairs == 50
    stored = (folder / "state/shiftwatch.db").read_bytes()
    Path(folder, "shiftwatch.db.xz").write_bytes(lzma.compress(stored))
    shutil.rmtree(folder / "state")
