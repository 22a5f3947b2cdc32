"""This module gives an exact lower bound on the mean of paired yes/no differences: -1, 0 or 1.

A *table* is the number of items that fell and the number that rose. Tango's score bound ranks the
tables, but it rests on a normal approximation. Buehler's construction makes it exact: the bound is
the least mean under which a table that ranks as high as the one seen has a chance above `risk`.
That bound exceeds the true mean only if the table seen is among the highest ones that together have
a chance of at most `risk`, whatever the ranking.

The chance also depends on the true share of items that fall, so the largest over all shares counts.
As Berger and Boos proposed, only the shares within an exact confidence interval are searched, and
that interval's chance of missing is taken out of `risk`. The search is on a grid, and
`benchmarks/compare.py` checks the outcome against every possible table.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, gammaln, ndtri

from monitor.betting.paired import EDGE, Gaps, least_unrejected
from monitor.betting.state import Array

_SET_ASIDE = 0.01
"""This part of the risk pays for the interval of the share of items that fall."""
_NEGLECTED = 1e-4
"""Counts so far out that they have this part of the risk are not summed, but paid for in full."""
_SEARCHED = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
"""These places in an interval are closest at its ends, where a rare outcome makes chances vary."""
_PLANNING_ITEMS = 0.15
"""The exact bound lies about this many items below Tango's."""


def exact(gaps: Gaps, risk: float) -> float:
    """Return a lower bound that is above the true mean with a chance of at most `risk`.

    >>> gaps = Gaps.of(np.repeat([-1, 0, 1], [14, 148, 2]))
    >>> round(exact(gaps, 0.025), 3), round(-exact(-gaps, 0.025), 3)
    (-0.127, -0.028)
    """
    fell, rose = _table(gaps)
    return _exact(round(fell), round(rose), round(gaps.size), risk)


@lru_cache(4096)  # Small tasks often have the same table.
def _exact(fell: int, rose: int, items: int, risk: float) -> float:
    if fell == items:
        return -1.0
    approximate = _tango(fell, rose, items, risk)
    tables = _HigherTables(items, fell, approximate, risk)
    target = ndtri(risk * (1 - _SET_ASIDE - _NEGLECTED))

    def excess(mean: float) -> float:
        # On this scale the chance is nearly a straight line, so few steps find the root.
        return float(ndtri(min(max(tables.chance(mean), 1e-300), 1 - EDGE)) - target)

    step = 1 / items + ((rose - fell) / items - approximate) / 16
    low, high = approximate - step, approximate + step
    while excess(max(low, -1.0)) > 0:
        if low <= -1:
            return -1.0
        low -= (step := 2 * step)
    while high < 1 and excess(high) < 0:
        high += (step := 2 * step)
    precision = 1e-6 / items
    root = brentq(excess, max(low, -1.0), min(high, 1.0), xtol=precision)
    return max(float(root) - precision, -1.0)


def planned(gaps: Gaps, risk: float) -> float:
    """Return about what `exact` does, at once for any number of items. No verdict rests on it."""
    return tango(gaps, risk) - _PLANNING_ITEMS / gaps.size


def tango(gaps: Gaps, risk: float) -> float:
    """Return the score bound of Tango, Statistics in Medicine 17 (1998), 891."""
    return _tango(*_table(gaps), gaps.size, risk)


def _tango(fell: float, rose: float, items: float, risk: float) -> float:
    def evidence(mean: float) -> float:
        return float(_evidence(fell / items, rose / items, items, mean, risk))

    # At the sample's own mean the variance may be 0, which would pass for a root.
    return least_unrejected(evidence, (rose - fell) / items - EDGE)


def _table(gaps: Gaps) -> tuple[float, float]:
    return float(gaps.counts[gaps.values < 0].sum()), float(gaps.counts[gaps.values > 0].sum())


def _evidence(
    fell: Array | float, rose: Array | float, items: float, mean: float, risk: float
) -> Array:
    """Return a number that is above 0 where Tango's bound for these shares is above `mean`."""
    # Under this mean, the likeliest share of items that fall is a root of a quadratic.
    linear = mean * (2 + fell - rose) - fell - rose
    falls = (np.sqrt(np.maximum(linear**2 + 8 * fell * mean * (1 - mean), 0.0)) - linear) / 4
    variance = np.maximum(2 * falls + mean * (1 - mean), 0.0)
    return rose - fell - mean + ndtri(risk) * np.sqrt(variance / items)


