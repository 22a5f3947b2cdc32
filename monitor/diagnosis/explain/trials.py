"""This module makes edits and measures them, and holds back enough calls to confirm one."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from monitor.diagnosis.explain.edits import Edit, EditablePrompt, Edits
from monitor.diagnosis.explain.infill import ModelInfiller
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.messages import Prompt
from monitor.scorers.base import words

DEFAULT_BUDGET = 100
Search = Literal["auto", "myopic", "budgeted"]


@dataclass(frozen=True)
class SearchSettings:
    """`chunk` is the number of words that are masked at once. None fits it to the budget."""

    search: Search = "auto"
    delta: float = 0.5
    chunk: int | None = None
    radius: int = 5


class ExplanationBudget:
    """An `ExplanationBudget` counts what one explanation has spent of a shared budget."""

    def __init__(self, shared: CallBudget) -> None:
        self._shared = shared
        self._start = shared.calls

    @property
    def spent(self) -> int:
        return self._shared.calls - self._start

    @property
    def left(self) -> int:
        return DEFAULT_BUDGET - self.spent if self._shared.limit is None else int(self._shared.left)


@dataclass(frozen=True)
class EditVerdict:
    """An `EditVerdict` says whether an edit was confirmed. Its `figures` go into the result."""

    holds: bool
    figures: dict[str, Any]


class Objective(Protocol):
    """An `Objective` measures how well an edit does what is wanted.

    One `measure` makes at most `cost` calls, and `confirm` needs `reserve` calls. A promising edit
    is measured `repeats` times before it is believed.
    """

    cost: int
    reserve: int
    repeats: int

    async def measure(self, edited: Prompt) -> float:
        """Sample this prompt once more, and return its contrast so far, which is at most 1."""

    async def confirm(self, edited: Prompt, delta: float) -> EditVerdict:
        """Judge the edit by samples that had no part in choosing it."""


@dataclass
class Trials:
    """`Trials` makes and measures edits for the searches. No edited prompt is tried twice."""

    draft: EditablePrompt
    objective: Objective
    infiller: ModelInfiller
    budget: ExplanationBudget
    delta: float
    rng: np.random.Generator
    _contrasts: dict[str, float] = field(default_factory=dict)

    @property
    def tried(self) -> int:
        return len(self._contrasts)

    @property
    def left(self) -> int:
        """Return how many more measurements can be paid for."""
        return max(self.budget.left - self.objective.reserve, 0) // self.objective.cost

    async def extend(self, edits: Edits, chunk: range) -> Edits | None:
        """Return the edits with one more, of `chunk`, or None if the infiller changes nothing."""
        before, after = self.draft.around(edits, chunk)
        masked = self.draft.original(chunk.start, chunk.stop)
        text = await asyncio.to_thread(self.infiller.fill, before, masked, after)
        if words(text) == words(masked):
            return None
        return (*edits, Edit(chunk.start, chunk.stop, text))

    async def contrast(self, edits: Edits) -> float:
        """Return the contrast of these edits, or minus infinity if it cannot be measured."""
        edited = self.draft.apply(edits)
        if edited.key not in self._contrasts:
            if not self.left:
                return -np.inf
            value = await self.objective.measure(edited)
            # One lucky draw must not use up the confirmation, nor one unlucky one lose a good edit.
            for repeat in range(1, self.objective.repeats):
                if not self.left or value <= (self.delta if repeat == 1 else self.delta / 2):
                    break
                value = await self.objective.measure(edited)
            self._contrasts[edited.key] = value
        return self._contrasts[edited.key]
