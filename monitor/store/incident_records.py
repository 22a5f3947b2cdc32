"""This module makes an incident's record from its pairs, and refines it with later ones."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitor.betting.size import Size, relapse_in, size_of, size_of_all
from monitor.domain import mix
from monitor.domain.behavior import RECENT_PAIRS, BehaviorStatus
from monitor.domain.concentration import concentrated_in
from monitor.domain.episodes import refined_uses
from monitor.domain.groups import LATER, Group, Means
from monitor.domain.incidents import MOVED, Estimate, Incident, Rollback
from monitor.domain.lifecycle import NewAlert
from monitor.domain.numbers import finite, mean
from monitor.domain.status import PRIVATE, Epoch
from monitor.domain.text import printable
from monitor.store import evidence
from monitor.store.incidents import AT, POSITION, IncidentRecord, Scores
from monitor.store.views import StoredPair

_FAR_OFF, _NEAR, _FEWEST = 1.5, 16, 30
_FEW_ROWS = 9
_CHANGED, _CALM = 2000, 600
"""A record keeps this many pairs after its alert, or `_CALM` after a rollback."""
_TOOL_PAIRS = 300


def opened(
    policy: str,
    new_alert: NewAlert,
    epoch: Epoch,
    behavior: BehaviorStatus,
    before: Sequence[StoredPair],
    since: Sequence[StoredPair],
    now: float,
) -> IncidentRecord:
    """Return a new record. `behavior` is from `for_alarm`, and `since` has the pairs from its
    test's onset to the end of the alert's round.

    That onset stands unless the estimate is far from it, as with rare events, where the test's last
    run of luck is a small part of the change. It always stands for a vector, whose first values are
    from a bet that had not learned the change, and for an incident that follows another, which
    lacks the pairs just before it. A gate is given a finished candidate, so its shift is there from
    the start unless the pairs rule that out.
    """
    rows, alert = [*before, *since], since[-1].position if since else epoch.pairs
    scores, onset = scores_of(behavior, epoch.number, rows), len(before)
    size, earliest = _size(scores, alert, bool(behavior.history)), now
    all_at_hand = not behavior.history and len(before) >= (behavior.evidence.onset or 0)
    if size:
        places = [row.position * (row.epoch == epoch.number) for row in rows]
        likeliest = bisect_left(places, max(scores[size.began, POSITION], 1))
        lengths = sorted([len(rows) - likeliest, len(since)])
        far_off = lengths[1] > _FAR_OFF * lengths[0] + _NEAR
        if far_off and not (behavior.vector or new_alert.follows):
            onset = likeliest
        if PRIVATE in policy and all_at_hand and (behavior.vector or not size.earliest):
            onset = 0
        earliest = float(scores[max(size.earliest - 1, 0), AT])
    before, since = rows[:onset], rows[onset:]
    start = since[0].position - 1 if since else alert
    began = _time_at(np.array([row.at for row in rows]), onset) if since else now
    if onset < _FEW_ROWS and any(row.pair.at for row in since):  # Traffic has a time for each row.
        began = min(row.at for row in rows)
    earliest = min(earliest, before[-1].at if before else began)
    if new_alert.follows:
        earliest = max(earliest, began - max(now - began, 3600))
    incident = Incident(
        policy,
        new_alert.number,
        epoch.number,
        behavior.name,
        behavior.group,
        behavior.severity,
        behavior.in_units(behavior.epsilon),
        behavior.unit,
        bool(behavior.history),
        behavior.vector,
        fired_at=now,
        start=start,
        alert=alert,
        stop=alert,
        began_at=began,
        from_start=all_at_hand and all(row.at >= began for row in rows),
        earliest_at=earliest,
        distance_lower=behavior.in_units(behavior.evidence.distance_lower),
        of_tools=behavior.tools is not None and behavior.vector,
        of_mean=bool(behavior.width),
        examples=evidence.best_examples(behavior, evidence.context(behavior, before), since),
        kind=new_alert.kind,
        follows=new_alert.follows,
        standing=behavior.standing_of(behavior.group),
    )
    incident = _sized(incident, behavior, scores, size)
    incident = replace(incident, lies_in=_lies_in(incident, behavior, since))
    groups = _with_means(behavior, before, since) if behavior.group is None else behavior.groups
    return IncidentRecord(replace(incident, first=incident.estimate), scores, groups)


def _lies_in(
    incident: Incident, behavior: BehaviorStatus, since: Sequence[StoredPair]
) -> tuple[str, ...]:
    """Return the groups in which an overall shift lies. A behavior without groups goes by its
    prompts' tags. Only the direction of each pair's move counts, so that no outlier decides."""
    if incident.group is not None or behavior.unit == "rounds":
        return ()
    way, changes = -1 if incident.moved == "down" else 1, []
    # In a canary the requests differ, and a tag whose requests are harder has not changed for that.
    references = defaultdict(list)
    for pair in (row.pair for row in since):
        if (x := pair.scores[behavior.name][0]) is not None:
            references[pair.prompts[0].tags].append(x)
    for place, pair in enumerate(row.pair for row in since):
        x, y = pair.scores[behavior.name]
        if pair.prompts[0].tags != pair.prompts[1].tags:
            alike = references[pair.prompts[1].tags]
            x = alike[place % len(alike)] if alike else x
        usual = incident.estimate.reference if behavior.history and incident.estimate else None
        if y is not None and (x is not None or usual is not None):
            gap = y - (usual or 0.0 if x is None else x)
            names = pair.tests_of(behavior.name) if behavior.groups else pair.prompts[1].tags
            groups = {printable(name) for name in names if name and name.strip() and name != LATER}
            changes.append((groups, way * (gap if x is None else float(np.sign(gap)))))
    return concentrated_in(changes)


def _with_means(
    behavior: BehaviorStatus, before: Sequence[StoredPair], since: Sequence[StoredPair]
) -> list[Group]:
    """Return the groups with their means since the onset, since recent means lag behind a shift."""

    def by_group(rows: Sequence[StoredPair]) -> dict[str | None, list[list[float]]]:
        scores = defaultdict(list)
        for row in rows if behavior.groups else ():
            x, y = row.pair.scores[behavior.name]
            for name in row.pair.tests_of(behavior.name):
                if y is not None and (behavior.history or x is not None):
                    scores[name].append([y if x is None else x, y])
        return scores

    new = by_group(since)
    old = by_group(before) if behavior.history else new

    def means(name: str) -> Means:
        x, y = mean(pair[0] for pair in old[name]), mean(pair[1] for pair in new[name])
        return Means(len(new[name]), x, y) if old[name] else Means()

    return [group._replace(means=means(group.name)) for group in behavior.groups]


def refined(
    record: IncidentRecord, behavior: BehaviorStatus, fresh: Sequence[StoredPair]
) -> IncidentRecord:
    """Return the record with the policy's `fresh` pairs, after which `behavior` stands as given."""
    old = record.incident
    rows = [row for row in fresh if row.pair.counts_for(old.behavior, old.group)]
    if not rows:
        return record
    scores = np.concatenate([record.scores, scores_of(behavior, old.epoch, rows)])
    standing = behavior.standing_of(old.group)
    distance = behavior.in_units(behavior.evidence.distance_lower) * (old.group is None)
    new = replace(old, standing=standing, distance_lower=max(distance, old.distance_lower))
    # The pairs that fired overstate the change, while much later ones may follow a rollback.
    if old.tools and not standing.calm and (more := rows[: max(_TOOL_PAIRS - old.tool_pairs, 0)]):
        uses = refined_uses(old.tools, old.tool_pairs, [row.pair for row in more])
        new = replace(new, tools=tuple(uses), tool_pairs=old.tool_pairs + len(more))
    if old.tallies and not standing.calm and 0 < mix.counted(old.tallies) < mix.MAX_PAIRS:
        new = replace(
            new, tallies=mix.with_pairs(old.tallies, old.behavior, (row.pair for row in rows))
        )
    new = _with_relapse(new, scores)
    counted = _without_rollbacks(new, scores)
    if not (size := _size(counted, old.alert, old.history, old.of_reference)):
        return replace(record, incident=new)
    new = replace(_sized(new, behavior, counted, size), calm_since=None, lately=None)
    if size.ended is not None:
        new = replace(new, calm_from=int(counted[size.ended, POSITION]))
    # Whoever has acknowledged it and reads that it is calm must be paged if it comes back.
    hinted = (standing.calm or not old.acknowledged_at) and not behavior.sight.in_doubt
    elsewhere = any(behavior.standing_of(test).persists for test in old.covers)
    if new.lag:
        calm = counted[len(counted) if size.ended is None else size.ended :, 2]
        new = replace(new, calm_references=[len(calm), float(calm.sum())])
    if size.ended is not None and hinted and not (elsewhere or new.reached_references()):
        new = replace(new, calm_since=_time_at(counted[:, AT], size.ended))
    else:
        new = replace(new, lately=_lately(new, counted))
    ongoing = size.lasted == len(counted)
    lasted = rows[-1].position if ongoing else counted[size.lasted, POSITION] - 1
    end = min([int(lasted), *(rollback.first for rollback in new.lulls)])
    stop = evidence.span(old.start, old.alert, end).stop
    new, groups = replace(new, stop=max(old.stop, stop)), record.groups
    if new.stop > old.stop:
        known = {group.name: group.means for group in groups}
        groups = [group._replace(means=known.get(group.name, Means())) for group in behavior.groups]
        pairs = [row.pair for row in fresh]
        groups = replace(behavior, groups=tuple(groups)).with_means(pairs).groups
    return IncidentRecord(new, _thinned(new, scores), groups)


