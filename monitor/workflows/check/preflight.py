"""This module finds the warnings about a valid policy, and runs `check --probe`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from monitor.config.document import Place
from monitor.config.endpoint import HttpSpec, LiveSpec, OpenAILike, PythonSpec
from monitor.config.policy import Behavior
from monitor.domain.evidence import MAX_CLEARING_BINS
from monitor.domain.messages import Failure, Outcome, Pair, Prompt, Reply, Side
from monitor.domain.status import cache_warning
from monitor.domain.text import one_line
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http.connections import environment_problem
from monitor.policy import costs, prompt_sets
from monitor.policy.costs import Stratum
from monitor.policy.keys import missing_secrets, remotes
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.request_checks import unsent_settings
from monitor.rounds.scoring import Calls, load_scorers, score_pairs
from monitor.rounds.sides import ask_pairs, open_sides
from monitor.rounds.sources import source_of
from monitor.rounds.tally import calls_by_side, tokens_of
from monitor.scorers.logged import SameCall
from monitor.scorers.provided import Provided
from monitor.workflows.check.samples import SampleReply, further_prompts, samples_of

_TOKEN_LIMIT = 16
_LONG_PROMPT = Prompt.of("Count from one to two hundred in words, leaving none out.")


@dataclass(frozen=True)
class SideProbe:
    """A `SideProbe` is what `--probe` found of one side. `ranges` has a low and a high estimate of
    a day's tokens and dollars."""

    error: str | None = None
    model: str | None = None
    latency_seconds: float | None = None
    calls_per_day: int = 0
    prompt_tokens_per_day: int = 0
    completion_tokens_per_day: int = 0
    warnings: list[str] = field(default_factory=list)
    samples: list[SampleReply] = field(default_factory=list)
    dollars_per_day: float | None = None
    price_source: str | None = None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


def warnings(loaded: LoadedPolicy) -> list[str]:
    locate = loaded.document.locate
    located = [f"{locate(place)}: {text}" for place, text in _warnings_by_place(loaded)]
    unusable = environment_problem(spec.url for spec in remotes(loaded).values())
    return missing_secrets(loaded) + located + ([unusable] if unusable else [])


def _warnings_by_place(loaded: LoadedPolicy) -> Iterator[tuple[Place, str]]:
    policy = loaded.policy
    if not policy.mode:
        yield from ((("prompts",), text) for text in prompt_warnings(loaded))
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
                f"makes over {MAX_CLEARING_BINS} bins, so the behavior can never be shown to be "
                "within tolerance, nor recover; use fewer, or set a direction",
            )
        for key, text in _group_warnings(loaded, behavior):
            yield ("behaviors", index, key), text
    if policy.method == "paper":
        yield ("method",), "paper grows slower with every pair; keep it for audits"
    source = source_of(loaded)
    if policy.schedule.follow_up and not source.daily_follow_ups():
        yield (
            ("schedule", "follow_up"),
            "gets no pairs, since the scheduled rounds need the whole budget; raise "
            "`budget.calls`, or lower `schedule.pairs`",
        )
    yield from source.warnings()
    yield from unsent_settings(policy, loaded.prompts, loaded.unread)
    for side, spec in loaded.live.items():
        if isinstance(spec, HttpSpec):
            given = loaded.generation(side).model_dump(exclude_none=True)
            for name in sorted(given.keys() - spec.sent()):
                yield (side, "request"), f"does not send generation's {name}; add {{{{{name}}}}}"
        if isinstance(spec, PythonSpec) and not spec.takes_generation:
            unsent = loaded.generation(side).model_dump(exclude_none=True, exclude={"system"})
            if unsent:
                fix = "give the function a parameter `generation`"
                yield (side, "call"), f"is not told generation's {', '.join(unsent)}; {fix}"


def prompt_warnings(loaded: LoadedPolicy) -> list[str]:
    # An application brings its tools along.
    offers_tools = all(
        isinstance(spec, HttpSpec | PythonSpec) or "tools" in getattr(spec, "body", ())
        for spec in loaded.live.values()
    )
    problems = [*loaded.notes, *prompt_sets.warnings(loaded.prompts, offers_tools=offers_tools)]
    scorers = loaded.scorers.values()
    kinds = {scorer.calls_only for scorer in scorers if isinstance(scorer, SameCall)}
    calls = sum(bool(prompt.logged and prompt.logged.tool_calls) for prompt in loaded.prompts)
    by_tool = any(behavior.by == "tool" for behavior in loaded.policy.behaviors)
    if kinds == {False} and not by_tool and 0 < 4 * calls < len(loaded.prompts):
        problems.append(
            f"only {calls:,} of {len(loaded.prompts):,} logged replies call a tool, so many of "
            "those calls can go wrong within epsilon; add a `same_call` with `calls_only: true`"
        )
    return problems


