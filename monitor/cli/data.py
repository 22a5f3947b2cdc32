"""The commands `export`, `backup` and `migrate` copy data out of a state."""

from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from monitor.cli.options import DEFAULT_STATE, Json, PolicyName, State, open_state
from monitor.cli.printing import emit, progress, say
from monitor.cli.stdout import results
from monitor.datasets.export import is_csv, open_for_pairs, write_csv, write_json_lines
from monitor.domain.errors import InputError
from monitor.files.output import atomic_file


def export(
    name: PolicyName,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new file. Default: standard output.")
    ] = None,
    form: Annotated[
        Literal["jsonl", "csv"] | None, Option("--format", help="Default: by FILE, or jsonl.")
    ] = None,
    behavior: Annotated[
        str | None, Option(metavar="NAME", help="Write its scores instead of the replies.")
    ] = None,
    epoch: Annotated[int | None, Option(help="Default: the current one.")] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    group: Annotated[
        str | None, Option(metavar="NAME", help="Write only that group's pairs.")
    ] = None,
) -> None:
    """Write a policy's pairs, in a form that `replay` reads."""
    from monitor.store import views
    from monitor.workflows.export import exported_rows

    as_csv = form == "csv" or (not form and out is not None and is_csv(out))
    with ExitStack() as stack:
        database = stack.enter_context(open_state(state))
        connection = stack.enter_context(database.read())
        chosen = views.epoch(connection, name, epoch)
        rows = exported_rows(connection, name, chosen, behavior, group)
        if (first := next(rows, None)) is None:
            raise InputError(f"epoch {chosen.number} of {name} holds no {chosen.unit}; try --epoch")
        rows, write = chain([first], rows), write_csv if as_csv else write_json_lines
        if out is None:
            emit(list(rows)) if as_json else write(rows, results())
            return
        try:
            draft = stack.enter_context(atomic_file(out, replace=False))
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}; choose another --out") from None
        count = write(rows, stack.enter_context(open_for_pairs(draft, as_csv=as_csv)))
    if as_json:
        emit({"path": str(out), "epoch": chosen.number, "pairs": count})
    else:
        say(f"Wrote {count:,} {chosen.unit} of epoch {chosen.number} to {out}.")


def backup(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for the copy.")],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Copy the state, also while the daemon runs. The copy is a state folder itself."""
    from monitor.store import transfer

    with open_state(state) as database:
        transfer.backup(database, folder)
    if as_json:
        emit({"path": str(folder)})
    else:
        say(f"Copied the state to {folder}. To restore, run with --state {folder}.")


def migrate(
    target: Annotated[
        str, Argument(metavar="URL", help="An empty PostgreSQL database, or a new folder.")
    ],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Copy a state to PostgreSQL, or back. Stop its daemon first. The old state is kept."""
    from monitor.store import transfer
    from monitor.store.database import Database

    with ExitStack() as stack:
        old = stack.enter_context(open_state(state))
        new = stack.enter_context(closing(Database(target)))
        if old.backend.name == new.backend.name:
            raise InputError(f"{old.backend.name}: is both ends; pass the old state as --state")
        for database in (old, new):
            stack.enter_context(database.without_daemon())
        counts = transfer.copy(old, new, stack.enter_context(progress("rows", transfer.size(old))))
    if as_json:
        emit({"target": new.backend.name, "rows": counts})
    else:
        say(
            f"Copied {counts['policies']:,} policies and {counts['pairs']:,} pairs to "
            f"{new.backend.name}. Run with that --state from now on, and never again with the old."
        )
