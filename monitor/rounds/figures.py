"""This module puts a detected shift into figures, words and examples."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NotRequired, TypedDict

import numpy as np

from monitor.domain import sentences
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.episodes import path_of
from monitor.domain.examples import (
    call_text,
    direction_of,
    extracted_for,
    last_turn,
    ranked,
    reply_excerpts,
    scored,
)
from monitor.domain.excerpts import excerpts
from monitor.domain.incidents import MOVED, Estimate, Moved
from monitor.domain.messages import SIDES, Pair, Reply, Score
from monitor.domain.numbers import finite, mean
from monitor.domain.text import both_ends

EXAMPLE_CHARS = 600
_MAX_LISTED = 4
_SINGULAR = {"pairs": "pair", "replies": "reply", "rounds": "round"}


class AlertExample(TypedDict):
    prompt: str
    expected: list[str]
    logged: NotRequired[str]
    candidate_prompt: NotRequired[str]
    reference_link: NotRequired[str]
    candidate_link: NotRequired[str]
    reference_steps: NotRequired[str]
    candidate_steps: NotRequired[str]
    reference: str
    candidate: str
    reference_score: Score
    candidate_score: Score
    reference_extracted: str | None
    candidate_extracted: str | None
    reference_calls: list[str]
    candidate_calls: list[str]


class Figures(TypedDict):
    """The means and their change are present if any pair was compared. They are plain means of the
    pairs in which the shift was found, and so overstate it. The `estimate` does not."""

    moved: Moved
    estimate: NotRequired[Estimate]
    mean_reference: NotRequired[float]
    mean_candidate: NotRequired[float]
    change: NotRequired[float]
    pairs_compared: int
    examples: list[AlertExample]


def describe(
    behavior: BehaviorStatus, pairs: Sequence[Pair], before: Sequence[Pair] = ()
) -> Figures:
    """Return both sides' means and which way the candidate moved. The caller adds the examples.
    Against a history, the candidate's replies from `before` serve as the reference."""
    rows = scored(behavior.name, pairs)
    old, new = [x for x, _, _ in rows], [y for _, y, _ in rows]
    if behavior.history:
        old, new = (_candidate_scores(behavior, period) for period in (before, pairs))
    if not (old and new):
        return {"moved": "changed", "pairs_compared": 0, "examples": []}
    reference, candidate = mean(old), mean(new)
    way = 0
    if not behavior.vector:
        way = _unpaired_direction(old, new) if behavior.history else direction_of(rows)
    return {
        "moved": MOVED[way],
        "mean_reference": reference,
        "mean_candidate": candidate,
        "change": finite(candidate - reference),
        "pairs_compared": len(new),
        "examples": [],
    }


def most_different(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> list[Pair]:
    """Return each prompt's pair that differs most in the direction of the shift, largest first."""
    return [pairs[index] for index in ranked(behavior.name, pairs)]


def _candidate_scores(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> list[float]:
    return [y for pair in pairs if (y := pair.scores[behavior.name][1]) is not None]


def _unpaired_direction(old: Sequence[float], new: Sequence[float]) -> int:
    """Return 1 if unpaired scores have clearly risen, -1 if they have fallen, and otherwise 0."""
    unit = max(map(abs, [*old, *new])) or 1.0
    x, y = np.array(old) / unit, np.array(new) / unit
    gap, error = y.mean() - x.mean(), math.sqrt(x.var() / len(x) + y.var() / len(y))
    return int(np.sign(gap)) if abs(gap) > 1.5 * error else 0


def summarize(behavior: BehaviorStatus, figures: Figures, *, of_reference: bool = False) -> str:
    """Return a summary of a shift that has no incident, such as one in a file."""
    estimate, evidence, moved = figures.get("estimate"), behavior.evidence, figures["moved"]
    place, distance = sentences.where(behavior.group), evidence.distance_lower
    text = sentences.what_changed(
        behavior.name, place, moved, estimate, distance, of_reference=of_reference
    )
    if estimate and moved != "changed":
        text += f" {sentences.amount(estimate, of_reference)}."
    unit, scope = _SINGULAR.get(behavior.unit), "" if behavior.group is None else " of that group"
    began = f"; it began near {unit} {evidence.onset:,}" if evidence.onset else ""
    return f"{text} Detected after {evidence.detected_at:,} {behavior.unit}{scope}{began}."


def example(pair: Pair, behavior: BehaviorStatus) -> AlertExample:
    retried = (isinstance(reply, Reply) and reply.retried_losses for reply in pair.outcomes)
    notes = ["[after a retry] " if lost and behavior.scorer == "failed" else "" for lost in retried]
    old, new = reply_excerpts(*pair.outcomes, EXAMPLE_CHARS - max(map(len, notes)), behavior.name)
    made = (reply.tool_calls if isinstance(reply, Reply) else () for reply in pair.outcomes)
    both = zip_longest(*(map(call_text, calls[:_MAX_LISTED]) for calls in made), fillvalue="")
    calls = [excerpts(x, y, EXAMPLE_CHARS) for x, y in both]
    x, y = pair.scores[behavior.name]
    fields: AlertExample = {
        "prompt": both_ends(last_turn(pair.prompt), EXAMPLE_CHARS),
        "expected": [
            both_ends(answer, EXAMPLE_CHARS) for answer in pair.prompt.labels[:_MAX_LISTED]
        ],
        "reference": notes[0] + old,
        "candidate": notes[1] + new,
        "reference_score": x,
        "candidate_score": y,
        "reference_extracted": extracted_for(pair.reference, behavior.name),
        "candidate_extracted": extracted_for(pair.candidate, behavior.name),
        "reference_calls": [call for call, _ in calls if call],
        "candidate_calls": [call for _, call in calls if call],
    }
    for side, outcome in zip(SIDES, pair.outcomes, strict=True):
        more = {
            f"{side}_link": outcome.link,
            f"{side}_steps": both_ends(path_of(outcome), EXAMPLE_CHARS),
        }
        fields.update({key: text for key, text in more.items() if text})  # type: ignore[typeddict-item]
    if pair.candidate_prompt:
        fields["candidate_prompt"] = both_ends(last_turn(pair.candidate_prompt), EXAMPLE_CHARS)
    if logged := pair.prompt.logged:
        fields["logged"] = reply_excerpts(logged, pair.candidate, EXAMPLE_CHARS)[0]
    return fields
