"""This module works out the range of the scores, and so which interval applies."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from monitor.betting import yes_no
from monitor.betting.paired import Bound, Mixture, Student
from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.workflows.compare.readers.base import listed
from monitor.workflows.compare.readers.cells import MAX_SCORE
from monitor.workflows.compare.run import SEPARATOR, Run

Method = Literal["tango", "betting", "student"]
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"[\[( ]*({_NUMBER}) *(?:[,:;–-]|\.\.|to| ) *({_NUMBER})[]) ]*", re.I)
_ROUNDING = 1e-6
"""Arithmetic in single precision can leave a score this far outside its range."""


@dataclass(frozen=True)
class ScoreRange:
    """The range decides the `method`. With `student` none is known, and `low` and `high` are the
    extremes seen. `assumed` says that the range was inferred from the scores."""

    method: Method
    low: float
    high: float
    assumed: bool = False

    @property
    def known(self) -> bool:
        return self.method != "student"

    @property
    def bound(self) -> Bound:
        if self.method == "tango":
            return yes_no.exact
        return (Mixture if self.known else Student)(self.span)

    @property
    def span(self) -> float:
        return self.high - self.low


def parse_range(given: Any) -> tuple[float, float]:
    """Return a range from two numbers, or from a text like `0,10`, `0:10` or `1..5`."""
    ends = given
    if isinstance(given, str):
        ends = match.groups() if (match := _RANGE.fullmatch(given.replace("−", "-"))) else ()
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -MAX_SCORE <= low < high <= MAX_SCORE:
        raise InputError(
            f"--range {one_line(str(given), 60)}: give the lowest possible score and then the "
            "highest, like 0,10"
        )
    return low, high


def range_of(runs: tuple[Run, Run], stated: tuple[float, float] | None) -> ScoreRange:
    scores = np.concatenate([run.scores[~np.isnan(run.scores)] for run in runs])
    low, high = stated or (0.0, 1.0)
    slack = _ROUNDING * (high - low)
    unbounded = not stated and any(run.reader.unbounded for run in runs)
    for run in runs if stated else ():
        _check_within(run, low, high, slack)
    if unbounded or scores.min() < low - slack or scores.max() > high + slack:
        if len(metrics := sorted(set(runs[0].reader.metrics.values()))) > 1:
            raise InputError(
                f"{runs[0].reader.name}: its tasks have different metrics ({listed(metrics)}), and "
                "not all lie between 0 and 1, so they have no common mean; pass --metric"
            )
        return ScoreRange("student", float(scores.min()), float(scores.max()))
    two_valued = (low, high) == (0, 1) and bool(((scores == 0) | (scores == 1)).all())
    if two_valued and not any(run.has_repeats for run in runs):
        return ScoreRange("tango", 0.0, 1.0, assumed=not stated)
    return ScoreRange("betting", low, high, assumed=not stated)


def _check_within(run: Run, low: float, high: float, slack: float) -> None:
    if not len(rows := np.flatnonzero((run.scores < low - slack) | (run.scores > high + slack))):
        return
    key = list(run.keys)[run.items[rows[0]]].replace(SEPARATOR, " ")
    raise InputError(
        f"{run.reader.name}: the item {one_line(key, 80)!r} has the score {run.scores[rows[0]]:g}"
        f", outside the range from {low:g} to {high:g}; correct the score or --range"
        + (f". {run.reader.unbounded}" if run.reader.unbounded else "")
    )
