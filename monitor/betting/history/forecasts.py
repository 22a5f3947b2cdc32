"""This module forecasts each prompt's rate in every set of scores that a history watches.

Most of a score's variance is between prompts. A score less its prompt's forecast, plus the mean
forecast of the test's prompts, has the same expectation as the score and varies far less. That
holds for any forecast that was made before the draw, so a wrong one costs only time.
"""

from typing import NamedTuple

import numpy as np

from monitor.betting.prompt_mix import PromptMix
from monitor.betting.state import Array, State

_PRIOR_REPLIES, _MAX_REPLIES = 0.3, 50.0
"""A forecast begins at the mean of all prompts, and rests on its prompt's newest replies."""


class Forecast(NamedTuple):
    """A `Forecast` has, for each set, the rate of a drawn prompt and the mean over its test."""

    of_prompt: Array
    of_test: Array

    def residuals(self, inside: Array) -> Array:
        return inside - self.of_prompt


class Forecasts:
    """`Forecasts` keeps counts for the prompts of the `mix`. Its last row is for all others."""

    def __init__(self) -> None:
        self._mix = PromptMix(np.empty(0, np.int64), np.empty((1, 0)))
        self._counts = np.zeros((1, 1))  # The columns have the replies, and then each set's hits.

    def use(self, mix: PromptMix) -> None:
        counts = self._counts[self._mix.places(np.append(mix.ids, -1))]
        counts[:-1][~np.isin(mix.ids, self._mix.ids)] = 0.0
        self._mix, self._counts = mix, counts

    def of(self, ids: Array, tests: Array, sets: int) -> Forecast:
        """Return the forecast for each drawn request, in the test beside it."""
        if self._counts.shape[1] != 1 + sets:
            self._counts = np.zeros((len(self._counts), 1 + sets))
        replies, hits = self._counts[:, :1], self._counts[:, 1:]
        prior = hits.sum(axis=0) / max(replies.sum(), 1.0)
        rates = ((hits + _PRIOR_REPLIES * prior) / (replies + _PRIOR_REPLIES)).clip(0.0, 1.0)
        means = rates[-1] + self._mix.shares @ (rates[:-1] - rates[-1])
        return Forecast(rates[self._mix.places(ids)], means[tests])

    def learn(self, ids: Array, inside: Array) -> None:
        """Count replies that have been bet on. `inside` is NaN for a lost one."""
        if self._counts.shape[1] == 1 + inside.shape[1]:
            known = ~np.isnan(inside[:, 0])
            rows = np.c_[np.ones(len(inside)), inside][known]
            np.add.at(self._counts, self._mix.places(ids[known]), rows)
            self._counts *= _MAX_REPLIES / np.maximum(self._counts[:, :1], _MAX_REPLIES)

    def state(self) -> State:
        return {"ids": self._mix.ids, "counts": self._counts.astype(np.float32)}

    def restore(self, state: State) -> None:
        self._mix = self._mix._replace(ids=state["ids"])
        self._counts = state["counts"].astype(np.float64)
