"""This module gathers what pages show of behaviors and incidents. It reads only a few replies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from monitor.domain.behavior import RECENT_PAIRS, BehaviorStatus
from monitor.domain.groups import LATER, Group, Means
from monitor.domain.incidents import Action, Incident, Places, by_urgency
from monitor.domain.status import Epoch, PolicyStatus
from monitor.domain.topics import Topics
from monitor.domain.versions import Versions
from monitor.incident.evidence import behavior_of, evidence_path
from monitor.pages import charts, groups
from monitor.pages.charts import Bar, Chart
from monitor.pages.examples import Example, example_of
from monitor.store import evidence, views
from monitor.store.incidents import IncidentRecord
from monitor.store.recent import means_from
from monitor.store.views import Point


@dataclass(frozen=True)
class BehaviorView:
    """A `BehaviorView` has each side's recent `means`, and the most urgent `incident`, if any."""

    behavior: BehaviorStatus
    incident: Incident | None
    means: Mapping[str, float]
    wealth: Chart | None
    sensitivity: Chart | None
    later: Sequence[groups.GroupRow]
    groups: Sequence[groups.GroupRow]


def behaviors(
    connection: sa.Connection,
    status: PolicyStatus,
    epoch: Epoch,
    incidents: Sequence[Incident],
    wanted: Sequence[BehaviorStatus],
    *,
    text: bool,
) -> list[BehaviorView]:
    """Return the behaviors' views, fired ones first. Without `text`, topics show only numbers."""
    hidden = Topics() if text else status.numbering
    history = views.history(connection, status.name, epoch.number)
    recent = status.recent if epoch.pairs and not epoch.ended_at else {}

    def view(behavior: BehaviorStatus) -> BehaviorView:
        related = [incident for incident in incidents if incident.behavior == behavior.name]
        current = sorted(
            (incident for incident in related if epoch.ended_at or not incident.ended_at),
            key=by_urgency,
        )
        means = {side: figures[0] for side, figures in recent.get(behavior.name, {}).items()}
        estimated = current[::-1]
        if related and not epoch.ended_at:
            behavior, overall = _with_fresh_means(connection, status, behavior, related)
            means = {side: getattr(overall, side) for side in means if overall.pairs}
            estimated = [
                incident
                for incident in estimated
                if not (incident.calm_from or incident.recovered_at or incident.lately)
            ]
        rows = groups.rows_of(behavior.groups, behavior.group_threshold, estimated)
        return BehaviorView(
            hidden.behavior(behavior),
            hidden.incident(current[0]) if current else None,
            {side: float(f"{mean:.3g}") for side, mean in means.items() if not behavior.vector},
            _evidence_chart(history, behavior),
            None if current else _sensitivity_chart(history, behavior),
            groups.later_rows(behavior, estimated),
            groups.with_numbers(rows, status.numbering, text=text),
        )

    return list(map(view, sorted(wanted, key=lambda b: not b.evidence.shifted)))


def _with_fresh_means(
    connection: sa.Connection,
    status: PolicyStatus,
    behavior: BehaviorStatus,
    incidents: Sequence[Incident],
) -> tuple[BehaviorStatus, Means]:
    """Return a behavior with new means for its groups, and its overall means. Running means lag
    behind a break or a repair, so these begin where an incident last began or changed course."""
    turned: dict[str | None, int] = {}
    for test in behavior.standings:
        relevant = (
            incident
            for incident in incidents
            if None in (test, incident.group) or test in (incident.group, *incident.covers)
        )
        if first := max((incident.last_turn for incident in relevant), default=0):
            turned[test] = first
    fresh = means_from(connection, status.name, status.epoch, behavior, turned)

    def renewed(part: Group) -> Group:
        means = fresh.get(part.name, part.means)
        usual = part.means.reference if behavior.history else means.reference
        return part._replace(means=means._replace(reference=usual))

    return behavior.with_parts(list(map(renewed, behavior.parts))), fresh[None]


def score_chart(record: IncidentRecord) -> Chart | None:
    """Chart an incident's scores over time. A shift that was there from the start has no onset."""
    chart = charts.mean_scores(record.incident, record.scores)
    if chart and record.incident.from_start:
        return replace(chart, marks=[mark for mark in chart.marks if mark.style != "onset"])
    return chart


def _evidence_chart(history: Sequence[Point], behavior: BehaviorStatus) -> Chart | None:
    """Return the chart of the evidence in the test that the behavior's alert is about."""
    threshold = behavior.for_alarm().evidence.log_threshold
    scope = {None: "", LATER: " of later turns"}.get(behavior.group, " of that group")
    return charts.evidence(*evidence_path(history, behavior), threshold, behavior.unit + scope)


