"""This benchmark checks the daemon under kills, storage faults, clock jumps and receiver outages.

Two policies run through each fault: `steady`, and `shifted`, which is restarted whenever it has
fired. The exit status is 1 if anything committed is lost or counted twice, or if the daemon does
not go on.

After each fault, the store must pass SQLite's integrity check, hold every pair that had been shown
and no reply twice, and give exactly the stored evidence on replay. Every alert must reach both
receivers under one id.
"""

import ctypes
import datetime
import inspect
import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks.common import Table, arguments
from monitor.cli.main import main as shiftwatch
from monitor.daemon.scheduler import dispatch
from monitor.policy.loaded import load_policy
from monitor.policy.tolerances import new_test
from monitor.rounds import run as running
from monitor.store.sqlite import BUSY_SECONDS, FILE_NAME
from tests.support import Answer, FakeServer, free_port, write_policy

FORK = multiprocessing.get_context("forkserver")
PRELOAD = [
    "anyio._backends._asyncio",
    "benchmarks.common",
    "httpcore",
    "monitor.betting.policy_test",
    "monitor.cli.main",
    "monitor.daemon.service",
    "tests.support",
]
POLICIES = ("steady", "shifted")
ROUTES = ("healthy", "flaky")
SEED = 0
PATIENCE = 30.0
"""The daemon has stalled after this many seconds without progress. Rounds are due every second."""


class Shared(ctypes.Structure):
    """This memory outlasts a kill. It holds what the daemon is doing and its clock's offset."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("ready", "round", "commit", "delivery")),
        *((name, ctypes.c_double) for name in ("commit_seconds", "offset")),
    )


def mark_phases(shared, committing):
    lock = threading.Lock()

    @contextmanager
    def during(phase):
        with lock:
            setattr(shared, phase, getattr(shared, phase) + 1)
        try:
            yield
        finally:
            with lock:
                setattr(shared, phase, getattr(shared, phase) - 1)

    def mark(owner, name, phase):
        inner = getattr(owner, name)
        assert inspect.iscoroutinefunction(inner)

        async def marked(*args, **keys):
            shared.ready = True
            with during(phase):
                return await inner(*args, **keys)

        setattr(owner, name, marked)

    def commit(*args, inner=running.commit):
        started = time.monotonic()
        with during("commit"):
            committing.release()
            result = inner(*args)
        shared.commit_seconds = time.monotonic() - started
        return result

    mark(running.Rounds, "regular", "round")
    mark(dispatch.Dispatcher, "_deliver", "delivery")
    running.commit = commit


def offset_clock(shared):
    """Move this process's wall clock by `shared.offset`, and leave its monotonic clock alone."""
    real_time, real = time.time, datetime.datetime

    class LikeReal(type):
        def __instancecheck__(cls, value):
            return isinstance(value, real)

    class Moved(real, metaclass=LikeReal):
        @classmethod
        def now(cls, tz=None):
            return real.fromtimestamp(time.time(), tz)

    time.time = lambda: real_time() + shared.offset
    for name, module in list(sys.modules.items()):
        if name.startswith(("apscheduler.", "monitor.")) and vars(module).get("datetime") is real:
            module.datetime = Moved


def command(words, log, shared, committing):
    """Run a `shiftwatch` command in a forked process."""
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    mark_phases(shared, committing)
    offset_clock(shared)
    shiftwatch(list(map(str, words)))


def model(seed):
    """Return a server whose replies all differ. The model `longer` says more."""
    rng, numbers = random.Random(seed), itertools.count()

    def respond(body):
        words = rng.randint(*((20, 30) if body["model"] == "longer" else (1, 10)))
        return f"{next(numbers):08}" + " word" * words

    server = FakeServer(respond)
    server.requests = deque(maxlen=0)
    return server


class Receiver:
    """A `Receiver` takes alerts. `taken` has the arrival times of each (id, status), in order."""

    def __init__(self):
        self.taken, self.ids = {}, defaultdict(set)
        self.taking = threading.Semaphore(0)
        self.server = FakeServer(self.accept)

    def accept(self, body):
        self.ids[body["policy"], body["epoch"], body["kind"]].add(body["id"])
        self.taken.setdefault((body["id"], body["status"]), []).append(time.time())
        self.taking.release()
        return {}

    @contextmanager
    def answering(self, respond):
        self.server.respond = respond
        yield
        self.server.respond = self.accept

    def unavailable(self):
        return self.answering(lambda _: Answer({}, 503))

    @contextmanager
    def hanging(self):
        over = threading.Event()
        with self.answering(lambda _: over.wait() and Answer({}, 503)):
            yield
        over.set()

    @contextmanager
    def refusing(self):
        address = self.server.server_address
        self.close()
        with socket.socket() as placeholder:  # This socket keeps the port without listening.
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind(address)
            yield
        self.server = FakeServer(self.accept, address[1])

    def blind(self):
        """Return the ids of the `no_data` alerts that have arrived."""
        return {
            alert_id
            for key, ids in list(self.ids.items())
            if key[2] == "no_data"
            for alert_id in ids
        }

    def close(self):
        self.server.__exit__()


