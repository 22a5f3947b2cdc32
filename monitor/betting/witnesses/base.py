"""What the wealth process needs from a learner."""

from typing import NamedTuple, Protocol

import numpy as np

from monitor.betting.state import Array, State

MAX_STAKE = 0.98
TIE = np.inf
"""Stands for both scores of a pair that has none, and whose gap is 0 under every witness."""


class Bets(NamedTuple):
    """Several bets on a block of pairs.

    Each bet has a witness g with values in [0, 1], and a stake of at most `MAX_STAKE`.
    `values[i, side, a]` is g for the reference (0) or the candidate (1) of pair i under bet a.
    It is NaN for a lost reply.
    """

    values: Array
    stakes: Array

    def gaps(self) -> Array:
        """g(y) - g(x) at its lowest: a missing g(y) is 0, and a missing g(x) is 1."""
        return np.fmax(self.values[:, 1], 0.0) - np.fmin(self.values[:, 0], 1.0)

    def multipliers(self, tolerances: Array) -> Array:
        """`1 + lam * (gap - tolerance)` with `lam = stake / (1 + tolerance)`.

        The shape is (pairs, tolerances, bets). A multiplier falls as the tolerance rises, so a
        rejected tolerance rejects every smaller one.
        """
        won = self.stakes * (1.0 + self.gaps())
        return (1.0 - self.stakes) + won[:, None] / (1.0 + tolerances[:, None])


class Witness(Protocol):
    """Learns where candidate and reference differ. `bets` may use only what `learn` was given.

    Pairs are arrays of shape (pairs, side) or (pairs, side, dimensions).
    """

    shares: Array
    """The part of the capital on each bet. Fixed, and sums to 1."""

    def bets(self, pairs: Array) -> Bets: ...

    def learn(self, pairs: Array) -> None:
        """Take in one or more complete pairs that have been bet on."""

    def hindsight(self, pairs: Array) -> Array:
        """Gaps over the remembered pairs and then these, for finding where a shift began."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def complete(pairs: Array) -> Array:
    return pairs[np.isfinite(pairs).all(axis=tuple(range(1, pairs.ndim)))]


def tied(pairs: Array) -> Array:
    return np.asarray(np.isinf(pairs).all(axis=tuple(range(1, pairs.ndim))))


def ties_as_lost(pairs: Array) -> Array:
    return np.where(np.isinf(pairs), np.nan, pairs)


def recency(count: int, memory: float) -> Array:
    """Weights for `count` pairs, oldest first, that fade by 1/e every `memory` pairs."""
    return np.exp(np.arange(1 - count, 1) / memory)
