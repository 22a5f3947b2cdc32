"""This module keeps the accounts of many tests side by side, each with a reserve as in `wealth`.

A test is a *row*, and its n-th pair in a batch is its n-th *turn*. Turns lie along the first axis,
and a row with fewer than the others is padded with multipliers of 1, which change nothing.
"""

from typing import NamedTuple

import numpy as np

from monitor.betting import wealth
from monitor.betting.state import Array, State


class EntryGrid(NamedTuple):
    """An `EntryGrid` lays a batch out as (turn, row). `entries` has indexes, where `present`."""

    rows: Array
    entries: Array
    present: Array

    @classmethod
    def of(cls, tests: Array) -> "EntryGrid":
        """Lay out a batch, given the test of each entry in the order drawn."""
        rows, counts = np.unique(tests, return_counts=True)
        turns = np.arange(counts.max(initial=0))[:, None]
        places = (np.cumsum(counts) - counts + turns).clip(max=len(tests) - 1)
        return cls(rows, np.argsort(tests, kind="stable")[places], turns < counts)


class Ledger:
    """A `Ledger` holds log accounts, (rows, ..., stakes), with `shares` of the capital on the
    stakes. It holds `reserve` back at first, and releases half of that in 1.7 * `pace` pairs."""

    def __init__(self, shape: tuple[int, ...], shares: Array, reserve: float, pace: float) -> None:
        self.pairs = np.zeros(shape[0], np.int64)
        self.accounts = np.full((*shape, len(shares)), np.log1p(-reserve))
        self._log_shares, self._reserve, self._pace = np.log(shares), reserve, pace

    def play(self, rows: Array, gains: Array, present: Array) -> Array:
        """Book the log multipliers `gains`, and return the log wealth after each turn."""
        counts = self.pairs[rows] + np.cumsum(present, axis=0)
        spread = (..., *[None] * (gains.ndim - 2))
        with np.errstate(divide="ignore"):
            released = np.log(self._held(counts - present) - self._held(counts))[spread]
        growth = np.cumsum(gains, axis=0)
        paid_in = np.logaddexp.accumulate(released + gains - growth, axis=0)
        paths = np.logaddexp(self.accounts[rows], paid_in) + growth
        self.accounts[rows], self.pairs[rows] = paths[-1], counts[-1]
        return self._total(paths, counts)

    def restart(self, row: int) -> None:
        self.pairs[row], self.accounts[row] = 0, np.log1p(-self._reserve)

    def log_wealth(self) -> Array:
        return self._total(self.accounts, self.pairs)

    def _held(self, pairs: Array) -> Array:
        return wealth.held(pairs, self._reserve, self._pace)

    def _total(self, accounts: Array, pairs: Array) -> Array:
        staked = np.logaddexp.reduce(accounts + self._log_shares, axis=-1)
        held = np.log(self._held(pairs))[(..., *[None] * (staked.ndim - pairs.ndim))]
        return np.logaddexp(staked, held)

    def state(self) -> State:
        return {"pairs": self.pairs, "accounts": self.accounts}

    def restore(self, state: State) -> None:
        self.pairs, self.accounts = state["pairs"], state["accounts"]


class Streaks:
    """`Streaks` holds each bet's log winnings since they were last at 0, which is Page's CUSUM.
    They steer follow-ups and date an onset, and are never evidence."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.won = np.zeros(shape, np.float32)
        self._lengths = np.zeros(shape, np.int32)

    def play(self, rows: Array, gains: Array, present: Array) -> Array:
        """Book the log multipliers, and return the length of each row's best streak by turn."""
        path = cusum(self.won[rows], gains)
        counts = np.cumsum(present, axis=0)[(..., *[None] * (gains.ndim - 2))]
        began = np.maximum.accumulate(np.where(path > 0, -self._lengths[rows], counts), axis=0)
        self.won[rows], self._lengths[rows] = path[-1], counts[-1] - began[-1]
        flat = (*present.shape, -1)
        best = path.reshape(flat).argmax(axis=-1)[..., None]
        return np.take_along_axis((counts - began).reshape(flat), best, axis=-1)[..., 0]

    def restart(self, row: int) -> None:
        self.won[row], self._lengths[row] = 0.0, 0

    def best(self) -> tuple[Array, Array]:
        """Return the winnings and the length of each row's best streak."""
        won, lengths = (array.reshape(len(array), -1) for array in (self.won, self._lengths))
        best = np.arange(len(won)), won.argmax(axis=1)
        return won[best].astype(float).round(3), lengths[best]

    def state(self) -> State:
        return {"won": self.won, "lengths": self._lengths}

    def restore(self, state: State) -> None:
        self.won, self._lengths = state["won"], state["lengths"]


def cusum(start: Array, gains: Array) -> Array:
    """Return the running sum of `gains` from `start`, raised to 0 whenever it falls below."""
    path = start + np.cumsum(gains, axis=0)
    return path - np.minimum.accumulate(path, axis=0).clip(max=0.0)
