from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import DEFAULT_STATE, Json, Markdown, PolicyPath, Report, State
from monitor.cli.printing import EXIT_STATUS, emit, progress, say


def gate(
    policy: PolicyPath,
    max_pairs: Annotated[int, Option(min=1, help="Give up after this many pairs.")],
    min_pairs: Annotated[
        int | None,
        Option(min=0, help="Pass no sooner. Default: 200 if a behavior has epsilon 0 or vectors."),
    ] = None,
    markdown: Markdown = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    clear_groups: Annotated[
        bool, Option(help="Pass only once every group is shown to be within tolerance.")
    ] = True,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new file for the pairs: JSONL or CSV.")
    ] = None,
    report: Report = None,
) -> None:
    """Decide on a model swap. Exits with 0 on a pass, 1 on a shift, 3 if undecided."""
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
