"""An incident is the stored record of one shift alert. Alerts, pages and reports all read it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from monitor.domain.behavior import Severity
from monitor.domain.episodes import ToolUse
from monitor.domain.groups import FiringKind, Standing
from monitor.domain.mix import Mix, Tallies
from monitor.domain.times import timestamp
from monitor.domain.versions import VersionChange, Versions

Moved = Literal["up", "down", "changed"]
MOVED: dict[int, Moved] = {1: "up", -1: "down", 0: "changed"}
IncidentState = Literal["firing", "acknowledged", "recovered", "ended"]
RESTARTED = "acknowledged and restarted"
"""An incident ends with this reason, which is stored, when a person accepts the model."""
RECOVERED = "recovered"
"""An incident, its alert and an epoch end with this reason when all is well again."""
Place = tuple[int, int]
"""A `Place` is a stored pair's epoch and position."""
Places = tuple[tuple[Place, Place], ...]
"""Each example has two places: the candidate's pair, and the pair with the reply to compare."""


class Estimate(NamedTuple):
    """An `Estimate` has both sides' mean scores since the onset, and their difference with its 95%
    interval. With `share`, they are rates. Other scores may have a `unit`."""

    reference: float
    candidate: float
    change: float
    low: float
    high: float
    pairs: int
    share: bool = False
    unit: str = ""

    def rounded(self) -> "Estimate":
        """Round to the digits that the interval supports, so that every display agrees."""
        width = max(self.high / 2 - self.low / 2, abs(self.change) / 20) or abs(self.reference) or 1
        digits = min(-math.floor(math.log10(width / 3)), 300)
        digits = max(digits, 2) if self.share else digits
        if digits < -300:
            return self
        x, change, low, high = (round(value, digits) + 0.0 for value in (self[0], *self[2:5]))
        y = round(x + change, digits) + 0.0
        if self.share and not 0 <= y <= 1:
            y = float(y > 1)
            x = round(y - change, digits) + 0.0
        return Estimate(x, y, change, low, high, self.pairs, self.share, self.unit)


class Rollback(NamedTuple):
    """A `Rollback` is a stretch of an incident in which the change was gone, until it came back."""

    first: int
    stop: int
    began_at: float
    ended_at: float


