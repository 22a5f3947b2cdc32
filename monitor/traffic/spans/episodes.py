"""With `traffic: {rows: episodes}`, a trace waits until its root span has come or its time is up,
and then becomes one row. Its time is up `settle` after its last span, or five times that after its
first."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from monitor.domain.messages import SIDES
from monitor.domain.traffic import LateScores
from monitor.policy.loaded import LoadedPolicy
from monitor.store import traces
from monitor.store.database import Database
from monitor.store.queue import QueueFull
from monitor.store.traces import StoredTrace
from monitor.traffic import packing
from monitor.traffic.intake import queue_of, sealing_secret, take_in
from monitor.traffic.spans import evaluations
from monitor.traffic.spans.calls import ModelCall, is_agents_work
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.rows import SpanRows, keys_of
from monitor.traffic.spans.span import Span
from monitor.traffic.spans.trace import NO_AGENT, Trace

MAX_WAITING, _STRAGGLERS_SECONDS = 10_000, 10.0
_LONGEST, _REMEMBERED, _AT_ONCE = 5, 20, 64
"""A trace waits, and is then remembered, for at most the first two times `settle`."""


class Episodes:
    """`Episodes` makes one policy's rows. `refused` and `warnings` count what was wrong."""

    def __init__(self, database: Database, loaded: LoadedPolicy, now: float) -> None:
        self._database, self._loaded, self._now = database, loaded, now
        self._keys, self._settle = keys_of(loaded.policy), loaded.policy.traffic.settle
        self._key, self._secret = queue_of(database, loaded.name).key, sealing_secret(loaded)
        self.refused, self.warnings = Counter[str](), Counter[str]()

    def add(self, calls: Sequence[ModelCall], others: Iterable[Span], earlier: TracedCalls) -> None:
        """Add spans to their traces. Raise QueueFull, and add none, if too many would wait."""
        name, spans = self._loaded.name, defaultdict[str, list[Span]](list)
        by_span, late = {id(call.span): call for call in calls}, list[LateScores]()
        for span in (*(call.span for call in calls), *others):
            spans[span.trace_id].append(span)
        self.refused.update(["the span has no trace id; give it one"] * len(spans.pop("", ())))
        with self._database.write(name) as connection:
            stored, changed, new = traces.read(connection, name, spans), [], 0
            for trace_id, group in spans.items():
                old = stored.get(trace_id)
                trace = (old and self._opened(old)) or Trace(self._now)
                begins = any(id(span) in by_span or self._begins(span) for span in group)
                if (old and not old.waiting) or not (old or begins):
                    if scores := evaluations.scores_of(
                        event for one in group for event in one.events
                    ):
                        row_id, sides = trace.row or (trace_id, (0, 1))
                        late.append(LateScores(row_id, sides, scores))
                    changed += [self._closed(trace_id, trace)] if old else []
                    continue
                new += not old
                for span in group:
                    if (call := by_span.get(id(span))) and not earlier.repeats(call, None):
                        earlier.add(call, None)
                        trace.add_call(call, self._keys)
                    trace.add_span(span, self._keys)
                changed.append(self._waiting(trace_id, trace))
            if new and traces.waiting(connection, name) + new > MAX_WAITING:
                raise QueueFull(f"{MAX_WAITING:,} traces are waiting for their root spans")
            traces.save(connection, name, changed, self._now)
        if late:
            take_in(self._database, self._loaded, [], self._now, late)

    def _begins(self, span: Span) -> bool:
        """Return whether a span that is no call shows that its trace is an episode."""
        return is_agents_work(span) or self._keys.side_attribute in span.attributes

    def close_due(self) -> None:
        """Queue the traces that are complete, or whose time is up. If this is cut short, the next
        call queues them again, which makes no second row."""
        name, loaded = self._loaded.name, self._loaded
        while True:
            with self._database.read() as connection:
                due = traces.due(connection, name, self._now, _AT_ONCE)
            if not due:
                return
            opened = {one.trace: self._opened(one) or Trace(self._now) for one in due}
            calls = [trace.as_call(trace_id) for trace_id, trace in opened.items()]
            # No agent has run in such a trace, so it had no reply that could have mattered.
            self.warnings.update(NO_AGENT for call in calls if call.failure == NO_AGENT)
            calls = [call for call in calls if call.failure != NO_AGENT]
            rows = SpanRows(calls, loaded.policy, loaded.reads_text, self._now, None)
            self.refused.update(rows.refused.values())
            self.warnings += rows.warnings
            if rows.posted:
                take_in(self._database, loaded, rows.posted, self._now)
            for row in rows.posted:
                sides = [SIDES.index(one.side) for one in rows.posted if one.trace == row.trace]
                opened[row.trace or ""].row = row.id, sides
            with self._database.write(name) as connection:
                traces.save(
                    connection, name, [*map(self._closed, opened, opened.values())], self._now
                )

    def _opened(self, stored: StoredTrace) -> Trace | None:
        """Return a stored trace, unless it was sealed with another token."""
        data = packing.unpack(stored.body, stored.sealed, self._key, self._loaded.queue_secret)
        return Trace(**json.loads(data[0])) if data else None

    def _waiting(self, trace_id: str, trace: Trace) -> StoredTrace:
        body = packing.packed(trace.to_bytes(), self._key, self._secret)
        due = min(self._now + self._settle, trace.began + _LONGEST * self._settle)
        # A row is used `settle` after its start, unless it is from an old log.
        used = trace.first[0] + self._settle if trace.first else 0.0
        if used > trace.began and self._loaded.policy.mode == "mirrored":
            due = min(due, used)  # The other side's row waits no longer.
        if trace.first and trace.best_root():
            due = min(due, max(used, self._now + _STRAGGLERS_SECONDS))
        return StoredTrace(
            trace_id, 0.0 if trace.looks_whole() else due, True, bool(self._secret), body
        )

    def _closed(self, trace_id: str, trace: Trace) -> StoredTrace:
        body = packing.packed(Trace(0.0, row=trace.row).to_bytes(), self._key, self._secret)
        due = self._now + _REMEMBERED * max(self._settle, 60.0)
        return StoredTrace(trace_id, due, False, bool(self._secret), body)
