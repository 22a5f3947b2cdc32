from collections import defaultdict
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.text import Text

from monitor.cli.common import (
    DEFAULT_STATE,
    IncidentNumber,
    Json,
    State,
    emit,
    err,
    out,
    progress,
    say,
)
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import SIDES, Prompt, Side, digest
from monitor.domain.numbers import mean
from monitor.domain.text import one_line, printable, well_formed
from monitor.files.output import write_whole
from monitor.store.location import local_folder

if TYPE_CHECKING:
    from monitor.config.endpoint import Generation, LiveSpec
    from monitor.policy.loaded import LoadedPolicy

_MARKS = {
    "same": ("{}", ""),
    "removed": ("[-{}-]", "bold red"),
    "added": ("{{+{}+}}", "bold green"),
}


def explain(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    behavior: Annotated[
        str | None, typer.Option(metavar="NAME", help="Explain the shift in this behavior.")
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Default: the stored prompts that differ most."),
    ] = None,
    expected: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A right answer to --prompt.")
    ] = None,
    score: Annotated[
        Literal["contradiction", "entailment", "preference", "bleu"] | None,
        typer.Option(help="Explain one model's reply by this score. Default: contradiction."),
    ] = None,
    side: Annotated[
        Side | None, typer.Option(help="The one model to explain. Default: the candidate.")
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For preference: a judge behavior, or a side."),
    ] = None,
    budget: Annotated[
        int, typer.Option(min=1, metavar="CALLS", help="For both sides and any judge together.")
    ] = 100,
    search: Annotated[
        Literal["auto", "myopic", "budgeted"], typer.Option(help="auto: budgeted past 60 words.")
    ] = "auto",
    delta: Annotated[float, typer.Option(help="The contrast that an edit must exceed.")] = 0.5,
    chunk: Annotated[
        int | None, typer.Option(min=1, help="Words masked at once. Default: fit the budget.")
    ] = None,
    radius: Annotated[int, typer.Option(min=1, help="The budgeted search's, in chunks.")] = 5,
    infiller: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A T5 or BART model. Default: t5-small.")
    ] = None,
    nli: Annotated[
        str | None, typer.Option(metavar="MODEL", help="For contradiction and entailment.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Sets the order of the search.")] = 0,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")
    ] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    incident: IncidentNumber = None,
) -> None:
    """Find the words in a prompt that set off a shift, or one model's reply."""
    import asyncio

    from monitor.diagnosis.explain import SearchSettings, explain_reply, explain_shift, scores
    from monitor.diagnosis.explain.infill import DEFAULT_INFILLER, ModelInfiller
    from monitor.diagnosis.sampling import CallBudget, Sampler, open_sampler
    from monitor.pages.html import render
    from monitor.policy.keys import load_to_ask

    if not 0 < delta < 1:
        raise InputError(f"--delta {delta}: use a number between 0 and 1")
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InputError(f"--html {html}: cannot be written; name a file in a folder that exists")
    if behavior and (score or side or judge or nli):
        raise InputError(
            "--behavior explains a shift, while --score, --side, --judge and --nli are for one "
            "model's reply; use one or the other"
        )
    if incident is not None and (prompt or not behavior):
        raise InputError("--incident goes with --behavior, and without --prompt")
    loaded = load_to_ask(policy)
    side = side or "candidate"
    _check_sides(loaded, behavior, side)
    prompts = _prompts(loaded, behavior, prompt, expected or [], state, incident)
    wanted = {s: _live(loaded, s) for s in (SIDES if behavior else [side])}
    judged = {"the judge": _judge(loaded, judge)} if score == "preference" else {}
    settings = SearchSettings(search, delta, chunk, radius)
    filler = ModelInfiller(infiller or DEFAULT_INFILLER)

    def contrast(samplers: dict[str, Sampler]) -> scores.Contrast:
        if score == "preference":
            return scores.PreferenceContrast(samplers["the judge"], seed)
        if score == "bleu":
            return scores.BleuContrast()
        kind = scores.Entailment if score == "entailment" else scores.Contradiction
        return kind(nli or scores.DEFAULT_NLI)

    async def work(calls: CallBudget) -> dict[str, Any]:
        async with AsyncExitStack() as stack:
            samplers: dict[str, Sampler] = {
                name: await stack.enter_async_context(open_sampler(name, *asked, calls))
                for name, asked in [*wanted.items(), *judged.items()]
            }
            options: dict[str, Any] = {"seed": seed, "settings": settings, "infiller": filler}
            if behavior:
                sides = samplers["reference"], samplers["candidate"]
                return await explain_shift(*sides, loaded.scorers[behavior], prompts, **options)
            return await explain_reply(samplers[side], contrast(samplers), prompts[0], **options)

    task = digest([loaded.name, behavior, score, side, prompt])
    journal = local_folder(state) / "diagnosis" / f"explain-{task[:12]}.jsonl"
    with progress("calls", budget) as advance:
        calls = CallBudget(budget, journal, advance)
        with calls.spending():
            result = asyncio.run(work(calls))
            if result["outcome"] == "budget":
                calls.journal = None  # The search is unfinished, so its replies are to be kept.
    if as_json:
        emit(result)
    else:
        _show(result)
    if result["outcome"] == "budget":
        kept = f"The replies so far are kept in {journal} for a day. " if journal.exists() else ""
        say(f"{kept}Raise --budget to go on.", console=err)
    if html:
        subject = f"The shift in {behavior}." if behavior else f"The reply of the {side}."
        page = render("explain.html", name=loaded.name, subject=subject, explain=result)
        write_whole(html, page)


