"""The test, run on a file of recorded pairs."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from monitor.audit.scoring import score_pairs
from monitor.betting.shift_test import ShiftTest
from monitor.betting.witness import tied, ties_as_lost
from monitor.datasets.pairs import PairFile
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence
from monitor.domain.numbers import mean
from monitor.scorers.base import Scorer, Scores

CHUNK = 200
MAX_SCORE_BYTES = 2 << 30


@dataclass(frozen=True)
class Replay:
    """The outcome. For vector scores, the witness's values stand in for the scores.

    Attributes:
        pairs: In the whole file, as `means` is.
        scores: (pairs, side) of those tested, in the order tested, as `log_wealth` is.
    """

    evidence: Evidence
    pairs: int
    means: list[float]
    scores: Scores
    log_wealth: Scores
    vector: bool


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
) -> Replay:
    """`shuffle` is the seed of the order, or None for the file's own, which needs no memory."""
    chunks = _chunks(file, scorer)
    if shuffle is not None:
        everything = read_scores(file, scorer)
        order = np.random.default_rng(shuffle).permutation(len(everything))
        chunks = (everything[order[i : i + CHUNK]] for i in range(0, len(order), CHUNK))
    paths, shown, pairs, vector = [], [], 0, False
    for chunk in chunks:
        vector = chunk.ndim > 2
        room = len(chunk) if limit is None else max(limit - pairs, 0)
        tested = chunk[: 0 if stop_at_shift and test.evidence.shifted else room]
        x, y = ties_as_lost(tested).swapaxes(0, 1)
        trace = test.trace(x, y, lost=True, ties=tied(tested))
        paths.append(trace.log_wealth)
        shown.append(trace.values if vector else ties_as_lost(chunk))
        pairs += len(chunk)
    if not pairs:
        raise InputError(f"{file.path}: no row has these tags; check them")
    scores, evidence = np.concatenate(shown), test.evidence
    means = [mean(side[np.isfinite(side)]) for side in scores.T]
    return Replay(evidence, pairs, means, scores[: evidence.pairs], np.concatenate(paths), vector)


def _chunks(file: PairFile, scorer: Scorer | None) -> Iterator[Scores]:
    if scorer is None:
        numbers = file.scores()
        while chunk := list(islice(numbers, CHUNK)):
            yield np.array(chunk, dtype=np.float64)
        return
    if scorer.needs_epsilon or scorer.of_attempts:
        raise InputError("this scorer needs live endpoints; pair files hold only text")
    rows = (row for row in file.replies() if scorer.applies_to(row[1].prompt))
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
