"""This module says whether the *mix* of requests has changed since one lag ago, and how much of a
shift that explains. It only describes an incident, and no alert depends on it.

The part that is explained is the change that there would be with today's mix, if each kind of
request still had its earlier mean. So a kind whose scores have fallen is never explained away.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from monitor.domain.messages import Pair
from monitor.domain.text import one_line
from monitor.domain.traffic import is_topic

MAX_PAIRS, _MAX_KINDS = 3000, 64
_CLEAR = 2.6
"""A mix has clearly changed if that shows by so many standard errors."""
_LUCK, _OTHER = 2.0, "other"
Tallies = Mapping[str, Mapping[str, Sequence[float]]]
"""By "tag" and "topic", each kind has each side's count of rows, then their sums of scores, and
then one sum of all squared scores."""


def with_pairs(tallies: Tallies, behavior: str, pairs: Iterable[Pair]) -> Tallies:
    new = {
        by: {kind: [*row] for kind, row in tallies.get(by, {}).items()} for by in ("tag", "topic")
    }
    for pair in pairs:
        for side, (prompt, score) in enumerate(
            zip(pair.prompts, pair.scores[behavior], strict=True)
        ):
            for by, kinds in new.items() if score is not None else ():
                tags = sorted(tag for tag in prompt.tags if is_topic(tag) == (by == "topic"))
                name = one_line(", ".join(tags), 60) or f"no {by}"
                name = name if name in kinds or len(kinds) < _MAX_KINDS else _OTHER
                row = kinds.setdefault(name, [0.0] * 5)
                row[side], row[2 + side] = row[side] + 1, row[2 + side] + (score or 0.0)
                row[4] += (score or 0.0) ** 2
    return new


def counted(tallies: Tallies) -> int:
    return int(sum(row[1] for row in tallies.get("tag", {}).values()))


class Mix(NamedTuple):
    """A `Mix` has the `kind` whose share of the requests has grown most, from `before` to `now`.
    The share of the shift that it `explains` is 0 unless it has clearly `changed`. The scores of
    the kind `also` have clearly shifted as well, which no mix explains."""

    by: str
    changed: bool
    explains: float
    kind: str
    before: float
    now: float
    also: str | None = None

    @classmethod
    def of(cls, tallies: Tallies) -> "Mix | None":
        """Return the description by tag, unless that by topic explains clearly more."""
        mixes = filter(None, (_described(*both) for both in tallies.items()))
        return max(
            mixes, key=lambda mix: (mix.changed, mix.explains + (mix.by == "tag") / 5), default=None
        )

    def __str__(self) -> str:
        if not self.changed:
            return f"The mix of requests by {self.by} has not clearly changed."
        moved = f"{self.kind} went from {self.before:.0%} to {self.now:.0%} of them"
        amount = "little" if self.explains < 0.25 else "part" if self.explains < 0.7 else "most"
        share = f"about {round(self.explains, 1):.0%}"
        explains = f"The mix explains {amount} of this ({share})."
        explains += f" Scores within {self.also} have shifted as well." * bool(self.also)
        return f"The mix of requests changed too: {moved}. {explains}"


def _described(by: str, kinds: Mapping[str, Sequence[float]]) -> Mix | None:
    # The rows that came before the topics were learned say nothing of the mix.
    kinds = {name: row for name, row in kinds.items() if name != "no topic"}
    if len(kinds) < 2:
        return None
    old, new, old_sum, new_sum, squares = map(sum, zip(*kinds.values(), strict=True))
    if not (old and new):
        return None
    chi = sum((a * new - b * old) ** 2 / (a + b) for a, b, *_ in kinds.values()) / (old * new)
    spread = 2 / (9 * (freedom := len(kinds) - 1))  # This is Wilson and Hilferty's approximation.
    changed = ((chi / freedom) ** (1 / 3) - 1 + spread) / math.sqrt(spread) > _CLEAR
    usual = old_sum / old
    expected = sum(b * (total / a if a else usual) for a, b, total, *_ in kinds.values()) / new
    between = sum((x + y) ** 2 / (a + b) for a, b, x, y, _ in kinds.values())
    rest, noise = new_sum / new - expected, (squares - between) / (old * new)
    way = math.copysign(1, new_sum / new - usual)
    errors, moved = max((way * _standard_errors(*row), name) for name, row in kinds.items())
    also = moved if errors > _CLEAR else None
    if rest and not also:  # An alert tends to come when luck has added to a shift.
        rest *= max(1 - _LUCK * noise / rest**2, 0.0)
    whole = expected - usual + rest
    explains = min(max((expected - usual) / whole, 0.0), 1.0) if whole and changed else 0.0
    kind = max(kinds, key=lambda name: kinds[name][1] / new - kinds[name][0] / old)
    shares = round(kinds[kind][0] / old, 3), round(kinds[kind][1] / new, 3)
    return Mix(by, changed, round(explains, 2), kind, *shares, also)


def _standard_errors(
    old: float, new: float, old_sum: float, new_sum: float, squares: float
) -> float:
    """Return by how many standard errors one kind's mean has risen."""
    spread = squares - (old_sum + new_sum) ** 2 / (old + new)
    if not (old and new and spread > 1e-9):
        return 0.0
    return (new_sum / new - old_sum / old) / math.sqrt(spread / (old * new))
