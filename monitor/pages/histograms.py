"""This module draws the two histograms of `diff`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from monitor.pages.plots import CANDIDATE, REFERENCE, finish, svg


def histograms_svg(result: Mapping[str, Any]) -> bytes:
    def draw() -> Figure:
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
        finish(axes)
        return figure

    return svg(draw)
