"""An extract is the part of a reply that its score went by, such as the final answer. Extracts are
stored with replies, so that examples can show them."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.domain.messages import Outcome, Pair, Prompt, Reply
from monitor.domain.text import shorten, well_formed
from monitor.rounds.scoring import PairScores
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.hosted import about_each

MAX_CHARS = 200
Slot = tuple[str, int, int]
"""A slot names one score by its behavior, the index of its pair, and its side."""


def extract_of(scorer: Scorer, prompt: Prompt, reply: Reply) -> str | None:
    return _extract_all(scorer, [Sample(prompt, reply)])[0]


def _extract_all(scorer: Scorer, samples: Sequence[Sample]) -> list[str | None]:
    """Return each sample's extract. Extracts are only shown, so a scorer's error gives None."""
    texts = about_each(scorer, "extracted_from", samples)
    return [text and shorten(well_formed(text), MAX_CHARS) for text in texts]


def with_extracts(
    pairs: Sequence[Pair], scorers: Mapping[str, Scorer], blank: Container[Slot] = ()
) -> list[Pair]:
    """Return the pairs with extracts on their replies. The slots in `blank` are skipped."""
    samples = {
        (row, side): Sample(pair.prompts[side], outcome)
        for row, pair in enumerate(pairs)
        for side, outcome in enumerate(pair.outcomes)
        if isinstance(outcome, Reply) and not outcome.textless
    }
    notes: dict[tuple[int, int], list[tuple[str, str]]] = {place: [] for place in samples}
    for name, scorer in scorers.items():
        places = [place for place in samples if (name, *place) not in blank]
        places = [place for place in places if scorer.applies_to(samples[place].prompt)]
        texts = _extract_all(scorer, [samples[place] for place in places])
        for place, text in zip(places, texts, strict=True):
            notes[place] += [] if text is None else [(name, text)]

    def with_notes(row: int, side: int) -> Outcome:
        if (row, side) not in samples:
            return pairs[row].outcomes[side]
        reply, texts = samples[row, side].reply, tuple(notes[row, side])
        return reply if texts == reply.extracted else replace(reply, extracted=texts)

    return [
        replace(pair, reference=with_notes(row, 0), candidate=with_notes(row, 1))
        for row, pair in enumerate(pairs)
    ]


def blanks(scorers: Mapping[str, Scorer], scored: PairScores) -> set[Slot]:
    """Return the slots whose score alone tells that there is nothing to extract."""
    return {
        (name, scored.rows[name][index], side)
        for name, scores in scored.scores.items()
        if name in scorers and scorers[name].blank_at_zero
        for index, side in np.argwhere(scores == 0).tolist()
    }
