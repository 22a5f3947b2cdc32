"""`score` scores a file of replies, and compares the scores with its labels."""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from monitor.datasets.replies import ReplyFile, ReplyRow
from monitor.domain.errors import InputError
from monitor.domain.examples import reply_text
from monitor.domain.reasoning import tidy
from monitor.domain.text import both_ends
from monitor.rounds.extracts import extract_of
from monitor.rounds.scoring import Calls, load_scorers, score_samples
from monitor.scorers.base import Sample, Scorer

CHUNK = 200
TEXT_CHARS = 600


class ScoredRow(NamedTuple):
    """A `ScoredRow` is a row with its score. `called` is the score turned into a label. If a judge
    gave no grade at all, `judge_said` is what it said instead."""

    row: ReplyRow
    score: float | None
    called: int | None
    extracted: str | None
    judge_said: str | None = None

    @property
    def disagrees(self) -> bool:
        """Return whether score and label differ. A reply with no score agrees with no label."""
        return self.row.label is not None and self.called != self.row.label

    def to_json(self) -> dict[str, Any]:
        return {
            "place": self.row.place,
            "id": self.row.prompt.id,
            "prompt": both_ends(self.row.prompt.text, TEXT_CHARS),
            "expected": self.row.prompt.expected,
            "reply": both_ends(reply_text(self.row.reply), TEXT_CHARS),
            "label": self.row.label,
            "score": self.score,
            "extracted": self.extracted,
        }


@dataclass
class ScoreTally:
    rows: int = 0
    unscored: int = 0
    mean: float = 0.0
    zeros: int = 0
    ones: int = 0
    disagreeing: int = 0
    wrongly_1: int = 0
    wrongly_0: int = 0

    def add(self, scored: ScoredRow) -> None:
        self.rows += 1
        if scored.score is None:
            self.unscored += 1
        else:
            self.mean += (scored.score - self.mean) / (self.rows - self.unscored)
        self.zeros += scored.row.label == 0
        self.ones += scored.row.label == 1
        self.disagreeing += scored.disagrees
        self.wrongly_1 += (scored.row.label, scored.called) == (0, 1)
        self.wrongly_0 += (scored.row.label, scored.called) == (1, 0)

    def summary(self) -> dict[str, Any]:
        def errors(count: int, of: int) -> dict[str, Any]:
            return {"count": count, "of": of, "share": count / of if of else None}

        labelled = self.zeros + self.ones
        return {
            "rows": self.rows,
            "unscored": self.unscored,
            "mean": round(self.mean, 12) if self.rows > self.unscored else None,
            "labelled": labelled,
            "agreement": (labelled - self.disagreeing) / labelled if labelled else None,
            "wrongly_1": errors(self.wrongly_1, self.zeros),
            "wrongly_0": errors(self.wrongly_0, self.ones),
        }


def score_file(file: ReplyFile, name: str, scorer: Scorer, threshold: float) -> Iterator[ScoredRow]:
    """Score the rows that have the scorer's tags. A score from `threshold` up is called 1."""
    if scorer.vector:
        raise InputError(f"{name} gives a vector, which means nothing for one reply; use `replay`")
    if scorer.pairwise:
        raise InputError(f"{name} compares two replies; try it with `check --probe`")
    if scorer.needs_epsilon or scorer.of_attempts:
        raise InputError(f"{name} needs live endpoints; try it with `check --probe`")
    asyncio.run(load_scorers({name: scorer}))
    rows, empty = (row for row in file.rows() if scorer.applies_to(row.prompt)), True
    while chunk := list(islice(rows, CHUNK)):
        empty = False
        for row in chunk:
            if problem := scorer.problem_with(row.prompt):
                raise InputError(f"{row.place}: {problem}")
        samples, calls = [Sample(row.prompt, tidy(row.reply)) for row in chunk], Calls()
        scores = asyncio.run(score_samples(name, scorer, samples, calls, None))
        answer = reply_text(calls[0][1]) if calls and not np.isfinite(scores).any() else None
        for row, sample, score in zip(chunk, samples, scores.tolist(), strict=True):
            extract = extract_of(scorer, *sample)
            if math.isfinite(score):
                yield ScoredRow(row, score, int(score >= threshold), extract)
            else:
                yield ScoredRow(row, None, None, extract, answer)
    if empty:
        raise InputError(f"{file.path}: no row has these tags; check them")