def _group_warnings(loaded: LoadedPolicy, behavior: Behavior) -> Iterator[tuple[str, str]]:
    if not (behavior.group_epsilon and (groups := loaded.groups.get(behavior.name))):
        return
    if behavior.group_epsilon <= behavior.epsilon:
        yield (
            "group_epsilon",
            "is not above `epsilon`, so a harmless change that flips a few prompts of one group "
            "fires; raise it, or let `calibrate` propose one",
        )
    if loaded.policy.mode:
        return
    prompts = sum(map(loaded.scorers[behavior.name].applies_to, loaded.prompts))
    if all(len(places) == prompts for places in groups.values()):
        yield "by", "every group holds all the prompts, and only repeats their test; remove this"
    elif 2 * sum(len(places) == 1 for places in groups.values()) > len(groups):
        yield (
            "by",
            "most groups hold one prompt, so a single changed answer fires; use broader tags",
        )


async def probe(loaded: LoadedPolicy) -> dict[str, SideProbe]:
    """Put a few prompts to each live side, score the replies, and project a day's use."""
    rng, schedule = np.random.default_rng(), loaded.policy.schedule
    with loaded.document.at("behaviors"):
        await load_scorers(loaded.scorers)
    async with open_sides(loaded) as sides:
        await sides.prepare()
        strata = costs.strata(loaded.prompts)
        prompts = [stratum.prompt for stratum in strata]
        prompts += further_prompts(loaded, prompts[::2], rng)
        asked = await ask_pairs(sides, prompts, rng, schedule.deadline)
    judged: Calls = []
    shown = asked[: len(strata) : 2] + asked[len(strata) :]
    scored = await score_pairs(loaded.scorers, shown, rng, judged, schedule.deadline)
    calls = calls_by_side(loaded.live, asked[: len(strata)])
    probes = _project(loaded, strata, calls, judged, shown)
    for side in loaded.live:
        probes[side] = await _check_limit(loaded, side, probes[side])
        probes[side].samples.extend(samples_of(loaded, side, shown, scored))
    for cached in (schedule.follow_up and sides.unguarded(loaded.live, asked)) or ():
        probes[cached].warnings.append(cache_warning([cached]))
    for name in (name for name, count in scored.unscored.items() if count):
        whose, hint = "candidate", "do both sides report what it needs?"
        if isinstance(scorer := loaded.scorers[name], Provided):
            hint = f"does each function put {scorer.named} in `scores`?"
        if scorer.helper():
            answer = next((reply.text for _, reply in judged if isinstance(reply, Reply)), "")
            whose, hint = "judge", f"does it give a verdict? It said {one_line(answer, 100)!r}"
        problem = f"{scored.unscored[name]} replies of the probe got no score for {name}"
        probes[whose].warnings.append(f"{problem}; {hint}")
    return probes


async def _check_limit(loaded: LoadedPolicy, side: Side, result: SideProbe) -> SideProbe:
    """Check that the server obeys the token limit. Servers differ in its name, and may reject the
    wrong one or ignore it."""
    spec, generation = loaded.live[side], loaded.generation(side)
    if "stream_options" in (result.error or ""):
        return replace(result, error=f"{result.error}; add `body: {{stream_options: null}}`")
    if not (isinstance(spec, OpenAILike) and generation.max_tokens):
        return result
    name = spec.max_tokens_field
    other = "max_completion_tokens" if name == "max_tokens" else "max_tokens"
    fix = f"set `max_tokens_field: {other}` on this endpoint"
    if result.error:
        return replace(result, error=f"{result.error}; {fix}") if name in result.error else result
    short = generation.model_copy(update={"max_tokens": _TOKEN_LIMIT})
    async with aclosing(open_endpoint(spec.model_copy(update={"generation": short}))) as endpoint:
        await endpoint.turn()
        reply = await endpoint.ask(_LONG_PROMPT)
    if isinstance(reply, Reply) and tokens_of(_LONG_PROMPT, reply)[1] > 2 * _TOKEN_LIMIT:
        result.warnings.append(f"the server ignores {name}; {fix}")
    return result


