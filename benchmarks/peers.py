"""This benchmark compares the test with a repeated KS test and with alibi-detect's online MMD.

False alarms are counted on unchanged pairs, once with the real pairing and once with the two sides
taken from different rows. Online MMD is not tuned. To include it, set `ALIBI_PYTHON` to the Python
of an environment that has alibi-detect.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import ks_2samp

from benchmarks.common import ALPHA, Table, arguments, detect, parallel, rate, speed, stream
from monitor import ShiftTest

QUIET_PAIRS = 10_000


def repeated_ks(rows):
    for end in range(100, len(rows) + 1, 100):
        if ks_2samp(*rows[:end].T, method="asymp").pvalue < ALPHA:
            return end
    return np.inf


def betting(rows):
    return detect(ShiftTest(0.0, ALPHA), rows, 200)


def mmd(python, streams):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "streams.npy"
        np.save(path, streams)
        command = [python, Path(__file__).parent / "alibi_mmd.py", path]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    python = os.environ.get("ALIBI_PYTHON", "")
    options = arguments(__doc__, streams=30, alibi_python=python, alibi_streams=5)
    numbers = range(options.streams)
    unchanged = [stream(options.data, "uncensored", k, 0, QUIET_PAIRS) for k in numbers]
    # The sides come from different rows here, as a test that ignores the pairing assumes.
    unpaired = [np.c_[rows[:, 0], np.roll(rows[:, 1], 5000)] for rows in unchanged]
    shifted = [stream(options.data, "uncensored", k, 4000) for k in numbers]
    runs = {
        "shiftwatch": lambda streams: parallel(betting, [(rows,) for rows in streams]),
        "KS every 100 pairs": lambda streams: parallel(repeated_ks, [(rows,) for rows in streams]),
    }
    if options.alibi_python:
        runs["online MMD"] = lambda s: mmd(options.alibi_python, s[: options.alibi_streams])
    table = Table("peers", "method", "false alarms, paired", "unpaired", "pairs to find uncensored")
    for name, run in runs.items():
        quiet = [rate(np.isfinite(run(streams))) for streams in (unchanged, unpaired)]
        table.row(name, *quiet, speed(run(shifted)))


if __name__ == "__main__":
    main()
