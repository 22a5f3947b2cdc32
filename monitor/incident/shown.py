"""What pages show of behaviors and incidents. None of it reads more than a few replies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from monitor.domain.groups import LATER, Group, Means, label
from monitor.domain.incidents import Action, Incident, Places, by_urgency
from monitor.domain.status import RECENT_PAIRS, BehaviorStatus, Epoch, PolicyStatus
from monitor.domain.topics import Topics
from monitor.domain.versions import Versions
from monitor.domain.yielding import politely
from monitor.pages import charts, groups
from monitor.pages.charts import Bar, Chart
from monitor.pages.examples import Example, example_of
from monitor.store import evidence, views
from monitor.store.incidents import IncidentRecord
from monitor.store.recent import means_from
from monitor.store.views import Point


@dataclass(frozen=True)
class BehaviorView:
    """`means` are each side's recent ones. With an `incident`, its figures stand instead."""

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
    """Those that have fired come first. Without `text`, topics have only their numbers."""
    hidden = Topics() if text else status.numbering
    history = views.history(connection, status.name, epoch.number)
    recent = status.recent if epoch.pairs and not epoch.ended_at else {}

    def view(behavior: BehaviorStatus) -> BehaviorView:
        mine = [i for i in incidents if i.behavior == behavior.name]
        own = sorted((i for i in mine if epoch.ended_at or not i.ended_at), key=by_urgency)
        means = {side: figures[0] for side, figures in recent.get(behavior.name, {}).items()}
        told = own[::-1]
        if mine and not epoch.ended_at:
            behavior, whole = _with_means_since_turns(connection, status, behavior, mine)
            means = {side: getattr(whole, side) for side in means if whole.pairs}
            told = [i for i in told if not (i.calm_from or i.recovered_at or i.lately)]
        rows = groups.rows_of(behavior.groups, behavior.group_threshold, told)
        return BehaviorView(
            hidden.behavior(behavior),
            hidden.incident(own[0]) if own else None,
            {side: float(f"{mean:.3g}") for side, mean in means.items() if not behavior.vector},
            _wealth(history, behavior),
            None if own else _sensitivity(history, behavior),
            groups.later_rows(behavior, told),
            groups.with_numbers(rows, status.numbering, text=text),
        )

    return list(map(view, politely(sorted(wanted, key=lambda b: not b.evidence.shifted))))


def _with_means_since_turns(
    connection: sa.Connection,
    status: PolicyStatus,
    behavior: BehaviorStatus,
    incidents: Sequence[Incident],
) -> tuple[BehaviorStatus, Means]:
    """Return a behavior with new means for its groups, and those of the whole. The running means
    would trail a break or a repair for long, so these begin where an incident last turned."""
    firsts = {
        test: max(
            (
                i.last_turn
                for i in incidents
                if None in (test, i.group) or test in (i.group, *i.covers)
            ),
            default=0,
        )
        for test in behavior.standings
    }
    turned = {test: first for test, first in firsts.items() if first}
    found = means_from(connection, status.name, status.epoch, behavior, turned)

    def renewed(part: Group) -> Group:
        means = found.get(part.name, part.means)
        usual = part.means.reference if behavior.history else means.reference
        return part._replace(means=means._replace(reference=usual))

    return behavior.with_parts(list(map(renewed, behavior.parts))), found[None]


def course(dossier: IncidentRecord) -> Chart | None:
    """Return an incident's scores over time. A shift that was there from the start has no onset."""
    chart = charts.course(dossier.incident, dossier.scores)
    if chart and dossier.incident.from_start:
        return replace(chart, marks=[mark for mark in chart.marks if mark.style != "onset"])
    return chart


