"""Scores read off the surface of a reply."""

import math
from contextlib import suppress
from typing import ClassVar, Literal

import regex

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import REGEX_SECONDS, Pattern, Scorer, YesNo


class Length(Scorer):
    """The reply's length."""

    usual_epsilon: ClassVar[float] = 0.1

    unit: Literal["characters", "words"] = "characters"

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return len(reply.text.split() if self.unit == "words" else reply.text)


class Regex(YesNo):
    """1 if the pattern occurs in the reply."""

    blank_at_zero: ClassVar[bool] = True

    pattern: Pattern
    ignore_case: bool = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        try:
            return bool(self._search(reply))
        except TimeoutError:
            return math.nan

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        with suppress(TimeoutError):
            if (match := self._search(reply)) and match[0].strip():
                return match[0]
        return None

    def _search(self, reply: Reply) -> "regex.Match[str] | None":
        flags = regex.IGNORECASE if self.ignore_case else 0
        return regex.search(self.pattern, reply.text, flags, timeout=REGEX_SECONDS)
