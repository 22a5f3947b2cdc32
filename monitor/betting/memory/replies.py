"""This module keeps a sample of each prompt's replies, as vectors.

A reply is first *recent*. When it has aged it becomes *old*, unless its prompt has enough old ones.
Two of each three old replies are *held out*: no witness learns from them. Which replies are kept,
and which are held out, depends only on their prompts and their order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.betting.prompt_mix import PromptMix
from monitor.betting.state import Array, State

MAX_OLD, MAX_RECENT = 6144, 1024
LOST = -1
_LATEST = 8
_MAX_VALUES = MAX_OLD * 1024
"""Fewer replies are kept of vectors that have over 1,024 dimensions."""
_LARGEST = float(np.finfo(np.float16).max)


class Replies(NamedTuple):
    """`Replies` has each reply's prompt, as a place in the mix, and its row of the `vectors`."""

    places: Array
    rows: Array

    def where(self, chosen: Array | slice) -> "Replies":
        return Replies(self.places[chosen], self.rows[chosen])


class ReplyMemory:
    """A `ReplyMemory` stores each distinct vector once. While it is not `learning`, as during an
    incident, no reply that is recent will ever become old."""

    def __init__(self) -> None:
        self.mix = PromptMix(np.empty(0, np.int64), np.empty((1, 0)))
        self.learning = True
        self.vectors = np.empty((0, 0), np.float32)
        self._rows: dict[bytes, int] = {}
        # Each reply is its request's id and its row. An old one also says if it is held out.
        self._recent, self._old = np.empty((0, 2), np.int64), np.empty((0, 3), np.int64)
        self._tainted = 0

    def use(self, mix: PromptMix) -> None:
        """Take the prompts as they are now. Those that an edit has removed are kept while there is
        room, in case it is undone."""
        self.mix = mix
        if len(self._old) > 2 * MAX_OLD:
            self._old = self._old[np.isin(self._old[:, 0], mix.ids)]

    def rows_of(self, vectors: Array) -> Array:
        """Return each vector's row, or `LOST`. A vector that is new gets a new row."""
        lost = ~np.isfinite(vectors).all(axis=1)
        rounded = np.nan_to_num(vectors).clip(-_LARGEST, _LARGEST).astype(np.float16)
        rows, new = np.full(len(vectors), LOST), list[Array]()
        for index in np.flatnonzero(~lost):
            rows[index] = self._rows.setdefault(rounded[index].tobytes(), len(self._rows))
            new += [rounded[index]] * int(rows[index] == len(self.vectors) + len(new))
        if new:
            known = self.vectors.reshape(-1, vectors.shape[1])
            self.vectors = np.concatenate([known, np.array(new, np.float32)])
        return rows

    def add(self, ids: Array, vectors: Array) -> None:
        """Remember replies that have been bet on. A third of all are recent, so that a change is
        tested for a while before any of its replies are old."""
        self._recent = np.r_[self._recent, np.c_[ids.astype(np.int64), self.rows_of(vectors)]]
        kept = min((len(self._recent) + len(self._old)) // 3, MAX_RECENT)
        count = max(len(self._recent) - kept, 0)
        self._tainted = self._tainted if self.learning else len(self._recent)
        aged, self._recent = self._recent[self._tainted : count], self._recent[count:]
        self._tainted = max(self._tainted - count, 0)
        room = min(MAX_OLD, _MAX_VALUES // vectors.shape[1])
        quotas = np.append(np.maximum(self.mix.shares[0] * room, 2), 0)
        counts = np.bincount(self.mix.places(self._old[:, 0]), minlength=len(quotas))
        old = []
        for (request, row), place in zip(aged, self.mix.places(aged[:, 0]), strict=True):
            if counts[place] + 1 <= quotas[place]:
                old.append((request, row, counts[place] % 3 != 1))
                counts[place] += 1
        self._old = np.r_[self._old, np.array(old, np.int64).reshape(-1, 3)]

    def _replies(self, table: Array) -> Replies:
        replies = Replies(self.mix.places(table[:, 0]), table[:, 1])
        return replies.where(replies.places < len(self.mix.ids))

    @property
    def recent(self) -> Replies:
        return self._replies(self._recent)

    def old(self, *, held_out: bool) -> Replies:
        return self._replies(self._old[self._old[:, 2] == held_out])

    def frequencies(self, ids: Array, vectors: Array) -> Iterator[tuple[float, int, int]]:
        """For each reply that is about to be added, yield its share of its prompt's old replies,
        how many of that prompt's latest replies are the same, and how many those are."""
        coming = np.c_[ids, self.rows_of(vectors)]
        table = np.r_[self._recent, coming]
        for end, (request, row) in enumerate(coming, len(self._recent) + 1):
            old = self._old[self._old[:, 0] == request, 1] == row
            latest = table[:end][table[:end, 0] == request, 1][-_LATEST:] == row
            yield old.mean() if len(old) else 1.0, int(latest.sum()), len(latest)

    def state(self) -> State:
        used = np.setdiff1d(np.r_[self._recent[:, 1], self._old[:, 1]], [LOST])
        recent, old, vectors = self._recent.copy(), self._old.copy(), self.vectors[used]
        for table in (recent, old):
            table[:, 1] = np.where(table[:, 1] == LOST, LOST, np.searchsorted(used, table[:, 1]))
        bits = vectors.astype(bool)
        packed = (
            np.packbits(bits, axis=1) if (bits == vectors).all() else vectors.astype(np.float16)
        )
        sizes = np.array([self._tainted, vectors.shape[1]])
        return {"recent": recent, "old": old, "vectors": packed, "sizes": sizes}

    def restore(self, state: State) -> None:
        self._recent, self._old, vectors = state["recent"], state["old"], state["vectors"]
        self._tainted, dimensions = state["sizes"].tolist()
        if vectors.dtype == np.uint8:
            vectors = np.unpackbits(vectors, axis=1, count=dimensions)
        self.vectors = vectors.astype(np.float32)
        self._rows = {row.tobytes(): n for n, row in enumerate(vectors.astype(np.float16))}
