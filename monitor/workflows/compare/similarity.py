"""This module tells whether two prompts ask the same question, whatever their templates.

A template is what many of a run's prompts have in common. The rest of a prompt is its question, and
two prompts are alike if their questions share a passage or most of their words.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import regex

from monitor.domain.text import both_ends
from monitor.scorers.base import UNSPACED

_SUM = r"\d+(?: ?[-+*/×÷^=] ?\d+)*"
_TOKEN = regex.compile(rf"{_SUM}|[^\W\d{UNSPACED}]+|\S")
_MAX_CHARS, _PASSAGE_TOKENS = 20_000, 4
_TEMPLATE_SHARE = 0.05
"""What stands in more than this share of a run's prompts is part of a template."""
_SHARED_PASSAGES, _SHARED_WORDS = 0.01, 0.5
"""Few shared passages are enough, since each run may put other examples before the question."""


@dataclass(frozen=True)
class Question:
    """A `Question` has a prompt's tokens, and its passages and words outside the template.

    Passages and words are held as hashes. `numbered` has the passages with a bare number in them.
    """

    tokens: str
    passages: frozenset[int]
    words: frozenset[int]
    numbered: frozenset[int] = frozenset()

    def is_like(self, other: "Question") -> bool:
        """Return whether they may be the same. A prompt that is all template may be any."""
        if not ((self.passages or self.words) and (other.passages or other.words)):
            return True
        if self.tokens in other.tokens or other.tokens in self.tokens:
            return True
        passages, words = self.passages & other.passages, self.words & other.words
        if self.words and other.words and not words:
            passages -= self.numbered  # "Question 17: What" may stand before any question.
        fewest_passages = max(min(len(self.passages), len(other.passages)), 1)
        fewest_words = max(min(len(self.words), len(other.words)), 1)
        return (
            len(passages) >= _SHARED_PASSAGES * fewest_passages
            or len(words) >= _SHARED_WORDS * fewest_words
        )


def questions_in(prompts: Sequence[str]) -> list[Question]:
    """Return the question of each of one run's prompts."""
    parsed = {prompt: _with_template(prompt) for prompt in prompts}
    if len(parsed) == 1 < len(prompts):
        return [Question("", frozenset(), frozenset())] * len(prompts)
    most = max(1.0, _TEMPLATE_SHARE * len(parsed))
    passages = _common((question.passages for question in parsed.values()), most)
    words = _common((question.words for question in parsed.values()), most)
    return [
        replace(question, passages=question.passages - passages, words=question.words - words)
        for question in map(parsed.__getitem__, prompts)
    ]


def _with_template(prompt: str) -> Question:
    """Return a prompt with its template. A bare number is no word, for it may only count items."""
    text = unicodedata.normalize("NFKC", both_ends(prompt, _MAX_CHARS)).casefold()
    tokens = [token.replace(" ", "") for token in _TOKEN.findall(text)]
    starts = range(max(len(tokens) - _PASSAGE_TOKENS, 0) + 1)
    passages = [tuple(tokens[start : start + _PASSAGE_TOKENS]) for start in starts]
    numbered = (passage for passage in passages if any(map(str.isdigit, passage)))
    words = (token for token in tokens if token[0].isalnum() and not token.isdigit())
    hashes = (frozenset(map(hash, parts)) for parts in (passages, words, numbered))
    return Question(f" {' '.join(tokens)} ", *hashes)


def _common(sets: Iterable[frozenset[int]], most: float) -> set[int]:
    counts = Counter(part for parts in sets for part in parts)
    return {part for part, count in counts.items() if count > most}
