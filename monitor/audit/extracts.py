"""Noting on each reply what its scores went by, so that examples can show it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from monitor.domain.probes import Outcome, Pair, Prompt, Reply
from monitor.domain.text import shorten, well_formed
from monitor.scorers.base import Scorer

MAX_CHARS = 200


def extracts(scorer: Scorer) -> bool:
    return type(scorer).extracted_from is not Scorer.extracted_from


def extracted(scorer: Scorer, prompt: Prompt, reply: Reply) -> str | None:
    """It is only shown, so a scorer that fails at it costs no round."""
    with suppress(Exception):
        if (found := scorer.extracted_from(prompt, reply)) is not None:
            return shorten(well_formed(str(found)), MAX_CHARS)
    return None


def with_extracts(pairs: Sequence[Pair], scorers: Mapping[str, Scorer]) -> list[Pair]:
    def noted(prompt: Prompt, outcome: Outcome) -> Outcome:
        if not isinstance(outcome, Reply):
            return outcome
        mine = ((name, own) for name, own in scorers.items() if own.applies_to(prompt))
        found = ((name, extracted(own, prompt, outcome)) for name, own in mine)
        return replace(outcome, extracted=tuple((n, text) for n, text in found if text is not None))

    return [
        replace(p, reference=noted(p.prompt, p.reference), candidate=noted(p.prompt, p.candidate))
        for p in pairs
    ]
