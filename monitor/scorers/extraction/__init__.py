"""This package finds a reply's final answer, and compares it with the expected one.

The expected answer decides which `AnswerKind` to look for: an option, a yes or a no, brackets, a
quantity, a formula or words. `AnswerKind.find` searches a reply in the same order for all of them.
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
    """Return the answer in `expected`, which may be a worked solution as in GSM8K and MATH."""
    if "####" not in expected and "\\boxed" not in expected:
        return expected
    answers = (mark.text for mark in marks.find(expected, asked=False) if mark.how in marks.BINDING)
    return next(answers, expected)


def kind_of(prompt: Prompt, expected: str) -> AnswerKind:
    for kind_class in (Option, YesOrNo, Brackets, Quantity, Formula):
        if kind := kind_class.fitting(prompt.text, gold(expected)):
            return kind
    return Phrase(prompt.text, gold(expected))
