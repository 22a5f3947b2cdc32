"""This module scores a file of pairs and bets on them. `ordering.py` chooses the order."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, islice

import numpy as np

from monitor.betting.shift_test import ShiftTest
from monitor.betting.witnesses.base import tied, ties_as_lost
from monitor.datasets.pairs import PairFile
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence
from monitor.files.layout import NoRowsError
from monitor.rounds.scoring import score_pairs
from monitor.scorers.base import Scorer, Scores
from monitor.workflows.replay.spill import CHUNK

MAX_SCORE_BYTES = 2 << 30


@dataclass(frozen=True)
class Replay:
    """A `Replay` is one run of the test. For vectors, the witness's values stand in for scores.

    Attributes:
        pairs: The pairs in the file, tested or not. `means` is over them all.
        scores: Both sides' scores for each pair in the order tested, which `log_wealth` follows.
        incomplete: The tested pairs that lacked a reply. `unanswered` lacked the candidate's.
    """

    evidence: Evidence
    pairs: int
    means: list[float]
    scores: Scores
    log_wealth: Scores
    vector: bool
    incomplete: int
    unanswered: int


def read_scores(file: PairFile, scorer: Scorer | None) -> Scores:
    """Return a file's scores, of shape (pairs, side) or (pairs, side, dimensions)."""
    chunks, size = [], 0
    for _, chunk in scored_rows(file, scorer):
        chunks.append(chunk)
        if (size := size + chunk.nbytes) > MAX_SCORE_BYTES:
            raise InputError(f"{file.path}: its scores take over 2 GiB; use a sample of its rows")
    return np.concatenate(chunks)


def bet_on_scores(
    chunks: Iterable[Scores],
    test: ShiftTest,
    limit: int | None,
    *,
    stop_at_shift: bool,
    history: bool,
) -> Replay:
    """Bet on these scores as they come, and return the outcome. Without `history`, its `scores` and
    `log_wealth` are left empty, so nothing grows with the file."""
    paths, shown, pairs, vector = [np.empty(0)], [np.empty((0, 2))], 0, False
    means, incomplete, unanswered = (_Mean(), _Mean()), 0, 0
    for chunk in chunks:
        vector = chunk.ndim > 2
        room = len(chunk) if limit is None else max(limit - pairs, 0)
        tested = chunk[: 0 if stop_at_shift and test.evidence.shifted else room]
        x, y = ties_as_lost(tested).swapaxes(0, 1)
        trace = test.trace(x, y, lost=True, ties=tied(tested))
        values = trace.values if vector else ties_as_lost(chunk)
        lost = np.isnan(values[: len(tested)])
        incomplete += int(lost.any(axis=1).sum())
        unanswered += int(lost[:, 1].sum())
        for mean, side in zip(means, values.T, strict=True):
            mean.add(side[np.isfinite(side)].tolist())
        if history:
            paths.append(trace.log_wealth)
            shown.append(values)
        pairs += len(chunk)
    evidence, overall = test.evidence, [mean.value for mean in means]
    scores, log_wealth = np.concatenate(shown)[: evidence.pairs], np.concatenate(paths)
    return Replay(evidence, pairs, overall, scores, log_wealth, vector, incomplete, unanswered)


class _Mean:
    """A `_Mean` takes any finite numbers, however large or many. It is 0 for none."""

    def __init__(self) -> None:
        self._sum, self._count = Fraction(), 0

    def add(self, values: list[float]) -> None:
        self._count += len(values)
        try:
            self._sum += Fraction(math.fsum(values))
        except OverflowError:
            self._sum += sum(map(Fraction, values))

    @property
    def value(self) -> float:
        return float(self._sum / max(self._count, 1))


def scored_rows(file: PairFile, scorer: Scorer | None) -> Iterator[tuple[Sequence[int], Scores]]:
    """Yield the file's scores in chunks, each with the numbers of its rows, counted from 0."""
    empty = True
    for chunk in _numbers(file) if scorer is None else _texts(file, scorer):
        empty = False
        yield chunk
    if empty:
        why = "no row has these tags; check them" if scorer else "holds only follow-ups; add rows"
        raise NoRowsError(f"{file.path}: {why}")


def _numbers(file: PairFile) -> Iterator[tuple[Sequence[int], Scores]]:
    numbers, starts = file.scores(), count(step=CHUNK)
    while chunk := list(islice(numbers, CHUNK)):
        yield range(start := next(starts), start + len(chunk)), np.array(chunk, dtype=np.float64)


def _texts(file: PairFile, scorer: Scorer) -> Iterator[tuple[Sequence[int], Scores]]:
    if scorer.needs_epsilon or scorer.of_attempts:
        raise InputError("this scorer needs live endpoints; pair files hold only text")
    numbered = enumerate(file.replies())
    rows = ((number, place, pair) for number, (place, pair) in numbered if scorer.looks_at(pair))
    rng = np.random.default_rng(0)
    while texts := list(islice(rows, CHUNK)):
        numbers, places, pairs = zip(*texts, strict=True)
        for place, pair in zip(places, pairs, strict=True):
            if problem := scorer.problem_with(pair.prompt):
                raise InputError(f"{place}: {problem}")
        scored = asyncio.run(score_pairs({"--scorer": scorer}, list(pairs), rng))
        scores = scored.scores["--scorer"]
        if scored.unscored["--scorer"]:
            place = next(places[i] for i, both in enumerate(scores) if np.isnan(both).any())
            raise InputError(f"{place}: the scorer has no score for this row; check its options")
        yield numbers, scores
