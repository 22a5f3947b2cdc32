"""This module gives the overall test against a history the methods that a `StreamTest` has."""

import numpy as np

from monitor.betting.history.bets import OVERALL_PACE, SPARSE_PACE, HistoryBets
from monitor.betting.history.bounds import History
from monitor.betting.history.forecasts import Forecasts
from monitor.betting.state import Array
from monitor.betting.stream import StreamSettings, Trace
from monitor.domain.evidence import Evidence
from monitor.domain.groups import Standing


class HistoryTest:
    def __init__(
        self, settings: StreamSettings, history: History, forecasts: Forecasts | None = None
    ) -> None:
        pace = (
            SPARSE_PACE
            if settings.tolerance.means and not settings.tolerance.range
            else OVERALL_PACE
        )
        self.bets = HistoryBets(settings, history, np.zeros(1, int), pace, forecasts)
        self._history = history
        self.state, self.restore = self.bets.state, self.bets.restore

    @property
    def standing(self) -> Standing:
        return self.bets.standings()[0]

    @property
    def evidence(self) -> Evidence:
        pairs, log_wealth, detected_at, onset, cleared, *_ = self.standing
        distance = self.bets.settings.tolerance.epsilon if detected_at else 0.0
        threshold = self.bets.log_threshold
        return Evidence(pairs, log_wealth, threshold, detected_at, distance, onset, cleared)

    def update(self, x: Array, y: Array) -> Trace:
        """Bet on `y` alone. The trace has the scores, and the final log wealth for every pair."""
        pairs, burnt = np.stack([x, y], axis=1), self._history.burn_in(y)
        self.bets.pairs += burnt
        self.bets.update(np.zeros(len(y) - burnt, int), pairs[burnt:])
        return Trace(np.full(len(y), self.standing.log_wealth), pairs)
