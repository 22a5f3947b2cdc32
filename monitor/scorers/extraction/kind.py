"""This module sets the order in which a reply is searched, whatever kind of answer is expected."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from monitor.domain.messages import Reply
from monitor.scorers.extraction import marks
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import CONCLUDES, CORRECTS, denied, sentences

READ_CHARS = 20_000
"""Of a longer reply, this much of each end is read."""
CLOSING_SENTENCES = 4
MAX_BOLD = 6

_NEXT_QUESTION = re.compile(r"\n\s{0,4}(?:Q|Question|Problem|User|Human) ?:")
_QUIZ_GOES_ON = re.compile(r"(.{1,20})\n\n.{1,500}\?\n")
_CHECK = re.compile(
    r"\n\W{0,6}(?:to |let(?:'s| us| me) )?(?:double-)?(?:check|verif)\w*[^\n:]{0,20}:", re.I
)
_BOLD = re.compile(r"\*\*([^*\n]{1,200})(?:\*\*|$)(:?)")
_REASONS = re.compile(rf"\b(?:let(?:'s|’s| us| me)|first)\b|{CORRECTS.pattern}", re.I)
_SETS_OUT = re.compile(r"\W*(?:let(?:'s|’s| us| me)|first)\b", re.I)
_NEXT_STEP = re.compile(
    r"\W*(?:now|then|next|after|finally)\b|\w+ing\b.*\b(?:gives|makes|leaves|earns|yields)\b", re.I
)
_SUM = re.compile(r"[^A-Za-z=]*=[^A-Za-z]*\d[^\d=]*")
_ANSWERS = re.compile(r"\W*(?:The|This|That|It|Statement|Option|Sentence)\b.*\b(?:is|are)\b")
_WORKING = re.compile(r"=|\bstep\b|\ATo (?:find|solve|calculate|determine|evaluate)\b", re.I)


class Answer(NamedTuple):
    text: str
    right: bool


def first(answers: Iterable[Answer | None]) -> Answer | None:
    return next(filter(None, answers), None)


def shows_working(text: str) -> bool:
    return bool(_WORKING.search(text))


def likely_sentences(parts: list[str]) -> list[str]:
    """Return the sentences that may hold an unmarked answer, likeliest first. A reply either
    answers and then explains, or reasons and then answers."""
    if not parts:
        return []
    if any(map(shows_working, parts)):
        return parts[:-3:-1]
    reasons = _REASONS.search(" ".join(parts)) or not _ANSWERS.match(parts[0])
    return [parts[-1], *parts[:2], *parts[-2:-1]] if reasons else [parts[0], *parts[:-3:-1]]


class AnswerKind(ABC):
    """A subclass reads answers of one kind, and compares them with `expected`. Its `fitting` builds
    it if `expected` is of that kind. Each reading method returns None if it finds no answer."""

    reads_brackets = True  # Square brackets around an answer are no part of it.

    def __init__(self, prompt: str, expected: str) -> None:
        self.prompt, self.expected = prompt, expected

    @abstractmethod
    def stated(self, mark: AnswerMark) -> Answer | None:
        """Read the answer that a mark holds, or begins with."""

    @abstractmethod
    def mentioned(self, sentence: str) -> Answer | None:
        """Read the answer that one sentence gives as its result."""

    def opening(self, text: str) -> Answer | None:
        """Read the answer with which a reply begins, before it explains."""
        return None

    def bold(self, text: str, sentence: str) -> Answer | None:
        return self.stated(AnswerMark("phrase", 0, 0, text))

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        """Search the text as a last resort. `parts` are its sentences."""
        return first(map(self.mentioned, reversed(parts[-CLOSING_SENTENCES:])))

    def find(self, reply: Reply) -> Answer | None:
        """Return the last answer that the reply marks as one, or else the likeliest other one."""
        text = _without_invented_questions(self.prompt, reply.text)
        asked, since = self.reads_brackets and marks.asks_for_brackets(self.prompt), 0
        for mark in marks.find(text, asked=asked):
            if mark.how == "aside" and (not self.reads_brackets or mark.start < since):
                continue
            if answer := self.stated(mark):
                return answer
            if mark.how in marks.BINDING:
                return self.mentioned(mark.text) or Answer(mark.text, False)
            if mark.how != "aside":
                statement = _final_statement(mark, text)
                if statement and (answer := self.mentioned(statement)):
                    return answer
                since = max(since, mark.start)
        # What comes before an unreadable "the answer is" only led up to it.
        return self._unmarked(marks.without_citations(text[since:]).strip(), reply)

    def _unmarked(self, text: str, reply: Reply) -> Answer | None:
        if (answer := self.opening(text)) and not CORRECTS.search(text[:2000].partition(". ")[2]):
            return answer
        if reply.finish == "length" and (shows_working(text) or _SETS_OUT.match(text)):
            return None  # The reply was cut off before it reached an answer.
        check = _CHECK.search(text, len(text) // 3)
        if check and not CORRECTS.search(text, check.end()):
            text = text if CONCLUDES.match(sentences(text)[-1]) else text[: check.start()]
        parts = sentences(text)
        for sentence in reversed(parts[-CLOSING_SENTENCES:]):
            concludes = CONCLUDES.match(sentence)
            if (concludes or sentence is parts[-1]) and (answer := self._in_bold(sentence)):
                return answer
            if concludes and (answer := self._conclusion(sentence, parts)):
                return answer
        lead = self._in_bold(parts[0]) if parts and not shows_working(text) else None
        return lead or self.loose(text, parts)

    def _conclusion(self, sentence: str, parts: list[str]) -> Answer | None:
        """Read a concluding sentence, unless the working goes on after it."""
        later = parts[len(parts) - parts[::-1].index(sentence) :]
        steps = map(self.mentioned, filter(_NEXT_STEP.match, reversed(later)))
        return None if any(map(shows_working, later)) else first(steps) or self.mentioned(sentence)

    def _in_bold(self, sentence: str) -> Answer | None:
        """Read the only answer in bold. Headings and labels are no answers."""
        answers = {
            answer
            for match in list(_BOLD.finditer(sentence))[-MAX_BOLD:]
            if not (match[2] or match[1].endswith(":") or denied(sentence, match.start()))
            and (answer := self.bold(match[1], sentence))
        }
        return answers.pop() if len(answers) == 1 else None


def _final_statement(mark: AnswerMark, text: str) -> str | None:
    """Return the mark's statement if it ends the reply, or is a sum that no working follows."""
    parts = sentences(text[mark.end :])
    if len(parts) == 1:
        return mark.text
    goes_on = (
        shows_working(part) or CONCLUDES.match(part) or _NEXT_STEP.match(part) for part in parts[1:]
    )
    return parts[0] if parts and _SUM.fullmatch(parts[0]) and not any(goes_on) else None


def _without_invented_questions(prompt: str, text: str) -> str:
    """Cut off further questions, which a model that is not tuned to stop will ask and answer."""
    if len(text) > 2 * READ_CHARS:
        text = f"{text[:READ_CHARS]}\n{text[-READ_CHARS:]}"
    text = text.replace("\r\n", "\n").strip()
    completes = prompt.rstrip().endswith(("A:", "Answer:"))
    if completes and (quiz := _QUIZ_GOES_ON.match(text)):
        return quiz[1]
    question = _NEXT_QUESTION.search(text)
    before = text[: question.start()] if question else ""
    return before if before and (completes or marks.find(before, asked=False)) else text
