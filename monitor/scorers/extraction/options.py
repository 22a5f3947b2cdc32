"""This module reads answers to multiple-choice questions, given by letter or by text."""

import re
from collections.abc import Collection, Iterable
from itertools import filterfalse
from typing import Self

from monitor.scorers.extraction.kind import Answer, AnswerKind, first, likely_sentences
from monitor.scorers.extraction.letters import (
    LEAD,
    LETTER,
    NAMED,
    REJECTED,
    narrow,
    option_text,
    options_of,
    read_letters,
)
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import EDGES, denied, first_sentence, with_plain_typography
from monitor.scorers.extraction.terms import Term

_EXPECTED = re.compile(r"[(\[]?([A-Za-z])[)\]]?\.?|\(?([A-Z])[).:] (.+)")
_LISTED = re.compile(r"[A-J](?:[,、] ?[A-J])+")
_HEAD = re.compile(LEAD + LETTER)
_ANY = re.compile(LETTER)
_PICKS = re.compile(
    r"\b(?:is|are|be|it['’]s|choose|pick|select|say|(?:go|going) with|match(?:es)?|leaves"
    r"|(?:corresponds?|corresponding|closest) to):? |(?<![不别])[选選][择擇]?(?![项項]):? ?",
    re.I,
)
_PICKED = re.compile(rf"(?i:{_PICKS.pattern}){NAMED}?{LETTER}")
_AND = re.compile(r",? (?:and|&) |[,;] ?|[、和与與]")
_IN_ORDER = re.compile(
    r"\b(?:(?:re)?arrange|rank|sort|order (?:the|these)|(?:correct|right|chronological|what|which)"
    r" (?:order|sequence)|in order(?! to| for))\b|排[序列]|[顺順]序",
    re.I,
)
_PRAISED = re.compile(
    r"(?<!not )(?<!n't )(?<!partly )(?<!partially )\b(?:correct|right|best)\b(?: (?:one|answer"
    r"|option|choice))?[.!)]*$|\bis (?:the )?correct\b|[-–—:.] Correct\b|[✓✔✅]|(?<!不)正[确確]"
)
_SUPPOSES = re.compile(r"\b(?:would|could|if)\b")
_DISMISSED = re.compile(r"\b(?:it|this|that|which)(?: is|['’]s) (?:incorrect|wrong|not correct)")
_NEXT_OPTION = re.compile(
    r"\n|(?<=[a-z][.!;]) (?=(?:Option|Choice) \(?[A-Z]\b|\([A-Z]\) )|(?<=[\u4e00-\u9fff])[，；。]"
)


def _letter(match: re.Match[str]) -> str:
    return (match[1] or match[2]).upper()


def _lettered_lines(lines: list[str]) -> list[tuple[str, re.Match[str]]]:
    """Return those of the last 200 lines that begin with a letter, each with its match."""
    heads = ((line, _HEAD.match(line.lstrip("-# "))) for line in map(narrow, lines[-200:]))
    return [(line, head) for line, head in heads if head]