class Audit:
    """An `Audit` compares the store with all that was shown, logged, received or stored before.

    `found` has a set of findings for each of `lost`, `twice` and `wrong`.
    """

    unwritable = False
    """While the store is unwritable, a `no_data` alert goes out before it is stored."""

    def __init__(self, policies, receivers):
        self.policies, self.receivers = policies, receivers
        self.shown, self.epochs = Counter(), dict.fromkeys(POLICIES, 1)
        self.found = defaultdict(set)
        self.rows, self.tests, self.replayed = {}, {}, Counter()
        self.alerts, self.owed = [], set()

    def expect(self, holds, kind, *finding):
        if not holds and finding not in self.found[kind]:
            self.found[kind].add(finding)
            print(f"{kind}:", *finding, file=sys.stderr)

    def check(self, path, events):
        # Receivers and the log are read first: whatever they hold must be committed by now.
        heard = {route: list(receiver.taken) for route, receiver in self.receivers.items()}
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("begin")
            verdict = db.execute("pragma integrity_check").fetchone()[0]
            self.expect(verdict == "ok", "wrong", "integrity", verdict)
            if db.execute("select 1 from sqlite_master where name = 'pairs'").fetchone():
                self._pairs(db, events)
                self._alerts(db, heard)
            else:
                self.expect(not (self.rows or self.shown), "lost", "the tables")

    def _pairs(self, db, events):
        query = "select policy, epoch, position, round, scores, reference, candidate from pairs"
        rows = {row[:3]: row[3:] for row in db.execute(f"{query} order by 1, 2, 3")}
        for key, row in self.rows.items():
            self.expect(rows.get(key) == row, "lost", "pair", *key)
        self.rows = rows
        replies = Counter(json.loads(side).get("text") for row in rows.values() for side in row[2:])
        for text, count in replies.items():
            self.expect(text is None or count == 1, "twice", "reply", text)
        positions, scores = defaultdict(list), defaultdict(list)
        for (policy, epoch, position), (number, both, *_) in rows.items():
            positions[policy, epoch].append(position)
            scores[policy, epoch, number].append(both)
        for key, count in self.shown.items():
            self.expect(len(positions[key]) >= count, "lost", "pairs shown", *key, count)
        logged = [event for event in events if event["event"] == "round"]
        keys = [(event["policy"], event["epoch"], event["round"]) for event in logged]
        for key, count in Counter(keys).items():
            self.expect(count == 1, "twice", "round logged", *key)
        for key, event in zip(keys, logged, strict=True):
            self.expect(len(scores[key]) == event["pairs"], "lost", "round logged", *key)
        epochs = db.execute("select * from epochs").fetchall()
        for epoch in epochs:
            key = epoch[:2]
            whole = list(range(1, epoch["pairs"] + 1))
            self.expect(positions[key] == whole, "wrong", "positions", *key)
            (behavior,) = json.loads(epoch["behaviors"])
            evidence = self._replay(key, epoch["rounds"], scores)
            self.expect(behavior["evidence"] == evidence, "wrong", "evidence", *key)
        for name, epoch, totals in db.execute("select name, epoch, totals from policies"):
            self.expect(epoch == self.epochs[name], "wrong", "an epoch began", name, epoch)
            for unit in ("pairs", "rounds"):
                total = json.loads(totals).get(unit, 0)
                stored = sum(row[unit] for row in epochs if row["policy"] == name)
                self.expect(total == stored, "wrong", "total", name, unit)

    def _replay(self, key, rounds, scores):
        """Return the evidence of a test that was never interrupted, saved or loaded."""
        if key not in self.tests:
            self.tests[key] = new_test(self.policies[key[0]], SEED)
        test = self.tests[key]
        for number in range(self.replayed[key] + 1, rounds + 1):
            if rows := [json.loads(both)["length"] for both in scores[*key, number]]:
                test.update({"length": np.array(rows, dtype=float).T})
        self.replayed[key] = rounds
        return asdict(test.evidence["length"])

    def _alerts(self, db, heard):
        self.alerts = db.execute("select * from alerts").fetchall()
        shifts = Counter((a["policy"], a["epoch"]) for a in self.alerts if a["kind"] == "shift")
        for key, test in self.tests.items():
            fired = test.evidence["length"].shifted
            self.expect(shifts[key] >= fired, "lost", "alert", *key)
            self.expect(shifts[key] <= fired, "twice", "alert", *key)
        messages = {(a["id"], "firing") for a in self.alerts}
        messages |= {(a["id"], "resolved") for a in self.alerts if a["resolved_at"]}
        query = "select route, alert, status from deliveries where outcome = 'pending'"
        self.owed = set(map(tuple, db.execute(query)))
        for route, receiver in self.receivers.items():
            for message in messages:
                safe = message in receiver.taken or (route, *message) in self.owed
                self.expect(safe, "lost", "message", route, *message)
            past_store = receiver.blind() if self.unwritable else ()
            for index, (alert, status) in enumerate(heard[route]):
                stored = (alert, status) in messages
                self.expect(stored or alert in past_store, "lost", "alert sent", alert, status)
                ordered = (alert, "firing") in heard[route][: index + 1]
                self.expect(ordered, "wrong", "resolved before firing", route, alert)
            for key, ids in list(receiver.ids.items()):
                self.expect(key[2] != "shift" or len(ids) == 1, "twice", "ids", route, *key)


