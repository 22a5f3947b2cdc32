"""What `slices` and `diff` need of a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

INSTEAD = "`identify` and `explain` need only sampled text, so use them instead"

Progress = Callable[[int], None]


@dataclass(frozen=True)
class TextLikelihood:
    """One text as a model read it.

    Attributes:
        ends: For each token, the offset of the character after it. They never fall, and the last
            is the text's length. The tokens of one multi-byte character share an end.
        logprobs: For each token, its log-probability after those before it. NaN for a first token
            that nothing precedes.
    """

    ends: NDArray[np.int32]
    logprobs: NDArray[np.float32]


class LanguageModel(Protocol):
    """`identity` changes with the weights if `lasting`. A server's weights can change unseen."""

    name: str
    identity: str
    lasting: bool

    def score(self, texts: Sequence[str]) -> Iterator[tuple[int, TextLikelihood]]:
        """Each text's index and scores, in any order, as soon as they are known."""

    def generate(self, prompts: Sequence[str], max_tokens: int, seed: int) -> list[str]:
        """A continuation of each prompt, sampled at temperature 1. A server gets no seed."""

    def close(self) -> None: ...
