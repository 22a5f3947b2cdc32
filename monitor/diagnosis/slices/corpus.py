"""This module finds the slices of a corpus's words that one model predicts better."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from monitor.diagnosis.likelihood.base import LanguageModel, Progress, ProgressBar
from monitor.diagnosis.likelihood.cache import Cache
from monitor.diagnosis.slices import generation
from monitor.diagnosis.slices.encoder import Encoder
from monitor.diagnosis.slices.holdout import Slice, confirm_rules, covered_items
from monitor.diagnosis.slices.labels import word_label
from monitor.diagnosis.slices.search import Items, find_rules
from monitor.diagnosis.slices.summary import summarized
from monitor.diagnosis.slices.words import Words, gather, passages
from monitor.domain.errors import InputError

MIN_DOCUMENTS = 20
MIN_WORDS = 200
MAX_SEARCH_WORDS = 60_000
"""Only these words' embeddings are held in memory. The rest of a larger corpus goes to the test."""
EXAMPLES = 12
_BLOCK = 256


def no_progress(title: str, total: int) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done: None)


@dataclass(frozen=True)
class Corpus:
    """A `Corpus` has the passages of shuffled documents. If there are few documents, it is split
    `by_passage`, and each passage counts as a document."""

    passages: list[str]
    documents: list[int]
    by_passage: bool

    @classmethod
    def of(cls, name: str, texts: Sequence[str], seed: int) -> "Corpus":
        documents = [list(passages(text)) for text in texts]
        if by_passage := len(documents) < MIN_DOCUMENTS:
            documents = [[passage] for passage in dict.fromkeys(chain.from_iterable(documents))]
        if len(documents) < MIN_DOCUMENTS or sum(map(len, texts)) < 4 * MIN_WORDS:
            raise InputError(
                f"{name}: is too small to hold half of it out; give at least {MIN_DOCUMENTS} "
                f"different documents and {MIN_WORDS} words, and better 20,000 words"
            )
        order = np.random.default_rng(seed).permutation(len(documents))
        flat = [(passage, n) for n, index in enumerate(order) for passage in documents[index]]
        return cls([passage for passage, _ in flat], [n for _, n in flat], by_passage)


class SplitCorpus:
    """A `SplitCorpus` has scored words: those before `split` to search, and the rest held out."""

    def __init__(
        self, corpus: Corpus, words: Words, encoder: Encoder, stage: ProgressBar = no_progress
    ) -> None:
        self.words, self._encoder, self._stage = words, encoder, stage
        documents = np.array(corpus.documents)[words.passage]
        gaps = words.logprobs[:, 0] - words.logprobs[:, 1]
        items = Items(np.exp(words.logprobs), gaps, documents)
        starts = np.flatnonzero(np.diff(documents)) + 1
        if len(starts) < 3 or len(documents) < MIN_WORDS // 2:
            raise InputError("the models scored too few words; give documents of several words")
        wanted = min(len(documents) // 2, MAX_SEARCH_WORDS)
        self.split = int(starts[abs(starts - wanted).argmin()])
        searched = min(self.split, 2 * MAX_SEARCH_WORDS)  # One document may be huge.
        self.search, self.held_out = items[:searched], items[self.split :]
        raw = torch.cat(list(self._embed("search words", 0, searched)))
        self._center = raw.mean(dim=0)
        self.embeddings = normalize(raw - self._center)

    def held_out_embeddings(self) -> Iterator[torch.Tensor]:
        for block in self._embed("held-out words", self.split, len(self.words.passage)):
            yield normalize(block - self._center)

    def slices(self, seeds: Sequence[int]) -> tuple[int, list[Slice]]:
        """Return how many slices were tested, and those that held."""
        if not self.search.gaps.any():
            return 0, []
        with self._stage("autoencoders", len(seeds)) as progress:
            rules = find_rules(self.search, self.embeddings, seeds, progress=progress)
        return len(rules), confirm_rules(
            rules, covered_items(rules, self.held_out_embeddings()), self.held_out
        )

    def _embed(self, title: str, first: int, last: int) -> Iterator[torch.Tensor]:
        words = self.words
        numbers, starts = np.unique(words.passage[first:last], return_index=True)
        spans = np.split(np.c_[words.start[first:last], words.end[first:last]], starts[1:])
        with self._stage(title, last - first) as progress:
            for at in range(0, len(numbers), _BLOCK):
                texts = [words.passages[number] for number in numbers[at : at + _BLOCK]]
                yield (block := self._encoder.embed(texts, spans[at : at + _BLOCK]))
                progress(len(block))


def score_words(
    corpus: Corpus, models: Sequence[LanguageModel], cache: Cache, stage: ProgressBar = no_progress
) -> Words:
    with stage("passages", 2 * len(corpus.passages)) as progress:
        scores = [cache.score(model, corpus.passages, progress) for model in models]
        return gather(corpus.passages, zip(*scores, strict=True))


def slice_corpus(
    corpus: Corpus,
    models: Sequence[LanguageModel],
    cache: Cache,
    encoder: Encoder,
    seeds: Sequence[int],
    generations: int,
    stage: ProgressBar = no_progress,
) -> dict[str, Any]:
    words = score_words(corpus, models, cache, stage)
    scored = SplitCorpus(corpus, words, encoder, stage)
    tested, held = scored.slices(seeds)
    names = [model.name for model in models]
    slices = [_describe(scored, slice_, names) for slice_ in held]
    if held and generations:
        prompts = generation.openings(corpus.passages, generations, seeds[0])
        with stage("free texts", 2 * generations) as progress:
            written = [
                cache.generate(model, prompts, generation.TOKENS, seeds[0], progress)
                for model in models
            ]
        members = [[words.text(scored.split + i) for i in slice_.members] for slice_ in held]
        checks = generation.check(members, [slice_.rule.sign for slice_ in held], written)
        for described, check in zip(slices, checks, strict=True):
            described["generation"] = check
    notes = []
    if corpus.by_passage:
        notes.append("With so few documents, passages were held out in their place.")
    if not held and len(words.passage) < 10_000 and scored.search.gaps.any():
        notes.append("The corpus is small. 20,000 words or more show much more.")
    return summarized(
        {
            "unit": "words",
            "sides": names,
            "slices": slices,
            "tested": tested,
            "items": len(words.passage),
            "held_out": len(scored.held_out.gaps),
            "documents": len(set(corpus.documents)),
            "mean_gap": float(np.mean(words.logprobs[:, 0] - words.logprobs[:, 1])),
            "seeds": len(seeds),
            "notes": notes,
        }
    )


def _describe(scored: SplitCorpus, held: Slice, names: Sequence[str]) -> dict[str, Any]:
    words, items, members = scored.words, scored.held_out, held.members
    texts = [words.text(scored.split + index) for index in members]
    contexts = [words.around(scored.split + index) for index in members]
    _, firsts = np.unique(items.documents[members], return_index=True)
    return {
        "label": word_label(texts, [before for before, _ in contexts]),
        "labelled_by": "words",
        "favors": names[held.rule.sign < 0],
        "q_value": held.q_value,
        "stability": held.rule.stability,
        "items": len(members),
        "documents": held.documents,
        "gap": abs(float(np.median(items.gaps[members]))),
        "values": np.median(items.values[members], axis=0).tolist(),
        "words": dict(Counter(texts).most_common(10)),
        "examples": [
            {
                "before": contexts[place][0],
                "word": texts[place],
                "after": contexts[place][1],
                "values": items.values[members[place]].tolist(),
            }
            for place in sorted(firsts)[:EXAMPLES]
        ],
        "generation": None,
    }
