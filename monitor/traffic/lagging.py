"""With a `lag`, a sample of one stream's rows is kept, and serves as the reference one lag later.

A kept row waits in the queue with the lag added to its time. From there on, it is like the
reference's row in a canary, or with a live candidate, like a row to shadow.

A coin makes each unit a reference or a candidate for good. Both sides are then thinned by one rule,
which reads only a unit's hash and the time. So in every block, both have the same kind of users,
at the same turns.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from monitor.config.policy import Policy
from monitor.domain import traffic_problems
from monitor.domain.incidents import RESTARTED, Incident
from monitor.domain.traffic import PostedRow, RowHeader
from monitor.store import queue, row_ids, stretches
from monitor.store.stretches import Stretch
from monitor.traffic.packing import header_of, keyed_hash
from monitor.traffic.turns import uniform_hash

_STRETCHES, _FEWEST_BLOCKS = 168, 10
"""A lag has so many stretches, each of which has at least so many blocks."""
_QUEUE_SHARE = 0.75
"""Kept rows fill at most this much of the queue."""


class Lag:
    def __init__(self, policy: Policy) -> None:
        self.seconds, self._is_canary = policy.lag, policy.mode == "canary"
        self._name, self._limit = policy.name, policy.queue_limit
        self._length = max(self.seconds / _STRETCHES, _FEWEST_BLOCKS * policy.traffic.block)
        self._most = _QUEUE_SHARE * self._limit / (self.seconds / self._length + 2)
        self.setting = f"{policy.mode} {self.seconds} {self._length}" if self.seconds else ""

    def _number(self, at: float) -> int:
        return math.floor(at / self._length)

    def with_side(self, row: PostedRow, key: bytes) -> PostedRow:
        coin = uniform_hash(("side", keyed_hash(row.unit or row.id, key)))
        return row._replace(side="candidate" if self._is_canary and coin > 0.5 else "reference")

    def sample(
        self, connection: sa.Connection, rows: Sequence[PostedRow], now: float
    ) -> list[bool]:
        """Return whether each row is kept, and record the rates that this leaves."""
        stored = queue.read(connection, self._name)
        assert stored
        headers = [header_of(row, stored.key, now) for row in rows]
        known = row_ids.recognize(connection, self._name, headers)
        near = {self._number(row.at) + step for row in rows for step in (-1, 0, 1)}
        old, new, kept = stretches.read(connection, self._name, near), dict[int, Stretch](), []
        has_room = stored.size < _QUEUE_SHARE * self._limit * queue.BYTES_PER_ROW
        row_bytes = stored.size / max(stored.rows, 1)
        most = self._most / max(2 * row_bytes / queue.BYTES_PER_ROW, 1)
        for header in headers:
            number, before = self._number(header.at), known.get(row_ids.key_of(header))
            stretch = old.get(number) or self._begun(
                header, most, old.get(number - 1), old.get(number + 1)
            )
            stretch = stretch._replace(first=min(stretch.first, header.at))
            offered = not (header.side or (before and before.unused is None))
            rate = stretch.rate * (has_room or not offered)
            kept.append(keeps := offered and _priority(header) <= rate)
            # Once a quarter of its room is taken, a stretch keeps ever fewer.
            if keeps and stretch.kept >= most / 4:
                rate *= math.exp(-16 / most) * (stretch.kept + 1 < most)
            counts = stretch.offered + offered, stretch.kept + keeps
            old[number] = new[number] = Stretch(stretch.first, rate, *counts)
        stretches.save(connection, self._name, self.setting, new, now)
        return kept

    def _begun(self, header: RowHeader, most: float, *neighbors: Stretch | None) -> Stretch:
        """Return a new stretch, with a rate that suits the traffic of those beside it."""
        busiest = max((stretch.offered for stretch in neighbors if stretch), default=0)
        return Stretch(header.at, min(0.3 * most / max(busiest, 1), 1.0))

    def shifted(self, header: RowHeader) -> RowHeader:
        """Return a kept row's header. It comes in time, if its time is still to come."""
        at = header.at + self.seconds
        return header._replace(at=at, received=max(header.received, at + 0.001), kept=True)

    def left_out(
        self, connection: sa.Connection, rows: Sequence[RowHeader], incidents: Iterable[Incident]
    ) -> dict[RowHeader, str | None]:
        """Return the rows that are not to be paired, each with the gap that it falls in, if any."""
        times = {self._number(row.at - back) for row in rows for back in (0, self.seconds)}
        known = stretches.read(connection, self._name, times | {number - 1 for number in times})
        # The rows of an incident whose model was accepted are the new normal.
        spans = [
            (min(one.earliest_at, one.began_at), _end(one), one)
            for one in incidents
            if one.reason != RESTARTED
        ]
        left, first = dict[RowHeader, str | None](), stretches.earliest(connection, self._name)
        for row in rows:
            then = row.at - self.seconds
            if not (row.kept or (row.side and self._is_canary)):
                left[row] = None
            elif found := next((one for start, end, one in spans if start <= then <= end), None):
                left[row] = traffic_problems.tainted(found.number, is_open=not found.ended_at)
            elif not (rate := self._rate(known, then)):
                left[row] = traffic_problems.NONE_KEPT if first and then > first else None
            elif _priority(row) > rate or (self._is_canary and self._rate(known, row.at) is None):
                left[row] = None
        return left

    def _rate(self, known: Mapping[int, Stretch], at: float) -> float | None:
        """Return the rate at that time, or None if no rows were coming then."""
        stretch, before = (known.get(self._number(at) - back) for back in (0, 1))
        if before:
            return (stretch or before).rate
        return stretch.rate if stretch and stretch.first <= at + 0.001 else None


def _priority(row: RowHeader) -> float:
    return uniform_hash(("kept", row.unit or row.id))


def _end(incident: Incident) -> float:
    if incident.recovered_at and incident.ended_at:
        return incident.calm_since or incident.recovered_at
    return incident.ended_at or math.inf
