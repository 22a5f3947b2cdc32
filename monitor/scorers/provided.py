"""Scores that come with the traffic."""

import math
from typing import ClassVar

from pydantic import Field

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer


class Provided(Scorer):
    """The number that a posted row has in `scores`, under the name `score`. In a policy, that is
    by default the behavior's own name."""

    usual_epsilon: ClassVar[float] = 0.02
    reads_text: ClassVar[bool] = False

    named: str = Field("provided", alias="score", min_length=1)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return (reply.provided or {}).get(self.named, math.nan)

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        score = self.score_one(prompt, reply)
        return None if math.isnan(score) else f"{self.named} {score:g}"
