"""The items whose score changed most, with their texts from a second pass over the runs."""

import heapq
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.domain.examples import reply_text
from monitor.domain.messages import Outcome, Prompt, Reply
from monitor.workflows.compare.figures import PairedScores
from monitor.workflows.compare.joining import Join
from monitor.workflows.compare.readers.base import ItemTexts
from monitor.workflows.compare.run import SEPARATOR, Run

MAX_FLIPS = 100
"""Of those that fell, and of those that rose."""


@dataclass(frozen=True)
class Flip:
    """An item whose score fell or rose. Of an item's repeats, the reply is that whose score is
    nearest to their mean. `prompt` and the replies are None where a run does not hold them."""

    task: str | None
    id: str
    reference: float
    candidate: float
    prompt: Prompt | None
    reference_reply: Outcome | None
    candidate_reply: Outcome | None


def flips_of(join: Join, paired: PairedScores) -> tuple[Flip, ...]:
    """Those that fell and then those that rose, each with the largest change first."""
    keys, gaps = list(join.reference.keys), paired.gaps
    chosen = [index for way in (-1, 1) for index in _largest(way * gaps, join.x, keys)]
    ours = _texts(join.reference, join.x[chosen], paired.x[chosen])
    theirs = _texts(join.candidate, join.y[chosen], paired.y[chosen])
    flips = []
    for index, x, y in zip(chosen, ours, theirs, strict=True):
        task, _, id = keys[join.x[index]].rpartition(SEPARATOR)
        prompts = [own.prompt for own in (x, y) if own and (own.prompt.text or own.prompt.expected)]
        scores = float(paired.x[index]), float(paired.y[index])
        flips.append(
            Flip(task or None, id, *scores, next(iter(prompts), None), _reply(x), _reply(y))
        )
    return tuple(flips)


def _largest(changes: Array, items: Array, keys: list[str]) -> list[int]:
    """Equal changes go by their keys, shorter ones first, so that 9 comes before 10."""
    found = np.flatnonzero(changes > 0)
    if len(found) > MAX_FLIPS:
        found = found[changes[found] >= np.partition(changes[found], -MAX_FLIPS)[-MAX_FLIPS]]
    named = zip(changes[found].tolist(), map(keys.__getitem__, items[found]), found, strict=True)
    ranks = ((-change, len(key), key, int(index)) for change, key, index in named)
    return [rank[-1] for rank in heapq.nsmallest(MAX_FLIPS, ranks)]


def _texts(run: Run, items: Array, means: Array) -> list[ItemTexts | None]:
    if not (run.reader.has_texts and len(items)):
        return [None] * len(items)
    rows = np.flatnonzero(np.isin(run.items, items) & ~np.isnan(run.scores))
    wanted = dict(zip(run.positions[rows].tolist(), rows.tolist(), strict=True))
    mean_of, last = dict(zip(items.tolist(), means.tolist(), strict=True)), max(wanted)
    nearest: dict[int, list[tuple[float, float, str, ItemTexts]]] = defaultdict(list)
    for record in run.reader.records(wanted):
        if (row := wanted.get(record.position)) is not None:
            item, score = int(run.items[row]), float(run.scores[row])
            with suppress(InputError):  # the texts are only shown, so an odd one costs no verdict
                texts = run.reader.texts(record)
                words = texts.prompt.text + (reply_text(texts.reply) if texts.reply else "")
                own = abs(score - mean_of[item]), score, words, texts
                nearest[item] = [min([*nearest[item], own], key=lambda own: own[:3])]
        if record.position >= last:
            break
    return [nearest[item][0][-1] if nearest[item] else None for item in items.tolist()]


def _reply(texts: ItemTexts | None) -> Outcome | None:
    if texts and texts.extracted and isinstance(texts.reply, Reply):
        return replace(texts.reply, extracted=(("", texts.extracted),))
    return texts.reply if texts else None
