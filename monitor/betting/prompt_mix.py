"""This module describes how often each of a behavior's tests draws each prompt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.betting.state import Array
from monitor.domain.messages import Prompt

MAX_PROMPTS = 4096
"""A memory holds at most this many prompts."""


def request_id(prompt: Prompt) -> int:
    """Return the part of a request's hash that a memory goes by. It fits in a float."""
    return int(prompt.request_key[:12], 16)


class PromptMix(NamedTuple):
    """A `PromptMix` has the sorted `ids` of a behavior's requests. `shares` has a row for each
    test, the overall test first, with each request's share of that test's draws. Requests beyond
    `MAX_PROMPTS` are not listed, and a row then sums to less than 1."""

    ids: Array
    shares: Array

    @classmethod
    def of(cls, tests: Sequence[Sequence[Prompt]]) -> "PromptMix":
        drawn = [np.array(list(map(request_id, prompts)), np.int64) for prompts in tests]
        mix = cls(np.unique(drawn[0])[:MAX_PROMPTS], np.empty(0))
        counts = [np.bincount(mix.places(ids), minlength=len(mix.ids) + 1) for ids in drawn]
        return mix._replace(shares=np.array([row[:-1] / max(row.sum(), 1) for row in counts]))

    def places(self, ids: Array) -> Array:
        """Return the index of each request. One that is not listed gets the index past the last."""
        places = np.searchsorted(self.ids, ids)
        return np.where(np.append(self.ids, -1)[places] == ids, places, len(self.ids))
