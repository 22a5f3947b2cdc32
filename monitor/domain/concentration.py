"""This module finds out whether a shift of the overall test lies in a few groups."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

_MAX_GROUPS, _MIN_SHARE, _MIN_ERRORS = 3, 0.75, 3.0


def concentrated_in(changes: Iterable[tuple[Collection[str], float]]) -> tuple[str, ...]:
    """Return the few groups that have most of a change, or none if it is spread out.

    Each pair gives its groups, and how far it moved the way of the change. A group counts if its
    pairs have clearly moved more than the others. Up to three such must have three quarters of the
    change between them, and less than half of the pairs. One group may have more of the pairs, if
    the others have moved a third as far at most.
    """
    rest, chosen = list(changes), list[str]()
    count, total = len(rest), sum(change for _, change in rest)
    while total > 0 and len(chosen) < _MAX_GROUPS and (group := _standing_out(rest)):
        chosen.append(group)
        rest = [(groups, change) for groups, change in rest if group not in groups]
        left, error = _sum_and_error([change for _, change in rest])
        allowed = max((1 - _MIN_SHARE) * total, min(2 * error, total / 2))
        if 2 * len(rest) > count and left <= allowed:
            return tuple(chosen)
        apart = 3 * left * (count - len(rest)) <= (total - left) * len(rest)
        if len(chosen) == 1 and apart and left <= (1 - _MIN_SHARE) * total:
            return tuple(chosen)
    return ()


def _standing_out(changes: list[tuple[Collection[str], float]]) -> str | None:
    """Return the group whose sum is the most standard errors above what chance would give it."""
    members = defaultdict(list)
    for groups, change in changes:
        for group in groups:
            members[group].append(change)
    count, (total, error) = len(changes), _sum_and_error([change for _, change in changes])

    def excess(group: str) -> float:
        share = len(members[group]) / count
        spread = error * math.sqrt(share * (1 - share))
        return (sum(members[group]) - share * total) / spread if spread else 0.0

    best = max(members, key=excess, default=None)
    clear = best is not None and len(members[best]) > 2 and excess(best) > _MIN_ERRORS
    return best if clear else None


def _sum_and_error(values: list[float]) -> tuple[float, float]:
    mean = sum(values) / max(len(values), 1)
    return sum(values), math.sqrt(sum((value - mean) ** 2 for value in values))
