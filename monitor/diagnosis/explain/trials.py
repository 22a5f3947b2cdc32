"""Making edits and measuring them, with enough calls held back to confirm one."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from monitor.diagnosis.explain.edits import Edit, EditablePrompt, Edits
from monitor.diagnosis.explain.infill import Infiller
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.messages import Prompt
from monitor.scorers.base import words

DEFAULT_BUDGET = 100
Search = Literal["auto", "myopic", "budgeted"]


@dataclass(frozen=True)
class SearchSettings:
    """`chunk` is the words masked at once; None fits it to the budget."""

    search: Search = "auto"
    delta: float = 0.5
    chunk: int | None = None
    radius: int = 5


class ExplanationBudget:
    """What one explanation has taken from a purse, and may still take."""

    def __init__(self, purse: CallBudget) -> None:
        self._purse = purse
        self._start = purse.calls

    @property
    def spent(self) -> int:
        return self._purse.calls - self._start

    @property
    def left(self) -> int:
        return DEFAULT_BUDGET - self.spent if self._purse.budget is None else int(self._purse.left)


@dataclass(frozen=True)
class EditVerdict:
    """`figures` go into the result."""

    holds: bool
    figures: dict[str, Any]


class Objective(Protocol):
    """What an edit is to achieve.

    Attributes:
        cost: The most calls that one `measure` makes.
        reserve: The calls that `confirm` needs.
        repeats: How often a promising edit is measured before it is believed.
    """

    cost: int
    reserve: int
    repeats: int

    async def measure(self, edited: Prompt) -> float:
        """Sample once more. The contrast over all samples of this prompt so far, at most 1."""

    async def confirm(self, edited: Prompt, delta: float) -> EditVerdict:
        """Judge by samples that had no part in choosing the edit."""


class Trials:
    """What the searches and the pruning work with. No edited prompt is tried twice."""

    def __init__(
        self,
        draft: EditablePrompt,
        objective: Objective,
        infiller: Infiller,
        allowance: ExplanationBudget,
        delta: float,
        rng: np.random.Generator,
    ) -> None:
        self.draft = draft
        self.delta = delta
        self.rng = rng
        self._objective = objective
        self._infiller = infiller
        self._allowance = allowance
        self._contrasts: dict[str, float] = {}

    @property
    def tried(self) -> int:
        return len(self._contrasts)

    @property
    def left(self) -> int:
        """The measurements that can still be paid for."""
        return max(self._allowance.left - self._objective.reserve, 0) // self._objective.cost

    async def extend(self, edits: Edits, chunk: range) -> Edits | None:
        """These edits and one of `chunk`, unless the infiller only restores its words."""
        before, after = self.draft.around(edits, chunk)
        masked = self.draft.original(chunk.start, chunk.stop)
        text = await asyncio.to_thread(self._infiller.fill, before, masked, after)
        if words(text) == words(masked):
            return None
        return (*edits, Edit(chunk.start, chunk.stop, text))

    async def contrast(self, edits: Edits) -> float:
        """Minus infinity where it could not be measured."""
        edited = self.draft.apply(edits)
        if edited.key not in self._contrasts:
            if not self.left:
                return -np.inf
            value = await self._objective.measure(edited)
            # One lucky draw must not use up the confirmation, nor one unlucky one lose a good edit.
            for repeat in range(1, self._objective.repeats):
                if not self.left or value <= (self.delta if repeat == 1 else self.delta / 2):
                    break
                value = await self._objective.measure(edited)
            self._contrasts[edited.key] = value
        return self._contrasts[edited.key]
