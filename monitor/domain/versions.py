"""This module tracks what servers call their models, and when that changed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.domain.messages import Outcome, Reply
from monitor.domain.numbers import percent

MAX_VERSIONS = 12
_ABSENT = 16
_LASTING_REPLIES, _LASTING_ROUNDS = 20, 2
_GONE_REPLIES, _GONE_GAPS = 32, 8
_UNSAFE = re.compile(r"[^\w.:/+ -]")


def version_of(outcome: Outcome) -> str:
    """Return the reported version, if any. It goes into alerts and labels, so it has no markup."""
    parts = (outcome.model, outcome.fingerprint) if isinstance(outcome, Reply) else ()
    return _UNSAFE.sub("_", " ".join(filter(None, parts))[:120])


def model_of(outcome: Outcome) -> str:
    return _UNSAFE.sub("_", (outcome.model or "")[:120]) if isinstance(outcome, Reply) else ""


class ModelNames(NamedTuple):
    """`ModelNames` tells a lasting change of the `model` that one side reports from a passing one.

    Attributes:
        known: The names of its first round, or those that a person has accepted since.
        new: Other names. They were in that many `replies` and `rounds`, out of the `total` replies
            since the first, and are `absent` from that many of the latest.
    """

    known: Sequence[str] = ()
    new: Sequence[str] = ()
    replies: int = 0
    rounds: int = 0
    total: int = 0
    absent: int = 0

    def after(self, names: Sequence[str]) -> "ModelNames":
        """Return the record with a round's names. New ones are forgotten once they have stayed away
        for much longer than they used to."""
        known = self.known or sorted(set(names))[:MAX_VERSIONS]
        if new := [name for name in names if name not in known]:
            listed = [*dict.fromkeys([*self.new, *new])][-MAX_VERSIONS:]
            counts = self.replies + len(new), self.rounds + 1, self.total + self.absent + len(names)
            return ModelNames(known, listed, *counts)
        absent = self.absent + len(names)
        gone = absent >= _GONE_REPLIES and absent * self.replies >= _GONE_GAPS * self.total
        return ModelNames(known) if gone or not self.new else self._replace(absent=absent)

    @property
    def change(self) -> str | None:
        """Say what has changed, if that has lasted."""
        if self.replies < _LASTING_REPLIES or self.rounds < _LASTING_ROUNDS:
            return None
        new, known = (" or ".join(names[-3:]) for names in (self.new, self.known))
        share = percent(self.replies / self.total)
        return f"now reports the model {new} in {share} of its replies, in place of {known}"

    def accepted(self) -> "ModelNames":
        """Return the record with the new names known. They replace any that have all but gone."""
        kept = () if self.replies >= 0.8 * self.total else self.known
        return ModelNames([*kept, *self.new][-MAX_VERSIONS:]) if self.change else self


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
