"""This module describes a behavior's tests. The overall test takes all of its prompts. Each group
of prompts has a test too, and on live traffic so have users' later turns. A test goes by its
group's name, and the overall test by None. Stored fields call the overall test `whole`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from monitor.domain.numbers import finite

MAX_GROUPS = 256
RECENT = 30
"""A group's recent means are over about this many of its pairs."""
EVERY_PROMPT = "*"
"""A follow-up has this as its `drawn_from` if it was drawn from all of the policy's prompts."""
LATER = "(later turns)"
"""The test of later turns has this in place of a group's name."""
FiringKind = Literal["first", "worse", "back", "remains"]
"""A test has fired while it was watching, its shift got worse or came back, or its shift remains
although the test that its incident was about has recovered."""
_JSON_FIELDS = "pairs", "log_wealth", "detected_at", "onset", "cleared", "suspicion", "sensitivity"


def label(behavior: str, group: str | None) -> str:
    """Return a test's name among all of a policy's tests. No behavior's name has a slash."""
    return behavior if group is None else f"{behavior}/{group}"


class Standing(NamedTuple):
    """A `Standing` is the stored state of one test. Its first fields are those of `Evidence`.

    Attributes:
        suspicion: The log of how much its best recent stretch of bets has won.
        streak: The pairs in that stretch, where it is known.
        sensitivity: Against a history, the size beyond which a change is found in the end. It is
            None while the test cannot fire.
        calm: The test has fired, but its shift has all but gone, so a relapse fires again.
        rising: After it has fired, the suspicion that its shift has grown or come back.
        size: After it has fired, how far beyond the tolerance its shift was then.
        persists: The test has fired, and its newest pairs are still clearly beyond the tolerance.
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
        return {"shifted": self.shifted} | {name: getattr(self, name) for name in _JSON_FIELDS}


class Gap(NamedTuple):
    """A `Gap` is the share of a test's replies that moved in some pairs, with a standard error."""

    mean: float = 0.0
    error: float = 1.0
    pairs: int = 0


class Firing(NamedTuple):
    """A `Firing` says that a test has found a shift. An `update` only measures an open one again.
    `group` is the test's index among the groups and later turns, or None for the overall test.
    `gaps` has every test's gap over the recent pairs since the shift began, the overall first."""

    group: int | None
    kind: FiringKind | Literal["update"]
    gaps: tuple[Gap, ...]


class BehaviorFindings(NamedTuple):
    """`BehaviorFindings` has a behavior's tests after a round, and its firings in order. `whole` is
    the overall test, and later turns count as the last of the `groups`."""

    whole: Standing
    groups: Sequence[Standing] = ()
    fired: Sequence[Firing] = ()


class OpenTest(NamedTuple):
    """An `OpenTest` has fired and not recovered. It belongs to one incident.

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
    """`Means` has a group's recent mean scores. Against a history, `reference` is long-run."""

    pairs: int = 0
    reference: float = 0.0
    candidate: float = 0.0

    def after(self, x: float, y: float, memory: int = RECENT) -> "Means":
        """Add a pair. The reference's mean spans `memory` pairs, and a memory of 0 freezes it."""

        def moved(mean: float, score: float, most: int) -> float:
            weight = 1 / min(self.pairs + 1, most) if most else float(not self.pairs)
            return finite(float(f"{(1 - weight) * mean + weight * score:.6g}"))

        x, y = moved(self.reference, x, memory), moved(self.candidate, y, RECENT)
        return Means(self.pairs + 1, x, y)


class Group(NamedTuple):
    """A `Group` is some of a behavior's prompts, or its later turns, with their test's state."""

    name: str
    prompts: int
    standing: Standing = Standing()
    means: Means = Means()

    @property
    def note(self) -> str:
        test = self.standing
        if test.shifted:
            return f"fired after {test.detected_at:,} observations{', recovered' * test.cleared}"
        return "within tolerance" if test.cleared else f"{test.pairs:,} seen"

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Group":
        """Read a stored group. Formats up to 0005 have an unused count after the standing."""
        name, prompts, standing, *rest = row
        means = (Means(*stored) for stored in rest if not isinstance(stored, int))
        return cls(name, prompts, Standing(*standing), *means)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "prompts": self.prompts, **self.standing.to_json()}


class Alarm(NamedTuple):
    """An `Alarm` points to the test that a behavior's most urgent open incident is about.

    Attributes:
        group: The group that fired, or None for the overall test.
        start: The position in the epoch after which that test's evidence begins.
        end: The position of the last pair of the round in which it fired.
    """

    group: str | None
    start: int
    end: int
