"""Noting on each reply what its scores went by, so that examples can show it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.audit.scoring import Scored
from monitor.domain.probes import Outcome, Pair, Prompt, Reply
from monitor.domain.text import shorten, well_formed
from monitor.isolation.guests import Lost
from monitor.scorers.base import Scorer
from monitor.scorers.hosted import overrides

MAX_CHARS = 200
Slot = tuple[str, int, int]
"""A behavior, the index of a pair, and a side."""


def extracts(scorer: Scorer) -> bool:
    return overrides(scorer, "extracted_from")


def extracted(scorer: Scorer, prompt: Prompt, reply: Reply) -> str | None:
    """It is only shown, so a scorer that fails at it costs no round."""
    try:
        found = scorer.extracted_from(prompt, reply)
        return None if found is None else shorten(well_formed(str(found)), MAX_CHARS)
    except Lost:  # to go on could cost a new process for each reply
        raise
    except Exception:
        return None


def with_extracts(
    pairs: Sequence[Pair], scorers: Mapping[str, Scorer], blank: Container[Slot] = ()
) -> list[Pair]:
    """No scorer reads a reply for which it is known to be `blank`."""

    def noted(row: int, side: int) -> Outcome:
        prompt, outcome = pairs[row].prompts[side], pairs[row].outcomes[side]
        if not isinstance(outcome, Reply) or outcome.textless:
            return outcome
        mine = (n for n in scorers if (n, row, side) not in blank and scorers[n].applies_to(prompt))
        found = ((name, extracted(scorers[name], prompt, outcome)) for name in mine)
        texts = tuple((name, text) for name, text in found if text is not None)
        return outcome if texts == outcome.extracted else replace(outcome, extracted=texts)

    return [
        replace(pair, reference=noted(row, 0), candidate=noted(row, 1))
        for row, pair in enumerate(pairs)
    ]


def blanks(scorers: Mapping[str, Scorer], scored: Scored) -> set[Slot]:
    """Where the score alone tells that there is nothing to show."""
    return {
        (name, scored.rows[name][index], side)
        for name, scores in scored.scores.items()
        if name in scorers and scorers[name].blank_at_zero
        for index, side in np.argwhere(scores == 0).tolist()
    }
