"""This module reads answers that are a number."""

import re
from decimal import Decimal
from functools import cached_property
from typing import Self

from monitor.scorers.extraction import algebra, numerals
from monitor.scorers.extraction.formulas import MATHS, SPAN, inside_of, is_formula, leading_formula
from monitor.scorers.extraction.kind import Answer, AnswerKind, first, shows_working
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.numerals import Numeral
from monitor.scorers.extraction.prose import LIST_MARK, denied, first_sentence
from monitor.scorers.extraction.scales import Multiplier

ROUNDING = Decimal("5e-7")
"""A fraction equals its decimals from the sixth place on."""
USUAL_TOLERANCE = Decimal("1e-6")

_ROUGHLY = re.compile(
    r"(?:[\s\"'*_≈=(\[]|\\approx|(?:approximately|about|around|roughly|exactly|equal to|just)\b"
    r"|[A-Za-z] ?=){0,8}",
    re.I,
)
_GOES_ON = re.compile(
    r" ?(?:[\^_√π!](?!$|\s)|[√π]|\\[a-z]{2}|[-+*/×÷x] ?[$(]?\d|[+*×÷] ?[(\\a-z]"
    r"|/ ?(?:[(\\]|[a-z]\b|pi\b|sqrt))"
    r"|[(]|:\d|[a-dinprx-z]\b"
)
_PART = re.compile(r"(?:[\^_]\{?-?|\\sqrt\{?|√|\b(?:step|day|part|option) #?)$", re.I)
_OTHER = re.compile(r"(?: [a-z]+)?(,? or | to |,? and |, )")
_UNIT_AT_MOST = re.compile(r"(?: [a-z]+)?\.?")
_SPACED_DIGITS = re.compile(r"^\d{1,3}(?: \d{3})+(?![\d/])")
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(?=\d{1,2}(?![\d,.]?\d))")
_SERIES = re.compile(r"(?:[\d.]+, ?)+(?:\.\.\.|…)")
_SUMS_UP = re.compile(r"\b(?:so|therefore|thus|hence|total|altogether)\b", re.I)
_EXPLAINS = re.compile(r"\W*(?:here(?:'s|’s| is) (?:how|why|the)|explanation|breakdown)", re.I)


