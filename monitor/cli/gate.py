from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import DEFAULT_STATE, Json, Markdown, PolicyPath, Report, State
from monitor.cli.printing import EXIT_STATUS, emit, progress, say


def gate(
    policy: PolicyPath,
    max_pairs: Annotated[int, Option(min=1, help="Give up after drawing this many.")],
    min_pairs: Annotated[
        int | None,
        Option(min=0, help="Pass no sooner. Default: 200 if a behavior cannot be cleared."),
    ] = None,
    markdown: Markdown = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    clear_groups: Annotated[bool, Option(help="Pass only once every group is cleared too.")] = True,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new file for the pairs: JSONL or CSV.")
    ] = None,
    report: Report = None,
) -> None:
    """Give a rollout one verdict: 0 pass, 1 shift, 3 undecided."""
    import asyncio

    from monitor.policy.loaded import load_policy
    from monitor.workflows.gate.run import GateOptions, run

    options = GateOptions(max_pairs, min_pairs, clear_groups, state, out, report, markdown)
    loaded = load_policy(policy)
    with progress("pairs", max_pairs) as advance:
        verdict = asyncio.run(run(loaded, options, advance))
    if as_json:
        emit(verdict.to_json())
    else:
        say(verdict.to_markdown())
    raise typer.Exit(EXIT_STATUS[verdict.verdict])
