"""Spreading many policies' rounds over time, so that they do not all come due at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from monitor.policy.loaded import LoadedPolicy

STEP_SECONDS = 0.1
MAX_FIRST_SECONDS = 50.0


@dataclass(frozen=True)
class Pace:
    """In seconds.

    Attributes:
        first: Until the first round. A cron line's rounds are all late by this much.
        phase: How much later than its peers' an interval's later rounds come.
    """

    first: float = 0.0
    phase: float = 0.0

    def wait(self, every: float, elapsed: float) -> float:
        """Seconds until an interval's next round, `elapsed` seconds after the policy began."""
        second = every + self.phase - elapsed
        return second if second > 0 else second % every


def spread(policies: Sequence[LoadedPolicy]) -> dict[str, Pace]:
    """For policies that start together. Those with one interval share it evenly."""
    groups = defaultdict(list)
    for loaded in policies:
        groups[loaded.policy.schedule.every].append(loaded.name)
    step = min(STEP_SECONDS, MAX_FIRST_SECONDS / max(len(policies), 1))
    firsts = {loaded.name: index * step for index, loaded in enumerate(policies)}
    paces = {}
    for every, names in groups.items():
        for index, name in enumerate(names):
            phase = (every or 0) * index / len(names)
            paces[name] = Pace(min(firsts[name], phase or every or 60), phase)
    return paces
