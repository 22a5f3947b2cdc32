"""One of a question's lettered options, given by its letter or by its text."""

import re
from functools import lru_cache
from typing import Self

from monitor.scorers.base import normalize
from monitor.scorers.extraction.kind import Answer, Kind, ends_of, first
from monitor.scorers.extraction.marks import Mark
from monitor.scorers.extraction.prose import (
    EDGES,
    denied,
    first_sentence,
    places,
    trimmed,
    unwrapped,
)

_LABEL = re.compile(r"(?:^[ \t*-]{0,4}|(?<=\s))[(\[]?([A-Za-z])(?:[)\]]\.?|[.:])\**[ \t]+", re.M)
_EXPECTED = re.compile(r"[(\[]?([A-Za-z])[)\]]?\.?|\(?([A-Z])[).:] (.+)|([A-Z](?:, ?[A-Z])+)")
# A letter that stands for itself: not the article, the pronoun, an initial or part of a formula.
_LETTER = (
    r"(?<![\w'’°\\/.-])(?:[(\[]([A-Za-z])[)\]]|([B-HJ-Z]|(?<=[a-z] )A"
    r"|[AI](?! (?!(?:is|was|and|or|because|since"
    r"|as|which|but|seems|fits)\b)[a-z\d])|[a-z](?=\)|[.,]?$))(?![\w'’(^+]|[-./]\w| ?=))"
)
_NAMED = r"(?i:(?:the )?(?:option|choice|letter|answer|statement)s? )"
_HEAD = re.compile(rf"(?:[\s$*\"'“{{]|\\[(\[]){{0,8}}{_NAMED}?{_LETTER}")
_MORE = re.compile(rf"[)$*]{{0,3}}(?:,? (?:and|or|&) |, ?){_NAMED}?{_LETTER}(?! (?:is|are)\b)")
_ANY = re.compile(_LETTER)
_PICKED = re.compile(
    r"(?i:\b(?:is|be|it['’]s|choose|pick|select|say|(?:go|going) with|match(?:es)?|leaves"
    rf"|(?:corresponds?|corresponding|closest) to):? ){_NAMED}?{_LETTER}"
)
_PRAISED = re.compile(
    r"(?<!not )(?<!n't )(?<!partly )(?<!partially )\b(?:correct|right|best)\b(?: (?:one|answer"
    r"|option|choice))?[.!)]*$|\bis (?:the )?correct\b|[-–—:.] Correct\b|[✓✔✅]"
)
_SUPPOSES = re.compile(r"\b(?:would|could|if)\b")
_REJECTED = re.compile(
    r"\b(?:incorrect|wrong|eliminat|rule[ds]? out|(?:not|n't) (?:correct|right))"
)
_DISMISSED = re.compile(r"\b(?:it|this|that|which)(?: is|['’]s) (?:incorrect|wrong|not correct)")
_NEXT_OPTION = re.compile(r"\n|(?<=[a-z][.!;]) (?=(?:Option|Choice) \(?[A-Z]\b|\([A-Z]\) )")


@lru_cache(256)
def options_of(prompt: str) -> dict[str, str]:
    """By letter. Earlier lists belong to a prompt's worked examples, so the last one counts."""
    runs: list[list[re.Match[str]]] = []
    for label in _LABEL.finditer(prompt):
        index = ord(label[1].upper()) - ord("A")
        opens_line = not label.start() or prompt[label.start() - 1] == "\n"
        if index == 0 and (opens_line or not runs or len(runs[-1]) != 1):
            runs.append([label])
        elif runs and index == len(runs[-1]):
            runs[-1].append(label)
    run = next((own for own in reversed(runs) if len(own) > 1), [])
    ends = [label.start() for label in run[1:]] + [len(prompt)]
    return {
        label[1].upper(): _plain(prompt[label.end() : end].partition("\n")[0])
        for label, end in zip(run, ends, strict=False)
    }


def _plain(text: str) -> str:
    return trimmed(unwrapped(text).replace("$", ""))


def _letter(match: re.Match[str]) -> str:
    return (match[1] or match[2]).upper()


def _led(lines: list[str]) -> list[tuple[str, re.Match[str]]]:
    """Those of the last lines that begin with a letter."""
    return [
        (own, m) for own in map(unwrapped, lines[-200:]) if (m := _HEAD.match(own.lstrip("-# ")))
    ]