def _share_interval(count: int, items: int, risk: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval, which misses with a chance of at most `risk`."""
    low = betaincinv(count, items - count + 1, risk / 2) if count else 0.0
    high = 1 - betaincinv(items - count, count + 1, risk / 2) if count < items else 1.0
    return float(low), float(high)


class _HigherTables:
    """`_HigherTables` stands for the tables whose Tango bound is at least `rank`.

    Such a table stays among them if another item rises or one less falls. So their chance grows
    with the mean, and they are known by the least number of rises for each number of falls.
    """

    def __init__(self, items: int, fell: int, rank: float, risk: float) -> None:
        self._items, self._shares = items, _share_interval(fell, items, risk * _SET_ASIDE)
        # By Bernstein's inequality, the number of falls is seldom further than this from its mean.
        surprise = math.log(2 / (risk * _NEGLECTED))
        low, high = (items * share for share in self._shares)
        reach = surprise * 2 / 3 + math.sqrt(2 * surprise * min(high, items - low, items / 4))
        falls = np.arange(max(int(low - reach), 0), min(int(high + reach) + 1, items) + 1)
        rises = _least_rises(falls, items, rank - 1e-11, risk)  # A tie ranks as high.
        possible = rises <= items - falls
        falls, rises = falls[possible], rises[possible]
        self._falls = _Terms(falls, items - falls)
        self._corner = rises[-1], items - falls[-1] - rises[-1] + 1
        # One more fall makes enough rises less likely in two ways: there is one item less that can
        # rise, and more rises are needed. Each loses single binomial terms along the tables' edge.
        self._fewer_at = np.flatnonzero(rises[:-1])
        self._more_at = np.repeat(np.arange(len(falls) - 1), np.diff(rises))
        left, short = items - falls - 1, rises[self._fewer_at] - 1
        needed = np.arange(rises[0], rises[-1])
        self._fewer = _Terms(short, left[self._fewer_at] - short)
        self._more = _Terms(needed, left[self._more_at] - needed)

    def chance(self, mean: float) -> float:
        """Return the tables' largest chance under this mean or a lower one.

        The sum over the numbers of falls is taken by parts, which needs one binomial tail in all.
        """
        least, most = max(-mean, 0.0), (1 - mean) / 2
        if self._shares[1] < least:
            return 0.0
        low, high = np.clip(self._shares, least, most)
        falling = np.clip(low + (high - low) * _SEARCHED, 1e-300, 1 - EDGE)
        rising = np.clip((falling + mean) / (1 - falling), 1e-300, 1 - 1e-16)
        at_most = self._falls.chances(falling).cumsum(axis=0)
        total = at_most[-1] * betainc(*self._corner, rising)
        total += rising * (at_most[self._fewer_at] * self._fewer.chances(rising)).sum(axis=0)
        total += (at_most[self._more_at] * self._more.chances(rising)).sum(axis=0)
        return float(total.max())


class _Terms:
    """`_Terms` computes binomial probabilities, one for each count of hits and misses."""

    def __init__(self, hits: Array, misses: Array) -> None:
        ways = gammaln(hits + misses + 1) - gammaln(hits + 1) - gammaln(misses + 1)
        self._weights = np.c_[ways, hits, misses]

    def chances(self, rates: Array) -> Array:
        """Return a row for each term, with a column for each rate of hits."""
        logs = self._weights @ np.array([np.ones_like(rates), np.log(rates), np.log1p(-rates)])
        return np.exp(np.maximum(logs, -200.0))  # Smaller numbers would slow the processor.


def _least_rises(falls: Array, items: int, rank: float, risk: float) -> Array:
    """Return, for each number of falls, the fewest rises that put Tango's bound at `rank`."""
    too_few, enough = np.full_like(falls, -1), items - falls + 1
    while (undecided := enough - too_few > 1).any():
        middle = (too_few + enough) // 2
        above = _evidence(falls / items, middle / items, items, rank, risk) >= 0
        enough = np.where(undecided & above, middle, enough)
        too_few = np.where(undecided & ~above, middle, too_few)
    return enough
