"""This module has CELL's two searches, which yield edits whose contrast exceeds delta."""

import math
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from monitor.diagnosis.explain.edits import Edits
from monitor.diagnosis.explain.trials import Trials

UNBEATABLE = 0.9
"""A contrast above this can hardly be beaten, so it goes to confirmation at once."""


class ScoredEdits(NamedTuple):
    contrast: float
    edits: Edits


def _best_first(candidates: Sequence[ScoredEdits]) -> list[ScoredEdits]:
    return sorted(candidates, key=lambda candidate: -candidate.contrast)


def _untouched(chunks: Sequence[range], edits: Edits) -> list[range]:
    taken = {edit.start for edit in edits}
    return [chunk for chunk in chunks if chunk.start not in taken]


def _shuffled(trials: Trials, chunks: Sequence[range]) -> list[range]:
    return [chunks[index] for index in trials.rng.permutation(len(chunks))]


async def _grow(trials: Trials, edits: Edits, chunk: range) -> ScoredEdits | None:
    grown = await trials.extend(edits, chunk) if trials.left else None
    return ScoredEdits(await trials.contrast(grown), grown) if grown else None


async def myopic(trials: Trials, chunks: Sequence[range]) -> AsyncGenerator[Edits]:
    """Try every remaining chunk, keep the best edit, and repeat."""
    best: Edits = ()
    while trials.left:
        sweep = []
        for chunk in _shuffled(trials, _untouched(chunks, best)):
            if candidate := await _grow(trials, best, chunk):
                if candidate.contrast > max(UNBEATABLE, trials.delta):
                    yield candidate.edits
                else:
                    sweep.append(candidate)
        if not sweep:
            return
        sweep = _best_first(sweep)
        for candidate in sweep:
            if candidate.contrast > trials.delta:
                yield candidate.edits
        best = sweep[0].edits


async def budgeted(trials: Trials, chunks: Sequence[range], radius: int) -> AsyncGenerator[Edits]:
    """Search in passes, each with up to twice the candidates of the last. Within a pass, give each
    candidate children with one more edit within `radius` chunks, keep the better half, and repeat.
    """
    budget = max(trials.left, 2)
    quota = int(budget / math.log2(budget))
    earlier: list[ScoredEdits] = []
    unvisited = _shuffled(trials, chunks)
    count, tried = 1, -1
    while trials.left and (unvisited or trials.tried > tried):
        tried = trials.tried
        count = max(2 * count if 2 * count <= quota else count, 2)
        alive = []
        for edits, chunk in _starts(trials, chunks, earlier, unvisited, count):
            if candidate := await _grow(trials, edits, chunk):
                alive.append(candidate)
                if candidate.contrast > trials.delta:
                    yield candidate.edits
        earlier += alive
        halvings = math.ceil(math.log2(count))
        for _ in range(halvings):
            families = []
            for parent in alive:
                near = _near(trials, chunks, parent.edits, radius, unvisited)
                children = []
                for chunk in near[: max(quota // (len(alive) * halvings), 1)]:
                    if chunk in unvisited:
                        unvisited.remove(chunk)
                    if child := await _grow(trials, parent.edits, chunk):
                        children.append(child)
                        if child.contrast > trials.delta:
                            yield child.edits
                earlier += children
                families.append(_best_first([*children, parent])[0])
            alive = _best_first(families)[: math.ceil(len(families) / 2)]


def _starts(
    trials: Trials,
    chunks: Sequence[range],
    earlier: Sequence[ScoredEdits],
    unvisited: list[range],
    count: int,
) -> list[tuple[Edits, range]]:
    """Return where to start: half extend the best candidates. Chunks are taken off `unvisited`."""
    ranked = (candidate.edits for candidate in _best_first(earlier))
    parents = [edits for edits in ranked if len(edits) < len(chunks)][: count // 2]
    starts = []
    for edits in [*parents, *[()] * (count - len(parents))]:
        chunk = unvisited.pop() if unvisited else _shuffled(trials, _untouched(chunks, edits))[0]
        starts.append((edits, chunk))
    return starts


def _near(
    trials: Trials, chunks: Sequence[range], edits: Edits, radius: int, unvisited: Sequence[range]
) -> list[range]:
    """Return the unedited chunks within `radius` of the latest edit, untried ones first."""
    center = edits[-1].start // len(chunks[0])
    near = _untouched(chunks[max(center - radius, 0) : center + radius + 1], edits)
    return sorted(_shuffled(trials, near), key=lambda chunk: chunk not in unvisited)


async def prune(trials: Trials, edits: Edits) -> tuple[Edits, bool]:
    """Return the edits without those that are not needed, and whether the calls were enough."""
    while smaller := await _smaller(trials, edits):
        edits = smaller
    return edits, trials.left > 0 or sum(edit.stop - edit.start for edit in edits) == 1


async def _smaller(trials: Trials, edits: Edits) -> Edits | None:
    others = {edit: tuple(other for other in edits if other != edit) for edit in edits}
    # The latest edit is the one that tipped the contrast, so it is often enough by itself.
    for subset in [edits[-1:], *others.values()] if len(edits) > 1 else []:
        if await trials.contrast(subset) > trials.delta:
            return subset
    for edit, rest in others.items():
        middle = (edit.start + edit.stop) // 2
        halves = [range(edit.start, middle), range(middle, edit.stop)]
        for half in halves if all(halves) else []:
            candidate = await _grow(trials, rest, half)
            if candidate and candidate.contrast > trials.delta:
                return candidate.edits
    return None
