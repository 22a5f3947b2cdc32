"""This module defines what a test is asked, and what it has found."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

from monitor.domain.errors import InputError

Direction = Literal["any", "up", "down"]
Method = Literal["default", "paper"]
MAX_BIN_EDGES = 63
MAX_CLEARING_BINS = 10
"""With the direction `any`, a proof of tolerance takes a bet for every union of bins."""


@dataclass(frozen=True)
class Tolerance:
    """A `Tolerance` says how far one behavior may move before that counts as a shift.

    With `jitter`, a score is a vector whose first coordinate names its prompt, and offsets up to
    that size in the others are within the tolerance. With `means`, scores lie between 0 and 1, and
    the distance is the difference of their means. With `yes_no`, every score is 0 or 1. With
    `members`, a score lists ids, and the distance is the largest difference of an id's share.

    Attributes:
        range: With `means`, the scores that count as 0 and as 1, if they are others.
        groups: How many groups of prompts have separate tests, at `group_epsilon`. A saved state
            knows them by their `group_names`.
        later: The later turns of traffic have a separate test.
        renewed: Every test begins afresh with each period of traffic.
        history: The name of the history that the candidate is tested against, if there is one.
        memory: The name of what is remembered of each prompt against that history: its replies if
            the scores are `vectors`, and otherwise its forecast.
    """

    epsilon: float = 0.0
    direction: Direction = "any"
    bins: tuple[float, ...] | None = None
    jitter: float | None = None
    means: bool = False
    yes_no: bool = False
    groups: int = 0
    group_epsilon: float = 0.0
    history: str | None = None
    group_names: tuple[str, ...] = ()
    later: bool = False
    renewed: bool = False
    memory: str | None = None
    vectors: bool = False
    members: bool = False
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < 1:
            raise InputError(
                f"epsilon must be at least 0 and below 1 (0.02 is two points), not {self.epsilon}"
            )
        if self.direction not in get_args(Direction):
            raise InputError(f"direction must be any, up or down, not {self.direction!r}")
        if self.bins is not None and not (
            1 <= len(self.bins) <= MAX_BIN_EDGES
            and all(map(math.isfinite, self.bins))
            and all(low < high for low, high in pairwise(self.bins))
        ):
            raise InputError(f"bins must be 1 to {MAX_BIN_EDGES} finite edges in rising order")

    @property
    def clearable(self) -> bool:
        """Return whether a behavior can be shown to be within this tolerance."""
        few = self.bins is None or len(self.bins) < MAX_CLEARING_BINS
        paired = not (self.history or (self.means and not self.range))
        known = self.members or not self.vectors
        return self.epsilon > 0 and paired and known and (few or self.direction != "any")


@dataclass(frozen=True)
class Evidence:
    """`Evidence` is what one behavior's test has found. `ShiftTest.update` returns it.

    >>> Evidence(pairs=40, log_wealth=3.4, log_threshold=3.0, detected_at=36).shifted
    True

    Attributes:
        pairs: Pairs seen.
        log_wealth: Natural log of the wealth, which starts at 1.
        log_threshold: The log wealth at which the test fires.
        detected_at: Pairs seen when wealth first crossed the threshold.
        distance_lower: Lower confidence bound on the largest distance so far.
        onset: Estimated number of pairs that came before the shift.
        cleared: The distance is shown to be below epsilon; after a shift, that it is again.
    """

    pairs: int
    log_wealth: float
    log_threshold: float
    detected_at: int | None = None
    distance_lower: float = 0.0
    onset: int | None = None
    cleared: bool = False

    @property
    def shifted(self) -> bool:
        """Return whether wealth has ever crossed the threshold."""
        return self.detected_at is not None


def describe_progress(log_wealth: float, log_threshold: float, *, fired: bool = False) -> str:
    """Say in everyday words how far a test is from an alert. Wealth wanders even if nothing has
    changed, so less than a tenth of the threshold is no sign of a shift."""
    if fired:
        return "shift found"
    if (share := log_wealth / log_threshold) < 0.1:
        return "no sign of a shift"
    return f"evidence {min(share, 0.99):.0%} of the way to an alert"
