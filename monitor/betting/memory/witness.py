"""This module tests vectors against a memory, with one reply for each observation.

A witness g takes a prompt and a reply. The reference's value, g(x), is replaced by an upper bound
on the mean that g has over the endpoint's old replies. While that bound holds, and a prompt's
replies are on average within epsilon of its old ones, no bet can expect to win.

The bound comes from the held-out replies, of which g knows nothing. Let d be g less a baseline for
its prompt, where a lost reply has a g of 1. Give a held-out reply the stake `c * share / count` of
its prompt. Then the product of `1 - stake * d`, times `exp(c * mean)` for d's true mean, has an
expectation of at most 1. So that mean exceeds `(L - sum(log(1 - stake * d))) / c` with a chance of
at most `exp(-L)`. Each block has new witnesses, each witness may choose among the bounds from
several stretches of the memory, and all of their chances sum to `WRONG_BOUNDS` of the test's alpha.
The bets begin with that much less capital.
"""

import math
from functools import partial

import numpy as np

from monitor.betting import wealth
from monitor.betting.memory.learners import Function, Learners
from monitor.betting.memory.replies import LOST, Replies, ReplyMemory
from monitor.betting.state import Array, State, nest, part
from monitor.betting.stream import StreamSettings, Trace
from monitor.betting.witness_test import WitnessTest
from monitor.betting.witnesses.base import MAX_STAKE, Bets
from monitor.domain.groups import Standing

WRONG_BOUNDS = 0.14
BLOCK = 32
_FEWEST_HELD = 24
_STRETCHES = {(0, 16): 0.5, (0, 8): 0.1, (0, 4): 0.1, (0, 2): 0.05, (0, 1): 0.05}
_STRETCHES |= {(8, 16): 0.1, (12, 16): 0.1}
"""Each stretch is given in sixteenths of the memory, with its share of the chances. The early ones
keep a change from being learned before it fires, and the late ones outlast a start with losses."""
_BOUNDS_PACE, _NEWEST = 50.0, 128
_SLACK = 0.85
"""A bound from n replies hides a change of up to `sqrt(_SLACK * L / n)`, as measured."""
_STAKE_SPAN = 100.0
_LARGEST_STAKE = 0.9
"""A prompt whose held-out replies are so few that each would stake more than this is not bet on."""
# Each witness has a bet whose stake adapts, and two with fixed stakes.
_STAKES, _SHARES = np.array([0.0, 0.9, 0.35]), np.array([0.6, 0.25, 0.15])


