"""One side, held as a few numbers for each item and none of its texts."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.runs.readers.base import Reader, Record, listed

SEPARATOR = "\0"
"""Stands between the task and the id in the key of an item that has a task."""


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        keys: Each item's number, by its key.
        marks: For each item, in this order: its task's index in `tasks`, the index of its tags in
            `tags`, and the hashes of its prompt and its target.
        items: For each record, its item's number. `positions` and `scores` run beside it.
    """

    reader: Reader
    keys: dict[str, int]
    tasks: list[str]
    tags: list[tuple[str, ...]]
    marks: Array
    items: Array
    positions: Array
    scores: Array

    @cached_property
    def tries(self) -> Array:
        """Records for each item."""
        return np.bincount(self.items, minlength=len(self.keys))

    @cached_property
    def scored(self) -> Array:
        return np.bincount(self.items[~np.isnan(self.scores)], minlength=len(self.keys))

    @cached_property
    def sums(self) -> Array:
        """Each item's scores are added in rising order, whatever the order of its rows."""
        known = np.flatnonzero(~np.isnan(self.scores))
        if self.has_repeats:
            known = known[np.argsort(self.scores[known])]
        return np.bincount(self.items[known], self.scores[known], minlength=len(self.keys))

    @property
    def has_repeats(self) -> bool:
        return bool(self.tries.max() > 1)


def collect(reader: Reader, records: Iterable[Record]) -> Run:
    keys: dict[str, int] = {}
    tasks: dict[str, int] = {}
    tag_sets: dict[tuple[str, ...], int] = {}
    marks, rows, scores = array("q"), array("q"), array("d")
    retagged: dict[int, set[str]] = {}
    for position, task, id, score, tags, question, answer, _ in records:
        item = keys.setdefault(f"{task}{SEPARATOR}{id}" if task else id, count := len(keys))
        tagged = tag_sets.setdefault(tags, len(tag_sets))
        if item == count:
            marks.extend((tasks.setdefault(task, len(tasks)), tagged, question, answer))
        else:
            at = 4 * item
            if marks[at + 1] != tagged:
                retagged.setdefault(item, set()).update(tags)
            if marks[at + 2] != question or marks[at + 3] != answer:
                # No one prompt is this item's, and the first would depend on the order of rows.
                marks[at + 2] = marks[at + 3] = 0
        if score is not None:
            rows.append(item)
            rows.append(position)
            scores.append(score)
    _check(reader, scores)
    table, known = np.array(marks).reshape(-1, 4), list(tag_sets)
    for item, more in retagged.items():
        known.append(tuple(more.union(known[table[item, 1]])))
        table[item, 1] = len(known) - 1
    items, positions = np.array(rows).reshape(-1, 2).T
    run = Run(reader, keys, list(tasks), known, table, items, positions, np.array(scores))
    if run.has_repeats:
        reader.check_repeats()
    return run


def _check(reader: Reader, scores: "array[float]") -> None:
    request = reader.request
    if not scores and request.metric and not reader.metrics:
        raise InputError(
            f"{reader.name}: has no metric {request.metric!r}; use one of: {listed(reader.others)}"
        )
    if not scores:
        why = "add rows, or check the scorer's tags" if request.replies else "add rows"
        raise InputError(f"{reader.name}: holds no items; {why}")
    if all(map(math.isnan, scores)):
        raise InputError(
            f"{reader.name}: none of its {len(scores):,} results has a score, for each is empty or "
            "an error; run it again, or pass another --metric or --scorer"
        )
