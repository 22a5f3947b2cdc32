"""This module finds the items whose score changed most, and reads their texts in a second pass."""

import heapq
from dataclasses import dataclass, replace

import numpy as np

from monitor.betting.state import Array
from monitor.domain.examples import reply_text
from monitor.domain.messages import Outcome, Prompt, Reply
from monitor.workflows.compare.figures import PairedScores
from monitor.workflows.compare.joining import Join
from monitor.workflows.compare.readers.base import ItemTexts
from monitor.workflows.compare.run import SEPARATOR, Run

MAX_FLIPS = 100
"""A comparison keeps this many items that fell, and as many that rose."""


@dataclass(frozen=True)
class Flip:
    """A `Flip` is an item whose score fell or rose. Of repeats, it shows the reply whose score is
    nearest to their mean. `prompt` and the replies are None where a run does not hold them."""

    task: str | None
    id: str
    reference: float
    candidate: float
    prompt: Prompt | None
    reference_reply: Outcome | None
    candidate_reply: Outcome | None


def flips_of(join: Join, paired: PairedScores) -> tuple[Flip, ...]:
    """Return the items that fell and then those that rose, each with the largest change first."""
    keys, gaps = list(join.reference.keys), paired.gaps
    chosen = [index for way in (-1, 1) for index in _largest(way * gaps, join.x, keys)]
    x_texts = _texts(join.reference, join.x[chosen], paired.x[chosen])
    y_texts = _texts(join.candidate, join.y[chosen], paired.y[chosen])
    flips = []
    for index, x, y in zip(chosen, x_texts, y_texts, strict=True):
        task, _, id = keys[join.x[index]].rpartition(SEPARATOR)
        prompts = (texts.prompt for texts in (x, y) if texts)
        prompt = next((prompt for prompt in prompts if prompt.text or prompt.expected), None)
        scores = float(paired.x[index]), float(paired.y[index])
        flips.append(Flip(task or None, id, *scores, prompt, _reply(x), _reply(y)))
    return tuple(flips)


def _largest(changes: Array, items: Array, keys: list[str]) -> list[int]:
    """Return the largest changes' indexes. Ties go by key, shorter first, so 9 comes before 10."""
    moved = np.flatnonzero(changes > 0)
    if len(moved) > MAX_FLIPS:
        moved = moved[changes[moved] >= np.partition(changes[moved], -MAX_FLIPS)[-MAX_FLIPS]]
    named = zip(changes[moved].tolist(), map(keys.__getitem__, items[moved]), moved, strict=True)
    ranks = ((-change, len(key), key, int(index)) for change, key, index in named)
    return [rank[-1] for rank in heapq.nsmallest(MAX_FLIPS, ranks)]


def _texts(run: Run, items: Array, means: Array) -> list[ItemTexts | None]:
    if not (run.reader.has_texts and len(items)):
        return [None] * len(items)
    rows = np.flatnonzero(np.isin(run.items, items) & ~np.isnan(run.scores))
    mean_of = dict(zip(items.tolist(), means.tolist(), strict=True))
    ranks: dict[int, tuple[float, float, str]] = {}
    nearest: dict[int, ItemTexts] = {}
    for row, texts in run.texts(rows):
        item, score = int(run.items[row]), float(run.scores[row])
        words = texts.prompt.text + (reply_text(texts.reply) if texts.reply else "")
        rank = abs(score - mean_of[item]), score, words
        if item not in ranks or rank < ranks[item]:
            ranks[item], nearest[item] = rank, texts
    return list(map(nearest.get, items.tolist()))


def _reply(texts: ItemTexts | None) -> Outcome | None:
    if texts and texts.extracted and isinstance(texts.reply, Reply):
        return replace(texts.reply, extracted=(("", texts.extracted),))
    return texts.reply if texts else None
