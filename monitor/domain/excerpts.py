"""This module cuts two long texts down to the places in which they differ.

Both are cut together. Where they agree they are cut at the same letter, so their excerpts differ
only where they do.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

GAP = " … "
Texts = tuple[str, str]
Extracts = tuple[str | None, str | None]
"""Each of two replies may have an extract, which is the words that its score went by."""
_AGREEING = 24
"""After a difference, texts are taken to agree again once they share this many characters."""
_LONGEST_WORD, _MAX_TRIES, _MAX_SPOTS, _SOUGHT_CHARS = 20, 256, 12, 60


class TextRange(NamedTuple):
    start: int
    stop: int

    @property
    def width(self) -> int:
        return self.stop - self.start


class Alignment:
    """An `Alignment` lays two texts side by side, with what they share in the same *columns*.

    `changes` has the columns of each difference. The shorter side of one has its padding in the
    middle, so that the two beginnings stand together, and the two ends.
    """

    def __init__(self, x: str, y: str) -> None:
        self.texts = x, y
        self._spans = list(_differences(x, y))
        padding = accumulate((max(b.width - a.width, 0) for a, b in self._spans), initial=0)
        self.changes = [
            TextRange(a.start + pad, a.start + pad + max(a.width, b.width))
            for (a, b), pad in zip(self._spans, padding, strict=False)
        ]
        self.width = len(x) + sum(max(b.width - a.width, 0) for a, b in self._spans)

    def span(self, side: int, columns: TextRange) -> TextRange:
        """Return the part of one text that stands in these columns."""
        return TextRange(self._index(side, columns.start), self._index(side, columns.stop))

    def _index(self, side: int, column: int) -> int:
        if (number := bisect_right(self.changes, column, key=lambda c: c.start) - 1) < 0:
            return column
        change, span = self.changes[number], self._spans[number][side]
        middle = span.start + span.width // 2
        return max(
            min(span.start + column - change.start, middle), span.stop + column - change.stop
        )

    def _column(self, side: int, index: int) -> int:
        if (number := bisect_right(self._spans, index, key=lambda s: s[side].start) - 1) < 0:
            return index
        change, span = self.changes[number], self._spans[number][side]
        if index < span.start + span.width // 2:
            return change.start + index - span.start
        return change.stop + index - span.stop

    def changes_in(self, columns: TextRange) -> Sequence[TextRange]:
        first = bisect_right(self.changes, columns.start, key=lambda change: change.stop)
        return self.changes[first : bisect_left(self.changes, columns.stop, key=lambda c: c.start)]

    def find(self, side: int, words: str | None) -> TextRange | None:
        """Return the columns in which one text has these words, as whole words if it can. Of
        several places it takes the last at which the texts differ, or else the last."""
        if not (sought := r"\s+".join(map(re.escape, (words or "")[:_SOUGHT_CHARS].split()))):
            return None
        for pattern in (rf"(?<!\w){sought}(?!\w)", sought):
            if last := deque(re.finditer(pattern, self.texts[side], re.IGNORECASE), _MAX_TRIES):
                starts = ((self._column(side, match.start()), len(match[0])) for match in last)
                places = (
                    TextRange(start, min(start + width, self.width)) for start, width in starts
                )
                return max(places, key=lambda place: (bool(self.changes_in(place)), place))
        return None

    def windows(self, limit: int, extracts: Extracts = (None, None)) -> list[TextRange]:
        """Return the columns to show, in which neither text has more than `limit` characters."""
        if max(map(len, self.texts)) <= limit:
            return [TextRange(0, self.width)]

        def fits(spots: Sequence[TextRange], margin: int) -> bool:
            windows = self._around(spots, margin)
            longest = max(sum(self.span(n, window).width for window in windows) for n in (0, 1))
            return longest + len(GAP) * (len(windows) + 1) <= limit

        least, (first, *others) = min(limit // 12, 80), self._spots(limit, extracts)
        spots = [first]
        for spot in others:
            spots += [spot] * fits([*spots, spot], least)
        margin = bisect_left(range(self.width), True, key=lambda n: not fits(spots, n + 1))
        reach = min(margin, _LONGEST_WORD)
        return [
            TextRange(self._between_words(start, reach), self._between_words(stop, -reach))
            for start, stop in self._around(spots, margin)
        ]

    def _spots(self, limit: int, extracts: Extracts) -> list[TextRange]:
        """Return what is worth showing, the most telling first: what the scores went by, the first
        and the last difference, both ends, and the differences that recur least."""
        most, scored = limit // 8, filter(None, map(self.find, (0, 1), extracts))
        spots = [TextRange(start, min(stop, start + 2 * most)) for start, stop in scored]
        heads = [TextRange(start, min(stop, start + most)) for start, stop in self.changes]
        tails = [TextRange(max(start, stop - most), stop) for start, stop in self.changes[-1:]]
        x, y = self.texts
        diff = [(x[a.start : a.stop].strip(), y[b.start : b.stop].strip()) for a, b in self._spans]
        counts = Counter(diff)
        order = sorted(range(len(diff)), key=lambda n: (counts[diff[n]], -self.changes[n].width))
        spots += [*heads[:1], *tails, *(heads[n] for n in order[:2])]
        spots += [TextRange(0, 0), TextRange(self.width, self.width)]
        return [*spots, *(heads[n] for n in order[2:_MAX_SPOTS])]

    def _around(self, spots: Sequence[TextRange], margin: int) -> list[TextRange]:
        windows: list[TextRange] = []
        for spot in sorted(spots):
            start, stop = max(spot.start - margin, 0), min(spot.stop + margin, self.width)
            if windows and start <= windows[-1].stop + len(GAP):
                last = windows.pop()
                start, stop = last.start, max(last.stop, stop)
            windows.append(TextRange(start, stop))
        return windows

    def _between_words(self, column: int, reach: int) -> int:
        """Return a column within `reach` of this one at which a cut splits no word, or else one at
        which it parts no letter from its accent."""
        if column in (0, self.width):
            return column

        def splits(column: int) -> tuple[bool, int]:
            at = [(text, self._index(n, column)) for n, text in enumerate(self.texts)]
            accents = any(unicodedata.category(text[i : i + 1] or " ")[0] == "M" for text, i in at)
            return accents, sum(_within_word(text, i) for text, i in at)

        way = 1 if reach > 0 else -1
        return min(range(column, column + reach + way, way), key=splits)

    def parts(self, side: int, windows: Sequence[TextRange]) -> list[TextRange]:
        """Return what one text has in these windows. Parts that touch are joined."""
        parts: list[TextRange] = []
        for start, stop in (self.span(side, window) for window in windows):
            if parts and parts[-1].stop == start:
                start = parts.pop().start
            parts += [TextRange(start, stop)] * (stop > start)
        return parts


def excerpts(x: str, y: str, limit: int, extracts: Extracts = (None, None)) -> Texts:
    """Return at most `limit` characters of each text, from the places that tell them apart."""
    if max(len(x), len(y)) <= limit:
        return x, y
    aligned = Alignment(x, y)
    windows = aligned.windows(limit, extracts)
    old, new = (
        "".join(text[part.start : part.stop] if part else GAP for part in with_gaps(text, parts))
        for side, text in enumerate(aligned.texts)
        for parts in [aligned.parts(side, windows)]
    )
    return _tidy(old), _tidy(new)


def with_gaps(text: str, parts: Sequence[TextRange]) -> Iterator[TextRange | None]:
    """Yield a text's parts, and None wherever something is left out."""
    shown = 0
    for part in parts:
        if part.start > shown:
            yield None
        yield part
        shown = part.stop
    if shown < len(text):
        yield None


