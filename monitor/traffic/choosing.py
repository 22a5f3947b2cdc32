"""This module chooses which queued rows a round takes, which go unused, and which wait."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.domain import traffic_problems
from monitor.domain.periods import FEW_PAIRS, Period
from monitor.domain.traffic import Mode, RowHeader, Selection, TrafficState
from monitor.traffic import delays, matching
from monitor.traffic.blocks import Blocks, Clock, into_blocks
from monitor.traffic.matching import MatchedRows
from monitor.traffic.pairing import Block, Pairing
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import Views

ROUND_BYTES = 64 << 20


@dataclass(frozen=True)
class QueueSnapshot:
    """A snapshot is what a round has read of the queue.

    Attributes:
        rows: Every row that may be ready, and some that are not.
        unread: How many more there are, none of which is ready.
        counts: The rows that their units have had in this period, as `TurnCounter` names them.
        gone_twins: The ids and sides whose twins have left the queue, and whether those were used.
        limit: The most rows that the queue takes.
        onset: While incidents are open, when the latest of them began.
    """

    rows: Sequence[RowHeader]
    unread: int
    counts: Mapping[str, int]
    gone_twins: Mapping[tuple[str, int], bool]
    stream: TrafficState
    limit: int = 100_000
    onset: float | None = None


class Capacity(NamedTuple):
    """A round takes up to `pairs`, and up to `backlog` more can wait for the next rounds. If pairs
    are `free`, which means that they cost no calls, all the pairs of an old log can wait."""

    pairs: int
    backlog: int = 0
    free: bool = False


class _Triage:
    """A triage puts the ready rows into `blocks`. Those that can be in no pair are `surplus`, and
    `why` is the last reason for that."""

    def __init__(self, rows: Sequence[RowHeader], queued: QueueSnapshot, clock: Clock) -> None:
        self._rows, self._queued, self._clock = rows, queued, clock
        self.ready, self.unready = clock.split(rows)
        self.blocks, self.twins = Blocks({}), dict[RowHeader, RowHeader]()
        self.surplus, self.late = list[RowHeader](), frozenset[RowHeader]()
        self.why: str | None = None

    def exclude_before_incident(self) -> None:
        """Leave out late rows from before an open incident, which could make it look repaired."""
        if self._queued.onset is not None:
            since = max(self._queued.onset, self._clock.closed - self._clock.longest_wait)
            past = {row for row in self.ready if row.at < since and self._clock.late(row)}
            self._exclude(past, traffic_problems.ONLY_OLD)

    def exclude_one_sided_log(self) -> None:
        """Leave out an old log that has only one side. Its rows then count neither as their users'
        turns nor as lost replies, so that the whole log can be sent in its place."""
        old = set(filter(self._clock.old, self._rows))
        if len(sides := {row.side for row in old}) != 1:
            return
        others = {row.id for row in self._rows if row.side not in sides}
        alone = {row for row in old.intersection(self.ready) if row.id not in others}
        alone = {row for row in alone if not self._queued.gone_twins.get((row.id, row.side))}
        surplus = all(row.again and row.again.period is not None for row in alone)
        why = (
            traffic_problems.ONLY_UNUSED
            if surplus
            else traffic_problems.one_sided_log(1 - min(sides))
        )
        self._exclude(alone, why)

    def block_by_request(self) -> None:
        """Put each mirrored request into a block once its earlier row is ready. Taking it as soon
        as both rows are there would put quick replies first."""
        twins, gone = matching.twins_among(self._rows), set(self.surplus)
        orphans, second = [], set[RowHeader]()
        for row in sorted(self.ready, key=lambda row: row.at):
            twin = twins.get(row)
            if twin in gone or (not twin and (row.id, row.side) in self._queued.gone_twins):
                orphans.append(row)
            elif row not in second:
                self.blocks.by_number.setdefault(self._clock.block_of(row), []).append(row)
                if twin:
                    self.twins[row] = twin
                    second.add(twin)
        self.late |= set(orphans)
        self._add_surplus(orphans, traffic_problems.NO_TWINS)

    def block_by_time(self, views: Views, rng: np.random.Generator) -> None:
        self.late |= set(filter(self._clock.late, self.ready))
        self._add_surplus(
            [row for row in self.ready if not views.of(row.tags)], traffic_problems.NO_TAGS
        )
        ready = [row for row in self.ready if views.of(row.tags)]
        unready = [row for row in self.unready if views.of(row.tags)]
        coming = bool(self._queued.unread) or not all(map(self._clock.overdue, unready))
        self.blocks = into_blocks(ready, self._clock, coming, rng)
        self._add_surplus(self.blocks.thinned, traffic_problems.ONLY_LATE)

    def _exclude(self, rows: set[RowHeader], why: str) -> None:
        self._add_surplus(sorted(rows), why)
        self.late |= set(filter(self._clock.late, rows))
        self.ready = [row for row in self.ready if row not in rows]

    def _add_surplus(self, rows: Sequence[RowHeader], why: str) -> None:
        self.surplus += rows
        self.why = why if rows else self.why


def choose(
    mode: Mode,
    queued: QueueSnapshot,
    views: Views,
    clock: Clock,
    capacity: Capacity,
    rng: np.random.Generator,
) -> tuple[Selection, list[MatchedRows]]:
    """Return the selection, and the matches from which the caller is to read its `pairs`."""
    rows, stream = sorted(queued.rows), queued.stream
    thinned: list[RowHeader] = []
    if mode != "mirrored":  # A slow mirrored reply is lost, and so is not waited for.
        stream, clock, rows, thinned = delays.allow_for_delays(stream, clock, rows, queued.limit)
    triage = _Triage(rows, queued, clock)
    triage.exclude_before_incident()
    if mode != "shadow":
        triage.exclude_one_sided_log()
    if mode == "mirrored":
        triage.block_by_request()
    else:
        triage.block_by_time(views, rng)
    blocks, unready = triage.blocks, triage.unready
    log_limit = capacity.pairs if capacity.free and capacity.pairs else math.inf
    turns = TurnCounter(views, queued.counts, stream.period)
    pairing = Pairing(mode, turns, clock, triage.twins, triage.late, rng, log_limit)
    closing, held, sparse = pairing.of_blocks(blocks.by_number, unready, stream, queued.limit)
    matches = [(block.number, match) for block in closing for match in block.matches]
    from_old_log = log_limit < math.inf and any(clock.old(match.rows[0]) for _, match in matches)
    if from_old_log:
        capacity = capacity._replace(backlog=len(matches))
    taken, share, first_staying = _sample_to_fit(matches, capacity, rng)
    closed = [block for block in closing if block.number < first_staying]
    used = {row for match in taken for row in match.rows}
    timely = [block for block in closing if not triage.late.issuperset(block.rows)]
    ends = [min(clock.settled, (timely[-1].number + 1) * clock.settings.block)] if timely else []
    staying = (*held, *(block.number for block in sparse), first_staying)
    starts = [number * clock.settings.block for number in staying if ends]
    why = None
    if not matches and (closing or sparse):
        why = _why_no_pairs(mode, [*closing, *sparse], stream.period)
    elif not (matches or held):
        waiting = unready or queued.unread or blocks.waiting
        why = triage.why or (None if waiting else traffic_problems.NO_TRAFFIC)
    stream = delays.after_closing(stream, clock, [row for block in closed for row in block.rows])
    if closed:
        stream = stream._replace(period=closed[-1].period, dense=closed[-1].dense)
    selection = Selection(
        rows=[match.rows for match in taken],
        passed=[row for block in closed for row in block.rows if row not in used],
        surplus=[*triage.surplus, *thinned],
        late=triage.late,
        closed=min([*ends, *starts], default=None),
        share=share if timely and matches else None,
        why=why,
        marks=turns.marks,
        counted=turns.counted,
        period=queued.stream.period.number,
        stream=stream,
        turns=turns.early,
        session=clock.settings.session,
        more=from_old_log and max(blocks.by_number) > min(closing[-1].number, first_staying - 1),
    )
    return selection, taken


def _sample_to_fit(
    matches: Sequence[tuple[int, MatchedRows]], capacity: Capacity, rng: np.random.Generator
) -> tuple[list[MatchedRows], float, float]:
    """Return the matches to take, their share of all that leave the queue, and the number of the
    first block that stays in it."""
    count = len(matches)
    sampled = count > capacity.pairs + capacity.backlog
    chosen = np.sort(rng.choice(count, capacity.pairs, replace=False)) if sampled else range(count)
    taken, size = list[MatchedRows](), 0
    for index in chosen[: capacity.pairs]:
        if size >= ROUND_BYTES:
            break
        taken.append(matches[index][1])
        size += sum(row.size for row in taken[-1].rows)
    if sampled or not capacity.backlog:
        return taken, len(taken) / max(count, 1), math.inf
    return taken, 1.0, min((number for number, _ in matches[len(taken) :]), default=math.inf)


def _why_no_pairs(mode: Mode, blocks: Sequence[Block], period: Period) -> str | None:
    """Return why these blocks have made no pair, or None if all is well. Many units that have all
    been counted only wait for the next period."""
    sides = {row.side for block in blocks for row in block.rows}
    if mode == "canary" and len(sides) == 1:
        return traffic_problems.one_side(1 - min(sides))
    if any(block.known for block in blocks):
        enough = mode != "canary" or period.pairs >= FEW_PAIRS
        return (
            None if enough and any(block.repeats for block in blocks) else traffic_problems.NO_UNITS
        )
    return traffic_problems.NO_SHARED_BLOCK if mode == "canary" else traffic_problems.NO_TAGS
