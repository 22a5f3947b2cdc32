"""This module measures how far an edit changes the reply of a single endpoint."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from monitor.diagnosis.explain.result import ShownReply, full_text, reply_excerpt
from monitor.diagnosis.explain.scores import Contrast
from monitor.diagnosis.explain.stats import p_greater
from monitor.diagnosis.explain.trials import EditVerdict, ExplanationBudget
from monitor.diagnosis.sampling import Sampler
from monitor.domain.errors import WorkError
from monitor.domain.messages import Prompt, Reply

LEVEL = 0.05
MIN_SAMPLES, MAX_SAMPLES = 3, 20
"""A confirmation takes from `MIN_SAMPLES` to `MAX_SAMPLES`. With fewer, no p-value reaches
`LEVEL`."""


@dataclass
class ChangeObjective:
    """A `ChangeObjective` scores replies to the edited prompt against those to the original."""

    sampler: Sampler
    contrast: Contrast
    prompt: Prompt
    budget: ExplanationBudget
    rng: np.random.Generator
    repeats = 2

    def __post_init__(self) -> None:
        self.cost = 1 + self.contrast.cost
        sample_cost = 3 + 2 * self.contrast.cost
        self._samples = min(max(self.budget.left // (6 * sample_cost), MIN_SAMPLES), MAX_SAMPLES)
        self.reserve = self._samples * sample_cost
        self.minimum = self.reserve + 2 + self.cost
        self._originals: list[Reply] = []
        self._searched: dict[str, list[float]] = {}

    async def begin(self) -> ShownReply:
        """Ask the original prompt, and show its reply."""
        self._originals = await self.sampler.sample(self.prompt, self.repeats)
        if not self._originals:
            raise WorkError(
                f"{self.sampler.name} does not answer this prompt; "
                "try the policy with `shiftwatch check`"
            )
        return self._show(self._originals[0], len(self._originals))

    async def measure(self, edited: Prompt) -> float:
        scores = self._searched.setdefault(edited.key, [])
        before = self._originals[len(scores) % len(self._originals)]
        for after in await self.sampler.sample(edited):
            if math.isfinite(score := await self._score(edited, before, after)):
                scores.append(score)
        return fmean(scores) if scores else -math.inf

    async def confirm(self, edited: Prompt, delta: float) -> EditVerdict:
        """Test whether the edit changes the reply more than merely asking again does."""
        originals = await self.sampler.sample(self.prompt, 2 * self._samples)
        changed = await self.sampler.sample(edited, self._samples)
        rows = []
        for before, again, after in zip(originals[::2], originals[1::2], changed, strict=False):
            score = await self._score(edited, before, after)
            noise = await self._score(edited, before, again)
            if math.isfinite(score + noise):
                rows.append((score, noise, before, after))
        if not rows:
            return EditVerdict(False, {})
        scores, noises = np.array([row[:2] for row in rows]).T
        p_value = p_greater(scores, noises, self.rng)
        *_, before, after = rows[np.argsort(scores)[len(rows) // 2]]
        figures = {
            "contrast": float(scores.mean()),
            "noise": float(noises.mean()),
            "p_value": p_value,
            "before": self._show(before, len(originals)),
            "after": self._show(after, len(changed)),
        }
        return EditVerdict(bool(scores.mean() > delta and p_value <= LEVEL), figures)

    async def _score(self, edited: Prompt, before: Reply, after: Reply) -> float:
        return await self.contrast.score(self.prompt, edited, full_text(before), full_text(after))

    def _show(self, reply: Reply, samples: int) -> ShownReply:
        replies = {self.sampler.name: reply_excerpt(reply)}
        return {"replies": replies, "samples": samples, "gap": None, "means": None}
