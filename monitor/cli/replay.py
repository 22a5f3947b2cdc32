from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from monitor.cli import pairfile
from monitor.cli.options import Json, assignments
from monitor.cli.printing import EXIT_STATUS, emit, say
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Evidence, Method, Tolerance, describe_progress
from monitor.files.output import atomic_file

if TYPE_CHECKING:
    from monitor.workflows.replay.ordering import Replayed

_ALONE = (
    "has no references, so its scalar scores are tested against their own history, in their own "
    "order; leave out --shuffle, --plot, --method and any vector scorer"
)
_COMPARE = (
    "For two finished runs, `shiftwatch compare` bounds the difference of their means, and can "
    "find smaller ones. It takes a file of pairs too."
)


def replay(
    context: typer.Context,
    file: Annotated[
        Path, Argument(metavar="FILE", help="Pairs, or with --policy any recorded rows.")
    ],
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    epsilon: Annotated[float, Option(help="The tolerated distance.")] = 0.0,
    alpha: Annotated[float, Option(help="The chance of a false alarm.")] = 0.05,
    direction: Annotated[Direction, Option(help="Which way of change counts.")] = "any",
    shuffle: Annotated[
        bool, Option("--shuffle", help="Test the rows in random order only.")
    ] = False,
    seed: Annotated[int, Option(help="Seeds the order and the network.")] = 0,
    bins: pairfile.Bins = None,
    method: Annotated[Method, Option(help="paper is the published method.")] = "default",
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(help="Where the network trains.")
    ] = "auto",
    max_pairs: Annotated[
        int | None, Option(min=1, help="Test no more than this many pairs.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot evidence and scores: PNG, SVG or PDF.")
    ] = None,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    as_json: Json = False,
    split: pairfile.Split = None,
    in_order: Annotated[
        bool, Option("--in-order", help="The rows are in the order of time.")
    ] = False,
    policy: Annotated[
        Path | None,
        Option(metavar="FILE", help="Run this whole policy on the rows, with no calls."),
    ] = None,
) -> None:
    """Test a file of pairs, or a policy on the past. Exits with 1 on a shift, 3 if undecided."""
    from monitor.workflows.replay.recordings import RecordingFile

    if policy:
        from monitor.cli.replay_policy import replay_policy

        pairfile.refuse_beside_policy(context, "plot", "shuffle", "max_pairs", "epsilon", "device")
        recording = RecordingFile(file, assignments("--column", column), encoding, decimal, split)
        replay_policy(recording, policy, seed, as_json)

    from monitor.betting.shift_test import HistoryShiftTest, MemberShiftTest, ShiftTest
    from monitor.datasets.pairs import PairFile
    from monitor.workflows.check.power import detectable
    from monitor.workflows.replay.ordering import replay_file

    order = pairfile.chosen_order(shuffle, in_order)
    if plot:
        from monitor.pages import plots

        plots.check_plot_path(plot)
    edges = pairfile.parse_bins(bins)
    rows = PairFile(file, assignments("--column", column), encoding, decimal, split, history=True)
    scoring = pairfile.build_scorer(scorer, option)
    try:
        alone = rows.alone
    except InputError:
        if RecordingFile(file, rows.columns, encoding, decimal, split).is_stream():
            fix = "give a policy with `reference: {api: history}` as --policy"
            raise InputError(f"{file}: has one side's replies, and no pairs; {fix}") from None
        raise
    if alone and (shuffle or plot or method == "paper" or (scoring and scoring.vector)):
        raise InputError(f"{file}: {_ALONE}")

    def new_test() -> ShiftTest:
        if alone:
            yes_no = bool(scoring and scoring.yes_no())
            return HistoryShiftTest(Tolerance(epsilon, direction, edges, yes_no=yes_no), alpha)
        if scoring and scoring.members:
            return MemberShiftTest(epsilon, alpha)
        return ShiftTest(epsilon, alpha, direction, seed, bins=edges, method=method, device=device)

    replayed = replay_file(
        rows,
        scoring,
        new_test,
        order,
        seed,
        max_pairs,
        stop_at_shift=method == "paper",
        history=bool(plot),
    )
    result, evidence = replayed.result, replayed.result.evidence
    has_estimate = replayed.verdict == "no_shift" and not (alone or method == "paper")
    lost = replayed.incomplete / evidence.pairs
    reach = detectable(evidence.pairs, epsilon, alpha, lost) if has_estimate else None
    if plot:
        drawn = replayed.in_order if replayed.in_order and replayed.row else result
        label, onset = "witness value" if drawn.vector else scorer or "score", drawn.evidence.onset
        label += f" since pair {onset:,}" if onset else ""
        tested, since = range(1, drawn.evidence.pairs + 1), drawn.scores[onset:]
        figure = plots.evidence_figure(tested, drawn.log_wealth, drawn.evidence, since, label)
        with atomic_file(plot) as draft:
            figure.savefig(draft)
    if as_json:
        second = replayed.in_order
        ordered = second and {**_figures(second.evidence), "row": replayed.row}
        totals = {
            "pairs": result.pairs,
            "mean_reference": None if alone else result.means[0],
            "mean_candidate": result.means[1],
            "incomplete": replayed.incomplete,
            "detectable": reach,
        }
        how = {"verdict": replayed.verdict, "order": replayed.order, "in_order": ordered}
        emit({**_figures(evidence), "tested": evidence.pairs, **totals, **how})
    else:
        _show(replayed, epsilon, _reach(reach, result.vector) if has_estimate else None)
    raise typer.Exit(EXIT_STATUS[replayed.verdict])