def _project(
    loaded: LoadedPolicy,
    strata: Sequence[Stratum],
    calls: Mapping[str, Calls],
    judged: Calls,
    shown: Sequence[Pair],
) -> dict[str, SideProbe]:
    """Project each side's and the judges' use in a day, within the budget."""
    source, budget = source_of(loaded), loaded.policy.budget
    specs: dict[str, LiveSpec] = {side: loaded.live[side] for side in loaded.live}
    per_pair = dict.fromkeys(calls, source.calls_per_pair / len(calls))
    samples = {side: list(zip(strata, asked, strict=True)) for side, asked in calls.items()}
    if judged:
        judges = [(scorer, spec) for scorer in loaded.scorers.values() if (spec := scorer.helper())]
        replies, prompts = 1 + loaded.policy.paired, loaded.prompts
        paid = (
            scorer.helper_calls(replies) * sum(map(scorer.applies_to, prompts))
            for scorer, _ in judges
        )
        per_pair["judge"] = sum(paid) / len(prompts)
        # A judge's prompt holds the policy's, and the few that it saw may have been long ones.
        excess = fmean(costs.length_of(pair.prompt) for pair in shown)
        excess -= sum(stratum.share * stratum.length for stratum in strata)
        lengths = (max(costs.length_of(prompt) - excess, 0) for prompt, _ in judged)
        judge_strata = (Stratum(call[0], 1, n) for call, n in zip(judged, lengths, strict=True))
        samples["judge"] = list(zip(judge_strata, judged, strict=True))
        specs["judge"] = judges[0][1]

    def for_pairs(daily: float) -> dict[str, SideProbe]:
        return {
            side: _summarize(specs[side], samples[side], daily * per_pair[side]) for side in samples
        }

    probes = for_pairs(daily := source.daily_pairs())
    tokens = sum(
        use.prompt_tokens_per_day + use.completion_tokens_per_day for use in probes.values()
    )
    dollars = sum(use.dollars_per_day or 0.0 for use in probes.values())
    limits = ((budget.tokens, tokens), (budget.dollars, dollars)) if budget else ()
    shares = [limit / use for limit, use in limits if limit and use > limit]
    return for_pairs(daily * min(shares)) if shares else probes


def _summarize(
    spec: LiveSpec, calls: Sequence[tuple[Stratum, tuple[Prompt, Outcome]]], daily: float
) -> SideProbe:
    replies = [(stratum, outcome) for stratum, (_, outcome) in calls if isinstance(outcome, Reply)]
    failures = [
        f"{failure.reason}: {failure.detail}"
        for _, (_, failure) in calls
        if isinstance(failure, Failure)
    ]
    if not replies:
        return SideProbe(error=failures[0])
    if all(reply.turned_down for _, reply in replies):
        finish = replies[0][1].finish
        return SideProbe(error=f"{finish}: the server turned down every prompt of the probe")
    notes = [f"{len(failures)} of {len(calls)} requests failed: {why}" for why in failures[:1]]
    if any(reply.completion_tokens is None for _, reply in replies):
        notes.append("the server reports no usage, so tokens are estimated at 4 characters each")
    if any(reply.unknown_finish == "missing" for _, reply in replies):
        notes.append("the server does not say why a reply ended, so one cut short looks whole")
    model = replies[0][1].model
    usage = [(stratum, *tokens_of(stratum.prompt, reply)) for stratum, reply in replies]
    read, written = costs.tokens_per_call(usage)
    dollars, source = costs.dollars_per_call(spec, model, read, written) or (None, None)
    day = {"prompt_tokens": read, "completion_tokens": written, "dollars": dollars}
    ranges = {name: amount.times(daily) for name, amount in day.items() if amount}
    return SideProbe(
        model=model,
        latency_seconds=fmean(reply.latency or 0.0 for _, reply in replies),
        calls_per_day=round(daily),
        prompt_tokens_per_day=round(daily * read.mean),
        completion_tokens_per_day=round(daily * written.mean),
        warnings=notes,
        dollars_per_day=round(daily * dollars.mean, 4) if dollars else None,
        price_source=source,
        ranges={name: (round(span.low, 4), round(span.high, 4)) for name, span in ranges.items()},
    )
