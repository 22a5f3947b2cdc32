"""This module reads what a file of pairs says of the order in which they were drawn."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.datasets.pairs import TIME_FIELDS, PairFile
from monitor.domain.times import parse_time

_MIN_UNIX_TIME = 1e8
"""A smaller number under `time` may be a latency, which can correlate with the scores."""


def is_in_order(file: PairFile) -> bool:
    """Return whether every row is later than the one before it, in constant memory."""
    if _is_export(first := next(file.cells(), {})):
        stamps = (_number(cells.get("position")) for cells in file.cells())
    elif name := _time_field(first):
        stamps = (_time(name, cells.get(name), counters=True) for cells in file.cells())
    else:
        return False
    return all(earlier < later for earlier, later in pairwise(stamps))


def time_ranks(file: PairFile, rows: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Return these rows' ranks in time, which equal times share, or None if any has no time.

    An export's positions tell apart the pairs of one round.
    """
    first = next(file.cells(), {})
    if not (name := _time_field(first)):
        return None
    export = _is_export(first)

    def stamps() -> Iterator[tuple[float, float]]:
        for cells in file.cells():
            yield _time(name, cells.get(name)), _number(cells.get("position")) if export else 0.0

    table = np.fromiter(stamps(), (np.float64, 2))[rows]
    if not np.isfinite(table).all():
        return None
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


def _is_export(cells: Mapping[str, Any]) -> bool:
    """Return whether `export` or `gate --out` wrote this row, in any release."""
    return {"position", "time", "candidate_finish"} <= cells.keys()


def _time_field(cells: Mapping[str, Any]) -> str | None:
    times = ((name, _time(name, cells.get(name), counters=True)) for name in TIME_FIELDS)
    return next((name for name, time in times if math.isfinite(time)), None)


def _time(name: str, cell: Any, *, counters: bool = False) -> float:
    """Return a number or an ISO 8601 time as a number, and anything else as NaN."""
    if math.isfinite(number := _number(cell)):
        is_time = name != "time" or number >= _MIN_UNIX_TIME
        return number if is_time or (counters and number.is_integer()) else math.nan
    with suppress(ValueError, OverflowError):
        return parse_time(str(cell).strip())
    return math.nan


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan
