"""These learners find how a prompt's recent replies differ from its old ones.

Each returns a witness: a function from a prompt and a reply to a value from 0 to 1, which is high
for what has become more common. A learner is given no held-out reply, and keeps nothing between two
calls. So no witness depends on a reply that is held out, although that was once a recent one.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from monitor.betting.memory.replies import LOST, Replies, ReplyMemory
from monitor.betting.state import Array
from monitor.betting.witnesses.base import recency
from monitor.betting.witnesses.network import Head
from monitor.betting.witnesses.vector import NARROW, projection

Function = Callable[[Replies], Array]
_TRAIN_REPLIES, _TRAIN_STEPS, _CROSSINGS = 512, 12, 3


def _squashed(outputs: Array) -> Array:
    return (1 + np.tanh(outputs)) / 2


class Learners:
    """`Learners` holds the replies to learn from. Each `span` is the number of recent replies over
    which their weights fade."""

    def __init__(self, memory: ReplyMemory) -> None:
        self._memory, self.prompts = memory, len(memory.mix.ids)
        both = memory.old(held_out=False), memory.recent
        self.old, self.recent = (replies.where(replies.rows != LOST) for replies in both)

    def _sums(self, replies: Replies, weights: Array) -> tuple[Array, Array]:
        """Return each prompt's weighted sum of vectors, and its weight."""
        vectors = self._memory.vectors
        table = sparse.csr_array((weights, replies), (self.prompts, len(vectors)), np.float32)
        return table @ vectors, np.bincount(replies.places, weights, self.prompts)[:, None]

    @cached_property
    def _centers(self) -> Array:
        """Return each prompt's usual vector. One with few replies is drawn to the mean of all."""
        sums, counts = self._sums(self.old, np.ones(len(self.old.rows)))
        overall = sums.sum(axis=0) / counts.sum()
        return ((sums + 0.5 * overall) / (counts + 0.5)).astype(np.float32)

    def _along(self, directions: Array) -> Function:
        """Return the function that measures a reply from its prompt's center in some directions."""
        centers = self._centers @ directions

        def measure(replies: Replies) -> Array:
            rows, inverse = np.unique(replies.rows, return_inverse=True)
            return (self._memory.vectors[rows] @ directions)[inverse] - centers[replies.places]

        return measure

    def frequencies(self, span: float, *, earliest: bool = False) -> Function:
        """Compare how often each prompt gives each reply. Those seen only once count as one. The
        `earliest` old replies may count most, since a change may have reached the later ones."""

        def codes(replies: Replies) -> Array:
            return replies.places << 32 | replies.rows + 1

        seen, times = np.unique(np.r_[codes(self.old), codes(self.recent)], return_counts=True)
        kinds = np.union1d(seen[times > 1], np.arange(self.prompts) << 32)

        def kinds_of(replies: Replies) -> Array:
            found = np.searchsorted(kinds, codes(replies)).clip(max=len(kinds) - 1)
            rare = np.searchsorted(kinds, replies.places << 32)
            return np.where(kinds[found] == codes(replies), found, rare)

        weights = 1.8 * np.exp(-np.linspace(0, 3, len(self.old.rows))) if earliest else None
        old = np.bincount(kinds_of(self.old), weights, len(kinds))
        new = np.bincount(kinds_of(self.recent), recency(len(self.recent.rows), span), len(kinds))
        m, n = (np.bincount(kinds >> 32, counts)[kinds >> 32] + 1e-9 for counts in (old, new))
        pooled = (old + new + 0.5) / (m + n + 1)
        standard_errors = (new / n - old / m) / np.sqrt(pooled * (1 - pooled) * (1 / m + 1 / n))
        values = _squashed(1.5 * standard_errors)
        return lambda replies: values[kinds_of(replies)]

    def linear(self, span: float) -> Function:
        """Weigh the coordinates, such as words, that have moved alike for many prompts."""
        weights = recency(len(self.recent.rows), span)
        sums, counts = self._sums(self.recent, weights)
        moved = sums.sum(axis=0) - counts[:, 0] @ self._centers
        newest = self.recent.where(np.s_[-2 * int(span) :])
        residuals = self._memory.vectors[newest.rows] - self._centers[newest.places]
        spread = np.sqrt((residuals**2).mean(axis=0)) + 1e-6
        standard_errors = moved / spread / np.sqrt(weights @ weights)
        direction = (standard_errors**3 / (spread + spread.mean())).astype(np.float32)
        scale = (residuals @ direction).std() + 1e-20
        measure = self._along(direction)
        return lambda replies: _squashed(1.5 * measure(replies) / scale)

    def network(self, span: float, seed: int, device: torch.device) -> Function:
        """Train a network to tell a prompt's recent replies from its old ones. It sees a reply's
        vector, and copies of that with signs that the prompt chooses."""
        rng, vectors = np.random.default_rng(seed), self._memory.vectors
        signs = rng.choice(np.array([-1, 1], np.float32), (self.prompts, _CROSSINGS, NARROW))
        signs[:, 0] = 1.0
        measure = self._along(projection(vectors.shape[1]).astype(np.float32))
        counts = np.bincount(self.old.places, minlength=self.prompts)
        recent = self.recent.where(counts[self.recent.places] > 0).where(np.s_[-_TRAIN_REPLIES:])
        if not (count := len(recent.rows)):
            return lambda replies: np.full(len(replies.rows), 0.5)
        drawn = (np.cumsum(counts) - counts)[recent.places] + rng.integers(counts[recent.places])
        old = self.old.where(np.argsort(self.old.places, kind="stable")[drawn])
        both = Replies(*map(np.concatenate, zip(old, recent, strict=True)))
        scale = measure(both).std() * np.sqrt(NARROW) + 1e-20

        def inputs(replies: Replies) -> Array:
            narrow = (measure(replies) / scale).clip(-1, 1)
            return (narrow[:, None] * signs[replies.places]).reshape(-1, _CROSSINGS * NARROW)

        head = Head(_CROSSINGS * NARROW, rng, device, rate=0.05, decay=0.1)
        sides = np.arange(2 * count).reshape(2, -1).T
        outputs = head.fit(inputs(both), sides, recency(count, span), _TRAIN_STEPS)
        center, spread = outputs.mean(), outputs.std() + 1e-6
        return lambda replies: _squashed(
            1.5 * (head.features(inputs(replies)).sum(axis=1) - center) / spread
        )

    def ramps(self, span: float, slope: float) -> Function:
        """Give each prompt a ramp with this slope, along which its replies have moved. As in
        `SlopeWitness`, no offset then moves a value by more than the slope times its size."""
        old, m = self._sums(self.old, np.ones(len(self.old.rows)))
        new, n = self._sums(self.recent, recency(len(self.recent.rows), span))
        old, new = old / np.maximum(m, 1e-30), new / np.maximum(n, 1e-30)
        directions = (new - old) * np.abs(new - old) * ((m > 0) & (n > 1e-6))
        directions /= np.maximum(np.abs(directions).sum(axis=1, keepdims=True), 1e-30)

        def values(replies: Replies) -> Array:
            offsets = self._memory.vectors[replies.rows] - (old + new)[replies.places] / 2
            return (0.5 + slope * (offsets * directions[replies.places]).sum(axis=1)).clip(0, 1)

        return values
