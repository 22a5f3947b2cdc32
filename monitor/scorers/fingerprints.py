"""These scorers give vectors, which move with any change of model at all."""

import zlib
from itertools import pairwise

import numpy as np
import regex
from pydantic import Field

from monitor.config.fields import Count, Number
from monitor.domain.examples import unescaped
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import UNSPACED, Scorer, Scores

SHARED, PER_PROMPT = 1024, 1024
MAX_CHARS = 8000
RANKS, TOKEN_BUCKETS = 4, 60
# A token is a word, a number, a sign, or one character of a script without spaces.
_TOKEN = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|\d+|\n|\S", regex.V1)


def _bucket(feature: str, buckets: int) -> int:
    return zlib.crc32(feature.encode(errors="replace")) % buckets


class Text(Scorer):
    """The vector marks the reply's words and word pairs, and how it opens for this very prompt."""

    vector = True

    per_prompt: bool = True

    def shape(self) -> tuple[int, ...]:
        return (SHARED + PER_PROMPT * self.per_prompt,)

    def remembered(self, scores: Scores) -> Scores:
        return scores[..., :SHARED]

    def score_one(self, prompt: Prompt, reply: Reply) -> Scores:
        # Tracers and servers escape the same arguments differently.
        calls = (f"{name} {unescaped(arguments or '{}')}" for name, arguments in reply.tool_calls)
        text = " ".join([reply.text, *calls])
        tokens = _TOKEN.findall(text[:MAX_CHARS])
        openings = [" ".join(tokens[:length]) for length in (1, 2, 3, 5)]
        shapes = [
            "0" if token.isdigit() else "a" if token[0].isalpha() else token for token in tokens[:4]
        ]
        form = [f"^{opening}" for opening in openings]
        form += [f"#{' '.join(shapes[:length])}" for length in range(1, 5)]
        form += [f"~{int(np.log2(1 + len(tokens)))}", f"!{reply.finish}"]
        words = {*tokens, *map(" ".join, pairwise([*tokens, "$"]))}
        vector = np.zeros(self.shape())
        vector[[_bucket(word, SHARED) for word in words]] = 1.0
        vector[[_bucket(feature, SHARED) for feature in form]] = 1.0
        if self.per_prompt:
            buckets = [
                _bucket(f"{prompt.key} {index} {opening}", PER_PROMPT)
                for index, opening in enumerate(openings)
            ]
            vector[SHARED:][buckets] = 1.0
        return vector


class Logprobs(Scorer):
    """The vector holds the first token's log-probabilities, which are compared prompt by prompt.

    It has the prompt's key, the highest log-probabilities in order, and for each token half its
    lead over the last one listed. So if no log-probability moves by more than some amount, no
    coordinate does, even when tokens change places or leave the list.
    """

    usual_epsilon = 0.15
    vector = True
    needs_epsilon = True

    top: Count = Field(5, ge=1, le=20)
    # The default covers the constant offsets of 0.15 that batching and prompt caches can give two
    # copies of one llama.cpp model.
    jitter: Number = Field(0.2, gt=0)

    def shape(self) -> tuple[int, ...]:
        return (1 + RANKS + TOKEN_BUCKETS,)

    def remembered(self, scores: Scores) -> Scores:
        return scores[..., 1:]

    def slack(self) -> float:
        return self.jitter

    def logprobs_needed(self) -> int:
        return self.top

    def score_one(self, prompt: Prompt, reply: Reply) -> Scores:
        if not reply.logprobs:
            return np.full(self.shape(), np.nan)
        top = sorted(reply.logprobs, key=lambda logprob: -logprob[1])[: self.top]
        values = np.array([value for _, value in top]).clip(-20.0, 0.0)
        leads = np.zeros(TOKEN_BUCKETS)
        buckets = [_bucket(token, TOKEN_BUCKETS) for token, _ in top]
        np.maximum.at(leads, buckets, (values - values[-1]) / 2)
        return np.r_[int(prompt.key[:12], 16), values.take(range(RANKS), mode="clip"), leads]
