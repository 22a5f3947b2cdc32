"""This module tests how often each of some *members*, such as an agent's tools, is in a score.

A score lists its members' ids, and is filled up with 0. Whether it has a given member is a witness,
whose mean gap is the difference of that member's shares. So no bet can expect to win while every
member's share is within epsilon, whichever member the earlier pairs have chosen.

To clear, every member must be shown to be within epsilon, both ways. One that has not come yet has
had a gap of 0 in every pair, so one account stands for them all, and a new member gets a copy.
"""

import numpy as np

from monitor.betting.clearing import Clearing
from monitor.betting.state import Array, State
from monitor.betting.witness_test import WitnessTest
from monitor.betting.witnesses.base import Bets, recency

MAX_MEMBERS = 512
_WINDOW, _SPANS = 512, (24, 256)
_STAKES, _SHARES = np.array([0.85, 0.45, 0.15]), np.array([0.4, 0.4, 0.2])


def has(pairs: Array, ids: Array) -> Array:
    """Return (pairs, side, ids): 1 where a score has that member, and NaN for a lost reply."""
    listed = pairs[..., (pairs != 0).any(axis=(0, 1))]
    found = (listed[..., None] == ids).any(axis=2)
    return np.where(np.isfinite(pairs[..., :1]), found, np.nan)


def members_of(pairs: Array) -> Array:
    return np.unique(pairs[np.isfinite(pairs) & (pairs > 0)])


class MemberWitness:
    """A `MemberWitness` bets on the member whose share has lately moved most. `_chosen` has one for
    each span, whose id is negative if it has become rarer."""

    shares = np.tile(_SHARES, len(_SPANS)) / len(_SPANS)

    def __init__(self, size: int) -> None:
        self._window, self._chosen = np.empty((0, 2, size)), np.zeros(len(_SPANS))

    def bets(self, pairs: Array) -> Bets:
        values = np.abs((self._chosen < 0) - has(pairs, np.abs(self._chosen)))
        return Bets(
            values.repeat(len(_STAKES), axis=2), np.outer(self._chosen != 0, _STAKES).ravel()
        )

    def learn(self, pairs: Array) -> None:
        self._window = np.concatenate([self._window, pairs])[-_WINDOW:]
        if len(ids := members_of(self._window)[:MAX_MEMBERS]):
            gaps = np.diff(has(self._window, ids), axis=1)[:, 0]
            moved = np.array([recency(len(gaps), span) for span in _SPANS]) @ gaps
            best = np.abs(moved).argmax(axis=1)
            self._chosen = ids[best] * np.sign(moved[np.arange(len(best)), best])

    def hindsight(self, pairs: Array) -> Array:
        gaps = self.bets(np.concatenate([self._window, pairs])).gaps()
        return gaps[:, gaps[-32:].sum(axis=0).argmax()]

    def state(self) -> State:
        return {"window": self._window, "chosen": self._chosen}

    def restore(self, state: State) -> None:
        self._window, self._chosen = state["window"], state["chosen"]


class MemberClearing(Clearing):
    """A `MemberClearing` has two accounts for each of its `ids`. The first stands for new ones."""

    def values_of(self, pairs: Array) -> Array:
        state, known = self.state, self.state.setdefault("ids", np.array([-1.0]))
        new = np.setdiff1d(members_of(pairs), known)[: max(MAX_MEMBERS - len(known), 0)]
        state["ids"] = ids = np.r_[known, new]
        for key in ("accounts", "squares", "peaks"):
            if state[key].ndim:
                copies = [state[key][:2]] * len(new)
                state[key] = np.concatenate(
                    [state[key][: 2 * len(known)], *copies, state[key][2 * len(known) :]]
                )
        values = has(pairs, ids)
        values[~np.isin(pairs, [0, *ids]).all(axis=2)] = np.nan  # No account has its members.
        return np.stack([values, 1 - values], axis=-1).reshape(len(pairs), 2, -1)


class MemberTest(WitnessTest):
    clearing_class = MemberClearing

    def _new_witness(self, shape: tuple[int, ...]) -> MemberWitness:
        return MemberWitness(shape[0])

    def _block_size(self) -> int:
        return min(2 + self._settled // 32, 8)
