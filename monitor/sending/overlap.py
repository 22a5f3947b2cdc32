"""This module tells whether a file without ids continues one that was sent, or is new."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_FEW, _SEVERAL = 3, 10
_WINDOW, _WINDOWS = 8, 32


class RowDigests(NamedTuple):
    """A file's rows are held as digests: of `requests` alone, and as `wholes` with outcomes."""

    path: str
    requests: list[str]
    wholes: list[str]


class Overlap(NamedTuple):
    """The first `size` rows of a file are those of an earlier one from its row `start` on."""

    start: int = 0
    size: int = 0


def same_rows(new: RowDigests, old: RowDigests, *, rotated: bool) -> Overlap:
    """Return the overlap if the rows are surely the same, as in a file that was copied, trimmed,
    appended to or edited. A file that a rotation began is new unless its rows prove otherwise."""
    overlap = _find_overlap(new.wholes, old.wholes)
    same_path, covers_old = new.path == old.path, overlap.size == len(old.wholes)
    # A log's next file may repeat the last one whole, as a daily check does.
    if _is_beyond_chance(overlap, old.wholes) and (overlap.start or not (rotated and same_path)):
        return overlap
    if rotated:
        return Overlap()
    if covers_old and (same_path or overlap.size == len(new.wholes)):
        return overlap
    # Another day's file may have the same requests, but then it has other replies.
    overlap = _find_overlap(new.requests, old.requests) if same_path else Overlap()
    if _is_beyond_chance(overlap, old.requests):
        pairs = zip(new.wholes, old.wholes[overlap.start :], strict=False)
        if 2 * sum(now != before for now, before in pairs) <= overlap.size:
            return overlap
    return Overlap()


def alike(new: RowDigests, old: RowDigests) -> bool:
    """Return whether the files have so much in common that some rows may be the same."""
    overlap = _find_overlap(new.wholes, old.wholes)
    if overlap.size >= _SEVERAL or _are_distinct(overlap, old.wholes):
        return True
    equal = (Counter(new.wholes) & Counter(old.wholes)).total()
    shared = max(equal, len(_unrepeated(new.requests) & _unrepeated(old.requests)))
    shorter, longer = sorted((len(new.wholes), len(old.wholes)))
    return 2 * shared > shorter and shared >= min(_FEW, longer)


def _unrepeated(rows: Sequence[str]) -> set[str]:
    return {row for row, count in Counter(rows).items() if count == 1}


def _are_distinct(overlap: Overlap, old: Sequence[str]) -> bool:
    rows = old[overlap.start : overlap.start + overlap.size]
    return bool(rows) and 2 * len(_unrepeated(old).intersection(rows)) > len(rows)


def _is_beyond_chance(overlap: Overlap, old: Sequence[str]) -> bool:
    """Return whether chance is ruled out, by the rows themselves or by their varied order."""
    if overlap.size >= min(_FEW, len(old)) and _are_distinct(overlap, old):
        return True
    starts = range(overlap.start, overlap.start + overlap.size - _WINDOW)
    return len({hash(tuple(old[start : start + _WINDOW])) for start in starts}) >= _WINDOWS


def _find_overlap(new: Sequence[str], old: Sequence[str]) -> Overlap:
    """Find `new` within `old`, or else its longest start that ends `old`, by Knuth-Morris-Pratt."""
    if not new or new[0] not in old:
        return Overlap()
    borders, size = [0], 0

    def grown(size: int, row: str) -> int:
        while size and row != new[size]:
            size = borders[size - 1]
        return size + (row == new[size])

    for row in new[1 : len(old)]:
        borders.append(grown(borders[-1], row))
    for end, row in enumerate(old, 1):
        if (size := grown(size, row)) == len(new):
            return Overlap(end - size, size)
    return Overlap(len(old) - size, size)
