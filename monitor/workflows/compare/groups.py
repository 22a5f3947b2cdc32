"""This module judges the tasks and tags of joined runs, any of which can prevent a pass."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from monitor.betting.noise import group_noise, run_noise
from monitor.betting.paired import Gaps
from monitor.betting.state import Array
from monitor.betting.verdicts import VerdictRule, coarsened
from monitor.workflows.compare.figures import GroupFigures, Kind, PairedScores
from monitor.workflows.compare.joining import ABSENT, Join

MAX_GROUPS = 500
"""At most this many tasks get figures, and as many tags."""
FEW_ITEMS, COLLAPSE = 3, 0.9
"""A group's move is never put down to noise if it has `FEW_ITEMS` or more, and its mean moved by
`COLLAPSE` of the scores' range."""
_KINDS: tuple[Kind, Kind] = ("task", "tag")


@dataclass(frozen=True)
class RunGroups:
    """`RunGroups` holds the tasks and tags of a comparison.

    Attributes:
        crowded: The kinds that have too many groups for all of them to get figures.
        cleared: No group keeps the runs from passing at an epsilon above this.
        divided: Whether there are groups, which then share alpha with the overall test.
    """

    listed: tuple[GroupFigures, ...]
    crowded: tuple[Kind, ...]
    cleared: float
    divided: bool


@dataclass(frozen=True)
class _Members:
    """The `matrix` has a row for each of the `names`, with a 1 for each item of that group."""

    kind: Kind
    names: list[str]
    matrix: csr_array

    @property
    def sizes(self) -> Array:
        return np.diff(self.matrix.indptr)

    def items(self, row: int) -> Array:
        return self.matrix.indices[self.matrix.indptr[row] : self.matrix.indptr[row + 1]]

    def means(self, values: Array) -> Array:
        return self.matrix @ values / self.sizes


def groups_of(join: Join, paired: PairedScores, rule: VerdictRule) -> RunGroups:
    """Return the groups, whose intervals share alpha equally.

    A kind with over `MAX_GROUPS` groups gets the alpha of that many, and divides it among them all.
    """
    kinds = [_members(join, column) for column in range(len(_KINDS))]
    kinds = [members for members in kinds if (members.sizes < len(join.x)).any()]
    slots = sum(min(len(members.names), MAX_GROUPS) for members in kinds)
    listed, crowded, cleared = [], [], 0.0
    for members in kinds:
        count = len(members.names)
        parts = slots * count / min(count, MAX_GROUPS)
        moved, unexplained = _moves(members, paired, rule, rule.alpha * count / parts)
        rows = np.arange(count)
        if count > MAX_GROUPS:
            crowded.append(members.kind)
            rows = rows[moved > rule.epsilon]
            rows = np.sort(rows[np.argsort(-unexplained[rows], kind="stable")[:MAX_GROUPS]])
        for row in rows.tolist():
            name, items = members.names[row], members.items(row)
            group = paired.figures(members.kind, name, items, rule.shared_by(parts), divided=True)
            doubt = max(float(unexplained[row]), rule.proven(*group.interval))
            in_doubt = paired.scale.known and group.verdict != "shift" and doubt > rule.epsilon
            listed.append(replace(group, in_doubt=bool(in_doubt)))
            cleared = max(cleared, doubt)
        cleared = max(cleared, float(unexplained.max()))
    return RunGroups(tuple(listed), tuple(crowded), cleared, bool(kinds))


def _moves(
    members: _Members, paired: PairedScores, rule: VerdictRule, risk: float
) -> tuple[Array, Array]:
    """Return how far each group's mean moved in a guarded direction, and how far beyond noise.

    Noise is the larger of the group's margin of error, and of how far so many items drawn from the
    whole run could move. An unknown score counts against the candidate. The groups share `risk`,
    the chance of taking noise for a change. Small ones get most, since large ones can give proof.
    """
    sizes, span = members.sizes, paired.scale.span or 1.0
    risks = risk / len(rule.ways) / sizes / (1 / sizes).sum()
    untested = members.means(np.isnan(paired.gaps).astype(float)) == 1
    moved, unexplained = np.zeros((2, len(sizes)))
    for way in rule.ways:
        changes = (paired.best if way > 0 else -paired.worst) / span
        means = members.means(changes)
        noise = np.maximum(
            run_noise(coarsened(Gaps.of(changes)), sizes, risks),
            group_noise(means, members.means(changes**2), sizes, rule.alpha),
        )
        noise[(sizes >= FEW_ITEMS) & (untested | (means >= COLLAPSE))] = 0.0
        moved, unexplained = np.maximum(moved, means), np.maximum(unexplained, means - noise)
    # The last digits of these sums depend on the order of the rows.
    return moved.round(7) * span, unexplained.round(7) * span


def _members(join: Join, column: int) -> _Members:
    run, codes = join.codes(column)
    sets = run.tags if column else [(task,) if task else () for task in run.tasks]
    items = np.flatnonzero(codes != ABSENT)
    used = np.unique(codes[items]).tolist()
    names = sorted({name for code in used for name in sets[code]})
    row_of = {name: row for row, name in enumerate(names)}
    named = [(row_of[name], code) for code in used for name in set(sets[code])]
    rows, columns = np.array(named, np.int64).reshape(-1, 2).T
    by_code = csr_array((np.ones(len(rows)), (rows, columns)), (len(names), len(sets)))
    coded = csr_array((np.ones(len(items)), (codes[items], items)), (len(sets), len(codes)))
    return _Members(_KINDS[column], names, by_code @ coded)
