"""This module writes histories and open incidents as a release stores them.

`make_state.py` runs it with the release's code, from storage format 0005 on, and
`test_upgrade_incidents.py` reads what it wrote.
"""

import lzma
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from monitor.domain.messages import SIDES
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests.support import write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    HISTORY,
    UNUSED,
    Stage,
    answering,
    tagged_prompts,
)
from tests.support.traffic import Feed, row, traffic_policy

GOOD, BAD, BAD_TAG = answering(0.95), answering(0.3), answering(0.95, t3=0)
# Each policy has the reference, the behavior, and the script that follows 30 good rounds.
POLICIES = {
    "quiet": (HISTORY, BY_TAG, None),
    "firing": (HISTORY, BY_TAG, BAD),
    "acknowledged": (UNUSED, BY_TAG | {"epsilon": 0.3}, BAD_TAG),
    "no-epsilon": (UNUSED, {key: CORRECT[key] for key in CORRECT.keys() - {"epsilon"}}, BAD),
}


def visit(feed, users, turn="first"):
    """Give each of these users a turn on that user's side."""
    feed.post([row(SIDES[user % 2], id=f"{turn} {user}", unit=f"user {user}") for user in users])
    return feed.rounds()


def canary(database, folder, **keys):
    loaded = load_policy(folder / "canary.yaml")
    return Feed(database, replace(loaded, queue_secret="token"), **keys)


def write(folder):
    folder.mkdir()
    keys = {"prompts": tagged_prompts(folder, 100, 10)}
    keys["schedule"] = {"every": 1800, "pairs": 32, "follow_up": 256}
    with closing(Database(folder / "state")) as database:
        for name, (reference, behavior, then) in POLICIES.items():
            path = write_policy(folder, reference, UNUSED, name, behaviors=[behavior], **keys)
            stage = Stage(database, load_policy(path), GOOD)
            assert not stage.play(30).alerts
            if then:
                stage.candidate.script = then
                assert stage.play(30).alerts
            if name == "acknowledged":
                stage.acknowledge()
        traffic_policy(folder, "canary", name="canary")
        assert visit(canary(database, folder), range(100)).epoch.pairs == 50
    stored = (folder / "state/shiftwatch.db").read_bytes()
    Path(folder, "shiftwatch.db.xz").write_bytes(lzma.compress(stored))
    shutil.rmtree(folder / "state")
