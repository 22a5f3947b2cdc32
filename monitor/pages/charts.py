"""This module lays out the charts that a page draws itself, to fit its width and its colors.

Places are percentages of the chart, from its left and from its top.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.domain.incidents import Incident
from monitor.domain.numbers import figure, mean, percent
from monitor.domain.times import minute

Numbers = NDArray[Any]
_POINTS, _STEPS = 120, 24


class ChartLine(NamedTuple):
    style: str
    label: str
    points: str


class ChartMark(NamedTuple):
    style: str
    label: str
    place: float


@dataclass(frozen=True)
class Chart:
    """A `Chart` has horizontal `levels` and vertical `marks`. `ends` label its left and right."""

    title: str
    lines: Sequence[ChartLine]
    levels: Sequence[ChartMark]
    marks: Sequence[ChartMark]
    ends: tuple[str, str]


class Bar(NamedTuple):
    """A `Bar` has each side's share of the replies whose score is in one bin."""

    name: str
    reference: float
    candidate: float


def evidence(
    seen: Sequence[int], log_wealth: Sequence[float], threshold: float, unit: str
) -> Chart | None:
    """Chart a test's evidence. Far above the threshold or below zero, it runs along the edge."""
    if not (len(seen) and seen[-1]):
        return None
    x, y = np.r_[0, seen], np.r_[0, log_wealth]
    down = _scale(1.25 * threshold, -0.35 * threshold)
    line = ChartLine("plain", "", _points(100 * x / x[-1], down(y)))
    levels = [ChartMark("alarm", "100%", down(threshold)), ChartMark("grid", "0%", down(0.0))]
    title = "Evidence of a shift. An alert fires at the red line"
    return Chart(title, [line], levels, [], ("0", f"{x[-1]:,} {unit}"))


def sensitivity(seen: Sequence[int], sizes: Sequence[float], epsilon: float) -> Chart | None:
    """Chart the smallest change that a test against a history finds, as the history grows."""
    if len(seen) < 2 or seen[-1] == seen[0]:
        return None
    x, top = np.array(seen), max(*sizes, 2 * epsilon)
    down = _scale(top, 0.0)
    line = ChartLine(
        "reference", "", _points(100 * (x - x[0]) / (x[-1] - x[0]), down(np.array(sizes)))
    )
    levels = [
        ChartMark("grid", percent(top), 0.0),
        ChartMark("alarm", percent(epsilon), down(epsilon)),
    ]
    title = "The smallest change that the test finds. The red line is the tolerance"
    return Chart(title, [line], levels, [], (f"{x[0]:,}", f"{x[-1]:,} replies"))


def mean_scores(incident: Incident, scores: Numbers) -> Chart | None:
    """Chart each side's mean score through an incident. A row of `scores` has a position, a time,
    the reference's score and the candidate's."""
    onset = int((scores[:, 0] <= incident.start).sum())
    alert = int((scores[:, 0] <= incident.alert).sum())
    first = max(onset - max(len(scores) - onset, 2 * _STEPS), 0)
    if incident.vector or len(scores) - first < 2:
        return None
    times, count = scores[first:, 1], len(scores) - first
    step = max(count // _STEPS, min((alert - onset) // 2, count // 6), 1)
    cuts = np.arange((onset - first) % step, count - step // 2, step)
    cuts = np.union1d(cuts[(cuts >= step // 2) | (cuts == onset - first)], [0, count])
    sides = {"candidate": 3} if incident.history else {"reference": 2, "candidate": 3}
    means = {
        side: np.array(
            [mean(scores[first + start : first + stop, column]) for start, stop in pairwise(cuts)]
        )
        for side, column in sides.items()
    }
    share = bool(incident.estimate and incident.estimate.share)
    low, high = _range(np.concatenate([*means.values()]), share)
    down, across = _scale(high, low), 100 * np.repeat(cuts, 2)[1:-1] / count
    lines = [ChartLine(side, side, _points(across, down(means[side].repeat(2)))) for side in sides]
    named = percent if share else figure
    levels = [ChartMark("grid", named(y), down(y)) for y in (high, low / 2 + high / 2, low)]
    places = {"onset": onset - first, "alert": alert - first}
    version_at = incident.version and incident.version.at
    for name, at in (("version", version_at), ("calm", incident.calm_since)):
        if at and at >= times[0]:
            places[name] = int((times < at).sum())
    labels = {"version": "new version", "calm": "as before", "back": "came back"}
    marks = [ChartMark(name, labels.get(name, name), 100 * n / count) for name, n in places.items()]
    for name, key in (("calm", "began_at"), ("back", "ended_at")):
        moments = (getattr(period, key) for period in incident.lulls)
        marks += [ChartMark(name, labels[name], 100 * np.mean(times < at)) for at in moments]
    title = f"Mean {incident.behavior}, in steps of about {step:,} {incident.unit}"
    return Chart(title, lines, levels, marks, (minute(times.min()), minute(times.max())))


def binned(sides: Mapping[str, Numbers]) -> tuple[list[str], dict[str, Numbers]]:
    """Return the bins' names, and each side's shares. Many values get bins by their quantiles."""
    sides = {name: side[~np.isnan(side)] for name, side in sides.items()}
    scores = np.concatenate([*sides.values()])
    values = np.unique(scores) + 0.0
    if len(values) <= 11:
        edges, names = values[1:], list(map(figure, values))
    else:
        levels = [0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97]
        edges = np.unique(np.quantile(scores, levels, method="lower")) + 0.0
        edges = edges[edges > values[0]] if edges[-1] > values[0] else values[1:2]
        names = [f"below {edges[0]:.3g}", *(f"from {edge:.3g}" for edge in edges)]
    shares = {}
    for name, side in sides.items():
        counts = np.bincount(np.digitize(side, edges), minlength=len(names))
        shares[name] = counts[: len(names)] / max(counts.sum(), 1)
    return names, shares


def distribution(sides: Mapping[str, Numbers]) -> list[Bar]:
    names, shares = binned(sides)
    return list(map(Bar, names, *(side.tolist() for side in shares.values())))


def _range(values: Numbers, share: bool) -> tuple[float, float]:
    """Return round ends for an axis. For a share, they stay within 0 and 1."""
    low, high = float(values.min()), float(values.max())
    width = high / 2 - low / 2 or abs(high) / 2 or 0.5
    tick = 2 * 10 ** np.floor(np.log10(width))
    if 1e-300 < width < 1e300:
        low, high = tick * np.floor(low / tick), tick * np.ceil(high / tick + 1e-9)
    return (max(low, 0.0), min(high, 1.0)) if share else (low, high)


def _scale(top: float, bottom: float) -> Callable[[Any], Any]:
    return lambda value: np.clip((top / 2 - value / 2) / (top / 2 - bottom / 2 or 1), 0, 1) * 100


def _points(x: Numbers, y: Numbers) -> str:
    sampled = np.unique(np.linspace(0, len(x) - 1, _POINTS).round().astype(int))
    return " ".join(map("{:.1f},{:.1f}".format, x[sampled].tolist(), y[sampled].tolist()))
