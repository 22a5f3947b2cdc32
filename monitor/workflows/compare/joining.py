"""Which item of one run is which of the other."""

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
    """The items that are compared.

    Attributes:
        x: Each one's number in the reference. `y` has that in the candidate, or `ABSENT`.
        missing: Items that the candidate lacks, or that either run ended before. They are among
            those compared, unless the runs were intersected.
        extra: Items that only the candidate has, which are never compared.
        reworded: Items whose prompts differ, while their questions are the same.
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

    def marks(self, column: int) -> tuple[Run, Array]:
        """Each item's task (0) or tags (1): the reference's, unless only the candidate has any."""
        if any((self.reference.tasks, self.reference.tags)[column]):
            return self.reference, self.reference.marks[self.x, column]
        return self.candidate, np.where(
            self.y == ABSENT, ABSENT, self.candidate.marks[self.y, column]
        )


def join(reference: Run, candidate: Run, *, intersect: bool) -> Join:
    named = any(reference.tasks), any(candidate.tasks)
    if all(named) and set(reference.tasks).isdisjoint(candidate.tasks):
        raise InputError(
            f"these are runs of different tasks: {reference.reader.name} has "
            f"{listed(sorted(reference.tasks))}, and {candidate.reader.name} has "
            f"{listed(sorted(candidate.tasks))}; compare two runs of the same task"
        )
    left, right = (
        _without_tasks(run, other) if own and not all(named) else run.keys
        for run, other, own in zip(
            (reference, candidate), (candidate, reference), named, strict=True
        )
    )
    y = np.fromiter(map(right.get, left, repeat(ABSENT)), np.int64, len(left))
    matched = y != ABSENT
    if not matched.any():
        raise InputError(
            f"these runs have no ids in common: {reference.reader.name} has {_some(left)}, and "
            f"{candidate.reader.name} has {_some(right)}; compare two runs of the same items, or "
            "name another column with --id"
        )
    reworded = check_questions(reference, candidate, np.flatnonzero(matched), y[matched])
    ran = matched & (reference.tries > 0) & (candidate.tries[y] > 0)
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


def _some(keys: dict[str, int]) -> str:
    return listed([repr(key.rpartition(SEPARATOR)[2]) for key in keys], 3)
