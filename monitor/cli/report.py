from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from monitor.cli import pairfile
from monitor.cli.options import DEFAULT_STATE, IncidentNumber, Json, State, assignments, open_state
from monitor.cli.printing import EXIT_STATUS, FAILED, emit, err, progress, say
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.files.output import write_atomically


def report(
    source: Annotated[str, Argument(metavar="NAME-or-FILE", help="A policy, or a pair file.")],
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Default: NAME-report.html, without --json.")
    ] = None,
    epoch: Annotated[int | None, Option(help="Default: the latest with a shift.")] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="The policy, for --known and --explain.")
    ] = None,
    known: Annotated[
        Path | None, Option(metavar="FILE", help="Run `identify` against these models.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Run `explain` too.")] = False,
    budget: Annotated[
        int | None, Option(min=1, help="Calls for those two. Default: the policy's, or 5000.")
    ] = None,
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    epsilon: Annotated[float, Option(help="For a file: the tolerated distance.")] = 0.0,
    direction: Annotated[Direction, Option(help="For a file: which way counts.")] = "any",
    shuffle: Annotated[
        bool | None, Option(help="For a file: test it only in random order, or only as it is.")
    ] = None,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
    split: pairfile.Split = None,
    incident: IncidentNumber = None,
    in_order: Annotated[bool, Option("--in-order", help="The same as --no-shuffle.")] = False,
) -> None:
    """Write up an incident as one HTML page. Exits with 1 on a shift, 4 if nothing was tested."""
    from monitor.config.policy import Diagnosis
    from monitor.datasets.pairs import PairFile
    from monitor.files.layout import NoRowsError
    from monitor.incident.report import stored_report
    from monitor.store import incidents, views

    path, is_file = Path(source), pairfile.is_pair_file(source)
    name = Path(path.name.removesuffix(".gz")).stem if is_file else source
    html = html or (None if as_json else Path(f"{name}-report.html"))
    if html and not html.parent.is_dir():
        raise InputError(f"{html}: there is no folder {html.parent}; create it")
    if (known or explain) and (is_file or not policy):
        raise InputError("--known and --explain ask a policy's endpoints; give NAME and --policy")
    if incident is not None and (is_file or epoch is not None):
        raise InputError("--incident goes with a policy's name, and without --epoch")
    order = pairfile.chosen_order(shuffle, in_order or shuffle is False)
    if is_file:
        from monitor.workflows.report import FILE_ALPHA, empty_report, replayed_report

        file = PairFile(path, assignments("--column", column), encoding, decimal, split)
        flags = [f"--option={value}" for value in option or ()]
        flags += [f"--column={value}" for value in column or ()]
        given = {"encoding": encoding, "decimal": decimal, "split": split}
        flags += [f"--{flag}={value}" for flag, value in given.items() if value]
        try:
            tried = pairfile.default_scorers(file) if scorer is None else [scorer]
            alpha = FILE_ALPHA / len(tried)
            for one in tried:
                scoring = pairfile.build_scorer(one, option)
                result = replayed_report(
                    file, one, scoring, epsilon, direction, order, flags, alpha
                )
                if result.finding and result.finding.verdict == "shift":
                    break
        except NoRowsError as error:
            result = empty_report(file, epsilon, direction, str(error))
    else:
        with open_state(state) as database:
            if incident is not None:
                with database.read() as connection:
                    views.status(connection, source)
                    epoch = incidents.read_record(connection, source, incident).incident.epoch
            if policy and (known or explain):
                from monitor.workflows.report import add_diagnoses

                wanted = Diagnosis(known=known, explain=explain)
                add_diagnoses(database, source, epoch, policy, wanted, budget, progress)
            with database.read() as connection:
                result = stored_report(connection, source, epoch, incident)
    facts = result.to_json()
    if html:
        write_atomically(html, result.to_html(facts))
    problems = facts.get("problems", ()) if known or explain else ()
    for problem in problems:
        say(f"error: {problem}; the replies so far are kept for a day", console=err)
    if as_json:
        emit({**facts, "html": html and str(html)})
    else:
        say(facts["behaviors"][0]["summary"] or facts["doubt"] or "No shift was found.")
        say(f"Wrote {html}.")
    raise typer.Exit(FAILED if problems else EXIT_STATUS[facts["verdict"]])
