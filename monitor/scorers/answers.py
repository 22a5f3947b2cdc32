"""These scorers say whether a reply's final answer is right. `extraction` finds that answer."""

import math
from abc import abstractmethod
from contextlib import suppress

import regex
from pydantic import Field

from monitor.config.fields import Number
from monitor.domain.messages import Prompt, Reply
from monitor.domain.text import one_line
from monitor.scorers.base import YesNo
from monitor.scorers.extraction import gold, kind_of
from monitor.scorers.extraction.algebra import TooHard
from monitor.scorers.extraction.kind import Answer
from monitor.scorers.extraction.prose import trimmed
from monitor.scorers.extraction.quantities import USUAL_TOLERANCE, Quantity
from monitor.scorers.surface import REGEX_SECONDS, Pattern


def last_match(pattern: str, text: str) -> str | None:
    """Return the last match, or its first group that matched. This may raise TimeoutError."""
    matches = list(regex.finditer(pattern, text, timeout=REGEX_SECONDS))
    if not matches:
        return None
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])


class _Answers(YesNo):
    needs_expected = True
    scoring_version = 3

    pattern: Pattern | None = None

    @abstractmethod
    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None: ...

    def _answer(self, prompt: Prompt, reply: Reply) -> Answer:
        """Compare the reply with each expected answer. A right one outweighs another's timeout."""
        wrong, timeout = None, None
        for expected in prompt.expected:
            try:
                answer = self._find(prompt, reply, expected)
            except TimeoutError as error:
                timeout = error
                continue
            if answer and answer.right:
                return answer
            wrong = wrong or answer
        if timeout:
            raise timeout
        return wrong or Answer("", False)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        try:
            return self._answer(prompt, reply).right
        except TimeoutError:
            return math.nan

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str:
        try:
            return self._answer(prompt, reply).text
        except TooHard as error:
            return str(error)


class Match(_Answers):
    """The score is 1 if the reply's final answer is one of `expected`.

    With `pattern`, the answer is its last match. With `exact`, it is the whole reply. Either is
    then compared as text, whatever its case and surrounding punctuation.
    """

    exact: bool = False

    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None:
        if not (self.pattern or self.exact):
            return kind_of(prompt, expected).find(reply)
        answer = last_match(self.pattern, reply.text) if self.pattern else reply.text
        if answer is None:
            return None
        return Answer(answer, trimmed(answer) in (trimmed(expected), trimmed(gold(expected))))


class Numeric(_Answers):
    """The score is 1 if the reply's final number is `expected`, give or take `tolerance`. With
    `pattern`, that number is the last one in the last match."""

    tolerance: Number = Field(float(USUAL_TOLERANCE), ge=0)

    def problem_with(self, prompt: Prompt) -> str | None:
        for expected in prompt.expected:
            with suppress(TooHard):
                if Quantity.fitting("", gold(expected), self.tolerance):
                    continue
            return f"expects {one_line(expected, 40)!r}; write a number like 1234.5"
        return super().problem_with(prompt)

    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None:
        quantity = Quantity.fitting(prompt.text, gold(expected), self.tolerance)
        if quantity and self.pattern:
            return quantity.last_number(last_match(self.pattern, reply.text) or "")
        return quantity.find(reply) if quantity else None
