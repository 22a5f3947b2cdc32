from pathlib import Path
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

from monitor.cli import options, pairfile
from monitor.cli.options import DEFAULT_STATE, Json, State, assignments, check_output
from monitor.cli.printing import emit, out, progress, say
from monitor.domain.errors import InputError
from monitor.domain.text import one_line, printable, visible
from monitor.files.output import write_atomically

SHOWN = 10


def slices(
    sources: Annotated[
        list[str],
        Argument(
            metavar="MODEL_A MODEL_B | POLICY",
            help="Two hub names, folders or endpoint files; or a policy, or a pair file.",
        ),
    ],
    corpus: Annotated[
        Path | None, Option(metavar="FILE", help="Text, or JSON Lines with `text`.")
    ] = None,
    encoder: Annotated[
        str, Option(metavar="MODEL", help="Embeds the words or prompts.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    seeds: Annotated[int, Option(min=1, max=50, help="Autoencoders to train.")] = 3,
    generations: Annotated[
        int, Option(min=0, max=100_000, help="Free texts from each model. 0 skips the check.")
    ] = 128,
    judge: Annotated[
        Path | None, Option(metavar="FILE", help="An endpoint, to label the slices.")
    ] = None,
    behavior: Annotated[
        str | None, Option(metavar="NAME", help="Default: the first that fired.")
    ] = None,
    epoch: Annotated[int | None, Option(help="Default: the latest with a shift.")] = None,
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    html: options.Html = None,
    budget: options.Budget = 20_000,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    cache: options.CacheFolder = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    split: pairfile.Split = None,
) -> None:
    """Find the kinds of text or prompt on which two models differ."""
    from monitor.datasets.pairs import PairFile
    from monitor.diagnosis.likelihood.sources import read_endpoint
    from monitor.diagnosis.sampling import CallBudget
    from monitor.pages.html import render
    from monitor.workflows.slices import Slicer

    check_output(html)
    if not corpus and len(sources) > 1:
        raise InputError("two models are compared on a corpus; add --corpus FILE")
    labeller = read_endpoint(judge) if judge else None
    slicer = Slicer(
        encoder, device, range(seed, seed + seeds), labeller, CallBudget(budget), progress
    )
    if corpus:
        columns = assignments("--column", column)
        result = slicer.of_corpus(sources, corpus, columns, encoding, generations, cache)
    elif pairfile.is_pair_file(sources[0]):
        from monitor.workflows.report import replayed_report

        file = PairFile(Path(sources[0]), assignments("--column", column), encoding, split=split)
        scorer = pairfile.default_scorers(file)[-1] if scorer is None else scorer
        scoring = pairfile.build_scorer(scorer, option)
        case = replayed_report(file, scorer, scoring, 0.0, "any", "shuffled", []).cases[0]
        result = slicer.of_pairs(case.pairs, case.behavior.name)
    else:
        result = slicer.of_incident(state, sources[0], epoch, behavior)
    if html:
        write_atomically(html, render("slices.html", slices=result))
    if as_json:
        emit(result)
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    say(result["summary"], "bold")
    for number, kind in enumerate(result["slices"][:SHOWN], 1):
        say(f"\n{number}. {kind['label']}", "bold")
        say(f"   {kind['summary']}")
        for example in kind["examples"][:2]:
            if "word" in example:
                before, after = (
                    printable(text.replace("\n", "↵"))
                    for text in (example["before"][-40:], example["after"][:20])
                )
                word = (f"[{visible(example['word'])}]", "reverse")
                out.print(Text.assemble("     ", before, word, after), soft_wrap=True)
            else:
                say(f"     {one_line(example['prompt'], 150)}")
    if (more := len(result["slices"]) - SHOWN) > 0:
        say(f"\n--html and --json list {more} more.")
    for note in result["notes"]:
        say(f"note: {note}")
