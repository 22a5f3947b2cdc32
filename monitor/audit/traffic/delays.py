"""How long blocks wait for their slow rows. It reads no store and no clock, and sees no reply.

Long replies come last, so a block that closes too early sets the short ones against the other side.
Nothing in a new stream's first rows shows that slower ones are on their way. So a side is *young*
until it has run for the longest wait, and no block closes before then.
"""

from collections.abc import Sequence

from monitor.audit.traffic.blocks import Clock
from monitor.audit.traffic.turns import chance
from monitor.domain.traffic import Stream, Ticket

_CROWDED = 0.25
"""When a young stream's settled rows fill this much of the queue, half of them go."""


def known_from(stream: Stream, clock: Clock) -> float:
    """Return the time from which the stream's delays are known."""
    return max((began + clock.longest for began in stream.began if began), default=0.0)


def allow_for(
    stream: Stream, clock: Clock, tickets: Sequence[Ticket], limit: int
) -> tuple[Stream, Clock, list[Ticket], list[Ticket]]:
    """Return the stream and the clock with these rows' delays, the rows to keep, and the others.

    A young stream is thinned by its units or ids alone, and its slow rows at the very same rate.
    """
    began = tuple(
        _began(tickets, side) if old is None else old for side, old in enumerate(stream.began)
    )
    if began != stream.began:
        stream = stream._replace(began=(began[0], began[1]))
    grace, known = max(clock.waiting_for(tickets).grace, stream.grace), known_from(stream, clock)
    stream = stream._replace(grace=grace)
    if clock.now < known:
        grace = clock.longest - clock.settings.settle
        stream = stream._replace(sample=stream.sample / (1 + (len(tickets) > _CROWDED * limit)))
    kept, thinned = list[Ticket](), list[Ticket]()
    for ticket in tickets:
        gone = (
            stream.sample < 1
            and ticket.at < known
            and chance(ticket.unit or ticket.id) > stream.sample
        )
        (thinned if gone else kept).append(ticket)
    return stream, clock._replace(grace=grace), kept, thinned


def _began(tickets: Sequence[Ticket], side: int) -> float | None:
    """A row without a time of its own has that of its arrival, and so no delay to wait for."""
    rows = [ticket for ticket in tickets if ticket.side == side]
    if not any(row.at != row.received for row in rows):
        return 0.0 if rows else None
    return min(row.at for row in rows)


def faded(stream: Stream, clock: Clock, closed: Sequence[Ticket]) -> Stream:
    """Return the stream after blocks with these rows have closed. Its grace halves with each
    longest wait of traffic, and so outlasts a quiet night. Slow rows renew it."""
    if not (stream.grace and closed and clock.longest):
        return stream
    span = min(max(row.at for row in closed) - min(row.at for row in closed), clock.longest / 2)
    grace = stream.grace * 0.5 ** (span / clock.longest)
    return stream._replace(grace=grace if grace > clock.settings.settle / 10 else 0.0)