def _without_rollbacks(incident: Incident, scores: Scores) -> Scores:
    for rollback in incident.lulls:
        positions = scores[:, POSITION]
        scores = scores[(positions < rollback.first) | (positions >= rollback.stop)]
    return scores


def _with_relapse(incident: Incident, scores: Scores) -> Incident:
    """Note if the change has come back, since the pairs in between would dilute its estimate."""
    if incident.calm_from is None:
        return incident
    scores = _without_rollbacks(incident, scores)
    began, end = np.searchsorted(scores[:, POSITION], [incident.start + 1, incident.calm_from])
    back = relapse_in(scores[:, 2:], int(began), int(end), paired=not incident.history)
    if back is None:
        return incident
    times = (_time_at(scores[:, AT], int(index)) for index in (end, back))
    rollback = Rollback(incident.calm_from, int(scores[back, POSITION]), *times)
    return replace(incident, calm_from=None, lulls=incident.lulls + (rollback,) * bool(back > end))


def _lately(incident: Incident, scores: Scores) -> Estimate | None:
    """Return the newest pairs' estimate if it clearly differs from the mean over the incident."""
    later = int((scores[:, POSITION] > incident.alert).sum())
    if not (estimate := incident.estimate) or later < _FEWEST:
        return None
    newest = scores[-min(max(later // 4, _FEWEST), RECENT_PAIRS) :, 2:].copy()
    if incident.history:
        newest[:, 0] = estimate.reference
    recent = estimate_of(size_of_all(newest), newest, "share" if estimate.share else estimate.unit)
    # The margin is 3.5 standard errors, and at least what a few rare events would make.
    least = max(abs(estimate.change) / 4, 4 / len(newest) * estimate.share)
    margin = max(0.9 * (recent.high - recent.low), least)
    return recent if abs(recent.change - estimate.change) > margin else None


def scores_of(behavior: BehaviorStatus, epoch: int, rows: Sequence[StoredPair]) -> Scores:
    """Return scores as an `IncidentRecord` has them. A pair that lacks a score is left out."""
    table = [
        (row.position * (row.epoch == epoch), row.at, y if behavior.history else x, y)
        for row in rows
        for x, y in [row.pair.scores[behavior.name]]
    ]
    scores = np.array(table, float).reshape(-1, 4)
    return scores[~np.isnan(scores).any(axis=1)]


def estimate_of(size: Size, scores: Scores, measure: str = "") -> Estimate:
    """Return a size as people read it. `scores` has both sides in its last two columns."""
    x, change, low, high = map(finite, (size.reference, size.change, size.low, size.high))
    share = measure == "share" or (not measure and bool(np.isin(scores[:, -2:], (0, 1)).all()))
    low, high = (max(low, -1), min(high, 1)) if share else (low, high)
    unit = "" if share else measure
    return Estimate(x, finite(x + change), change, low, high, size.pairs, share, unit).rounded()


def _time_at(times: Scores, index: int) -> float:
    """Return the time of the first round that lies mostly from that pair on. Rows of traffic each
    have a time, and a late one is out of order, so they go by the median of a few."""
    if (np.diff(near := times[index : index + _FEW_ROWS // 2 + 1]) < 0).any():
        return float(np.median(near))
    same = np.flatnonzero(times == times[index])
    late = 2 * (index - same[0]) > len(same) and same[-1] + 1 < len(times)
    return float(times[same[-1] + 1 if late else index])


def _size(
    scores: Scores, alert: int, history: bool, of_reference: bool | None = None
) -> Size | None:
    seen = int((scores[:, POSITION] <= alert).sum())
    if seen < 2:
        return None
    return size_of(scores[:, 2:], seen, paired=not history, of_reference=of_reference)


def _sized(
    incident: Incident, behavior: BehaviorStatus, scores: Scores, size: Size | None
) -> Incident:
    """Add the estimate, except for a vector, whose stored scores are only a witness's values."""
    if size is None or incident.vector:
        return incident
    estimate = estimate_of(size, scores, behavior.measure)
    # A judge that compares the two replies cannot tell which of them has moved.
    of_reference = size.of_reference and not behavior.sight.controls
    return replace(incident, estimate=estimate, moved=MOVED[size.way], of_reference=of_reference)


def _thinned(incident: Incident, scores: Scores) -> Scores:
    """Remove surplus rows from the middle. Early rows give the size, and late ones a rollback."""
    first = int((scores[:, POSITION] <= (incident.calm_from or incident.alert)).sum())
    most = _CALM if incident.calm_from else _CHANGED
    surplus = max(len(scores) - first - most, 0)
    return np.delete(scores, np.s_[first + most // 2 : first + most // 2 + surplus], axis=0)