def _figures(evidence: Evidence) -> dict[str, object]:
    return {"shifted": evidence.shifted, **asdict(evidence)}


def _show(replayed: "Replayed", epsilon: float, reach: str | None) -> None:
    result, evidence = replayed.result, replayed.result.evidence
    unit, units = ("reply", "replies") if replayed.alone else ("pair", "pairs")
    if evidence.shifted:
        say(f"Shift found after {evidence.detected_at:,} of {result.pairs:,} {units}.", "bold red")
    elif replayed.doubt:
        say(replayed.doubt, "bold yellow")
    else:
        doubt = "" if evidence.cleared else " That is not proof of no change."
        say(f"No shift found in {evidence.pairs:,} {units}.{doubt}", "bold")
    if replayed.verdict == "untested":
        return
    if reach:
        say(reach)
    if replayed.order == "time":
        say(f"The {units} were tested in the order of their times.")
    elif replayed.order == "shuffled" and evidence.shifted:
        say(f"The {units} were shuffled. If they are in time order, --in-order gives the onset.")
    if evidence.onset:
        say(f"It began near {unit} {evidence.onset:,}.")
    if evidence.cleared:
        again = " again by the end" if evidence.shifted else ""
        say(f"The distance is shown to be below {epsilon:g}{again}.")
    if evidence.distance_lower:
        say(f"Distance:   at least {evidence.distance_lower:.3g}")
    if replayed.incomplete and not replayed.doubt:
        rows = "rows" if replayed.alone else "pairs"
        say(f"{replayed.incomplete:,} of the {rows} lacked a reply.", "yellow")
    if not evidence.shifted:
        say(f"At the end: {describe_progress(evidence.log_wealth, evidence.log_threshold)}")
    what = f"Mean {'witness value' if result.vector else 'score'}"
    reference, candidate = result.means
    if replayed.alone:
        say(f"{what}: {candidate:.4g}. The replies were tested against their own history.")
    else:
        say(f"{what}: {reference:.4g} for the reference, {candidate:.4g} for the candidate")
    if replayed.verdict == "no_shift" and not replayed.alone:
        say(_COMPARE)


def _reach(shift: float | None, vector: bool) -> str:
    if shift is None:
        return "These pairs are too few to count on finding a shift of any size."
    return (
        f"This many pairs could have found a shift of {shift:.3g} in a yes/no score, four times in "
        f"five. A smaller one can go unnoticed{', and in a vector a larger one too' * vector}."
    )
