"""This module decides how long blocks wait for their slow rows.

Long replies come last, so a block that closes too early sets the short ones against the other side.
Nothing in a new stream's first rows shows that slower ones are on their way. So a side is *young*
until enough of its blocks' rows have been given the longest wait, and all blocks get that wait.
"""

from collections import Counter
from collections.abc import Sequence

from monitor.domain.traffic import YOUNG_ROWS, RowHeader, TrafficState
from monitor.traffic.blocks import Clock
from monitor.traffic.turns import uniform_hash

_MAX_QUEUE_SHARE = 0.25
"""A young stream's settled rows fill at most this much of the queue."""


def allow_for_delays(
    stream: TrafficState, clock: Clock, rows: Sequence[RowHeader], limit: int
) -> tuple[TrafficState, Clock, list[RowHeader], list[RowHeader]]:
    """Return the state and the clock, updated for these rows' delays, and the rows to keep and to
    leave out. A young stream is thinned by unit or id alone, so slow rows go at the same rate."""
    grace = max(clock.with_grace_for(rows).grace, stream.grace)
    stream = stream._replace(grace=grace)
    if _is_young(stream, clock, rows):
        grace = clock.longest_wait - clock.settings.settle
        stream = stream._replace(young_at=clock.now)
        while len(rows) > _MAX_QUEUE_SHARE * limit and _crowds_queue(stream, rows, limit):
            stream = stream._replace(sample=stream.sample / 2)
    elif clock.now > stream.young_at + 2 * clock.longest_wait:
        stream = stream._replace(sample=1.0)
    kept, thinned = list[RowHeader](), list[RowHeader]()
    for row in rows:
        (thinned if _is_thinned(row, stream) else kept).append(row)
    return stream, clock._replace(grace=grace), kept, thinned


def first_settled(stream: TrafficState | None, clock: Clock, rows: Sequence[RowHeader]) -> float:
    """Return when the first of these rows is likely to be taken. Mirrored rows need no `stream`."""
    wait = clock.settings.settle
    if stream:
        wait = clock.longest_wait if _is_young(stream, clock, rows) else wait + stream.grace
    times = (row.at + wait for row in rows)
    again = clock.now + clock.settings.settle
    return min((time if time >= clock.now else again for time in times), default=clock.now)


def _is_young(stream: TrafficState, clock: Clock, rows: Sequence[RowHeader]) -> bool:
    unknown = (row for row in rows if stream.timed[row.side] < YOUNG_ROWS)
    return any(_is_timed(row, clock) and not clock.overdue(row) for row in unknown)


def _is_timed(row: RowHeader, clock: Clock) -> bool:
    """Return whether a row tells how long replies take, as no old, undated or resent row does."""
    return row.dated and not row.again and row.received - row.at <= clock.longest_wait


def _is_thinned(row: RowHeader, stream: TrafficState) -> bool:
    sampled = stream.sample < 1 and row.at <= stream.young_at
    return sampled and uniform_hash(row.unit or row.id) > stream.sample


def _crowds_queue(stream: TrafficState, rows: Sequence[RowHeader], limit: int) -> bool:
    """Return whether too many rows are kept. The busiest unit is not counted, since thinning out
    the others would make no room."""
    kept = (row for row in rows if row.at <= stream.young_at and not _is_thinned(row, stream))
    sizes = Counter(row.unit or row.id for row in kept)
    return sizes.total() - max(sizes.values(), default=0) > _MAX_QUEUE_SHARE * limit


def after_closing(stream: TrafficState, clock: Clock, closed: Sequence[RowHeader]) -> TrafficState:
    """Return the stream after blocks with these rows have closed. Its grace halves with each
    longest wait of traffic, and so outlasts a quiet night. Slow rows renew it."""
    if stream.young_at == clock.now:
        timed = Counter(row.side for row in closed if _is_timed(row, clock))
        stream = stream._replace(timed=(stream.timed[0] + timed[0], stream.timed[1] + timed[1]))
    if not (stream.grace and closed and clock.longest_wait):
        return stream
    times = [row.at for row in closed]
    span = min(max(times) - min(times), clock.longest_wait / 2)
    grace = stream.grace * 0.5 ** (span / clock.longest_wait)
    return stream._replace(grace=grace if grace > clock.settings.settle / 10 else 0.0)
