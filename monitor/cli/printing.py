"""The commands share these exit statuses and ways of printing."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from monitor.alerts.wording import example_lines, extract_note
from monitor.cli.stdout import results
from monitor.domain.text import both_ends, printable

if TYPE_CHECKING:
    from monitor.pages.candidates import CandidateTable

SHIFT, UNDECIDED, FAILED = 1, 3, 4
EXIT_STATUS = {"pass": 0, "no_shift": 0, "shift": SHIFT, "undecided": UNDECIDED, "untested": FAILED}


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


def show_candidates(candidates: "CandidateTable") -> None:
    """Print the table on a terminal, and anywhere else its Markdown."""
    if not out.is_terminal:
        return say(candidates.to_markdown())
    say(f"{candidates.headline}\n", "bold")
    out.print(table(candidates.columns, candidates.lines))
    reasons = (f"{row.name}: {row.reason}" for row in candidates.rows)
    say("\n".join(["", *reasons, "", *candidates.notes]))


def show_examples(examples: Iterable[Mapping[str, Any]], console: Console = out) -> None:
    for example in examples:
        say("", console=console)
        for key, text in example_lines(example, 160):
            say(f"  {key + ':':<11}{text}", console=console)


def show_scored(
    sample: Mapping[str, Any], scores: Mapping[str, Mapping[str, Any]], indent: int
) -> None:
    """Print one reply with its scores. Each behavior's result has the keys `score`, `scored` and
    `extracted`."""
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


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.2g}"


def duration(hours: float) -> str:
    if hours < 1:
        return f"{max(60 * hours, 1):.0f} min"
    return f"{hours / 24:,.0f} d" if hours >= 48 else f"{hours:.2g} h"
