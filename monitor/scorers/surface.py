"""Scores read off the surface of a reply."""

import math
from typing import ClassVar, Literal

import regex

from monitor.domain.probes import Prompt, Reply
from monitor.scorers.base import REGEX_SECONDS, Pattern, Scorer, YesNo


class Length(Scorer):
    """The reply's length."""

    usual_epsilon: ClassVar[float] = 0.1

    unit: Literal["characters", "words"] = "characters"

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return len(reply.text.split() if self.unit == "words" else reply.text)


class Regex(YesNo):
    """1 if the pattern occurs in the reply."""

    pattern: Pattern
    ignore_case: bool = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        flags = regex.IGNORECASE if self.ignore_case else 0
        try:
            return bool(regex.search(self.pattern, reply.text, flags, timeout=REGEX_SECONDS))
        except TimeoutError:
            return math.nan
