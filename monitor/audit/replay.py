"""The test, run on a file of recorded pairs."""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np

from monitor.audit.scoring import score_pairs
from monitor.betting.shift_test import ShiftTest
from monitor.betting.witness import tied, ties_as_lost
from monitor.datasets.pairs import PairFile
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence
from monitor.scorers.base import Scorer, Scores

CHUNK = 200
MAX_SCORE_BYTES = 2 << 30


@dataclass(frozen=True)
class Replay:
    """The outcome. For vector scores, the witness's values stand in for the scores.

    Attributes:
        pairs: In the whole file, as `means` is.
        scores: (pairs, side) of those tested, in the order tested, as `log_wealth` is.
        incomplete: Those tested that lacked a reply.
    """

    evidence: Evidence
    pairs: int
    means: list[float]
    scores: Scores
    log_wealth: Scores
    vector: bool
    incomplete: int = 0


def read_scores(file: PairFile, scorer: Scorer | None) -> Scores:
    """(pairs, side) or (pairs, side, dimensions). Texts are streamed; only scores are kept."""
    chunks, size = [], 0
    for chunk in _chunks(file, scorer):
        chunks.append(chunk)
        if (size := size + chunk.nbytes) > MAX_SCORE_BYTES:
            raise InputError(f"{file.path}: its scores take over 2 GiB; use a sample of its rows")
    return np.concatenate(chunks) if chunks else np.empty((0, 2))


def replay(
    file: PairFile,
    scorer: Scorer | None,
    test: ShiftTest,
    shuffle: int | None,
    limit: int | None = None,
    *,
    stop_at_shift: bool = False,
    history: bool = True,
) -> Replay:
    """`shuffle` is the seed of the order, or None for the file's own, which needs no memory.

    Without `history`, `scores` and `log_wealth` are left empty, so nothing grows with the file.
    """
    chunks = _chunks(file, scorer)
    if shuffle is not None:
        everything = read_scores(file, scorer)
        order = np.random.default_rng(shuffle).permutation(len(everything))
        chunks = (everything[order[i : i + CHUNK]] for i in range(0, len(order), CHUNK))
    paths, shown, pairs, vector = [np.empty(0)], [np.empty((0, 2))], 0, False
    means, incomplete = (_Mean(), _Mean()), 0
    for chunk in chunks:
        vector = chunk.ndim > 2
        room = len(chunk) if limit is None else max(limit - pairs, 0)
        tested = chunk[: 0 if stop_at_shift and test.evidence.shifted else room]
        x, y = ties_as_lost(tested).swapaxes(0, 1)
        trace = test.trace(x, y, lost=True, ties=tied(tested))
        values = trace.values if vector else ties_as_lost(chunk)
        incomplete += int(np.isnan(values[: len(tested)]).any(axis=1).sum())
        for mean, side in zip(means, values.T, strict=True):
            mean.add(side[np.isfinite(side)].tolist())
        if history:
            paths.append(trace.log_wealth)
            shown.append(values)
        pairs += len(chunk)
    if not pairs:
        raise InputError(f"{file.path}: no row has these tags; check them")
    evidence, whole = test.evidence, [mean.value for mean in means]
    scores, log_wealth = np.concatenate(shown)[: evidence.pairs], np.concatenate(paths)
    return Replay(evidence, pairs, whole, scores, log_wealth, vector, incomplete)


class _Mean:
    """Of any finite numbers, however large or many. It is 0 for none."""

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


def _chunks(file: PairFile, scorer: Scorer | None) -> Iterator[Scores]:
    if scorer is None:
        numbers = file.scores()
        while chunk := list(islice(numbers, CHUNK)):
            yield np.array(chunk, dtype=np.float64)
        return
    if scorer.needs_epsilon or scorer.of_attempts:
        raise InputError("this scorer needs live endpoints; pair files hold only text")
    rows = (row for row in file.replies() if scorer.looks_at(row[1]))
    rng = np.random.default_rng(0)
    while texts := list(islice(rows, CHUNK)):
        for place, pair in texts:
            if problem := scorer.problem_with(pair.prompt):
                raise InputError(f"{place}: {problem}")
        scored = asyncio.run(score_pairs({"--scorer": scorer}, [pair for _, pair in texts], rng))
        scores = scored.scores["--scorer"]
        if scored.unscored["--scorer"]:
            blank = (p for (p, _), own in zip(texts, scores, strict=True) if np.isnan(own).any())
            place = next(blank)
            raise InputError(f"{place}: the scorer has no score for this row; check its options")
        yield scores