def _tidy(excerpt: str) -> str:
    return re.sub(r" ? … (?:…? )*", GAP, excerpt).strip(" ")


def _within_word(text: str, index: int) -> bool:
    return 0 < index < len(text) and not (text[index - 1].isspace() or text[index].isspace())


def _differences(x: str, y: str) -> Iterator[tuple[TextRange, TextRange]]:
    """Yield each difference's place in both texts, widened to whole words. The time that it takes
    grows only with their length, and `difflib`'s grows with the square."""
    i = j = _shared(x, 0, y, 0)
    tail = min(_shared(x[::-1], 0, y[::-1], 0), len(x) - i, len(y) - j)
    a, b, done = x[: len(x) - tail], y[: len(y) - tail], 0
    while i < len(a) or j < len(b):
        m, n = _agreement(a, i, b, j)
        same = _shared(a, m, b, n)
        before = _to_word_end(x, i, y, j, -min(i - done, _LONGEST_WORD))
        after = _to_word_end(x, m, y, n, min(same // 2 or tail, _LONGEST_WORD))
        yield TextRange(i - before, m + after), TextRange(j - before, n + after)
        i, j, done = m + same, n + same, m + after


def _to_word_end(x: str, i: int, y: str, j: int, reach: int) -> int:
    """Return how many characters away both texts are between words, if that is within reach."""
    way = 1 if reach > 0 else -1
    steps = range(0, reach + way, way)
    ends = (n for n in steps if not (_within_word(x, i + n) or _within_word(y, j + n)))
    return abs(next(ends, 0))


def _shared(x: str, i: int, y: str, j: int) -> int:
    """Return how many characters both texts share from these places on."""
    count, most = 0, min(len(x) - i, len(y) - j)
    for step in (1024, 32, 1):
        while count + step <= most and y.startswith(x[i + count : i + count + step], j + count):
            count += step
    return count


def _agreement(x: str, i: int, y: str, j: int) -> tuple[int, int]:
    """Return the nearest places from `i` and `j` on where the texts agree, or else their ends."""
    best, reach = (len(x), len(y)), 4
    while best == (len(x), len(y)) and reach < max(len(x) - i, len(y) - j):
        reach *= 8
        starts = range(i, min(i + reach, len(x) - _AGREEING + 1))
        for m in starts[:: max(len(starts) // _MAX_TRIES, 1)]:
            if (room := min(sum(best) - m - j, reach)) <= 0:
                break
            if (n := y.find(x[m : m + _AGREEING], j, j + room - 1 + _AGREEING)) >= 0:
                best = m, n
    back = _shared(x[i : best[0]][::-1], 0, y[j : best[1]][::-1], 0)
    return best[0] - back, best[1] - back
