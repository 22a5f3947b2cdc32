"""Whether a behavior's scorer could have seen a shift. One that could not clears nothing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from monitor.domain.numbers import percent

JUDGE_BAR = 0.8
"""A judge's wins less its losses on control pairs must be shown to be above this."""
FAILING = "fails its control pairs, in which one reply is plainly worse"
UNPROVEN = "has not yet shown that it tells a good reply from a plainly worse one"
_STAKES, _OPENING = (0.52, 0.2), (0.5, 0.2)
_RESERVE, _SPARE_WEALTH = 1 - sum(_OPENING), math.exp(4)
_SOME_DOUBT, _FAILED, _MOST_DOUBT = 1.0, 7.0, 9.0
_EAGER_CONTROLS = 512


class Controls(NamedTuple):
    """A judge's record on control pairs. Each gives 1 if it picks the better reply, -1 if it picks
    the worse, and otherwise 0.

    Attributes:
        accounts: The wealth of two bets against "its mean is at most `JUDGE_BAR`". It reaches
            `1 / alpha` wrongly with a chance of at most alpha. Winnings far beyond that are given
            up, so that a judge that goes blind soon loses its proof.
        doubt: The log winnings of the opposite bet since they were last at 0.
        unproven: The control pairs since it was last proven.
    """

    played: int = 0
    accounts: tuple[float, ...] = _OPENING
    doubt: float = 0.0
    failing: bool = False
    unproven: int = 1

    def after(self, results: Sequence[int], alpha: float) -> "Controls":
        count, accounts, doubt, failing, unproven = self
        for result in results:
            released = (_held(count) - _held(count + 1)) / len(_STAKES)
            accounts = tuple(
                min(
                    (account + released) * (1 + stake * (result - JUDGE_BAR)), _SPARE_WEALTH / alpha
                )
                for account, stake in zip(accounts, _STAKES, strict=True)
            )
            doubt = min(max(doubt + math.log1p(JUDGE_BAR - result), 0.0), _MOST_DOUBT)
            failing = doubt >= _FAILED or (failing and doubt > 0)
            count, unproven = count + 1, 0 if sum(accounts) >= 1 / alpha else unproven + 1
        return Controls(count, accounts, doubt, failing, unproven)

    def due(self, pairs: int) -> int:
        """Return how many control pairs go with a round of that many pairs."""
        eager = 0 < self.unproven <= _EAGER_CONTROLS and not self.failing
        return math.ceil(pairs / (2 if eager else 16))


def _held(count: int) -> float:
    return _RESERVE / (1 + math.log1p(count / 100))


class Looks(NamedTuple):
    """What a round shows of a scorer: the pairs that it could not read, and a judge's results."""

    unread: int = 0
    controls: Sequence[int] = ()


class Sight(NamedTuple):
    """What an epoch has shown of a behavior's scorer.

    Attributes:
        pairs: Those in which the reference has a score. It is 0 in `zeros` and 1 in `ones`.
        unread: Those that the scorer could not read, as a language that it does not know.
        controls: Its record, if it is a judge that compares replies.
    """

    pairs: int = 0
    zeros: int = 0
    ones: int = 0
    unread: int = 0
    controls: Controls | None = None

    def after(self, references: Sequence[float], looks: Looks, alpha: float) -> "Sight":
        return Sight(
            self.pairs + len(references),
            self.zeros + references.count(0),
            self.ones + references.count(1),
            self.unread + looks.unread,
            self.controls and self.controls.after(looks.controls, alpha),
        )

    @property
    def failing(self) -> bool:
        return bool(self.controls and self.controls.failing)

    @property
    def in_doubt(self) -> bool:
        """Return whether it is a judge that has just missed several control pairs."""
        return bool(self.controls and self.controls.doubt > _SOME_DOUBT)

    @property
    def awaits_proof(self) -> bool:
        """Return whether it is a judge that more control pairs may yet prove."""
        return bool(self.controls and self.controls.unproven) and not self.failing

    def blindness(self, name: str, epsilon: float, direction: str) -> str | None:
        """Say why the behavior with that name and tolerance cannot count as cleared, if so."""
        if self.controls:
            why = FAILING if self.failing else UNPROVEN if self.awaits_proof else None
            return why and f"the judge of {name} {why}"
        if self.unread > epsilon / 4 * self.pairs:
            share = percent(min(self.unread / max(self.pairs, 1), 1.0))
            return f"the scorer of {name} cannot read the language of {share} of the pairs"
        room = {"down": self.ones, "up": self.zeros}.get(direction, self.pairs)
        if self.pairs == self.zeros + self.ones > 0 and room <= epsilon * self.pairs:
            level = percent(self.ones / self.pairs)
            return (
                f"{name} is at {level} even for the reference, and cannot go {direction} by epsilon"
            )
        return None

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Sight":
        *counts, controls = row
        if isinstance(controls, list):
            controls = Controls(controls[0], tuple(controls[1]), *controls[2:])
        return cls(*counts)._replace(controls=controls)
