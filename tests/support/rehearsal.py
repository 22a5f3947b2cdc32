"""This module runs a leader and a standby on PostgreSQL and Ray, against recorded replies."""

import asyncio
import os
import signal
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import pairwise
from zlib import crc32

from monitor.policy.loaded import load_policy
from monitor.rounds.executor import open_local_executor
from monitor.rounds.registration import register
from monitor.rounds.run import Rounds
from monitor.store import views
from monitor.store.database import Database
from tests.support import DaemonProcess, FakeServer, asked, wait_for, write_policy
from tests.support.scripted import Vendor
from tests.support.services import PostgresServer, RayCluster

PER_MINUTE = 240
BUDGET = 40
SCORER = """
import os, pathlib

def vowels(prompt, reply):
    with open({places!r}, "a") as file:
        file.write(repr(os.environ.get("CUDA_VISIBLE_DEVICES")) + "\\n")
    return reply.text.count("o")

async def agent(prompt):
    return "fine"
"""


class Rehearsal(ExitStack):
    """The second node claims a GPU, which is enough for Ray to place work as if it had one."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.arrivals = []
        self._open, self._held = threading.Event(), threading.Event()
        self._open.set()

    def __enter__(self):
        with ExitStack() as failing:
            failing.push(self)
            self._begin()
            failing.pop_all()
        return self

    def _begin(self):
        self.postgres = self.enter_context(PostgresServer())
        self.ray = self.enter_context(RayCluster({"num_cpus": 1}, {"num_cpus": 1, "num_gpus": 1}))
        self.models = self.enter_context(FakeServer(self._recorded))
        self.metered = self.enter_context(
            FakeServer(lambda _: self.arrivals.append(time.time()) or "ok")
        )
        self.receiver = self.enter_context(FakeServer())
        self.callback(self._open.set)
        (policies := self.folder / "policies").mkdir()
        (policies / "rehearsed.py").write_text(SCORER.format(places=str(self.folder / "places")))
        old, new = (self.models.endpoint(model=m, api_key_env="ONLY_HERE") for m in ("old", "new"))
        keys = {
            "behaviors": [{"scorer": "length"}, {"name": "own", "scorer": "rehearsed:vowels"}],
            "alerts": [{"type": "webhook", "url": self.receiver.url}],
        }
        self.paths = [write_policy(policies, old, new, "shifted", **keys)]
        self.paths.append(write_policy(policies, old, old, "same", **keys))
        slow = self.metered.endpoint(requests_per_minute=PER_MINUTE)
        for name in ("metered", "metered-too"):
            write_policy(policies, slow, slow, name, budget={"calls": BUDGET}, device="cpu")
        agent = {"api": "python", "call": "rehearsed:agent"}
        keys = {"prompts": {"rows": [{"prompt": "Hi?", "reply": "fine"}], "logged": True}}
        keys["behaviors"] = [{"scorer": "similarity", "epsilon": 0.5}]
        write_policy(policies, agent, agent, "agent", **keys)
        self.vendor = self.enter_context(Vendor())
        self.vendor.policy(policies, "vendor")
        self.state = self.postgres.new_database()
        self.daemons = []
        self.leader, self.standby = self.add_daemon(), self.add_daemon()

    def add_daemon(self):
        daemon = DaemonProcess(
            self.folder / "policies",
            self.state,
            *("--ray", self.ray.address),
            env=self.ray.env | {"ONLY_HERE": "the-key"},
            log=self.folder / f"daemon{len(self.daemons)}.log",
        )
        self.daemons.append(self.enter_context(daemon))
        return daemon

    def _recorded(self, body):
        if not self._open.is_set():
            self._held.set()
            self._open.wait()
        return "no " * (crc32(asked(body).encode()) % 9 + 3 * (body["model"] == "new"))

    def in_mid_round(self, fault):
        """Cause a fault while requests are out, and return the seconds until rounds commit
        again."""
        self._held.clear()
        self._open.clear()
        assert self._held.wait(90)
        before, started = self.rounds(), time.monotonic()
        fault()
        self._open.set()
        self.wait_for_rounds(before + 2)
        return time.monotonic() - started

    def rounds(self):
        found = [self.leader.policy(path.stem) for path in self.paths]
        return min(status.get("rounds", 0) for status in found)

    def wait_for_rounds(self, count):
        wait_for(lambda: self.rounds() >= count, 180)

    def signal_workers(self, number=signal.SIGKILL):
        for pid in wait_for(self.ray.workers):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def depose(self, number=signal.SIGKILL):
        self.leader.process.send_signal(number)
        self.leader, self.standby = self.standby, self.leader

    def crash_database(self):
        self.postgres.kill()
        self._open.set()
        wait_for(lambda: '"round failed"' in self.leader.log.read_text())
        self.postgres.start()

    def results(self):
        """Return what the cluster stored, and what one process on SQLite makes of as many
        rounds."""
        with (
            closing(Database(self.state)) as cluster,
            closing(Database(self.folder / "alone")) as alone,
        ):
            found = [_stored(cluster, path.stem) for path in self.paths]
            os.environ["ONLY_HERE"] = "the-key"
            for path, (history, _) in zip(self.paths, found, strict=True):
                asyncio.run(_play(alone, load_policy(path), history))
            del os.environ["ONLY_HERE"]
            return found, [_stored(alone, path.stem) for path in self.paths]


async def _play(database, loaded, history):
    """Play each round as long as it was, since a leader that steps down cuts its round short."""
    register(database, loaded)
    async with open_local_executor(loaded) as executor:
        for before, after in pairwise([0, *(row["pairs"] for row in history)]):
            stop = asyncio.Event()
            if before == after:
                stop.set()
            await Rounds(database, loaded, executor, stop).regular(after - before)


def _stored(database, name):
    with database.read() as connection:
        history = [row | {"finished_at": None} for row in views.history(connection, name, 1)]
        rows = list(views.all_pairs(connection, name, 1))
    pairs = [
        (r.position, r.round, r.pair.prompt, r.pair.candidate.text, r.pair.scores) for r in rows
    ]
    return history, pairs
