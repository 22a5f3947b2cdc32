"""This module says what `slices` and `diff` need of a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

OTHER_TOOLS_ADVICE = "`identify` and `explain` need only sampled text, so use them instead"

Progress = Callable[[int], None]
ProgressBar = Callable[[str, int], AbstractContextManager[Progress]]
"""A `ProgressBar` takes a title and a total, and yields the function that advances it."""


@dataclass(frozen=True)
class TextLikelihood:
    """A `TextLikelihood` has an entry for each token of one text, as a model read it.

    `ends` are the offsets of the character after each token. They never fall, and the last is the
    text's length. The tokens of one multi-byte character share an end. `logprobs` are the tokens'
    log-probabilities, with NaN for a first token that nothing precedes.
    """

    ends: NDArray[np.int32]
    logprobs: NDArray[np.float32]


class LanguageModel(Protocol):
    """A local model's `identity` changes with its weights. A server's weights can change unseen."""

    name: str
    identity: str
    is_local: bool

    def score(self, texts: Sequence[str]) -> Iterator[tuple[int, TextLikelihood]]:
        """Yield each text's index and scores, in any order, as soon as they are known."""

    def generate(self, prompts: Sequence[str], max_tokens: int, seed: int) -> list[str]:
        """Return a continuation of each prompt, at temperature 1. A server gets no seed."""
