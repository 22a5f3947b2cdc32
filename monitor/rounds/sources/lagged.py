"""With `reference: {api: traffic, lag: 7d}`, the references are rows of the same stream, from one
lag earlier. `traffic/lagging.py` says how they are kept."""

from dataclasses import replace

import sqlalchemy as sa

from monitor.domain import traffic_problems
from monitor.domain.status import PolicyStatus
from monitor.rounds.sources.base import Supply
from monitor.rounds.sources.traffic import Queued, TrafficSource
from monitor.store import incidents, queue, stretches
from monitor.traffic.blocks import Clock

_INCIDENTS, _AHEAD_SECONDS = 1000, 300.0


class LaggedSource(TrafficSource):
    versioned = ("candidate",)

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        supply = super().take(connection, status, pairs, now)
        assert supply.selection
        if supply.pairs or (first := stretches.earliest(connection, self.name)) is None:
            return supply
        patience = self._policy.patience(now) + self._policy.traffic.settle
        silent = status.vitals.intake.taken_at < now - patience
        if now < first + self._lag.seconds + self._policy.traffic.settle and not silent:
            return Supply(idle="warming_up", selection=replace(supply.selection, why=None))
        why = supply.selection.why
        if why == traffic_problems.NO_TRAFFIC and self.live and not silent:
            why = traffic_problems.NONE_KEPT
        elif why and why in map(traffic_problems.one_side, range(2)):
            stopped = status.vitals.intake.taken_at < now - self._policy.traffic.settle
            why = traffic_problems.NO_TRAFFIC if stopped else traffic_problems.THIN_STREAM
        return supply._replace(selection=replace(supply.selection, why=why))

    def _queued(self, connection: sa.Connection, stored: queue.Queue, clock: Clock) -> Queued:
        """Leave out what has no counterpart, before any unit's turn is counted. Such a row stays
        until it has settled, so that its later scores do not count as late."""
        is_wanted = self._loaded.wanted_tags.__contains__
        headers = [
            row._replace(tags=tuple(filter(is_wanted, row.tags)))
            for row in queue.headers_until(connection, self.name, clock.now + _AHEAD_SECONDS)
        ]
        listed = incidents.listed(connection, self.name, limit=_INCIDENTS)
        left = self._lag.left_out(connection, headers, listed)
        ready, gone = set(filter(clock.ready, headers)), list(filter(clock.ready, left))
        # In a canary, a kept row that is not due yet must not hide that the stream has stopped.
        rows = [
            row for row in headers if row not in left and (row in ready or row.side or self.live)
        ]
        gap = next(filter(None, map(left.get, reversed(gone))), None)
        thinned = [row for row in left if not (left[row] or row.kept or self.live)]
        return Queued(rows, gone, 0 if gap else len(thinned), gap)
