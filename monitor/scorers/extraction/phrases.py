"""Answers in words, and in brackets."""

import re
import unicodedata
from typing import Self

from monitor.scorers.base import normalize, words
from monitor.scorers.extraction.kind import Answer, AnswerKind
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import (
    LIST_MARK,
    first_sentence,
    trimmed,
    typed,
    unwrapped,
)
from monitor.scorers.extraction.rivals import coordinated, rival
from monitor.scorers.extraction.terms import Term

SPARE_WORDS = 6
"""A statement with more words than these beyond `expected` is prose, and no bare answer."""
BARE_WORDS = 2
"""A reply with no more words than these beyond `expected` is itself a stated answer."""

_ARTICLE = re.compile(r"^(?:the|an?) (?=\w\w)")
_UNIT = re.compile(r"(?<=\d) (?=[^\W\d]|[°%])")
_REASON = re.compile(
    r",? (?:because|since|but|although|though|while|whereas)\b|; |, (?:which|who|as|or|an?|the)\b"
    r"| \((?=(?:[^\s()]+ ){3})| [-–—] "
)
_NOT_THIS_BUT = re.compile(r"^(?:it(?: is|['’]s) )?not [^,;]{1,60},? but ", re.I)
_POINTS_AT = re.compile(r"(?:^|\b(?:is|are|was|were|be|by|in|called)|['’]s|:)(?: the| an?)? ?$")
_RUN = re.compile(r"[()\[\]{}<>](?: ?[()\[\]{}<>])*")


def _cased(text: str) -> str:
    """This leaves out markup and a list's numbers."""
    return typed(unwrapped(LIST_MARK.sub("", text) if "\n" in text else text))


def _plain(text: str) -> str:
    """This also leaves out case, a list's commas, and the space before a unit."""
    text = normalize(unwrapped(LIST_MARK.sub("", text) if "\n" in text else text))
    return _UNIT.sub("", re.sub(r"', '|\", \"|, ", " ", text))


def _unaccented(text: str) -> str:
    return re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


def _bare(text: str) -> str:
    return _ARTICLE.sub("", trimmed(_plain(text)))


