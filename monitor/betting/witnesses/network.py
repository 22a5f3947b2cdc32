"""This module has the betting network. Each behavior has a small one, which sees only its score."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from monitor.betting.state import Array, State

HIDDEN = 32


class Trainable(nn.Module):
    """A `Trainable` keeps its weights in one flat vector, and trains them by AdamW.

    The update is written out because `torch.optim` imports the compiler, which takes seconds,
    and at this size its bookkeeping costs more than the step.
    """

    @torch.inference_mode(False)
    def __init__(
        self, tensors: Sequence[Array], rate: float, decay: float, device: torch.device
    ) -> None:
        super().__init__()
        self._shapes = [tensor.shape for tensor in tensors]
        self._sizes = [tensor.size for tensor in tensors]
        self.device = device
        self.weights = nn.Parameter(self.tensor(np.concatenate(list(map(np.ravel, tensors)))))
        self._rate, self._decay = rate, decay
        self._moments = torch.zeros((2, len(self.weights)), device=device)
        self._steps = 0

    def tensor(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.device)

    def layers(self) -> list[torch.Tensor]:
        pieces = self.weights.split_with_sizes(self._sizes)
        return [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def descend(self, loss: torch.Tensor) -> None:
        (gradient,) = torch.autograd.grad(loss, self.weights)
        self.step(gradient)

    def step(self, gradient: torch.Tensor) -> None:
        self._steps += 1
        mean, square = self._moments
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient * gradient, 0.001)
        spread = (square / (1 - 0.999**self._steps)).sqrt_().add_(1e-8)
        weights = self.weights.detach().mul_(1 - self._rate * self._decay)
        weights.addcdiv_(mean, spread, value=-self._rate / (1 - 0.9**self._steps))

    def state(self) -> State:
        return {
            "weights": self.weights.detach().cpu().numpy().copy(),
            "moments": self._moments.cpu().numpy().copy(),
            "steps": np.array(self._steps),
        }

    def restore(self, state: State) -> None:
        self.weights.detach().copy_(self.tensor(state["weights"]))
        self._moments.copy_(self.tensor(state["moments"]))
        self._steps = int(state["steps"])


def linear_layers(widths: Sequence[int], rng: np.random.Generator) -> list[Array]:
    """Return weights and biases with torch's default initialization, drawn from `rng`."""
    tensors = []
    for fan_in, fan_out in pairwise(widths):
        bound = fan_in**-0.5
        tensors += [rng.uniform(-bound, bound, shape) for shape in ((fan_out, fan_in), fan_out)]
    return tensors


class Head(Trainable):
    """A `Head` is an MLP that learns to tell which of a pair's two scores is the candidate's."""

    def __init__(
        self,
        inputs: int,
        rng: np.random.Generator,
        device: torch.device,
        rate: float = 0.01,
        decay: float = 0.3,
    ) -> None:
        # A final bias would cancel in a gap.
        tensors = linear_layers([inputs, HIDDEN, 1], rng)[:-1]
        super().__init__(tensors, rate, decay, device)
        with torch.inference_mode(False):  # These are views, so they follow the weights.
            self._frozen = [layer.detach() for layer in self.layers()]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the hidden features, each scaled by its output weight. They sum to the output."""
        return _hidden(inputs, *self.layers())

    def fit(self, inputs: Array, pairs: Array, weights: Array, steps: int) -> Array:
        """Lower the logistic loss, and return the outputs from just before the last step. Each row
        of `pairs` indexes its two sides in `inputs`."""
        with torch.inference_mode(False), torch.enable_grad():
            rows, shares = self.tensor(inputs), self.tensor(weights / weights.sum())
            sides = torch.tensor(pairs, device=self.device).T
            for _ in range(steps):
                outputs = self(rows).sum(dim=1)
                x, y = outputs[sides]
                self.descend(functional.softplus(x - y) @ shares)
        return outputs.detach().cpu().numpy()

    def features(self, inputs: Array) -> Array:
        return _hidden(self.tensor(inputs), *self._frozen).cpu().numpy().astype(np.float64)


def _hidden(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, output: torch.Tensor
) -> torch.Tensor:
    return functional.gelu(functional.linear(inputs, weight, bias)) * output
