"""`status`, `incidents`, `ack` and `pause` work on the state, with or without a daemon."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich.text import Text
from typer import Argument, Option

from monitor.cli.options import DEFAULT_STATE, Json, PolicyName, State, open_state
from monitor.cli.printing import SHIFT, emit, out, say, show_examples, table
from monitor.domain import acknowledging, attention, sentences
from monitor.domain.alerts import Alert
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError
from monitor.domain.evidence import describe_progress
from monitor.domain.groups import Group, label
from monitor.domain.incidents import Incident, open_first
from monitor.domain.status import PolicyStatus
from monitor.domain.text import one_line
from monitor.domain.times import minute, timestamp

if TYPE_CHECKING:
    from monitor.store.database import Database

_COLORS = {"shift": "bold red", "acknowledged": "blue", "paused": "blue", "watching": "green"}
_GROUPS = 12
Note = Annotated[str, Option(metavar="TEXT", help="A note for the policy's page.")]


def status(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One policy, in detail.")] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Show each policy's state. Exits with 1 if one has shifted."""
    from monitor.store import views

    with open_state(state) as database:
        with database.read() as connection:
            names = (views.candidates_of(connection, name) or [name]) if name else None
        show_status(database, names, as_json=as_json)


def show_status(
    database: "Database", names: Sequence[str] | None, *, as_json: bool = False
) -> NoReturn:
    """Show these policies or else all, and exit. A single one that is named is shown in detail."""
    from monitor.store import outbox, views

    name = names[0] if names and len(names) == 1 else None
    with database.read() as connection:
        policies = [views.status(connection, name)] if name else views.statuses(connection, names)
        policies = [policy.at(time.time()) for policy in policies]
        alerts = [one for one in outbox.firing(connection) if not names or one.policy in names]
        recent = outbox.recent(connection, policies[0].name) if name else []
    if as_json:
        emit(policies[0].to_json() if name else [policy.to_json() for policy in policies])
    else:
        if not policies:
            say("The state has no policy.")
        for policy in policies:
            _say_results(policy, in_detail=bool(name))
        for policy in policies:
            if name:
                _say_epoch(policy)
            _say_trouble(policy)
        for alert in alerts:
            if alert.kind != "shift":
                say(f"\n{alert.summary}", "bold")
        for incident in (incident for policy in policies for incident in policy.incidents):
            _say_incident(incident, recent)
    raise typer.Exit(SHIFT if any(policy.state == "shift" for policy in policies) else 0)


def _say_epoch(policy: PolicyStatus) -> None:
    say(f"\nEpoch began: {timestamp(policy.epoch.started_at)} ({policy.epoch.start_reason})")
    say(f"Last round:  {timestamp(policy.last_round_at) or 'none yet'}")
    for side, rows in policy.traffic.rows.items() if policy.traffic else ():
        counts = ", ".join(f"{count:,} {fate}" for fate, count in rows.items())
        say(f"Rows of the {side}: {counts.replace('left_over', 'unused')}")
    for topic, words in policy.topic_words.items():
        say(f"{topic.capitalize()}: {words}")
    if policy.traffic and (scores := policy.traffic.scores):
        say(f"Later scores: {scores['added']:,} added to their rows, {scores['late']:,} too late")
    if followed := int(policy.totals.get("follow_up_pairs", 0)):
        drawn = int(policy.totals["pairs_drawn"])
        say(f"Follow-ups:  {followed:,} of {drawn:,} {policy.epoch.unit}")


def _say_trouble(policy: PolicyStatus) -> None:
    intake = policy.vitals.intake
    error = policy.last_error or ""
    notes = [note for note in (intake.refusals, intake.mistagged) if note not in error]
    notes.append(policy.follow_ups_off or "")
    if count := policy.pending_deliveries:
        notes.append(f"alert messages that are not delivered yet: {count:,}")
    if policy.idle == "warming_up" and policy.traffic:
        notes.append(f"warming up. {attention.waiting(policy)}{attention.FIRST_ROWS_WAIT}")
    elif policy.idle:
        until = f" until {minute(policy.paused_until)}" if policy.paused_until else ""
        notes.append(f"idle: {policy.idle.replace('_', ' ')}{until}")
    elif policy.overdue:
        notes.append("its rounds are overdue; is the daemon running?")
    for behavior in policy.epoch.behaviors:
        if behavior.losses >= 0.001:
            notes.append(f"the tolerance of {behavior.name} is {behavior.tolerance_note}")
    for note in filter(None, [*notes, policy.last_error]):
        say(f"\n{policy.name}: {note}", "yellow")


def _say_incident(incident: Incident, alerts: Sequence[Alert]) -> None:
    """Print an incident, with the examples of its alert if that is among the `alerts`."""
    say(f"\n{incident.policy}: {sentences.summary(incident)}", "bold")
    say(f"Incident {incident.number}, {incident.state}.")
    test = incident.fired_at, incident.behavior, incident.group
    for alert in alerts:
        if (alert.fired_at, alert.behavior, alert.evidence.get("group")) == test:
            show_examples(alert.evidence.get("examples", ()))
            return


