"""The default method bets on a witness that it learns from the earlier pairs.

Each pair multiplies wealth by `1 + lam * (g(y) - g(x) - epsilon)`. No witness g with values in
[0, 1] has a mean gap above the total variation distance, so no bet can expect to win while that
is at most epsilon. Capital is split over a few bets, with long and short memories.
"""

import numpy as np

from monitor.betting import wealth
from monitor.betting.clearing import BURN_IN, Clearing
from monitor.betting.ledger import cusum
from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamSettings, StreamTest, Trace
from monitor.betting.witnesses.base import Witness, complete, tied, ties_as_lost
from monitor.betting.witnesses.scalar import SHARP_BET, ScalarWitness
from monitor.betting.witnesses.slope import SlopeWitness
from monitor.betting.witnesses.vector import VectorWitness

# Besides 0 and epsilon, `distance_lower` can take these values.
TOLERANCES = np.r_[0.002, 0.005, 1:10, 10:20:2, 20:100:5].astype(float)
TOLERANCES[2:] /= 100
# A later onset must fit this much better than the first pair does, in squared standard errors.
_ONSET_MARGIN = 3.0


class WitnessTest(StreamTest):
    """A `WitnessTest` bets against the tolerance, and against a grid of others for a bound."""

    clearing_class = Clearing

    def __init__(self, settings: StreamSettings) -> None:
        super().__init__(settings)
        self._epsilon = np.array([settings.tolerance.epsilon])
        self.clearing: Clearing | None = None
        self._streaks = self._latest_streaks = np.zeros(1)

    def _open(self, shape: tuple[int, ...]) -> None:
        self.witness = self._new_witness(shape)
        self._accounts = np.full(len(self.witness.shares), wealth.LOG_OPENING)
        self._grid_accounts = np.tile(self._accounts, (len(TOLERANCES), 1))

    def _new_witness(self, shape: tuple[int, ...]) -> Witness:
        tolerance, seed, device = self.settings.tolerance, self.settings.seed, self.settings.device
        if not shape:
            return ScalarWitness(tolerance.epsilon, tolerance.direction != "any", seed, device)
        if tolerance.jitter:
            return SlopeWitness(tolerance.epsilon, tolerance.jitter, shape[0])
        return VectorWitness(tolerance.epsilon, shape[0], seed, device)

    def _block_size(self) -> int:
        """Return a size that is small at first, when each pair teaches the most."""
        return min(1 + self._settled // 32, 16 if self._settled < 1024 else 24)

    def _bet(self, block: Array) -> Trace:
        self._bets = bets = self.witness.bets(ties_as_lost(block))
        bets.values[tied(block)] = 0.5
        multipliers = bets.multipliers(self._epsilon)[:, 0]
        self._paths = wealth.account_paths(self._accounts, multipliers, self._settled)
        self._streak_paths = cusum(self._streaks, np.log(multipliers))
        counts = self._settled + np.arange(1, len(block) + 1)
        path = wealth.log_wealth(self._paths, self.witness.shares, counts)
        return Trace(path, bets.values[..., 0])

    def _play(self, pairs: Array) -> Trace:
        trace = super()._play(pairs)
        self._latest_streaks = self._streak_paths[len(pairs) - 1]
        return trace

    def _suspicion(self) -> float:
        return float(self._latest_streaks.max())

    def _settle(self, block: Array) -> None:
        self._accounts, self._streaks = self._paths[-1], self._streak_paths[-1]
        self._bound_distance(len(block))
        # The bets on a recovery begin with the block after the alert's.
        if self.clearing and (self._detected_at or 0) <= self._settled:
            live = SHARP_BET if isinstance(self.witness, ScalarWitness) else 0
            self.clearing.play(block, self._bets.values[..., live])
        self._learn(block)
        if self.clearing is None:
            self._begin_clearing(fired=False)

    def _learn(self, block: Array) -> None:
        if len(complete_pairs := complete(block)):
            self.witness.learn(complete_pairs)

    def _bound_distance(self, count: int) -> None:
        """Raise the lower bound on the distance. Wealth falls as the tolerance rises, so a bound
        above the true distance means that the same bets have rejected the true distance too."""
        multipliers = self._bets.multipliers(TOLERANCES)
        self._grid_accounts = wealth.settle(self._grid_accounts, multipliers, self._settled)
        # No wealth is above the largest account plus the capital, and that seldom reaches this far.
        if np.logaddexp(self._grid_accounts.max(), 0.0) < self.log_threshold:
            return
        grid = wealth.log_wealth(self._grid_accounts, self.witness.shares, self._settled + count)
        self._rejected = float(TOLERANCES[grid >= self.log_threshold].max(initial=self._rejected))

    def _fired(self, pairs: Array) -> None:
        gaps = self.witness.hindsight(complete(pairs))
        self._onset = self._settled + len(pairs) - _pairs_since_onset(gaps)
        self._begin_clearing(fired=True)

    def _begin_clearing(self, *, fired: bool) -> None:
        tolerance, witness = self.settings.tolerance, self.witness
        if not tolerance.clearable:
            return
        if not isinstance(witness, ScalarWitness):
            # These need no bins. After an alert, the incident's bets alone show a recovery.
            begins = (tolerance.range or tolerance.members) and not self._detected_at
            self.clearing = (
                self.clearing_class.begin(tolerance, self.settings.alpha) if begins else None
            )
        elif fired or tolerance.bins or len(witness.window) >= BURN_IN:
            references, edges = witness.window[:, 0], witness.grid.lows[1:]
            table = witness.table if fired else witness.table[:, :0]
            self.clearing = Clearing.begin(tolerance, self.settings.alpha, references, edges, table)

    @property
    def best_bet(self) -> int:
        """Return the index of the witness's bet that has the most wealth."""
        return int(np.argmax(self._accounts + np.log(self.witness.shares)))

    def vector_witness(self) -> Witness | None:
        """Return a copy of the witness, if the scores are vectors."""
        if self._pending is None or not (shape := self._pending.shape[2:]):
            return None
        copy = self._new_witness(shape)
        copy.restore({key: value.copy() for key, value in self.witness.state().items()})
        return copy

    def _cleared(self) -> bool:
        return self.clearing is not None and self.clearing.cleared

    def state(self) -> State:
        if not (state := super().state()):
            return state
        streaks = np.stack([self._streaks * np.ones_like(self._accounts), self._latest_streaks])
        return {
            **state,
            "accounts": self._accounts,
            "grid_accounts": self._grid_accounts,
            "streaks": streaks,
            **nest("witness", self.witness.state()),
            **nest("clearing", self.clearing.state if self.clearing else {}),
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._accounts, self._grid_accounts = state["accounts"], state["grid_accounts"]
        no_streaks = np.zeros((2, len(self._accounts)))  # Storage format 0001 has none.
        self._streaks, self._latest_streaks = state.get("streaks", no_streaks)
        self.witness.restore(part("witness", state))
        saved, settings = part("clearing", state), self.settings
        self.clearing = (
            self.clearing_class(settings.tolerance, settings.alpha, saved) if saved else None
        )


def _pairs_since_onset(gaps: Array) -> int:
    """Return the length of the last stretch whose mean gap has the best likelihood ratio."""
    lengths = np.arange(1, len(gaps) + 1)
    fit = np.maximum(np.cumsum(gaps[::-1]), 0.0) ** 2 / lengths
    fit[-1] += _ONSET_MARGIN * np.mean(gaps**2)
    return int(lengths[np.argmax(fit)])