def _sensitivity_chart(history: Sequence[Point], behavior: BehaviorStatus) -> Chart | None:
    seen, sizes = [], []
    for point in history:
        if behavior.name in (sensitivities := point["sensitivity"] or {}):
            seen.append(point["seen"][behavior.name])
            sizes.append(sensitivities[behavior.name])
    return None if behavior.width else charts.sensitivity(seen, sizes, behavior.epsilon)


def recent_scores(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> tuple[int, list[Bar], Places]:
    """Return the number of a behavior's newest pairs, their scores, and which differ most. Against
    a history, the newer half is compared with the older."""
    overall, within = replace(behavior, alarm=None), range(max(epoch.pairs - 1000, 0), epoch.pairs)
    rows = evidence.newest(connection, policy, epoch.number, overall, within, RECENT_PAIRS)
    half = len(rows) // 2 if behavior.history else 0
    x, y = np.array([row.pair.scores[overall.name] for row in rows], float).reshape(-1, 2).T
    x, y = (y[:half], y[half:]) if behavior.history else (x, y)
    x, y = (x.round(1), y.round(1)) if behavior.vector else (x, y)
    bars = charts.distribution({"reference": x, "candidate": y})
    return len(rows), bars, evidence.best_examples(overall, rows[:half], rows[half:])


def examples(
    connection: sa.Connection, policy: str, behavior: str, places: Places
) -> list[tuple[Example, str]]:
    """Return the examples at these places, each with the path of its page."""
    linked, old = [], dict(places)
    for row in evidence.examples(connection, policy, places):
        path = f"policies/{policy}/pairs/{row.epoch}/{row.position}"
        if old[row.place] != row.place:
            path += "?old_epoch={}&old_position={}".format(*old[row.place])
        if example := example_of(row.pair, behavior):
            linked.append((example, path))
    return linked


def why_no_examples(connection: sa.Connection, incident: Incident) -> str:
    pairs = [row.pair for row in evidence.examples(connection, incident.policy, incident.examples)]
    if any(pair.textless for pair in pairs):
        return "Only the scores of these rows are stored, so there are no replies to show."
    why = ", since the policy had `privacy: {text_in_store: false}`" * bool(pairs)
    return f"No replies that differ are stored{why}."


def advice(incident: Incident, status: PolicyStatus) -> str:
    """Say what to do about an open incident, and how it ends."""
    behavior = behavior_of(status.name, status.epoch, incident.behavior)
    first = "If this is unwanted, roll back. "
    if incident.repaired:
        first = ""
    elif incident.of_reference:
        first = "Look at the reference, not the candidate. "
    if incident.untestable:
        edited = any(test.edited for test in behavior.open if test.incident == incident.number)
        return first + (
            "Undo the edit to have it tested again." if edited else "The incident stays open."
        )
    if not behavior.epsilon:
        return f"{first}No recovery can be shown at an epsilon of 0, so the incident stays open."
    if status.idle:
        return f"{first}The incident cannot end while nothing is tested."
    return f"{first}The incident ends by itself once the behavior is shown to be within tolerance."


def _concerns(action: Action, incident: Incident) -> bool:
    """Return whether an action belongs in an incident's timeline. An acknowledgment without a note
    does only if it acknowledged this incident."""
    if action.kind == "acknowledged" and not action.note:
        return action.at == incident.acknowledged_at
    return incident.began_at <= action.at <= (incident.ended_at or math.inf)


def timeline_events(
    incident: Incident, done: Sequence[Action], versions: Versions
) -> list[tuple[float, str, object]]:
    """Return an incident's timeline, oldest first."""
    version, end = incident.version, incident.ended_at or math.inf
    later = [change for change in versions.changes if incident.fired_at < change.at <= end]
    actions = [action for action in reversed(done) if _concerns(action, incident)]
    timeline: list[tuple[float | None, str, object]] = [
        (version.at if version else None, "version", version),
        (incident.began_at, "began", None),
        (incident.fired_at, "fired", None),
        *((period.began_at, "calm", None) for period in incident.lulls),
        *((period.ended_at, "back", None) for period in incident.lulls),
        *((change.at, "version", change) for change in later),
        (incident.calm_since, "calm", None),
        (incident.recovered_at, "recovered", None),
        *((action.at, "action", action) for action in actions),
        (incident.ended_at, "ended", None),
    ]
    happened = [(at, kind, detail) for at, kind, detail in timeline if at]
    return sorted(happened, key=lambda event: event[0])
