"""Upper bounds on the lowest rate that each set has had.

For a level m, wealth is multiplied by `1 + c * (m - z)`, where z is 1 for a score in the set or a
lost reply. Let m(t) be the lowest rate up to reply t. Bets at m(t) cannot expect to win, and their
wealth is at least that of any fixed level below m(t), since the factor rises with m. So the chance
that a level below the lowest rate ever reaches `1 / delta` is at most delta, however the rate
varies.

With fixed stakes, wealth follows from counts alone, so it is worked out only now and then.
"""

import numpy as np

from monitor.betting.history.family import BURN_IN, Family
from monitor.betting.state import Array, State, nest, part
from monitor.domain.evidence import Tolerance

LEVELS = np.sin(np.arange(1, 257) / 256 * np.pi / 2) ** 2
"""Dense near 0 and near 1, which is the last."""
_STAKES = np.array([0.97, 0.8, 0.55, 0.33, 0.18, 0.09, 0.04, 0.015])[:, None]
_MISS, _HIT = np.log1p(_STAKES * LEVELS), np.log1p(_STAKES * (LEVELS - 1))
# The reserve: capital that is staked from these replies on, so that a bad start does not last.
_RELEASES = np.r_[0, 256 << np.arange(32)]
CAPITAL = np.r_[0.6, 0.4 / np.arange(1, 33) / np.arange(2, 34)]
# Peaks are rounded down to this step of log wealth, and capped, which keeps a history small.
_STEP, _CAP = 0.25, 48.0


def log_wealth(replies: Array, hits: Array) -> Array:
    """(..., levels), from the counts since each release that has come: (releases, ...)."""
    spread = (..., None, None)
    logs = (replies - hits)[spread] * _MISS + hits[spread] * _HIT
    top = logs.max(axis=(0, -2))
    staked = np.tensordot(CAPITAL[: len(logs)], np.exp(logs - top[..., None, :]).mean(axis=-2), 1)
    return top + np.log(staked)


class History:
    """What one behavior has learned of its endpoint. Row 0 is the whole, and the rest its groups.

    It depends on no tolerance and no alpha, and so can outlast an epoch.
    """

    def __init__(self, tolerance: Tolerance) -> None:
        self.family: Family | None = None
        self.replies = np.zeros(1 + tolerance.groups, np.int64)
        self._burn_in = np.empty(0)
        if tolerance.bins or tolerance.yes_no or tolerance.means:
            self._freeze(Family.of_bins(np.array(tolerance.bins or (0.5,))))

    def _freeze(self, family: Family) -> None:
        self.family, self._burn_in = family, np.empty(0)
        shape = (len(self.replies), len(family.ways))
        self._lost = np.zeros(shape[0])
        self._hits = np.zeros(shape)
        self._before = np.zeros((1, *shape))  # the hits before each release
        self._peaks = np.zeros((*shape, len(LEVELS)), np.uint8)

    def burn_in(self, scores: Array) -> int:
        """Returns how many of the scores it took. The sets depend on those, so no bet sees them."""
        if self.family:
            return 0
        known = np.flatnonzero(np.isfinite(scores))[: BURN_IN - len(self._burn_in)]
        self._burn_in = np.r_[self._burn_in, scores[known]]
        if len(self._burn_in) < BURN_IN:
            return len(scores)
        self._freeze(Family.of_burn_in(self._burn_in))
        return int(known[-1]) + 1

    def room(self, rows: Array) -> Array:
        """The replies that each can take before its bounds are next worked out."""
        replies = self.replies[rows]
        step = np.where(replies < 128, 8, np.where(replies < 2048, 32, 128))
        return step - replies % step

    def add(self, rows: Array, inside: Array, present: Array) -> None:
        """`inside` is (turns, rows, sets), with no more turns for a row than it has `room`."""
        due = rows[present.sum(axis=0) == self.room(rows)]
        self.replies[rows] += present.sum(axis=0)
        self._lost[rows] += (np.isnan(inside[..., 0]) & present).sum(axis=0)
        self._hits[rows] += (np.fmin(inside, 1.0) * present[..., None]).sum(axis=0)
        for row in due:
            self._tighten(row)

    def _tighten(self, row: int) -> None:
        releases = _RELEASES[self.replies[row] >= _RELEASES]
        if len(releases) > len(self._before):
            self._before = np.concatenate([self._before, np.zeros_like(self._before[:1])])
        if releases[-1] == self.replies[row]:
            self._before[len(releases) - 1, row] = self._hits[row]
        hits = self._hits[row] - self._before[: len(releases), row]
        now = log_wealth((self.replies[row] - releases)[:, None], hits)
        self._peaks[row] = np.maximum(self._peaks[row], now.clip(0.0, _CAP) // _STEP)

    def bounds(self, rows: Array, sets: Array, log_thresholds: Array) -> Array:
        """(rows, sets, thresholds): the smallest level whose wealth has ever reached each."""
        peaks = self._peaks[rows][:, sets, None, :-1]
        return LEVELS[(peaks < np.ceil(log_thresholds / _STEP)[:, None]).sum(axis=-1)]

    def rates(self, rows: Array) -> Array:
        """(rows, sets), among the replies that came."""
        lost = self._lost[rows, None]
        return (self._hits[rows] - lost) / np.maximum(self.replies[rows, None] - lost, 1)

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
        }

    def restore(self, state: State) -> None:
        if "burn_in" in state:
            self._burn_in = state["burn_in"]
            return
        self.family = Family(**part("family", state))
        self.replies, self._lost = state["replies"], state["lost"]
        self._hits, self._before = state["hits"], state["before"]
        self._peaks = np.cumsum(state["peak_steps"], axis=-1, dtype=np.uint8)
