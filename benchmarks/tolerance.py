"""This benchmark measures passes, recovery and calibration on the toxicity data."""

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, detect, parallel, rate, speed, stream
from monitor import ShiftTest
from monitor.betting.calibration import propose
from monitor.domain.evidence import Tolerance


def until_cleared(test, rows):
    start = test.evidence.pairs
    for chunk in np.array_split(rows, len(rows) // 16):
        if test.update(*chunk.T).cleared:
            return test.evidence.pairs - start
    return np.inf


def recovery(data, number):
    """Return whether the alert recovers while the shift lasts, and the pairs after a rollback."""
    test = ShiftTest(0.1, ALPHA, seed=number)
    rows = stream(data, "tuned", number, 20_000)
    assert np.isfinite(detect(test, rows[:8000]))
    early = test.update(*rows[8000:13_000].T).cleared
    rolled_back = np.random.default_rng(number).permuted(rows[13_000:], axis=1)
    return early, until_cleared(test, rolled_back)


def cleared_beyond(data, number):
    test = ShiftTest(0.1, ALPHA, seed=number)
    return np.isfinite(until_cleared(test, stream(data, "uncensored", number, 1500)))


def calibrated(data, number, whole):
    rows = stream(data, "resampled", number, 50_000)
    tolerance, _ = propose(rows[:10_000], Tolerance(), "default", number)

    def test():
        return ShiftTest(tolerance.epsilon, ALPHA, seed=number, bins=tolerance.bins)

    fired = whole and test().update(*rows[10_000:].T).shifted
    return tolerance.epsilon, fired, detect(test(), stream(data, "uncensored", number, 4000))


def main():
    data = arguments(__doc__).data
    table = Table("tolerance", "case", "result")
    early, later = np.transpose(parallel(recovery, [(data, k) for k in range(30)]))
    table.row("tuned, epsilon 0.1: recovers within 5,000 pairs of lasting shift", rate(early))
    table.row("then, pairs from a rollback to recovery", speed(later))
    cleared = parallel(cleared_beyond, [(data, k) for k in range(100)])
    table.row("uncensored, epsilon 0.1: shown to be within tolerance by 1,500 pairs", rate(cleared))
    epsilon, fired, found = np.transpose(
        parallel(calibrated, [(data, k, k < 10) for k in range(100)])
    )
    table.row("epsilon from 10,000 pairs of resampled", f"{epsilon.min()} to {epsilon.max()}")
    table.row("the rest of resampled then fires", rate(fired[:10]))
    table.row("pairs until uncensored is then found", speed(found))


if __name__ == "__main__":
    main()
