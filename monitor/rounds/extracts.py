"""Noting on each reply what its scores went by, so that examples can show it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.domain.messages import Outcome, Pair, Prompt, Reply
from monitor.domain.text import shorten, well_formed
from monitor.rounds.scoring import PairScores
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.hosted import about_each, overrides

MAX_CHARS = 200
Slot = tuple[str, int, int]
"""A behavior, the index of a pair, and a side."""


def extracts(scorer: Scorer) -> bool:
    return overrides(scorer, "extracted_from")


def extracted(scorer: Scorer, prompt: Prompt, reply: Reply) -> str | None:
    return _extracted(scorer, [Sample(prompt, reply)])[0]


def _extracted(scorer: Scorer, samples: Sequence[Sample]) -> list[str | None]:
    """It is only shown, so a scorer that fails at it costs no round."""
    found = about_each(scorer, "extracted_from", samples)
    return [text and shorten(well_formed(text), MAX_CHARS) for text in found]


def with_extracts(
    pairs: Sequence[Pair], scorers: Mapping[str, Scorer], blank: Container[Slot] = ()
) -> list[Pair]:
    """No scorer reads a reply for which it is known to be `blank`."""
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
        texts = _extracted(scorer, [samples[place] for place in places])
        for place, text in zip(places, texts, strict=True):
            notes[place] += [] if text is None else [(name, text)]

    def noted(row: int, side: int) -> Outcome:
        if (row, side) not in samples:
            return pairs[row].outcomes[side]
        reply, texts = samples[row, side].reply, tuple(notes[row, side])
        return reply if texts == reply.extracted else replace(reply, extracted=texts)

    return [
        replace(pair, reference=noted(row, 0), candidate=noted(row, 1))
        for row, pair in enumerate(pairs)
    ]


def blanks(scorers: Mapping[str, Scorer], scored: PairScores) -> set[Slot]:
    """Where the score alone tells that there is nothing to show."""
    return {
        (name, scored.rows[name][index], side)
        for name, scores in scored.scores.items()
        if name in scorers and scorers[name].blank_at_zero
        for index, side in np.argwhere(scores == 0).tolist()
    }
