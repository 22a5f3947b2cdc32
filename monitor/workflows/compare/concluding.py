"""This module gives joined runs their verdict, which covers all items and each task and tag."""

import numpy as np

from monitor.betting.paired import Gaps
from monitor.betting.verdicts import VerdictRule
from monitor.domain.errors import InputError
from monitor.domain.status import Verdict
from monitor.workflows.compare.figures import GroupFigures, PairedScores
from monitor.workflows.compare.findings import Basis
from monitor.workflows.compare.flips import flips_of
from monitor.workflows.compare.groups import RunGroups, groups_of
from monitor.workflows.compare.joining import Join
from monitor.workflows.compare.notes import notes_on
from monitor.workflows.compare.result import Comparison
from monitor.workflows.compare.scale import ScoreRange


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
    assert not (
        overall.mean_reference is None
        or overall.mean_candidate is None
        or overall.difference is None
    )
    blind = joined.all_zero and scale.low == 0 and rule.direction != "up" and not of_faults
    verdict, basis = _verdict(overall, groups, scale, blind=blind)
    needed = cleared = None
    if (verdict, basis) == ("undecided", "mean"):
        least = 1 if overall.failed or overall.unmatched else overall.items + 1
        needed = rule.items_needed(scale.planning_bound, Gaps.of(gaps), least)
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
        notes=tuple(notes_on(joined, scale, overall, groups.crowded, intersect=intersect)),
        names=(readers[0].title, readers[1].title),
    )


def _verdict(
    overall: GroupFigures, groups: RunGroups, scale: ScoreRange, *, blind: bool
) -> tuple[Verdict, Basis]:
    """Return the verdict. A group or an all-zero metric can take a pass away, but never give
    one."""
    if overall.verdict != "shift":
        if any(group.verdict == "shift" for group in groups.listed):
            return "shift", "group"
        if blind:
            return "undecided", "blind"
        if overall.verdict == "pass" and any(group.in_doubt for group in groups.listed):
            return "undecided", "group"
    return overall.verdict, "mean" if scale.known else "items"
