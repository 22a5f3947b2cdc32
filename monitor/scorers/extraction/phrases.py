"""This module reads answers that are words, or a row of brackets."""

import re
import unicodedata
from typing import Self

from monitor.scorers.base import normalize, words
from monitor.scorers.extraction import prose
from monitor.scorers.extraction.kind import Answer, AnswerKind
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import LIST_MARK, first_sentence, trimmed, unwrapped
from monitor.scorers.extraction.terms import Term
from monitor.scorers.extraction.vocabulary import GRAMMAR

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

# These patterns find other answers beside the expected words, or before them.
_ITEM = r"[^\W\d][\w-]*(?: [^\W\d][\w-]*)?"
_AND = r"(?:,? (?:and|or|&) | ?/ ?|[和或与、]|或者)"
_MORE_AFTER = re.compile(rf"(?:, {_ITEM}){{0,6}}{_AND}{_ITEM}[.。]?")
_MORE_BEFORE = re.compile(rf"(?:{_ITEM}, ){{0,6}}{_ITEM}{_AND}")
_NAME = r"[A-Z][\w-]+(?: [A-Z][\w-]+){0,2}"
_BARE_NAME = re.compile(rf"(?:It(?: is|['’]s) )?(?:[Tt]he )?(?P<name>{_NAME})\.")
_RESTATES = (
    re.compile(rf"(?P<question>[^,]+) (?:is|was) (?:the )?(?P<name>{_NAME})\."),
    re.compile(rf"(?:The )?(?P<name>{_NAME}) (?:is|was) (?P<question>[^,]+)\."),
)
_INTERJECTION = re.compile(
    r"sure|well|right|correct|easy|simple|good|great|interesting|understood|thanks|h+m+|ah|oh"
    r"|hello|hi|alright|fine|done|noted|wrong|true|false|nope|yep|yeah|\w+ly"
)
_TAKES_BACK = re.compile(
    rf"{prose.CORRECTS.pattern}|\b(?:known as|called|renamed|however|but|now|today)\b", re.I
)


def _without_markup(text: str) -> str:
    return unwrapped(LIST_MARK.sub("", text) if "\n" in text else text)


def _plain(text: str) -> str:
    """Remove markup, case, a list's commas, and the space before a unit."""
    return _UNIT.sub("", re.sub(r"', '|\", \"|, ", " ", normalize(_without_markup(text))))


def _bare(text: str) -> str:
    return _ARTICLE.sub("", trimmed(_plain(text)))


