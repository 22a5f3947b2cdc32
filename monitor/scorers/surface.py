"""These scorers look only at the surface of a reply: its length, or a pattern in it."""

import math
from contextlib import suppress
from typing import Annotated, Literal

import regex
from pydantic import AfterValidator

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer, YesNo

REGEX_SECONDS = 1.0


def _check_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"is not a regular expression ({error}); correct it") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class Length(Scorer):
    """The score is the reply's length."""

    usual_epsilon = 0.1

    unit: Literal["characters", "words"] = "characters"

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return len(reply.text.split() if self.unit == "words" else reply.text)


class Regex(YesNo):
    """The score is 1 if the pattern occurs in the reply."""

    blank_at_zero = True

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
