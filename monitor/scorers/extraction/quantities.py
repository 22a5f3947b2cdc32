"""Answers that are a number."""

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
    """Without a `tolerance`, the number must be the same."""

    def __init__(
        self, prompt: str, expected: str, wanted: Numeral, tolerance: float | None = None
    ) -> None:
        super().__init__(prompt, expected)
        self.wanted, self.tolerance = wanted, tolerance

    @classmethod
    def fitting(cls, prompt: str, expected: str, tolerance: float | None = None) -> Self | None:
        """With a tolerance, a formula that has a value fits too."""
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
        said = LIST_MARK.sub("", mark.text) if "\n" in mark.text else mark.text
        said = inside_of(said if enclosed else first_sentence(said))
        if mark.how == "box":
            said = said.rpartition("=")[2]
        text = numerals.plain(said)
        lead = _ROUGHLY.match(text)
        text = numerals.in_digits(text[lead.end() if lead else 0 :])
        text = _SPACED_DIGITS.sub(lambda match: match[0].replace(" ", ""), text)
        text = text if enclosed else _DECIMAL_COMMA.sub(r"\1.", text)
        found = numerals.numerals(text)
        if mark.how == "aside" and len(found) != 1:
            return None
        if found and not found[0].start and not _GOES_ON.match(text, found[0].end):
            if (mark.how == "label" and "=" in text) or _SERIES.match(text):
                return None  # this is the working
            return self._of_several(text, found, enclosed)
        formula = None if "=" in said or mark.how == "aside" else leading_formula(said)
        if formula and MATHS.search(formula):
            return self._by_algebra(formula)
        return Answer(said, False) if mark.how == "box" and len(found) > 1 else None

    def opening(self, text: str) -> Answer | None:
        line = numerals.plain(inside_of(text.partition("\n")[0][:200]))
        found = numerals.numerals(line)
        alone = found and not found[0].start and _UNIT_AT_MOST.fullmatch(line, found[0].end)
        return self._answer(found[0]) if alone else None

    def bold(self, text: str, sentence: str) -> Answer | None:
        found = self._candidates(text)
        others = self._candidates(sentence)
        given = found and found[-1].face in self._given
        if not found or (given and any(own.face not in self._given for own in others)):
            return None
        return self.mentioned(text)

    def mentioned(self, sentence: str) -> Answer | None:
        """The last number, but one that the prompt gave only if it is a result or there is no
        other."""
        spans = [inside_of(span[0]).rpartition("=")[2] for span in SPAN.finditer(sentence)]
        if spans and re.search(r"\\(?:sqrt|pi)", spans[-1]):
            return self._by_algebra(spans[-1].strip())
        text = numerals.plain(sentence)
        headline, _, details = text.partition(": ")
        if "," in details and "=" not in text and (answer := self._new_in(headline)):
            return answer  # as in "5 instruments: a flute, 2 pianos, ..."
        outside_parentheses = re.sub(r"(?<=[\w%] )\([^()]*\)", "", text)
        found = self._candidates(outside_parentheses) or self._candidates(text)
        if not found:
            spelt = self._candidates(numerals.in_digits(text))
            found = [own for own in spelt if own.face != 1] if _SUMS_UP.search(text) else []
        result = self._candidates(text.rpartition("=")[2])[:1] if "=" in text else []
        new = [own for own in found if own.face not in self._given | {1}]
        if result and not (new and new[-1].text in text.rpartition("=")[2]):
            return self._answer(result[0])
        return self._answer((new or found)[-1]) if found else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        if not parts:
            return None
        headline, *items = text.splitlines()
        listed = headline.endswith(":") and all(map(LIST_MARK.match, filter(None, items)))
        if listed and not shows_working(text) and (answer := self._new_in(headline)):
            return answer
        # A question of fact is answered first, and so is one whose working is announced after it.
        reasons = self._given or shows_working(text) or _SUMS_UP.search(text)
        of_fact = not reasons and len(self.prompt.split()) > 3
        if of_fact or any(map(_EXPLAINS.match, parts[1:2])):
            lead = self._candidates(re.split(r", (?=[a-z])", parts[0])[0])
            new = [self._answer(own) for own in lead if own.face not in self._given]
            if new and "=" not in parts[0]:
                return max(reversed(new), key=lambda answer: of_fact and answer.right)
        spelt = map(numerals.in_digits, [parts[0], parts[-1]])
        return first(map(self.mentioned, [*reversed(parts), *spelt]))

    def last_number(self, text: str) -> Answer | None:
        return first(map(self._answer, numerals.numerals(numerals.plain(text))[-1:]))

    @cached_property
    def _given(self) -> set[Decimal]:
        asked = numerals.in_digits(numerals.plain(self.prompt[-4000:].rpartition("\nQ:")[2]))
        return {own.face for own in numerals.numerals(asked)}

    def _new_in(self, text: str) -> Answer | None:
        found = self._candidates(numerals.in_digits(text))
        return first(self._answer(own) for own in found[::-1] if own.face not in self._given)

    def _candidates(self, text: str) -> list[Numeral]:
        """Neither an exponent, a step's number, nor a number that is denied."""
        text = numerals.plain(text)
        return [
            own
            for own in numerals.numerals(text)
            if not _PART.search(text[max(own.start - 10, 0) : own.start])
            and not denied(text, own.start)
        ]

    def _of_several(self, text: str, found: list[Numeral], enclosed: bool) -> Answer:
        """A hedge like "3 or 4" or "3 to 4" is wrong, but "1/2 or 50%" is one answer."""
        one, *others = found
        link = others and _OTHER.fullmatch(text[one.end : others[0].start])
        hedges = link and (enclosed or "or" in link[1] or link[0] == " to ")
        if hedges and not one.equals(others[0], ROUNDING, self.prompt):
            return Answer(text[: others[0].end], False)
        return self._answer(one)

    def _answer(self, found: Numeral) -> Answer:
        exact = not any("/" in own.text or "frac" in own.text for own in (found, self.wanted))
        slack = Decimal(0) if exact else ROUNDING
        tolerance = slack if self.tolerance is None else Decimal(str(self.tolerance))
        if 0 < abs(self.wanted.face) <= tolerance == USUAL_TOLERANCE:
            tolerance = abs(self.wanted.face) / 1000  # or any tiny number would do
        return Answer(found.text, found.equals(self.wanted, tolerance, self.prompt))

    def _by_algebra(self, formula: str) -> Answer:
        if self.tolerance is None:
            return Answer(formula, algebra.equal(self.expected, formula))
        found = _evaluated(formula)
        return Answer(formula, found is not None and self._answer(found).right)


def _evaluated(formula: str) -> Numeral | None:
    value = algebra.value(formula)
    return None if value is None else Numeral(value, Multiplier(), formula, 0, len(formula))