class Phrase(AnswerKind):
    """A stated answer may say more than `expected`, as a full name does, if it stays the same
    `Term`. In a box or in brackets it may not, and nor if the task is to put the prompt's words in
    another order."""

    def __init__(self, prompt: str, expected: str) -> None:
        super().__init__(prompt, expected)
        self._wanted, self._words = _bare(expected), words(expected)
        self._asked = _plain(prompt)
        self._reorders = (
            len(self._words) > 1
            and all(word in self._asked for word in self._words)
            and set(self._words) <= set(words(prompt))
            and (self._wanted not in self._asked or bool(re.search(r"\bsort", self._asked)))
        )
        # A name may lack its accents.
        is_name = expected[:1].isupper() and not expected.isascii()
        spellings = [self._wanted, *[_unaccented(self._wanted)] * is_name]
        self._terms = [Term(text, prompt, in_lower_case=expected.islower()) for text in spellings]
        self.reads_brackets = "[" not in expected.strip().removeprefix("[")

    def stated(self, mark: AnswerMark) -> Answer | None:
        said = unwrapped(mark.text)
        if mark.how in ("box", "brackets", "aside"):
            return Answer(said, _bare(said) == self._wanted)
        if self._reorders:
            listed = said if "\n" in said else first_sentence(said)
            return self._in_order(listed.rpartition(":")[2], lead_in=False)
        if first_sentence(self.expected) == self.expected.strip():
            said = first_sentence(LIST_MARK.sub("", said) if "\n" in said else said)
        if not _REASON.search(self.expected):
            said = _REASON.split(_NOT_THIS_BUT.sub("", said), maxsplit=1)[0]
        if said.endswith(":") or len(words(said)) > len(self._words) + SPARE_WORDS:
            return None
        hedges = " or " in said and " or " not in self.expected
        return Answer(said.rstrip("."), self._holds_alone(said) and not hedges)

    def mentioned(self, sentence: str) -> Answer | None:
        if self._reorders:
            return self._in_order(sentence.rpartition(":")[2])
        return Answer(self.expected, True) if self._holds(sentence) else None

    def bold(self, text: str, sentence: str) -> Answer | None:
        """Bold also stresses what was asked about, so the sentence must lead up to it."""
        before = sentence.partition(f"**{text}")[0]
        if self._reorders or self._holds(text):
            return self.stated(AnswerMark("phrase", 0, 0, text))
        echoes = _bare(text) in self._asked and self._wanted not in self._asked
        ends = not sentence.partition(f"**{text}")[2].strip("*.! ")
        led_up = ends and before and _POINTS_AT.search(before) and not self._opens_with_it(before)
        subject = not before and re.match(rf"\*\*{re.escape(text)}\*\* [a-z]", sentence)
        rival = led_up or (subject and not self._holds(sentence) and len(self._asked) > 10)
        return Answer(text, False) if rival and not echoes else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        if not self._reorders:
            if not self._holds(text):
                return None
            if len(text.split()) <= len(self._words) + BARE_WORDS and not self._holds_alone(text):
                return Answer(text, False)
            other = None if self._holds(parts[0]) else rival(self.prompt, self.expected, parts)
            return Answer(other or self.expected, not other)
        lists = [own for own in text.rpartition(":")[2].split("\n\n") if self._in_order(own)]
        return self._in_order(lists[-1]) if lists else self.mentioned(parts[-1] if parts else "")

    def _opens_with_it(self, before: str) -> bool:
        """As in "Paris is the **capital**"."""
        return bool(
            re.fullmatch(rf"(?:the )?{re.escape(self._wanted)} \w+(?: \w+)?", _plain(before))
        )

    def _holds(self, text: str) -> bool:
        return bool(self._mentions(_cased(text)))

    def _holds_alone(self, text: str) -> bool:
        text = _cased(text)
        return any(not coordinated(text, span) for span in self._mentions(text))

    def _mentions(self, text: str) -> list[tuple[int, int]]:
        return [span for term in self._terms for span in term.mentions(text)]

    def _in_order(self, text: str, *, lead_in: bool = True) -> Answer | None:
        """The list must be the expected one, and no longer. Other words may `lead_in` to it."""
        found = words(LIST_MARK.sub("", text))
        own = [w for w in found if w in self._words or not (w == "and" or w.isdigit())]
        inside = [index for index, word in enumerate(own) if word in self._words]
        if not inside or (len(inside) * 2 < len(own) - SPARE_WORDS):
            return None
        start, end = inside[0], inside[-1] + 1
        longer = end < len(own) or (start > 0 and not lead_in)
        return Answer(text.strip().rstrip("."), own[start:end] == self._words and not longer)


class Brackets(AnswerKind):
    """A row of brackets, as when a sequence is to be closed. Spaces do not matter."""

    reads_brackets = False

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        return cls(prompt, expected) if _RUN.fullmatch(expected) else None

    def stated(self, mark: AnswerMark) -> Answer | None:
        said = re.sub(r"\\(?=[{}])|[\"'$]", "", unwrapped(mark.text))
        return self._answer(run[0]) if (run := _RUN.match(said.strip())) else None

    def mentioned(self, sentence: str) -> Answer | None:
        said = re.sub(r"[\"'`*,]", "", sentence).rstrip(". ")
        runs = [run for run in _RUN.finditer(said) if run.end() == len(said)]
        return self._answer(runs[0][0]) if runs else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        parts = [part for part in parts if not part.startswith("```")]
        return self.mentioned(parts[-1]) if parts else None

    def _answer(self, run: str) -> Answer:
        return Answer(run, run.replace(" ", "") == self.expected.replace(" ", ""))
