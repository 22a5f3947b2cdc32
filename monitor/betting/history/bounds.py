"""This module keeps an upper bound on the lowest rate that each set of scores has had.

For a level m, wealth is multiplied by `1 + c * (m - z)`, where z is 1 for a score in the set or a
lost reply. Let m(t) be the lowest rate up to reply t. Bets at m(t) cannot expect to win, and their
wealth is at least that of any fixed level below m(t), since the factor rises with m. So a level
below the lowest rate ever reaches `1 / delta` with a chance of at most delta, however the rate
varies. The stakes c are fixed, so wealth follows from counts, and is computed only now and then.

A history outlasts an edit of its prompts. If a share d of them has changed, no rate can have moved
by more than d, so the old bound plus d still holds. Bets on the new prompts begin afresh, with some
of the capital that the first bets had not staked yet, and the tighter of the two bounds counts. All
of those bets together are one wealth, so the chance of a wrong bound is still at most delta.

With a forecast f for each prompt, whose mean is F, half of the capital goes to bets that multiply
wealth by `(1 - c * (z - f)) * exp(c * (m - F))`. They too rise with m, fall with z, and cannot
expect to win at m(t).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.betting.history.family import BURN_IN, Family
from monitor.betting.history.forecasts import Forecast
from monitor.betting.state import Array, State, nest, part
from monitor.domain.evidence import Tolerance

LEVELS = np.sin(np.arange(1, 257) / 256 * np.pi / 2) ** 2
"""The levels are dense near 0 and near 1, which is the last."""
_STAKES = np.array([0.97, 0.8, 0.55, 0.33, 0.18, 0.09, 0.04, 0.015])[:, None]
_MISS, _HIT = np.log1p(_STAKES * LEVELS), np.log1p(_STAKES * (LEVELS - 1))
_FORECAST_STAKES = np.array([0.8, 0.45, 0.22, 0.08])
# More capital is released after these numbers of replies, so that a bad start does not last.
_RELEASES = np.r_[0, 256 << np.arange(32)]
CAPITAL = np.r_[0.6, 0.4 / np.arange(1, 33) / np.arange(2, 34)]
# Peaks are rounded down to this step of log wealth, and capped, which keeps a history small.
_STEP, _CAP = 0.25, 48.0
# At an edit, two bounds are compared at this log wealth, to keep the tighter.
_USUAL_MARK = np.array([8.0])


def log_wealth(replies: Array, hits: Array, gains: Array | None = None) -> Array:
    """Return the log wealth at each level, from the counts since each release: (releases, ...).
    `gains` has the log winnings at level 0 of each bet with forecasts, or NaN if it had no part."""
    spread = (..., None, None)
    logs = _log_mean((replies - hits)[spread] * _MISS + hits[spread] * _HIT)
    if gains is not None:
        by_level = gains[..., None] + replies[spread] * _FORECAST_STAKES[:, None] * LEVELS
        both = np.logaddexp(logs, _log_mean(np.nan_to_num(by_level))) - np.log(2)
        logs = np.where(np.isnan(gains[..., :1]), logs, both)
    top = logs.max(axis=0)
    return top + np.log(np.tensordot(CAPITAL[: len(logs)], np.exp(logs - top), 1))


def _log_mean(by_stake: Array) -> Array:
    top = by_stake.max(axis=-2)
    return top + np.log(np.exp(by_stake - top[..., None, :]).mean(axis=-2))


class BeforeEdit(NamedTuple):
    """`BeforeEdit` is what a history knows of its earlier prompts. Each test has a row.

    Attributes:
        peaks: The peak wealths behind each set's tightest old bound, which holds with `widening`.
        edits: The number of edits that have touched the test's prompts.
        spare: The capital that was not staked yet at the first of them.
        replies: With `hits`, the counts of the earlier replies that were not lost.
    """

    peaks: Array
    widening: Array
    edits: Array
    spare: Array
    replies: Array
    hits: Array


def _least_level(peaks: Array, log_thresholds: Array) -> Array:
    """Return (..., thresholds): the smallest level whose wealth has ever reached each."""
    return LEVELS[(peaks[..., None, :-1] < np.ceil(log_thresholds / _STEP)[:, None]).sum(axis=-1)]


class History:
    """A `History` is what a behavior has learned of its endpoint, with a row for each test. It
    depends on no tolerance or alpha, so it can outlast an epoch. If its prompts are learned, it is
    about the cohorts up to `cohort`."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.family: Family | None = None
        self.replies = np.zeros(1 + tolerance.groups, np.int64)
        self._burn_in = np.empty(0)
        self._earlier: BeforeEdit | None = None
        self.cohort = 0
        # These are the winnings of the bets with forecasts: so far, and then before each release.
        self._gains: Array | None = None
        if tolerance.bins or tolerance.yes_no or tolerance.means:
            self._freeze(Family.of_bins(tolerance.bins))

    def _freeze(self, family: Family) -> None:
        self.family, self._burn_in = family, np.empty(0)
        shape = (len(self.replies), len(family.ways))
        self._lost = np.zeros(shape[0])
        self._hits = np.zeros(shape)
        self._before = np.zeros((1, *shape))  # These are the hits before each release.
        self._peaks = np.zeros((*shape, len(LEVELS)), np.uint8)

    def burn_in(self, scores: Array) -> int:
        """Take scores to choose the sets, and return how many. No bet may see those scores."""
        if self.family:
            return 0
        known = np.flatnonzero(np.isfinite(scores))[: BURN_IN - len(self._burn_in)]
        self._burn_in = np.r_[self._burn_in, scores[known]]
        if len(self._burn_in) < BURN_IN:
            return len(scores)
        self._freeze(Family.of_burn_in(self._burn_in))
        return int(known[-1]) + 1

    def room(self, rows: Array) -> Array:
        """Return how many replies each row can take before its bounds are next computed."""
        replies = self.replies[rows]
        step = np.where(replies < 128, 8, np.where(replies < 2048, 32, 128))
        return step - replies % step

    def add(
        self, rows: Array, inside: Array, present: Array, forecast: Forecast | None = None
    ) -> None:
        """Count replies. `inside` is (turns, rows, sets), and no row may exceed its `room`."""
        due = rows[present.sum(axis=0) == self.room(rows)]
        if forecast:
            self._add_gains(rows, np.fmin(inside, 1.0), present, forecast)
        self.replies[rows] += present.sum(axis=0)
        self._lost[rows] += (np.isnan(inside[..., 0]) & present).sum(axis=0)
        self._hits[rows] += (np.fmin(inside, 1.0) * present[..., None]).sum(axis=0)
        for row in due:
            self._tighten(row)

    def _add_gains(self, rows: Array, inside: Array, present: Array, forecast: Forecast) -> None:
        if self._gains is None:  # Capital that is staked already stays where it is.
            self._gains = np.zeros(
                (1 + len(self._before), *self._hits.shape, len(_FORECAST_STAKES))
            )
            self._gains[1:, self.replies > 0] = np.nan
        gains = np.log1p(-forecast.residuals(inside)[..., None] * _FORECAST_STAKES)
        gains -= forecast.of_test[..., None] * _FORECAST_STAKES
        self._gains[0, rows] += (gains * present[..., None, None]).sum(axis=0)

    def extend(self, row: int, scores: Array) -> None:
        """Count any number of one test's scores, without a bet on them."""
        assert self.family
        inside, rows = self.family.holds(scores, means=False)[:, None], np.array([row])
        while len(inside):
            block, inside = np.split(inside, self.room(rows))
            self.add(rows, block, np.ones(block.shape[:2], bool))

    def _tighten(self, row: int) -> None:
        releases = _RELEASES[self.replies[row] >= _RELEASES]
        count, gains = len(releases), self._gains
        if count > len(self._before):
            self._before = np.concatenate([self._before, np.zeros_like(self._before[:1])])
            if gains is not None:
                self._gains = gains = np.concatenate([gains, np.zeros_like(gains[:1])])
        if releases[-1] == self.replies[row]:
            self._before[count - 1, row] = self._hits[row]
            if gains is not None:
                gains[count, row] = gains[0, row]
        hits = self._hits[row] - self._before[:count, row]
        since = None if gains is None else gains[0, row] - gains[1 : 1 + count, row]
        now = log_wealth((self.replies[row] - releases)[:, None], hits, since)
        if self._earlier and (edits := self._earlier.edits[row]):
            now += np.log(self._earlier.spare[row] / (edits * (edits + 1)))
        self._peaks[row] = np.maximum(self._peaks[row], now.clip(0.0, _CAP) // _STEP)

    def bounds(
        self, rows: Array, sets: Array, log_thresholds: Array, *, widened: bool = True
    ) -> Array:
        """Return the bounds, (rows, sets, thresholds), with or without the widening for edits."""
        bounds = _least_level(self._peaks[rows][:, sets], log_thresholds)
        if not self._earlier:
            return bounds
        old = _least_level(self._earlier.peaks[rows][:, sets], log_thresholds)
        wide = old + self._earlier.widening[rows][:, sets, None]
        return np.where(wide < bounds, wide if widened else old, bounds)

    def rates(self, rows: Array) -> Array:
        """Return the rates, (rows, sets), among the replies that were not lost."""
        replies, hits = self._counts()
        return hits[rows] / np.maximum(replies[rows, None], 1)

    def _counts(self) -> tuple[Array, Array]:
        replies, hits = self.replies - self._lost, self._hits - self._lost[:, None]
        earlier = self._earlier
        return (replies + earlier.replies, hits + earlier.hits) if earlier else (replies, hits)

    def edit(self, sources: Sequence[int | None], changed: Sequence[float]) -> None:
        """Carry the history over an edit. Each test takes its row in `sources`, and has that share
        of its prompts `changed`. A test with no source, or with no old prompt, begins empty."""
        if not self.family:
            self.replies = np.zeros(len(sources), np.int64)
            return
        rows, shares = np.array([row or 0 for row in sources]), np.array(changed)
        empty = np.array([row is None for row in sources]) | (shares >= 1)
        touched, (replies, hits) = (shares > 0) | empty, self._counts()
        before = self._earlier or BeforeEdit(
            *map(np.zeros_like, (self._peaks, self._hits, self.replies, replies, replies, hits))
        )
        old = _least_level(before.peaks, _USUAL_MARK)[..., 0]
        new = _least_level(self._peaks, _USUAL_MARK)[..., 0]
        newer = new <= old + before.widening
        staked = np.cumsum(CAPITAL)[(self.replies[:, None] >= _RELEASES).sum(axis=1) - 1]
        after = BeforeEdit(
            np.where(newer[..., None], self._peaks, before.peaks),
            np.where(newer, 0.0, before.widening),
            before.edits + 1,
            np.where(before.edits, before.spare, 1 - staked),
            replies,
            hits,
        )
        self._earlier = BeforeEdit(*(array[rows] for array in before))
        for current, edited in zip(self._earlier, after, strict=True):
            current[touched], current[empty] = edited[rows][touched], 0
        self._earlier.widening[:] += shares[:, None]
        self.replies, self._lost = self.replies[rows], self._lost[rows]
        self._hits, self._peaks = self._hits[rows], self._peaks[rows]
        self._before = self._before[:, rows]
        for counts in (self.replies, self._lost, self._hits, self._peaks):
            counts[touched] = 0
        self._before[:, touched] = 0
        if self._gains is not None:
            self._gains = self._gains[:, rows]
            self._gains[:, touched] = 0

    def state(self) -> State:
        if not self.family:
            return {"burn_in": self._burn_in}
        return {
            **nest("family", self.family._asdict()),
            "replies": self.replies,
            "lost": self._lost,
            "hits": self._hits,
            "before": self._before,
            "peak_steps": np.diff(self._peaks, prepend=np.uint8(0)),
            **nest("earlier", self._earlier._asdict() if self._earlier else {}),
            **({} if self._gains is None else {"gains": self._gains}),
            **({"cohort": np.array(self.cohort)} if self.cohort else {}),
        }

    def restore(self, state: State) -> None:
        if "burn_in" in state:
            self._burn_in = state["burn_in"]
            return
        self.family = Family(**part("family", state))
        self.replies, self._lost = state["replies"], state["lost"]
        self._hits, self._before = state["hits"], state["before"]
        self._peaks = np.cumsum(state["peak_steps"], axis=-1, dtype=np.uint8)
        self._earlier = BeforeEdit(**earlier) if (earlier := part("earlier", state)) else None
        self._gains, self.cohort = state.get("gains"), int(state.get("cohort", 0))
