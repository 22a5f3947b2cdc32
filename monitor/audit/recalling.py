"""What a round reads of the store after its bets: the evidence for new alerts, and the incidents
that its pairs add to. A quiet round reads nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.audit.stages import Plan
from monitor.domain.status import BehaviorStatus
from monitor.store import evidence, incidents
from monitor.store.conclusion import Bets
from monitor.store.database import Database
from monitor.store.incidents import Dossier
from monitor.store.views import StoredPair


class Shift(NamedTuple):
    """A behavior that is to raise an alert. Of its pairs, only the `examples` have replies.

    `lucky` are those since its test's own onset, and `since` those since the incident's.
    """

    behavior: BehaviorStatus
    lucky: Sequence[StoredPair]
    before: Sequence[StoredPair]
    since: Sequence[StoredPair]
    examples: Sequence[StoredPair]
    dossier: Dossier


class Recalled(NamedTuple):
    shifts: Sequence[Shift] = ()
    refined: Sequence[Dossier] = ()


def is_due(plan: Plan, bets: Bets, fired: Sequence[BehaviorStatus]) -> bool:
    return bool(fired or (bets.pairs and not all(own.settled for own in plan.status.incidents)))


def recall(
    database: Database, plan: Plan, bets: Bets, fired: Sequence[BehaviorStatus], now: float
) -> Recalled:
    from monitor.store import dossiers  # which loads scipy

    name, epoch = plan.status.name, plan.status.epoch
    after = {own.name: own for own in bets.behaviors(epoch, {})}
    fresh = [
        StoredPair(position, epoch.rounds + 1, now, pair, epoch.number)
        for position, pair in enumerate(bets.pairs, epoch.pairs + 1)
    ]
    with database.read() as connection:
        known = [own for own in plan.status.incidents if not own.settled]
        old = [incidents.dossier(connection, name, own.number) for own in known]
        shifts = []
        for number, behavior in enumerate(fired, incidents.count(connection, name) + 1):
            focused = behavior.focused()
            before, since = evidence.find(connection, name, epoch, focused, fresh)
            dossier = dossiers.opened(name, number, epoch, focused, before, since, now)
            examples = evidence.examples(connection, name, dossier.incident.examples, fresh)
            rows, start = [*before, *since], (epoch.number, dossier.incident.start)
            onset = sum(row.place <= start for row in rows)
            context = evidence.context(focused, rows[:onset])
            shifts.append(Shift(behavior, since, context, rows[onset:], examples, dossier))
    new = (dossiers.refined(own, after[own.incident.behavior], fresh, now) for own in old)
    return Recalled(shifts, [own for own, was in zip(new, old, strict=True) if own is not was])
