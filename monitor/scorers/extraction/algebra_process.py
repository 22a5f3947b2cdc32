"""This script is the worker process that answers the questions of `algebra`."""

import re
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

from monitor.scorers.workers import serve

_SIGNS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "∪": r"\cup ", "×": r"\times ", "·": r"\cdot ", "−": "-"}
    | {"≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "²": "^2", "³": "^3"}
)


def read(formula: str) -> list[Any]:
    """Parse a formula as LaTeX only, since math-verify's other parser hands its text to `eval`."""
    text = re.sub(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", formula)
    text = re.sub(r"(?<![\\a-z])pi\b", r"\\pi ", text).translate(_SIGNS)
    return parse(
        f"\\boxed{{{text}}}",
        [LatexExtractionConfig(boxed_match_priority=0)],
        extraction_mode="first_match",
        parsing_timeout=None,
    )


def equal(expected: str, answer: str) -> bool:
    return verify(read(expected), read(answer), timeout_seconds=None)


def value(formula: str) -> str | None:
    number = read(formula)[0].doit().evalf(30)
    return str(number) if number.is_Float and abs(number) < 1e300 else None


def answer(question: str, *formulas: str) -> bool | str | None:
    return equal(*formulas) if question == "equal" else value(*formulas)


if __name__ == "__main__":
    equal(r"\frac{\sqrt{2}}{x+1}", r"(1, 2^3]")  # The first call loads much more, so it is untimed.
    serve(answer)
