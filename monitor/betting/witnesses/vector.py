"""A vector score's witness has linear learners and a network.

Linear learners see every coordinate and keep only running sums, so thousands of sparse ones are
cheap. The network sees at most 64, after a random projection, and finds what is not linear.
Each learner's stake follows how its past bets did, which it placed before seeing those pairs.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy.special import expit

from monitor.betting.state import Array, State, nest, part
from monitor.betting.witnesses.base import MAX_STAKE, Bets
from monitor.betting.witnesses.network import Head

WINDOW = 256
NARROW = 64
HINDSIGHT = 1024
TRAIN_EVERY, TRAIN_STEPS = 16, 2
_MEMORIES = np.array([4096.0, 150.0])
_STAKE_MEMORY = 400.0

_LONG, _SHORT, _SPARSE, NETWORK = range(4)
# Each bet has a learner, a sharpness, a stake (0 for one that adapts) and a share of the capital.
_LEARNER, _SHARPNESS, _STAKE, _SHARES = np.array(
    [
        (_LONG, 0.6, 0.0, 0.16),
        (_LONG, 2.0, 0.0, 0.12),
        (_LONG, 1.5, 0.9, 0.08),
        (_SHORT, 1.5, 0.4, 0.08),
        (_SPARSE, 1.3, 0.0, 0.12),
        (_SPARSE, 1.3, 0.95, 0.3),
        (NETWORK, 1.0, 0.0, 0.12),
        (_LONG, 2.0, 0.02, 0.02),
    ]
).T


@lru_cache(maxsize=8)
def projection(dimensions: int) -> Array:
    # RandomState's stream is frozen across numpy releases, so a stored network keeps its inputs.
    return np.random.RandomState(0).normal(size=(dimensions, NARROW)) / np.sqrt(dimensions)


class VectorWitness:
    def __init__(self, epsilon: float, dimensions: int, seed: int, device: torch.device) -> None:
        narrow = min(dimensions, NARROW)
        self._epsilon = epsilon
        self.shares = _SHARES / _SHARES.sum()
        self.head = Head(2 * narrow + 1, np.random.default_rng(seed), device, rate=0.06, decay=0.1)
        self._arrays: State = {
            "seen": np.zeros(()),
            "untrained": np.zeros(()),
            "center": np.zeros(dimensions),
            "variance": np.zeros(dimensions),
            # Each memory has faded sums of the differences to the powers 1, 2 and 4.
            "sums": np.zeros((3, len(_MEMORIES), dimensions)),
            # Each bet has faded sums of its gain and of the gain's square.
            "record": np.zeros((2, len(_STAKE))),
            "window": np.empty((0, 2, narrow), dtype=np.float32),
            "scaling": np.stack([np.zeros(narrow), np.ones(narrow)]),
            "output": np.array([0.0, np.inf]),
            "gaps": np.empty(0, dtype=np.float32),
        }
        self._solve()

    def bets(self, pairs: Array) -> Bets:
        lost = np.isnan(pairs).any(axis=2, keepdims=True)
        squashed = np.arcsinh(np.where(lost, 0.0, pairs))
        center, spread = self._arrays["output"]
        outputs = self.head.features(self._inputs(self._narrow(squashed))).sum(axis=1)
        network = (outputs.reshape(-1, 2) - center) / spread
        linear = (squashed - self._arrays["center"]) @ self._directions.T
        f = np.nan_to_num(np.dstack([linear, network]))[..., _LEARNER.astype(int)]
        return Bets(np.where(lost, np.nan, (1 + np.tanh(_SHARPNESS * f)) / 2), self._stakes)

    def learn(self, pairs: Array) -> None:
        arrays, count = self._arrays, len(pairs)
        gaps = self.bets(pairs).gaps()
        gains = gaps - self._epsilon
        moments = np.stack([gains.sum(axis=0), (gains**2).sum(axis=0)])
        arrays["record"] = arrays["record"] * np.exp(-count / _STAKE_MEMORY) + moments
        arrays["gaps"] = np.r_[arrays["gaps"], gaps @ self.shares][-HINDSIGHT:].astype(np.float32)

        squashed = np.arcsinh(pairs)
        difference = squashed[:, 1] - squashed[:, 0]
        square = difference**2
        powers = np.stack([difference, square, square**2]).sum(axis=1)
        arrays["sums"] = arrays["sums"] * np.exp(-count / _MEMORIES)[:, None] + powers[:, None]
        arrays["seen"] = arrays["seen"] + count
        rate = count / min(float(arrays["seen"]), 512.0)
        step = squashed.mean(axis=(0, 1)) - arrays["center"]
        arrays["center"] = arrays["center"] + rate * step
        within = squashed.var(axis=(0, 1))
        arrays["variance"] = (1 - rate) * (arrays["variance"] + rate * step**2) + rate * within

        arrays["window"] = np.concatenate([arrays["window"], self._narrow(squashed)])[-WINDOW:]
        arrays["untrained"] = arrays["untrained"] + count
        if arrays["untrained"] >= TRAIN_EVERY:
            self._train()
        self._solve()

    def hindsight(self, pairs: Array) -> Array:
        return np.r_[self._arrays["gaps"], self.bets(pairs).gaps() @ self.shares]

    def _narrow(self, squashed: Array) -> Array:
        dimensions = squashed.shape[-1]
        wide = dimensions > NARROW
        return (squashed @ projection(dimensions) if wide else squashed).astype(np.float32)

    def _inputs(self, narrow: Array) -> Array:
        center, spread = self._arrays["scaling"].astype(np.float32)
        z = ((narrow.reshape(-1, len(center)) - center) / spread).clip(-4, 4)
        size = (z**2 - 1) / 2
        scale = len(center) ** -0.5
        return np.hstack([z * scale, size * scale, size.sum(axis=1, keepdims=True) * scale])

    def _train(self) -> None:
        arrays = self._arrays
        window = arrays["window"]
        arrays["scaling"] = np.stack([window.mean(axis=(0, 1)), window.std(axis=(0, 1)) + 1e-20])
        inputs = self._inputs(window)
        sides = np.arange(len(inputs)).reshape(-1, 2)
        outputs = self.head.fit(inputs, sides, np.ones(len(window)), TRAIN_STEPS)
        arrays["output"] = np.array([outputs.mean(), outputs.std() + 1e-6], dtype=np.float64)
        arrays["untrained"] = np.zeros(())

    def _solve(self) -> None:
        arrays = self._arrays
        total, square, fourth = arrays["sums"]
        square = square + 1e-150
        # This is least squares per coordinate, shrunk as if by three more typical differences.
        weights = total / (square + 3 * fourth / square)
        # The sparse learner weighs a coordinate by the odds that it is one of a few that moved.
        # Its prior favors those that are present in many replies, since they pay more often.
        typical = fourth[0] / square[0] + 1e-150
        presence = ((arrays["center"] ** 2 + arrays["variance"]) / typical).clip(1e-3, 1.0)
        strong = expit(0.75 * total[0] ** 2 / square[0] + np.log(presence**2 / len(presence)))
        directions = np.vstack([weights, weights[0] * strong])
        spread = np.sqrt(directions**2 @ arrays["variance"])
        self._directions = directions / np.maximum(spread, 1e-150)[:, None]
        gain, risk = arrays["record"]
        adaptive = ((gain + 0.5) / (risk + 1.0)).clip(0.0, MAX_STAKE)
        self._stakes = np.where(_STAKE > 0, _STAKE, adaptive) * bool(arrays["seen"])

    def state(self) -> State:
        return {**nest("own", self._arrays), **nest("head", self.head.state())}

    def restore(self, state: State) -> None:
        self._arrays = part("own", state)
        self.head.restore(part("head", state))
        self._solve()
