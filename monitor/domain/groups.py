"""A behavior's tests: one of all its prompts, called the whole, and one for each group of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from monitor.domain.numbers import finite

MAX_GROUPS = 256
RECENT = 30
"""A group's recent means are over about this many of its pairs."""
EVERY_PROMPT = "*"
"""What a follow-up was drawn from, if that was all of its policy's prompts."""


def label(behavior: str, group: str | None) -> str:
    """One test's name among all of a policy's. No behavior's name has a slash."""
    return behavior if group is None else f"{behavior}/{group}"


class Standing(NamedTuple):
    """Where one test stands. It counts its own pairs, and the fields are `Evidence`'s.

    Attributes:
        suspicion: The log of how much its best recent stretch of bets has won.
        streak: The pairs in that stretch, where it is known.
        sensitivity: Against a history: a change beyond this size is found in the end. None while
            the test cannot fire.
    """

    pairs: int = 0
    log_wealth: float = 0.0
    detected_at: int | None = None
    onset: int | None = None
    cleared: bool = False
    suspicion: float = 0.0
    streak: int = 0
    sensitivity: float | None = None

    @property
    def shifted(self) -> bool:
        return self.detected_at is not None

    @property
    def began(self) -> int:
        """The pairs before the shift, or else before the present streak."""
        return self.pairs - self.streak if self.onset is None else self.onset

    def to_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in self._asdict().items() if name != "streak"}
        return {"shifted": self.shifted, **shown}


class Findings(NamedTuple):
    """A behavior's tests after a round. `fired` has those that fired in it, in that order: the
    index of a group, or None for the whole."""

    whole: Standing
    groups: Sequence[Standing] = ()
    fired: Sequence[int | None] = ()

    def of(self, group: int | None) -> Standing:
        return self.whole if group is None else self.groups[group]


class Means(NamedTuple):
    """A group's recent mean scores. Against a history, `reference` is its mean in the long run."""

    pairs: int = 0
    reference: float = 0.0
    candidate: float = 0.0

    def after(self, x: float, y: float, memory: int = RECENT) -> "Means":
        """With one more pair. The reference's mean is over `memory` of them; 0 holds it still."""

        def moved(mean: float, score: float, most: int) -> float:
            weight = 1 / min(self.pairs + 1, most) if most else float(not self.pairs)
            return finite(float(f"{(1 - weight) * mean + weight * score:.6g}"))

        x, y = moved(self.reference, x, memory), moved(self.candidate, y, RECENT)
        return Means(self.pairs + 1, x, y)


class Group(NamedTuple):
    """`heard` is its pairs when the behavior's alert was last acknowledged."""

    name: str
    prompts: int
    standing: Standing = Standing()
    heard: int = 0
    means: Means = Means()

    @property
    def note(self) -> str:
        own = self.standing
        if own.shifted:
            return f"fired at {own.detected_at:,}" + (", recovered" if own.cleared else "")
        return "within tolerance" if own.cleared else f"{own.pairs:,} seen"

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Group":
        return cls(row[0], row[1], Standing(*row[2]), row[3], *(Means(*own) for own in row[4:]))

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "prompts": self.prompts, **self.standing.to_json()}


class Alarm(NamedTuple):
    """What a behavior's latest alert is about.

    Attributes:
        group: The group that fired, or None for the whole.
        start: The position in the epoch after which that test's evidence begins.
        end: The position of the last pair of the round in which it fired.
        changed_since: Replies from then on may be the changed model's.
    """

    group: str | None
    start: int
    end: int
    changed_since: float