class Option(Kind):
    """`expected` is a letter here, or several in order with commas between."""

    def __init__(self, prompt: str, expected: str) -> None:
        super().__init__(prompt, expected)
        self.options = options_of(prompt)

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        match, options = _EXPECTED.fullmatch(unwrapped(expected)), options_of(prompt)
        if match and match[1]:
            return cls(prompt, match[1].upper())
        if match and match[2] and options.get(match[2]) == _plain(match[3]):
            return cls(prompt, match[2])
        letters = [own for own, text in options.items() if text == _plain(expected)]
        if not letters and match and match[4] and options:
            return cls(prompt, ", ".join(sorted(re.findall("[A-Z]", match[4]))))
        return cls(prompt, letters[0]) if letters else None

    def stated(self, mark: Mark) -> Answer | None:
        said = unwrapped(mark.text)
        head, by_text = _HEAD.match(said), self._whole(first_sentence(said))
        is_initial = head and by_text and said[head.end() :].strip(".")  # as in "E. coli"
        if head and self._offered(_letter(head)) and not is_initial:
            letters, end = {_letter(head)}, head.end()
            while more := _MORE.match(said, end):
                letters.add(_letter(more))
                end = more.end()
            return self._answer(", ".join(sorted(letters)))
        if by_text or mark.how == "aside":
            return by_text
        sentence = first_sentence(said)
        return self.mentioned(sentence) if mark.how != "label" else self._by_letter(sentence)

    def mentioned(self, sentence: str) -> Answer | None:
        said = unwrapped(sentence)
        picked = [_letter(m) for m in _PICKED.finditer(said) if self._offered(_letter(m))]
        if self._rejects(said):
            kept = (c for c in re.split(r"[,;] | but | while ", said) if not _REJECTED.search(c))
            return first(self._by_letter(own) for own in kept if _PRAISED.search(own))
        if len(set(picked)) == 1:
            return self._answer(picked[0])
        by_letter, by_text = self._by_letter(said), self._by_text(said)
        if by_letter and by_text and by_letter.text.lower() in self.options[by_text.text].split():
            return by_text  # as in "vitamin C"
        return by_letter or by_text

    def opening(self, text: str) -> Answer | None:
        lines = [unwrapped(line) for line in text.split("\n", 200)]
        led = [m for line in lines if (m := _HEAD.match(line.lstrip("-# ")))]
        if not (led and _HEAD.match(lines[0].lstrip("-# "))):
            return self._whole(first_sentence(text))
        rest = led[0].string[led[0].end() :]
        walks_through = len(led) > 1 and _letter(led[0]) == "A" and _letter(led[1]) == "B"
        apart = len(lines) > 1 and not lines[1] and self._quotes(led[0])
        if (walks_through and not apart) or (rest[:1] == " " and not self._restates(led[0])):
            return None
        if self._rejects(own := first_sentence(rest)) and _DISMISSED.search(own):
            return None
        return self.stated(Mark("phrase", 0, 0, led[0].string))

    def bold(self, text: str, sentence: str) -> Answer | None:
        found = self._whole(text) or (_HEAD.match(text) and super().bold(text, sentence))
        return None if self._rejects(sentence) else found or None

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        led, verdicts = _led(text.split("\n")), _led(_NEXT_OPTION.split(text))
        kept = ((line, m) for line, m in verdicts if not self._rejects(first_sentence(line)))
        praised = {_letter(m) for line, m in kept if _PRAISED.search(line)}
        if len(praised) == 1 and self._offered(letter := praised.pop()):
            return self._answer(letter)
        listed = [m for _, m in led if self._offered(_letter(m))]
        if len(quoted := list(filter(self._quotes, listed))) == 1:
            return self._answer(_letter(quoted[0]))
        # Going through the options one by one picks none of them.
        if len(listed) > 1 and _letter(listed[-1]) > _letter(listed[-2]):
            parts = [part for part in parts if not _HEAD.match(unwrapped(part))]
        chosen = (part for part in reversed(parts) if _PRAISED.search(part))
        ends = ends_of(parts)
        ends.sort(
            key=lambda part: (not _PICKED.search(unwrapped(part)), bool(_SUPPOSES.search(part)))
        )
        return first(map(self.mentioned, [*chosen, *ends]))

    def _quotes(self, head: re.Match[str]) -> bool:
        """The line is an option and no more."""
        rest = _plain(head.string[head.end() :]).strip(EDGES)
        return rest in ("", self.options.get(_letter(head)))

    def _restates(self, head: re.Match[str]) -> bool:
        """After a letter and a space: its option's text, or a word that stands by it."""
        rest, own = head.string[head.end() :], self.options.get(_letter(head))
        return bool(
            re.match(r" (?:[-–—(]|because\b|since\b|is (?:correct|right)\b)", rest)
            or (own and _plain(rest).startswith(own))
        )

    def _rejects(self, sentence: str) -> bool:
        """Unless the question is which option is wrong."""
        return bool(_REJECTED.search(sentence.lower())) and not _REJECTED.search(
            self.prompt.lower()
        )

    def _offered(self, letter: str) -> bool:
        return not self.options or letter in self.options or letter == self.expected

    def _answer(self, letter: str) -> Answer:
        return Answer(letter, letter == self.expected)

    def _whole(self, text: str) -> Answer | None:
        letters = [letter for letter, own in self.options.items() if own == _plain(text)]
        return first(map(self._answer, sorted(letters, key=self.expected.__ne__)))

    def _by_letter(self, said: str) -> Answer | None:
        found = {_letter(m) for m in _ANY.finditer(said) if not denied(said, m.start())}
        letters = [letter for letter in found if self._offered(letter)]
        return self._answer(letters[0]) if len(letters) == 1 else None

    def _by_text(self, said: str) -> Answer | None:
        """The only option whose text stands here, other than as a part of another's."""
        text = normalize(said.replace("$", ""))
        spans = {letter: places(text, own)[:20] for letter, own in self.options.items()}
        every = [span for own in spans.values() for span in own]
        letters = [
            letter
            for letter, own in spans.items()
            if any(not any(a <= s[0] and s[1] <= b and (a, b) != s for a, b in every) for s in own)
        ]
        return self._answer(letters[0]) if len(letters) == 1 else None
