"""Is the answer right?"""

import math
from abc import abstractmethod
from contextlib import suppress
from typing import ClassVar

import regex
from pydantic import Field

from monitor.config.fields import Number
from monitor.domain.messages import Prompt, Reply
from monitor.domain.text import one_line
from monitor.scorers.base import REGEX_SECONDS, Pattern, YesNo
from monitor.scorers.extraction import gold, kind_of
from monitor.scorers.extraction.algebra import TooHard
from monitor.scorers.extraction.kind import Answer
from monitor.scorers.extraction.prose import trimmed
from monitor.scorers.extraction.quantities import USUAL_TOLERANCE, Quantity


def last_match(pattern: str, text: str) -> str | None:
    """The last match's first group that took part, or all of it. May raise TimeoutError."""
    matches = list(regex.finditer(pattern, text, timeout=REGEX_SECONDS))
    if not matches:
        return None
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])


class _Answers(YesNo):
    needs_expected: ClassVar[bool] = True
    scoring_version: ClassVar[int] = 3

    pattern: Pattern | None = None

    @abstractmethod
    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None: ...

    def _answer(self, prompt: Prompt, reply: Reply) -> Answer:
        """One expected answer that is given settles it, even if another ran out of time."""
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
            return error.formula


class Match(_Answers):
    """1 if the reply's final answer is one of `expected`.

    With `pattern`, the answer is its last match. With `exact`, it is the whole reply. Either is
    then compared as text, whatever its case and surrounding punctuation.
    """

    exact: bool = False

    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None:
        if not (self.pattern or self.exact):
            return kind_of(prompt, expected).find(reply)
        said = last_match(self.pattern, reply.text) if self.pattern else reply.text
        if said is None:
            return None
        return Answer(said, trimmed(said) in (trimmed(expected), trimmed(gold(expected))))


class Numeric(_Answers):
    """1 if the reply's final number is `expected`, give or take `tolerance`.

    With `pattern`, that is the last number in its last match.
    """

    tolerance: Number = Field(float(USUAL_TOLERANCE), ge=0)

    def problem_with(self, prompt: Prompt) -> str | None:
        for expected in prompt.expected:
            with suppress(TooHard):
                if Quantity.fitting("", gold(expected), self.tolerance):
                    continue
            return f"expects {one_line(expected, 40)!r}; write a number like 1234.5"
        return super().problem_with(prompt)

    def _find(self, prompt: Prompt, reply: Reply, expected: str) -> Answer | None:
        kind = Quantity.fitting(prompt.text, gold(expected), self.tolerance)
        if kind and self.pattern:
            return kind.last_number(last_match(self.pattern, reply.text) or "")
        return kind.find(reply) if kind else None
