"""One or several of a question's lettered options, given by their letters or by their text."""

import re
from collections.abc import Iterable
from typing import Self

from monitor.scorers.extraction.kind import Answer, AnswerKind, ends_of, first
from monitor.scorers.extraction.letters import (
    LEAD,
    LETTER,
    NAMED,
    REJECTED,
    narrow,
    option_text,
    options_of,
    several,
)
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import EDGES, denied, first_sentence, typed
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


def _led(lines: list[str]) -> list[tuple[str, re.Match[str]]]:
    """Those of the last lines that begin with a letter."""
    return [
        (line, m) for line in map(narrow, lines[-200:]) if (m := _HEAD.match(line.lstrip("-# ")))
    ]


class Option(AnswerKind):
    """`expected` is a letter here, or several with commas between. Their order counts only if the
    prompt asks for one."""

    def __init__(self, prompt: str, letters: Iterable[str]) -> None:
        letters = list(letters)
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
        found = several(wanted, 0, options) if options or _LISTED.fullmatch(wanted) else None
        if found and not found.hedge and not wanted[found.end :].strip(EDGES):
            return cls(prompt, found.letters)
        return None

    def stated(self, mark: AnswerMark) -> Answer | None:
        said = narrow(mark.text)
        head, by_text = _HEAD.match(said), self._whole(first_sentence(said))
        if not by_text and (answer := self._several(said)):
            return answer
        is_initial = head and by_text and said[head.end() :].strip(".")  # as in "E. coli"
        if head and self._offered(_letter(head)) and not is_initial:
            return self._answer(_letter(head))
        if by_text or mark.how == "aside":
            return by_text
        sentence = first_sentence(said)
        if mark.how != "label":
            return self.mentioned(sentence)
        return self._by_letter(sentence) or self._by_texts(sentence)

    def mentioned(self, sentence: str) -> Answer | None:
        said = narrow(sentence)
        if self._rejects(said):
            kept = (c for c in re.split(r"[,;] ?| but | while ", said) if not REJECTED.search(c))
            return first(self._by_letter(clause) for clause in kept if _PRAISED.search(clause))
        picked = {answer for cue in _PICKS.finditer(said) if (answer := self._picked(said, cue))}
        if len(picked) == 1:
            return picked.pop()
        by_letter, by_text = self._by_letter(said), self._by_text(said)
        if by_letter and by_text and self._is_in_its_text(by_letter.text, by_text.text):
            return by_text
        return by_letter or by_text

    def opening(self, text: str) -> Answer | None:
        alone = narrow(text) if len(text) < 1000 else ""
        found = several(alone, 0, self.options)
        if found and not alone[found.end :].strip(EDGES) and not self._whole(alone):
            return self._several(alone)
        lines = [narrow(line) for line in text.split("\n", 200)]
        led = [m for line in lines if (m := _HEAD.match(line.lstrip("-# ")))]
        if not (led and _HEAD.match(lines[0].lstrip("-# "))):
            return self._whole(first_sentence(text))
        rest = led[0].string[led[0].end() :]
        walks_through = len(led) > 1 and _letter(led[0]) == "A" and _letter(led[1]) == "B"
        apart = len(lines) > 1 and not lines[1] and self._quotes(led[0])
        if (walks_through and not apart) or (rest[:1] == " " and not self._restates(led[0])):
            return None
        remark = first_sentence(rest)
        if self._rejects(remark) and (_DISMISSED.search(remark) or not remark.isascii()):
            return None
        return self.stated(AnswerMark("phrase", 0, 0, led[0].string))

    def bold(self, text: str, sentence: str) -> Answer | None:
        lettered = _HEAD.match(text) or self._several(text)
        found = self._whole(text) or (lettered and super().bold(text, sentence))
        return None if self._rejects(sentence) else found or None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        led, verdicts = _led(text.split("\n")), _led(_NEXT_OPTION.split(text))
        kept = ((line, m) for line, m in verdicts if not self._rejects(first_sentence(line)))
        heads = (self._letters_at(head) for line, head in kept if _PRAISED.search(line))
        praised = {letter for letters in heads for letter in letters}
        listed = [m for _, m in led if self._offered(_letter(m))]
        quoted = [_letter(head) for head in listed if self._quotes(head)]
        if answer := self._all_of(praised) or self._all_of(quoted):
            return answer
        # Going through the options one by one picks none of them.
        if len(listed) > 1 and _letter(listed[-1]) > _letter(listed[-2]):
            parts = [part for part in parts if not _HEAD.match(narrow(part))]
        chosen = (part for part in reversed(parts) if _PRAISED.search(part))
        ends = ends_of(parts)
        ends.sort(key=lambda part: (not _PICKED.search(narrow(part)), bool(_SUPPOSES.search(part))))
        return first(map(self.mentioned, [*chosen, *ends]))

    def _quotes(self, head: re.Match[str]) -> bool:
        """The line is an option and no more."""
        rest = option_text(head.string[head.end() :]).strip(EDGES)
        return rest in ("", self.options.get(_letter(head)))

    def _restates(self, head: re.Match[str]) -> bool:
        """After a letter and a space: its option's text, or a word that stands by it."""
        rest, option = head.string[head.end() :], self.options.get(_letter(head))
        return bool(
            re.match(r" (?:[-–—(]|because\b|since\b|is (?:correct|right)\b)", rest)
            or (option and option_text(rest).startswith(option))
        )

    def _rejects(self, sentence: str) -> bool:
        """Unless the question is which option is wrong."""
        return bool(REJECTED.search(sentence.lower())) and not REJECTED.search(self.prompt.lower())

    def _offered(self, letter: str) -> bool:
        return not self.options or letter in self.options or letter == self.expected

    def _listed(self, letters: Iterable[str]) -> str:
        return ", ".join(letters if self._ordered else sorted(letters))

    def _answer(self, letters: Iterable[str]) -> Answer:
        listed = self._listed(letters)
        return Answer(listed, listed == self.expected)

    def _all_of(self, letters: Iterable[str]) -> Answer | None:
        """Letters that stand apart are one answer only if the question has several."""
        found = list(letters)
        fits = len(found) == 1 or (self._wants_several and 1 < len(found) != len(self.options))
        return self._answer(found) if fits and all(map(self._offered, found)) else None

    def _several(self, said: str, start: int = 0) -> Answer | None:
        if not (found := several(said, start, self.options)):
            return None
        hedge = Answer(" or ".join(found.letters), False)
        return hedge if found.hedge else self._answer(found.letters)

    def _letters_at(self, head: re.Match[str]) -> Iterable[str]:
        found = several(head.string, 0, self.options)
        return found.letters if found else _letter(head)

    def _picked(self, said: str, cue: re.Match[str]) -> Answer | None:
        match = _PICKED.match(said, cue.start())
        one = self._answer(_letter(match)) if match and self._offered(_letter(match)) else None
        return self._several(said, cue.end()) or one

    def _is_in_its_text(self, letter: str, option: str) -> bool:
        """The letter is a part of that option's text, as in "vitamin C"."""
        return letter.lower() in re.findall("[a-z]+", self.options.get(option, ""))

    def _whole(self, text: str) -> Answer | None:
        said = option_text(text)
        letters = [letter for letter, option in self.options.items() if option == said]
        return first(map(self._answer, sorted(letters, key=self.expected.__ne__)))

    def _by_letter(self, said: str) -> Answer | None:
        """The only letter here, or the only list of them."""
        found = [m for m in _ANY.finditer(said) if self._offered(_letter(m))]
        found = [match for match in found if not denied(said, match.start())]
        listed = several(said, found[0].start(), self.options) if found else None
        if listed and listed.end >= found[-1].end():
            return self._several(said, found[0].start())
        letters = set(map(_letter, found))
        return self._answer(letters) if len(letters) == 1 else None

    def _by_texts(self, said: str) -> Answer | None:
        """A list of options' texts and nothing else, as in "iron and copper"."""
        found = [self._whole(item) for item in _AND.split(said, maxsplit=26)]
        letters = dict.fromkeys(answer.text for answer in found if answer)
        return self._answer(letters) if all(found) else None

    def _by_text(self, said: str) -> Answer | None:
        """The options whose texts stand here, other than as a part of another's."""
        text = typed(said.replace("$", ""))
        folded = text.casefold()
        spans = {
            letter: Term(option, self.prompt).mentions(text, strict=False)
            for letter, option in self.options.items()
            if option in folded
        }
        every = [span for found in spans.values() for span in found]
        return self._all_of(
            letter
            for letter, found in spans.items()
            if any(all(s == o or s[0] < o[0] or o[1] < s[1] for o in every) for s in found)
        )
