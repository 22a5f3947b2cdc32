"""These benchmarks take too long for the test suite. Run each with `python -m`."""

import os

# Streams run in parallel, one per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
