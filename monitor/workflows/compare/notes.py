"""This module words what the reader of a verdict must know about how the runs were read."""

from collections.abc import Iterator, Sequence

from monitor.domain.messages import SIDES
from monitor.domain.numbers import figure
from monitor.domain.text import one_line
from monitor.workflows.compare.figures import GroupFigures, Kind
from monitor.workflows.compare.groups import MAX_GROUPS
from monitor.workflows.compare.joining import Join
from monitor.workflows.compare.readers.base import listed
from monitor.workflows.compare.scale import ScoreRange


def notes_on(
    join: Join,
    scale: ScoreRange,
    overall: GroupFigures,
    crowded: Sequence[Kind],
    *,
    intersect: bool,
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
