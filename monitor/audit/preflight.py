"""What `check` has to say about a valid policy."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from monitor.audit.asking import ask_pairs, draw, open_sides
from monitor.audit.experiment import Experiment
from monitor.audit.keys import missing_secrets, remotes
from monitor.audit.samples import SampleReply, further_prompts, samples_of
from monitor.audit.scoring import Calls, load_scorers, score_pairs
from monitor.audit.sources import source_of
from monitor.audit.tally import calls_by_side, tokens_of
from monitor.config.document import Place
from monitor.config.endpoint import HttpSpec, OpenAILike
from monitor.domain.evidence import MAX_CLEARING_BINS
from monitor.domain.probes import Failure, Prompt, Reply, Side
from monitor.domain.text import one_line
from monitor.endpoints.connections import environment_problem
from monitor.endpoints.factory import open_endpoint

PROBE_PAIRS = 4
_LIMIT = 16
_LONG = Prompt.of("Count from one to two hundred in words, leaving none out.")


@dataclass(frozen=True)
class SideProbe:
    error: str | None = None
    model: str | None = None
    latency_seconds: float | None = None
    calls_per_day: int = 0
    prompt_tokens_per_day: int = 0
    completion_tokens_per_day: int = 0
    warnings: list[str] = field(default_factory=list)
    samples: list[SampleReply] = field(default_factory=list)


def warnings(experiment: Experiment) -> list[str]:
    found = [f"{experiment.document.locate(place)}: {text}" for place, text in _doubts(experiment)]
    unusable = environment_problem() if remotes(experiment) else None
    return missing_secrets(experiment) + found + ([unusable] if unusable else [])


def _doubts(experiment: Experiment) -> Iterator[tuple[Place, str]]:
    policy = experiment.policy
    for index, behavior in enumerate(policy.behaviors):
        if behavior.epsilon == 0:
            yield (
                ("behaviors", index, "epsilon"),
                "is 0, so any real difference fires in the end, however harmless, and the alert "
                "cannot recover by itself; set a tolerance",
            )
        elif not behavior.tolerance.clearable:
            yield (
                ("behaviors", index, "bins"),
                f"makes over {MAX_CLEARING_BINS} bins, so the behavior can neither be cleared nor "
                "recover; use fewer, or set a direction",
            )
    if policy.method == "paper":
        yield ("method",), "paper grows slower with every pair; keep it for audits"
    yield from source_of(experiment).doubts()
    for side, spec in experiment.live.items():
        if isinstance(spec, HttpSpec):
            given = experiment.generation(side).model_dump(exclude_none=True)
            used = spec.placeholders() | (
                {"system"} if "messages" in spec.placeholders() else set()
            )
            for name in sorted(given.keys() - used):
                yield (side, "request"), f"does not send generation's {name}; add {{{{{name}}}}}"


async def probe(experiment: Experiment) -> dict[str, SideProbe]:
    """Put a few prompts to each live side, score the replies, and project a day's use."""
    rng, schedule = np.random.default_rng(), experiment.policy.schedule
    with experiment.document.at("behaviors"):
        await load_scorers(experiment.scorers)
    async with open_sides(experiment) as sides:
        await sides.prepare()
        prompts = draw(experiment.prompts, PROBE_PAIRS, rng)
        prompts += further_prompts(experiment, prompts, rng)
        asked = await ask_pairs(sides, prompts, rng, schedule.deadline)
    # Only the pairs that were drawn at random say what a day will cost.
    pairs, further = asked[:PROBE_PAIRS], asked[PROBE_PAIRS:]
    judged: Calls = []
    scored = await score_pairs(experiment.scorers, pairs, rng, judged, schedule.deadline)
    more = await score_pairs(experiment.scorers, further, rng, None, schedule.deadline)
    daily = schedule.rounds_per_day() * schedule.pairs
    calls = calls_by_side(sides, pairs)
    each = source_of(experiment).calls_per_pair / len(calls)
    probes = {side: _summarize(own, daily * each) for side, own in calls.items()}
    if judged:
        probes["judge"] = _summarize(judged, daily * len(judged) / PROBE_PAIRS * 2 / len(calls))
    for side in experiment.live:
        probes[side] = await _check_limit(experiment, side, probes[side])
        probes[side].samples.extend(samples_of(experiment, side, pairs, scored))
        probes[side].samples.extend(samples_of(experiment, side, further, more))
    for name in (name for name, count in scored.unscored.items() if count):
        whose, hint = "candidate", "do both sides report what it needs?"
        if experiment.scorers[name].helper():
            said = next((o.text for _, o in judged if isinstance(o, Reply)), "")
            whose, hint = "judge", f"does it give a grade? It said {one_line(said, 100)!r}"
        problem = f"{scored.unscored[name]} replies of the probe got no score for {name}"
        probes[whose].warnings.append(f"{problem}; {hint}")
    return probes


async def _check_limit(experiment: Experiment, side: Side, found: SideProbe) -> SideProbe:
    """Servers disagree on the name of the token limit: one rejects what another ignores."""
    spec, generation = experiment.live[side], experiment.generation(side)
    if not (isinstance(spec, OpenAILike) and generation.max_tokens):
        return found
    name = spec.max_tokens_field
    other = "max_completion_tokens" if name == "max_tokens" else "max_tokens"
    fix = f"set `max_tokens_field: {other}` on this endpoint"
    if found.error:
        return replace(found, error=f"{found.error}; {fix}") if name in found.error else found
    short = generation.model_copy(update={"max_tokens": _LIMIT})
    async with aclosing(open_endpoint(spec.model_copy(update={"generation": short}))) as endpoint:
        await endpoint.turn()
        reply = await endpoint.ask(_LONG)
    if isinstance(reply, Reply) and tokens_of(_LONG, reply)[1] > 2 * _LIMIT:
        found.warnings.append(f"the server ignores {name}; {fix}")
    return found


def _summarize(calls: Calls, daily: float) -> SideProbe:
    replies = [(prompt, outcome) for prompt, outcome in calls if isinstance(outcome, Reply)]
    failures = [f"{o.reason}: {o.detail}" for _, o in calls if isinstance(o, Failure)]
    if not replies:
        return SideProbe(error=failures[0])
    if all(reply.turned_down for _, reply in replies):
        finish = replies[0][1].finish
        return SideProbe(error=f"{finish}: the server turned down every prompt of the probe")
    notes = [f"{len(failures)} of {len(calls)} requests failed: {own}" for own in failures[:1]]
    if any(reply.completion_tokens is None for _, reply in replies):
        notes.append("the server reports no usage, so tokens are estimated at 4 characters each")
    read, written = np.mean([tokens_of(*call) for call in replies], axis=0)
    return SideProbe(
        model=replies[0][1].model,
        latency_seconds=fmean(reply.latency or 0.0 for _, reply in replies),
        calls_per_day=round(daily),
        prompt_tokens_per_day=round(daily * read),
        completion_tokens_per_day=round(daily * written),
        warnings=notes,
    )
