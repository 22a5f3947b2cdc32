"""`record`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.common import DEFAULT_STATE, Json, State, emit, progress, say
from monitor.domain.errors import InputError
from monitor.domain.probes import Side


def record(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    pairs: Annotated[int, typer.Option(min=1, help="Replies to add. Each serves one pair.")] = 1000,
    side: Annotated[
        Side | None, typer.Option(help="Whom to ask. Default: the reference, if it is live.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what is left of the baseline.")
    ] = False,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Store a baseline, for use as `reference: {api: recorded}`."""
    import asyncio

    from monitor.audit import recording
    from monitor.audit.keys import load_to_ask
    from monitor.audit.sources import source_of
    from monitor.audit.sources.recorded import baseline_source
    from monitor.store.database import Database

    experiment = load_to_ask(policy)
    side = side or next(iter(experiment.live))
    if side not in experiment.live:
        raise InputError(f"{policy}: the reference is not a live endpoint; use --side candidate")
    source = baseline_source(experiment)
    with closing(Database(state)) as database, progress("replies", pairs) as advance:
        size = asyncio.run(
            recording.record(database, experiment, side, source, pairs, advance, replace=replace)
        )
    schedule = experiment.policy.schedule
    days = size / (schedule.pairs * schedule.rounds_per_day())
    if as_json:
        emit({"recorded": pairs, "side": side, "remaining": size, "days": days})
        return
    say(f"Recorded {pairs:,} replies of the {side}. The baseline holds {size:,}: {days:,.2f} days.")
    if source_of(experiment).bank != source:
        say(f"To use it, set `reference: {{api: recorded}}` in {policy}, and keep this --state.")
