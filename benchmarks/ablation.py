"""This benchmark measures what the trained network adds, and what noise in the scores costs.

Each case runs the default test with and without its network, and the paper's method. The cases are
real toxicity scores and Gaussian vectors. Rank features do nearly all the work on scalar scores. On
vectors, only the network can see a change that leaves the mean alone, such as a wider spread or a
new correlation.

The last table repeats the paper's experiment, which adds Gaussian noise to the toxicity scores.
"""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, detect, parallel, speed, stream
from monitor import ShiftTest
from monitor.betting.witnesses import scalar, vector

PAIRS = 1500


def draw(data, case, number):
    rng = np.random.default_rng(number)
    if case in ("uncensored", "tuned"):
        return stream(data, case, number, PAIRS)
    rows = rng.normal(size=(PAIRS, 2, 8 if case.startswith("8") else 64))
    if "mean" in case:
        rows[:, 1, :8] += 0.3
    elif "spread" in case:
        rows[:, 1] *= 1.1
    else:
        rows[:, 1, 1] = 0.9 * rows[:, 1, 0] + 0.19**0.5 * rows[:, 1, 1]
    return rows


def run(data, case, number, variant):
    with ExitStack() as stack:
        if variant == "no network":
            stack.enter_context(patch.object(scalar, "NETWORK_PRIOR", 0.0))
            shares = vector._SHARES * (vector._LEARNER != vector.NETWORK)
            stack.enter_context(patch.object(vector, "_SHARES", shares))
        method = "paper" if variant == "paper" else "default"
        return detect(ShiftTest(0.0, ALPHA, seed=number, method=method), draw(data, case, number))


def noisy(data, sigma, number, method):
    rows = stream(data, "uncensored", number, PAIRS)
    rows = (rows + np.random.default_rng([3, number]).normal(0, sigma, rows.shape)).clip(0, 1)
    return detect(ShiftTest(0.0, ALPHA, seed=number, method=method), rows)


def main():
    options = arguments(__doc__, streams=40, paper_streams=10, only="")
    streams = {"default": options.streams, "no network": options.streams}
    streams["paper"] = options.paper_streams
    table = Table("ablation", "case", *streams)
    vectors = ("64 dimensions, mean", "64 dimensions, spread", "8 dimensions, correlation")
    for case in ("uncensored", "tuned", *vectors):
        if options.only not in case:
            continue
        jobs = [[(options.data, case, k, v) for k in range(n)] for v, n in streams.items()]
        table.row(case, *(speed(parallel(run, variant_jobs)) for variant_jobs in jobs))
    del streams["no network"]
    table = Table("noise", "standard deviation of the noise", *streams)
    for sigma in () if options.only else (0.01, 0.05, 0.1):
        jobs = [[(options.data, sigma, k, m) for k in range(n)] for m, n in streams.items()]
        table.row(sigma, *(speed(parallel(noisy, method_jobs)) for method_jobs in jobs))


if __name__ == "__main__":
    main()
