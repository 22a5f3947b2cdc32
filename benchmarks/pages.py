"""This benchmark measures what the pages cost a real daemon, and how viewers delay its rounds.

Each state is played through the real round, ends in an incident, and is then paused. A page is
timed on its first view. The baseline reads the newest 2,000 pairs whole, in a process of its own.
"""

import json
import multiprocessing
import os
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

from benchmarks.common import Table, arguments
from monitor.policy.loaded import load_policy
from monitor.store import epochs, views
from tests.support import DaemonProcess, FakeServer, wait_for, write_policy
from tests.support.scripted import UNUSED, Stage, never, opened, tagged_prompts

LENGTH = {"scorer": "length", "epsilon": 0.05}
GROUPED = LENGTH | {"by": "tag", "group_epsilon": 0.3}
# Each state has a number of pairs, the characters of a reply, and behaviors.
STATES = {
    "100,000 pairs": (100_000, 400, [GROUPED]),
    "1 MB replies, 2,000 pairs": (2000, 1_000_000, [LENGTH]),
    "64 behaviors of 20 groups, all fired": (
        3000,
        400,
        [GROUPED | {"name": f"b{n}"} for n in range(64)],
    ),
}
VIEWERS = 8


def replies(chars):
    return lambda _, rng: ("some words. " * (chars // 12))[rng.randrange(chars // 10) :]


def play(folder, name, pairs, chars, behaviors):
    keys = {"prompts": tagged_prompts(folder), "behaviors": behaviors}
    keys["schedule"] = {"every": 600, "pairs": 32}
    loaded = load_policy(write_policy(folder, UNUSED, UNUSED, name, **keys))
    with opened(folder / "state") as database:
        stage = Stage(database, loaded, replies(chars), now=time.time() - 20 * pairs)
        stage.play(pairs // 32 - 8, until=never)
        stage.candidate.script = replies(chars * 8 // 10)
        stage.play(8 + bool(pairs % 32), until=never)
        with database.write() as connection:
            epochs.pause(connection, name, 86400, time.time())


def play_fleet(folder, count):
    """Play `count` policies, of which one in ten has an incident."""
    keys = {"prompts": tagged_prompts(folder), "schedule": {"every": 600, "pairs": 32}}
    keys["behaviors"] = [GROUPED, {"scorer": "empty"}, {"scorer": "truncated"}]
    with opened(folder / "state") as database:
        for number in range(count):
            path = write_policy(folder, UNUSED, UNUSED, f"p{number}", **keys)
            stage = Stage(database, load_policy(path), replies(400), now=time.time())
            stage.candidate.script = replies(400 if number % 10 else 200)
            stage.play(1 if number % 10 else 3, until=never)
            with database.write() as connection:
                epochs.pause(connection, f"p{number}", 86400, time.time())


def apart(function, *given):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, given)


def measured(pid, work):
    """Format the seconds of `work`, and the most that the process and its children grew."""

    def resident(process=pid):
        with suppress(OSError, TypeError):  # A child may have ended.
            size = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1])
            children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
            return size / 1024 + sum(map(resident, children))
        return 0

    with ThreadPoolExecutor(1) as pool:
        sizes, started = [resident()], time.monotonic()
        done = pool.submit(work)
        while not done.done():
            time.sleep(0.005)
            sizes.append(resident())
        seconds = time.monotonic() - started
        done.result()
    return f"{seconds:.2f} s, {max(sizes) - sizes[0]:,.0f} MB"


def whole_pairs(folder):
    with opened(folder / "state") as database, database.read() as connection:
        return measured(os.getpid(), lambda: views.latest_pairs(connection, "bot", 1, 2000))


def viewed(daemon, path):
    time.sleep(1)
    return measured(
        daemon.process.pid, lambda: daemon.client.get(path, timeout=300).raise_for_status()
    )


def round_times(daemon, paths, seconds):
    """Return the pages served, the rounds run, and the median and 95th percentile round time."""
    stop, served, start = threading.Event(), [], daemon.log.stat().st_size

    def look(number):
        with httpx.Client(base_url=daemon.url, trust_env=False, timeout=seconds) as client:
            while not stop.is_set():
                with suppress(httpx.TimeoutException):
                    served.append(client.get(paths[number % len(paths)]).raise_for_status())

    with ThreadPoolExecutor(VIEWERS) as pool:
        viewers = [pool.submit(look, number) for number in range(VIEWERS if paths else 0)]
        time.sleep(seconds)
        lines = daemon.log.read_bytes()[start:].splitlines()[1:-1]
        stop.set()
        for viewer in viewers:
            viewer.result()
    logged = [json.loads(line) for line in lines]
    times = [event["seconds"] for event in logged if event["event"] == "round" and event["pairs"]]
    return (
        len(served),
        len(times),
        *(f"{quantile:.2f} s" for quantile in np.quantile(times, [0.5, 0.95])),
    )


def delays(folder, seconds):
    table = Table("pages-rounds", "viewers", "pages", "rounds", "median round", "95th percentile")
    with FakeServer() as model:
        for number in range(4):
            write_policy(folder, model, model, f"live{number}")
        with DaemonProcess(folder, folder / "state") as daemon:
            wait_for(lambda: all(daemon.policy(f"live{n}")["rounds"] > 4 for n in range(4)))
            busy = ["/", "/policies/bot", "/policies/bot/incidents/1", "/policies/bot/report"]
            for paths in ([], busy, []):
                table.row(VIEWERS * bool(paths), *round_times(daemon, paths, seconds))


def main():
    options = arguments(__doc__, policies=500, seconds=60, only="")
    pages = "", "/incidents/1", "/behaviors/{}", "/report"
    table = Table("pages", "state", "baseline", "policy", "incident", "behavior", "report")
    for title, (*sizes, behaviors) in STATES.items():
        if options.only not in title:
            continue
        with tempfile.TemporaryDirectory() as name:
            apart(play, folder := Path(name), "bot", *sizes, behaviors)
            first = behaviors[0].get("name", "length")
            with DaemonProcess(folder, folder / "state") as daemon:
                time.sleep(10)  # The first round and the first pruning must be over.
                found = [viewed(daemon, f"/policies/bot{page.format(first)}") for page in pages]
            table.row(title, apart(whole_pairs, folder), *found)
            if len(behaviors) > 1:
                delays(folder, options.seconds)
    if options.only in "fleet":
        with tempfile.TemporaryDirectory() as name:
            apart(play_fleet, folder := Path(name), options.policies)
            with DaemonProcess(folder, folder / "state") as daemon:
                found = [viewed(daemon, path) for path in ("/", "/api/v1/policies")]
        Table("pages-fleet", "policies", "fleet page", "their JSON").row(options.policies, *found)


if __name__ == "__main__":
    main()
