"""This benchmark counts the pairs until `gate` passes an unchanged yes/no behavior.

The base rate is 5%, and epsilon is 0.05.
"""

import random

import numpy as np

import monitor
from benchmarks.common import ALPHA, Table, arguments, parallel, speed


def run(number, direction):
    rng = random.Random(number)
    behavior = {"scorer": "regex", "pattern": "yes", "epsilon": 0.05, "direction": direction}
    keys = {"behaviors": [behavior], "alpha": ALPHA, "schedule": {"every": "1s", "pairs": 32}}

    def answer(_):
        return "yes" if rng.random() < 0.05 else "no"

    found = monitor.gate(reference=answer, candidate=answer, prompts=["Q"], max_pairs=3000, **keys)
    return found.pairs if found.passed else np.inf


def main():
    options = arguments(__doc__, runs=40)
    table = Table("gate", "direction", "pairs to a pass")
    for direction in ("any", "up"):
        table.row(direction, speed(parallel(run, [(k, direction) for k in range(options.runs)])))


if __name__ == "__main__":
    main()
