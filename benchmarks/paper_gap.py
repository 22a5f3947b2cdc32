"""This benchmark shows why `method: paper` fires sooner than its authors' code.

That code looks at wealth only at the end of a batch, and bets on the first batch with the
untrained network. This adds the two habits one after the other.
"""

import numpy as np
import torch

from benchmarks.common import ALPHA, Table, arguments, parallel, speed, stream
from monitor import ShiftTest
from monitor.betting.paper import BATCH, PaperNet


def run(data, name, number, epsilon):
    rows = stream(data, name, number, 1200)
    x, y = PaperNet(1, number, torch.device("cpu")).phi(rows[:BATCH]).T
    untrained = np.log1p(x - y).sum()
    test, found = ShiftTest(epsilon, ALPHA, seed=number, method="paper"), [np.inf] * 3
    for batch in np.split(rows, len(rows) // BATCH):
        evidence = test.update(*batch.T)
        found[0] = evidence.detected_at or np.inf
        for index, extra in ((1, 0.0), (2, untrained)):
            if evidence.log_wealth + extra >= evidence.log_threshold:
                found[index] = min(found[index], evidence.pairs)
        if np.isfinite(found).all():
            break
    return found


def main():
    options = arguments(__doc__, streams=40)
    table = Table("paper_gap", "case", "as shipped", "at batch ends", "and an untrained first bet")
    for name, epsilon in (("uncensored", 0.0), ("tuned", 0.0), ("uncensored", 0.02)):
        jobs = [(options.data, name, k, epsilon) for k in range(options.streams)]
        table.row(f"{name}, epsilon {epsilon:g}", *map(speed, np.transpose(parallel(run, jobs))))


if __name__ == "__main__":
    main()
