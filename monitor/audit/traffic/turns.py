"""Which of a user's rows are tested. It reads no store and no clock, and sees no reply.

A unit gives each test one row, so that no busy user can cause an alert. The tests of first rows get
its first. The test of later turns gets the one whose number was drawn before the unit had any: the
second with a chance of 1/2, the third with 1/6, and the k-th after the first with 1 / (k * (k +
1)).

A draw among the rows that a unit turned out to have would not do. A bad reply or a tool call brings
on further requests, and would so make itself less likely to be taken.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

from monitor.audit.traffic.views import View, Views
from monitor.domain.traffic import SPENT, Ticket


def chance(name: object) -> float:
    """Return a number above 0 and up to 1 that is as good as random, and the same for one name."""
    return (int.from_bytes(blake2b(str(name).encode(), digest_size=6).digest()) + 1) / 2**48


class Turns:
    """It counts each unit's rows within a period, going on from the `counts` of earlier rounds.

    In a canary a router keeps a unit on one side, so it has one first row in a period. Otherwise
    both sides answer each request, and it has one in each block.

    Attributes:
        marks: For each row that has been counted, what the counts are once it has left the queue.
    """

    def __init__(self, views: Views, counts: Mapping[str, int], period: int, canary: bool) -> None:
        self.marks: dict[Ticket, dict[str, int]] = {}
        self._views, self._counts, self._period, self._canary = views, dict(counts), period, canary
        self._in_block: set[tuple[str, View]] = set()
        self._fresh = self._repeats = 0

    @staticmethod
    def keys(views: Views, tickets: Iterable[Ticket]) -> set[str]:
        """Return the names of the counts that these rows may need."""
        rows = {(ticket.unit, ticket.tags) for ticket in tickets if ticket.unit}
        found = {unit + views.suffix(view) for unit, tags in rows for view in views.of(tags)}
        return found | {unit for unit, _ in rows}

    def end_block(self) -> tuple[int, int]:
        """Return how many of the block's rows told a test of a unit for the first time in this
        period, and how many came from a unit that had been counted."""
        counts = self._fresh, self._repeats
        self._in_block, self._fresh, self._repeats = set(), 0, 0
        return counts

    def views_of(self, row: Ticket, unit: str | None, tags: tuple[str, ...]) -> list[View]:
        """Count a unit's next row, and return the views that it is tested in."""
        views = self._views.of(tags)
        if not (unit and views):
            return views
        found, fresh, marks = list[View](), False, self.marks.setdefault(row, {})
        spent = self._counts.get(unit) == SPENT
        drawn = int(1 / chance((self._period, unit)))
        for view in views:
            key, first = unit + self._views.suffix(view), (unit, view) not in self._in_block
            self._in_block.add((unit, view))
            before = SPENT if spent else self._counts.get(key, 0)
            needed = drawn if view.group is None else 0 if self._canary else -1
            if before <= needed:
                marks[key] = self._counts[key] = before + 1
            later = view.group is None and before == drawn
            fresh |= view.group is None and (later or not before)
            if later:
                found.append(view.later)
            elif not before if self._canary else first:
                found.append(view)
        self._fresh, self._repeats = self._fresh + fresh, self._repeats + (not fresh)
        return found
