"""Options and printing that the commands share."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from monitor.alerts.wording import example_lines, extract_note
from monitor.cli.stdout import results
from monitor.domain.errors import InputError
from monitor.domain.status import DEFAULT_STATE as DEFAULT_STATE
from monitor.domain.text import both_ends, printable

SHIFT, UNDECIDED, FAILED = 1, 3, 4
EXIT_STATUS = {"pass": 0, "shift": SHIFT, "undecided": UNDECIDED}

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
State = Annotated[
    str,
    typer.Option(
        metavar="DIR", envvar="SHIFTWATCH_STATE", help="The state: a folder, or postgresql://..."
    ),
]
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Policy files, or folders of them.")
]
IncidentNumber = Annotated[
    int | None,
    typer.Option(metavar="NUMBER", help="As `incidents` lists them. Default: the latest."),
]
PolicyName = Annotated[str, typer.Argument(metavar="NAME", help="The policy's name.")]

# Markup is off: prompts, replies and paths are text, never instructions to the terminal.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, style: str | None = None, console: Console = out) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def emit(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), file=results())


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        result.add_column(column, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return result


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal. Yield the function that advances it."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def show_examples(examples: Iterable[Mapping[str, Any]], console: Console = out) -> None:
    for example in examples:
        say("", console=console)
        for key, text in example_lines(example, 160):
            say(f"  {key + ':':<11}{text}", console=console)


def show_scored(
    sample: Mapping[str, Any], scores: Mapping[str, Mapping[str, Any]], indent: int
) -> None:
    """Print one reply, and by behavior its `score`, whether it was `scored`, and its extract."""
    lines = {**sample, "expected": " | ".join(sample["expected"])}
    for key in filter(lines.get, ("prompt", "expected", "logged", "reply")):
        say(f"{'':{indent}}{key + ':':<10}{both_ends(' '.join(lines[key].split()), 180)}")
    shown = []
    for name, result in scores.items():
        blank = "a vector" if result["scored"] else "no score"
        value = blank if result["score"] is None else f"{result['score']:.4g}"
        shown.append(f"{name} {value}{extract_note(result['extracted'])}")
    if shown:
        say(f"{'':{indent}}{'scores:':<10}{', '.join(shown)}", "cyan")


@contextmanager
def naming_flags() -> Iterator[None]:
    """Reword errors from the readers of files, which speak of options, to name our flags."""
    try:
        yield
    except InputError as error:
        raise InputError(re.sub("the (column|encoding) option", r"--\1", str(error))) from None


def check_output(*paths: Path | None) -> None:
    """Refuse a file that cannot be written before the work is done, and not after it."""
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path}: cannot be written; name a file in a folder that exists")


def assignments(flag: str, arguments: Sequence[str] | None) -> dict[str, str]:
    """Parse the values of a repeatable `--flag KEY=VALUE`."""
    values: dict[str, str] = {}
    for argument in arguments or ():
        key, sign, value = argument.partition("=")
        if not sign:
            raise InputError(f"{flag} {argument}: write it as KEY=VALUE")
        if values.setdefault(key, value) != value:
            raise InputError(f"{flag} {key} is given more than once, but takes one value; keep one")
    return values


def read_token(file: Path | None, *variables: str) -> str | None:
    """Read a token from the file, or else from the first of those variables that is set."""
    from monitor.config.fields import read_secret

    return read_secret(None if file else next(filter(os.environ.get, variables), None), file)
