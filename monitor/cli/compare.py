from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from monitor.cli import pairfile
from monitor.cli.options import Json, Markdown, Report, assignments, check_output, naming_flags
from monitor.cli.printing import EXIT_STATUS, emit, out, say, show_candidates, table
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.files.output import write_atomically

if TYPE_CHECKING:
    from monitor.workflows.compare.result import Comparison

GROUPS, EXAMPLES, CHARS = 12, 3, 160
_STYLES = {"pass": "bold green", "shift": "bold red", "undecided": "bold yellow"}
_CHOICE = "If {} holds several runs: a column, a model, a provider or a prompt."


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The reference's run: a file or a folder.")],
    b: Annotated[
        list[Path] | None,
        Argument(metavar="B...", help="Each candidate's run, unless A holds all."),
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The score to compare. Default: a usual one.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="What tells the items apart.")] = None,
    epsilon: Annotated[
        float, Option(help="The tolerated difference of the means; 0.02 is two points.")
    ] = 0.0,
    direction: Annotated[Direction, Option(help="Which way of change counts.")] = "any",
    alpha: Annotated[float, Option(help="The chance of a wrong verdict.")] = 0.05,
    range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The possible scores, if not 0 to 1.")
    ] = None,
    intersect: Annotated[
        bool, Option("--intersect", help="Leave out the items that B lacks.")
    ] = False,
    reference: Annotated[str | None, Option(metavar="NAME", help=_CHOICE.format("A"))] = None,
    candidate: Annotated[
        list[str] | None, Option(metavar="NAME", help=_CHOICE.format("B") + " Repeatable.")
    ] = None,
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="FIELD=NAME", help="Such as reply=text or tags=topic. Repeatable."),
    ] = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    markdown: Markdown = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Compare evaluation runs. Exits with 0 on a pass, 1 on a shift, 3 if undecided."""
    from monitor.workflows.compare.api import compare
    from monitor.workflows.compare.several import named_by_path

    paths, names = b or [], candidate or []
    _check_outputs([markdown, report], [a, *paths])
    if names[1:] and paths:
        raise InputError("--candidate is given more than once; give it once, or leave out B")
    several = named_by_path(paths) if paths[1:] else dict.fromkeys(names) if names[1:] else None
    with naming_flags():
        result = compare(
            a,
            None if several else next(iter(paths), None),
            candidates=several,
            metric=metric,
            id=id,
            epsilon=epsilon,
            direction=direction,
            alpha=alpha,
            range=range,
            intersect=intersect,
            scorer=scorer,
            options=assignments("--option", option),
            select=(reference, next(iter(names), None)),
            columns=assignments("--column", column),
            encoding=encoding,
            decimal=decimal,
        )
    if markdown:
        write_atomically(markdown, result.to_markdown() + "\n")
    if report:
        write_atomically(report, result.to_html())
    if as_json:
        emit(result.to_json())
    elif several:
        show_candidates(result.table())
    else:
        _show(result)
    raise typer.Exit(EXIT_STATUS[result.verdict])


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    check_output(*outputs)
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path}: is named twice, and would be overwritten; name another file")
        taken.append(path.resolve())


def _show(result: "Comparison") -> None:
    from monitor.workflows.compare import wording

    say(f"{result.verdict.capitalize()}. {wording.headline(result)}", _STYLES[result.verdict])
    for label, fact in wording.facts(result):
        say(f"{label + ':':<12}{fact}")
    for lines in filter(None, (wording.advice(result), result.notes)):
        say("\n" + "\n".join(lines))
    if result.groups:
        say("")
        columns, rows = wording.group_table(result, GROUPS)
        fitting = itemgetter(0, 1, 2, 3, 4, 6)  # These columns fit in a width of 80.
        out.print(table(fitting(columns), map(fitting, rows)))
        say(wording.groups_legend(result, GROUPS))
    for way, count, flips in wording.ways(result)[:1]:
        say(f"\n{wording.flips_title(way, count, len(flips[:EXAMPLES]))}:", "bold")
        for flip in flips[:EXAMPLES]:
            say("\n".join(wording.flip_lines(flip, CHARS)))
