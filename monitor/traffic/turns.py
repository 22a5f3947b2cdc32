"""This module decides which of a user's rows are tested. A *unit* is a user or a conversation.

A unit gives each test one row in a period, so that no busy user can cause an alert. The tests of
first rows get its first. The test of later turns gets the one whose number was drawn before the
unit had any: the second with a chance of 1/2, the third with 1/6, and the k-th after the first
with `1 / (k * (k + 1))`.

A draw among the rows that a unit turned out to have would not do. A bad reply or a tool call brings
on further requests, and would so make itself less likely to be taken.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import blake2b

from monitor.domain.periods import Arrivals, Period
from monitor.domain.returning_users import UserTurn
from monitor.domain.traffic import SPENT, RowHeader, Unused
from monitor.traffic.views import View, Views


def uniform_hash(name: object) -> float:
    """Return a number above 0 and up to 1 that is as good as random, and the same for one name."""
    return (int.from_bytes(blake2b(str(name).encode(), digest_size=6).digest()) + 1) / 2**48


class TurnCounter:
    """This counter counts each unit's rows in a period, going on from earlier rounds' `counts`.

    Attributes:
        marks: For each row that has been counted, what the counts are once it has left the queue.
        counted: For each such row, what to remember if no test uses it.
        early: For each row that is a first or second turn, that turn for each of its behaviors.
    """

    def __init__(self, views: Views, counts: Mapping[str, int], period: Period) -> None:
        self.counted: dict[RowHeader, Unused] = {}
        self.marks: dict[RowHeader, dict[str, int]] = {}
        self.early: defaultdict[RowHeader, list[tuple[str, UserTurn]]] = defaultdict(list)
        self._views, self._counts, self._period = views, dict(counts), period
        self._fresh, self._known = 0, set[str]()

    @staticmethod
    def keys(views: Views, rows: Iterable[RowHeader]) -> set[str]:
        """Return the names of the counts that these rows may need."""
        tagged = {(row.unit, row.tags) for row in rows if row.unit}
        by_view = {unit + views.suffix(view) for unit, tags in tagged for view in views.of(tags)}
        return by_view | {unit for unit, _ in tagged}

    def end_block(self, at: float, pairs: int) -> Arrivals:
        """Return what the rows since the last block have brought."""
        arrivals = Arrivals(at, pairs, self._fresh, self._known)
        self._fresh, self._known = 0, set()
        return arrivals

    def views_of(self, row: RowHeader, twin: RowHeader | None = None) -> list[View]:
        """Count a unit's next request, and return the views that it is tested in. Twins are one
        request, so the reference's tags and unit stand for both. A request that is sent again is
        the turn that it was before, and is not counted again."""
        rows = [row] if twin is None else [twin, row] if row.side else [row, twin]
        unit, views = rows[0].unit or rows[-1].unit, self._views.of(rows[0].tags or rows[-1].tags)
        resent = (header.again for header in rows if header.again)
        if unused := next((past for past in resent if past.period == self._period.serial), None):
            if unit:
                possible = dict.fromkeys(turn for view in views for turn in (view, view.later))
                views = [view for view in possible if self._views.suffix(view) in unused.views]
        elif views:
            views = self._count(row, unit, views)
            suffixes = tuple(map(self._views.suffix, views)) if unit else ()
            unused = Unused(self._period.serial, suffixes)
        if unused:
            self.counted |= dict.fromkeys(rows, unused)
        return views

    def _count(self, row: RowHeader, unit: str | None, views: list[View]) -> list[View]:
        """Count a request, and return the views that test it as a first or a later turn."""
        if not unit:
            for view in views:
                self._record_early_turn(row, view, UserTurn(row.at, 0))
            return views
        tested, fresh = list[View](), False
        spent = self._counts.get(unit) == SPENT
        drawn_turn = int(1 / uniform_hash((self._period.number, unit)))
        for view in views:
            key, overall = unit + self._views.suffix(view), view.group is None
            before = SPENT if spent else self._counts.get(key, 0)
            if before <= drawn_turn * overall:  # Counting stops at the last turn that is tested.
                self.marks.setdefault(row, {})[key] = self._counts[key] = before + 1
            if before < 2:
                self._record_early_turn(row, view, UserTurn(row.at, 2 if before else 1))
            fresh |= overall and before in (0, drawn_turn)
            if overall and before == drawn_turn:
                tested.append(view.later)
            elif not before:
                tested.append(view)
        if fresh:
            self._fresh += 1
        else:
            self._known.add(unit)
        return tested

    def _record_early_turn(self, row: RowHeader, view: View, turn: UserTurn) -> None:
        if view.group is None:
            self.early[row] += [(behavior, turn) for behavior in self._views.behaviors(view)]
