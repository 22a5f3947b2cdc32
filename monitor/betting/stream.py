"""This module takes pairs in any portions, and bets on them in fixed blocks, for either method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from monitor.betting.state import Array, State
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.groups import Standing

MAX_DIMENSIONS = 16_384


@dataclass(frozen=True)
class StreamSettings:
    """`StreamSettings` sets up one test, which gets one in `behaviors` equal shares of `alpha`."""

    tolerance: Tolerance
    alpha: float
    behaviors: float
    seed: int
    device: torch.device

    @property
    def log_threshold(self) -> float:
        return float(np.log(self.behaviors) - np.log(self.alpha))


class Trace(NamedTuple):
    """A `Trace` has each pair's log wealth, and the witness's values for its two sides."""

    log_wealth: Array
    values: Array


def scaled(tolerance: Tolerance, scores: Array) -> Array:
    """Return scores as shares of their range, if they have one. One beyond it counts as its end."""
    if not tolerance.range:
        return scores
    low, high = tolerance.range
    return np.where(np.isfinite(scores), (scores.clip(low, high) - low) / (high - low), scores)


def witness_input(tolerance: Tolerance, pairs: Array) -> Array:
    """Return scores as a witness takes them: as bin numbers if any, and negated for `down`."""
    if tolerance.bins is not None:
        pairs = np.where(np.isfinite(pairs), np.digitize(pairs, tolerance.bins), pairs)
    return -pairs if tolerance.direction == "down" else pairs


class StreamTest(ABC):
    """A `StreamTest` tests one stream of pairs.

    Blocks end at fixed pair counts. The pairs of an unfinished block wait in `_pending`; they
    count toward wealth at once, but nothing is learned from them until the block is full. So
    the result does not depend on how the stream is split.
    """

    def __init__(self, settings: StreamSettings) -> None:
        self.settings = settings
        self.log_threshold = settings.log_threshold
        self._settled = 0
        self._pending: Array | None = None
        self._log_wealth = 0.0
        self._detected_at: int | None = None
        self._onset: int | None = None
        self._rejected = 0.0

    @abstractmethod
    def _open(self, shape: tuple[int, ...]) -> None:
        """Set up for scores of this shape: () for scalars."""

    @abstractmethod
    def _block_size(self) -> int: ...

    @abstractmethod
    def _bet(self, block: Array) -> Trace:
        """Return the outcome of a block, and change nothing that `state` holds."""

    @abstractmethod
    def _settle(self, block: Array) -> None:
        """Book the block that `_bet` has just seen, and learn from it."""

    def _fired(self, pairs: Array) -> None:  # noqa: B027 - optional
        """Note that wealth has crossed the threshold at the last of these pairs of the block."""

    def _cleared(self) -> bool:
        return False

    def _suspicion(self) -> float:
        return 0.0

    @property
    def standing(self) -> Standing:
        evidence = self.evidence
        marks = evidence.detected_at, evidence.onset, evidence.cleared, round(self._suspicion(), 3)
        return Standing(evidence.pairs, evidence.log_wealth, *marks)

    @property
    def evidence(self) -> Evidence:
        fired = self.settings.tolerance.epsilon if self._detected_at else 0.0
        return Evidence(
            pairs=self._settled + (0 if self._pending is None else len(self._pending)),
            log_wealth=self._log_wealth,
            log_threshold=self.log_threshold,
            detected_at=self._detected_at,
            distance_lower=max(self._rejected, fired),
            onset=self._onset,
            cleared=self._cleared(),
        )

    def update(self, x: Array, y: Array) -> Trace:
        """Bet on pairs, in which NaN marks a lost reply, and `TIE` both sides of a tie."""
        if not len(x):
            return Trace(np.empty(0), np.empty((0, 2)))
        pairs = self._prepare(np.stack([x, y], axis=1))
        if self._pending is None:
            self._open(pairs.shape[2:])
            self._pending = pairs[:0]
        known = len(self._pending)
        queue, traces = np.concatenate([self._pending, pairs]), []
        while len(queue) >= (size := self._block_size()):
            traces.append(self._play(queue[:size]))
            self._settle(queue[:size])
            self._settled += size
            queue = queue[size:]
        if len(queue):
            traces.append(self._play(queue))
        self._pending = queue.copy()
        trace = Trace(*(np.concatenate(parts)[known:] for parts in zip(*traces, strict=True)))
        self._log_wealth = float(trace.log_wealth[-1])
        return trace

    def _prepare(self, pairs: Array) -> Array:
        tolerance, shape = self.settings.tolerance, pairs.shape[2:]
        if self._pending is not None and shape != self._pending.shape[2:]:
            raise InputError(f"each score must keep its shape {self._pending.shape[2:]}: {shape}")
        if shape and (tolerance.direction != "any" or tolerance.bins):
            raise InputError("vector scores have no direction and no bins; remove those settings")
        if shape and not 1 <= shape[0] <= MAX_DIMENSIONS:
            raise InputError(f"a score has 1 to {MAX_DIMENSIONS:,} dimensions, not {shape[0]:,}")
        return witness_input(tolerance, pairs)

    def _play(self, pairs: Array) -> Trace:
        # Padding gives a part of a block the very same arithmetic as the full block.
        block = pairs.take(np.arange(self._block_size()), axis=0, mode="clip")
        trace = Trace(*(values[: len(pairs)] for values in self._bet(block)))
        if self._detected_at is None and trace.log_wealth.max() >= self.log_threshold:
            count = int(np.argmax(trace.log_wealth >= self.log_threshold)) + 1
            self._detected_at = self._settled + count
            self._fired(pairs[:count])
        return trace

    def state(self) -> State:
        if self._pending is None:
            return {}
        return {
            "settled": np.array(self._settled),
            "pending": self._pending,
            "log_wealth": np.array(self._log_wealth),
            "detected_at": np.array(self._detected_at or 0),
            "onset": np.array(-1 if self._onset is None else self._onset),
            "rejected": np.array(self._rejected),
        }

    def restore(self, state: State) -> None:
        """Restore the state of a test that has seen at least one pair."""
        self._pending = state["pending"]
        self._open(self._pending.shape[2:])
        self._settled = int(state["settled"])
        self._log_wealth = float(state["log_wealth"])
        self._detected_at = int(state["detected_at"]) or None
        self._onset = None if state["onset"] < 0 else int(state["onset"])
        self._rejected = float(state["rejected"])
