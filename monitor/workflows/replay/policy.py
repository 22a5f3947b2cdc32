"""This module replays a whole policy on recorded rows. They go through the daemon's own rounds, in
a temporary state and on the rows' clock."""

import math
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from monitor.domain.alerts import Alert
from monitor.domain.errors import InputError
from monitor.domain.messages import Pair
from monitor.domain.status import PolicyStatus
from monitor.domain.times import timestamp
from monitor.domain.traffic import TooLarge
from monitor.rounds import registration
from monitor.rounds.executor import LocalExecutor
from monitor.rounds.run import Rounds
from monitor.rounds.sides import Sides
from monitor.store import views
from monitor.store.conclusion import Conclusion
from monitor.store.database import Database
from monitor.store.queue import QueueFull
from monitor.traffic.intake import take_in
from monitor.workflows.replay.fitting import Fitted
from monitor.workflows.replay.recordings import Recorded, posted_rows

_ONSET = re.compile(r" It (began about|was there when testing began, at) [^.]*\.")
_EARLIEST = 1e9
"""Smaller times are only counters."""


@dataclass
class PolicyReplay:
    """A `PolicyReplay` collects the `alerts` as JSON, each with the row at which it would fire."""

    fitted: Fitted
    database: Database
    progress: Callable[[int], None] = lambda rows: None
    alerts: list[dict[str, Any]] = field(default_factory=list)
    _now: float = 0.0

    def __post_init__(self) -> None:
        rows, schedule = self.fitted.recording.rows, self.fitted.loaded.policy.schedule
        self._timed = rows[0].at >= _EARLIEST
        # Rows without times are spread out as the schedule would have asked for them.
        apart, start = 86400 / schedule.rounds_per_day() / schedule.pairs, time.time()
        self._times = [row.at if self._timed else start + n * apart for n, row in enumerate(rows)]
        self._by_number = {row.number: row for row in rows}
        self._by_id = {
            one.id: row
            for row in rows
            if self.fitted.loaded.policy.mode
            for one in posted_rows(row, 0.0)
        }

    @property
    def status(self) -> PolicyStatus:
        with self.database.read() as connection:
            return views.status(connection, self.fitted.loaded.name)

    async def run(self) -> None:
        loaded, self._now = self.fitted.loaded, self._times[0]
        prepared = registration.prepare(loaded)
        with self.database.write(loaded.name) as connection:
            registration.enrol(connection, loaded, prepared, self._now)
        executor = LocalExecutor(loaded, Sides(None, None), keep_tests=True)
        rounds = Rounds(self.database, loaded, executor, clock=lambda: self._now)
        play = self._traffic if loaded.policy.mode else self._prompted
        async for result, last in play(rounds):
            for alert in result.alerts if result else ():
                # Whether a sender fell silent cannot be told from the rows that it has sent.
                if (
                    result
                    and not alert.resolved_at
                    and not (loaded.policy.mode and alert.kind == "no_data")
                ):
                    self.alerts.append(self._described(alert, result.bets.pairs, last))

    async def _prompted(self, rounds: Rounds) -> AsyncIterator[tuple[Conclusion | None, Recorded]]:
        rows, size = self.fitted.recording.rows, self.fitted.loaded.policy.schedule.pairs
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            self._now = self._times[start + len(batch) - 1]
            pairs = [
                replace(row.pair, at=at)
                for row, at in zip(batch, self._times[start : start + size], strict=True)
            ]
            yield await rounds.recorded(pairs), batch[-1]
            self.progress(len(batch))

    async def _traffic(self, rounds: Rounds) -> AsyncIterator[tuple[Conclusion | None, Recorded]]:
        """Post each row when it began, and run the schedule for as long as any row is queued."""
        loaded, rows, times = self.fitted.loaded, self.fitted.recording.rows, self._times
        traffic, done = loaded.policy.traffic, 0
        patience = 12 * traffic.settle + 2 * traffic.block + loaded.policy.patience(self._now)
        while done < len(rows) or self._now < times[-1] + patience:
            start, self._now = done, self._now + loaded.policy.schedule.span(self._now, 1)
            while done < len(rows) and times[done] <= self._now:
                done += 1
            posted = [one for n in range(start, done) for one in posted_rows(rows[n], times[n])]
            try:
                if posted:
                    take_in(self.database, loaded, posted, self._now)
            except (QueueFull, TooLarge):
                problem = f"fills the queue near row {rows[start].number}; raise `retention.pairs`"
                raise InputError(f"{self.fitted.recording.path}: {problem}") from None
            more = True
            while more:
                yield (result := await rounds.regular()), rows[done - 1]
                more = bool(result and result.queue and result.queue.more)
            self.progress(done - start)
            queued = (counts := self.status.traffic) and counts.total("queued")
            if not queued or self._now > times[done - 1] + patience:
                self._now = times[done] if done < len(rows) else math.inf

    def _described(self, alert: Alert, pairs: Sequence[Pair], row: Recorded) -> dict[str, Any]:
        """Return an alert with the row on which its test fired, or else with the round's last."""
        group, name = alert.evidence.get("group"), alert.behavior or ""
        fed = [pair for pair in pairs if pair.counts_for(name, group)]
        later = alert.evidence.get("pairs", 0) - (alert.evidence.get("detected_at") or 0)
        if 0 <= later < len(fed) and alert.evidence.get("unit") != "rounds":
            pair = fed[-1 - later]
            row = self._by_number.get(pair.row or 0) or self._by_id.get(
                pair.prompts[1].id or "", row
            )
        return {
            "behavior": alert.behavior,
            "group": group,
            "severity": alert.severity,
            "row": row.number,
            "at": timestamp(row.at) if self._timed else None if math.isnan(row.at) else row.at,
            "kind": alert.kind,
            "summary": alert.summary if self._timed else _ONSET.sub("", alert.summary),
            "examples": alert.evidence.get("examples", []),
        }


@contextmanager
def temporary_state() -> Iterator[Database]:
    with tempfile.TemporaryDirectory() as folder, closing(Database(folder)) as database:
        yield database
