"""This benchmark measures CPU time beside the paper's method, and as a stream grows."""

import resource
import time

import numpy as np

from benchmarks.common import Table, arguments, stream
from monitor import ShiftTest


def seconds(test, rows):
    start = time.process_time()
    test.update(*rows.T)
    return time.process_time() - start


def main():
    data = arguments(__doc__).data
    table = Table("cpu", "4,000 pairs", "default", "paper", "ratio")
    for name in ("uncensored", "resampled"):
        rows = stream(data, name, 0, 4000)
        ours, theirs = (seconds(ShiftTest(method=m), rows) for m in ("default", "paper"))
        table.row(name, f"{ours:.2f} s", f"{theirs:.1f} s", f"1 to {theirs / ours:.0f}")
    table = Table("growth", "pairs", "CPU time per pair", "saved state", "peak memory")
    test, rng = ShiftTest(), np.random.default_rng(0)
    for pairs in range(10_000, 100_001, 10_000):
        spent = seconds(test, rng.permuted(stream(data, "uncensored", pairs, 10_000), axis=1))
        if pairs in (10_000, 50_000, 100_000):
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            size = len(test.save()) / 1024
            table.row(f"{pairs:,}", f"{spent * 100:.0f} µs", f"{size:.0f} KiB", f"{memory:.0f} MiB")


if __name__ == "__main__":
    main()
