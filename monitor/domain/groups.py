"""A behavior's tests: one of all its prompts, called the whole, one for each group of them, and on
live traffic one for its users' later turns. A test goes by its group's name, and the whole by None.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from monitor.domain.numbers import finite

MAX_GROUPS = 256
RECENT = 30
"""A group's recent means are over about this many of its pairs."""
EVERY_PROMPT = "*"
"""What a follow-up was drawn from, if that was all of its policy's prompts."""
LATER = "(later turns)"
"""The test of later turns has this in place of a group's name."""
FiringKind = Literal["first", "worse", "back", "remains"]
"""A test has fired while it was watching, its shift got worse or came back, or its shift remains
although the test that its incident was about has recovered."""
_SHOWN = "pairs", "log_wealth", "detected_at", "onset", "cleared", "suspicion", "sensitivity"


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
        calm: It has fired, and its shift has since all but gone, so that a relapse fires again.
        rising: It has fired, and this is the suspicion that its shift has grown or come back.
        size: It has fired, and its shift was then this far beyond the tolerance.
        persists: It has fired, and its newest pairs are clearly beyond the tolerance still.
    """

    pairs: int = 0
    log_wealth: float = 0.0
    detected_at: int | None = None
    onset: int | None = None
    cleared: bool = False
    suspicion: float = 0.0
    streak: int = 0
    sensitivity: float | None = None
    calm: bool = False
    rising: float = 0.0
    size: float = 0.0
    persists: bool = False

    @property
    def shifted(self) -> bool:
        return self.detected_at is not None

    def to_json(self) -> dict[str, Any]:
        return {"shifted": self.shifted} | {name: getattr(self, name) for name in _SHOWN}


class Gap(NamedTuple):
    """The share of a test's replies that have moved in some pairs, with its standard error."""

    mean: float = 0.0
    error: float = 1.0
    pairs: int = 0


class Firing(NamedTuple):
    """A test has found a shift, or its open shift has been measured again in a `look`. `group` is
    its index among the groups and later turns, or None for the whole. `gaps` has every test's gap
    since that shift began, as far as recent pairs reach, and the whole's comes first."""

    group: int | None
    kind: FiringKind | Literal["look"]
    gaps: tuple[Gap, ...]


class BehaviorFindings(NamedTuple):
    """A behavior's tests after a round, and those that fired in it, in that order. Later turns
    count as the last of the `groups`."""

    whole: Standing
    groups: Sequence[Standing] = ()
    fired: Sequence[Firing] = ()


class OpenTest(NamedTuple):
    """A test that has fired and not recovered. It belongs to one incident.

    Attributes:
        changed_since: Replies from then on may be the changed model's.
        prompt_set: The name under which the prompts are stored that it had when it fired.
        edited: The share of those prompts that has changed since.
        untestable: Why no recovery can be shown, if none can.
    """

    group: str | None
    incident: int
    changed_since: float = 0.0
    prompt_set: str | None = None
    edited: float = 0.0
    untestable: str | None = None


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
    """One group of a behavior's prompts, or its later turns, and where their test stands."""

    name: str
    prompts: int
    standing: Standing = Standing()
    means: Means = Means()

    @property
    def note(self) -> str:
        own = self.standing
        if own.shifted:
            return f"fired at {own.detected_at:,}" + (", recovered" if own.cleared else "")
        return "within tolerance" if own.cleared else f"{own.pairs:,} seen"

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Group":
        """Storage format 0005 and older have a count after the standing, which is not needed."""
        name, prompts, standing, *rest = row
        means = (Means(*found) for found in rest if not isinstance(found, int))
        return cls(name, prompts, Standing(*standing), *means)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "prompts": self.prompts, **self.standing.to_json()}


class Alarm(NamedTuple):
    """What a behavior's most urgent open incident is about.

    Attributes:
        group: The group that fired, or None for the whole.
        start: The position in the epoch after which that test's evidence begins.
        end: The position of the last pair of the round in which it fired.
    """

    group: str | None
    start: int
    end: int
