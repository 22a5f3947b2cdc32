"""This benchmark measures a daemon that is given twice the rounds that it can run.

Its capacity is measured first, in the same run: the rounds a second of a few policies that are
always due, which keep the daemon busy and give it no queue to manage. The fleet's interval is then
set so that twice as many come due.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import Table, arguments
from benchmarks.fleet import BEHAVIORS, age, model_server
from tests.support import DaemonProcess, FakeServer, write_policy

FEW = 24
WATCHED = ("/-/healthy", "/-/ready", "/metrics")


def write_fleet(folder, endpoint, count, every, **keys):
    keys |= {"schedule": {"every": every, "pairs": 8}, "behaviors": BEHAVIORS}
    for number in range(count):
        write_policy(folder, endpoint, endpoint, f"p{number:04}", **keys)


def start(stack, folder, halved):
    """Return the daemon and its seconds to start. If `halved`, a busy loop shares its core."""
    daemon, began = DaemonProcess(folder, folder.parent / "state"), time.monotonic()
    if halved:
        pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
        daemon.command = pinned + daemon.command
        stack.callback(subprocess.Popen([*pinned, sys.executable, "-c", "while True: pass"]).kill)
    return stack.enter_context(daemon), time.monotonic() - began


def observe(daemon, seconds, count=0):
    """Return the rounds per second, and each route's slowest answer, asking every two seconds."""

    def rounds():
        return daemon.log.read_text().count('"event": "round"')

    before, began, slowest = rounds(), time.monotonic(), dict.fromkeys(WATCHED, 0.0)
    while time.monotonic() < began + seconds or rounds() < before + count:
        for path in WATCHED:
            took = daemon.client.get(path).raise_for_status().elapsed.total_seconds()
            slowest[path] = max(slowest[path], took)
        time.sleep(2)
    return (rounds() - before) / (time.monotonic() - began), slowest


def main():
    options = arguments(__doc__, policies=500, seconds=60, halved=1)
    table = Table("overload", "figure", "value")
    with (
        tempfile.TemporaryDirectory() as name,
        model_server() as (endpoint, _),
        FakeServer() as hook,
    ):
        (folder := Path(name) / "policies").mkdir()
        (few := Path(name) / "few").mkdir()
        write_fleet(folder, endpoint, options.policies, 60)
        age(Path(name) / "state", folder)
        write_fleet(few, endpoint, FEW, 1)

        def capacity():
            with ExitStack() as stack:
                daemon, _ = start(stack, few, options.halved)
                observe(daemon, 10)
                return observe(daemon, options.seconds)[0]

        before = capacity()
        every = round(options.policies / (2 * before))
        write_fleet(
            folder, endpoint, options.policies, every, alerts=[{"type": "webhook", "url": hook.url}]
        )
        with ExitStack() as stack:
            daemon, ready = start(stack, folder, options.halved)
            # A policy's first round also reads its recent pairs, so those are measured apart.
            first, early = observe(daemon, 0, options.policies)
            done, slowest = observe(daemon, max(options.seconds, 2 * every))
            missed = daemon.metric("rounds_missed_total")
            states = {policy["state"] for policy in daemon.client.get("/api/v1/policies").json()}
        after = capacity()
    table.row("capacity before and after, rounds a second", f"{before:.2f}, {after:.2f}")
    table.row("due", f"{options.policies / every:.2f}: {options.policies} policies every {every} s")
    table.row("done", f"{done:.2f}: {2 * done / (before + after):.0%} of capacity")
    table.row("done in the policies' first rounds", f"{first:.2f}")
    table.row("seconds until ready", f"{ready:.0f}")
    for path in WATCHED:
        table.row(
            f"slowest {path}, at first and later", f"{early[path]:.2f} s, {slowest[path]:.2f} s"
        )
    table.row("rounds skipped", f"{missed:.0f}")
    table.row("states", ", ".join(sorted(states)))
    table.row("alerts", ", ".join(f"{body['kind']} {body['status']}" for body in hook.bodies))


if __name__ == "__main__":
    main()
