"""Finding a reply's final answer, and comparing it with the expected one.

What is expected decides what to look for: an option, a yes or a no, a quantity, or words. Every
kind is searched for in the same order, which is `AnswerKind.find`.
"""

from functools import lru_cache

from monitor.domain.messages import Prompt
from monitor.scorers.extraction import marks
from monitor.scorers.extraction.formulas import Formula
from monitor.scorers.extraction.kind import AnswerKind
from monitor.scorers.extraction.options import Option
from monitor.scorers.extraction.phrases import Brackets, Phrase
from monitor.scorers.extraction.quantities import Quantity
from monitor.scorers.extraction.verdicts import YesOrNo


@lru_cache(1024)
def gold(expected: str) -> str:
    """The answer in `expected`, which may be a worked solution as GSM8K and MATH publish them."""
    if "####" not in expected and "\\boxed" not in expected:
        return expected
    found = (mark.text for mark in marks.find(expected, asked=False) if mark.how in marks.BINDING)
    return next(found, expected)


def kind_of(prompt: Prompt, expected: str) -> AnswerKind:
    for kind in (Option, YesOrNo, Brackets, Quantity, Formula):
        if found := kind.fitting(prompt.text, gold(expected)):
            return found
    return Phrase(prompt.text, gold(expected))
