"""This module tracks what servers call their models, and when that changed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.domain.messages import Outcome, Reply

MAX_VERSIONS = 12
_ABSENT = 16
_UNSAFE = re.compile(r"[^\w.:/+ -]")


def version_of(outcome: Outcome) -> str:
    """Return the reported version, if any. It goes into alerts and labels, so it has no markup."""
    parts = (outcome.model, outcome.fingerprint) if isinstance(outcome, Reply) else ()
    return _UNSAFE.sub("_", " ".join(filter(None, parts))[:120])


class VersionChange(NamedTuple):
    side: str
    at: float
    old: str
    new: str


@dataclass(frozen=True)
class Versions:
    """A server may answer from several versions at once. So a change is a version that was not
    seen before, or one that is back after a while and has the round to itself.

    Attributes:
        since: When a version was first reported.
        seen: By side, the recent versions, newest last, each with the replies since its round.
        changes: The latest changes, oldest first.
    """

    since: float | None = None
    seen: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    changes: tuple[VersionChange, ...] = ()

    def after(self, side: str, outcomes: Iterable[Outcome], now: float) -> "Versions":
        """Return the versions with one side's outcomes of a round added."""
        names = list(filter(None, map(version_of, outcomes)))
        if not names:
            return self
        known, changes = self.seen.get(side, {}), self.changes
        new = [name for name in names if name not in known]
        if known and (new or min(known[name] for name in names) >= _ABSENT):
            change = VersionChange(side, now, list(known)[-1], (new or names)[-1])
            changes = (*changes, change)[-MAX_VERSIONS:]
        ages = [(name, age + len(names)) for name, age in known.items() if name not in names]
        ages += [(name, 0) for name in reversed(dict.fromkeys(reversed(names)))]
        return Versions(self.since or now, {**self.seen, side: dict(ages[-MAX_VERSIONS:])}, changes)

    @classmethod
    def from_stored(cls, data: Mapping[str, Any] | None) -> "Versions":
        if not data:
            return cls()
        changes = tuple(VersionChange(*change) for change in data["changes"])
        return cls(data["since"], data["seen"], changes)
