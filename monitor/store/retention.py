"""Keeping the store bounded. The test's state, epochs and incidents' evidence are never touched."""

from collections.abc import Sequence

import sqlalchemy as sa

from monitor.domain.incidents import Place
from monitor.store import bank, incidents
from monitor.store.schema import alerts, deliveries, epochs, pairs, prompts, rounds
from monitor.store.views import history_stride

BATCH = 5000


def prune(connection: sa.Connection, policy: str, before: float, most: int) -> bool:
    """Delete pairs that are older than `before` or beyond the newest `most`, and what hangs on
    them. Works in batches, so that no round waits long; True if there is more to do."""
    mine = sa.select(epochs.c.epoch, epochs.c.pairs, epochs.c.rounds).where(
        epochs.c.policy == policy
    )
    room, deleted, spared = most, 0, incidents.listed(connection, policy)
    for epoch, count, last_round in connection.execute(mine.order_by(epochs.c.epoch.desc())).all():
        here = (pairs.c.policy == policy) & (pairs.c.epoch == epoch)
        # Pairs are in order of time, so the search ends at the first one that is young enough.
        young = sa.select(pairs.c.position).where(here, pairs.c.at >= before)
        first = connection.scalar(young.order_by(pairs.c.position).limit(1)) or count + 1
        surplus = here & ~pairs.c.evidence & (pairs.c.position < max(first, count - room + 1))
        for own in (own for own in spared if own.epoch == epoch):
            surplus &= ~pairs.c.position.between(own.start + 1, own.stop)
        batch = sa.select(pairs.c.position).where(surplus).order_by(pairs.c.position).limit(BATCH)
        deleted += connection.execute(
            pairs.delete().where(here, pairs.c.position.in_(batch.correlate(None)))
        ).rowcount
        connection.execute(
            rounds.delete().where(
                rounds.c.policy == policy,
                rounds.c.epoch == epoch,
                ~rounds.c.evidence,
                rounds.c.round < last_round,
                rounds.c.round % history_stride(last_round) != 0,
            )
        )
        room = max(room - count, 0)
        if deleted >= BATCH:
            return True
    if deleted:
        _forget_unused_prompts(connection, policy)
    _forget_old_alerts(connection, policy, before)
    bank.discard_shelved(connection, policy, before)
    return False


def _forget_unused_prompts(connection: sa.Connection, policy: str) -> None:
    """The newest pairs usually account for every prompt, which spares reading them all."""
    mine = prompts.c.policy == policy
    unused = set(connection.scalars(sa.select(prompts.c.key).where(mine)))
    used = sa.select(pairs.c.prompt).where(pairs.c.policy == policy)
    newest = used.order_by(pairs.c.epoch.desc(), pairs.c.position.desc()).limit(12 * len(unused))
    if unused - set(connection.scalars(newest)):
        connection.execute(prompts.delete().where(mine, prompts.c.key.not_in(used)))


def _forget_old_alerts(connection: sa.Connection, policy: str, before: float) -> None:
    pending = sa.select(deliveries.c.alert).where(deliveries.c.outcome == "pending")
    old = sa.select(alerts.c.id).where(
        alerts.c.policy == policy,
        alerts.c.kind != "shift",
        alerts.c.resolved_at < before,
        alerts.c.id.not_in(pending),
    )
    if ids := connection.scalars(old.limit(BATCH)).all():
        connection.execute(deliveries.delete().where(deliveries.c.alert.in_(ids)))
        connection.execute(alerts.delete().where(alerts.c.id.in_(ids)))


def keep_as_evidence(connection: sa.Connection, policy: str, epoch: int, first: int) -> None:
    """Spare the pairs from position `first` to the newest, and their rounds."""
    for table, position in ((pairs, pairs.c.position), (rounds, rounds.c.pairs)):
        mine = (table.c.policy == policy) & (table.c.epoch == epoch) & (position >= first)
        connection.execute(table.update().where(mine), {"evidence": True})


def keep_pairs(connection: sa.Connection, policy: str, places: Sequence[Place]) -> None:
    for epoch in {epoch for epoch, _ in places}:
        wanted = pairs.c.position.in_([position for own, position in places if own == epoch])
        mine = pairs.update().filter_by(policy=policy, epoch=epoch).where(wanted, ~pairs.c.evidence)
        connection.execute(mine, {"evidence": True})