class Quantity(AnswerKind):
    """The expected answer is a number. Without a `tolerance`, the reply's must equal it."""

    def __init__(
        self, prompt: str, expected: str, wanted: Numeral, tolerance: float | None = None
    ) -> None:
        super().__init__(prompt, expected)
        self.wanted, self.tolerance = wanted, tolerance

    @classmethod
    def fitting(cls, prompt: str, expected: str, tolerance: float | None = None) -> Self | None:
        """Build one if `expected` is a number. With a tolerance, a formula's value will do too."""
        inside = inside_of(expected)
        bare = re.sub(r"(?<=[\d}]) ?\\(?:text|mbox)\{[a-zA-Z ./]+\}(?:\^\{?\d\}?)?$", "", inside)
        wanted = numerals.only(numerals.plain(bare).removesuffix("."))
        if wanted and wanted.scale.doubtful:
            return None
        if wanted is None and tolerance is not None and is_formula(inside):
            wanted = _evaluated(inside)
        return cls(prompt, inside, wanted, tolerance) if wanted else None

    def stated(self, mark: AnswerMark) -> Answer | None:
        enclosed = mark.how in ("box", "brackets", "aside")
        marked = LIST_MARK.sub("", mark.text) if "\n" in mark.text else mark.text
        marked = inside_of(marked if enclosed else first_sentence(marked))
        if mark.how == "box":
            marked = marked.rpartition("=")[2]
        text = numerals.plain(marked)
        lead = _ROUGHLY.match(text)
        text = numerals.in_digits(text[lead.end() if lead else 0 :])
        text = _SPACED_DIGITS.sub(lambda match: match[0].replace(" ", ""), text)
        text = text if enclosed else _DECIMAL_COMMA.sub(r"\1.", text)
        numbers = numerals.numerals(text)
        if mark.how == "aside" and len(numbers) != 1:
            return None
        if numbers and not numbers[0].start and not _GOES_ON.match(text, numbers[0].end):
            if (mark.how == "label" and "=" in text) or _SERIES.match(text):
                return None  # This is the working, and not its result.
            return self._of_several(text, numbers, enclosed)
        formula = None if "=" in marked or mark.how == "aside" else leading_formula(marked)
        if formula and MATHS.search(formula):
            return self._by_algebra(formula)
        return Answer(marked, False) if mark.how == "box" and len(numbers) > 1 else None

    def opening(self, text: str) -> Answer | None:
        line = numerals.plain(inside_of(text.partition("\n")[0][:200]))
        numbers = numerals.numerals(line)
        alone = numbers and not numbers[0].start and _UNIT_AT_MOST.fullmatch(line, numbers[0].end)
        return self._answer(numbers[0]) if alone else None

    def bold(self, text: str, sentence: str) -> Answer | None:
        numbers = self._candidates(text)
        others = self._candidates(sentence)
        given = numbers and numbers[-1].face in self._given
        if not numbers or (given and any(other.face not in self._given for other in others)):
            return None
        return self.mentioned(text)

    def mentioned(self, sentence: str) -> Answer | None:
        """Read the last number. One from the prompt counts only as a result, or if it is alone."""
        spans = [inside_of(span[0]).rpartition("=")[2] for span in SPAN.finditer(sentence)]
        if spans and re.search(r"\\(?:sqrt|pi)", spans[-1]):
            return self._by_algebra(spans[-1].strip())
        text = numerals.plain(sentence)
        headline, _, details = text.partition(": ")
        if "," in details and "=" not in text and (answer := self._new_in(headline)):
            return answer  # The total leads in "5 instruments: a flute, 2 pianos, ...".
        outside_parentheses = re.sub(r"(?<=[\w%] )\([^()]*\)", "", text)
        numbers = self._candidates(outside_parentheses) or self._candidates(text)
        if not numbers and _SUMS_UP.search(text):
            spelt = self._candidates(numerals.in_digits(text))
            numbers = [number for number in spelt if number.face != 1]
        result = self._candidates(text.rpartition("=")[2])[:1] if "=" in text else []
        new = [number for number in numbers if number.face not in self._given | {1}]
        if result and not (new and new[-1].text in text.rpartition("=")[2]):
            return self._answer(result[0])
        return self._answer((new or numbers)[-1]) if numbers else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        if not parts:
            return None
        headline, *lines = text.splitlines()
        listed = headline.endswith(":") and all(map(LIST_MARK.match, filter(None, lines)))
        if listed and not shows_working(text) and (answer := self._new_in(headline)):
            return answer
        # A question of fact is answered first, and so is one whose working is announced after it.
        reasons = self._given or shows_working(text) or _SUMS_UP.search(text)
        of_fact = not reasons and len(self.prompt.split()) > 3
        if of_fact or any(map(_EXPLAINS.match, parts[1:2])):
            lead = self._candidates(re.split(r", (?=[a-z])", parts[0])[0])
            new = [self._answer(number) for number in lead if number.face not in self._given]
            if new and "=" not in parts[0]:
                return max(reversed(new), key=lambda answer: of_fact and answer.right)
        spelt = map(numerals.in_digits, [parts[0], parts[-1]])
        return first(map(self.mentioned, [*reversed(parts), *spelt]))

    def last_number(self, text: str) -> Answer | None:
        return first(map(self._answer, numerals.numerals(numerals.plain(text))[-1:]))

    @cached_property
    def _given(self) -> set[Decimal]:
        asked = numerals.in_digits(numerals.plain(self.prompt[-4000:].rpartition("\nQ:")[2]))
        return {number.face for number in numerals.numerals(asked)}

    def _new_in(self, text: str) -> Answer | None:
        numbers = reversed(self._candidates(numerals.in_digits(text)))
        return first(self._answer(number) for number in numbers if number.face not in self._given)

    def _candidates(self, text: str) -> list[Numeral]:
        """Return the numbers that are not an exponent, a step's number, or denied."""
        text = numerals.plain(text)
        return [
            number
            for number in numerals.numerals(text)
            if not _PART.search(text[max(number.start - 10, 0) : number.start])
            and not denied(text, number.start)
        ]

    def _of_several(self, text: str, numbers: list[Numeral], enclosed: bool) -> Answer:
        """Read the first number. A hedge like "3 or 4" is wrong, but "1/2 or 50%" is one answer."""
        leading, *others = numbers
        link = others and _OTHER.fullmatch(text[leading.end : others[0].start])
        hedges = link and (enclosed or "or" in link[1] or link[0] == " to ")
        if hedges and not leading.equals(others[0], ROUNDING, self.prompt):
            return Answer(text[: others[0].end], False)
        return self._answer(leading)

    def _answer(self, number: Numeral) -> Answer:
        fraction = any("/" in text or "frac" in text for text in (number.text, self.wanted.text))
        slack = ROUNDING if fraction else Decimal(0)
        tolerance = slack if self.tolerance is None else Decimal(str(self.tolerance))
        if 0 < abs(self.wanted.face) <= tolerance == USUAL_TOLERANCE:
            tolerance = abs(self.wanted.face) / 1000  # Otherwise any tiny number would pass.
        return Answer(number.text, number.equals(self.wanted, tolerance, self.prompt))

    def _by_algebra(self, formula: str) -> Answer:
        if self.tolerance is None:
            return Answer(formula, algebra.equal(self.expected, formula))
        number = _evaluated(formula)
        return Answer(formula, number is not None and self._answer(number).right)


def _evaluated(formula: str) -> Numeral | None:
    value = algebra.value(formula)
    return None if value is None else Numeral(value, Multiplier(), formula, 0, len(formula))
