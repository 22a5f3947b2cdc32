from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from monitor.cli.options import DEFAULT_STATE, Json, PolicyPath, State, check_output
from monitor.cli.printing import emit, progress, say
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import Side

if TYPE_CHECKING:
    from monitor.config.policy import Policy

DEFAULT_PAIRS = 1000


def record(
    policy: PolicyPath,
    pairs: Annotated[
        int, Option(min=1, help="Replies to add. Each serves one pair.")
    ] = DEFAULT_PAIRS,
    side: Annotated[
        Side | None, Option(help="Which to ask. Default: the reference, if it is live.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Discard what is left of the baseline.")
    ] = False,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    logged: Annotated[
        Path | None,
        Option(metavar="FILE", help="Instead, ask each prompt once, and write a log there."),
    ] = None,
) -> None:
    """Store a model's replies. They serve as `reference: {api: recorded}`, or as a log."""
    if logged:
        if replace or pairs != DEFAULT_PAIRS:
            raise InputError("--logged asks each prompt once; leave out --pairs and --replace")
        _write_log(policy, side, logged, as_json)
        return
    import asyncio

    from monitor.policy.keys import load_with_keys
    from monitor.rounds.sources import source_of
    from monitor.store.database import Database
    from monitor.workflows import record

    loaded = load_with_keys(policy, any_candidate=True)
    if (side := _side_to_ask(policy, loaded.policy, side)) == "candidate" and loaded.family:
        if "reference" not in loaded.live and "#" not in policy.name:
            raise InputError(
                f"{policy}: the reference is not a live endpoint; make it one while you record. "
                f"Or, to compare all candidates with one of them, record {policy.name}#NAME"
            )
        loaded = load_with_keys(policy)
    with closing(Database(state)) as database, progress("replies", pairs) as advance:
        size = asyncio.run(record.record(database, loaded, side, pairs, advance, replace=replace))
    schedule = loaded.policy.schedule
    days = size / (schedule.pairs * schedule.rounds_per_day())
    if as_json:
        emit({"recorded": pairs, "side": side, "remaining": size, "days": days})
        return
    say(f"Recorded {pairs:,} replies of the {side}. The baseline holds {size:,}: {days:,.2f} days.")
    if not source_of(loaded).baseline:
        say(f"To use it, set `reference: {{api: recorded}}` in {policy}, and keep this --state.")


def _side_to_ask(path: Path, policy: "Policy", side: Side | None) -> Side:
    if policy.mode:
        raise InputError(f"{path}: takes traffic, and has no prompts; record with another policy")
    if side and side not in policy.live:
        raise InputError(f"{path}: the reference is not a live endpoint; use --side candidate")
    return side or next(iter(policy.live))


def _write_log(policy: Path, side: Side | None, path: Path, as_json: bool) -> None:
    import asyncio

    from monitor.config.load import read_policy_file
    from monitor.workflows.record_log import unanswered, write_log

    check_output(path)
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json", ""):
        raise InputError(f"{path}: a log is written as JSON Lines; name it .jsonl")
    file = read_policy_file(policy)
    side = _side_to_ask(policy, file.policy, side)
    prompts, earlier = unanswered(file, path)
    with progress("replies", len(prompts)) as advance:
        written, problem = asyncio.run(write_log(file, side, prompts, path, advance))
    if missing := len(prompts) - written:
        raise WorkError(
            f"there is no reply yet for {missing:,} of the prompts ({problem})\n"
            f"{path} has {earlier + written:,} replies; run this again for the rest"
        )
    if as_json:
        emit({"recorded": written, "side": side, "path": str(path), "rows": earlier + written})
    else:
        say(f"{path} has the {side}'s replies: {earlier + written:,} in all, and {written:,} new.")
        say(f"To use it, set `prompts: {{path: {path}, logged: true}}`, or run:")
        say(f"  shiftwatch init NEW.yaml --from-logs {path}")
