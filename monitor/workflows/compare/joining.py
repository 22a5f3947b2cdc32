"""This module matches the items of one run with those of the other."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np

from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.workflows.compare.questions import check_questions
from monitor.workflows.compare.readers.base import listed
from monitor.workflows.compare.run import SEPARATOR, Run

ABSENT = -1


@dataclass(frozen=True)
class Join:
    """A `Join` holds the items that are compared.

    Attributes:
        x: Each item's number in the reference. `y` has its number in the candidate, or `ABSENT`.
        missing: How many items the candidate lacks, or either run ended before. They are among
            those compared, unless the runs were intersected.
        extra: How many items only the candidate has. They are never compared.
        reworded: How many items have different prompts for the same question.
    """

    reference: Run
    candidate: Run
    x: Array
    y: Array
    missing: int
    extra: int
    reworded: int

    @property
    def all_zero(self) -> bool:
        return not any(np.nansum(np.abs(run.scores)) for run in (self.reference, self.candidate))

    def codes(self, column: int) -> tuple[Run, Array]:
        """Return each item's task (0) or tags (1), from the reference unless it has none."""
        if any((self.reference.tasks, self.reference.tags)[column]):
            return self.reference, self.reference.codes[self.x, column]
        codes = np.where(self.y == ABSENT, ABSENT, self.candidate.codes[self.y, column])
        return self.candidate, codes


def join(reference: Run, candidate: Run, *, intersect: bool) -> Join:
    named = any(reference.tasks), any(candidate.tasks)
    if all(named) and set(reference.tasks).isdisjoint(candidate.tasks):
        raise InputError(
            f"these are runs of different tasks: {reference.reader.name} has "
            f"{listed(sorted(reference.tasks))}, and {candidate.reader.name} has "
            f"{listed(sorted(candidate.tasks))}; compare two runs of the same task"
        )
    left = _without_tasks(reference, candidate) if named == (True, False) else reference.keys
    right = _without_tasks(candidate, reference) if named == (False, True) else candidate.keys
    y = np.fromiter(map(right.get, left, repeat(ABSENT)), np.int64, len(left))
    matched = y != ABSENT
    if not matched.any():
        raise InputError(
            f"these runs have no ids in common: {reference.reader.name} has {_ids(left)}, and "
            f"{candidate.reader.name} has {_ids(right)}; compare two runs of the same items, or "
            "name another column with --id"
        )
    reworded = check_questions(reference, candidate, np.flatnonzero(matched), y[matched])
    ran = matched & (reference.counts > 0) & (candidate.counts[y] > 0)
    x = np.flatnonzero(ran | (not intersect))
    extra = len(right) - int(matched.sum())
    return Join(reference, candidate, x, y[x], int((~ran).sum()), extra, reworded)


def _without_tasks(run: Run, other: Run) -> dict[str, int]:
    keys = {key.rpartition(SEPARATOR)[2]: item for key, item in run.keys.items()}
    if len(keys) < len(run.keys) and not keys.keys().isdisjoint(other.keys):
        raise InputError(
            f"{other.reader.name}: does not say which task it is of, and {run.reader.name} has the "
            f"same ids in several ({listed(sorted(run.tasks))}); compare one task's files, or name "
            "the column with --column task=NAME"
        )
    return keys


def _ids(keys: dict[str, int]) -> str:
    return listed([repr(key.rpartition(SEPARATOR)[2]) for key in keys], 3)
