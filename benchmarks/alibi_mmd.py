"""This script prints the pairs that alibi-detect needs to find each stream's shift. `peers.py` runs
it in an environment that has alibi-detect.

The detector needs a fixed reference sample, for which it is given 300 reference scores free of
charge. Its expected run time between false alarms is set to the length of a quiet stream.
"""

import json
import sys

import numpy as np
import torch
from alibi_detect.cd import MMDDriftOnline

torch.manual_seed(0)
np.random.seed(0)
streams = np.load(sys.argv[1]).astype(np.float32)
# The detector is slow to set up, and all streams share a reference distribution, so one serves all.
detector = MMDDriftOnline(
    streams[0, -300:, :1], 10_000, 25, backend="pytorch", n_bootstraps=12_000, verbose=False
)
found = []
for rows in streams:
    detector.reset_state()
    alarms = (i for i, row in enumerate(rows, 1) if detector.predict(row[1:])["data"]["is_drift"])
    found.append(next(alarms, float("inf")))
print(json.dumps(found))
