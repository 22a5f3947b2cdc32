"""This module plots a test's evidence, both sides' scores and `diff`'s histograms."""

import io
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence
from monitor.domain.messages import SIDES
from monitor.pages.charts import Numbers, binned

REFERENCE, CANDIDATE, ALARM = "#4477aa", "#ee7733", "#cc3311"
FORMATS = (".png", ".svg", ".pdf")
Sides = Numbers | Mapping[str, Numbers]
"""Scores come as `array[pair, side]`, or as two named arrays if they are not paired."""
_drawing = threading.Lock()  # Matplotlib is not thread-safe.


def draw_distributions(axes: Axes, scores: Sides, label: str = "score") -> None:
    if not isinstance(scores, Mapping):
        scores = dict(zip(SIDES, scores[~np.isnan(scores).any(axis=1)].T, strict=True))
    names, shares = binned(scores)
    places, names = np.arange(len(names)), [name.replace(" ", "\n") for name in names]
    for side, (name, share) in enumerate(shares.items()):
        axes.bar(
            places + 0.4 * side - 0.2, share, 0.4, color=(REFERENCE, CANDIDATE)[side], label=name
        )
    axes.set_xticks(places, names, fontsize=7)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=label, ylabel="share of replies")
    axes.margins(y=0.2)  # This leaves room for the legend.
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(axes.get_ylim()[1], 1.001)])
    _finish(axes, columns=2)


def evidence_figure(
    pairs: Sequence[int],
    log_wealth: Numbers | Sequence[float],
    evidence: Evidence,
    scores: Sides,
    label: str,
    unit: str = "pairs",
) -> Figure:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    log_wealth, threshold = np.asarray(log_wealth), evidence.log_threshold
    left.plot(np.r_[0, pairs], np.r_[0, log_wealth], color="#222222", linewidth=1.2)
    left.axhline(threshold, color=ALARM, linestyle="--", linewidth=1, label="threshold")
    if evidence.detected_at:
        left.axvline(evidence.detected_at, color=ALARM, label=f"fired at {evidence.detected_at:,}")
    if evidence.onset:
        left.axvline(evidence.onset, color="gray", ls=":", label=f"began near {evidence.onset:,}")
    if log_wealth.max(initial=0) > 10 * threshold:
        left.set_yscale("symlog", linthresh=10)
        left.yaxis.set_major_formatter("{x:,.0f}")
        left.set_ylim(min(log_wealth.min(), 0) - 1, 1.5 * log_wealth.max())
    left.set(xlabel=unit, ylabel="evidence")
    _finish(left)
    draw_distributions(right, scores, label)
    return figure


def histograms_figure(result: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    axes = figure.subplots()
    for key, color, shift in (("ab", REFERENCE, -0.2), ("ba", CANDIDATE, 0.2)):
        bins = [bin_ for bin_ in result[f"histogram_{key}"] if bin_["count"] is not None]
        rows = [(bin_["from"], bin_["to"], bin_["count"], *bin_["interval"]) for bin_ in bins]
        start, end, count, low, high = np.array(rows).reshape(-1, 5).T
        places, width = (start + end) / 2 + shift * (end - start), 0.4 * (end - start)
        axes.bar(places, count, width, color=color, label=f"{key[0].upper()}'s inputs")
        axes.vlines(places, low, high, color="#222222", linewidth=0.8)
    axes.set_xlabel("likelier to A   ←   D, in nats a token   →   likelier to B")
    axes.set_ylabel("inputs, per input in both bands")
    _finish(axes)
    return figure


def svg(draw: Callable[[], Figure]) -> bytes:
    image = io.BytesIO()
    with _drawing:
        draw().savefig(image, format="svg", metadata={"Creator": None, "Date": None})
    return image.getvalue()


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in {', '.join(FORMATS)}")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}; create it")


def _finish(axes: Axes, columns: int = 1) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, ncols=columns)
