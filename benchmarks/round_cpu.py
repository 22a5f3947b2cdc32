"""This benchmark measures the daemon's CPU for a small policy's round, beside another commit's.

The two daemons run side by side, since a machine's speed wanders, on copies of one state. All
of a process's CPU counts, also that of its background work. A policy's first round after a start
does more than later ones, and is shown apart.
"""

import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import Table, arguments
from benchmarks.equivalence import ROOT, python, unpack
from benchmarks.fleet import BEHAVIORS, cpu_seconds, model_server
from tests.support import DaemonProcess, wait_for, write_policy

LATER_ROUNDS = 3
"""An old test learns from 24 pairs at a time, and so in one round of three."""


def age(commit, tree, state, policies):
    """Age the state with that commit's `age`, since a daemon cannot open a later commit's state."""
    source = subprocess.check_output(["git", "show", f"{commit}:benchmarks/fleet.py"], cwd=ROOT)
    (tree / "fleet.py").write_bytes(source)
    code = "import sys, pathlib, fleet; fleet.age(*map(pathlib.Path, sys.argv[1:]))"
    with python(tree, "-c", code, state, policies) as process:
        assert not process.wait()


def measure(options, policies, tree, state):
    """Return the CPU milliseconds of the policies' first rounds, and of later ones."""
    # Without a safe path, the working directory's `monitor` would be the one that runs.
    env = os.environ | {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}
    with DaemonProcess(policies, state, env=env) as daemon:

        def rounds():
            return daemon.log.read_text().count('"event": "round"')

        def cost(until):
            before, cpu = rounds(), cpu_seconds([daemon.process.pid])
            wait_for(lambda: rounds() >= until, 90 + LATER_ROUNDS * options.every)
            return (cpu_seconds([daemon.process.pid]) - cpu) / (rounds() - before) * 1000

        costs = cost(options.policies), cost((1 + LATER_ROUNDS) * options.policies)
    log = daemon.log.read_text()
    assert log.count('"pairs": 8') == rounds() and '"epoch": 2' not in log, log
    return costs


def main():
    options = arguments(__doc__, against="dd9bb11", policies=100, every=10, turns=1)
    columns = f"CPU ms a round, {options.against}", "working tree", "ratio"
    table = Table("round_cpu", "tests", "rounds", *columns)
    with tempfile.TemporaryDirectory() as name, model_server() as (endpoint, _):
        folder = Path(name).resolve()
        other, policies = folder / "other", folder / "policies"
        unpack(options.against, other)
        for subfolder in policies, folder / "fresh":
            subfolder.mkdir()
        keys = {"schedule": {"every": options.every, "pairs": 8}, "behaviors": BEHAVIORS}
        for number in range(options.policies):
            write_policy(policies, endpoint, endpoint, f"p{number:04}", **keys)
        age(options.against, other, folder / "aged", policies)
        trees = [other, ROOT]
        for tests in "fresh", "aged":
            found = defaultdict(list)
            for _ in range(options.turns):
                with tempfile.TemporaryDirectory() as copies, ThreadPoolExecutor() as pool:
                    states = (shutil.copytree(folder / tests, Path(copies) / n) for n in "ab")
                    costs = pool.map(partial(measure, options, policies), trees, states)
                    for tree, cost in zip(trees, costs, strict=True):
                        found[tree].append(cost)
            for index, rounds in enumerate(["first", f"next {LATER_ROUNDS}"]):
                theirs, ours = (fmean(turn[index] for turn in found[t]) for t in (other, ROOT))
                table.row(tests, rounds, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
