"""This module computes the figures and the verdict of all items, or of one task or tag."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from monitor.betting.paired import Gaps, interval
from monitor.betting.signs import most_exceed, subsampled_means
from monitor.betting.state import Array
from monitor.betting.verdicts import VerdictRule
from monitor.domain.status import Verdict
from monitor.workflows.compare.joining import ABSENT, Join
from monitor.workflows.compare.run import Run
from monitor.workflows.compare.score_range import ScoreRange

Kind = Literal["task", "tag"]


@dataclass(frozen=True)
class GroupFigures:
    """`GroupFigures` has the figures of a task or a tag, named as in a `Comparison`. The means and
    their difference are None if no item has a score in both runs. A group that is `in_doubt` moved
    too far for the runs to pass, but is not proven to have shifted."""

    kind: Kind
    name: str
    verdict: Verdict
    items: int
    mean_reference: float | None
    mean_candidate: float | None
    difference: float | None
    interval: tuple[float, float]
    worse: int
    better: int
    unmatched: int
    failed: int
    in_doubt: bool = False


@dataclass(frozen=True)
class PairedScores:
    """These arrays have one value for each item that is compared.

    An unknown score may be anything in the range, so it can cause neither a pass nor a shift.

    Attributes:
        x: The reference's mean score, as `y` is the candidate's, or NaN if it has none.
        worst: The least that the difference may be, as `best` is the most.
        even_gaps: The difference over equally many repeats of both runs, or NaN if any is unknown.
            Only scores with no known range have these.
    """

    scale: ScoreRange
    x: Array
    y: Array
    worst: Array
    best: Array
    missing: Array
    failed: Array
    even_gaps: Array | None

    @classmethod
    def of(cls, join: Join, scale: ScoreRange) -> "PairedScores":
        x, x_least, x_most, x_counts, x_scored = _side(join.reference, join.x, scale)
        y, y_least, y_most, y_counts, y_scored = _side(join.candidate, join.y, scale)
        missing = (x_counts == 0) | (y_counts == 0)
        failed = ~missing & ((x_scored < x_counts) | (y_scored < y_counts))
        # Means of repeats can differ in their last bit alone.
        same = np.isclose(x, y, rtol=1e-14, atol=0.0) & ~failed
        worst, best = (np.where(same, 0.0, gaps) for gaps in (y_least - x_most, y_most - x_least))
        y = np.where(same, x, y)
        known = np.where(missing | failed, np.nan, y - x)
        even_gaps = None if scale.known else _even_gaps(join, known, x_counts, y_counts)
        return cls(scale, x, y, worst, best, missing, failed, even_gaps)

    @property
    def gaps(self) -> Array:
        return self.y - self.x

    def figures(
        self, kind: Kind, name: str, items: Array, rule: VerdictRule, *, divided: bool
    ) -> GroupFigures:
        """Return these items' figures, with an interval that misses with a chance of `rule.alpha`.

        Each end of an interval can give a false shift with a chance of `alpha / 2`. If the run is
        `divided` into groups, the overall test and the groups may each spend only `alpha / 2` in
        all. With one guarded end they do. With two, a shift must also hold at half of the alpha.
        """
        x, y = self.x[items], self.y[items]
        both = ~np.isnan(x + y)
        x, y = x[both], y[both]
        worst, best = Gaps.of(self.worst[items]), Gaps.of(self.best[items])
        ends = interval(self.scale.bound, worst, best, rule.alpha)
        strict = rule.shared_by(len(rule.ways)) if divided else rule
        verdict = rule.verdict(*ends)
        if self.even_gaps is not None:
            verdict = _by_signs(self.even_gaps[items], _mean(y - x) or 0.0, ends, strict)
        elif verdict == "shift" and strict != rule:
            verdict = rule.verdict(*interval(self.scale.bound, worst, best, strict.alpha))
        return GroupFigures(
            kind,
            name,
            verdict,
            len(items),
            _mean(x),
            _mean(y),
            _mean(y - x),
            ends,
            int((y < x).sum()),
            int((y > x).sum()),
            int(self.missing[items].sum()),
            int(self.failed[items].sum()),
        )


def _by_signs(
    gaps: Array, difference: float, ends: tuple[float, float], rule: VerdictRule
) -> Verdict:
    """Return `shift` if a sign test proves that most changed items moved by more than epsilon.

    That is all that is claimed. The other conditions only make it rarer, since it can be true while
    the mean stays within epsilon. So the rough interval must lie beyond epsilon too, or else the
    change must be so broad that the items which moved the other way could count double.
    """
    way, epsilon, risk = (1 if difference > 0 else -1), rule.epsilon, rule.alpha / 2
    changes = way * gaps
    if way not in rule.ways or not most_exceed(changes[changes != 0], epsilon, risk):
        return "undecided"
    broad = not epsilon or most_exceed(changes, epsilon, risk)
    outweighs = np.nanmean(changes + np.minimum(changes, 0)) > epsilon
    return "shift" if rule.proven(*ends) > epsilon or (broad and outweighs) else "undecided"


def _even_gaps(join: Join, gaps: Array, x_counts: Array, y_counts: Array) -> Array:
    """Return `gaps`, where an item with more repeats in one run has the surplus left out."""
    uneven = np.flatnonzero((x_counts != y_counts) & ~np.isnan(gaps))
    if not len(uneven):
        return gaps
    keys = list(join.reference.keys)
    uneven = np.array(sorted(uneven, key=lambda item: keys[join.x[item]]))
    repeats, rng, means = np.minimum(x_counts, y_counts)[uneven], np.random.default_rng(0), []
    for run, items in ((join.reference, join.x), (join.candidate, join.y)):
        place = np.full(len(run.keys), ABSENT)
        place[items[uneven]] = np.arange(len(uneven))
        wanted = place[run.items] != ABSENT
        means.append(subsampled_means(place[run.items[wanted]], run.scores[wanted], repeats, rng))
    gaps = gaps.copy()
    x, y = means
    gaps[uneven] = np.where(np.isclose(x, y, rtol=1e-14, atol=0.0), 0.0, y - x)
    return gaps


def _side(run: Run, items: Array, scale: ScoreRange) -> tuple[Array, Array, Array, Array, Array]:
    """Return five arrays by item: the mean score, the lowest and the highest that it could be given
    the unknown scores, the number of results, and the number of those that have a score."""
    counts, scored, sums = (
        np.where(items == ABSENT, 0, values[items]) for values in (run.counts, run.scored, run.sums)
    )
    due = np.maximum(counts, 1)
    least, most = ((sums + (due - scored) * end) / due for end in (scale.low, scale.high))
    return np.where(scored > 0, sums / np.maximum(scored, 1), np.nan), least, most, counts, scored


def _mean(values: Array) -> float | None:
    return math.fsum(values.tolist()) / len(values) + 0.0 if len(values) else None
