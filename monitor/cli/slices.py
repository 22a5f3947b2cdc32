from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option

from monitor.cli import options, pairfile
from monitor.cli.options import DEFAULT_STATE, Json, State, assignments, check_output, open_state
from monitor.cli.printing import emit, out, progress, say
from monitor.domain.errors import InputError
from monitor.domain.text import one_line, printable, visible
from monitor.files.output import write_atomically

if TYPE_CHECKING:
    from monitor.domain.messages import Pair

SHOWN = 10
Result = dict[str, Any]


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
    from monitor.datasets.corpus import read_corpus
    from monitor.diagnosis.likelihood.sources import find_sources, open_models, read_endpoint
    from monitor.diagnosis.sampling import CallBudget
    from monitor.pages.html import render

    check_output(html)
    if not corpus and len(sources) > 1:
        raise InputError("two models are compared on a corpus; add --corpus FILE")
    calls, labeller = CallBudget(budget), judge and read_endpoint(judge)
    numbers = range(seed, seed + seeds)

    def labelled(result: Result) -> Result:
        from monitor.diagnosis.slices.labels import judge_labels

        if labeller and result["slices"]:
            result["notes"] += judge_labels(result["slices"], labeller, calls)
        return result | {"calls": calls.calls}

    def on_prompts(pairs: Sequence["Pair"], name: str) -> Result:
        from monitor.diagnosis.slices.encoder import Encoder
        from monitor.diagnosis.slices.prompts import slice_prompts

        return labelled(slice_prompts(pairs, name, Encoder(encoder, device), numbers, progress))

    if corpus:
        located = find_sources(sources, device)
        texts = read_corpus(corpus, assignments("--column", column), encoding)
        from monitor.diagnosis.slices.corpus import Corpus, slice_corpus
        from monitor.diagnosis.slices.encoder import Encoder

        sample = Corpus.of(str(corpus), texts, seed)
        with open_models(located, calls, cache) as (models, stored):
            embedder = Encoder(encoder, device)
            result = labelled(
                slice_corpus(sample, models, stored, embedder, numbers, generations, progress)
            )
    elif pairfile.is_pair_file(sources[0]):
        file = pairfile.pair_file(Path(sources[0]), column, encoding, None, split)
        case = pairfile.file_report(file, scorer, option, 0.0, "any", True, "").cases[0]
        result = on_prompts(case.pairs, case.behavior.name)
    else:
        result = _stored(sources[0], state, epoch, behavior, on_prompts)
    if html:
        write_atomically(html, render("slices.html", slices=result))
    if as_json:
        emit(result)
    else:
        _show(result)


def _stored(
    policy: str,
    state: str,
    number: int | None,
    behavior: str | None,
    run: Callable[[Sequence["Pair"], str], Result],
) -> Result:
    from monitor.config.load import read_policy_file
    from monitor.diagnosis.likelihood.sources import is_yaml
    from monitor.incident.diagnoses import slice_incident
    from monitor.incident.evidence import incident_epoch
    from monitor.store import incidents

    name = read_policy_file(Path(policy)).policy.name if is_yaml(policy) else policy
    with open_state(state) as database:
        with database.read() as connection:
            epoch = incident_epoch(connection, name, number)
        result = slice_incident(database, name, epoch, behavior, run)
        with database.write() as connection:
            incidents.save_diagnosis(connection, name, epoch.number, {"slices": result})
    return result


def _show(result: Result) -> None:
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
