"""This benchmark measures a user's scorer in a child process, beside a commit without one.

The two daemons run side by side, and all of their policies share one scorer. CPU and memory count
the daemon with its children. Memory is the proportional set size, so shared pages count once.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import Table, arguments
from benchmarks.equivalence import ROOT, unpack
from benchmarks.fleet import cpu_seconds, model_server
from tests.support import DaemonProcess, wait_for, write_policy
from tests.support.services import descendants

ROUNDS = 4
CHECKS = """
from monitor import Scorer

def plain(prompt, reply):
    return reply.text.count("e")

class Telling(Scorer):
    def score_one(self, prompt, reply):
        return plain(prompt, reply)

    def extracted_from(self, prompt, reply):
        return reply.text[:20]

    def can_read(self, prompt, reply):
        return reply.text.isascii()
"""
SCORERS = {"a function": "plain", "with `extracted_from` and `can_read`": "Telling"}


def megabytes(pids):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(rollup.split("Pss:")[1].split()[0]) for rollup in rollups) >> 10


def measure(options, policies, tree, state):
    """Return the CPU milliseconds of a round after a policy's first, and the megabytes."""
    env = os.environ | {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}
    with DaemonProcess(policies, state, env=env) as daemon:

        def rounds():
            return daemon.log.read_text().count('"event": "round"')

        wait_for(lambda: rounds() >= options.policies)
        pids = [daemon.process.pid, *descendants(daemon.process.pid)]
        before, cpu = rounds(), cpu_seconds(pids)
        wait_for(lambda: rounds() >= before + ROUNDS * options.policies, 300)
        found = (cpu_seconds(pids) - cpu) / (rounds() - before) * 1000, megabytes(pids)
    assert '"error"' not in daemon.log.read_text(), daemon.log.read_text()
    return found


def main():
    options = arguments(__doc__, against="3e728f1", policies=30, every=6)
    columns = f"CPU ms a round, {options.against}", "now", f"MB, {options.against}", "now"
    table = Table("isolation", "scorer", *columns)
    with tempfile.TemporaryDirectory() as name, model_server() as (endpoint, _):
        folder = Path(name).resolve()
        unpack(options.against, other := folder / "other")
        for title, scorer in SCORERS.items():
            (policies := folder / scorer).mkdir()
            (policies / "checks.py").write_text(CHECKS)
            keys = {"schedule": {"every": options.every, "pairs": 8}}
            keys["behaviors"] = [{"scorer": f"checks:{scorer}"}]
            for number in range(options.policies):
                write_policy(policies, endpoint, endpoint, f"p{number:04}", **keys)
            with ThreadPoolExecutor() as pool:
                states = [folder / f"{scorer}-{side}" for side in "ab"]
                theirs, ours = pool.map(partial(measure, options, policies), [other, ROOT], states)
            table.row(title, f"{theirs[0]:.1f}", f"{ours[0]:.1f}", theirs[1], ours[1])


if __name__ == "__main__":
    main()
