"""This module tells `compare` how much of a small group's change ordinary noise can explain.

A task of three items that all fell proves nothing by itself. It still stands out in a run in which
few items flip, and such a run must not pass. This screen never gives the verdict `shift`, so the
bound on false shifts does not rest on it.
"""

import numpy as np
from scipy.special import logsumexp, ndtri

from monitor.betting.paired import Gaps
from monitor.betting.state import Array

_TILTS = np.geomspace(0.01, 1e4, 50)


def run_noise(changes: Gaps, sizes: Array, risks: Array) -> Array:
    """Return, for groups of these sizes, how far above the run's mean change theirs can lie.

    This is Chernoff's bound for items drawn at random from the run, and by Hoeffding's theorem
    it also holds without replacement. So if it does not matter to an item's change which group the
    item is in, a group lies further above with a chance of at most its entry in `risks`.
    """
    centered, surprise = changes.values - changes.mean, -np.log(risks) / sizes
    reach = np.full(len(sizes), centered.max())
    for tilt in _TILTS / (changes.largest or 1.0):
        growth = logsumexp(tilt * centered, b=changes.counts / changes.size)
        reach = np.minimum(reach, (growth + surprise) / tilt)
    return reach


def group_noise(means: Array, mean_squares: Array, sizes: Array, alpha: float) -> Array:
    """Return the usual margin of each group's mean, since one task may be noisier than the rest."""
    return -ndtri(alpha / 2) * np.sqrt(np.maximum(mean_squares - means**2, 0.0) / sizes)
