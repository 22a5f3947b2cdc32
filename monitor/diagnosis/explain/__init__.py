"""What in the prompt sets it off? Contrastive explanations after CELL (arXiv 2406.11785)."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing, nullcontext, suppress
from typing import Any

import numpy as np

from monitor.config.endpoint import Generation
from monitor.diagnosis.explain.edits import EditablePrompt
from monitor.diagnosis.explain.infill import Infiller, ModelInfiller
from monitor.diagnosis.explain.result import Result
from monitor.diagnosis.explain.scores import Contrast
from monitor.diagnosis.explain.search import budgeted, myopic, prune
from monitor.diagnosis.explain.shift import GapObjective
from monitor.diagnosis.explain.single import ChangeObjective
from monitor.diagnosis.explain.trials import ExplanationBudget, Objective, SearchSettings, Trials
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
    infiller: Infiller | None = None,
) -> dict[str, Any]:
    """The smallest edit found that closes the gap on one of `prompts`, the likeliest first.

    The samplers share a purse, which also pays the scorer's judge. If it has no budget, this takes
    the default of 100 calls. Running out is an outcome, not an error.
    """
    prompts = _editable(prompts)
    infiller = infiller or ModelInfiller()
    await asyncio.to_thread(infiller.load)
    await asyncio.to_thread(scorer.load)
    allowance, rng = ExplanationBudget(candidate.purse), np.random.default_rng(seed)
    result = Result("shift", prompts[0].text)
    spec, purse = scorer.helper(), candidate.purse
    judging = spec and open_sampler("the judge", spec, Generation().under(spec.generation), purse)
    async with judging or nullcontext() as judge:
        gap = GapObjective((reference, candidate), scorer, judge, allowance, rng)
        if allowance.left < gap.minimum:
            return result.to_json(0)
        with suppress(BudgetSpent):  # a scorer may ask its helper more than once for a reply
            prompt = await gap.choose(prompts)
            result.prompt = prompt.text
            differs = await gap.establish(prompt)
            result.gap_p_value, result.before = gap.p_value, gap.show(gap.original)
            if differs:
                trials = Trials(
                    EditablePrompt(prompt), gap, infiller, allowance, settings.delta, rng
                )
                await _search(result, trials, gap, allowance, settings)
            else:
                result.outcome = "no_gap"
    return result.to_json(allowance.spent)


async def explain_reply(
    sampler: Sampler,
    contrast: Contrast,
    prompt: Prompt,
    seed: int = 0,
    *,
    settings: SearchSettings = _DEFAULTS,
    infiller: Infiller | None = None,
) -> dict[str, Any]:
    """The smallest edit found after which one model's reply differs by more than delta."""
    _editable([prompt])
    infiller = infiller or ModelInfiller()
    await asyncio.to_thread(infiller.load)
    await asyncio.to_thread(contrast.load)
    allowance, rng = ExplanationBudget(sampler.purse), np.random.default_rng(seed)
    result = Result("single", prompt.text, score=contrast.name)
    change = ChangeObjective(sampler, contrast, prompt, allowance, rng)
    if allowance.left >= change.minimum:
        result.before = await change.begin()
        trials = Trials(EditablePrompt(prompt), change, infiller, allowance, settings.delta, rng)
        await _search(result, trials, change, allowance, settings)
    return result.to_json(allowance.spent)


def _editable(prompts: Sequence[Prompt]) -> list[Prompt]:
    if editable := [prompt for prompt in prompts if len(EditablePrompt(prompt))]:
        return editable
    raise InputError("the prompt has no words from the user to edit; give one with --prompt")


async def _search(
    result: Result,
    trials: Trials,
    objective: Objective,
    allowance: ExplanationBudget,
    settings: SearchSettings,
) -> None:
    """Search, prune and confirm, until an edit holds."""
    draft = trials.draft
    by_length = "budgeted" if len(draft) > LONG_PROMPT_WORDS else "myopic"
    result.search = by_length if settings.search == "auto" else settings.search
    # One pass over the chunks may take half of the calls. Pruning narrows a chunk to its words.
    result.chunk = settings.chunk or math.ceil(len(draft) / max(trials.left // 2, 1))
    chunks = draft.chunks(result.chunk)
    search = (
        myopic(trials, chunks)
        if result.search == "myopic"
        else budgeted(trials, chunks, settings.radius)
    )
    failed: set[str] = set()
    async with aclosing(search):
        async for promising in search:
            edits, pruned = await prune(trials, promising)
            if (edited := draft.apply(edits)).key in failed:
                continue
            verdict = await objective.confirm(edited, settings.delta)
            result.note(draft, edits, verdict.holds)
            vars(result).update(verdict.figures, pruned=pruned)
            failed.add(edited.key)
            last = len(failed) == MAX_CONFIRMATIONS or allowance.left < objective.reserve
            if verdict.holds or last:
                break
    result.tried = trials.tried
    if not failed and trials.left:
        result.outcome = "exhausted"
