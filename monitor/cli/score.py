from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from monitor.cli import pairfile
from monitor.cli.options import Json, assignments
from monitor.cli.printing import emit, err, out, say, show_scored, table
from monitor.domain.errors import InputError, WorkError, suggest
from monitor.domain.text import one_line

if TYPE_CHECKING:
    from monitor.scorers.base import Scorer

MAX_GROUPS = 200


def score(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows with `reply`, and any prompt fields.")
    ],
    scorer: Annotated[
        str, Option(metavar="NAME", help="A scorer; with --policy, one of its behaviors.")
    ],
    option: pairfile.ScorerOptions = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Take the scorer from this policy.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare with these labels: 1 or 0.")
    ] = None,
    threshold: Annotated[float, Option(help="A score from here up counts as 1.")] = 0.5,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give figures for each of its values.")
    ] = None,
    show: Annotated[int, Option(min=0, help="How many rows to print.")] = 10,
    column: Annotated[
        list[str] | None, Option(metavar="FIELD=NAME", help="Such as reply=output. Repeatable.")
    ] = None,
    encoding: pairfile.Encoding = None,
    split: pairfile.Split = None,
    as_json: Json = False,
) -> None:
    """Score a file of replies. With --label, compare the scores with its labels."""
    from monitor.datasets.replies import ReplyFile
    from monitor.workflows.score import ScoreTally, score_file

    chosen = (
        _from_policy(policy, scorer, option) if policy else pairfile.build_scorer(scorer, option)
    )
    assert chosen
    replies = ReplyFile(file, assignments("--column", column), encoding, label, by, split)
    total, groups = ScoreTally(), defaultdict[str, ScoreTally](ScoreTally)
    scores, extracts, listed = [], [], list[dict[str, Any]]()
    for scored in score_file(replies, scorer, chosen, threshold):
        if scored.judge_said and not total.unscored:
            answer = one_line(scored.judge_said, 200)
            say(f"warning: the judge gave no grade. It said {answer!r}", "yellow", err)
        total.add(scored)
        if (group := scored.row.group) is not None:
            groups[group].add(scored)
        if len(groups) > MAX_GROUPS:
            raise InputError(f"--by {by}: has over {MAX_GROUPS} values; choose another column")
        if as_json:
            scores.append(scored.score)
            extracts.append(scored.extracted)
        if (scored.disagrees or not label) and (len(listed) < show or (label and as_json)):
            listed.append(scored.to_json())
    summaries = {name: tally.summary() for name, tally in sorted(groups.items())}
    if as_json:
        about = {"scorer": scorer, "scoring_version": chosen.scoring_version, **total.summary()}
        by_row = {"disagreements": listed if label else [], "scores": scores, "extracted": extracts}
        emit({**about, "groups": summaries, **by_row})
    else:
        for row in listed:
            labelled = f", label {row['label']}" if label else ""
            say(f"{row['place']}{labelled}", "bold")
            show_scored(row, {scorer: {**row, "scored": row["score"] is not None}}, indent=2)
            say("")
        _show_figures(scorer, total.summary(), summaries, by or "")
        if left := (total.disagreeing if label else total.rows) - len(listed):
            which = "disagree" if label else "are not shown"
            say(f"{left:,} more {which}; raise --show, or use --json.")
    if total.unscored == total.rows:
        raise WorkError(f"{file}: no reply got a score from {scorer}; check its options")


def _from_policy(path: Path, name: str, options: list[str] | None) -> "Scorer":
    from monitor.policy.loaded import load_policy
    from monitor.scorers.base import NEEDS_MEMORY

    if options:
        raise InputError("--option does not go with --policy; set it in the policy")
    scorers = load_policy(path, any_candidate=True).scorers
    if name not in scorers:
        raise InputError(f"{path}: has no behavior {name!r}; {suggest(name, scorers)}")
    if scorers[name].learns():
        raise InputError(f"{path}: {name} {NEEDS_MEMORY}")
    return scorers[name]


def _show_figures(name: str, total: dict[str, Any], groups: dict[str, Any], by: str) -> None:
    def mean(summary: dict[str, Any]) -> str:
        return "none" if summary["mean"] is None else f"{summary['mean']:.4g}"

    def rate(errors: dict[str, Any]) -> str:
        share = "" if errors["share"] is None else f" ({errors['share']:.1%})"
        return f"{errors['count']:,} of {errors['of']:,}{share}"

    say(f"{name}: mean {mean(total)} over {total['rows']:,} replies.", "bold")
    if total["unscored"]:
        say(f"{total['unscored']:,} of them got no score.", "yellow")
    if total["agreement"] is not None:
        say(f"It agrees with {total['agreement']:.1%} of {total['labelled']:,} labels.")
        say(f"Wrongly 1: {rate(total['wrongly_1'])} labelled 0.")
        say(f"Wrongly 0: {rate(total['wrongly_0'])} labelled 1.")
    if groups:
        width = 5 if total["labelled"] else 3
        rows = []
        for key, group in groups.items():
            errors = rate(group["wrongly_1"]), rate(group["wrongly_0"])
            rows.append([key, f"{group['rows']:,}", mean(group), *errors])
        columns = [by, "replies", "mean", "wrongly 1", "wrongly 0"]
        out.print(table(columns[:width], (row[:width] for row in rows)))
