"""This module gives an upper bound on a scalar distance that is not shown to be within tolerance.

The bets of `clearing` are played again at ever smaller tolerances, until one fails. The bound is
too low only if the largest tolerance at or below the true distance clears, which has a chance of
at most alpha wherever the pairs happen to end.
"""

from dataclasses import replace

import numpy as np

from monitor.betting.clearing import BURN_IN, Clearing
from monitor.betting.means import MeanClearing
from monitor.betting.state import Array
from monitor.betting.stream import scaled, witness_input
from monitor.betting.witness_test import TOLERANCES
from monitor.domain.evidence import Tolerance

_BLOCK = 32


def distance_upper(tolerance: Tolerance, alpha: float, scores: Array) -> float | None:
    """Return the least tolerance above the given one that these pairs clear, if any. They are in
    the order drawn, with NaN for a lost reply and `TIE` for a tie."""
    pairs = witness_input(tolerance, scaled(tolerance, scores))
    burn_in = np.flatnonzero(np.isfinite(pairs).all(axis=1))[:BURN_IN]
    if len(burn_in) < BURN_IN:
        return None
    references, rest, bound = pairs[burn_in, 0], pairs[burn_in[-1] + 1 :], None
    for epsilon in TOLERANCES[TOLERANCES > tolerance.epsilon][::-1].tolist():  # noqa: SIM300
        wider = replace(tolerance, epsilon=epsilon)
        if not wider.clearable:
            break
        clearing = (MeanClearing if tolerance.range else Clearing).begin(wider, alpha, references)
        for start in range(0, len(rest), _BLOCK):
            block = rest[start : start + _BLOCK]
            clearing.play(block, np.zeros_like(block))
        if not clearing.cleared:
            break
        bound = epsilon
    return bound
