"""This module numbers topics. A topic is named by words from its prompts, and so whoever may not
read those is shown "topic 3" in place of "refund order money"."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import Group
from monitor.domain.incidents import Incident
from monitor.domain.text import one_line

_GROUP_KEYS = ("group", "covers", "lies_in")
_TEST_KEYS = ("seen", "log_wealth")


class Topics:
    """`Topics` numbers a policy's topics, which are given in the order in which they first came.

    Attributes:
        numbers: Each topic's public name, by its words.
    """

    def __init__(self, names: Sequence[str] = ()) -> None:
        free = (name for number in count(1) if (name := f"topic {number}") not in names)
        named = (name for name in names if not re.fullmatch(r"topic \d+", name))
        self.numbers = dict(zip(named, free, strict=False))

    def name(self, group: Any) -> Any:
        """Return the public name of a group, which may be None for the overall test."""
        return self.numbers.get(group, group)

    def groups(self, groups: Iterable[Group]) -> tuple[Group, ...]:
        return tuple(group._replace(name=self.name(group.name)) for group in groups)

    def behavior(self, behavior: BehaviorStatus) -> BehaviorStatus:
        alarm = behavior.alarm
        return replace(
            behavior,
            groups=self.groups(behavior.groups),
            alarm=alarm and alarm._replace(group=self.name(alarm.group)),
            open=tuple(test._replace(group=self.name(test.group)) for test in behavior.open),
            announced=(),
        )

    def incident(self, incident: Incident) -> Incident:
        return replace(
            incident,
            group=self.name(incident.group),
            covers=tuple(map(self.name, incident.covers)),
            lies_in=tuple(map(self.name, incident.lies_in)),
        )

    def json(self, value: Any, key: str = "") -> Any:
        """Return an answer of the API with numbers for topics. `key` is the one above it."""
        if not self.numbers:
            return value
        if isinstance(value, list | tuple):
            return [self.json(element, key) for element in value]
        if isinstance(value, Mapping):
            if key in _TEST_KEYS:
                return {self._test(test): figure for test, figure in value.items()}
            return {
                name: self.json(member, "group" if (key, name) == ("groups", "name") else name)
                for name, member in value.items()
            }
        if not isinstance(value, str):
            return value
        if key == "summary":
            return self._sentences(value)
        return self.name(value) if key in _GROUP_KEYS else value

    def _test(self, label: str) -> str:
        behavior, slash, group = label.partition("/")
        return behavior + slash + self.name(group)

    def _sentences(self, text: str) -> str:
        """Number the topics in a summary. `sentences.places` names them only after "the group"."""
        numbers = {one_line(name, 60): number for name, number in self.numbers.items()}
        names = "|".join(map(re.escape, sorted([*self.numbers, *numbers], key=len, reverse=True)))
        before, words, after = text.partition("the group")
        known = self.numbers | numbers
        return before + words + re.sub(rf"(?<= )({names})(?!\w)", lambda m: known[m[0]], after)
