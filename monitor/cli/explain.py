from typing import Annotated, Any, Literal

from rich.text import Text
from typer import Option

from monitor.cli.options import (
    DEFAULT_STATE,
    Html,
    IncidentNumber,
    Json,
    PolicyPath,
    State,
    check_output,
)
from monitor.cli.printing import emit, err, out, progress, say
from monitor.domain.errors import InputError
from monitor.domain.messages import Side
from monitor.domain.text import one_line, printable
from monitor.files.output import write_atomically

_MARKS = {
    "same": ("{}", ""),
    "removed": ("[-{}-]", "bold red"),
    "added": ("{{+{}+}}", "bold green"),
}


def explain(
    policy: PolicyPath,
    behavior: Annotated[
        str | None, Option(metavar="NAME", help="Explain the shift in this behavior.")
    ] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Default: the stored prompts that differ most.")
    ] = None,
    expected: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A right answer to --prompt.")
    ] = None,
    score: Annotated[
        Literal["contradiction", "entailment", "preference", "bleu"] | None,
        Option(help="Explain one model's reply by this score. Default: contradiction."),
    ] = None,
    side: Annotated[
        Side | None, Option(help="The one model to explain. Default: the candidate.")
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="NAME", help="For preference: a judge behavior, or a side.")
    ] = None,
    budget: Annotated[
        int, Option(min=1, metavar="CALLS", help="For both sides and any judge together.")
    ] = 100,
    search: Annotated[
        Literal["auto", "myopic", "budgeted"], Option(help="auto: budgeted past 60 words.")
    ] = "auto",
    delta: Annotated[float, Option(help="The contrast that an edit must exceed.")] = 0.5,
    chunk: Annotated[
        int | None, Option(min=1, help="Words masked at once. Default: fit the budget.")
    ] = None,
    radius: Annotated[int, Option(min=1, help="The budgeted search's radius, in chunks.")] = 5,
    infiller: Annotated[
        str | None, Option(metavar="MODEL", help="A T5 or BART model. Default: t5-small.")
    ] = None,
    nli: Annotated[
        str | None, Option(metavar="MODEL", help="For contradiction and entailment.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Sets the order of the search.")] = 0,
    html: Html = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    incident: IncidentNumber = None,
) -> None:
    """Find the words in a prompt that cause a shift or a reply."""
    from monitor.diagnosis.explain import SearchSettings
    from monitor.pages.html import render
    from monitor.policy.keys import load_with_keys
    from monitor.workflows.explain import ExplainOptions, explain

    if not 0 < delta < 1:
        raise InputError(f"--delta {delta}: use a number between 0 and 1")
    check_output(html)
    if behavior and (score or side or judge or nli):
        raise InputError(
            "--behavior explains a shift, while --score, --side, --judge and --nli are for one "
            "model's reply; use one or the other"
        )
    if incident is not None and (prompt or not behavior):
        raise InputError("--incident goes with --behavior, and without --prompt")
    loaded = load_with_keys(policy)
    side = side or "candidate"
    options = ExplainOptions(
        behavior=behavior,
        prompt=prompt,
        expected=expected or [],
        incident=incident,
        side=side,
        score=score,
        judge=judge,
        nli=nli,
        infiller=infiller,
        search=SearchSettings(search, delta, chunk, radius),
        seed=seed,
        budget=budget,
        state=state,
    )
    result, journal = explain(loaded, options, progress)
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
        write_atomically(html, page)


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
