"""This module cuts a corpus into words, each with both models' log-probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from monitor.diagnosis.likelihood.base import TextLikelihood
from monitor.scorers.base import UNSPACED

PASSAGE_BYTES = 768
"""No tokenizer makes more tokens than bytes, so a passage fits a context of 1,024."""
CONTEXT_CHARS = 60

_WORD = regex.compile(
    rf" ?[{UNSPACED}]\p{{M}}*| ?[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+| ?\p{{N}}+"
    r"| ?[^\s\p{L}\p{M}\p{N}]+|\s+?(?= \S)|\s+",
    regex.V1,
)


@dataclass(frozen=True)
class Words:
    """Word i is `passages[passage[i]][start[i]:end[i]]`, and `logprobs[i]` has its two scores."""

    passages: Sequence[str]
    passage: NDArray[np.int32]
    start: NDArray[np.int32]
    end: NDArray[np.int32]
    logprobs: NDArray[np.float32]

    def text(self, index: int) -> str:
        return self.passages[self.passage[index]][self.start[index] : self.end[index]]

    def around(self, index: int) -> tuple[str, str]:
        passage, start, end = self.passages[self.passage[index]], self.start[index], self.end[index]
        return passage[max(start - CONTEXT_CHARS, 0) : start], passage[end : end + CONTEXT_CHARS]


def split_words(text: str) -> list[str]:
    """Return runs of letters, digits, marks or white space. One space joins the word after it."""
    return _WORD.findall(text)


def passages(document: str) -> Iterator[str]:
    """Yield pieces that every model reads whole, cut after a line or sentence if one is near."""
    start = 0
    while start < len(document):
        piece = document[start : start + PASSAGE_BYTES].encode()[:PASSAGE_BYTES]
        text = piece.decode(errors="ignore")
        if start + len(text) < len(document):
            cuts = text.rfind("\n") + 1, text.rfind(". ") + 1, text.rfind(" ")
            text = text[: next((cut for cut in cuts if cut > len(text) // 2), len(text))]
        start += len(text)
        if text.strip():
            yield text


def align(
    text: str, scores: Sequence[TextLikelihood]
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return each word's span, and its log-probability under each model, summed over its tokens.

    Where any model has a token that straddles two words, they count as one. So all models'
    probabilities are of the very same characters. Words without a score are left out.
    """
    ends = np.cumsum([len(word) for word in split_words(text)], dtype=np.int32)
    for scored in scores:
        ends = ends[np.isin(ends, scored.ends)]
    logprobs = np.zeros((len(ends), len(scores)), dtype=np.float32)
    for column, scored in enumerate(scores):
        if len(ends):
            np.add.at(logprobs[:, column], np.searchsorted(ends, scored.ends), scored.logprobs)
    spans = np.stack([np.r_[0, ends][:-1], ends], axis=1).astype(np.int32)
    known = np.isfinite(logprobs).all(axis=1)
    return spans[known], logprobs[known]


def gather(texts: Sequence[str], scores: Iterable[Sequence[TextLikelihood]]) -> Words:
    aligned = [align(text, scored) for text, scored in zip(texts, scores, strict=True)]
    spans, logprobs = (np.concatenate(parts) for parts in zip(*aligned, strict=True))
    counts = [len(text_spans) for text_spans, _ in aligned]
    passage = np.repeat(np.arange(len(texts), dtype=np.int32), counts)
    return Words(texts, passage, spans[:, 0], spans[:, 1], logprobs)
