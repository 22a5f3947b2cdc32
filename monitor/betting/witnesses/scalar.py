"""A scalar score's witness is a Bayesian linear layer over rank features and the network's.

The layer's function f is held as its value on each cell of a grid. Under a Gaussian prior, and the
quadratic approximation of the log payoff, its posterior mean is one small linear solve. The
solve is repeated after every block from a bounded window, so the cost per pair is constant and
old pairs are always seen through today's ranks.
"""

import numpy as np
import torch
from scipy.linalg import lapack
from scipy.optimize import isotonic_regression

from monitor.betting.state import Array, State, nest, part
from monitor.betting.witnesses.base import MAX_STAKE, Bets, recency
from monitor.betting.witnesses.grid import BUMPS, FEATURES, Grid
from monitor.betting.witnesses.network import Head

WINDOW = 4096
LONG, SHORT = recency(WINDOW, 4096.0), recency(768, 150.0)
TRAIN_STEPS = 1

# These are the prior standard deviations for `Grid.features` and for the network's features.
_PRIOR = np.r_[0.03, 0.03, 0.1, 0.35, np.repeat([0.16, 0.035], BUMPS)]
NETWORK_PRIOR = 0.2

_LONG, _SHORT, _CAUTIOUS = range(3)
# Each bet has a learner, sharpness k, centering, stake, and share of the capital at epsilon 0 and
# above it. The witness is tanh(k * f), stretched to fill [0, 1]. Centering moves the steep part of
# tanh from f's mean toward the middle of its range, which matters when only a tail has shifted.
_LEARNER, _SHARPNESS, _CENTERING, _STAKE, *_SHARES = np.array(
    [
        (_LONG, 3.0, 0.6, 0.98, 0.32, 0.08),
        (_SHORT, 3.5, 0.5, 0.90, 0.2, 0.07),
        (_CAUTIOUS, 1.35, 0.7, 0.98, 0.38, 0.02),
        (_LONG, 8.0, 0.3, 0.55, 0.06, 0.42),
        (_SHORT, 8.0, 0.3, 0.50, 0.02, 0.15),
        (_LONG, 24.0, 0.0, 0.22, 0.01, 0.18),
        (_LONG, 64.0, 0.0, 0.06, 0.007, 0.06),
        (_LONG, 256.0, 0.0, 0.012, 0.003, 0.02),
    ]
).T
SHARP_BET = 5


def look_up(table: Array, cells: Array, scores: Array) -> Array:
    """Return the rows of `table` for scores in those cells, and NaN for lost replies."""
    return np.where(np.isnan(scores)[..., None], np.nan, table[cells])


def _posterior(covariance: Array, surplus: Array, curvature: Array) -> Array:
    system = covariance @ curvature
    system.flat[:: len(system) + 1] += 1.0
    return lapack.dgesv(system, covariance @ surplus)[2]


