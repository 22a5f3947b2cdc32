"""This module spreads many policies' rounds over time, so that they do not all come due at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from monitor.policy.loaded import LoadedPolicy

STEP_SECONDS = 0.1
MAX_FIRST_SECONDS = 50.0


@dataclass(frozen=True)
class Pace:
    """A policy's first round comes after `first` seconds, which also delay every round of a cron
    line. An interval's later rounds are shifted by `phase` seconds."""

    first: float = 0.0
    phase: float = 0.0

    def wait(self, every: float, elapsed: float) -> float:
        """Return the seconds to an interval's next round, `elapsed` seconds after its start."""
        second = every + self.phase - elapsed
        return second if second > 0 else second % every


def spread(policies: Sequence[LoadedPolicy]) -> dict[str, Pace]:
    """Return the paces of policies that start together. Those with one interval share it evenly,
    while the members of a family have one pace."""
    names = {
        loaded.name: loaded.family.name if loaded.family else loaded.name for loaded in policies
    }
    policies = list({names[loaded.name]: loaded for loaded in policies}.values())
    step = min(STEP_SECONDS, MAX_FIRST_SECONDS / max(len(policies), 1))
    sharing = Counter(loaded.policy.schedule.every for loaded in policies)
    paces, placed = {}, Counter[float | None]()
    for index, loaded in enumerate(policies):
        every = loaded.policy.schedule.every
        phase = (every or 0) * placed[every] / sharing[every]
        paces[names[loaded.name]] = Pace(min(index * step, phase or every or 60), phase)
        placed[every] += 1
    return {name: paces[family] for name, family in names.items()}
