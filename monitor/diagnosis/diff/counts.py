"""This module turns weighted draws into counts of inputs, with intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from monitor.diagnosis.diff.proposal import Band, Floats
from monitor.diagnosis.diff.spaces import Inputs

BINS = 15
LEVEL = 0.95


@dataclass(frozen=True)
class BandSample:
    """A `BandSample` holds the distinct inputs that were drawn from one model's band.

    Each stands for one over the chance that any draw hit it (Horvitz and Thompson). That is
    importance sampling in a large space, and becomes exact counting as a small one is used up.
    `weights` are these numbers, in units of `exp(log_unit)`. `miss_chance` is the chance that no
    draw hit an input, and `shared` says whether it lies in the other model's band too.
    """

    texts: list[str]
    z: Floats
    weights: Floats
    log_unit: float
    miss_chance: Floats
    shared: NDArray[np.bool_]

    @classmethod
    def of(cls, inputs: Inputs, log_chance: Floats, side: int, band: Band) -> "BandSample":
        inside = within(inputs.z, band)
        rows = list({key: row for row, key in enumerate(inputs.keys) if inside[row, side]}.values())
        log_hit, draws = np.minimum(log_chance[rows], -1e-12), len(log_chance)
        missed = draws * np.log1p(-np.exp(np.maximum(log_hit, -600)))
        log_weights = -np.where(log_hit < -600, log_hit + np.log(draws), np.log(-np.expm1(missed)))
        unit = float(log_weights.max(initial=0))
        texts, weights = [inputs.texts[row] for row in rows], np.exp(log_weights - unit)
        return cls(texts, inputs.z[rows], weights, unit, np.exp(missed), inside[rows, 1 - side])

    @property
    def gaps(self) -> Floats:
        """Return each input's D, which is negative where model A finds the input likelier."""
        return self.z[:, 0] - self.z[:, 1]

    @property
    def effective(self) -> float:
        """Return the effective sample size: how many evenly weighted draws would tell as much."""
        return float(self.weights.sum() ** 2 / (self.weights**2).sum()) if self.texts else 0.0

    @property
    def exhausted(self) -> bool:
        """Return whether the band is so small that the draws have met nearly all of it."""
        return bool(self.texts) and bool(self.miss_chance.max() < 0.05)

    def histogram(self, edges: Floats) -> dict[str, Any]:
        """Return the histogram of D, whose outer bins are open-ended. A bin's `count` is in
        multiples of the inputs that lie in both bands, so both models have one scale."""
        places = np.digitize(self.gaps, edges[1:-1])
        total, overlap = self.weights.sum(), self.weights[self.shared].sum()
        bins = []
        for index in range(len(edges) - 1):
            in_bin = places == index
            share, share_interval = self.ratio(in_bin, np.ones_like(in_bin))
            count, interval = self.ratio(in_bin, self.shared)
            span = {"from": float(edges[index]), "to": float(edges[index + 1])}
            shares = {"share": share, "share_interval": share_interval}
            bins.append({**span, "count": count, "interval": interval, **shares})
        return {
            "bins": bins,
            "log10_inputs": float((np.log(total) + self.log_unit) / np.log(10)) if total else None,
            "overlap_share": float(overlap / total) if total else None,
            "effective_samples": self.effective,
        }

    def ratio(
        self, part: NDArray[np.bool_], base: NDArray[np.bool_]
    ) -> tuple[float | None, list[float] | None]:
        """Return the inputs in `part` per input in `base`, with Fay and Feuer's gamma interval. Its
        upper end allows for one more heavy draw, so it holds for thin and empty bins too."""
        if not (total := self.weights[base].sum()):
            return None, None
        value, weights = float(self.weights[part].sum() / total), self.weights / total
        variance = (self.miss_chance * (weights * (part - value * base)) ** 2).sum()
        unseen = float((self.miss_chance * weights**2).sum() / weights.sum())
        low = _gamma((1 - LEVEL) / 2, value, variance)
        return value, [low, _gamma((1 + LEVEL) / 2, value + unseen, variance + unseen**2)]


def within(z: Floats, band: Band) -> NDArray[np.bool_]:
    return (z >= band[0]) & (z <= band[1])


def bin_edges(gaps: Floats) -> Floats:
    """Return the edges of bins of a round width, with zero in the middle of one."""
    reach = max(float(np.quantile(abs(gaps), 0.98)) if len(gaps) else 0.0, 0.005)
    decade = 10 ** np.floor(np.log10(2 * reach / BINS))
    widths = (step * decade for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10))
    width = next(width for width in widths if width * BINS >= 2 * reach)
    return ((np.arange(BINS + 1) - BINS / 2) * width).round(8)


def mean_rate(values: Floats, sizes: Floats) -> tuple[float | None, list[float] | None]:
    """Return the values' sum per unit of size, and its t interval. Neither goes below zero."""
    if len(values) < 2:
        return None, None
    rate = values.sum() / sizes.sum()
    error = (values - rate * sizes).std(ddof=1) / np.sqrt(len(values)) / sizes.mean()
    margin = error * stats.t.ppf((1 + LEVEL) / 2, len(values) - 1)
    low, value, high = (max(float(rate + step * margin), 0.0) for step in (-1, 0, 1))
    return value, [low, high]


def _gamma(level: float, mean: float, variance: float) -> float:
    if mean <= 0 or variance <= (1e-9 * mean) ** 2:
        return mean
    return float(stats.gamma.ppf(level, mean**2 / variance, scale=variance / mean))
