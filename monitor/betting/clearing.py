"""To *clear* a scalar behavior is to show that it is within its tolerance, by the opposite bets.

The distance over frozen bins is the largest gap of any set of bins. Each set has a wealth, which
bets against the null hypothesis "this set's gap is at least epsilon". If the distance is epsilon
or more, one null holds, and that wealth reaches `1 / alpha` with a chance of at most alpha. All
sets must reach it, so their number needs no correction, and further witnesses only add safety.
"""

import numpy as np

from monitor.betting import wealth
from monitor.betting.state import Array, State
from monitor.betting.witnesses.base import tied
from monitor.betting.witnesses.scalar import look_up
from monitor.domain.evidence import Tolerance

BURN_IN = 32
# These stakes are multiples of the best one for a behavior that has not moved at all.
_STAKES = np.array([1.0, 0.4, 0.1])
_SHARES = np.array([0.85, 0.1, 0.05])
_MAX_STAKE = 0.7
_MEMORY = 1000
_NO_EDGES, _NO_WITNESSES = np.empty(0), np.empty((1, 0))


def quantile_edges(scores: Array, levels: tuple[float, ...]) -> Array:
    """Return edges at quantiles. A frequent value gets an edge on both sides, and so a bin."""
    edges = np.quantile(scores, levels, method="lower")
    frequent = [edge for edge in edges if (scores == edge).mean() > 0.1]
    return np.unique(np.r_[edges, np.nextafter(frequent, np.finfo(float).max)])


def bin_sets(bins: int, monotone: bool) -> Array:
    """Return a (bins, sets) matrix of 0 and 1: the upper sets, or all proper unions of bins."""
    if monotone:
        return np.tri(bins, bins - 1, -1)
    return ((np.arange(1, 2**bins - 1) >> np.arange(bins)[:, None]) & 1).astype(np.float64)


class Clearing:
    """A `Clearing` holds these bets for one test. It takes scores as `witness_input` gives them."""

    def __init__(self, tolerance: Tolerance, alpha: float, state: State) -> None:
        self._epsilon, self._direction = tolerance.epsilon, tolerance.direction
        self._log_threshold = -np.log(alpha)
        self._sets = bin_sets(len(state["edges"]) + 1, tolerance.direction != "any")
        self.state = state

    @classmethod
    def begin(
        cls,
        tolerance: Tolerance,
        alpha: float,
        references: Array = _NO_EDGES,
        cuts: Array = _NO_EDGES,
        fired: Array = _NO_WITNESSES,
    ) -> "Clearing":
        """Freeze the bins. After an alert, `fired` has a column for each witness that fired, and a
        row for each cell of `cuts`, and those witnesses must clear too."""
        if tolerance.bins is None:
            edges = quantile_edges(references, (0.25, 0.5, 0.75)) if len(references) else _NO_EDGES
        else:
            numbers = np.arange(len(tolerance.bins)) + 0.5
            edges = -numbers[::-1] if tolerance.direction == "down" else numbers
        state = {
            "edges": edges,
            "fired_edges": cuts,
            "fired": fired,
            "pairs": np.array(0),
            "squares": np.array(0.0),
            "peaks": np.array(0.0),
            "cleared": np.array(False),
            "accounts": np.array(wealth.LOG_OPENING if fired.size else 0.0),
        }
        return cls(tolerance, alpha, state)

    @property
    def cleared(self) -> bool:
        return bool(self.state["cleared"])

    def values_of(self, pairs: Array) -> Array:
        """Return (pairs, side, witnesses) for the witnesses that must all clear."""
        state = self.state
        by_set = look_up(self._sets, np.searchsorted(state["edges"], pairs, "right"), pairs)
        fired_cells = np.searchsorted(state["fired_edges"], pairs, "right")
        return np.dstack([by_set, look_up(state["fired"], fired_cells, pairs)])

    def play(self, pairs: Array, live: Array) -> None:
        """Bet on a block of pairs. `live` has the values of a witness that is still learning. It
        may see a shift that the bins hide, so nothing clears while the bets on it are losing."""
        if self.cleared:
            return
        state, values = self.state, np.dstack([self.values_of(pairs), live])
        # The worst case is the reverse of the test's: a missing g(y) is 1, a missing g(x) is 0.
        gaps = np.fmin(values[:, 1], 1.0) - np.fmax(values[:, 0], 0.0)
        gaps[tied(pairs)] = 0.0
        epsilon, count = self._epsilon, len(pairs)
        # The variance sets the stake, so it comes from earlier pairs only.
        variance = (state["squares"] + 1.5) / min(int(state["pairs"]) + 12, _MEMORY)
        best = np.minimum(epsilon / (variance + epsilon**2), min(_MAX_STAKE / (1 - epsilon), 50))
        multipliers = 1 + ((epsilon - gaps) * best)[..., None] * _STAKES
        start, state["pairs"] = int(state["pairs"]), state["pairs"] + count
        if state["fired"].size:  # A rollback may come at any time, so recovery keeps a reserve.
            state["accounts"] = wealth.settle(state["accounts"], multipliers, start)
            now = wealth.log_wealth(state["accounts"], _SHARES, state["pairs"])
        else:
            state["accounts"] = state["accounts"] + np.log(multipliers.prod(axis=0))
            now = np.logaddexp.reduce(state["accounts"] + np.log(_SHARES), axis=1)
        fading = 1 - count / _MEMORY if state["pairs"] > _MEMORY else 1.0
        state["squares"] = state["squares"] * fading + (gaps**2).sum(axis=0)
        state["peaks"] = np.maximum(state["peaks"], now[:-1])
        state["cleared"] = np.array(state["peaks"].min() >= self._log_threshold and now[-1] >= 0)
