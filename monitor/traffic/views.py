"""This module says which of a policy's tests take a row, going by its tags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from monitor.domain.groups import LATER, label
from monitor.domain.messages import digest
from monitor.policy.grouping import Fed
from monitor.scorers.base import Scorer


class View(NamedTuple):
    """A view is a set of rows that some tests take: those that have one of the `tags`, if any are
    listed, and also the tag `group`, if it is set. The group `LATER` stands for later turns."""

    tags: frozenset[str]
    group: str | None = None

    @property
    def later(self) -> "View":
        return View(self.tags, LATER)


class Views:
    def __init__(self, scorers: Mapping[str, Scorer], groups: Mapping[str, Iterable[str]]) -> None:
        self._behaviors = list(scorers)
        self._tests: dict[View, list[str]] = {}
        for name, scorer in sorted(scorers.items(), key=lambda named: bool(named[1].tags)):
            for group in (None, *groups.get(name, ()), LATER):
                self._tests.setdefault(View(frozenset(scorer.tags), group), []).append(name)
        self._suffixes = {view: digest([sorted(view.tags), view.group])[:4] for view in self._tests}
        self._suffixes[View(frozenset())] = ""
        self._known: dict[tuple[str, ...], list[View]] = {}

    def of(self, tags: tuple[str, ...]) -> list[View]:
        """Return the views of first rows that have these tags, the widest first."""
        if tags not in self._known:
            self._known[tags] = [
                view
                for view in self._tests
                if not view.tags or not view.tags.isdisjoint(tags)
                if view.group in (None, *tags) and view.group != LATER
            ]
        return self._known[tags]

    def behaviors(self, view: View) -> list[str]:
        return self._tests[view]

    def suffix(self, view: View) -> str:
        """Return a short name for the view that stays the same from one round to another."""
        return self._suffixes[view]

    def fed(self, views: Sequence[View]) -> Fed:
        """Return the groups that a pair of these views feeds, by behavior, as `Pair` has them."""
        fed = {
            name: tuple(view.group for view in views if name in self._tests[view])
            for name in self._behaviors
        }
        return {name: groups for name, groups in fed.items() if groups != (None,)}

    def drawn_from(self, views: Sequence[View]) -> str | None:
        """Return the test that a canary's pair was made for, unless that is the policy's widest."""
        first = views[0]
        widest = first == next(iter(self._tests))
        return None if widest else label(self._tests[first][0], first.group)
