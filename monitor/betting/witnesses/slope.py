"""This witness is blind to small offsets, in scores that are compared prompt by prompt.

A score's first coordinate names its prompt. For each prompt the witness is a ramp along the
direction in which that prompt's earlier pairs differed. The direction's weights sum to 1 in
absolute value and the slope is `epsilon / jitter`. So scores that differ by at most `jitter` in
every coordinate have a gap of at most epsilon, and no bet on them can expect to win.
"""

import numpy as np

from monitor.betting.state import Array, State
from monitor.betting.witnesses.base import Bets

MAX_PROMPTS = 1024
HINDSIGHT = 1024
# A prompt's newest pair has at least this weight, in the long and in the short memory.
_RATES = np.array([[0.05], [0.5]])
_MEMORY = np.array([1, 1, 0, 0, 0])
_STAKES = np.array([0.9, 0.45, 0.45, 0.15, 0.03])


class SlopeWitness:
    shares = np.array([0.35, 0.25, 0.25, 0.1, 0.05])

    def __init__(self, epsilon: float, jitter: float, dimensions: int) -> None:
        self._slope = epsilon / jitter
        self._shape = (len(_RATES), 2, dimensions - 1)
        self._means: dict[float, Array] = {}  # Each prompt has (memory, side, coordinate).
        self._visits: dict[float, int] = {}
        self._gaps = np.empty(0)

    def bets(self, pairs: Array) -> Bets:
        values = np.full((len(pairs), 2, len(_RATES)), 0.5)
        for index, pair in enumerate(pairs):
            if (means := self._means.get(np.fmax(*pair[:, 0]))) is not None:
                difference = means[:, 1] - means[:, 0]
                direction = difference * np.abs(difference)
                direction /= np.maximum(np.abs(direction).sum(axis=1, keepdims=True), 1e-30)
                along = ((pair[:, None, 1:] - means.mean(axis=1)) * direction).sum(axis=2)
                values[index] = (0.5 + self._slope * along).clip(0.0, 1.0)
        values[np.isnan(pairs).any(axis=2)] = np.nan
        return Bets(values[..., _MEMORY], _STAKES * bool(self._means))

    def learn(self, pairs: Array) -> None:
        self._gaps = self.hindsight(pairs)[-HINDSIGHT:]
        for pair in pairs:
            key = pair[0, 0]
            if key in self._means or len(self._means) < MAX_PROMPTS:
                self._visits[key] = self._visits.get(key, 0) + 1
                means = self._means.get(key, np.zeros(self._shape))
                rates = np.maximum(_RATES, 1 / self._visits[key])[..., None]
                self._means[key] = means + rates * (pair[:, 1:] - means)

    def hindsight(self, pairs: Array) -> Array:
        return np.r_[self._gaps, self.bets(pairs).gaps() @ self.shares]

    def state(self) -> State:
        return {
            "keys": np.array(list(self._means), dtype=np.float64),
            "means": np.array(list(self._means.values())),
            "visits": np.array(list(self._visits.values()), dtype=np.int64),
            "gaps": self._gaps,
        }

    def restore(self, state: State) -> None:
        self._means = dict(zip(state["keys"], state["means"], strict=True))
        self._visits = dict(zip(state["keys"], state["visits"].tolist(), strict=True))
        self._gaps = state["gaps"]