def incidents(name: PolicyName, state: State = DEFAULT_STATE, as_json: Json = False) -> None:
    """List a policy's incidents. The open ones come first, worst first."""
    from monitor.store import incidents, views

    with open_state(state) as database, database.read() as connection:
        listed = incidents.listed(connection, views.status(connection, name).name)
    if as_json:
        emit([incident.to_json() for incident in listed])
        return
    for incident in open_first(listed):
        ended = f" at {minute(incident.ended_at)}" if incident.ended_at else ""
        why = f": {incident.reason}" if incident.state == "ended" else ""
        say(f"{incident.number}. {incident.state}{ended}{why}", "bold")
        say(f"   {sentences.summary(incident)}")
    if not listed:
        say(f"{name} has had no incident.")


def _say_results(policy: PolicyStatus, *, in_detail: bool) -> None:
    """Print a policy's state, and under it what each of its tests has found. A behavior shows the
    group that is nearest to an alert, or `in_detail` twelve, and always all that have fired."""
    first, epoch = attention.flags(policy)[0], policy.epoch
    words = f"{policy.state} ({first.label})" if first.kind != policy.state else policy.state
    state = words, _COLORS.get(first.kind, "yellow")
    tested = f", epoch {epoch.number}, {epoch.pairs:,} {epoch.unit}"
    out.print(Text.assemble((policy.name, "bold"), ": ", state, tested), soft_wrap=True)
    rows = []
    for behavior in epoch.behaviors:
        rows.append([f"  {behavior.name}", _evidence(behavior)])
        fired = sum(group.standing.shifted for group in behavior.groups)
        shown = max(_GROUPS if in_detail else 1, fired)
        later = [behavior.later] if behavior.later and behavior.shows_later_turns else []
        for group in [*behavior.ranked[:shown], *later]:
            rows.append([f"    {one_line(group.name, 40)}", _evidence(behavior, group)])
        if in_detail and (more := len(behavior.groups) - shown) > 0:
            rows.append([f"    {more} more", "in --json"])
    results = table(["behavior", "result"], rows)
    results.show_header = False
    out.print(results)


def _evidence(behavior: BehaviorStatus, group: Group | None = None) -> str:
    """Say what a behavior's overall test, or the test of one of its groups, has found."""
    test, note = (group.standing, group.note) if group else (behavior.evidence, behavior.note)
    if test.shifted or (behavior.warming_up and not group):
        return note
    if not test.pairs:
        return "nothing tested yet" + f"; {note}" * bool(behavior.learned and note and not group)
    threshold = behavior.threshold_of(group.name if group else None)
    progress = describe_progress(test.log_wealth, threshold)
    return f"{progress}; {note}" if note else progress


def ack(
    name: PolicyName,
    restart: Annotated[
        bool, Option("--restart", help="Accept the model and restart the test.")
    ] = False,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    note: Note = "",
    incident: Annotated[
        int | None, Option(min=1, metavar="N", help="Which incident, if several fire.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Acknowledge all that are firing.")] = False,
) -> None:
    """Acknowledge a shift alert. It pages again if the shift gets worse or comes back."""
    from monitor.store import epochs, incidents, views

    if incident and (every or restart):
        raise InputError("--incident is for one alert; leave out --all and --restart")
    with open_state(state) as database, database.write(name) as connection:
        before, warnings = views.status(connection, name), list[str]()
        if restart:
            warnings = acknowledging.restart_warnings(
                before, incidents.reference_kind(connection, before)
            )
            resolved = epochs.accept(connection, name, time.time(), note)
        else:
            try:
                resolved = epochs.acknowledge(
                    connection, name, time.time(), "all" if every else incident, note
                )
            except acknowledging.SeveralFiring as error:
                raise InputError(f"{error}\nPass --incident N, or --all.") from None
        policy = views.status(connection, name)
    if as_json:
        emit(policy.to_json() | {"resolved": [alert.id for alert in resolved], "notes": warnings})
        return
    behaviors = ", ".join(
        label(alert.behavior or alert.kind, alert.evidence.get("group")) for alert in resolved
    )
    done = f"resolved the alert of {behaviors}" if resolved else "no shift alert was resolved"
    if resolved or not restart:
        say(f"{name}: {done}." + " Testing goes on." * (bool(resolved) and not restart))
    for sentence in warnings:
        say(sentence, "yellow")
    for other in (other for other in policy.incidents if other.state == "firing"):
        say(f"Incident {other.number} is still firing: {sentences.what(other)}", "yellow")
    if restart:
        say(f"Accepted the model and restarted the test, as epoch {policy.epoch.number}.")


def pause(
    name: PolicyName,
    span: Annotated[
        str, Option("--for", metavar="TIME", help="Such as 30m or 2d. 0 ends a pause.")
    ],
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    note: Note = "",
) -> None:
    """Stop testing a policy for a while."""
    from monitor.config.fields import parse_pause
    from monitor.store import epochs, views

    seconds = parse_pause(span)
    with open_state(state) as database, database.write(name) as connection:
        epochs.pause(connection, name, seconds, time.time(), note)
        policy = views.status(connection, name)
    if as_json:
        emit(policy.to_json())
    else:
        until = timestamp(policy.paused_until)
        say(f"{name}: paused until {until}." if until else f"{name}: goes on with its next round.")