def _wealth(history: Sequence[Point], behavior: BehaviorStatus) -> Chart | None:
    """Of the test that its alert is about."""
    test, threshold = (
        label(behavior.name, behavior.group),
        behavior.focused().evidence.log_threshold,
    )
    points = [(p["seen"][test], p["log_wealth"][test]) for p in history if test in p["seen"]]
    unit = behavior.unit + {None: "", LATER: " of later turns"}.get(
        behavior.group, " of that group"
    )
    return charts.wealth([x for x, _ in points], [y for _, y in points], threshold, unit)


def _sensitivity(history: Sequence[Point], behavior: BehaviorStatus) -> Chart | None:
    name = behavior.name
    known = [
        (p["seen"][name], own[name]) for p in history if name in (own := p["sensitivity"] or {})
    ]
    return charts.sensitivity([x for x, _ in known], [y for _, y in known], behavior.epsilon)


def lately(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> tuple[int, list[Bar], Places]:
    """Of a behavior's newest pairs: how many there are, their scores, and those that differ most.
    Against a history, the newer half is set beside the older."""
    whole, within = replace(behavior, alarm=None), range(max(epoch.pairs - 1000, 0), epoch.pairs)
    rows = evidence.newest(connection, policy, epoch.number, whole, within, RECENT_PAIRS)
    half = len(rows) // 2 if behavior.history else 0
    x, y = np.array([row.pair.scores[whole.name] for row in rows], float).reshape(-1, 2).T
    x, y = (y[:half], y[half:]) if behavior.history else (x, y)
    x, y = (x.round(1), y.round(1)) if behavior.vector else (x, y)
    bars = charts.distribution({"reference": x, "candidate": y})
    return len(rows), bars, evidence.most_telling(whole, rows[:half], rows[half:])


def examples(
    connection: sa.Connection, policy: str, behavior: str, places: Places
) -> list[tuple[Example, str]]:
    """Each with the path of its own page."""
    found, old = [], dict(places)
    for row in evidence.examples(connection, policy, places):
        path = f"policies/{policy}/pairs/{row.epoch}/{row.position}"
        if old[row.place] != row.place:
            path += "?old_epoch={}&old_position={}".format(*old[row.place])
        if example := example_of(row.pair, behavior):
            found.append((example, path))
    return found


def why_no_examples(connection: sa.Connection, incident: Incident) -> str:
    """Say why an incident has no example to show."""
    pairs = [row.pair for row in evidence.examples(connection, incident.policy, incident.examples)]
    if any(pair.textless for pair in pairs):
        return "Only the scores of these rows are stored, so there are no replies to show."
    why = ", since the policy had `privacy: {text_in_store: false}`" * bool(pairs)
    return f"No replies that differ are stored{why}."


def advice(incident: Incident, status: PolicyStatus) -> str:
    """Say what to do about an open incident, and how it ends."""
    behavior = next(b for b in status.epoch.behaviors if b.name == incident.behavior)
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
    """An acknowledgment at another time was for another incident, or is only there for its note."""
    if action.kind == "acknowledged" and not action.note:
        return action.at == incident.acknowledged_at
    return incident.began_at <= action.at <= (incident.ended_at or math.inf)


def events(
    incident: Incident, done: Sequence[Action], versions: Versions
) -> list[tuple[float, str, object]]:
    """An incident's timeline, oldest first."""
    version, end = incident.version, incident.ended_at or math.inf
    found: list[tuple[float | None, str, object]] = [
        (version.at if version else None, "version", version),
        (incident.began_at, "began", None),
        (incident.fired_at, "fired", None),
        *((own.began_at, "calm", None) for own in incident.lulls),
        *((own.ended_at, "back", None) for own in incident.lulls),
        *(
            (own.at, "version", own)
            for own in versions.changes
            if incident.fired_at < own.at <= end
        ),
        (incident.calm_since, "calm", None),
        (incident.recovered_at, "recovered", None),
        *((own.at, "action", own) for own in reversed(done) if _concerns(own, incident)),
        (incident.ended_at, "ended", None),
    ]
    return sorted(((at, kind, own) for at, kind, own in found if at), key=lambda own: own[0])
