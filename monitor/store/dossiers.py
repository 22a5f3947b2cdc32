"""Making an incident's record from its pairs, and refining it with later ones."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitor.betting.size import Size, size_of
from monitor.domain.incidents import MOVED, Estimate, Incident
from monitor.domain.numbers import finite
from monitor.domain.status import BehaviorStatus, Epoch
from monitor.store import evidence
from monitor.store.incidents import AT, POSITION, Dossier, Scores
from monitor.store.views import StoredPair

_FAR_OFF, _NEAR = 1.5, 16
_CHANGED, _CALM = 2000, 600
"""Of the pairs after an alert, a dossier keeps this many from before a rollback and from since."""


def opened(
    policy: str,
    number: int,
    epoch: Epoch,
    behavior: BehaviorStatus,
    before: Sequence[StoredPair],
    since: Sequence[StoredPair],
    now: float,
) -> Dossier:
    """`behavior` is focused, and `since` are its pairs from its test's onset to the end of the
    alert's round.

    That onset stands unless it is far off. With rare events it is: the test goes by its last run of
    luck, which is then a small part of the whole change. For a vector it always stands, since the
    values of its first pairs are from a bet that had not learned the change yet.
    """
    rows, alert = [*before, *since], since[-1].position if since else epoch.pairs
    scores, onset = scores_of(behavior, epoch.number, rows), len(before)
    size, earliest = _size(scores, alert, bool(behavior.history)), now
    if size:
        places = [row.position * (row.epoch == epoch.number) for row in rows]
        likeliest = bisect_left(places, max(scores[size.began, POSITION], 1))
        lengths = sorted([len(rows) - likeliest, len(since)])
        if lengths[1] > _FAR_OFF * lengths[0] + _NEAR and not behavior.vector:
            onset = likeliest
        earliest = float(scores[max(size.earliest - 1, 0), AT])
    before, since = rows[:onset], rows[onset:]
    start = since[0].position - 1 if since else alert
    began = _round_at(np.array([row.at for row in rows]), onset) if since else now
    incident = Incident(
        policy,
        number,
        epoch.number,
        behavior.name,
        behavior.group,
        behavior.severity,
        behavior.epsilon,
        behavior.unit,
        bool(behavior.history),
        behavior.vector,
        fired_at=now,
        start=start,
        alert=alert,
        stop=alert,
        began_at=began,
        from_start=not behavior.history and all(row.at >= began for row in rows),
        earliest_at=min(earliest, before[-1].at if before else began),
        distance_lower=behavior.evidence.distance_lower,
        examples=evidence.most_telling(behavior, evidence.context(behavior, before), since),
    )
    incident = _sized(incident, scores, size)
    return Dossier(replace(incident, first=incident.estimate), scores, behavior.groups)


def refined(
    dossier: Dossier, behavior: BehaviorStatus, fresh: Sequence[StoredPair], now: float
) -> Dossier:
    """With later pairs of the policy, after which its behavior stands as given."""
    old = dossier.incident
    mine = [row for row in fresh if row.pair.counts_for(old.behavior, old.group)]
    if not mine:
        return dossier
    scores = np.concatenate([dossier.scores, scores_of(behavior, old.epoch, mine)])
    recovered = now if behavior.standing_of(old.group).cleared else None
    distance = behavior.evidence.distance_lower if old.group is None else old.distance_lower
    new = replace(old, recovered_at=recovered, distance_lower=max(distance, old.distance_lower))
    if not (size := _size(scores, old.alert, old.history)):
        return replace(dossier, incident=new)
    lasted = mine[-1].position if size.lasted == len(scores) else scores[size.lasted, POSITION] - 1
    stop = max(old.stop, evidence.span(old.start, old.alert, int(lasted)).stop)
    calm = None if size.ended is None else _round_at(scores[:, AT], size.ended)
    new = replace(_sized(new, scores, size), stop=stop, calm_since=calm)
    groups = behavior.groups if stop > old.stop else dossier.groups
    return Dossier(new, _thinned(scores, old.alert, size.ended), groups)


def scores_of(behavior: BehaviorStatus, epoch: int, rows: Sequence[StoredPair]) -> Scores:
    """As a dossier has them. A pair that lacks a score is left out."""
    found = [
        (row.position * (row.epoch == epoch), row.at, y if behavior.history else x, y)
        for row in rows
        for x, y in [row.pair.scores[behavior.name]]
    ]
    scores = np.array(found, float).reshape(-1, 4)
    return scores[~np.isnan(scores).any(axis=1)]


def estimate_of(size: Size, scores: Scores) -> Estimate:
    """`scores` has both sides in its last two columns."""
    x, change, low, high = map(finite, (size.reference, size.change, size.low, size.high))
    share = bool(np.isin(scores[:, -2:], (0, 1)).all())
    low, high = (max(low, -1), min(high, 1)) if share else (low, high)
    return Estimate(x, finite(x + change), change, low, high, size.pairs, share).rounded()


def _round_at(times: Scores, index: int) -> float:
    """The time of the first round that lies mostly from that pair on."""
    same = np.flatnonzero(times == times[index])
    late = 2 * (index - same[0]) > len(same) and same[-1] + 1 < len(times)
    return float(times[same[-1] + 1 if late else index])


def _size(scores: Scores, alert: int, history: bool) -> Size | None:
    seen = int((scores[:, POSITION] <= alert).sum())
    return size_of(scores[:, 2:], seen, paired=not history) if seen > 1 else None


def _sized(incident: Incident, scores: Scores, size: Size | None) -> Incident:
    """A vector's scores are only what the bet made of them."""
    if size is None or incident.vector:
        return incident
    return replace(incident, estimate=estimate_of(size, scores), moved=MOVED[size.way])


def _thinned(scores: Scores, alert: int, ended: int | None) -> Scores:
    """It drops from the middle: the first pairs give the size, and the newest show a rollback."""
    first = int((scores[:, POSITION] <= alert).sum()) if ended is None else ended
    most = _CHANGED if ended is None else _CALM
    surplus = max(len(scores) - first - most, 0)
    return np.delete(scores, np.s_[first + most // 2 : first + most // 2 + surplus], axis=0)
