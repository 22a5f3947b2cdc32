"""This module gives joined runs their verdict, with notes on what was assumed or left out."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitor.betting import yes_no
from monitor.betting.paired import Gaps
from monitor.betting.verdicts import VerdictRule
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES
from monitor.domain.numbers import figure
from monitor.domain.status import Verdict
from monitor.domain.text import one_line
from monitor.workflows.compare.figures import GroupFigures, Kind, PairedScores
from monitor.workflows.compare.findings import Basis
from monitor.workflows.compare.flips import flips_of
from monitor.workflows.compare.groups import MAX_GROUPS, RunGroups, groups_of
from monitor.workflows.compare.joining import Join
from monitor.workflows.compare.readers.base import listed
from monitor.workflows.compare.result import Comparison
from monitor.workflows.compare.score_range import ScoreRange


def conclude(
    joined: Join,
    scale: ScoreRange,
    rule: VerdictRule,
    metric: str,
    *,
    intersect: bool,
    of_faults: bool,
) -> Comparison:
    """Return the comparison. A metric `of_faults`, such as refusals, is 0 while all is well."""
    if scale.known and rule.epsilon >= scale.span:
        raise InputError(
            f"epsilon {rule.epsilon:g} would pass any scores from {scale.low:g} to {scale.high:g}; "
            "lower it (0.02 is two points of a share), or give their true range with --range"
        )
    paired = PairedScores.of(joined, scale)
    readers = joined.reference.reader, joined.candidate.reader
    gaps = paired.gaps[~np.isnan(paired.gaps)]
    if not len(gaps):
        raise InputError(
            f"no item has a score in both {readers[0].name} and {readers[1].name}; run them again"
        )
    groups = groups_of(joined, paired, rule)
    overall = paired.figures("task", "", np.arange(len(joined.x)), rule, divided=groups.divided)
    assert overall.mean_reference is not None and overall.mean_candidate is not None
    assert overall.difference is not None
    blind = joined.all_zero and scale.low == 0 and rule.direction != "up" and not of_faults
    verdict, basis = _verdict(overall, groups, scale, blind=blind)
    needed = cleared = None
    if (verdict, basis) == ("undecided", "mean"):
        least = 1 if overall.failed or overall.unmatched else overall.items + 1
        # Tango's exact bound is slow for many items, and the planned one is about the same.
        bound = yes_no.planned if scale.method == "tango" else scale.bound
        needed = rule.items_needed(bound, Gaps.of(gaps), least)
    if scale.known and not blind:
        cleared = max(rule.cleared(*overall.interval), groups.cleared)
    return Comparison(
        verdict=verdict,
        basis=basis,
        items=overall.items,
        mean_reference=overall.mean_reference,
        mean_candidate=overall.mean_candidate,
        difference=overall.difference,
        interval=overall.interval,
        worse=overall.worse,
        better=overall.better,
        unmatched=joined.missing + joined.extra,
        missing=joined.missing,
        failed=overall.failed,
        items_needed=needed,
        epsilon_cleared=cleared,
        metric=metric,
        method=scale.method,
        range=(scale.low, scale.high) if scale.known else None,
        epsilon=rule.epsilon,
        direction=rule.direction,
        alpha=rule.alpha,
        groups=groups.listed,
        flips=flips_of(joined, paired),
        notes=tuple(_notes(joined, scale, overall, groups.crowded, intersect)),
        names=(readers[0].title, readers[1].title),
    )


def _verdict(
    overall: GroupFigures, groups: RunGroups, scale: ScoreRange, *, blind: bool
) -> tuple[Verdict, Basis]:
    """Return the verdict. A group, or a `blind` metric that is always 0, can only deny a pass."""
    if overall.verdict != "shift":
        if any(group.verdict == "shift" for group in groups.listed):
            return "shift", "group"
        if blind:
            return "undecided", "blind"
        if overall.verdict == "pass" and any(group.in_doubt for group in groups.listed):
            return "undecided", "group"
    return overall.verdict, "mean" if scale.known else "items"


def _notes(
    join: Join, scale: ScoreRange, overall: GroupFigures, crowded: Sequence[Kind], intersect: bool
) -> Iterator[str]:
    if join.reference.reader.identity == join.candidate.reader.identity:
        yield "Both sides are the very same run."
    yield from _unknown_scores(join, scale, overall, intersect)
    runs = join.reference, join.candidate
    if all(any(run.tasks) for run in runs):
        for side, run, other in zip(SIDES, runs, runs[::-1], strict=True):
            if alone := sorted(set(run.tasks) - set(other.tasks)):
                yield f"Tasks that only the {side} has: {listed(alone)}."
    for side, run in zip(SIDES, runs, strict=True):
        if run.has_repeats:
            results, items = len(run.scores), len(run.keys)
            yield f"The {side} has {results:,} results for {_items(items)}; repeats are averaged."
    if join.all_zero:
        yield "Every score of both runs is 0, so look at the metric or the scorer."
    if join.reworded:
        yield f"The prompts of {_items(join.reworded)} differ between the runs."
    readers = [run.reader for run in runs]
    if skipped := sorted({task for reader in readers for task in reader.skipped}):
        yield f"Tasks that lack this metric are left out: {listed(skipped)}."
    yield from (one_line(note, 300) for note in readers[0].notes | readers[1].notes)
    yield from {reader.unbounded for reader in readers if reader.unbounded}
    taken = set(readers[0].metrics.values())
    if others := [metric for metric in readers[0].others if metric not in taken]:
        yield f"With --metric there is also {listed(others)}."
    if scale.assumed and scale.method != "tango":
        yield "All scores lie between 0 and 1, so that is taken as their range; see --range."
    elif scale.assumed:
        yield "All scores are 0 or 1, so they are taken as yes/no."
    for kind in crowded:
        yield f"There are over {MAX_GROUPS} {kind}s, so only those that moved most are listed."


def _unknown_scores(
    join: Join, scale: ScoreRange, overall: GroupFigures, intersect: bool
) -> Iterator[str]:
    if overall.failed:
        yield f"{_items(overall.failed)} failed in one run or both."
        if join.candidate.reader.tool == "rows":
            yield "If a column `error` only tells why an answer is wrong, pass --column error=."
    if join.missing:
        fate = " and left out" if intersect else "; --intersect would leave such items out"
        yield f"{_items(join.missing)} {_are(join.missing)} missing from a run{fate}."
    if overall.failed or overall.unmatched:
        ends = f"{figure(scale.low)} to {figure(scale.high)}"
        seen = "" if scale.known else ", the extremes that were seen"
        yield (
            f"The interval allows for any score from {ends}{seen}, where one is unknown. The means "
            "are of the items that have both scores."
        )
    if join.extra:
        yield f"{_items(join.extra)} that only the candidate has {_are(join.extra)} left out."


def _items(count: int) -> str:
    return f"{count:,} item{'s' * (count != 1)}"


def _are(count: int) -> str:
    return "is" if count == 1 else "are"
