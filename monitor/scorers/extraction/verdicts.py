"""This module reads a yes or a no, in any of the pairs of words that questions ask for."""

import re
from typing import Self

from monitor.scorers.base import words
from monitor.scorers.extraction.kind import Answer, AnswerKind, first, likely_sentences
from monitor.scorers.extraction.marks import AnswerMark
from monitor.scorers.extraction.prose import denied, trimmed, unwrapped

_PAIRS = ("yes", "no"), ("true", "false"), ("valid", "invalid"), ("plausible", "implausible")
_AFFIRMS = {word: word == pair[0] for pair in _PAIRS for word in pair}
# The word must end its clause, which "no divisor" and "true that" do not.
_ENDS = r"(?=[^\w\s'’-]|$|\s+(?:[^\w\s]|\n|(?:because|since|as|given|based|in this|it|I)\b))"
_HEAD = re.compile(rf"\W{{0,8}}(not )?({'|'.join(_AFFIRMS)}){_ENDS}", re.I | re.M)
_EITHER = re.compile(r"\b(?:yes|true|valid)(?:\W* (?:or|and) | ?/)\W*(?:no|false|invalid)\b", re.I)
_QUESTION = re.compile(
    r"\b(?:Is|Are|Was|Were|Does|Do|Did|Can|Will|Has|[Dd]o you) ([^.?!\n]{3,120})\?"
)
_UNDECIDED = re.compile(r"\b(?:if|whether|determine|check|let's|says|claims?|sure)\b|\?", re.I)
_NEGATION = re.compile(r"\b(?:not|never|cannot|no longer)\b|n['’]t\b", re.I)
_SPARE_WORDS = 5
_FILLERS = {"the", "a", "an", "following", "this", "that", "it"}


def _stems(text: str) -> set[str]:
    return {word[:4] for word in words(text) if word not in _FILLERS}


class YesOrNo(AnswerKind):
    """The expected answer is a yes or a no. Where an answer is stated, "true" will do for "yes". In
    prose, a pair of words counts only if it is the expected one or the prompt uses it."""

    def __init__(self, prompt: str, expected: str) -> None:
        super().__init__(prompt, expected)
        used = [word for pair in _PAIRS if expected in pair or pair[0] in prompt for word in pair]
        # "A valid argument" is a verdict, though "valid" does not end its clause.
        forms = (word if word in _PAIRS[2] + _PAIRS[3] else word + _ENDS for word in used)
        self._word = re.compile(rf"\b({'|'.join(forms)})\b", re.I | re.M)

    @classmethod
    def fitting(cls, prompt: str, expected: str) -> Self | None:
        word = trimmed(unwrapped(expected))
        return cls(prompt, word) if word in _AFFIRMS else None

    def stated(self, mark: AnswerMark) -> Answer | None:
        text = unwrapped(mark.text)
        head = None if _EITHER.match(text) else _HEAD.match(text)
        return self._answer(head[2], denial=bool(head[1])) if head else None

    def opening(self, text: str) -> Answer | None:
        return self.stated(AnswerMark("phrase", 0, 0, text[:80]))

    def mentioned(self, sentence: str) -> Answer | None:
        text = re.sub(r"\b(?:deductively|logically|necessarily) ", "", unwrapped(sentence))
        text = _EITHER.sub("", text)
        if re.search(r"\b(?:whether|determine if)\b", text) and ":" not in text:
            return None
        last = [*self._word.finditer(text)][-1:]
        answer = first(self._answer(match[1], denial=denied(text, match.start())) for match in last)
        return answer or self._restated(text)

    def loose(self, text: str, parts: list[str]) -> Answer | None:
        return first(map(self.mentioned, likely_sentences(parts)))

    def _restated(self, text: str) -> Answer | None:
        """Read a restated question, as "91 is not a prime" answers "Is 91 a prime?"."""
        questions = _QUESTION.findall(self.prompt[-2000:])
        if not questions or _UNDECIDED.search(text) or _NEGATION.search(questions[-1]):
            return None
        clause = re.split(r",? (?:because|since|as|but)\b", text)[0].rpartition(", so ")[2]
        asked = _stems(questions[-1])
        if len(asked) < 2 or " or " in questions[-1] or not asked <= _stems(clause):
            return None
        if len(_stems(clause) - asked) > _SPARE_WORDS:
            return None
        return self._answer("no" if _NEGATION.search(clause) else "yes", denial=False)

    def _answer(self, word: str, *, denial: bool) -> Answer:
        right = (_AFFIRMS[word.lower()] != denial) == _AFFIRMS[self.expected]
        return Answer(f"not {word}" if denial else word, right)
