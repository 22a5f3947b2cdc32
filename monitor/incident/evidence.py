"""Finding an incident and its evidence. Pages, reports and diagnoses get their pairs here.

The rule for which pairs those are is `store.incidents.span`. It lies below the round, since the
alert that a round commits goes by it too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from monitor.audit.figures import Figures, describe
from monitor.domain.errors import InputError, suggest
from monitor.domain.groups import label
from monitor.domain.probes import Pair
from monitor.domain.status import BehaviorStatus, Epoch
from monitor.store import incidents, views


@dataclass(frozen=True)
class Case:
    """One behavior's part of a report. `pairs` are those since the onset. `behavior` has the
    figures of the test that its alert is about, and `unfocused` is as the epoch has it."""

    behavior: BehaviorStatus
    pairs: Sequence[Pair]
    seen: Sequence[int]
    log_wealth: Sequence[float]
    commands: str
    before: Sequence[Pair] = ()
    began_at: float | None = None
    unfocused: BehaviorStatus | None = None

    @property
    def status(self) -> BehaviorStatus:
        return self.unfocused or self.behavior

    def plot(self, caption: str) -> bytes:
        """An SVG of the wealth, and of both sides' scores with `caption` under them."""
        from monitor.pages import plots

        behavior = self.behavior
        scores, before = (
            np.array([pair.scores[behavior.name] for pair in own], float).reshape(-1, 2)
            for own in (self.pairs, self.before)
        )
        scores = scores.round(1) if behavior.vector else scores
        sides = {"before": before[:, 1], "since": scores[:, 1]} if behavior.history else scores
        return plots.evidence_svg(self.seen, self.log_wealth, behavior.evidence, sides, caption)


def incident_epoch(connection: sa.Connection, policy: str, number: int | None) -> Epoch:
    """Unless a number is given: the latest with a shift, or else the current one."""
    epoch = views.epoch(connection, policy, number)
    shifted = [past for past in views.all_epochs(connection, policy) if past.shifted]
    return shifted[-1] if number is None and shifted else epoch


def fired_first(epoch: Epoch) -> list[BehaviorStatus]:
    """The behaviors that fired, in that order; or all of them if none did."""
    fired = [behavior for behavior in epoch.behaviors if behavior.evidence.shifted]
    fired.sort(key=lambda b: (b.evidence.detected_at or 0) / max(b.evidence.pairs, 1))
    return fired or list(epoch.behaviors)


def behavior_of(policy: str, epoch: Epoch, name: str | None) -> BehaviorStatus:
    """Without a name, the first that fired."""
    known = {behavior.name: behavior for behavior in epoch.behaviors}
    if name and name not in known:
        raise InputError(f"{policy} has no behavior {name!r}; {suggest(name, known)}")
    return known[name] if name else fired_first(epoch)[0]


def evidence_of(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> list[Pair]:
    return [row.pair for row in incidents.pairs(connection, policy, epoch, behavior)[1]]


def figures_of(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> Figures:
    before, since = (
        [r.pair for r in own] for own in incidents.pairs(connection, policy, epoch, behavior)
    )
    return describe(behavior, since, before=before)


def case_of(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus, commands: str
) -> Case:
    before, since = incidents.pairs(connection, policy, epoch, behavior)
    test = label(behavior.name, behavior.group)
    history = [
        own for own in views.history(connection, policy, epoch.number) if test in own["seen"]
    ]
    return Case(
        behavior.focused(),
        [row.pair for row in since],
        [point["seen"][test] for point in history],
        [point["log_wealth"][test] for point in history],
        commands,
        [row.pair for row in before],
        since[0].at if since and behavior.evidence.shifted else None,
        behavior,
    )
