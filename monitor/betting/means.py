"""This module tests the mean of scores from 0 to 1, such as a round's share of failed requests.

The witness is the score itself, or 1 minus it to guard the other way. The mean gap of either is a
difference of means, so no bet can expect to win while that is at most epsilon. Nothing is learned.
"""

import numpy as np

from monitor.betting.clearing import Clearing
from monitor.betting.state import Array, State
from monitor.betting.witness_test import WitnessTest
from monitor.betting.witnesses.base import MAX_STAKE, Bets, ties_as_lost

HINDSIGHT = 1024
_STAKES = np.array([MAX_STAKE, 0.6, 0.2])
_SHARES = np.array([0.7, 0.2, 0.1])


class MeanWitness:
    """A `MeanWitness` takes scores as `witness_input` gives them: negated for `down`."""

    def __init__(self, direction: str) -> None:
        signs = [1.0, -1.0] if direction == "any" else [1.0]
        self._signs = np.repeat(signs, len(_STAKES))
        self._offsets = (self._signs < 0) | (direction == "down")
        self._stakes = np.tile(_STAKES, len(signs))
        self.shares = np.tile(_SHARES, len(signs)) / len(signs)
        self._window = np.empty((0, 2))

    def bets(self, pairs: Array) -> Bets:
        return Bets((pairs[..., None] * self._signs + self._offsets).clip(0.0, 1.0), self._stakes)

    def learn(self, pairs: Array) -> None:
        self._window = np.concatenate([self._window, pairs])[-HINDSIGHT:]

    def hindsight(self, pairs: Array) -> Array:
        gaps = self.bets(np.concatenate([self._window, pairs])).gaps()
        return gaps[:, gaps[-8:].sum(axis=0).argmax()]

    def state(self) -> State:
        return {"window": self._window}

    def restore(self, state: State) -> None:
        self._window = state["window"]


def mean_values(direction: str, pairs: Array) -> Array:
    """Return the witness's values for each guarded way."""
    return MeanWitness(direction).bets(pairs).values[..., :: len(_STAKES)]


class MeanClearing(Clearing):
    def values_of(self, pairs: Array) -> Array:
        return mean_values(self._direction, ties_as_lost(pairs))


class MeanTest(WitnessTest):
    """A `MeanTest` of rounds settles after every observation, and never clears."""

    clearing_class = MeanClearing

    def _new_witness(self, shape: tuple[int, ...]) -> MeanWitness:
        return MeanWitness(self.settings.tolerance.direction)

    def _block_size(self) -> int:
        return super()._block_size() if self.settings.tolerance.range else 1
