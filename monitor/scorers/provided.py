"""This scorer passes on a score that came with a row of traffic, or from a function."""

import math

from pydantic import Field

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer


class Provided(Scorer):
    """The score is the one that came with the row or the episode. `score` gives its name."""

    usual_epsilon = 0.02
    reads_text = False

    named: str = Field("provided", alias="score", min_length=1)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return (reply.provided or {}).get(self.named, math.nan)

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        score = self.score_one(prompt, reply)
        return None if math.isnan(score) else f"{self.named} {score:g}"