class Rig(ExitStack):
    """A `Rig` runs a daemon on a new state, with its servers and its audit."""

    def __init__(self, pairs=16):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.state, self.log = self.folder / "state", self.folder / "daemon.log"
        self.state.mkdir()
        self.log.touch()
        self.receivers = {route: Receiver() for route in ROUTES}
        for receiver in self.receivers.values():
            self.callback(receiver.close)
        server = self.enter_context(model(SEED))
        routes = [
            {"type": "webhook", "name": route, "url": receiver.server.url, "timeout": "3s"}
            for route, receiver in self.receivers.items()
        ]
        self.policies = [
            write_policy(
                self.folder,
                server.endpoint(concurrency=4),
                server.endpoint(concurrency=4, model=candidate),
                name,
                schedule={"every": "1s", "pairs": size},
                alerts=routes,
                alpha=0.001,
                seed=SEED,
                device="cpu",
            )
            for name, candidate, size in zip(POLICIES, ("m", "longer"), (pairs, 32), strict=True)
        ]
        self.audit = Audit({p.stem: load_policy(p) for p in self.policies}, self.receivers)
        self.address = f"127.0.0.1:{free_port()}"
        self.client = self.enter_context(httpx.Client(trust_env=False, timeout=PATIENCE))
        self.shared, self.committing = FORK.RawValue(Shared), FORK.Semaphore(0)
        self.process, self.latest = None, {}
        self.callback(self.kill)

    def fork(self, log, *words):
        words = [*words, "--state", self.state]
        process = FORK.Process(target=command, args=[words, log, self.shared, self.committing])
        process.start()
        return process

    def start(self):
        self.shared.ready = self.shared.round = self.shared.commit = self.shared.delivery = 0
        self.latest = {}
        self.process = self.fork(self.log, "run", *self.policies, "--listen", self.address)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.join()

    def look(self):
        """Record what the API shows, and return whether it answered."""
        with suppress(httpx.HTTPError):
            answer = self.client.get(f"http://{self.address}/api/v1/policies").raise_for_status()
            self.latest = {policy["name"]: policy for policy in answer.json()}
            for name, policy in self.latest.items():
                key = name, policy["epoch"]
                self.audit.shown[key] = max(self.audit.shown[key], policy["pairs"])
            return True
        return False

    def watch(self, until=lambda: False, seconds=PATIENCE):
        """Return the seconds until the condition held, or None."""
        started = time.monotonic()
        while time.monotonic() - started < seconds:
            self.look()
            if until():
                return time.monotonic() - started
            time.sleep(0.1)
        return None

    def fired(self):
        policy = self.latest.get("shifted", {})
        return policy.get("state") == "shift" and policy["epoch"] == self.audit.epochs["shifted"]

    def restart_shifted(self):
        process = self.fork(self.folder / "ack.log", "ack", "shifted", "--restart")
        process.join()
        assert process.exitcode == 0, (self.folder / "ack.log").read_text()
        self.audit.epochs["shifted"] += 1

    def incident(self):
        """Resolve the shift, and see it found again."""
        self.restart_shifted()
        return self.watch(self.fired) is not None

    def warm_up(self):
        self.start()
        assert self.watch(self.fired, 120), self.log.read_text()

    def rounds(self, count):
        """Return the seconds until `steady` has committed `count` more rounds, or None."""
        self.watch(lambda: self.latest)
        goal = self.latest["steady"]["rounds"] + count
        return self.watch(lambda: self.latest["steady"]["rounds"] >= goal)

    def drained(self):
        """Return the seconds until no message is pending, or None."""
        return self.watch(
            lambda: not any(policy["pending_deliveries"] for policy in self.latest.values()),
            dispatch.MAX_BACKOFF + PATIENCE,
        )

    def events(self, name=None):
        lines = self.log.read_text().splitlines()
        events = [json.loads(line) for line in lines if line[:1] + line[-1:] == "{}"]
        return [event for event in events if name in (None, event["event"])]

    def check(self):
        path = self.state / FILE_NAME
        if not self.process.is_alive():
            # The audit reads a copy, so that the next daemon must recover the write-ahead log.
            shutil.rmtree(self.folder / "copy", ignore_errors=True)
            path = shutil.copytree(self.state, self.folder / "copy") / FILE_NAME
        self.audit.check(path, self.events())

    def finish(self):
        """See rounds and a new alert go through. Return whether all is well, and table cells."""
        resumed = self.rounds(2)
        going = resumed is not None and self.watch(self.fired) is not None and self.incident()
        self.drained()
        self.kill()
        self.check()
        audit = self.audit
        times = [t for receiver in self.receivers.values() for t in receiver.taken.values()]
        due = len(ROUTES) * sum(1 + bool(alert["resolved_at"]) for alert in audit.alerts)
        counts = [len(audit.found[kind]) for kind in ("lost", "twice", "wrong")]
        return going and len(times) == due and not any(counts), [
            f"{len(audit.rows):,}",
            *counts,
            f"{len(times)} of {due}",
            sum(len(arrivals) - 1 for arrivals in times),
            "yes" if going else f"no: none in {PATIENCE:.0f} s",
        ]


