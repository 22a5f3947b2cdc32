"""This module has the method of Richter, He, Minervini and Kusner (ICLR 2025, arXiv 2410.19406).

Wealth is multiplied by `(1 + phi(x) - phi(y)) / exp(epsilon)` with `phi = tanh(net) / 2`. That
cannot expect to win while no such net has a mean gap above epsilon. Before each batch of 100 the
net is trained on all earlier batches, so time and state grow without bound.
"""

import numpy as np
import torch
from torch.nn import functional

from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamTest, Trace
from monitor.betting.witnesses.base import complete, tied
from monitor.betting.witnesses.network import HIDDEN, Trainable, linear_layers

BATCH = 100
EPOCHS, PATIENCE = 100, 10
_LIMIT = 1e12  # This keeps float32 finite inside the net.


class PaperNet(Trainable):
    """A `PaperNet` has two hidden layers of 32, each with LayerNorm and ReLU."""

    def __init__(self, inputs: int, seed: int, device: torch.device) -> None:
        tensors = linear_layers([inputs, HIDDEN, HIDDEN, 1], np.random.default_rng(seed))
        norms = [np.ones(HIDDEN), np.zeros(HIDDEN)] * 2
        super().__init__(tensors + norms, rate=1e-3, decay=0.0, device=device)

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        """Return phi for both sides. It stays below 1/2, so that no pair takes all the wealth."""
        w1, b1, w2, b2, w3, b3, scale1, shift1, scale2, shift2 = self.layers()
        hidden = pairs
        for weight, bias, scale, shift in ((w1, b1, scale1, shift1), (w2, b2, scale2, shift2)):
            hidden = functional.linear(hidden, weight, bias)
            hidden = functional.layer_norm(hidden, (HIDDEN,), scale, shift).relu()
        return functional.linear(hidden, w3, b3)[..., 0].tanh() * 0.499999

    def phi(self, pairs: Array) -> Array:
        with torch.no_grad():
            return self(self._rows(pairs)).cpu().numpy().astype(np.float64)

    def fit(self, train: Array, validation: Array, rng: np.random.Generator) -> None:
        """Maximize the mean log payoff, and stop early by the validation pairs."""
        best, stale = np.inf, 0
        with torch.inference_mode(False), torch.enable_grad():
            rows, held_out = self._rows(train), self._rows(validation)
            for _ in range(EPOCHS):
                for batch in rows[rng.permutation(len(rows))].split(BATCH):
                    self.descend(self._loss(batch))
                with torch.no_grad():
                    loss = float(self._loss(held_out))
                best, stale = min(best, loss), 0 if loss < best else stale + 1
                if stale >= PATIENCE:
                    break

    def _rows(self, pairs: Array) -> torch.Tensor:
        return self.tensor(pairs.reshape(len(pairs), 2, -1).clip(-_LIMIT, _LIMIT))

    def _loss(self, pairs: torch.Tensor) -> torch.Tensor:
        x, y = self(pairs).T
        return -torch.log1p(x - y).mean()


def neural_net_distance(pairs: Array, seed: int, device: torch.device) -> float:
    """Return the mean of phi(x) - phi(y) on the 30% of `pairs` that a new net has not seen."""
    rng = np.random.default_rng(seed)
    cuts = [len(pairs) * 6 // 10, len(pairs) * 7 // 10]
    train, validation, held_out = np.split(rng.permutation(pairs), cuts)
    net = PaperNet(pairs[0, 0].size, seed, device)
    net.fit(train, validation, rng)
    x, y = net.phi(held_out).T
    return float(np.mean(x - y))


class PaperTest(StreamTest):
    """A `PaperTest` has no onset and no clearing, and `distance_lower` is on the paper's scale."""

    def _open(self, shape: tuple[int, ...]) -> None:
        self._net = PaperNet(int(np.prod(shape)), self.settings.seed, self.settings.device)
        self._history = np.empty((0, 2, *shape))
        self._payoff = 0.0  # This is the log wealth before epsilon is paid.

    def _block_size(self) -> int:
        return BATCH

    def _bet(self, block: Array) -> Trace:
        # The first batch only teaches.
        phi = self._net.phi(block) if len(self._history) else np.zeros((len(block), 2))
        phi[tied(block)] = 0.0
        gains = np.fmax(phi[:, 0], -0.5 + 1e-6) - np.fmin(phi[:, 1], 0.5 - 1e-6)
        self._payoffs = self._payoff + np.cumsum(np.log1p(gains))
        counts = self._settled + np.arange(1, len(block) + 1)
        return Trace(self._payoffs - counts * self.settings.tolerance.epsilon, 0.5 - phi)

    def _settle(self, block: Array) -> None:
        self._payoff = float(self._payoffs[-1])
        rejected = (self._payoff - self.log_threshold) / (self._settled + BATCH)
        self._rejected = max(self._rejected, rejected)
        newest = complete(block)
        self._history = np.concatenate([self._history, newest])
        # The newest batch validates. While it is the only one, a fifth of it does.
        held_out = len(newest) if len(newest) < len(self._history) else len(newest) // 5
        if held_out:
            rng = np.random.default_rng([self.settings.seed, self._settled])
            self._net.fit(self._history[:-held_out], self._history[-held_out:], rng)

    def state(self) -> State:
        if not (state := super().state()):
            return state
        arrays = {"history": self._history, "payoff": np.array(self._payoff)}
        return state | arrays | nest("net", self._net.state())

    def restore(self, state: State) -> None:
        super().restore(state)
        self._history, self._payoff = state["history"], float(state["payoff"])
        self._net.restore(part("net", state))
