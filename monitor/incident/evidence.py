"""This module finds an incident and its evidence, for pages, reports and diagnoses.

`store.evidence.span` chooses the pairs. It is in the store because a round's alert needs it too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError, suggest
from monitor.domain.groups import Alarm, label
from monitor.domain.incidents import Estimate, Incident, Moved, by_urgency, open_first
from monitor.domain.messages import SIDES, Pair
from monitor.domain.status import Epoch
from monitor.store import evidence, incidents, views
from monitor.store.incidents import IncidentRecord
from monitor.store.views import Point


@dataclass(frozen=True)
class Case:
    """A `Case` is one behavior's part of a report. Its `pairs` are those since the onset.

    Attributes:
        behavior: The behavior, with the figures of the one test that the alert is about.
        seen: The number of observations at each point of `log_wealth`.
        commands: The shell commands that reproduce the evidence.
        unfocused: The behavior as the epoch stores it, with the figures of all its tests.
        record: The stored incident. A shift in a file has none, and has an `estimate` instead.
        of_reference: Whether it is the reference that has moved.
    """

    behavior: BehaviorStatus
    pairs: Sequence[Pair]
    seen: Sequence[int]
    log_wealth: Sequence[float]
    commands: str
    before: Sequence[Pair] = ()
    began_at: float | None = None
    unfocused: BehaviorStatus | None = None
    record: IncidentRecord | None = None
    estimate: tuple[Moved, Estimate] | None = None
    of_reference: bool = False

    def scores(self) -> dict[str, NDArray[np.float64]]:
        """Return both sides' scores by name. Against a history, the two are not paired."""
        behavior = self.behavior
        scores, before = (
            np.array([pair.scores[behavior.name] for pair in pairs], float).reshape(-1, 2)
            for pairs in (self.pairs, self.before)
        )
        if behavior.history:
            return {"before": before[:, 1], "since": scores[:, 1]}
        scores = scores[~np.isnan(scores).any(axis=1)]
        return dict(zip(SIDES, (scores.round(1) if behavior.vector else scores).T, strict=True))

    def plot(self, caption: str) -> bytes:
        """Return an SVG of the evidence, and of both sides' scores with `caption` under them."""
        from monitor.pages import plots

        data = self.seen, self.log_wealth, self.behavior.evidence, self.scores()
        return plots.svg(lambda: plots.evidence_figure(*data, caption, self.behavior.unit))


def incident_epoch(connection: sa.Connection, policy: str, number: int | None) -> Epoch:
    """Return the epoch with this number, or else the latest with a shift, or the current one."""
    latest = [] if number is not None else incidents.listed(connection, policy, limit=1)
    return views.epoch(connection, policy, latest[0].epoch if latest else number)


def latest_incident(
    connection: sa.Connection, policy: str, behavior: str, number: int | None
) -> tuple[Epoch, BehaviorStatus]:
    """Return an epoch, and a behavior as it stood at the incident with this number. Without a
    number, take its worst open incident, or else its latest, or else the behavior as it is."""
    if number is None:
        stored = incidents.listed(connection, policy)
        matches = open_first(incident for incident in stored if incident.behavior == behavior)
    else:
        matches = [incidents.read_record(connection, policy, number).incident]
    if not matches:
        epoch = views.epoch(connection, policy, None)
        return epoch, behavior_of(policy, epoch, behavior)
    if matches[0].behavior != behavior:
        raise InputError(f"incident {number} is about {matches[0].behavior}, not {behavior}")
    epoch = views.epoch(connection, policy, matches[0].epoch)
    return epoch, behavior_at(epoch, matches[0])


def behavior_at(epoch: Epoch, incident: Incident) -> BehaviorStatus:
    """Return an incident's behavior, with its alarm set to that incident. If the behavior no
    longer counts as shifted, its evidence gets back the incident's onset and time of firing."""
    behavior = behavior_of(incident.policy, epoch, incident.behavior)
    behavior = replace(behavior, alarm=Alarm(incident.group, incident.start, incident.alert))
    if behavior.evidence.shifted or not incident.standing:
        return behavior
    at, onset = incident.standing.detected_at, incident.standing.onset
    return replace(behavior, evidence=replace(behavior.evidence, detected_at=at, onset=onset))


def worst_first(connection: sa.Connection, policy: str, epoch: Epoch) -> list[BehaviorStatus]:
    """Return the behaviors that have had an incident in the epoch, each as of its most urgent
    incident, and the most urgent first. If none has had one, return them all."""
    worst: dict[str, Incident] = {}
    for incident in sorted(incidents.listed(connection, policy, epoch.number), key=by_urgency):
        worst.setdefault(incident.behavior, incident)
    return [behavior_at(epoch, incident) for incident in worst.values()] or list(epoch.behaviors)


def behavior_of(policy: str, epoch: Epoch, name: str) -> BehaviorStatus:
    known = {behavior.name: behavior for behavior in epoch.behaviors}
    if name not in known:
        raise InputError(f"{policy} has no behavior {name!r}; {suggest(name, known)}")
    return known[name]


def most_urgent_behavior(
    connection: sa.Connection, policy: str, epoch: Epoch, name: str | None
) -> BehaviorStatus:
    """Return a behavior at its most urgent incident of the epoch, if it has had one. Without a
    name, return the most urgent behavior."""
    for behavior in worst_first(connection, policy, epoch):
        if name in (None, behavior.name):
            return behavior
    return behavior_of(policy, epoch, name or "")


def evidence_of(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> list[Pair]:
    """Return a behavior's evidence: pairs with prompts and scores, but mostly without replies."""
    return [row.pair for row in evidence.pairs(connection, policy, epoch, behavior, brief=True)[1]]


def evidence_path(
    history: Sequence[Point], behavior: BehaviorStatus
) -> tuple[list[int], list[float]]:
    """Return the observations and log wealth, over time, of the test that an alert is about."""
    test = label(behavior.name, behavior.group)
    points = [point for point in history if test in point["seen"]]
    seen = [point["seen"][test] for point in points]
    return seen, [point["log_wealth"][test] for point in points]


def case_of(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    commands: str,
    *,
    brief: bool = False,
) -> Case:
    """Read a behavior's case. If `brief`, only its examples have their replies."""
    before, since = evidence.pairs(connection, policy, epoch, behavior, brief=brief)
    incident = incidents.of_alarm(connection, policy, epoch.number, behavior)
    history = views.history(connection, policy, epoch.number)
    return Case(
        behavior.for_alarm(incident.standing if incident else None),
        [row.pair for row in since],
        *evidence_path(history, behavior),
        commands,
        [row.pair for row in before],
        incident.began_at if incident else None,
        behavior,
        incidents.read_record(connection, policy, incident.number) if incident else None,
        of_reference=bool(incident and incident.of_reference),
    )