def kills(rig, count, seed):
    """Kill the daemon `count` times. Some kills wait for a commit or delivery, which are brief."""
    rng, shared, landed = random.Random(seed), rig.shared, Counter()
    with Rig() as trial:
        for _ in range(2):  # The first start waits for the fork server's imports.
            trial.kill()
            shutil.rmtree(trial.state)
            trial.start()
            started = time.monotonic()
            while not trial.shared.ready and trial.process.is_alive():
                time.sleep(0.005)
        start_up = time.monotonic() - started

    def strike(aim, fraction, skipped):
        if cue := {"commit": rig.committing, "delivery": rig.receivers["flaky"].taking}.get(aim):
            while cue.acquire(False):
                pass
            for _ in range(1 + skipped * (aim == "commit")):
                cue.acquire(timeout=PATIENCE)
        spans = {"start-up": start_up, "commit": shared.commit_seconds, "delivery": 0.005}
        time.sleep(fraction * spans.get(aim, 2.0))
        rig.process.kill()

    aims = rng.choices(["start-up", "any", "commit", "delivery"], [10, 50, 30, 10], k=count)
    aims[:5] = ["start-up"] * len(aims[:5])  # These kills come while the tables are being made.
    for aim in aims:
        rig.start()
        if aim != "start-up":
            assert rig.watch(lambda: rig.latest), rig.log.read_text()
            if rig.fired():
                rig.restart_shifted()
        killer = threading.Thread(target=strike, args=[aim, rng.random(), rng.randrange(2)])
        killer.start()
        while killer.is_alive():
            rig.look()
            killer.join(0.1)
        rig.process.join()
        assert rig.process.exitcode == -9, rig.log.read_text()
        phases = [f"in a {p}" for p in ("commit", "delivery", "round") if getattr(shared, p)]
        landed[[*phases, "between rounds"][0] if shared.ready else "in start-up"] += 1
        rig.check()
    rig.start()
    return ", ".join(f"{number} {phase}" for phase, number in landed.most_common())


