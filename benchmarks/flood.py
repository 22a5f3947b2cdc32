"""This benchmark posts a million rows of 2 KB as fast as a daemon takes them, while it tests them.

The baseline is a server of the same stack that only appends each body to a file and syncs it.

Two senders, which share the daemon's cores, post batches to a canary policy. Every row has a
different unit. A second policy with prompts runs meanwhile, to show how much the flood delays other
rounds, pages and scrapes.
"""

import json
import multiprocessing
import os
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.common import Table, arguments
from tests.support import DaemonProcess, FakeServer, free_port, wait_for, write_policy
from tests.support.services import PostgresServer
from tests.support.traffic import LENGTH, THUMBS, traffic_policy

PATH = "/api/v1/policies/bot/traffic"
WATCHED = ("/metrics", "/policies/bot", "/api/v1/policies/bot/verdict")
SENDERS, ROW_BYTES = 2, 2048
_FORK = multiprocessing.get_context("fork")


def send(url, number, rows, batch, sent):
    """Post rows that each have a different unit, and text that compresses no better than prose."""
    rng = random.Random(number)
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(2, 9))) for _ in range(5000)]
    texts = [" ".join(rng.choices(words, k=200))[: ROW_BYTES // 2 - 60] for _ in range(4000)]
    with httpx.Client(headers={"authorization": "Bearer t"}, trust_env=False, timeout=60) as client:
        for start in range(0, rows, batch):
            body = "\n".join(
                f'{{"id": "{number}-{n}", "unit": "u{number}-{n}", "scores": {{"thumbs": '
                f'{int(rng.random() < 0.8)}}}, "side": "{rng.choice(["reference", "candidate"])}", '
                f'"prompt": "{rng.choice(texts)}", "reply": "{rng.choice(texts)}"}}'
                for n in range(start, start + batch)
            )
            while (answer := client.post(url, content=body)).status_code == 429:
                time.sleep(1)
            answer.raise_for_status()
            with sent.get_lock():
                sent.value += batch


def flood(url, rows, batch, meanwhile):
    """Return the rows posted per second. `meanwhile` is called repeatedly with the count so far."""
    sent, began = _FORK.Value("q", 0), time.monotonic()
    jobs = [(url, n, rows // SENDERS, batch, sent) for n in range(SENDERS)]
    senders = [_FORK.Process(target=send, args=job) for job in jobs]
    for sender in senders:
        sender.start()
    while any(sender.is_alive() for sender in senders):
        meanwhile(sent.value)
    assert sent.value == rows
    return rows / (time.monotonic() - began)


def baseline(folder, rows, batch):
    async def append(request):
        with (folder / "bodies").open("ab") as file:
            file.write(await request.body())
            os.fsync(file.fileno())
        return Response(status_code=202)

    app, port = Starlette(routes=[Route("/", append, methods=["POST"])]), free_port()
    server = _FORK.Process(target=lambda: uvicorn.run(app, port=port, log_level="error"))
    server.start()
    url = f"http://127.0.0.1:{port}/"
    wait_for(lambda: httpx.post(url, trust_env=False))
    speed = flood(url, rows, batch, lambda _: time.sleep(0.05))
    server.kill()
    return speed


class Watch:
    """A `Watch` records response times, memory, and the rounds of the policy that sends prompts."""

    def __init__(self, daemon):
        self.daemon, self.times, self.memory = daemon, {path: [] for path in WATCHED}, []
        self._logged, self._began = len(daemon.log.read_text()), time.monotonic()

    def __call__(self, sent):
        for path, times in self.times.items():
            times.append(self.daemon.client.get(path).raise_for_status().elapsed.total_seconds())
        pages = int(Path(f"/proc/{self.daemon.process.pid}/statm").read_text().split()[1])
        self.memory.append((sent, pages * os.sysconf("SC_PAGE_SIZE") / 2**20))
        time.sleep(0.5)

    def summary(self):
        log = map(json.loads, self.daemon.log.read_text()[self._logged :].splitlines())
        rounds = [
            o["seconds"] for o in log if (o["event"], o.get("policy")) == ("round", "prompts")
        ]
        found = {**self.times, "a round of prompts": rounds}
        shown = {
            n: "{:.0f}, {:.0f}".format(*1000 * np.quantile(t, [0.5, 0.99]))
            for n, t in found.items()
        }
        return shown | {
            "its rounds a second": f"{len(rounds) / (time.monotonic() - self._began):.2f}"
        }


def main():
    options = arguments(__doc__, rows=1_000_000, batch=500, postgresql=0)
    table = Table("flood_postgresql" if options.postgresql else "flood", "figure", "value")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bare = baseline(folder, 100_000, options.batch)
        state, model = folder / "state", stack.enter_context(FakeServer())
        if options.postgresql:
            state = stack.enter_context(PostgresServer()).new_database()
        keys = {"schedule": {"every": "2s"}, "traffic": {"settle": "5s"}}
        traffic_policy(folder, "canary", [THUMBS, LENGTH], **keys)
        write_policy(folder, model, model, "prompts", schedule={"every": "1s", "pairs": 8})
        env = os.environ | {"SHIFTWATCH_TRAFFIC_TOKEN": "t"}
        daemon = stack.enter_context(DaemonProcess(folder, state, env=env, log=folder / "log"))
        wait_for(lambda: daemon.policy("prompts")["pairs"] > 40)
        idle = Watch(daemon)
        for _ in range(30):
            idle(0)
        quiet, watch = idle.summary(), Watch(daemon)
        speed = flood(daemon.url + PATH, options.rows, options.batch, watch)
        busy = watch.summary()
        wait_for(lambda: not daemon.policy()["traffic"]["queued"], 300)
        policy, refused = daemon.policy(), daemon.metric("traffic_refused_total")
        missed = daemon.metric("rounds_missed_total", policy="prompts")
    table.row("rows a second", f"{speed:,.0f}, beside {bare:,.0f} for the baseline")
    counts = ", ".join(
        f"{policy['traffic'][fate]:,} {fate}" for fate in ("received", "used", "left_over")
    )
    table.row(
        "rows", f"{counts}; {refused:.0f} requests refused; shift: {policy['state'] == 'shift'}"
    )
    fifths = [[mb for n, mb in watch.memory if 5 * n // (options.rows + 1) == k] for k in range(5)]
    table.row("most memory in each fifth, MiB", ", ".join(f"{max(sizes):.0f}" for sizes in fifths))
    for name in quiet:
        unit = "" if "second" in name else ": median and p99 in ms"
        table.row(f"{name}{unit}", f"{busy[name]}; without the flood {quiet[name]}")
    table.row("rounds of prompts skipped", f"{missed:.0f}")


if __name__ == "__main__":
    main()
