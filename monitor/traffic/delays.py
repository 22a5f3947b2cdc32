"""How long blocks wait for their slow rows. It reads no store and no clock, and sees no reply.

Long replies come last, so a block that closes too early sets the short ones against the other side.
Nothing in a new stream's first rows shows that slower ones are on their way. So a side is *young*
until enough of its blocks' rows have been given the longest wait, and all blocks get that wait.
"""

from collections import Counter
from collections.abc import Sequence

from monitor.domain.traffic import YOUNG_ROWS, RowHeader, TrafficState
from monitor.traffic.blocks import Clock
from monitor.traffic.turns import chance

_CROWDED = 0.25
"""A young stream's settled rows fill at most this much of the queue."""


def allow_for(
    stream: TrafficState, clock: Clock, tickets: Sequence[RowHeader], limit: int
) -> tuple[TrafficState, Clock, list[RowHeader], list[RowHeader]]:
    """Return the stream and the clock with these rows' delays, the rows to keep, and the others.

    A young stream is thinned by its units or ids alone, and its slow rows at the very same rate.
    """
    grace = max(clock.waiting_for(tickets).grace, stream.grace)
    stream = stream._replace(grace=grace)
    if _shows_youth(stream, clock, tickets):
        grace, stream = clock.longest - clock.settings.settle, stream._replace(young_at=clock.now)
        while len(tickets) > _CROWDED * limit and _crowds(stream, tickets, limit):
            stream = stream._replace(sample=stream.sample / 2)
    elif clock.now > stream.young_at + 2 * clock.longest:
        stream = stream._replace(sample=1.0)
    kept, thinned = list[RowHeader](), list[RowHeader]()
    for ticket in tickets:
        (thinned if _is_thinned(ticket, stream) else kept).append(ticket)
    return stream, clock._replace(grace=grace), kept, thinned


def first_settled(stream: TrafficState | None, clock: Clock, tickets: Sequence[RowHeader]) -> float:
    """Return when the first of these new rows is likely to be taken. Mirrored rows have no `stream`
    to wait for."""
    wait = clock.settings.settle
    if stream:
        wait = clock.longest if _shows_youth(stream, clock, tickets) else wait + stream.grace
    times = (row.at + wait for row in tickets)
    again = clock.now + clock.settings.settle
    return min((time if time >= clock.now else again for time in times), default=clock.now)


def _shows_youth(stream: TrafficState, clock: Clock, tickets: Sequence[RowHeader]) -> bool:
    unknown = (row for row in tickets if stream.timed[row.side] < YOUNG_ROWS)
    return any(_is_timed(row, clock) and not clock.overdue(row) for row in unknown)


def _is_timed(row: RowHeader, clock: Clock) -> bool:
    """Return whether a row tells how long replies take. One of an old log does not, and neither
    does one that has no time or is sent again."""
    return row.dated and not row.again and row.received - row.at <= clock.longest


def _is_thinned(row: RowHeader, stream: TrafficState) -> bool:
    sampled = stream.sample < 1 and row.at <= stream.young_at
    return sampled and chance(row.unit or row.id) > stream.sample


def _crowds(stream: TrafficState, tickets: Sequence[RowHeader], limit: int) -> bool:
    """Return whether the rows that are kept are too many. The busiest unit is not counted, since
    thinning out the others would make no room."""
    kept = (row for row in tickets if row.at <= stream.young_at and not _is_thinned(row, stream))
    sizes = Counter(row.unit or row.id for row in kept)
    return sizes.total() - max(sizes.values(), default=0) > _CROWDED * limit


def learned(stream: TrafficState, clock: Clock, closed: Sequence[RowHeader]) -> TrafficState:
    """Return the stream after blocks with these rows have closed. Its grace halves with each
    longest wait of traffic, and so outlasts a quiet night. Slow rows renew it."""
    if stream.young_at == clock.now:
        timed = Counter(row.side for row in closed if _is_timed(row, clock))
        stream = stream._replace(timed=(stream.timed[0] + timed[0], stream.timed[1] + timed[1]))
    if not (stream.grace and closed and clock.longest):
        return stream
    span = min(max(row.at for row in closed) - min(row.at for row in closed), clock.longest / 2)
    grace = stream.grace * 0.5 ** (span / clock.longest)
    return stream._replace(grace=grace if grace > clock.settings.settle / 10 else 0.0)
