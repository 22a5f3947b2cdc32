from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text
from typer import Argument, Option

from monitor.cli import options, pairfile
from monitor.cli.options import Json, check_output
from monitor.cli.printing import UNDECIDED, emit, out, progress, say, table
from monitor.domain.errors import InputError
from monitor.domain.text import visible
from monitor.files.output import write_atomically

_BAR = 20


def diff(
    sources: Annotated[
        list[str],
        Argument(
            metavar="MODEL_A MODEL_B | POLICY",
            help="Two hub names, folders or endpoint files; or a policy file.",
        ),
    ],
    length: Annotated[int, Option(min=1, max=256, metavar="L", help="Tokens in an input.")] = 8,
    samples: Annotated[
        int, Option(min=8, max=1_000_000, metavar="N", help="Draws from each model.")
    ] = 1000,
    band: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="Nats a token. Default: from what the models write."),
    ] = None,
    prefix: Annotated[
        str | None, Option(metavar="TEXT", help="What comes before every input.")
    ] = None,
    token: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Use only such tokens. Repeatable.")
    ] = None,
    export_ratings: Annotated[
        Path | None, Option(metavar="FILE", help="Write inputs to rate: CSV, or .jsonl.")
    ] = None,
    ratings: Annotated[
        Path | None, Option(metavar="FILE", help="Read them back, and say which is better.")
    ] = None,
    encoding: pairfile.Encoding = None,
    html: options.Html = None,
    budget: options.Budget = 20_000,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    cache: options.CacheFolder = None,
    as_json: Json = False,
) -> None:
    """Measure how far apart two models are over all inputs. Exits with 3 on no conclusion."""
    from monitor.workflows.diff import diff, read_ratings, to_html

    check_output(html, export_ratings)
    if export_ratings and (ratings or export_ratings.exists()):
        raise InputError(f"{export_ratings}: would replace ratings; export to a new file")
    limits = _parse_band(band)
    if ratings:
        result = read_ratings(sources, ratings, encoding)
    else:
        result = diff(
            sources,
            length,
            samples,
            limits,
            prefix,
            token or (),
            export_ratings=export_ratings,
            budget=budget,
            device=device,
            seed=seed,
            cache_folder=cache,
            progress=progress,
        )
    if html:
        write_atomically(html, to_html(result))
    if as_json:
        emit(result)
    else:
        _show(result)
        if export_ratings:
            say(
                f"\nRate the texts in {export_ratings} from 0 (nonsense) to 1 (good), then run "
                f"this command with --ratings {export_ratings}. Keep {result['key']} beside it."
            )
    undecided = result["ratings"]["better"] is None if ratings else result["refusal"]
    raise typer.Exit(UNDECIDED if undecided else 0)


def _parse_band(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        low, high = map(float, text.split(","))
        if 0 <= low < high < 1000:
            return low, high
    raise InputError(f"--band {text}: write two rising numbers of nats a token, like 2,4")


def _show(result: dict[str, Any]) -> None:
    say("A: {}\nB: {}\n".format(*result["models"]))
    say(result["summary"], "bold")
    if result["ratings"]:
        say(result["ratings"]["summary"], "bold")
    for key, title in (("kl_ab", "KL(A || B)"), ("kl_ba", "KL(B || A)")):
        if result[key] is not None:
            low, high = result[f"{key}_interval"]
            say(f"{title} = {result[key]:z.3f} {result['kl_unit']} ({low:z.3f} to {high:z.3f})")
    if not result["refusal"]:
        _show_counts(result)
    for name in dict.fromkeys(example["favors"] for example in result["examples"]):
        say(f"\nLikely to {name} alone:", "bold")
        examples = [example for example in result["examples"] if example["favors"] == name]
        for example in examples[:3]:
            text = visible(result["prefix"] + example["text"]).replace("␣", " ")
            say(f"  D = {example['d']:+z.2f}  {text}")


def _show_counts(result: dict[str, Any]) -> None:
    bins = list(zip(result["histogram_ab"], result["histogram_ba"], strict=True))
    top = max(column["count"] for pair in bins for column in pair)

    def bar(column: dict[str, Any]) -> Text:
        return Text(f"{column['count']:6.2f} {'█' * round(_BAR * column['count'] / top)}")

    rows = [
        (f"{round((first['from'] + first['to']) / 2, 8):+g}", bar(first), bar(second))
        for first, second in bins
        if first["count"] or second["count"]
    ]
    say("")
    out.print(table(("D = z_A - z_B", "A's inputs", "B's inputs"), rows))
    low, high = result["band"]
    sizes = (result[key]["effective_samples"] for key in ("inputs_a", "inputs_b"))
    say(
        f"Inputs of {result['length']} tokens with z from {low:g} to {high:g}; those in both bands "
        f"count as 1. Effective samples: {' and '.join(f'{size:,.0f}' for size in sizes)}."
    )
