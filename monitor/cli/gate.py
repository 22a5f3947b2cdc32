"""`gate`."""

import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.alerts.wording import example_lines
from monitor.cli.common import DEFAULT_STATE, SHIFT, UNDECIDED, Json, State, emit, progress, say
from monitor.domain.errors import InputError
from monitor.domain.status import BehaviorStatus

if TYPE_CHECKING:
    from monitor.audit.gate import GateResult

_MARKUP = re.compile(r"[][\\`*|<>&~@#$]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")


def gate(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    max_pairs: Annotated[int, typer.Option(min=1, help="Give up after drawing this many.")],
    min_pairs: Annotated[
        int | None,
        typer.Option(min=0, help="Pass no sooner. Default: 200 if a behavior cannot be cleared."),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the verdict there.")
    ] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    clear_groups: Annotated[
        bool, typer.Option("--clear-groups", help="Pass only once every group is cleared too.")
    ] = False,
) -> None:
    """Give a rollout one verdict: 0 pass, 1 shift, 3 undecided."""
    import asyncio
    import tempfile

    from monitor.audit.gate import run_gate
    from monitor.audit.keys import load_to_ask
    from monitor.audit.sources import source_of
    from monitor.store.database import Database

    if (min_pairs or 0) > max_pairs:
        raise InputError("--min-pairs is above --max-pairs, so nothing could pass; lower it")
    if markdown and not markdown.parent.is_dir():
        raise InputError(f"{markdown}: there is no folder {markdown.parent}; create it")
    experiment = load_to_ask(policy)
    with ExitStack() as stack:
        banked = source_of(experiment).bank is not None
        folder = state if banked else stack.enter_context(tempfile.TemporaryDirectory())
        database = stack.enter_context(closing(Database(folder)))
        advance = stack.enter_context(progress("pairs", max_pairs))
        limits = max_pairs, min_pairs, advance
        result = asyncio.run(run_gate(database, experiment, *limits, clear_groups=clear_groups))
    text = _markdown(experiment.name, result)
    if markdown:
        markdown.write_text(text + "\n", encoding="utf-8")
    if as_json:
        emit(_json(experiment.name, result))
    else:
        say(text)
    raise typer.Exit({"pass": 0, "shift": SHIFT, "undecided": UNDECIDED}[result.verdict])


def _json(name: str, result: "GateResult") -> dict[str, Any]:
    behaviors = result.epoch.behaviors
    return {
        "policy": name,
        "verdict": result.verdict,
        "reason": result.reason,
        "pairs": result.epoch.pairs,
        "drawn": result.drawn,
        "ties": result.ties,
        "follow_up_pairs": result.followed,
        "follow_ups_off": result.follow_ups_off,
        "groups_cleared": result.groups_cleared,
        "behaviors": [behavior.to_json() for behavior in behaviors],
        "cannot_be_cleared": [b.name for b in behaviors if not b.clearable],
        "not_cleared": [b.name for b in behaviors if b.clearable and not b.evidence.cleared],
        "withheld": result.withheld,
        "requests": result.requests,
        "failures": result.failures,
        "unscored": result.unscored,
        "shifts": [{"summary": a.summary, **a.evidence} for a in result.alerts],
    }


def _outcome(behavior: BehaviorStatus) -> str:
    waiting = f"undecided after {behavior.evidence.pairs:,} {behavior.unit}"
    return behavior.note or (waiting if behavior.clearable else "quiet, but cannot be cleared")


def _tolerance(behavior: BehaviorStatus) -> str:
    in_group = f"; {behavior.group_epsilon:g} in a group" if behavior.groups else ""
    return behavior.tolerance_note + in_group


def _losses(result: "GateResult") -> list[str]:
    rows = [
        f"| {side} | {reason} | {kind} | {count:,} of {result.requests.get(side, 0):,} |"
        for side, kinds in result.failures.items()
        for kind, reasons in kinds.items()
        for reason, count in reasons.items()
    ]
    lines = [
        "",
        "| side | failed with | counted as | requests |",
        "| --- | --- | --- | --- |",
        *rows,
    ]
    notes = [
        f"{count:,} replies got no score for {name}." for name, count in result.unscored.items()
    ]
    if result.ties:
        notes.append(f"{result.ties:,} pairs were ties: both sides rejected their prompts alike.")
    if result.followed:
        notes.append(f"{result.followed:,} pairs were follow-ups.")
    if result.follow_ups_off:
        notes.append(f"Note that {result.follow_ups_off}.")
    return (lines if rows else []) + (["", *notes] if notes else [])


def _markdown(name: str, result: "GateResult") -> str:
    groups = {group.name for behavior in result.epoch.behaviors for group in behavior.groups}

    def text(line: str) -> str:
        """Groups are named by the prompt file, which may hold anything."""
        return _MARKUP.sub(r"\\\g<0>", line) if any(map(_MARKUP.search, groups)) else line

    drawn = f" of the {result.drawn:,} drawn" if result.drawn > result.epoch.pairs else ""
    lines = [
        f"## shiftwatch gate for {name}: {result.verdict}",
        "",
        f"After {result.epoch.pairs:,} pairs{drawn}, {text(result.reason)}.",
        "",
        "| behavior | epsilon | outcome |",
        "| --- | --- | --- |",
        *(f"| {b.name} | {_tolerance(b)} | {text(_outcome(b))} |" for b in result.epoch.behaviors),
        *_losses(result),
    ]
    for alert in result.alerts:
        lines += ["", text(alert.summary)]
        # Indented, one line each: nothing in a reply can end the code block.
        for example in alert.evidence["examples"]:
            lines += [
                "",
                *(f"    {key + ':':<11}{own}" for key, own in example_lines(example, 200)),
            ]
    return "\n".join(lines)
