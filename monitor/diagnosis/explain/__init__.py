"""`explain` finds a small edit of a prompt that closes a gap between two endpoints.

It follows CELL (arXiv 2406.11785): mask some words, let a local model fill in others, ask again.

1. Fresh replies to the original prompt test the gap. So if the endpoints are the same, a cause is
   claimed at most 5% of the time. No bound holds if they differ alike on every prompt.
2. A search looks for edits whose *contrast*, the share of the gap that they remove, exceeds delta.
3. Pruning undoes the edits that are not needed, and halves the others.
4. Fresh replies to the edited prompt must confirm the contrast. If not, the search goes on.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing, nullcontext, suppress
from typing import Any

import numpy as np

from monitor.config.endpoint import Generation
from monitor.diagnosis.explain.edits import EditablePrompt
from monitor.diagnosis.explain.infill import ModelInfiller
from monitor.diagnosis.explain.result import Explanation
from monitor.diagnosis.explain.scores import Contrast
from monitor.diagnosis.explain.search import budgeted, myopic, prune
from monitor.diagnosis.explain.shift import GapObjective
from monitor.diagnosis.explain.single import ChangeObjective
from monitor.diagnosis.explain.trials import ExplanationBudget, SearchSettings, Trials
from monitor.diagnosis.sampling import BudgetSpent, Sampler, open_sampler
from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt
from monitor.scorers.base import Scorer

__all__ = ["SearchSettings", "explain_reply", "explain_shift"]

LONG_PROMPT_WORDS = 60
MAX_CONFIRMATIONS = 3
_DEFAULTS = SearchSettings()


async def explain_shift(
    reference: Sampler,
    candidate: Sampler,
    scorer: Scorer,
    prompts: Sequence[Prompt],
    seed: int = 0,
    *,
    settings: SearchSettings = _DEFAULTS,
    infiller: ModelInfiller | None = None,
) -> dict[str, Any]:
    """Return the smallest edit found that closes the gap on one of `prompts` (likeliest first).

    The samplers share a budget, which also pays the scorer's judge. If that has no limit, the
    search takes 100 calls. To run out of calls is an outcome, and not an error.
    """
    prompts = _editable(prompts)
    infiller = infiller or ModelInfiller()
    await asyncio.to_thread(infiller.load)
    await asyncio.to_thread(scorer.load)
    budget, rng = ExplanationBudget(candidate.budget), np.random.default_rng(seed)
    result = Explanation("shift", prompts[0].text)
    spec, shared = scorer.helper(), candidate.budget
    judging = spec and open_sampler(
        "the judge", spec, Generation().with_overrides(spec.generation), shared
    )
    async with judging or nullcontext() as judge:
        gap = GapObjective((reference, candidate), scorer, judge, budget, rng)
        if budget.left < gap.minimum:
            return result.to_json(0)
        with suppress(BudgetSpent):  # A scorer may ask its judge more than once for a reply.
            prompt = await gap.choose(prompts)
            result.prompt = prompt.text
            differs = await gap.establish(prompt)
            result.gap_p_value, result.before = gap.p_value, gap.show(gap.original)
            if differs:
                trials = Trials(EditablePrompt(prompt), gap, infiller, budget, settings.delta, rng)
                await _search(result, trials, settings)
            else:
                result.outcome = "no_gap"
    return result.to_json(budget.spent)


async def explain_reply(
    sampler: Sampler,
    contrast: Contrast,
    prompt: Prompt,
    seed: int = 0,
    *,
    settings: SearchSettings = _DEFAULTS,
    infiller: ModelInfiller | None = None,
) -> dict[str, Any]:
    """Return the smallest edit found that changes one model's reply by more than delta."""
    _editable([prompt])
    infiller = infiller or ModelInfiller()
    await asyncio.to_thread(infiller.load)
    await asyncio.to_thread(contrast.load)
    budget, rng = ExplanationBudget(sampler.budget), np.random.default_rng(seed)
    result = Explanation("single", prompt.text, score=contrast.name)
    change = ChangeObjective(sampler, contrast, prompt, budget, rng)
    if budget.left >= change.minimum:
        result.before = await change.begin()
        trials = Trials(EditablePrompt(prompt), change, infiller, budget, settings.delta, rng)
        await _search(result, trials, settings)
    return result.to_json(budget.spent)


def _editable(prompts: Sequence[Prompt]) -> list[Prompt]:
    if editable := [prompt for prompt in prompts if len(EditablePrompt(prompt))]:
        return editable
    raise InputError("the prompt has no words from the user to edit; give one with --prompt")


async def _search(result: Explanation, trials: Trials, settings: SearchSettings) -> None:
    """Search, prune and confirm, until an edit holds."""
    draft, objective = trials.draft, trials.objective
    by_length = "budgeted" if len(draft) > LONG_PROMPT_WORDS else "myopic"
    result.search = by_length if settings.search == "auto" else settings.search
    # One pass over the chunks may take half of the calls. Pruning narrows a chunk to its words.
    result.chunk = settings.chunk or math.ceil(len(draft) / max(trials.left // 2, 1))
    chunks = draft.chunks(result.chunk)
    if result.search == "myopic":
        search = myopic(trials, chunks)
    else:
        search = budgeted(trials, chunks, settings.radius)
    failed: set[str] = set()
    async with aclosing(search):
        async for promising in search:
            edits, pruned = await prune(trials, promising)
            if (edited := draft.apply(edits)).key in failed:
                continue
            verdict = await objective.confirm(edited, settings.delta)
            result.record_edits(draft, edits, verdict.holds)
            vars(result).update(verdict.figures, pruned=pruned)
            failed.add(edited.key)
            last = len(failed) == MAX_CONFIRMATIONS or trials.budget.left < objective.reserve
            if verdict.holds or last:
                break
    result.tried = trials.tried
    if not failed and trials.left:
        result.outcome = "exhausted"