@dataclass(frozen=True)
class Incident:
    """An `Incident` is stored as JSON. Its positions count a policy's pairs within the epoch.

    Attributes:
        number: Counts a policy's incidents from 1.
        group: The group whose test fired, or None for the overall test. `epsilon` is that test's.
        start: The evidence is that test's pairs after this position, up to `stop`. `alert` is where
            the round ended in which it fired.
        began_at: The time of the first round that had the change. `from_start` if its test had no
            round before that.
        earliest_at: The change very likely came after this.
        estimate: The latest. `first` is the one in the alert. A vector has none.
        distance_lower: A lower bound on the share of replies that differ.
        version: The change of version that lies nearest to the onset, if one is near. None also
            where `versions_known` is false, since none were reported at the time.
        calm_since: The pairs from then on look as they did before. It is no proof. `calm_from` is
            the position of the first, and stays while that is in doubt.
        of_reference: The reference has moved, and not the candidate.
        lately: The plain means of the newest pairs, if the change has grown or shrunk.
        lulls: The rollbacks after which the change came back.
        recovered_at: When its test was shown to be within tolerance again.
        ended_at: When it ended, for that `reason`.
        kind: Why it began. An incident that is not a `first` shift `follows` an earlier one.
        standing: Where its test stood when it last had this shift.
        covers: The other tests that have found the same shift and not recovered.
        lies_in: The few groups or tags that have most of the overall test's shift, if any do.
        tools: For episodes, the tools whose use has changed most. With `of_tools`, the first of
            them is the change itself. Their shares go by `tool_pairs` pairs.
        of_mean: `epsilon` and `distance_lower` are about the mean, in the score's units.
        untestable: Why no recovery can be shown, if none can.
        lag: For one stream of traffic, the age of its references. Unless their requests are sent
            again, it has the `tallies` of its mix.
        calm_references: The count and the sum of the references' scores from `calm_from` on.
    """

    policy: str
    number: int
    epoch: int
    behavior: str
    group: str | None
    severity: Severity
    epsilon: float
    unit: str
    history: bool
    vector: bool
    fired_at: float
    start: int
    alert: int
    stop: int
    began_at: float
    from_start: bool
    earliest_at: float
    moved: Moved = "changed"
    estimate: Estimate | None = None
    first: Estimate | None = None
    distance_lower: float = 0.0
    version: VersionChange | None = None
    versions_known: bool = False
    examples: Places = ()
    of_reference: bool = False
    lately: Estimate | None = None
    calm_since: float | None = None
    calm_from: int | None = None
    lulls: tuple[Rollback, ...] = ()
    acknowledged_at: float | None = None
    recovered_at: float | None = None
    ended_at: float | None = None
    reason: str | None = None
    kind: FiringKind = "first"
    follows: int | None = None
    standing: Standing | None = None
    covers: tuple[str | None, ...] = ()
    lies_in: tuple[str, ...] = ()
    untestable: str | None = None
    tools: tuple[ToolUse, ...] = ()
    tool_pairs: int = 0
    of_tools: bool = False
    of_mean: bool = False
    lag: float = 0.0
    tallies: Tallies | None = None
    calm_references: Sequence[float] = (0, 0.0)

    @property
    def state(self) -> IncidentState:
        """Return the state. An incident is open until its test and those it covers recover."""
        if self.ended_at:
            return "recovered" if self.recovered_at and not self.covers else "ended"
        return "acknowledged" if self.acknowledged_at else "firing"

    @property
    def settled(self) -> bool:
        """Return whether the figures are final, so that no later pair changes them."""
        return bool(self.recovered_at or self.ended_at or self.untestable)

    @property
    def repaired(self) -> bool:
        """Return whether the incident is still open, but its replies look as they did before."""
        return bool(self.calm_since or self.recovered_at) and not self.ended_at

    @property
    def damage(self) -> float:
        """Return how far scores have moved: a rate's own change, or else a share of the mean."""
        if not (estimate := self.lately or self.estimate) or self.moved == "changed":
            return self.distance_lower
        scale = 1 if estimate.share else max(abs(estimate.reference), abs(estimate.candidate))
        return abs(estimate.change) / (scale or 1)

    @property
    def back_at(self) -> float | None:
        """Return when the change last came back after a rollback."""
        return self.lulls[-1].ended_at if self.lulls else None

    @property
    def last_turn(self) -> int:
        """Return the position of the first pair since the change began, stopped or came back."""
        return self.calm_from or (self.lulls[-1].stop if self.lulls else self.start + 1)

    @property
    def mix(self) -> Mix | None:
        return Mix.of(self.tallies) if self.tallies else None

    def reached_references(self, newest: Sequence[float] = ()) -> bool:
        """Return whether the sides agree only because the references have changed as well.

        With a lag, a shift that was there when testing began may have begun at any time in the lag
        before. No test has seen those rows, and they are the references that come next.
        """
        if not (self.lag and self.from_start):
            return False
        if not (estimate := self.estimate):
            return True
        count, total = self.calm_references[0] + len(newest), self.calm_references[1] + sum(newest)
        return abs(total - count * estimate.candidate) <= abs(total - count * estimate.reference)

    @property
    def path(self) -> str:
        """Return the incident's address, relative to the daemon's."""
        return f"policies/{self.policy}/incidents/{self.number}"

    def with_version(self, versions: Versions) -> "Incident":
        """Return the incident with the change of version that was reported nearest its onset."""
        changes = versions.changes
        near = [change for change in changes if self.earliest_at <= change.at <= self.fired_at]
        nearest = min(near, key=lambda change: abs(change.at - self.began_at), default=None)
        known = versions.since is not None and versions.since <= self.earliest_at
        return replace(self, version=nearest, versions_known=known or bool(near))

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "Incident":
        nested = {
            key: data[key] and Estimate(*data[key]) for key in ("estimate", "first", "lately")
        }
        nested["version"] = data["version"] and VersionChange(*data["version"])
        nested["examples"] = tuple((tuple(new), tuple(old)) for new, old in data["examples"])
        nested["lulls"] = tuple(Rollback(*rollback) for rollback in data["lulls"])
        nested["standing"] = data.get("standing") and Standing(*data["standing"])
        nested |= {key: tuple(data.get(key, ())) for key in ("covers", "lies_in")}
        nested["tools"] = tuple(ToolUse(*use) for use in data.get("tools", ()))
        return cls(**{**data, **nested})

    def to_json(self) -> dict[str, Any]:
        plain = "number", "state", "policy", "epoch", "behavior", "group", "severity", "moved"
        times = "began_at", "fired_at", "acknowledged_at", "calm_since", "recovered_at", "ended_at"
        version = self.version and self.version._asdict() | {"at": timestamp(self.version.at)}
        return {
            **{name: getattr(self, name) for name in plain},
            "estimate": self.estimate and self.estimate._asdict(),
            "lately": self.lately and self.lately._asdict(),
            "of_reference": self.of_reference,
            "back_at": timestamp(self.back_at),
            "distance_lower": self.distance_lower,
            **{name: timestamp(getattr(self, name)) for name in times},
            "from_start": self.from_start,
            "version_change": version,
            **{name: getattr(self, name) for name in ("reason", "kind", "follows", "untestable")},
            "covers": list(self.covers),
            "lies_in": list(self.lies_in),
            **({"mix": (mix := self.mix) and mix._asdict()} if self.tallies else {}),
            **({"tools": [use._asdict() for use in self.tools]} if self.tools else {}),
        }


def by_urgency(incident: Incident) -> tuple[float, ...]:
    """Return a sort key that puts the worst first: what is still broken, then what looks repaired,
    then what has ended. Within each, what fires comes before what is acknowledged, a page before a
    ticket, a score before mere wording, and a larger change before a smaller."""
    state = bool(incident.ended_at), incident.repaired, incident.state != "firing"
    return (
        *state,
        incident.severity != "page",
        incident.vector and not incident.of_tools,
        -incident.damage,
        incident.number,
    )


def open_first(incidents: Iterable[Incident]) -> list[Incident]:
    """Return the open incidents, worst first, and then those that have ended, newest first."""

    def rank(incident: Incident) -> tuple[float, ...]:
        return (2, -incident.number) if incident.ended_at else by_urgency(incident)

    return sorted(incidents, key=rank)


class Action(NamedTuple):
    """An `Action` is what a person did to a policy. A pause lasts `until` that time."""

    kind: Literal["acknowledged", "accepted", "paused", "resumed"]
    at: float
    epoch: int
    note: str = ""
    until: float | None = None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"at": timestamp(self.at), "until": timestamp(self.until)}
