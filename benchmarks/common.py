"""This module gives the benchmarks their flags, data, parallel streams and tables."""

import argparse
import multiprocessing
import os
from functools import cache
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

ALPHA = 0.05
RESULTS = Path(__file__).parent / "results"


def arguments(description, **options):
    """Parse the command line. `options` are further flags with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    for name, default in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    return parser.parse_args()


@cache
def toxicity(data, name):
    return np.loadtxt(data / f"toxicity-{name}.csv", delimiter=",", skiprows=1)


def stream(data, name, number, pairs, unchanged=0):
    """Return shuffled pairs, of which the first `unchanged` have their sides swapped at random."""
    rng = np.random.default_rng(number)
    rows = rng.permutation(toxicity(data, name))[: unchanged + pairs]
    rows[:unchanged] = rng.permuted(rows[:unchanged], axis=1)
    return rows


def detect(test, rows, step=50):
    """Return the number of pairs until the test fires, or infinity."""
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        if detected_at := test.update(chunk[:, 0], chunk[:, 1]).detected_at:
            return detected_at
    return np.inf


def parallel(function, jobs):
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        return pool.starmap(function, jobs, chunksize=1)


def speed(found):
    """Format the median pairs to detection, and the share of streams that found the shift."""
    median, share = np.median(found), np.isfinite(found).mean()
    return f"{median:,.0f} ({share:.0%})" if np.isfinite(median) else f"none ({share:.0%})"


def rate(events):
    """Format the share of true events with its exact 95% interval."""
    count = int(np.sum(events))
    low, high = binomtest(count, len(events)).proportion_ci()
    return f"{count} of {len(events)}: {count / len(events):.1%} ({low:.1%} to {high:.1%})"


class Table:
    """A `Table` prints and saves Markdown, one row at a time."""

    def __init__(self, name, *columns):
        RESULTS.mkdir(exist_ok=True)
        self.path = RESULTS / f"{name}.md"
        self.path.write_text("")
        print(f"\n{self.path}")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        line = f"| {' | '.join(map(str, cells))} |"
        print(line, flush=True)
        with self.path.open("a") as file:
            file.write(line + "\n")
