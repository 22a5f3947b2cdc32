"""This module estimates the size of a detected change. No bet or verdict depends on the estimate.

A test fires on a lucky run of pairs, so the mean from its onset to the alert is too large. The
estimate is a Bayesian posterior instead, which does not depend on when one looks. It averages over
every *stretch* of pairs that the change may have covered, also one that a rollback has ended.

Each pair falls in one of a few cells. Within the stretch, the cells' shares follow a Dirichlet law
around those of the other pairs. Its weight is unknown, so small changes and large ones are about
equally likely. That same weight draws the stretch's mean toward the mean of the other pairs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, stdtrit

from monitor.betting.state import Array

LEVEL = 0.95
_WEIGHTS = 0.05 * 3.0 ** np.arange(11)
_EVEN = 30.0
"""Outside the stretch, either side is about as likely to score higher, as if by this many pairs."""
_PLACES, _DRAWS = 20, 4000
_FROM_THE_START, _PAST, _PATIENCE, _SURE = 0.3, 64, 32, 0.93
_HINT, _LIKELY, _CLEAR = np.log([20, 100, 2000])


class Size(NamedTuple):
    """A `Size` is the reference's mean, the change from it with an interval, and where that lies.

    Attributes:
        way: 1 for up, -1 for down, or 0 if the mean has not clearly moved.
        began: The likeliest first pair, counted from 0. It may well be as early as `earliest`.
        pairs: The length of the stretch.
        lasted: The change very likely still held before this pair.
        ended: The pair from which scores look as they did before, if they do.
        of_reference: Whether the reference has moved, and not the candidate.
    """

    reference: float
    change: float
    low: float
    high: float
    way: int
    began: int
    earliest: int
    pairs: int
    lasted: int
    ended: int | None
    of_reference: bool = False


def size_of(
    scores: Array, alert: int, *, paired: bool = True, of_reference: bool | None = None
) -> Size:
    """Estimate the change in `scores`, (pairs, side), on which a test fired after `alert` pairs.
    Unless `paired`, the candidate is set against its earlier scores. `of_reference` is an earlier
    finding, which stands unless these pairs speak clearly against it."""
    unit = float(np.abs(scores).max()) or 1.0  # Dividing by this keeps squares from overflowing.
    x, y = scores.T / unit
    values = y - x if paired else y
    counts = _running_sums(_cells(values, paired))
    starts, ends, chances = _posterior(counts, alert, paired)
    rng = np.random.default_rng(0)
    drawn = np.searchsorted(np.cumsum(chances), (np.arange(_DRAWS) + 0.5) / _DRAWS)
    at_start, at_end, at_weight = np.unravel_index(drawn, chances.shape)
    first, last = starts[at_start], ends[at_end]
    before, changes = _changes(values, first, last, _WEIGHTS[at_weight], paired, rng)
    low, change, high = np.quantile(changes, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]).tolist()
    way = int(np.mean(changes > 0) > _SURE) - int(np.mean(changes < 0) > _SURE)
    began, end = int(np.median(first)), int(np.median(last))
    over = np.mean(last < len(values)) > _SURE and _relapse_odds(counts, began, end).max() < _HINT
    blamed = paired and _reference_moved(x[:end], y[:end], began, of_reference)
    if blamed:
        reference = _steady_mean(y, began, end) - change
    else:
        reference = _steady_mean(x, began, end) if paired else float(np.median(before))
    earliest, lasted = int(np.quantile(first, 0.02)), int(np.quantile(last, 0.2))
    figures = unit * reference, unit * change, unit * low, unit * high
    return Size(*figures, way, began, earliest, end - began, lasted, end if over else None, blamed)


def relapse_in(scores: Array, began: int, end: int, *, paired: bool = True) -> int | None:
    """Return the pair at which a change that lasted from `began` to `end` clearly came back, if it
    did. That is `end` itself if the change never clearly stopped."""
    x, y = scores.T / (float(np.abs(scores).max()) or 1.0)
    odds = _relapse_odds(_running_sums(_cells(y - x if paired else y, paired)), began, end)
    if odds.max() < _CLEAR:
        return None
    return end + int(odds.argmax()) * bool(odds.max() - odds[0] > _HINT)


def size_of_all(scores: Array) -> Size:
    """Return the plain means and Student's interval, for pairs that no test has picked."""
    unit, count = float(np.abs(scores).max()) or 1.0, len(scores)
    x, y = scores.T / unit
    change, error = float(np.mean(y - x)), float(np.std(y - x, ddof=1)) / count**0.5
    margin = float(stdtrit(count - 1, (1 + LEVEL) / 2)) * error
    way = int(np.sign(change)) if abs(change) > 1.5 * error else 0
    low, high = unit * (change - margin), unit * (change + margin)
    return Size(unit * float(x.mean()), unit * change, low, high, way, 0, 0, count, count, None)


