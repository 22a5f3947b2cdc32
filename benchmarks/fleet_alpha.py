"""This benchmark measures the false alerts that a fleet-wide alpha saves, and its cost in pairs."""

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, detect, parallel, rate, speed, stream
from monitor import ShiftTest
from monitor.store.fleet import share

POLICIES, EPOCHS, PAIRS = 20, 40, 100


def false_alerts(data, fleet):
    """Return whether any epoch fired at the policy's alpha, and whether any did at its share."""
    alone = shared = False
    for epoch, rows in enumerate(
        np.split(stream(data, "uncensored", fleet, 0, EPOCHS * PAIRS), EPOCHS), 1
    ):
        # Wealth does not depend on alpha, so an epoch that stays quiet does so at any smaller one.
        if detect(ShiftTest(alpha=ALPHA, seed=epoch), rows, PAIRS) < np.inf:
            test = ShiftTest(alpha=ALPHA * share(2 * POLICIES, epoch), seed=epoch)
            alone, shared = True, shared or detect(test, rows, PAIRS) < np.inf
    return alone, shared


def pairs_needed(data, alpha, number):
    return detect(ShiftTest(0.02, alpha, seed=number), stream(data, "uncensored", number, 4000))


def main():
    options = arguments(__doc__, fleets=100, streams=40)
    table = Table("fleet-alpha", "alpha", "fleets with a false alert")
    fired = np.array(parallel(false_alerts, [(options.data, n) for n in range(options.fleets)]))
    table.row("each policy's own", rate(fired[:, 0]))
    table.row("fleet-wide", rate(fired[:, 1]))
    table = Table("fleet-alpha-cost", "epoch", "its alpha", "pairs to detection")
    cases = {f"{k:,} of a fleet of 1,000": ALPHA * share(2000, k) for k in (1, 10_000, 100_000)}
    for name, alpha in {"without a fleet alpha": 0.01, **cases}.items():
        found = parallel(pairs_needed, [(options.data, alpha, n) for n in range(options.streams)])
        table.row(name, f"{alpha:.1g}", speed(found))


if __name__ == "__main__":
    main()