class MemoryWitness:
    """A `MemoryWitness` takes pairs whose reference has the id of its request in each coordinate.
    A `frozen` one keeps a copy of the memory in its state."""

    def __init__(self, settings: StreamSettings, memory: ReplyMemory, *, frozen: bool) -> None:
        self._settings, self._memory, self._frozen = settings, memory, frozen
        count = len(self._learners(Learners(memory)))
        capital = 1 - WRONG_BOUNDS / (1 - wealth.RESERVE)
        self.shares = np.tile(_SHARES, count) * capital / count
        self._arrays = {"blocks": np.zeros(()), "record": np.zeros((2, count))}
        self._bounded: list[Function] | None = None

    def _learners(self, learners: Learners) -> list[partial[Function]]:
        settings, tolerance = self._settings, self._settings.tolerance
        if tolerance.jitter:
            slope = tolerance.epsilon / tolerance.jitter
            return [partial(learners.ramps, span, slope) for span in (32, 256)]
        return [
            partial(learners.frequencies, 384, earliest=True),
            partial(learners.frequencies, 96),
            partial(learners.linear, 128),
            partial(learners.network, 192, settings.seed, settings.device),
        ]

    def stretches(self) -> list[tuple[Replies, float]]:
        """Return each stretch's held-out replies, with the L for which each of its bounds in this
        block is wrong with a chance of `exp(-L)`."""
        left = wealth.held(self._arrays["blocks"] + np.arange(2), WRONG_BOUNDS, _BOUNDS_PACE)
        count, held = self._arrays["record"].shape[1], self._memory.old(held_out=True)
        log_odds = self._settings.log_threshold + math.log(count / (left[0] - left[1]))
        return [
            (held.where(np.s_[start:end]), log_odds - math.log(share))
            for sixteenths, share in _STRETCHES.items()
            for start, end in [np.array(sixteenths) * len(held.rows) // 16]
            if end - start >= _FEWEST_HELD
        ]

    def _witnesses(self) -> list[Function]:
        """Return the witnesses, each of which gives a reply's bound and its value."""
        if self._bounded is None:
            learners, stretches = Learners(self._memory), self.stretches()
            ready = stretches and learners.old.rows.size * learners.recent.rows.size
            self._bounded = [
                _with_bound(learn(), learners, stretches, self._memory.mix.shares[0])
                for learn in (self._learners(learners) if ready else ())
            ]
        return self._bounded

    def _replies(self, pairs: Array) -> Replies:
        return Replies(self._memory.mix.places(pairs[:, 0, 0]), self._memory.rows_of(pairs[:, 1]))

    def _values(self, replies: Replies) -> Array:
        """Return (replies, side, witnesses). A prompt that an edit has removed has no gap."""
        values = np.full((len(replies.rows), 2, self._arrays["record"].shape[1]), 0.5)
        known = replies.places < len(self._memory.mix.ids)
        for index, witness in enumerate(self._witnesses()):
            values[known, :, index] = witness(replies.where(known))
        values[replies.rows == LOST, 1] = np.nan
        return values

    @property
    def best(self) -> int:
        """Return the witness that has lately gained most."""
        return int(self._arrays["record"][0].argmax())

    def bets(self, pairs: Array) -> Bets:
        gain, risk = self._arrays["record"]
        adaptive = (gain / (risk + 0.5)).clip(0.0, MAX_STAKE)
        stakes = np.where(_STAKES > 0, _STAKES, adaptive[:, None]).ravel() * bool(self._witnesses())
        return Bets(self._values(self._replies(pairs)).repeat(len(_STAKES), axis=2), stakes)

    def learn(self, pairs: Array) -> None:
        """Take in a block that has been bet on, with its lost replies."""
        arrays, bets = self._arrays, self.bets(pairs)
        gains = bets.gaps()[:, :: len(_STAKES)] - self._settings.tolerance.epsilon
        moments = np.stack([gains.sum(axis=0), (gains**2).sum(axis=0)])
        arrays["record"] = arrays["record"] * np.exp(-len(pairs) / _STAKE_SPAN) + moments
        arrays["blocks"] = arrays["blocks"] + 1
        self._memory.add(pairs[:, 0, 0], pairs[:, 1])
        self._bounded = None

    def hindsight(self, pairs: Array) -> Array:
        """Return how far the best witness puts the recent replies and these above the held-out."""

        def gaps(replies: Replies) -> Array:
            return np.diff(self._values(replies)[..., self.best])[:, 0]

        level = np.nanmean(gaps(self._memory.old(held_out=True)))
        return np.nan_to_num(np.r_[gaps(self._memory.recent), gaps(self._replies(pairs))] - level)

    def state(self) -> State:
        return self._arrays | (nest("memory", self._memory.state()) if self._frozen else {})

    def restore(self, state: State) -> None:
        self._arrays, self._bounded = {name: state[name] for name in self._arrays}, None
        if self._frozen:
            self._memory.restore(part("memory", state))


def _with_bound(
    witness: Function, learners: Learners, stretches: list[tuple[Replies, float]], shares: Array
) -> Function:
    """Return the function that gives (replies, 2): a bound on the witness's mean, and its value."""

    def values_of(replies: Replies, lost: float) -> Array:
        values, known = np.full(len(replies.rows), lost), replies.rows != LOST
        values[known] = np.nan_to_num(witness(replies.where(known)), nan=0.5).clip(0.0, 1.0)
        return values

    old, prompts = learners.old, learners.prompts
    learned, seen = values_of(old, 1.0), np.bincount(old.places, minlength=prompts)
    baselines = (np.bincount(old.places, learned, prompts) + learned.mean()) / (seen + 1)
    variance = np.mean((learned - baselines[old.places]) ** 2) + 0.01
    newest = learners.recent.where(np.s_[-_NEWEST:])
    gaps = values_of(newest, 0.0) - baselines[newest.places]

    def bounded(held: Replies, log_odds: float) -> tuple[float, Array]:
        """Return the bound from these replies, and the prompts that it is about."""
        size, counts = len(held.rows), np.bincount(held.places, minlength=prompts)
        # The stake is as high as pays, and as nineteen prompts in twenty have the replies for.
        room = np.quantile(_LARGEST_STAKE * counts / (shares + 1e-9), 0.05)
        stake = min(math.sqrt(2 * log_odds * size / variance), 0.6 * size, max(room, size / 3))
        stakes = stake * shares / np.maximum(counts, 1e-9)
        tested = stakes <= _LARGEST_STAKE
        held = held.where(tested[held.places])
        excess = values_of(held, 1.0) - baselines[held.places]
        return (log_odds - np.log1p(-stakes[held.places] * excess).sum()) / stake, tested

    bounds = (bounded(*stretch) for stretch in stretches)
    bound, tested = min(bounds, key=lambda one: one[0] - np.mean(gaps * one[1][newest.places]))

    def both(replies: Replies) -> Array:
        # The division keeps both values at most 1, and can only shrink their gap.
        usual, values = baselines[replies.places], values_of(replies, 0.0)
        sides = np.c_[usual + bound, np.where(tested[replies.places], values, usual)]
        return sides.clip(min=0.0) / (1 + max(bound, 0.0))

    return both


class MemoryTest(WitnessTest):
    """A `MemoryTest` adds each reply to the `memory`, once it has bet on it."""

    witness: MemoryWitness

    def __init__(self, settings: StreamSettings, memory: ReplyMemory) -> None:
        super().__init__(settings)
        self._memory = memory

    def _new_witness(self, shape: tuple[int, ...]) -> MemoryWitness:
        return MemoryWitness(self.settings, self._memory, frozen=False)

    def _block_size(self) -> int:
        return BLOCK

    def _bet(self, block: Array) -> Trace:
        trace = super()._bet(block)
        return trace._replace(values=self._bets.values[..., self.witness.best * len(_STAKES)])

    def _learn(self, block: Array) -> None:
        self.witness.learn(block)

    def _fired(self, pairs: Array) -> None:
        super()._fired(pairs)
        self._memory.learning = False
        self._onset = max(self._onset or 0, 0)  # The memory reaches back before this test.

    def vector_witness(self) -> MemoryWitness:
        memory = ReplyMemory()
        memory.use(self._memory.mix)
        copy = MemoryWitness(self.settings, memory, frozen=True)
        live = self.witness if self._pending is not None else self._new_witness(())
        copy.restore(live.state() | nest("memory", self._memory.state()))
        return copy

    @property
    def standing(self) -> Standing:
        """Return the standing, with the change that a bound of the largest variance would hide."""
        witness = self.witness if self._pending is not None else self._new_witness(())
        slacks = (
            math.sqrt(_SLACK * log_odds / len(held.rows)) + float(np.mean(held.rows == LOST))
            for held, log_odds in witness.stretches()
        )
        least = self.settings.tolerance.epsilon + min(slacks, default=1.0)
        return super().standing._replace(sensitivity=round(least, 3) if least < 1 else None)