def _running_sums(rows: Array) -> Array:
    return np.concatenate([np.zeros_like(rows[:1], float), np.cumsum(rows, axis=0)])


def _cells(values: Array, paired: bool) -> Array:
    """Return each pair's cell, one-hot. A difference is 0, or is small or large with a sign."""
    if paired:
        sizes = np.abs(values)
        large = sizes > (np.quantile(sizes[sizes > 0], 0.6) if sizes.any() else 0)
        cells = np.where(sizes > 0, 1 + 2 * large + (values > 0), 0)
        return np.eye(5 if large.any() else 3)[cells]
    quantiles = np.quantile(values, [0.1, 0.5, 0.9], method="lower")
    sides = np.searchsorted(quantiles, values, "left") + np.searchsorted(quantiles, values, "right")
    # A quantile gets a cell to itself only if many scores lie on it.
    lone = np.isin(values, quantiles) & (np.bincount(sides)[sides] < max(0.1 * len(values), 2))
    if len(np.unique(values)) > len(quantiles):
        sides = np.where(lone, np.searchsorted(quantiles, values, "right") * 2, sides)
    kinds, cells = np.unique(sides, return_inverse=True)
    return np.eye(len(kinds))[cells]


def _posterior(counts: Array, alert: int, paired: bool) -> tuple[Array, Array, Array]:
    """Return the starts, the ends, and the chance of each with each weight. A large change is
    sharply placed, so a second pass looks closer at the likeliest places of the first."""
    count, past = len(counts) - 1, 0 if paired else min(_PAST, alert // 2)
    starts, later = alert - _spaced(alert - past)[::-1], _spaced(count - alert)
    ends = np.union1d(count - later, alert + later)
    chances = _chances(counts, alert, paired, starts, ends, slice(None), slice(None))
    starts, by_start = _refine(starts, chances.sum(axis=(1, 2)))
    ends, by_end = _refine(ends, chances.sum(axis=(0, 2)))
    chances = _chances(counts, alert, paired, starts, ends, by_start, by_end)
    return starts[by_start], ends[by_end], chances


def _spaced(most: int) -> Array:
    """Return some lengths from 1 to `most`, or 0 alone."""
    if not most:
        return np.zeros(1, int)
    spacings = np.geomspace(1, most, _PLACES), np.linspace(1, most, _PLACES)
    return np.unique(np.round(spacings).astype(int))


def _refine(places: Array, chances: Array) -> tuple[Array, Array]:
    """Return the places with more around the likeliest, and a mask of those that are plausible."""
    best = int(chances.argmax())
    around = places[max(best - 2, 0)], places[min(best + 2, len(places) - 1)]
    closer = np.union1d(places, np.linspace(*around, 2 * _PLACES).round().astype(int))
    return closer, np.interp(closer, places, chances) > 1e-5


def _chances(
    counts: Array, alert: int, paired: bool, starts: Array, ends: Array, *wanted: Array | slice
) -> Array:
    """Return the posterior over the `wanted` starts and ends, each of which reaches to the next.
    Endpoints may have differed all along, and a rollback is likeliest soon after the alert."""
    by_start = np.diff(starts, append=alert) / (alert - starts[0])
    by_start[0] += paired * _FROM_THE_START / (1 - _FROM_THE_START)
    by_end = -np.diff((1 + (ends - alert) / _PATIENCE) ** -0.2, append=0)
    starts, by_start = starts[wanted[0], None], by_start[wanted[0], None]
    odds = _fit(counts, starts, ends[wanted[1]], paired)
    odds += np.log(by_start * by_end[wanted[1]])[..., None]
    # No test would have fired on a change that is far too small for its stretch.
    odds -= np.log1p((_WEIGHTS / (alert - starts)[..., None]) ** 2)
    return np.exp(odds - logsumexp(odds))


def _dirichlet(counts: Array, prior: Array) -> Array:
    """Return the log chance of a sequence with these counts, over the last axis."""
    prior = prior + np.zeros(counts.shape[-1])
    total = prior.sum(axis=-1)
    by_cell = (gammaln(counts + prior) - gammaln(prior)).sum(axis=-1)
    return by_cell + gammaln(total) - gammaln(total + counts.sum(axis=-1))


def _fit(counts: Array, starts: Array, ends: Array, paired: bool) -> Array:
    """Return the log likelihood of all pairs, by start, end and weight."""
    inside = counts[ends] - counts[starts]
    outside, half = counts[-1] - inside, np.array(0.5)
    if paired:
        signs = outside[..., 1:].reshape(*outside.shape[:2], -1, 2)
        sizes = np.concatenate([outside[..., :1], signs.sum(axis=-1)], axis=-1)
        fit = _dirichlet(sizes, half) + _dirichlet(signs, np.array(_EVEN)).sum(axis=-1)
        by_size = _shares(sizes + half)
        signed = (by_size[..., 1:, None] * _shares(signs + _EVEN)).reshape(*outside.shape[:2], -1)
        usual = np.concatenate([by_size[..., :1], signed], axis=-1)
    else:
        fit, usual = _dirichlet(outside, half), _shares(outside + half)
    return fit[..., None] + _dirichlet(inside[:, :, None], _WEIGHTS[:, None] * usual[:, :, None])


def _shares(counts: Array) -> Array:
    return counts / counts.sum(axis=-1, keepdims=True)


def _changes(
    values: Array, first: Array, last: Array, weight: Array, paired: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return, for each drawn stretch, the mean outside it and a draw of the change."""
    center = 0.0 if paired else float(np.median(values))
    sums = _running_sums((values - center)[:, None] ** np.arange(3))
    inside = sums[last] - sums[first]
    outside = sums[-1] - inside + [2 * _EVEN * paired, 0, 0]

    def moments(totals: Array) -> tuple[Array, Array, Array]:
        count = np.maximum(totals[:, 0], 1)
        mean = totals[:, 1] / count
        return count, mean, np.maximum(totals[:, 2] / count - mean**2, 0)

    def noise(spread: Array, count: Array) -> Array:
        return np.sqrt(spread / count) * rng.standard_t(np.maximum(count - 1, 2))

    (n, mean, spread), (m, usual, usual_spread) = moments(inside), moments(outside)
    usual = usual + noise(usual_spread, m)
    share = rng.beta(n, weight)
    changed, unchanged = mean + noise(spread, n), usual + noise(usual_spread, weight + 1)
    new = share * changed + (1 - share) * unchanged
    return usual + center, new - (0 if paired else usual)


def _steady_mean(scores: Array, began: int, end: int) -> float:
    """Return the mean of the side that has not moved. The few pairs of the stretch were picked for
    their luck on this side too, so all pairs count, unless the stretch clearly stands apart."""
    inside = float(scores[began:end].mean())
    steady = abs(inside - scores.mean()) <= 3 * scores.std() / np.sqrt(end - began)
    return float(scores.mean()) if steady else inside


def _reference_moved(x: Array, y: Array, began: int, known: bool | None) -> bool:
    """Return whether it was the reference that moved at `began`.

    The sum of both sides moves with the gap if the candidate moved, and against it if the reference
    did. The pairs since are set against those before, so the answer does not fade as they add up.
    """
    if not began:
        return bool(known)
    dx, dy = (float(side[began:].mean() - side[:began].mean()) for side in (x, y))
    spread = max(part.var() for part in np.split(x + y, [began]))
    variance = spread * (1 / began + 1 / (len(x) - began))
    # Divided by the variance, this is the log odds that it was the reference.
    support = 2 * (dx**2 - dy**2)
    if known:
        return bool(support >= -_CLEAR * variance)
    needed = _LIKELY if known is None else _CLEAR
    return bool(support > needed * variance and abs(dx) > 2 * abs(dy))


def _relapse_odds(counts: Array, began: int, end: int) -> Array:
    """Return, for each pair from `end` on, the log odds that the pairs from it to the newest are
    like the stretch, and not like the pairs outside it."""
    inside = counts[end] - counts[began]
    log_ratios = np.log(_shares(inside + 0.5) / _shares(counts[-1] - inside + 0.5))
    return (counts[-1] - counts[end:]) @ log_ratios
