from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import DEFAULT_STATE, Json, Markdown, PolicyPath, Report, State
from monitor.cli.printing import EXIT_STATUS, emit, err, progress, say, show_candidates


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
    max_dollars: Annotated[
        float | None, Option(help="Give up once the gate has cost this much.")
    ] = None,
) -> None:
    """Decide on a model swap. Exits with 0 on a pass, 1 on a shift, 3 if undecided."""
    import asyncio

    from monitor.config.document import read_document
    from monitor.policy.loaded import load_all
    from monitor.workflows.gate.candidates import CandidateVerdicts
    from monitor.workflows.gate.run import GateOptions, run
    from monitor.workflows.gate.verdict import GateVerdict

    def decided(name: str, verdict: GateVerdict) -> None:
        say(f"{name}: {verdict.verdict} after {verdict.pairs:,} pairs", console=err)

    def show(verdict: GateVerdict | CandidateVerdicts) -> None:
        if as_json:
            emit(verdict.to_json())
        elif isinstance(verdict, CandidateVerdicts):
            show_candidates(verdict.table())
        else:
            say(verdict.to_markdown())

    files = out, report, markdown
    options = GateOptions(max_pairs, min_pairs, clear_groups, state, *files, max_dollars)
    policies = load_all(read_document(policy))
    with progress("pairs", max_pairs * len(policies)) as advance:
        verdict = asyncio.run(run(policies, options, advance, decided, show))
    show(verdict)
    raise typer.Exit(EXIT_STATUS[verdict.verdict])
