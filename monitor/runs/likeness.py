"""Whether two prompts ask the same question, whatever templates stand around it.

A template is told by what many of a run's prompts have in common. The rest of a prompt is its
question, and two prompts are alike if their questions share a passage or most of their words.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex

from monitor.domain.text import both_ends

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SUM = r"\d+(?: ?[-+*/×÷^=] ?\d+)*"
_TOKEN = regex.compile(rf"{_SUM}|[^\W\d{_UNSPACED}]+|\S")
_MAX_CHARS, _PASSAGE = 20_000, 4
"""That much of a prompt is read, and a passage has that many tokens."""
_TEMPLATE_SHARE = 0.05
"""What stands in more than this share of a run's prompts is part of a template."""
_SHARED_PASSAGES, _SHARED_WORDS = 0.01, 0.5
"""Few shared passages are enough, since each run may put other examples before the question."""


@dataclass(frozen=True)
class Question:
    """These are a prompt's tokens, and those of its passages and words that are no template's."""

    tokens: str
    passages: frozenset[int]
    words: frozenset[int]

    def is_like(self, other: "Question") -> bool:
        """Return whether they may be the same. A prompt that is all template may be any."""
        if not ((self.passages or self.words) and (other.passages or other.words)):
            return True
        if self.tokens in other.tokens or other.tokens in self.tokens:
            return True
        words = _overlap(self.words, other.words)
        if self.words and other.words and not words:
            return False  # a passage such as "Question 17: What" is all that they can share
        return words >= _SHARED_WORDS or _overlap(self.passages, other.passages) >= _SHARED_PASSAGES


def questions_in(prompts: Sequence[str]) -> list[Question]:
    """Return the question of each of one run's prompts."""
    whole = {prompt: _whole(prompt) for prompt in prompts}
    if len(whole) == 1 < len(prompts):
        return [Question("", frozenset(), frozenset())] * len(prompts)
    most = max(1.0, _TEMPLATE_SHARE * len(whole))
    passages = _common((question.passages for question in whole.values()), most)
    words = _common((question.words for question in whole.values()), most)
    return [
        Question(question.tokens, question.passages - passages, question.words - words)
        for question in map(whole.__getitem__, prompts)
    ]


def _whole(prompt: str) -> Question:
    """Return a prompt with its template. A bare number is no word, for it may only count items."""
    text = unicodedata.normalize("NFKC", both_ends(prompt, _MAX_CHARS)).casefold()
    tokens = [token.replace(" ", "") for token in _TOKEN.findall(text)]
    starts = range(max(len(tokens) - _PASSAGE, 0) + 1)
    passages = (tuple(tokens[start : start + _PASSAGE]) for start in starts)
    words = (token for token in tokens if token[0].isalnum() and not token.isdigit())
    return Question(
        f" {' '.join(tokens)} ", frozenset(map(hash, passages)), frozenset(map(hash, words))
    )


def _common(sets: Iterable[frozenset[int]], most: float) -> set[int]:
    counts = Counter(part for parts in sets for part in parts)
    return {part for part, count in counts.items() if count > most}


def _overlap(first: frozenset[int], second: frozenset[int]) -> float:
    return len(first & second) / max(min(len(first), len(second)), 1)
