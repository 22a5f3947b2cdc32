"""This benchmark counts false alarms, false passes and overstated distances on hard streams.

No stream exceeds its tolerance, so every alert is false. A distance is overstated if
`distance_lower` exceeded the true distance. The paper's method is slow, so it gets fewer and
shorter streams. `--part streams` runs these cases, and `--part rounds` runs those in
`guarantee_rounds`.
"""

import numpy as np

from benchmarks import guarantee_rounds
from benchmarks.common import ALPHA, Table, arguments, parallel, rate, stream
from monitor import ShiftTest
from monitor.betting.policy_test import PolicyTest
from monitor.domain.evidence import Tolerance

# Each case draws (pairs, side) or (pairs, side, dimensions) from `rng` and the real pairs.


def swapped(rng, real):
    return rng.permuted(real, axis=1)


def rare(rng, real):
    return 1.0 * (rng.random(real.shape) < 0.01)


def ties(rng, real):
    return 1.0 * rng.choice(5, real.shape, p=[0.7, 0.2, 0.06, 0.03, 0.01])


def tails(rng, real):
    return rng.standard_cauchy(real.shape) ** 3


def drifting(rng, real):
    return rng.normal(size=real.shape) + 5 * np.sin(np.arange(len(real)) / 150)[:, None]


def at_epsilon(rng, real):
    return 1.0 * (rng.random(real.shape) < [0.2, 0.3])


def unguarded(rng, real):
    return rng.normal([0, -2], size=real.shape)


def mid_range(rng, real):
    """Move mid-range scores down. Some get denser, but no share above a threshold rises."""
    x, y = rng.random(real.shape).T
    return np.c_[x, np.where((y > 0.5) & (y < 0.7), y - 0.2, y)]


def deadline(rng, real):
    x, y = rng.lognormal(size=real.shape).T
    return np.c_[x, np.where(y > np.exp(1.645), np.nan, y)]


def vectors(rng, real):
    return rng.normal(size=(len(real), 1, 64)) + rng.standard_t(5, (len(real), 2, 64))


# Each case has a way to draw pairs, a tolerance, the true distance and a number of behaviors.
CASES = {
    "swapped real pairs": (swapped, Tolerance(), 0, 1),
    "rare yes/no events (1%)": (rare, Tolerance(), 0, 1),
    "heavy ties": (ties, Tolerance(), 0, 1),
    "heavy tails": (tails, Tolerance(), 0, 1),
    "both sides drifting together": (drifting, Tolerance(), 0, 1),
    "a distance of exactly epsilon (0.1)": (at_epsilon, Tolerance(0.1), 0.1, 1),
    "a large shift, unguarded way": (unguarded, Tolerance(0, "up"), 0, 1),
    "a mid-range shift, unguarded way": (mid_range, Tolerance(0, "up"), 0, 1),
    "one side loses its longest 5%": (deadline, Tolerance(), 0, 1),
    "64 dimensions": (vectors, Tolerance(), 0, 1),
    "ten behaviors": (swapped, Tolerance(), 0, 10),
}


def outcome(data, title, number, pairs, method):
    """Return whether the test ever fired, overstated the distance, or found it within tolerance."""
    draw, tolerance, distance, behaviors = CASES[title]
    rng = np.random.default_rng([1, number])
    names = [str(index) for index in range(behaviors)]
    test = PolicyTest(dict.fromkeys(names, tolerance), ALPHA, number, method)
    for index, name in enumerate(names):
        rows = draw(rng, stream(data, "uncensored", number * behaviors + index, pairs))
        test.update({name: (rows[:, 0], rows[:, 1])})
    evidence = test.evidence.values()
    return (
        any(e.shifted for e in evidence),
        any(e.distance_lower > distance for e in evidence),
        any(e.cleared for e in evidence),
    )


def long_stream(data, number):
    rng = np.random.default_rng([2, number])
    rows = rng.permuted(rng.choice(stream(data, "uncensored", number, 50_000), 100_000), axis=1)
    return ShiftTest(0.0, ALPHA, seed=number).update(*rows.T).shifted


def main():
    options = arguments(
        __doc__, streams=400, pairs=1000, paper_streams=20, runs=50, only="", part=""
    )
    if options.part != "rounds":
        on_streams(options)
    if options.part != "streams":
        guarantee_rounds.report(options)


def on_streams(options):
    table = Table("guarantee", "case", "false alarms", "distance overstated", "paper's method")
    for title, (_, tolerance, _, behaviors) in CASES.items():
        if options.only not in title:
            continue
        pairs = options.pairs if behaviors == 1 else 300
        jobs = [(options.data, title, k) for k in range(options.streams)]
        results = parallel(outcome, [(*job, pairs, "default") for job in jobs])
        fired, overstated, cleared = np.transpose(results)
        baseline = "has no direction"
        if tolerance.direction == "any":
            few = [(*job, min(pairs, 499), "paper") for job in jobs[: options.paper_streams]]
            baseline = f"{sum(row[0] for row in parallel(outcome, few))} of {len(few)}"
        table.row(title, rate(fired), rate(overstated), baseline)
        if tolerance.epsilon:
            table.row("the same, wrongly within tolerance", rate(cleared), "", "has no such test")
    if not options.only:
        fired = parallel(long_stream, [(options.data, k) for k in range(20)])
        table.row("100,000 swapped real pairs", rate(fired), "", "not run")


if __name__ == "__main__":
    main()