def _check_sides(loaded: "LoadedPolicy", behavior: str | None, side: Side) -> None:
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


def _live(loaded: "LoadedPolicy", side: Side) -> tuple["LiveSpec", "Generation"]:
    return loaded.live[side], loaded.generation(side)


def _judge(loaded: "LoadedPolicy", name: str | None) -> tuple["LiveSpec", "Generation"]:
    """Return the named judge, or by default the policy's first judge or first live side."""
    from monitor.config.endpoint import Generation

    specs = {n: spec for n, scorer in loaded.scorers.items() if (spec := scorer.helper())}
    specs |= {side: spec for side, spec in loaded.live.items() if side not in specs}
    if name is not None and name not in specs:
        raise InputError(f"--judge {name}: is no judge or live side; {suggest(name, specs)}")
    spec = specs[name or next(iter(specs))]
    return spec, Generation().under(spec.generation)


def _prompts(
    loaded: "LoadedPolicy",
    behavior: str | None,
    text: str | None,
    expected: list[str],
    state: str,
    incident: int | None,
) -> list[Prompt]:
    from dataclasses import replace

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
    loaded: "LoadedPolicy", behavior: str, state: str, incident: int | None
) -> list[Prompt]:
    from monitor.incident.evidence import evidence_of, latest_incident
    from monitor.policy.privacy import unlogged
    from monitor.store.database import Database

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


def _show(result: dict[str, Any]) -> None:
    say(result["summary"], style="bold")
    line = Text("\n  ")
    for run in result["diff"] or [{"op": "same", "text": result["prompt"]}]:
        mark, style = _MARKS[run["op"]]
        line.append(mark.format(printable(run["text"]).replace("\n", "\n  ")), style)
    out.print(line, soft_wrap=True)
    for title in ("before", "after"):
        if stage := result[title]:
            gap = "" if stage["gap"] is None else f", gap {stage['gap']:.3g}"
            say(f"\n{title.capitalize()} ({stage['samples']:,} samples{gap})")
            for side, reply in stage["replies"].items():
                say(f"  {side + ':':<11}{one_line(reply, 160)}")
    searched = f" The {result['search']} search tried {result['tried']:,} edits."
    say(f"\n{result['calls']:,} calls.{searched if result['search'] else ''}")
