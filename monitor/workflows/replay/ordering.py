"""This module chooses the order in which a file's pairs are tested, and gives the verdict.

The test's bound needs an order that does not depend on the scores. The order of time is one, and so
is a random one. So pairs go by their times, and those with equal times or none are shuffled. Only
that run can find a shift, and its chance of a false one is at most alpha in any file.

A shuffle dilutes a change that came late. So where the file's own order may be that of time, it is
tested too. If only that run fires, nobody can tell a sorted file from a changed model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from monitor.betting.shift_test import ShiftTest
from monitor.betting.state import Array
from monitor.datasets.pair_times import is_in_order, time_ranks
from monitor.datasets.pairs import PairFile
from monitor.incident.finding import Outcome
from monitor.scorers.base import Scorer
from monitor.workflows.replay.run import Replay, bet_on_scores, scored_rows
from monitor.workflows.replay.spill import spilled

Order = Literal["file", "time", "shuffled"]
MAX_INCOMPLETE = 0.1
"""If a larger share of the pairs lacks a reply, a test that finds no shift is undecided."""


@dataclass(frozen=True)
class Replayed:
    """`Replayed` is what the test made of a file.

    Attributes:
        result: The run that can find a shift, in the order that `order` names.
        alone: The file has no references, so only the candidate's replies can be lacking.
        sequence: The numbers of the pairs as they were tested, unless that was the file's order.
        in_order: The second run, in the file's own order, if one was needed.
        row: If that run fired, the row at which the change began, counted from 1.
    """

    result: Replay
    order: Order
    alone: bool
    sequence: Array | None = None
    in_order: Replay | None = None
    row: int | None = None

    @property
    def incomplete(self) -> int:
        return self.result.unanswered if self.alone else self.result.incomplete

    @property
    def verdict(self) -> Outcome:
        if self.result.evidence.shifted:
            return "shift"
        if self.incomplete == self.result.evidence.pairs:
            return "untested"
        gaps = self.incomplete > MAX_INCOMPLETE * self.result.evidence.pairs
        return "undecided" if self.row or gaps else "no_shift"

    @property
    def doubt(self) -> str | None:
        """Say why the verdict is `untested` or `undecided`, if it is."""
        unit = "row" if self.alone else "pair"
        if self.verdict == "untested":
            return f"Nothing was tested, since every {unit} lacks a reply."
        if self.verdict != "undecided":
            return None
        if self.row:
            return (
                "Undecided: either the file is sorted, or the model changed near row "
                f"{self.row:,}. The test fires in the file's order, and not when the rows are "
                "shuffled. Pass --in-order if they are in the order of time, or else --shuffle."
            )
        return (
            f"Undecided: {self.incomplete:,} of the {self.result.evidence.pairs:,} {unit}s lacked "
            "a reply, which can hide a large shift."
        )


def replay_file(
    file: PairFile,
    scorer: Scorer | None,
    new_test: Callable[[], ShiftTest],
    order: Order | None,
    seed: int = 0,
    limit: int | None = None,
    *,
    stop_at_shift: bool = False,
    history: bool = True,
) -> Replayed:
    """Test a file in the `order` that the user vouches for, or else in the one that it shows."""
    test, alone = new_test(), file.alone
    run = partial(bet_on_scores, limit=limit, stop_at_shift=stop_at_shift, history=history)
    if order == "file" or (order is None and is_in_order(file)):
        chunks = (scores for _, scores in scored_rows(file, scorer))
        return Replayed(run(chunks, test), "file", alone)
    with spilled(scored_rows(file, scorer), file.path) as spill:
        sequence, timed, maybe_in_order = spill.shuffled(seed), False, order is None
        if order is None and (ranks := time_ranks(file, spill.rows)) is not None:
            sequence = sequence[np.argsort(ranks[sequence], kind="stable")]
            timed, maybe_in_order = ranks.min() < ranks.max(), bool((np.diff(ranks) >= 0).all())
        result = run(spill.chunks(sequence), test)
        if not timed:
            result = replace(result, evidence=replace(result.evidence, onset=None))
        replayed = Replayed(result, "time" if timed else "shuffled", alone, sequence)
        if result.evidence.shifted or not maybe_in_order:
            return replayed
        in_order = run(spill.chunks(range(len(sequence))), new_test())
    if (detected_at := in_order.evidence.detected_at) is None:
        return replace(replayed, in_order=in_order)
    onset = detected_at - 1 if in_order.evidence.onset is None else in_order.evidence.onset
    result = replace(result, evidence=replace(result.evidence, cleared=False))
    return replace(replayed, result=result, in_order=in_order, row=int(spill.rows[onset]) + 1)