def unwritable(rig, fault):
    """Hold the fault for two failed rounds, a delivery that cannot be recorded, and its alert."""
    rig.warm_up()
    with ExitStack() as held:
        with rig.receivers["flaky"].unavailable():
            assert rig.incident()
            held.enter_context(fault)
            started = time.monotonic()
            assert rig.watch(lambda: rig.events("round failed"), 120), "the fault had no effect"
        rig.watch(
            lambda: len(rig.events("round failed")) > 1 and rig.events("delivery not recorded"),
            8 * BUSY_SECONDS,
        )
        assert rig.watch(rig.receivers["flaky"].blind, 120), "no alert said that there is no data"
        answered = rig.look()
        rig.audit.unwritable = True
        rig.check()
        rig.audit.unwritable = False
    lasted = time.monotonic() - started
    resumed = rig.rounds(1)
    return (
        f"{lasted:.0f} s, {len(rig.events('round failed'))} rounds failed, "
        f"the API {'answered' if answered else 'failed'}; next round {after(resumed)}"
    )


def after(seconds):
    return f"not within {PATIENCE:.0f} s" if seconds is None else f"after {seconds:.1f} s"


def full_disk(rig):
    @contextmanager
    def filled():
        ballast = rig.state / "ballast"
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(4096))
        yield
        ballast.unlink()

    @contextmanager
    def limited():
        limit = partial(resource.prlimit, rig.process.pid, resource.RLIMIT_FSIZE)
        before = limit()
        limit(((rig.state / f"{FILE_NAME}-wal").stat().st_size, before[1]))
        yield
        limit(before)

    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", rig.state]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        return f"RLIMIT_FSIZE, as no tmpfs could be mounted: {unwritable(rig, limited())}"
    rig.callback(subprocess.run, ["umount", rig.state], check=True)
    rig.callback(rig.kill)
    return f"tmpfs: {unwritable(rig, filled())}"


def locked_database(rig):
    @contextmanager
    def locked():
        with closing(sqlite3.connect(rig.state / FILE_NAME, isolation_level=None)) as db:
            db.execute("begin immediate")
            yield

    return unwritable(rig, locked())


def clock_jump(rig, seconds):
    rig.warm_up()
    with rig.receivers["flaky"].unavailable():
        assert rig.incident()
        rig.shared.offset = seconds
    # One round may be under way and another due, so only the third shows that the schedule works.
    resumed, delivered = rig.rounds(3), rig.drained()
    rig.check()
    if resumed is not None:
        stamp = datetime.datetime.fromisoformat(rig.latest["steady"]["last_round_at"])
        assert abs(stamp.timestamp() - time.time() - seconds) < 600, "the clock did not move"
    pending = "stuck" if delivered is None else "delivered"
    return f"third round {after(resumed)}; pending messages {pending}"


def outage(rig, fault):
    rig.warm_up()
    healthy, flaky = (rig.receivers[route] for route in ROUTES)
    rig.drained()
    started = time.time()
    with fault(flaky):
        for _ in range(3):
            assert rig.incident()
            rig.watch(seconds=2)
        rig.check()
        lasted, owed = time.time() - started, sum(key[0] == "flaky" for key in rig.audit.owed)
        assert owed and rig.events("delivery failed"), "the fault had no effect"
        delay = max(
            healthy.taken.get((alert["id"], "firing"), [np.inf])[0] - alert["fired_at"]
            for alert in rig.audit.alerts
            if alert["fired_at"] > started
        )
        rig.audit.expect(np.isfinite(delay), "wrong", "the healthy receiver waited")
    return (
        f"{lasted:.0f} s, {owed} messages held and delivered {after(rig.drained())}; "
        f"the healthy receiver had each alert within {delay:.1f} s"
    )


def main():
    options = arguments(__doc__, kills=100, seed=0, only="")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A process with threads cannot be forked safely.
    FORK.set_forkserver_preload(PRELOAD)
    faults = {
        f"{options.kills} kills": (64, partial(kills, count=options.kills, seed=options.seed)),
        "full disk": (8, full_disk),
        "locked database": (8, locked_database),
        "clock 3 days forward": (8, partial(clock_jump, seconds=3 * 86400)),
        "clock 6 hours back": (8, partial(clock_jump, seconds=-6 * 3600)),
        "receiver refuses connections": (8, partial(outage, fault=Receiver.refusing)),
        "receiver answers 503": (8, partial(outage, fault=Receiver.unavailable)),
        "receiver hangs": (8, partial(outage, fault=Receiver.hanging)),
    }
    table = Table(
        "faults",
        *("fault", "what happened", "pairs stored", "lost", "counted twice", "other failed checks"),
        *("messages delivered", "sent again", "rounds go on"),
    )
    passed = True
    for name, (pairs, fault) in faults.items():
        if re.search(options.only, name):
            with Rig(pairs) as rig:
                story = fault(rig)
                fine, cells = rig.finish()
            table.row(name, story, *cells)
            passed &= fine
    sys.exit(not passed)


if __name__ == "__main__":
    main()
