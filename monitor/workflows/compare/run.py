"""This module holds one side's run as a few numbers for each item, and none of its texts."""

import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.workflows.compare.readers.base import ItemTexts, Reader, Record, listed

SEPARATOR = "\0"
"""The separator stands between the task and the id in the key of an item that has a task."""
_BLOCK = 32
"""Records are taken this many at a time. More would keep the garbage collector busy."""
_NOT_RUN, _MAX_CHECKED = -1, 200


@dataclass(frozen=True)
class Run:
    """A `Run` holds one side's scores. Records with the same key are repeats of one item.

    Attributes:
        keys: Each item's number, by its key.
        codes: For each item, in this order: its task's index in `tasks`, the index of its tags in
            `tags`, and the hashes of its prompt and its target.
        items: For each record, its item's number. `positions` and `scores` run beside it.
    """

    reader: Reader
    keys: dict[str, int]
    tasks: list[str]
    tags: list[tuple[str, ...]]
    codes: Array
    items: Array
    positions: Array
    scores: Array

    @cached_property
    def counts(self) -> Array:
        """Return the number of records of each item."""
        return np.bincount(self.items, minlength=len(self.keys))

    @cached_property
    def scored(self) -> Array:
        return np.bincount(self.items[~np.isnan(self.scores)], minlength=len(self.keys))

    @cached_property
    def sums(self) -> Array:
        """Return each item's sum. Scores are added in rising order, so row order cannot matter."""
        known = np.flatnonzero(~np.isnan(self.scores))
        if self.has_repeats:
            known = known[np.argsort(self.scores[known])]
        return np.bincount(self.items[known], self.scores[known], minlength=len(self.keys))

    @property
    def has_repeats(self) -> bool:
        return bool(self.counts.max() > 1)

    def texts(self, rows: Array) -> Iterator[tuple[int, ItemTexts]]:
        """Read these records again, and yield their texts. Texts in an odd form are left out."""
        wanted = dict(zip(self.positions[rows].tolist(), rows.tolist(), strict=True))
        last = max(wanted, default=0)
        for record in self.reader.records(wanted):
            if record.position in wanted:
                with suppress(InputError):
                    yield wanted[record.position], self.reader.texts(record)
            if record.position >= last:
                break


def collect_run(reader: Reader, rescored: Iterator[Record] | None = None) -> Run:
    records = rescored or reader.records()
    keys: dict[str, int] = {}
    tasks: dict[str, int] = {}
    tag_sets: dict[tuple[str, ...], int] = {}
    columns, scores = [array("q") for _ in range(6)], array("d")
    while block := list(islice(records, _BLOCK)):
        positions, task_names, ids, results, tags, questions, answers, _ = zip(*block, strict=True)
        if any(task_names):
            both = zip(task_names, ids, strict=True)
            ids = tuple(f"{task}{SEPARATOR}{id}" if task else id for task, id in both)
        if None in results:
            positions = tuple(np.where([score is None for score in results], _NOT_RUN, positions))
            results = tuple(math.nan if score is None else score for score in results)
        numbered = _numbers(keys, ids), _numbers(tasks, task_names), _numbers(tag_sets, tags)
        for column, values in zip(columns, (positions, *numbered, questions, answers), strict=True):
            column.extend(values)
        scores.extend(results)
    places, items, *codes = map(np.asarray, columns)
    ran, known = places != _NOT_RUN, list(tag_sets)
    _check(reader, run_scores := np.asarray(scores)[ran])
    table = _by_item(items, np.stack(codes, axis=1), len(keys), known)
    run = Run(reader, keys, list(tasks), known, table, items[ran], places[ran], run_scores)
    if run.has_repeats:
        repeated = np.flatnonzero(run.counts > 1)
        some = repeated[:: 1 + len(repeated) // _MAX_CHECKED]
        checked = np.isin(run.items, some)
        items, positions = run.items[checked], run.positions[checked]
        reader.check_repeats([positions[items == item][:_MAX_CHECKED].tolist() for item in some])
    return run


def _numbers(known: dict[Any, int], values: Sequence[Any]) -> list[int]:
    """Return each value's number in `known`, giving new values the next numbers."""
    return [known.setdefault(value, len(known)) for value in values]


def _by_item(items: Array, codes: Array, count: int, tag_sets: list[tuple[str, ...]]) -> Array:
    """Return each item's codes. If its records disagree, it has all their tags, and no hashes."""
    if count == len(items):
        return codes
    table = np.empty((count, codes.shape[1]), np.int64)
    table[items] = codes
    odd = codes != table[items]
    table[items[odd[:, 2:].any(axis=1)], 2:] = 0
    for item, tags in np.unique(np.c_[items, codes[:, 1]][odd[:, 1]], axis=0):
        tag_sets.append(tuple({*tag_sets[table[item, 1]], *tag_sets[tags]}))
        table[item, 1] = len(tag_sets) - 1
    return table


def _check(reader: Reader, scores: Array) -> None:
    request = reader.request
    if not len(scores) and request.metric and not reader.metrics:
        raise InputError(
            f"{reader.name}: has no metric {request.metric!r}; use one of: {listed(reader.others)}"
        )
    if not len(scores):
        why = "add rows, or check the scorer's tags" if request.replies else "add rows"
        raise InputError(f"{reader.name}: holds no items; {why}")
    if np.isnan(scores).all():
        raise InputError(
            f"{reader.name}: none of its {len(scores):,} results has a score, for each is empty or "
            "an error; run it again, or pass another --metric or --scorer"
        )
