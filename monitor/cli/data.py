"""The commands `export`, `backup` and `migrate` copy data out of a state."""

from collections.abc import Sequence, Set
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from monitor.cli.common import DEFAULT_STATE, Json, PolicyName, State, emit, progress, say
from monitor.cli.stdout import results
from monitor.datasets.export import (
    is_csv,
    only_attempted,
    open_for_pairs,
    origin,
    posted_columns,
    stored_row,
    write_csv,
    write_json_lines,
)
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import Pair
from monitor.domain.status import BehaviorStatus
from monitor.files.output import whole_file


def export(
    name: PolicyName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. Default: standard output.")
    ] = None,
    form: Annotated[
        Literal["jsonl", "csv"] | None, typer.Option("--format", help="Default: by FILE, or jsonl.")
    ] = None,
    behavior: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write its scores instead of the replies.")
    ] = None,
    epoch: Annotated[int | None, typer.Option(help="Default: the current one.")] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write only that group's pairs.")
    ] = None,
) -> None:
    """Write a policy's pairs, in a form that `replay` reads."""
    from monitor.incident.evidence import behavior_of
    from monitor.store import views
    from monitor.store.database import Database

    as_csv = form == "csv" or (not form and out is not None and is_csv(out))
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(state, create=False)))
        connection = stack.enter_context(database.read())
        chosen = views.epoch(connection, name, epoch)
        named = [behavior_of(name, chosen, behavior)] if behavior else []
        behavior = named[0].name if named else None
        about = behavior if group is None else _owner(named or chosen.behaviors, group)
        aside = {b.name for b in chosen.behaviors if b.scorer == "failed"}
        aside = aside if len(aside) < len(chosen.behaviors) else set()
        status = views.status(connection, name)
        marked = bool(status.totals.get("follow_up_pairs") or status.limits.get("follow_up"))
        marked |= bool(status.traffic and status.traffic.mode == "canary")
        posted = any(key.startswith("traffic_rows/") for key in status.totals)
        found = (
            stored_row(row.position, row.at, row.pair, behavior)
            | (posted_columns(row.pair) if posted else {})
            | (origin(row.pair, about, group) if marked else {})
            for row in views.all_pairs(connection, name, chosen.number)
            if _exported(row.pair, about, group, aside)
        )
        if (first := next(found, None)) is None:
            raise InputError(f"epoch {chosen.number} of {name} holds no pairs; try --epoch")
        rows, write = chain([first], found), write_csv if as_csv else write_json_lines
        if out is None:
            emit(list(rows)) if as_json else write(rows, results())
            return
        try:
            draft = stack.enter_context(whole_file(out, replace=False))
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}; choose another --out") from None
        count = write(rows, stack.enter_context(open_for_pairs(draft, as_csv=as_csv)))
    if as_json:
        emit({"path": str(out), "epoch": chosen.number, "pairs": count})
    else:
        say(f"Wrote {count:,} pairs of epoch {chosen.number} to {out}.")


def _owner(behaviors: Sequence[BehaviorStatus], group: str) -> str:
    """The first of them that has that group."""
    owners = {own.name: behavior.name for behavior in behaviors[::-1] for own in behavior.groups}
    if not owners:
        raise InputError("--group: needs a behavior that has groups; leave this out")
    if group not in owners:
        raise InputError(f"--group: there is no group {group!r}; {suggest(group, list(owners))}")
    return owners[group]


def _exported(pair: Pair, behavior: str | None, group: str | None, aside: Set[str]) -> bool:
    if behavior and group is not None:
        return pair.counts_for(behavior, group)
    return behavior in pair.scores if behavior else not only_attempted(pair, aside)


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the copy.")],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Copy the state, also while the daemon runs. The copy is a state folder itself."""
    from monitor.store import transfer
    from monitor.store.database import Database

    with closing(Database(state, create=False)) as database:
        transfer.backup(database, folder)
    if as_json:
        emit({"path": str(folder)})
    else:
        say(f"Copied the state to {folder}. To restore, run with --state {folder}.")


def migrate(
    target: Annotated[
        str, typer.Argument(metavar="URL", help="An empty PostgreSQL database, or a new folder.")
    ],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Move a state to PostgreSQL, or back, whole. Stop its daemon first. The old one stays."""
    from monitor.store import transfer
    from monitor.store.database import Database

    with ExitStack() as stack:
        old = stack.enter_context(closing(Database(state, create=False)))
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
