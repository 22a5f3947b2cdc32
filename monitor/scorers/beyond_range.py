"""A test of the mean takes a score outside its range for the range's end. That alone would hide
rare scores that are far out, so every such behavior gets a second one, with this scorer."""

from typing import Any

import numpy as np

from monitor.domain.messages import Prompt
from monitor.scorers.base import Scorer, Scores, YesNo

EPSILON = 0.01


class BeyondRange(YesNo):
    """The score is 1 if another behavior's score lies beyond its range."""

    flags_faults = True
    reads_text = False

    behavior: str
    source: Scorer
    low: float | None
    high: float | None
    top: float

    def derive(self, scores: Scores) -> Scores:
        """Return the scores for those of the `source`, which is not asked a second time."""
        low, high = (np.nan if end is None else end for end in (self.low, self.high))
        return np.where(np.isfinite(scores), (scores < low) | (scores > high), scores)

    def applies_to(self, prompt: Prompt) -> bool:
        return self.source.applies_to(prompt)

    def identity(self) -> dict[str, Any]:
        return {"of": self.behavior, "ends": [self.low, self.high], **self.source.identity()}
