"""The commands that read a file of pairs share these options."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from monitor.cli.options import assignments
from monitor.domain.errors import InputError

if TYPE_CHECKING:
    from monitor.datasets.pairs import PairFile
    from monitor.scorers.base import Scorer
    from monitor.workflows.replay.ordering import Order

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


def chosen_order(shuffle: bool | None, in_order: bool) -> "Order | None":
    """Return the order that the flags ask for. Without any, the file's times decide."""
    if shuffle and in_order:
        raise InputError("--shuffle and --in-order ask for different orders; keep one")
    return "shuffled" if shuffle else "file" if in_order else None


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


def default_scorers(file: "PairFile") -> list[str | None]:
    """Return scorers that suit the first 20 rows, or None in their place if those hold scores. One
    row is too few to tell, as a reply can be a number."""
    from monitor.domain.episodes import path_of

    try:
        list(islice(file.scores(), 20))
    except InputError as error:
        if "not a finite number" not in str(error):
            raise
        replies = (one for _, pair in islice(file.replies(), 20) for one in pair.outcomes)
        return ["tool_mix", "looped", "steps", "text"] if any(map(path_of, replies)) else ["text"]
    return [None]


def refuse_beside_policy(context: typer.Context, *names: str) -> None:
    """Refuse the flags that describe a test, and these others, since a policy has its keys."""
    for parameter in context.command.params:
        given = context.params.get(parameter.name or "") not in (parameter.default, None, (), [])
        if given and parameter.name in (
            *names,
            "scorer",
            "option",
            "alpha",
            "direction",
            "bins",
            "method",
        ):
            raise InputError(f"{parameter.opts[0]} does not go with --policy; leave it out")
