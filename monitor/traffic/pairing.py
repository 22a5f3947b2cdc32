"""This module pairs a round's blocks in order of time, as far as their period goes."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.domain.periods import STALLED, Period
from monitor.domain.traffic import Mode, RowHeader, TrafficState
from monitor.traffic import matching
from monitor.traffic.blocks import Clock
from monitor.traffic.matching import SPARSE_ROWS, MatchedRows, Unpaired
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import View

SHORTEST_PERIOD = 10
"""A canary's period lasts at least this many blocks."""
REMEMBERED_UNITS = 10
"""A period ends once it has this many times the units that the queue has room for."""
WAITING_SECONDS, WAITING_ROWS = 86_400.0, 200
"""A sparse canary's last blocks stay open for a partner this long, and with this many rows."""


class Block(NamedTuple):
    """This record describes a block that can close.

    Attributes:
        period: The state of the period after the block.
        known: Whether the block has rows of units that were counted before.
        repeats: What those rows count for, by `Period.repeats_in`.
        unpaired: In a canary, the most rows of any view that had no partner when the block ended.
        dense: Whether some view has both sides within the block.
    """

    number: int
    rows: Sequence[RowHeader]
    matches: Sequence[MatchedRows]
    period: Period
    known: bool
    repeats: int
    unpaired: int = 0
    dense: bool = False


@dataclass(frozen=True)
class Pairing:
    """A `Pairing` pairs one round's rows. `twins` has the other row of each mirrored request, and
    `late` has the rows that joined a later block. An old log is paired only up to `enough` pairs.
    """

    mode: Mode
    turns: TurnCounter
    clock: Clock
    twins: Mapping[RowHeader, RowHeader]
    late: Container[RowHeader]
    rng: np.random.Generator
    enough: float

    def of_blocks(
        self,
        by_number: Mapping[int, Sequence[RowHeader]],
        unready: Sequence[RowHeader],
        stream: TrafficState,
        limit: int,
    ) -> tuple[list[Block], list[int], list[Block]]:
        """Return the blocks that can close, the numbers of open ones, and those too sparse to
        close.

        A round's pairs are of one period. Live traffic's period ends with the round, so that no
        backlog grows. An old log's ends at once, and the blocks after it wait for the next round.
        """
        closing, held, period = list[Block](), list[int](), stream.period
        earlier = defaultdict[View, list[Unpaired]](list)
        clock, length, canary = self.clock, self.clock.settings.block, self.mode == "canary"
        still_open, pairs = set(map(clock.block_of, unready)), 0
        for number in sorted(by_number):
            # The order of arrival depends on how long each reply took, so it must leave no trace.
            rows, end = by_number[number], (number + 1) * length
            rows = [rows[index] for index in self.rng.permutation(len(rows)).tolist()]
            matches, left = self._matches(number, rows, earlier)
            arrivals = self.turns.end_block(end, len(matches))
            if canary and not matches and (number in still_open or end > clock.settled):
                held.append(number)  # The other side's rows may yet come.
                continue
            rows = [*rows, *filter(None, map(self.twins.get, rows))]
            for view, unpaired in left.items():
                earlier[view].append(unpaired)
            unmatched = max((sum(map(len, unpaired.left)) for unpaired in left.values()), default=0)
            known = bool(arrivals.known), period.repeats_in(arrivals)
            period = period.after(arrivals, SHORTEST_PERIOD * length, REMEMBERED_UNITS * limit)
            dense = not all(unpaired.one_sided for unpaired in left.values())
            closing.append(Block(number, rows, matches, period, *known, unmatched, dense))
            if period.over and all(row.received > end + clock.longest_wait for row in rows):
                break
            if (pairs := pairs + len(matches)) >= self.enough and any(map(clock.old, rows)):
                break
        # Where both sides answer each request, a new period costs no alpha.
        if closing and (period.over or (period.waiting >= STALLED and not canary)):
            closing[-1] = closing[-1]._replace(period=period.following())
        elif canary:
            first = self._first_waiting(closing, stream.dense)
            return closing[:first], held, closing[first:]
        return closing, held, []

    def _first_waiting(self, blocks: Sequence[Block], dense: bool) -> int:
        """Return the index from which the last blocks stay open: they have made no pair, and their
        few rows may find partners in a later round. A block that follows a dense one is the tail of
        busy traffic, and closes. `dense` is that of the block before the first."""
        first, rows, unpaired = len(blocks), 0, 0
        since = self.clock.now - WAITING_SECONDS
        for index, block in reversed(list(enumerate(blocks))):
            rows, unpaired = rows + len(block.rows), unpaired + block.unpaired
            must_close = any(row.at < since or row.again or row in self.late for row in block.rows)
            must_close |= blocks[index - 1].dense if index else dense
            if block.matches or must_close or rows > WAITING_ROWS or unpaired > SPARSE_ROWS // 2:
                break
            first = index if block.unpaired else first
        return first

    def _matches(
        self, number: int, rows: Sequence[RowHeader], earlier: Mapping[View, Sequence[Unpaired]]
    ) -> tuple[list[MatchedRows], Mapping[View, Unpaired]]:
        if self.mode != "canary":
            began = matching.start_times(rows, self.late, self.rng)
            return matching.by_request(rows, self.twins, self.turns, began), {}
        matches, left = matching.by_turns(number, rows, self.turns)
        for view, unpaired in left.items():
            matches += matching.with_earlier(view, unpaired, earlier.get(view, ()))
        return matches, left
