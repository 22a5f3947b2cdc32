"""This module chooses the sides, the judge and the prompts that `explain` works on."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import Prompt, Side
from monitor.domain.numbers import mean
from monitor.domain.text import well_formed
from monitor.incident.evidence import evidence_of, latest_incident
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.privacy import unlogged
from monitor.store.database import Database


def check_sides(loaded: LoadedPolicy, behavior: str | None, side: Side) -> None:
    if behavior and behavior not in loaded.scorers:
        fix = suggest(behavior, loaded.scorers)
        raise InputError(f"--behavior {behavior}: {loaded.name} has no such behavior; {fix}")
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


def choose_judge(loaded: LoadedPolicy, name: str | None) -> tuple[LiveSpec, Generation]:
    """Return the named judge, or by default the policy's first judge or first live side."""
    specs = {n: spec for n, scorer in loaded.scorers.items() if (spec := scorer.helper())}
    specs |= {side: spec for side, spec in loaded.live.items() if side not in specs}
    if name is not None and name not in specs:
        raise InputError(f"--judge {name}: is no judge or live side; {suggest(name, specs)}")
    spec = specs[name or next(iter(specs))]
    return spec, Generation().under(spec.generation)


def choose_prompts(
    loaded: LoadedPolicy,
    behavior: str | None,
    text: str | None,
    expected: list[str],
    state: str,
    incident: int | None,
) -> list[Prompt]:
    if text is None:
        if expected:
            raise InputError("--expected belongs to a --prompt; give that too")
        if behavior is None:
            raise InputError(
                "nothing to explain; give --behavior NAME for a shift, "
                "or --prompt TEXT for one model's reply"
            )
        return _differing_most(loaded, behavior, state, incident)
    # A prompt that is in the policy keeps its tools and expected answers.
    prompt = next((p for p in loaded.prompts if p.text == text), Prompt.of(well_formed(text)))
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
