"""This module defines what a test needs from a witness, and how lost replies and ties count."""

from typing import NamedTuple, Protocol

import numpy as np

from monitor.betting.state import Array, State

MAX_STAKE = 0.98
TIE = np.inf
"""`TIE` is both scores of a pair whose sides failed alike. Its gap is 0 under every witness."""


class Bets(NamedTuple):
    """`Bets` holds several bets on a block of pairs, each with a witness g and a stake.

    `values[i, side, a]` is g for the reference (0) or the candidate (1) of pair i under bet a, or
    NaN for a lost reply. No stake is above `MAX_STAKE`, so no pair can take all the wealth.
    """

    values: Array
    stakes: Array

    def gaps(self) -> Array:
        """Return g(y) - g(x) at its worst for the bet: a lost g(y) is 0, and a lost g(x) is 1."""
        return np.fmax(self.values[:, 1], 0.0) - np.fmin(self.values[:, 0], 1.0)

    def multipliers(self, tolerances: Array) -> Array:
        """Return `1 + lam * (gap - tolerance)` with `lam = stake / (1 + tolerance)`.

        The shape is (pairs, tolerances, bets). A multiplier falls as the tolerance rises, so a
        rejected tolerance rejects every smaller one.
        """
        won = self.stakes * (1.0 + self.gaps())
        return (1.0 - self.stakes) + won[:, None] / (1.0 + tolerances[:, None])


class Witness(Protocol):
    """A `Witness` learns where the sides differ, from pairs of shape (pairs, side) or (pairs, side,
    dimensions). Its `bets` may use only what `learn` was given, or the test is not valid."""

    shares: Array
    """Each bet has a fixed share of the capital, and the shares sum to 1."""

    def bets(self, pairs: Array) -> Bets: ...

    def learn(self, pairs: Array) -> None:
        """Take in one or more complete pairs that have been bet on."""

    def hindsight(self, pairs: Array) -> Array:
        """Return the gaps of the remembered pairs and then of these, to date a shift's onset."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def complete(pairs: Array) -> Array:
    return pairs[np.isfinite(pairs).all(axis=tuple(range(1, pairs.ndim)))]


def tied(pairs: Array) -> Array:
    return np.asarray(np.isinf(pairs).all(axis=tuple(range(1, pairs.ndim))))


def ties_as_lost(pairs: Array) -> Array:
    return np.where(np.isinf(pairs), np.nan, pairs)


def recency(count: int, memory: float) -> Array:
    """Return weights for `count` pairs, oldest first, that fade by 1/e every `memory` pairs."""
    return np.exp(np.arange(1 - count, 1) / memory)
