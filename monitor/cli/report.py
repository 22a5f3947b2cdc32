import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli import pairfile
from monitor.cli.common import (
    DEFAULT_STATE,
    FAILED,
    IncidentNumber,
    Json,
    State,
    emit,
    err,
    progress,
    say,
)
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.files.output import write_whole

if TYPE_CHECKING:
    from monitor.config.policy import Diagnosis
    from monitor.incident.report import Report
    from monitor.store.database import Database


def report(
    source: Annotated[str, typer.Argument(metavar="NAME-or-FILE", help="A policy, or pairs.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: NAME-report.html, without --json.")
    ] = None,
    epoch: Annotated[int | None, typer.Option(help="Default: the latest with a shift.")] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The policy, for --known and --explain.")
    ] = None,
    known: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add `identify`, against these models.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add `explain`.")] = False,
    budget: Annotated[
        int | None, typer.Option(min=1, help="Calls for those two. Default: the policy's, or 5000.")
    ] = None,
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    epsilon: Annotated[float, typer.Option(help="For a file: the tolerated distance.")] = 0.0,
    direction: Annotated[Direction, typer.Option(help="For a file: which way to guard.")] = "any",
    shuffle: Annotated[
        bool | None,
        typer.Option(help="For a file: test it only in random order, or only in its own."),
    ] = None,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    split: pairfile.Split = None,
    incident: IncidentNumber = None,
    in_order: Annotated[bool, typer.Option("--in-order", help="The same as --no-shuffle.")] = False,
) -> None:
    """Write up an incident as one HTML page. Exits with 1 on a shift, 4 if nothing was tested."""
    from monitor.config.policy import Diagnosis
    from monitor.files.layout import NoRowsError
    from monitor.incident.report import stored_report
    from monitor.store import incidents, views
    from monitor.store.database import Database

    path, is_file = Path(source), pairfile.is_pair_file(source)
    name = Path(path.name.removesuffix(".gz")).stem if is_file else source
    html = html or (None if as_json else Path(f"{name}-report.html"))
    if html and not html.parent.is_dir():
        raise InputError(f"{html}: there is no folder {html.parent}; create it")
    if (known or explain) and (is_file or not policy):
        raise InputError("--known and --explain ask a policy's endpoints; give NAME and --policy")
    if incident is not None and (is_file or epoch is not None):
        raise InputError("--incident goes with a policy's name, and without --epoch")
    if shuffle and in_order:
        raise InputError("--shuffle and --in-order ask for different orders; keep one")
    if is_file:
        from monitor.workflows.report import empty_report

        file = pairfile.pair_file(path, column, encoding, decimal, split)
        flags = [f"--option={value}" for value in option or ()] + [
            f"--column={value}" for value in column or ()
        ]
        given = {"encoding": encoding, "decimal": decimal, "split": split}
        flags += [f"--{flag}={value}" for flag, value in given.items() if value]
        shuffle = False if in_order else shuffle
        try:
            result = pairfile.file_report(
                file, scorer, option, epsilon, direction, shuffle, shlex.join(flags)
            )
        except NoRowsError as error:
            result = empty_report(file, epsilon, direction, str(error))
    else:
        with closing(Database(state, create=False)) as database:
            if incident is not None:
                with database.read() as connection:
                    views.status(connection, source)
                    epoch = incidents.dossier(connection, source, incident).incident.epoch
            if policy and (known or explain):
                wanted = Diagnosis(known=known, explain=explain)
                _diagnose(database, source, epoch, policy, wanted, budget)
            with database.read() as connection:
                result = stored_report(connection, source, epoch, incident)
    _deliver(result, html, as_json, asked=bool(known or explain))


def _diagnose(
    database: "Database",
    name: str,
    number: int | None,
    policy: Path,
    wanted: "Diagnosis",
    budget: int | None,
) -> None:
    import asyncio

    from monitor.diagnosis.sampling import CallBudget
    from monitor.incident import diagnoses
    from monitor.incident.evidence import incident_epoch
    from monitor.policy.keys import load_to_ask

    loaded = load_to_ask(policy)
    if loaded.name != name:
        raise InputError(f"{policy}: is the policy {loaded.name!r}; pass the one for {name!r}")
    if not loaded.policy.privacy.text_in_store:
        raise InputError(f"{policy}: keeps text out of the store; run identify or explain alone")
    if configured := loaded.policy.diagnosis:
        wanted = configured.model_copy(update={"known": wanted.known, "explain": wanted.explain})
    with database.read() as connection:
        epoch = incident_epoch(connection, name, number)
    budget = budget or wanted.budget
    with progress("calls", budget) as advance:
        calls = CallBudget(budget, diagnoses.journal(database, name), advance)
        with calls.spending():
            result = asyncio.run(diagnoses.diagnose(database, loaded, epoch, wanted, calls))
            if result["problems"]:
                calls.journal = None  # The journal stays on disk, for the next try.


def _deliver(result: "Report", html: Path | None, as_json: bool, *, asked: bool) -> None:
    facts = result.to_json()
    if html:
        write_whole(html, result.to_html(facts))
    problems = facts.get("problems", ()) if asked else ()
    for problem in problems:
        say(f"error: {problem}; the replies so far are kept for a day", console=err)
    if as_json:
        emit({**facts, "html": html and str(html)})
    else:
        say(facts["behaviors"][0]["summary"] or facts["doubt"] or "No shift was found.")
        say(f"Wrote {html}.")
    raise typer.Exit(FAILED if problems else pairfile.EXIT_STATUS[facts["verdict"]])
