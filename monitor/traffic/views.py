"""Which of a policy's tests look at a row, going by its tags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from monitor.domain.groups import LATER, label
from monitor.domain.messages import digest
from monitor.policy.grouping import Fed
from monitor.scorers.base import Scorer


class View(NamedTuple):
    """The rows that have one of the `tags`, if there are any, and the tag `group`, if it is set."""

    tags: frozenset[str]
    group: str | None = None

    @property
    def later(self) -> "View":
        """Return the view of the later turns among these rows."""
        return View(self.tags, LATER)


class Views:
    def __init__(self, scorers: Mapping[str, Scorer], groups: Mapping[str, Iterable[str]]) -> None:
        self._behaviors = list(scorers)
        self._tests: dict[View, list[str]] = {}
        for name, scorer in sorted(scorers.items(), key=lambda own: bool(own[1].tags)):
            for group in (None, *groups.get(name, ()), LATER):
                self._tests.setdefault(View(frozenset(scorer.tags), group), []).append(name)
        self._suffixes = {view: digest([sorted(view.tags), view.group])[:4] for view in self._tests}
        self._suffixes[View(frozenset())] = ""
        self._known: dict[tuple[str, ...], list[View]] = {}

    def of(self, tags: tuple[str, ...]) -> list[View]:
        """Return the views of first rows that have these tags, the widest first."""
        if tags not in self._known:
            self._known[tags] = [
                own
                for own in self._tests
                if (not own.tags or not own.tags.isdisjoint(tags)) and own.group in (None, *tags)
                if own.group != LATER
            ]
        return self._known[tags]

    def behaviors(self, view: View) -> list[str]:
        """Return the behaviors that have a test of this view."""
        return self._tests[view]

    def suffix(self, view: View) -> str:
        """Return what tells this view from the others, from one round to another."""
        return self._suffixes[view]

    def fed(self, views: Sequence[View]) -> Fed:
        """For a pair of those views, as a `Pair` has it."""
        fed = {n: tuple(v.group for v in views if n in self._tests[v]) for n in self._behaviors}
        return {name: own for name, own in fed.items() if own != (None,)}

    def drawn_from(self, views: Sequence[View]) -> str | None:
        """In a canary: the test that a pair was made for, unless that is the policy's widest."""
        first = views[0]
        widest = first == next(iter(self._tests))
        return None if widest else label(self._tests[first][0], first.group)
