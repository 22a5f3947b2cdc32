"""The commands that read a file of pairs share these options."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from monitor.cli.options import assignments
from monitor.cli.printing import FAILED, SHIFT, UNDECIDED
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction

if TYPE_CHECKING:
    from monitor.datasets.pairs import PairFile
    from monitor.incident.report import Report
    from monitor.scorers.base import Scorer

EXIT_STATUS = {"no_shift": 0, "shift": SHIFT, "undecided": UNDECIDED, "untested": FAILED}

ScorerName = Annotated[str | None, Option("--scorer", metavar="NAME", help="How to score texts.")]
ScorerOptions = Annotated[
    list[str] | None,
    Option("--option", metavar="KEY=VALUE", help="An option of the scorer. Repeatable."),
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=NAME", help="Such as reference=old. Repeatable."),
]
Bins = Annotated[
    str | None, Option(metavar="EDGES", help="Coarsen scores first, like 0.1,0.5,0.9.")
]
Encoding = Annotated[str | None, Option(help="If not UTF-8, UTF-16 or UTF-32.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")]
Split = Annotated[
    str | None, Option(metavar="TEXT", help="Between several `expected` in a cell, like ';'.")
]


def is_pair_file(argument: str) -> bool:
    """Return whether the argument names a file of pairs, and not a policy or a policy's file."""
    from monitor.files.formats.detect import SUFFIXES

    path = Path(argument)
    if (suffix := path.suffix.lower()) in (".yaml", ".yml"):
        return False
    named = "/" in argument or suffix in (*SUFFIXES, ".gz")
    return named or path.is_file() or path.is_fifo()


def pair_file(
    path: Path,
    columns: Sequence[str] | None,
    encoding: str | None,
    decimal: str | None,
    split: str | None = None,
) -> "PairFile":
    from monitor.datasets.pairs import PairFile

    return PairFile(path, assignments("--column", columns), encoding, decimal, split)


def parse_bins(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.strip("[]").split(",")))
    except ValueError:
        raise InputError(
            f"--bins {text}: write numbers with commas between, like 0.1,0.5"
        ) from None


def build_scorer(name: str | None, options: Sequence[str] | None) -> "Scorer | None":
    from monitor.scorers.registry import scorer_from_flags

    values = assignments("--option", options)
    if name is None and values:
        raise InputError("--option belongs to a scorer; add --scorer")
    return None if name is None else scorer_from_flags(name, values)


def file_report(
    file: "PairFile",
    name: str | None,
    options: Sequence[str] | None,
    epsilon: float,
    direction: Direction,
    shuffle: bool | None,
    flags: str,
) -> "Report":
    """Test a file and return its report. Without a scorer's name, texts are scored by `text`. With
    `shuffle` None, the file's times decide the order, as they do in `replay`."""
    from monitor.workflows.report import replayed_report

    if name is None and not _holds_numbers(file):
        name = "text"
    scorer = build_scorer(name, options)
    return replayed_report(file, name, scorer, epsilon, direction, shuffle, flags)


def _holds_numbers(file: "PairFile") -> bool:
    """Return whether the first 20 rows hold scores. One is too few, as a reply can be a number."""
    try:
        return all(True for _ in zip(range(20), file.scores(), strict=False))
    except InputError as error:
        if "not a finite number" in str(error):
            return False
        raise