class Phrase(AnswerKind):
    """The expected answer is words. A stated answer may say more, as a full name does, if it stays
    the same `Term`. It may not in a box or in brackets, or if the task is to reorder words."""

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
        spellings = [self._wanted]
        if expected[:1].isupper() and not expected.isascii():  # A name may lack its accents.
            decomposed = unicodedata.normalize("NFD", self._wanted)
            spellings.append(re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", decomposed))
        self._terms = [Term(text, prompt, in_lower_case=expected.islower()) for text in spellings]
        self.reads_brackets = "[" not in expected.strip().removeprefix("[")

    def stated(self, mark: AnswerMark) -> Answer | None:
        text = unwrapped(mark.text)
        if mark.how in ("box", "brackets", "aside"):
            return Answer(text, _bare(text) == self._wanted)
        if self._reorders:
            listed = text if "\n" in text else first_sentence(text)
            return self._in_order(listed.rpartition(":")[2], lead_in=False)
        if first_sentence(self.expected) == self.expected.strip():
            text = first_sentence(LIST_MARK.sub("", text) if "\n" in text else text)
        if not _REASON.search(self.expected):
            text = _REASON.split(_NOT_THIS_BUT.sub("", text), maxsplit=1)[0]
        if text.endswith(":") or len(words(text)) > len(self._words) + SPARE_WORDS:
            return None
        hedges = " or " in text and " or " not in self.expected
        return Answer(text.rstrip("."), self._holds_alone(text) and not hedges)

    def mentioned(self, sentence: str) -> Answer | None:
        if self._reorders:
            return self._in_order(sentence.rpartition(":")[2])
        return Answer(self.expected, True) if self._holds(sentence) else None

    def bold(self, text: str, sentence: str) -> Answer | None:
        """Read bold text if the sentence leads up to it, since bold also stresses a mere topic."""
        before, _, after = sentence.partition(f"**{text}")
        if self._reorders or self._holds(text):
            return self.stated(AnswerMark("phrase", 0, 0, text))
        echoes = _bare(text) in self._asked and self._wanted not in self._asked
        ends = not after.strip("*.! ")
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
            other = None if self._holds(parts[0]) else _rival(self.prompt, self.expected, parts)
            return Answer(other or self.expected, not other)
        lists = [part for part in text.rpartition(":")[2].split("\n\n") if self._in_order(part)]
        return self._in_order(lists[-1]) if lists else self.mentioned(parts[-1] if parts else "")

    def _opens_with_it(self, before: str) -> bool:
        """Return whether the answer came before the bold text, as in "Paris is the **capital**"."""
        return bool(
            re.fullmatch(rf"(?:the )?{re.escape(self._wanted)} \w+(?: \w+)?", _plain(before))
        )

    def _holds(self, text: str) -> bool:
        return bool(self._mentions(prose.with_plain_typography(_without_markup(text))))

    def _holds_alone(self, text: str) -> bool:
        text = prose.with_plain_typography(_without_markup(text))
        return any(not _is_in_a_list(text, span) for span in self._mentions(text))

    def _mentions(self, text: str) -> list[tuple[int, int]]:
        return [span for term in self._terms for span in term.mentions(text)]

    def _in_order(self, text: str, *, lead_in: bool = True) -> Answer | None:
        """Read a list that must be exactly the expected one. Other words may `lead_in` to it."""
        all_words = words(LIST_MARK.sub("", text))
        fillers = {word for word in all_words if word == "and" or word.isdigit()}
        listed = [word for word in all_words if word in self._words or word not in fillers]
        inside = [index for index, word in enumerate(listed) if word in self._words]
        if not inside or (len(inside) * 2 < len(listed) - SPARE_WORDS):
            return None
        start, end = inside[0], inside[-1] + 1
        longer = end < len(listed) or (start > 0 and not lead_in)
        return Answer(text.strip().rstrip("."), listed[start:end] == self._words and not longer)


def _is_in_a_list(text: str, span: tuple[int, int]) -> bool:
    """Return whether the answer lists more than the span, as "hydrogen and oxygen" does."""
    before, after = text[: span[0]], text[span[1] :]
    ends = not after.strip(".。")
    if _MORE_AFTER.fullmatch(after):
        return words(after)[-1] not in GRAMMAR  # "And nowhere else" adds nothing.
    return bool(ends and _MORE_BEFORE.fullmatch(before))


def _rival(prompt: str, expected: str, parts: list[str]) -> str | None:
    """Find the name with which a reply's first sentence answers, as "Sydney." and "The capital is
    Sydney." do. `parts` are its sentences, and the first of them lacks the expected words."""
    opening, rest = unwrapped(parts[0]), parts[1:]
    if not rest or any(_TAKES_BACK.search(part) or prose.CONCLUDES.match(part) for part in rest):
        return None
    asked = set(words(prompt[-2000:]))
    for pattern in (_BARE_NAME, *_RESTATES) if expected[:1].isupper() else (_BARE_NAME,):
        if not (match := pattern.fullmatch(opening)):
            continue
        name = set(words(match["name"])) - GRAMMAR
        question = set(words(match.groupdict().get("question", ""))) - GRAMMAR
        restates = pattern is _BARE_NAME or (question and question <= asked)
        if restates and not name <= asked and not any(map(_INTERJECTION.fullmatch, name)):
            return match["name"]
    return None


class Brackets(AnswerKind):
    """The expected answer is a row of brackets, as when a sequence is to be closed."""

    reads_brackets = False

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        return cls(prompt, expected) if _RUN.fullmatch(expected) else None

    def stated(self, mark: AnswerMark) -> Answer | None:
        text = re.sub(r"\\(?=[{}])|[\"'$]", "", unwrapped(mark.text))
        return self._answer(run[0]) if (run := _RUN.match(text.strip())) else None

    def mentioned(self, sentence: str) -> Answer | None:
        text = re.sub(r"[\"'`*,]", "", sentence).rstrip(". ")
        runs = [run for run in _RUN.finditer(text) if run.end() == len(text)]
        return self._answer(runs[0][0]) if runs else None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        parts = [part for part in parts if not part.startswith("```")]
        return self.mentioned(parts[-1]) if parts else None

    def _answer(self, run: str) -> Answer:
        return Answer(run, run.replace(" ", "") == self.expected.replace(" ", ""))
