"""`replay`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from monitor.cli import pairfile
from monitor.cli.common import SHIFT, Json, emit, say
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Method, Tolerance

_ALONE = (
    "has no references, so its scalar scores are tested against their own history, in their own "
    "order; leave out --shuffle, --plot, --method and any vector scorer"
)
_COMPARE = (
    "For two finished runs, `shiftwatch compare` bounds the difference of their means, and can "
    "find smaller ones. It takes a file of pairs too."
)


def replay(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Rows with `reference` and `candidate`.")
    ],
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    epsilon: Annotated[float, typer.Option(help="The tolerated distance.")] = 0.0,
    alpha: Annotated[float, typer.Option(help="The chance of a false alarm.")] = 0.05,
    direction: Annotated[Direction, typer.Option(help="Which way to guard.")] = "any",
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Random order. Use it for a sorted file.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Seeds the order and the network.")] = 0,
    bins: pairfile.Bins = None,
    method: Annotated[Method, typer.Option(help="paper is the published method.")] = "default",
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="Where the network trains.")
    ] = "auto",
    max_pairs: Annotated[
        int | None, typer.Option(min=1, help="Test no more than this many pairs.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw wealth and scores: PNG, SVG or PDF.")
    ] = None,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    as_json: Json = False,
    split: pairfile.Split = None,
) -> None:
    """Test recorded pairs. Exits with 1 on a shift."""
    from monitor.audit.power import detectable
    from monitor.audit.replay import replay
    from monitor.betting.shift_test import HistoryShiftTest, ShiftTest

    if plot:
        from monitor.pages import plots

        plots.check_plot_path(plot)
    edges = pairfile.parse_bins(bins)
    rows = replace(pairfile.pair_file(file, column, encoding, decimal, split), history=True)
    scoring = pairfile.build_scorer(scorer, option)
    test = ShiftTest(epsilon, alpha, direction, seed, bins=edges, method=method, device=device)
    if alone := rows.alone:
        if shuffle or plot or method == "paper" or (scoring and scoring.vector):
            raise InputError(f"{file}: {_ALONE}")
        yes_no = bool(scoring and scoring.yes_no())
        test = HistoryShiftTest(Tolerance(epsilon, direction, edges, yes_no=yes_no), alpha)
    result = replay(
        rows,
        scoring,
        test,
        seed if shuffle else None,
        max_pairs,
        stop_at_shift=method == "paper",
        history=bool(plot),
    )
    evidence, pairs = result.evidence, result.pairs
    reference, candidate = result.means
    incomplete = 0 if alone else result.incomplete
    reach, estimated = None, not (evidence.shifted or alone or method == "paper")
    if estimated:
        reach = detectable(evidence.pairs, epsilon, alpha, incomplete / max(evidence.pairs, 1))
    if plot:
        label = "witness value" if result.vector else scorer or "score"
        label += f" since pair {evidence.onset:,}" if evidence.onset else ""
        tested, since = range(1, evidence.pairs + 1), result.scores[evidence.onset :]
        plots.evidence_figure(tested, result.log_wealth, evidence, since, label).savefig(plot)
    if as_json:
        whole = {
            "pairs": pairs,
            "mean_reference": None if alone else reference,
            "mean_candidate": candidate,
        }
        whole |= {"incomplete": incomplete, "detectable": reach}
        emit({"shifted": evidence.shifted, **asdict(evidence), "tested": evidence.pairs, **whole})
    else:
        if evidence.shifted:
            say(f"Shift found after {evidence.detected_at:,} of {pairs:,} pairs.", "bold red")
        else:
            doubt = "" if evidence.cleared else " That is not proof of no change."
            say(f"No shift found in {evidence.pairs:,} pairs.{doubt}", "bold")
        if estimated:
            say(_reach(reach, result.vector))
        if evidence.onset:
            say(f"It began near pair {evidence.onset:,}.")
        if evidence.cleared:
            again = " again by the end" if evidence.shifted else ""
            say(f"The distance is shown to be below {epsilon:g}{again}.")
        if evidence.distance_lower:
            say(f"Distance:   at least {evidence.distance_lower:.3g}")
        if incomplete:
            say(f"{incomplete:,} of the pairs lacked a reply, which can hide a shift.", "yellow")
        say(f"Log wealth: {evidence.log_wealth:z.1f} (fires at {evidence.log_threshold:.1f})")
        what = "Mean witness value" if result.vector else "Mean score"
        if alone:
            say(f"{what}: {candidate:.4g}. The replies were tested against their own history.")
        else:
            say(f"{what}: {reference:.4g} for the reference, {candidate:.4g} for the candidate")
        if not (evidence.shifted or alone):
            say(_COMPARE)
    raise typer.Exit(SHIFT if evidence.shifted else 0)


def _reach(shift: float | None, vector: bool) -> str:
    if shift is None:
        return "These pairs are too few to count on finding a shift of any size."
    return (
        f"So many pairs could have found a shift of {shift:.3g} in a yes/no score, four times in "
        f"five. A smaller one can go unnoticed{', and in a vector a larger one too' * vector}."
    )
