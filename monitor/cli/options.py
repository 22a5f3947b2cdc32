"""The commands share these options, and the code that reads them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from monitor.domain.errors import InputError
from monitor.domain.status import DEFAULT_STATE as DEFAULT_STATE

if TYPE_CHECKING:
    from monitor.store.database import Database

Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
State = Annotated[
    str,
    Option(
        metavar="DIR",
        envvar="SHIFTWATCH_STATE",
        help="Where results are stored: a folder or postgresql://...",
    ),
]
Paths = Annotated[list[Path], Argument(metavar="PATH...", help="Policy files, or folders of them.")]
IncidentNumber = Annotated[
    int | None, Option(metavar="NUMBER", help="As `incidents` lists them. Default: the latest.")
]
PolicyName = Annotated[str, Argument(metavar="NAME", help="The policy's name.")]
PolicyPath = Annotated[Path, Argument(metavar="POLICY", help="A policy file.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Also write the verdict there.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report there.")]
CacheFolder = Annotated[
    Path | None,
    Option(
        "--cache",
        metavar="DIR",
        envvar="SHIFTWATCH_CACHE",
        help="Where a stopped run's work is kept. Default: ~/.cache/shiftwatch.",
    ),
]
Budget = Annotated[int, Option(min=1, metavar="CALLS", help="The most calls to make to servers.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where local models run.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page there.")]
Once = Annotated[
    bool, Option("--once", help="Run one round, deliver its alerts, and exit as `status` does.")
]
Listen = Annotated[
    str, Option(metavar="HOST:PORT", envvar="SHIFTWATCH_LISTEN", help="Where to serve HTTP.")
]
DEFAULT_LISTEN = "127.0.0.1:9464"
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]


def open_state(location: str) -> "closing[Database]":
    """Open a state that must exist already."""
    from monitor.store.database import Database

    return closing(Database(location, create=False))


def with_flags(message: str) -> str:
    """Reword a message from the readers of files, which speak of options, to name our flags."""
    return re.sub("the (column|encoding) option", r"--\1", message)


@contextmanager
def naming_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(with_flags(str(error))) from None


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