class Option(AnswerKind):
    """The expected answer is one or more letters. Their order counts only if the prompt says so."""

    def __init__(self, prompt: str, letters: Collection[str]) -> None:
        self._ordered = len(letters) > 1 and bool(_IN_ORDER.search(prompt))
        super().__init__(prompt, self._listed(letters))
        self.options = options_of(prompt)
        self._wants_several = len(letters) > 1

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        wanted, options = narrow(expected), options_of(prompt)
        match = _EXPECTED.fullmatch(wanted)
        if match and match[1]:
            return cls(prompt, match[1].upper())
        if match and match[2] and options.get(match[2]) == option_text(match[3]):
            return cls(prompt, match[2])
        if letters := [key for key, text in options.items() if text == option_text(expected)]:
            return cls(prompt, letters[0])
        chosen = read_letters(wanted, 0, options) if options or _LISTED.fullmatch(wanted) else None
        if chosen and not chosen.hedge and not wanted[chosen.end :].strip(EDGES):
            return cls(prompt, chosen.letters)
        return None

    def stated(self, mark: AnswerMark) -> Answer | None:
        text = narrow(mark.text)
        head, by_text = _HEAD.match(text), self._by_exact_text(first_sentence(text))
        if not by_text and (answer := self._several(text)):
            return answer
        is_initial = head and by_text and text[head.end() :].strip(".")  # "E. coli" is an example.
        if head and self._offered(_letter(head)) and not is_initial:
            return self._answer(_letter(head))
        if by_text or mark.how == "aside":
            return by_text
        sentence = first_sentence(text)
        if mark.how != "label":
            return self.mentioned(sentence)
        return self._by_letter(sentence) or self._by_texts(sentence)

    def mentioned(self, sentence: str) -> Answer | None:
        text = narrow(sentence)
        if self._rejects(text):
            clauses = re.split(r"[,;] ?| but | while ", text)
            praised = filter(_PRAISED.search, filterfalse(REJECTED.search, clauses))
            return first(map(self._by_letter, praised))
        picked = {answer for cue in _PICKS.finditer(text) if (answer := self._picked(text, cue))}
        if len(picked) == 1:
            return picked.pop()
        by_letter, by_text = self._by_letter(text), self._by_text(text)
        if by_letter and by_text and self._is_in_its_text(by_letter.text, by_text.text):
            return by_text
        return by_letter or by_text

    def opening(self, text: str) -> Answer | None:
        alone = narrow(text) if len(text) < 1000 else ""
        chosen = read_letters(alone, 0, self.options)
        if chosen and not alone[chosen.end :].strip(EDGES) and not self._by_exact_text(alone):
            return self._several(alone)
        lines = [narrow(line) for line in text.split("\n", 200)]
        heads = [head for line in lines if (head := _HEAD.match(line.lstrip("-# ")))]
        if not (heads and _HEAD.match(lines[0].lstrip("-# "))):
            return self._by_exact_text(first_sentence(text))
        rest = heads[0].string[heads[0].end() :]
        walks_through = len(heads) > 1 and _letter(heads[0]) == "A" and _letter(heads[1]) == "B"
        apart = len(lines) > 1 and not lines[1] and self._quotes(heads[0])
        if (walks_through and not apart) or (rest[:1] == " " and not self._restates(heads[0])):
            return None
        remark = first_sentence(rest)
        if self._rejects(remark) and (_DISMISSED.search(remark) or not remark.isascii()):
            return None
        return self.stated(AnswerMark("phrase", 0, 0, heads[0].string))

    def bold(self, text: str, sentence: str) -> Answer | None:
        lettered = _HEAD.match(text) or self._several(text)
        answer = self._by_exact_text(text) or (lettered and super().bold(text, sentence))
        return None if self._rejects(sentence) else answer or None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        verdicts = _lettered_lines(_NEXT_OPTION.split(text))
        accepted = (
            (line, head) for line, head in verdicts if not self._rejects(first_sentence(line))
        )
        heads = (self._letters_at(head) for line, head in accepted if _PRAISED.search(line))
        praised = {letter for letters in heads for letter in letters}
        listed = [
            head for _, head in _lettered_lines(text.split("\n")) if self._offered(_letter(head))
        ]
        quoted = [_letter(head) for head in listed if self._quotes(head)]
        if answer := self._all_of(praised) or self._all_of(quoted):
            return answer
        # Going through the options one by one picks none of them.
        if len(listed) > 1 and _letter(listed[-1]) > _letter(listed[-2]):
            parts = [part for part in parts if not _HEAD.match(narrow(part))]
        chosen = (part for part in reversed(parts) if _PRAISED.search(part))
        ends = likely_sentences(parts)
        ends.sort(key=lambda part: (not _PICKED.search(narrow(part)), bool(_SUPPOSES.search(part))))
        return first(map(self.mentioned, [*chosen, *ends]))

    def _quotes(self, head: re.Match[str]) -> bool:
        """Return whether the line is an option and nothing more."""
        rest = option_text(head.string[head.end() :]).strip(EDGES)
        return rest in ("", self.options.get(_letter(head)))

    def _restates(self, head: re.Match[str]) -> bool:
        """Return whether the option's text, or a word that backs it, follows the letter."""
        rest, option = head.string[head.end() :], self.options.get(_letter(head))
        return bool(
            re.match(r" (?:[-–—(]|because\b|since\b|is (?:correct|right)\b)", rest)
            or (option and option_text(rest).startswith(option))
        )

    def _rejects(self, sentence: str) -> bool:
        """Return whether the sentence calls an option wrong, unless that is what was asked for."""
        return bool(REJECTED.search(sentence.lower())) and not REJECTED.search(self.prompt.lower())

    def _offered(self, letter: str) -> bool:
        return not self.options or letter in self.options or letter == self.expected

    def _listed(self, letters: Iterable[str]) -> str:
        return ", ".join(letters if self._ordered else sorted(letters))

    def _answer(self, letters: Iterable[str]) -> Answer:
        listed = self._listed(letters)
        return Answer(listed, listed == self.expected)

    def _all_of(self, letters: Collection[str]) -> Answer | None:
        """Join letters from separate places into one answer, if the question has several."""
        fits = len(letters) == 1 or (self._wants_several and 1 < len(letters) != len(self.options))
        return self._answer(letters) if fits and all(map(self._offered, letters)) else None

    def _several(self, text: str, start: int = 0) -> Answer | None:
        if not (chosen := read_letters(text, start, self.options)):
            return None
        hedge = Answer(" or ".join(chosen.letters), False)
        return hedge if chosen.hedge else self._answer(chosen.letters)

    def _letters_at(self, head: re.Match[str]) -> Iterable[str]:
        chosen = read_letters(head.string, 0, self.options)
        return chosen.letters if chosen else _letter(head)

    def _picked(self, text: str, cue: re.Match[str]) -> Answer | None:
        match = _PICKED.match(text, cue.start())
        single = self._answer(_letter(match)) if match and self._offered(_letter(match)) else None
        return self._several(text, cue.end()) or single

    def _is_in_its_text(self, letter: str, option: str) -> bool:
        """Return whether the letter is a word in that option's text, as in "vitamin C"."""
        return letter.lower() in re.findall("[a-z]+", self.options.get(option, ""))

    def _by_exact_text(self, text: str) -> Answer | None:
        answer = option_text(text)
        letters = [letter for letter, option in self.options.items() if option == answer]
        return first(map(self._answer, sorted(letters, key=self.expected.__ne__)))

    def _by_letter(self, text: str) -> Answer | None:
        """Read the only letter in the text, or the only list of letters."""
        matches = [match for match in _ANY.finditer(text) if self._offered(_letter(match))]
        matches = [match for match in matches if not denied(text, match.start())]
        listed = read_letters(text, matches[0].start(), self.options) if matches else None
        if listed and listed.end >= matches[-1].end():
            return self._several(text, matches[0].start())
        letters = set(map(_letter, matches))
        return self._answer(letters) if len(letters) == 1 else None

    def _by_texts(self, text: str) -> Answer | None:
        """Read a list of options' texts and nothing else, as in "iron and copper"."""
        answers = [self._by_exact_text(part) for part in _AND.split(text, maxsplit=26)]
        letters = dict.fromkeys(answer.text for answer in answers if answer)
        return self._answer(letters) if all(answers) else None

    def _by_text(self, sentence: str) -> Answer | None:
        """Read the options whose texts occur here, other than within another option's text."""
        text = with_plain_typography(sentence.replace("$", ""))
        folded = text.casefold()
        mentions = {
            (letter, start, end)
            for letter, option in self.options.items()
            if option in folded
            for start, end in Term(option, self.prompt).mentions(text, strict=False)
        }
        spans = {(start, end) for _, start, end in mentions}
        letters = {letter for letter, start, end in mentions if not _is_nested(start, end, spans)}
        return self._all_of(sorted(letters))


def _is_nested(start: int, end: int, spans: set[tuple[int, int]]) -> bool:
    return any(left <= start and end <= right for left, right in spans - {(start, end)})
