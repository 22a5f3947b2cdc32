"""`status`, `ack` and `pause`. They work on the state itself, whether or not the daemon runs."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from monitor.cli.common import (
    DEFAULT_STATE,
    SHIFT,
    Json,
    PolicyName,
    State,
    emit,
    out,
    say,
    show_examples,
    table,
)
from monitor.domain.status import PolicyStatus, timestamp
from monitor.domain.text import one_line

_COLORS = {"shift": "bold red", "no_data": "yellow", "watching": "green"}


def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One policy.")] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Show each policy's state. Exits with 1 if one has shifted."""
    from monitor.store import outbox, views
    from monitor.store.database import Database

    with closing(Database(state, create=False)) as database, database.read() as connection:
        policies = [views.status(connection, name)] if name else views.statuses(connection)
        alerts = outbox.firing(connection, name)
    if as_json:
        emit(policies[0].to_json() if name else [policy.to_json() for policy in policies])
    else:
        out.print(status_table(policies, every_group=bool(name)))
        for policy in policies:
            if name:
                epoch = policy.epoch
                say(f"\nEpoch began: {timestamp(epoch.started_at)} ({epoch.start_reason})")
                say(f"Last round:  {timestamp(policy.last_round_at) or 'none yet'}")
                if followed := int(policy.totals.get("follow_up_pairs", 0)):
                    say(f"Follow-ups:  {followed:,} of {int(policy.totals['pairs_drawn']):,} pairs")
            if policy.follow_ups_off:
                say(f"\n{policy.name}: {policy.follow_ups_off}", "yellow")
            if policy.idle:
                say(f"\n{policy.name}: idle: {policy.idle.replace('_', ' ')}", "yellow")
            elif policy.overdue:
                say(f"\n{policy.name}: its rounds are overdue; is the daemon running?", "yellow")
            for behavior in policy.epoch.behaviors:
                if behavior.losses >= 0.001:
                    note = f"the tolerance of {behavior.name} is {behavior.tolerance_note}"
                    say(f"\n{policy.name}: {note}", "yellow")
            if policy.last_error:
                say(f"\n{policy.name}: {policy.last_error}", "yellow")
        for alert in alerts:
            say(f"\n{alert.summary}", "bold")
            show_examples(alert.evidence.get("examples", ()) if name else ())
    raise typer.Exit(SHIFT if any(policy.state == "shift" for policy in policies) else 0)


def status_table(policies: Sequence[PolicyStatus], *, every_group: bool = False) -> Table:
    """Under each behavior stands its leading group, or every one."""
    rows: list[list[str | Text]] = []
    for policy in policies:
        state = Text(policy.state, _COLORS[policy.state])
        lead: list[str | Text] = [policy.name, state, f"{policy.epoch.number}"]
        lead.append(f"{policy.epoch.pairs:,}")
        for behavior in policy.epoch.behaviors:
            evidence = behavior.evidence
            wealth = f"{evidence.log_wealth:.1f} of {evidence.log_threshold:.1f}"
            rows.append([*lead, behavior.name, wealth, behavior.note])
            lead = [""] * len(lead)
            for group in behavior.ranked[: None if every_group else 1]:
                wealth = f"{group.standing.log_wealth:.1f} of {behavior.group_threshold:.1f}"
                rows.append([*lead, f"  {one_line(group.name, 40)}", wealth, group.note])
    return table(["policy", "state", "epoch", "pairs", "behavior", "log wealth", ""], rows)


def ack(
    name: PolicyName,
    restart: Annotated[
        bool, typer.Option("--restart", help="Also begin a new epoch, with fresh wealth.")
    ] = False,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Silence a shift and keep its state."""
    from monitor.store import epochs, views
    from monitor.store.database import Database

    with closing(Database(state, create=False)) as database, database.write(name) as connection:
        resolved = epochs.acknowledge(connection, name, time.time(), restart=restart)
        policy = views.status(connection, name)
    if as_json:
        emit(policy.to_json() | {"resolved": [alert.id for alert in resolved]})
        return
    behaviors = ", ".join(alert.behavior or alert.kind for alert in resolved)
    say(f"{name}: resolved {behaviors}." if resolved else f"{name}: no shift alert is firing.")
    if restart:
        say(f"Epoch {policy.epoch.number} has begun.")


def pause(
    name: PolicyName,
    span: Annotated[
        str, typer.Option("--for", metavar="TIME", help="Such as 30m or 2d. 0 ends a pause.")
    ],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Stop probing for a while."""
    from monitor.config.fields import parse_pause
    from monitor.store import epochs, views
    from monitor.store.database import Database

    seconds = parse_pause(span)
    with closing(Database(state, create=False)) as database, database.write(name) as connection:
        epochs.pause(connection, name, seconds, time.time())
        policy = views.status(connection, name)
    if as_json:
        emit(policy.to_json())
    else:
        until = timestamp(policy.paused_until)
        say(f"{name}: paused until {until}." if until else f"{name}: goes on with its next round.")