class ScalarWitness:
    """A `ScalarWitness` bets on one number per reply, or with `monotone` only on its rising."""

    def __init__(self, epsilon: float, monotone: bool, seed: int, device: torch.device) -> None:
        self.shares = _SHARES[epsilon > 0] / _SHARES[epsilon > 0].sum()
        self.head = Head(FEATURES, np.random.default_rng(seed), device)
        self.window = np.empty((0, 2))
        self.grid = Grid.fit(np.zeros(1))
        self.table = np.zeros((1, len(_STAKE)))
        """The table has g for each cell and bet."""
        self._stakes = np.zeros(len(_STAKE))
        self._monotone = monotone
        self._since_training = 0

    def bets(self, pairs: Array) -> Bets:
        return Bets(look_up(self.table, self.grid.cells(pairs), pairs), self._stakes)

    def learn(self, pairs: Array) -> None:
        first = not len(self.window)
        self.window = np.concatenate([self.window, pairs])[-WINDOW:]
        self._since_training += len(pairs)
        due = self._since_training >= min(max(len(self.window) // 8, 6), 128)
        if first or due or not self.grid.covers(pairs):
            self.grid = Grid.fit(self.window)
            self._codes = self._encode(self.window)
            self._refit(train=due)
        else:
            self._codes = np.concatenate([self._codes, self._encode(pairs)])[-WINDOW:]
        self._solve()

    def hindsight(self, pairs: Array) -> Array:
        bets = self.bets(np.concatenate([self.window, pairs]))
        return bets.gaps()[:, :2] @ bets.stakes[:2]

    def _encode(self, pairs: Array) -> Array:
        cells = self.grid.cells(pairs)
        return cells[:, 0] * len(self.grid.lows) + cells[:, 1]

    def _counts(self, weights: Array) -> Array:
        """Return the weighted counts of pairs by (reference cell, candidate cell)."""
        size, codes = len(self.grid.lows), self._codes[-len(weights) :]
        return np.bincount(codes, weights[-len(codes) :], size**2).reshape(size, size)

    @property
    def _flat(self) -> bool:
        """Return whether all scores are equal, as when no reply is refused."""
        return len(self.grid.lows) == 1

    def _refit(self, *, train: bool) -> None:
        """Set the prior for a new grid, and perhaps train the network first."""
        if train:
            self._since_training = 0
        if self._flat:
            for _ in range(TRAIN_STEPS if train else 0):  # With no gradient, weights still decay.
                self.head.step(self.head.weights.new_zeros(self.head.weights.shape))
            return
        features = self.grid.features()
        if train:
            counts = self._counts(LONG)
            self.head.fit(features, np.argwhere(counts), counts[counts > 0], TRAIN_STEPS)
        basis = np.hstack([features * _PRIOR, self.head.features(features) * NETWORK_PRIOR])
        smooth, single = basis @ basis.T, np.diag(0.03**2 + 0.12**2 * self.grid.purity)
        self._covariance = smooth + single
        # The cautious learner expects faint shifts, and so is not misled by as much noise.
        self._cautious = smooth / 2 + single

    def _likelihood(self, weights: Array) -> tuple[Array, Array]:
        """Return the gradient and the curvature of the log payoff at f = 0."""
        counts = self._counts(weights)
        curvature = -(counts + counts.T)
        curvature.flat[:: len(counts) + 1] -= curvature.sum(axis=1)
        return counts.sum(axis=0) - counts.sum(axis=1), curvature

    def _heavy_tailed(self, surplus: Array, curvature: Array) -> Array:
        """Return a prior in which a cell's variance grows with its evidence. A stock reply that
        turns up on one side only may mean far more than a Gaussian prior allows."""
        seen = np.maximum(curvature.diagonal(), 1.0)
        extra = (0.01 + 0.35 * self.grid.purity) * np.maximum(surplus**2 / seen - 2.0, 0.0) / seen
        return self._covariance + np.diag(extra)

    def _solve(self) -> None:
        if self._flat:
            self.table, self._stakes = np.zeros((1, len(_STAKE))), np.zeros(len(_STAKE))
            return
        long, short = self._likelihood(LONG), self._likelihood(SHORT)
        learners = [
            _posterior(self._heavy_tailed(*long), *long),
            _posterior(self._heavy_tailed(*short), *short),
            _posterior(self._cautious, *long),
        ]
        if self._monotone:
            learners = [isotonic_regression(f, weights=self.grid.mass).x for f in learners]
        f = np.array(learners).T[:, _LEARNER.astype(int)]
        f -= self.grid.mass @ f
        g = np.tanh(_SHARPNESS * (f - _CENTERING * (f.max(axis=0) + f.min(axis=0)) / 2))
        if self._monotone:
            g = np.maximum.accumulate(g)  # Rounding must not leave g falling anywhere.
        g -= g.min(axis=0)
        # What the stretch adds to the witness comes off the stake. So a witness that has learned
        # little bets little, and pays epsilon on that little only.
        span = g.max(axis=0)
        self.table = g / np.maximum(span, 1e-12)
        self._stakes = np.minimum(_STAKE * span / 2, MAX_STAKE)

    def state(self) -> State:
        return {
            "window": self.window,
            "since_training": np.array(self._since_training),
            **nest("grid", vars(self.grid)),
            **nest("head", self.head.state()),
        }

    def restore(self, state: State) -> None:
        self.window = state["window"]
        self._since_training = int(state["since_training"])
        self.grid = Grid(**part("grid", state))
        self.head.restore(part("head", state))
        if len(self.window):
            self._codes = self._encode(self.window)
            self._refit(train=False)
            self._solve()
