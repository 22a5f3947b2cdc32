"""This module decides whether a scorer could have seen a shift. A blind scorer rules out a pass."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from monitor.domain.numbers import percent

JUDGE_BAR = 0.8
"""A judge's wins less its losses on control pairs must be shown to be above this."""
FAILING = "fails its control pairs, in which one reply is plainly worse"
UNPROVEN = "has not yet shown that it tells a good reply from a plainly worse one"
_STAKES, _OPENING_WEALTH = (0.52, 0.2), (0.5, 0.2)
_RESERVE, _WEALTH_CAP = 1 - sum(_OPENING_WEALTH), math.exp(4)
_SOME_DOUBT, _FAILING_DOUBT, _MAX_DOUBT = 1.0, 7.0, 9.0
_EAGER_CONTROLS = 512


class ControlRecord(NamedTuple):
    """A `ControlRecord` is a judge's record on control pairs, in which one reply is plainly worse.
    A pair gives 1 if the judge picks the better reply, -1 if it picks the worse, and otherwise 0.

    Attributes:
        accounts: The wealth of two bets against "its mean is at most `JUDGE_BAR`". It reaches
            `1 / alpha` wrongly with a chance of at most alpha. Winnings far beyond that are given
            up, so that a judge that goes blind soon loses its proof.
        doubt: The log winnings of the opposite bet since they were last at 0.
        unproven: The control pairs since the judge was last proven.
    """

    played: int = 0
    accounts: tuple[float, ...] = _OPENING_WEALTH
    doubt: float = 0.0
    failing: bool = False
    unproven: int = 1

    def after(self, results: Sequence[int], alpha: float) -> "ControlRecord":
        count, accounts, doubt, failing, unproven = self
        for result in results:
            released = (_reserve_after(count) - _reserve_after(count + 1)) / len(_STAKES)
            cap = _WEALTH_CAP / alpha
            accounts = tuple(
                min((account + released) * (1 + stake * (result - JUDGE_BAR)), cap)
                for account, stake in zip(accounts, _STAKES, strict=True)
            )
            doubt = min(max(doubt + math.log1p(JUDGE_BAR - result), 0.0), _MAX_DOUBT)
            failing = doubt >= _FAILING_DOUBT or (failing and doubt > 0)
            count, unproven = count + 1, 0 if sum(accounts) >= 1 / alpha else unproven + 1
        return ControlRecord(count, accounts, doubt, failing, unproven)

    def due(self, pairs: int) -> int:
        """Return how many control pairs go with that many pairs. An unproven judge gets more."""
        eager = 0 < self.unproven <= _EAGER_CONTROLS and not self.failing
        return math.ceil(pairs / (2 if eager else 16))


def _reserve_after(count: int) -> float:
    return _RESERVE / (1 + math.log1p(count / 100))


class LearnedPrompts(NamedTuple):
    """`LearnedPrompts` counts the prompts of a scorer that learns their usual replies. `unusual` is
    the recent share of unusual ones on the side that was learned, which may be too `often`."""

    prompts: int
    tested: int
    set_aside: int
    unusual: float
    often: bool

    @property
    def learning(self) -> int:
        return self.prompts - self.tested - self.set_aside

    def fault(self, name: str, side: str) -> str | None:
        """Say why the scorer cannot be trusted to see a shift, if it cannot."""
        if 2 * self.set_aside > self.prompts:
            fix = "use prompts with short, fixed answers, or `temperature: 0`"
            counts = f"{self.set_aside:,} of {self.prompts:,} prompts"
            return f"{name} has set aside {counts}, whose replies vary too much to learn; {fix}"
        if self.often:
            fix = "if it has changed for good, run `shiftwatch ack --restart` to learn it anew"
            return (
                f"{name} finds {percent(self.unusual)} of the {side}'s own replies unusual; {fix}"
            )
        return None


class RoundChecks(NamedTuple):
    """`RoundChecks` has a round's pairs that a scorer could not read, a judge's results, and how
    far a scorer has learned its prompts."""

    unread: int = 0
    controls: Sequence[int] = ()
    learned: LearnedPrompts | None = None


class ScorerRecord(NamedTuple):
    """A `ScorerRecord` is what an epoch has shown of a behavior's scorer.

    Attributes:
        pairs: The pairs in which the reference has a score. It is 0 in `zeros` and 1 in `ones`.
        unread: The pairs that the scorer could not read, as in a language that it does not know.
        controls: The scorer's record on control pairs, if it is a judge that compares replies.
    """

    pairs: int = 0
    zeros: int = 0
    ones: int = 0
    unread: int = 0
    controls: ControlRecord | None = None

    def after(
        self, references: Sequence[float], checks: RoundChecks, alpha: float
    ) -> "ScorerRecord":
        return ScorerRecord(
            self.pairs + len(references),
            self.zeros + references.count(0),
            self.ones + references.count(1),
            self.unread + checks.unread,
            self.controls and self.controls.after(checks.controls, alpha),
        )

    @property
    def failing(self) -> bool:
        return bool(self.controls and self.controls.failing)

    @property
    def in_doubt(self) -> bool:
        """Return whether the scorer is a judge that has just missed several control pairs."""
        return bool(self.controls and self.controls.doubt > _SOME_DOUBT)

    @property
    def awaits_proof(self) -> bool:
        """Return whether the scorer is a judge that more control pairs may yet prove."""
        return bool(self.controls and self.controls.unproven) and not self.failing

    def blindness(self, name: str, epsilon: float, direction: str) -> str | None:
        """Say why the scorer could not have seen a shift of that size and direction, if so."""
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
    def from_stored(cls, row: Sequence[Any]) -> "ScorerRecord":
        *counts, controls = row
        if isinstance(controls, list):
            controls = ControlRecord(controls[0], tuple(controls[1]), *controls[2:])
        return cls(*counts)._replace(controls=controls)
