from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from typer import Argument, Option

from monitor.cli.options import Json, PolicyName, assignments, naming_flags, read_token, with_flags
from monitor.cli.printing import emit, err, say
from monitor.domain.errors import InputError, WorkError

if TYPE_CHECKING:
    from monitor.sending.upload import Totals

_TOKENS = ("SHIFTWATCH_TRAFFIC_TOKEN", "SHIFTWATCH_TOKEN")
_Values = list[str] | None


def send(
    name: PolicyName,
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows of traffic, or a log. - is standard input.")
    ],
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep sending as JSON Lines are added.")
    ] = False,
    url: Annotated[
        str, Option("--url", metavar="URL", envvar="SHIFTWATCH_URL", help="The daemon's address.")
    ] = "http://127.0.0.1:9464",
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help=f"Or set {' or '.join(_TOKENS)}.")
    ] = None,
    side: Annotated[
        Literal["reference", "candidate"] | None, Option(help="For rows that name no side.")
    ] = None,
    reference: Annotated[
        _Values, Option(metavar="VALUE", help="What the side's column has for the reference.")
    ] = None,
    candidate: Annotated[
        _Values, Option(metavar="VALUE", help="The candidate's. Rows of neither are left out.")
    ] = None,
    column: Annotated[
        _Values, Option(metavar="FIELD=KEY", help="Such as unit=user.id or scores.ok=liked.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The file's encoding.")] = None,
    decimal: Annotated[
        Literal[".", ","] | None, Option(metavar="MARK", help="The decimal mark: . or ,")
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Warn of a bad row and go on, as --follow does.")
    ] = False,
    from_start: Annotated[bool, Option("--from-start", help="Read the whole file again.")] = False,
    all_new: Annotated[
        bool, Option("--all-new", help="Treat rows without ids as new, even if alike.")
    ] = False,
    position: Annotated[
        Path | None, Option(metavar="FILE", help="Where to note how much has been sent.")
    ] = None,
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to wait for room in the queue.")
    ] = 60.0,
    as_json: Json = False,
) -> None:
    """Send a file's rows to a policy that takes traffic. It goes on where it stopped."""
    from monitor.sending import bookmarks
    from monitor.sending.send import bookmark_path, send_file
    from monitor.sending.upload import Upload
    from monitor.traffic.conversion import RowConverter

    def warn(text: str) -> None:
        say(f"warning: {with_flags(text)}", "yellow", err)

    url = _url(url)
    if not (token := read_token(token_file, *_TOKENS)):
        raise InputError(f"there is no token; give --token-file, or set {' or '.join(_TOKENS)}")
    path = Path("/dev/stdin") if str(file) == "-" else file
    if not (follow or path.exists()):
        raise InputError(f"{path}: is not there; check the path, or wait for it with --follow")
    if both := set(reference or ()) & set(candidate or ()):
        raise InputError(f"{min(both)!r} is given for both sides; keep one")
    names = dict.fromkeys(reference or (), "reference")
    names |= dict.fromkeys(candidate or (), "candidate")
    converter = RowConverter(assignments("--column", column), side, names, encoding, decimal)
    _ = converter.layout  # This refuses an unknown field before anything is waited for.
    place = position or bookmark_path(url, name, path, converter, column or [])
    if (mark := bookmarks.load(place)) is None and position:
        raise InputError(f"{place}: holds no position; name a new file with --position")
    upload = Upload(url, name, token, place, warn, follow, skip_bad, wait)
    start = mark if mark and not from_start else bookmarks.Bookmark()
    with naming_flags():
        gaps = send_file(path, converter, upload, start, all_new=all_new)
    if as_json:
        emit(vars(upload.totals))
    else:
        say(f"{name}: {_summary(upload.totals, file)}.")
    if gaps:
        raise WorkError(f"{path}: has a gap, which the warning above names; all else was sent")


def _summary(totals: "Totals", file: Path) -> str:
    if not any(vars(totals).values()):
        return f"{file} has no new rows; --from-start sends the others again"
    counts = [f"{totals.accepted:,} accepted", f"{totals.duplicates:,} sent before"]
    counts += [f"{totals.errors:,} of these with an error"] * bool(totals.errors)
    counts += [f"{totals.skipped:,} skipped as bad"] * bool(totals.skipped)
    counts += [f"{count:,} left out for {why}" for why, count in totals.left_out.items()]
    return ", ".join(counts)


def _url(url: str) -> str:
    from monitor.config.fields import check_url

    with suppress(InputError):
        parts = urlsplit(check_url(url))
        if not ("@" in parts.netloc or parts.query or parts.fragment or "/api/v1/" in parts.path):
            return url.rstrip("/")
    raise InputError("--url must be the daemon's address alone, like http://127.0.0.1:9464")
