"""This module reads answers that are maths, but no plain number."""

import re
from typing import Self

from monitor.scorers.base import normalize
from monitor.scorers.extraction import algebra, numerals
from monitor.scorers.extraction.kind import Answer, AnswerKind, shows_working
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import first_sentence, occurrences

SPAN = re.compile(
    r"\\\[(.{1,1000}?)\\\]|\\\((.{1,1000}?)\\\)|\$\$(.{1,1000}?)\$\$"
    r"|(?<![\\\w])\$(?!\d[\d,.]*,? [a-z]{2})((?:\\\$|[^$\n]){1,1000}?)\$(?!\d)",
    re.S,
)
_FUNCTIONS = r"sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi|inf|abs"
_COMMAND = re.compile(
    r"\\(?:text|mbox|begin|end|mathrm|operatorname)\w*\{[^{}]*\}|\\[A-Za-z]+"
    rf"|(?<![A-Za-z])(?:{_FUNCTIONS})(?![A-Za-z])"
)
_WORD = re.compile(
    r"[^\W\d_π]{4,}|\b(?:and|or|is|as|if|in|of|so|to|the|for|not|but|are|cm|km|kg)\b"
)
MATHS = re.compile(
    r"\\(?!text|mbox)[A-Za-z{]|[\^=<>≤≥√π∞]|\d_\{?\d|^[(\[{].*,.*[)\]}]$|[\d)a-z] ?[+*] ?[\d(a-z]"
    r"|\d[a-z]\b|\b[a-z] ?[-/] ?\d|\d ?[-/] ?[a-z]\b|sqrt\(|^-?\d[\d./]*(?:, ?-?\d[\d./]*)+$"
)
_SOLUTIONS = re.compile(r"\b(?:solutions|roots|values|solve|find all)\b", re.I)
_ORDERED = re.compile(r"\b(?:order|sort|sequence|ascending|descending|list)", re.I)


def inside_of(text: str) -> str:
    """Return the inside of the delimited formula that `text` begins with, or else `text`."""
    span = SPAN.match(text)
    return next(filter(None, span.groups())).strip() if span else text


def leading_formula(text: str) -> str | None:
    """Return the part of `text` before its first ordinary word, or None if that is empty."""
    masked = _COMMAND.sub(lambda match: "#" * len(match[0]), text)
    word = _WORD.search(masked)
    return text[: word.start() if word else None].strip().rstrip(".,;") or None


def is_formula(text: str) -> bool:
    return leading_formula(text) == text.rstrip(".,;") and bool(MATHS.search(numerals.plain(text)))


def _compact(text: str) -> str:
    return "".join(numerals.plain(text).split()).rstrip(".")


class Formula(AnswerKind):
    """The expected answer is maths such as a root, an interval, a polynomial or a matrix."""

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        inside = inside_of(expected)
        return cls(prompt, inside) if is_formula(inside) else None

    def stated(self, mark: AnswerMark) -> Answer | None:
        if mark.how == "aside":
            return None  # Such brackets hold an interval of the working.
        if mark.how == "box":
            return self._answer(mark.text, boxed=True)
        if mark.how == "brackets" and self.expected.startswith("["):
            return self._answer(f"[{mark.text}]")
        sentence = first_sentence(mark.text).replace("**", "")
        formula = self._several(sentence) or leading_formula(inside_of(sentence))
        return self._answer(formula) if formula and re.search(r"\d|\\", formula) else None

    def mentioned(self, sentence: str) -> Answer | None:
        spans = [inside_of(span[0]) for span in SPAN.finditer(sentence)]
        if not spans and self._occurs_in(sentence):
            return Answer(self.expected, True)
        tail = re.split(r"\b(?:is|are|be|to|get|gives|equals|as)\b:? |: ", sentence)[-1]
        formula = self._several(sentence) or (
            spans[-1] if spans else leading_formula(tail.replace("**", ""))
        )
        return self._answer(formula) if formula and re.search(r"\d|\\\w", formula) else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        if _compact(text[:200]) == _compact(self.expected):
            return Answer(text, True)
        answer = super().loose(text, parts)
        if not (answer and shows_working(text)) and parts and self._occurs_in(parts[0]):
            return Answer(self.expected, True)
        return answer

    def _occurs_in(self, sentence: str) -> bool:
        """Return whether `expected` occurs verbatim, and not within a longer formula."""
        text = normalize(sentence.replace("**", ""))
        return any(
            not text[:start].rstrip().endswith(tuple("+-*/^({,"))
            and not re.match(r" ?[-+*/^=)}\\]|, -?\d", text[end:])
            for start, end in occurrences(text, normalize(self.expected))
        )

    @property
    def _expects_list(self) -> bool:
        enclosed = re.match(r"(?:\\left)?\\?[(\[{]|\w ?\\in", self.expected)
        return "," in self.expected and not enclosed

    def _several(self, sentence: str) -> str | None:
        """Return the values in a sentence like "x = 3 or x = -2", if a list is expected."""
        bare = re.sub(r"\$|\\[()]|\*\*", "", sentence)
        values = re.findall(r"\b[a-z] ?= ?(.+?)(?=,? (?:or|and) |, [a-z] ?=|\.?\s*$)", bare)
        return ", ".join(values) if self._expects_list and len(values) > 1 else None

    def _answer(self, formula: str, *, boxed: bool = False) -> Answer:
        single = "=" not in self.expected and not (self._expects_list and formula.count("=") > 1)
        result = formula.rpartition("=")[2].strip() if single else formula
        if _compact(result) == _compact(self.expected):
            return Answer(result, True)
        # math-verify takes a list with no brackets for a set, whose order does not matter.
        is_set = (boxed or _SOLUTIONS.search(self.prompt)) and not _ORDERED.search(self.prompt)
        usable = bool(is_set) or not self._expects_list
        return Answer(result, usable and algebra.equal(self.expected, formula))
