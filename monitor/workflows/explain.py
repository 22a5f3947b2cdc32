"""`explain` chooses the sides, the judge and the prompts, and searches for an edit."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monitor.config.endpoint import Generation, LiveSpec
from monitor.diagnosis.explain import SearchSettings, explain_reply, explain_shift, infill, scores
from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.sampling import CallBudget, Sampler, open_sampler
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import SIDES, Prompt, Side, digest
from monitor.domain.numbers import mean
from monitor.domain.text import well_formed
from monitor.incident.evidence import evidence_of, latest_incident
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.privacy import unlogged
from monitor.store.database import Database
from monitor.store.location import local_folder

_JUDGE = "the judge"


@dataclass(frozen=True)
class ExplainOptions:
    """`ExplainOptions` has the flags of `explain`. With a `behavior` it is about a shift, and
    otherwise about the reply of one `side`."""

    behavior: str | None
    prompt: str | None
    expected: list[str]
    incident: int | None
    side: Side
    score: str | None
    judge: str | None
    nli: str | None
    infiller: str | None
    search: SearchSettings
    seed: int
    budget: int
    state: str


def explain(
    loaded: LoadedPolicy, options: ExplainOptions, progress: ProgressBar
) -> tuple[dict[str, Any], Path]:
    """Return the explanation, and the journal that keeps the replies if the budget ran out."""
    behavior, side = options.behavior, options.side
    _check_sides(loaded, behavior, side)
    prompts = _choose_prompts(loaded, options)
    asked = SIDES if behavior else [side]
    endpoints: dict[str, tuple[LiveSpec, Generation]] = {
        name: (loaded.live[name], loaded.generation(name)) for name in asked
    }
    if options.score == "preference":
        endpoints[_JUDGE] = _choose_judge(loaded, options.judge)
    infiller = infill.ModelInfiller(options.infiller or infill.DEFAULT_INFILLER)
    how: dict[str, Any] = {"seed": options.seed, "settings": options.search, "infiller": infiller}

    async def search(calls: CallBudget) -> dict[str, Any]:
        async with AsyncExitStack() as stack:
            samplers = {
                name: await stack.enter_async_context(open_sampler(name, *endpoint, calls))
                for name, endpoint in endpoints.items()
            }
            if behavior:
                sides = samplers["reference"], samplers["candidate"]
                return await explain_shift(*sides, loaded.scorers[behavior], prompts, **how)
            contrast = _contrast(options, samplers)
            return await explain_reply(samplers[side], contrast, prompts[0], **how)

    task = digest([loaded.name, behavior, options.score, side, options.prompt])
    journal = local_folder(options.state) / "diagnosis" / f"explain-{task[:12]}.jsonl"
    with progress("calls", options.budget) as advance:
        calls = CallBudget(options.budget, journal, advance)
        with calls.spending():
            result = asyncio.run(search(calls))
            if result["outcome"] == "budget":
                calls.journal = None  # The journal stays on disk, for the next try.
    return result, journal


def _contrast(options: ExplainOptions, samplers: dict[str, Sampler]) -> scores.Contrast:
    if options.score == "preference":
        return scores.PreferenceContrast(samplers[_JUDGE], options.seed)
    if options.score == "bleu":
        return scores.BleuContrast()
    kind = scores.Entailment if options.score == "entailment" else scores.Contradiction
    return kind(options.nli or scores.DEFAULT_NLI)


def _check_sides(loaded: LoadedPolicy, behavior: str | None, side: Side) -> None:
    if behavior and behavior not in loaded.scorers:
        fix = suggest(behavior, loaded.scorers)
        raise InputError(f"--behavior {behavior}: {loaded.name} has no such behavior; {fix}")
    if behavior and loaded.scorers[behavior].learns():
        raise InputError(
            f"--behavior {behavior}: knows no edited prompt; use one with the scorer `text`"
        )
    if not loaded.live:
        problem = "takes traffic, so it cannot answer edited prompts; use `report` on its incident"
        raise loaded.document.error(("candidate",), problem)
    if "reference" not in loaded.live and (behavior or side == "reference"):
        raise loaded.document.error(
            ("reference",),
            f"is {'traffic' if loaded.policy.mode else 'stored'}, so it cannot answer edited "
            "prompts, and explaining a shift needs two live endpoints; name a live reference, or "
            "explain the candidate alone with --prompt and --score",
        )


def _choose_judge(loaded: LoadedPolicy, name: str | None) -> tuple[LiveSpec, Generation]:
    """Return the named judge, or by default the policy's first judge or first live side."""
    specs = {name: spec for name, scorer in loaded.scorers.items() if (spec := scorer.helper())}
    specs |= {side: spec for side, spec in loaded.live.items() if side not in specs}
    if name is not None and name not in specs:
        raise InputError(f"--judge {name}: is no judge or live side; {suggest(name, specs)}")
    spec = specs[name or next(iter(specs))]
    return spec, Generation().with_overrides(spec.generation)


def _choose_prompts(loaded: LoadedPolicy, options: ExplainOptions) -> list[Prompt]:
    behavior, text, expected = options.behavior, options.prompt, options.expected
    if text is None:
        if expected:
            raise InputError("--expected belongs to a --prompt; give that too")
        if behavior is None:
            raise InputError(
                "nothing to explain; give --behavior NAME for a shift, "
                "or --prompt TEXT for one model's reply"
            )
        return _differing_most(loaded, behavior, options.state, options.incident)
    # A prompt that is in the policy keeps its tools and expected answers.
    matching = (prompt for prompt in loaded.prompts if prompt.text == text)
    prompt = next(matching, Prompt.of(well_formed(text)))
    if expected:
        prompt = replace(prompt, expected=tuple(expected))
    if behavior and (problem := loaded.scorers[behavior].problem_with(prompt)):
        raise InputError(f"--prompt {problem} (--expected TEXT gives it one)")
    return [prompt]


def _differing_most(
    loaded: LoadedPolicy, behavior: str, state: str, incident: int | None
) -> list[Prompt]:
    try:
        with closing(Database(state, create=False)) as database, database.read() as connection:
            epoch, chosen = latest_incident(connection, loaded.name, behavior, incident)
            pairs = evidence_of(connection, loaded.name, epoch, chosen)
    except InputError as error:
        raise InputError(f"{error}, or give --prompt") from None
    gaps = defaultdict(list)
    for pair in pairs:
        x, y = pair.scores[behavior]
        if x is not None and y is not None:
            gaps[pair.prompt.key].append(y / 2 - x / 2)
    if not gaps:
        raise InputError(
            f"the state holds no scored pairs of {behavior}; run the policy first, or give --prompt"
        )
    prompts = {pair.prompt.key: pair.prompt for pair in pairs}
    if not loaded.policy.privacy.text_in_store:  # The store lacks the logged replies.
        prompts |= {unlogged(prompt).key: prompt for prompt in loaded.prompts}
    # The extra pair in the divisor puts a gap seen often before one seen once.
    ranked = sorted(gaps, key=lambda key: -abs(mean([*gaps[key], 0.0])))
    return [prompts[key] for key in ranked]
