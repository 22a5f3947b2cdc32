"""This module keeps the store bounded. It spares tests' states, epochs and incidents' evidence."""

from collections.abc import Sequence

import sqlalchemy as sa

from monitor.domain.incidents import Place
from monitor.store import bank, incidents, queue, stretches
from monitor.store.schema import alerts, deliveries, epochs, pairs, prompts, rounds, traffic_topics
from monitor.store.views import history_stride

BATCH = 5000

# A daemon prunes up to once a second, and building these costs more than running them.
_POLICY: sa.BindParameter[str] = sa.bindparam("of_policy")
_EPOCH: sa.BindParameter[int] = sa.bindparam("of_epoch")
_BEFORE: sa.BindParameter[float] = sa.bindparam("before")
_EPOCHS = (
    sa.select(epochs.c.epoch, epochs.c.pairs, epochs.c.rounds)
    .where(epochs.c.policy == _POLICY)
    .order_by(epochs.c.epoch.desc())
)
_HERE = (pairs.c.policy == _POLICY) & (pairs.c.epoch == _EPOCH)
_IN_ORDER = sa.select(pairs.c.position).where(_HERE).order_by(pairs.c.position)
# Pairs are in order of time, so the search ends at the first one that is young enough.
_FIRST_YOUNG = _IN_ORDER.where(pairs.c.at >= _BEFORE).limit(1)
_SURPLUS = _IN_ORDER.where(~pairs.c.evidence, pairs.c.position < sa.bindparam("end"))
_THIN_ROUNDS = rounds.delete().where(
    rounds.c.policy == _POLICY,
    rounds.c.epoch == _EPOCH,
    ~rounds.c.evidence,
    rounds.c.round < sa.bindparam("last"),
    rounds.c.round % sa.bindparam("stride") != 0,
)
_OLD_ALERTS = sa.select(alerts.c.id).where(
    alerts.c.policy == _POLICY,
    alerts.c.kind != "shift",
    alerts.c.resolved_at < _BEFORE,
    alerts.c.id.not_in(sa.select(deliveries.c.alert).where(deliveries.c.outcome == "pending")),
)


def prune(connection: sa.Connection, policy: str, before: float, most: int) -> bool:
    """Delete a batch of the pairs that are older than `before` or beyond the newest `most`, and
    what hangs on them. Return whether more are due. Small batches keep rounds from waiting."""
    room, deleted = most, 0
    for epoch, count, last_round in connection.execute(_EPOCHS, {"of_policy": policy}).all():
        here = {"of_policy": policy, "of_epoch": epoch}
        first = connection.scalar(_FIRST_YOUNG, here | {"before": before}) or count + 1
        if (end := max(first, count - room + 1)) > 1:
            deleted += _delete_pairs(connection, policy, epoch, end)
        thinning = {"last": last_round, "stride": history_stride(last_round)}
        connection.execute(_THIN_ROUNDS, here | thinning)
        room = max(room - count, 0)
        if deleted >= BATCH:
            return True
    if deleted:
        _forget_unused_prompts(connection, policy)
    _forget_old_alerts(connection, policy, before)
    bank.discard_shelved(connection, policy, before)
    stretches.forget(connection, policy, before)
    old_texts = traffic_topics.c.learning_since < before
    connection.execute(traffic_topics.delete().filter_by(policy=policy).where(old_texts))
    return queue.forget_ids(connection, policy, most)


def _delete_pairs(connection: sa.Connection, policy: str, epoch: int, end: int) -> int:
    """Delete a batch of the pairs before position `end`, and return how many."""
    surplus = _SURPLUS
    for incident in incidents.listed(connection, policy, epoch):
        surplus = surplus.where(~pairs.c.position.between(incident.start + 1, incident.stop))
    batch = pairs.c.position.in_(surplus.limit(BATCH).correlate(None))
    values = {"of_policy": policy, "of_epoch": epoch, "end": end}
    return connection.execute(pairs.delete().where(_HERE, batch), values).rowcount


def _forget_unused_prompts(connection: sa.Connection, policy: str) -> None:
    """Delete the prompts that no pair has. The newest pairs usually show that there are none."""
    of_policy = prompts.c.policy == policy
    unused = set(connection.scalars(sa.select(prompts.c.key).where(of_policy)))
    used = sa.select(pairs.c.prompt).where(pairs.c.policy == policy)
    newest = used.order_by(pairs.c.epoch.desc(), pairs.c.position.desc()).limit(12 * len(unused))
    if unused - set(connection.scalars(newest)):
        connection.execute(prompts.delete().where(of_policy, prompts.c.key.not_in(used)))


def _forget_old_alerts(connection: sa.Connection, policy: str, before: float) -> None:
    old = connection.scalars(_OLD_ALERTS.limit(BATCH), {"of_policy": policy, "before": before})
    if ids := old.all():
        connection.execute(deliveries.delete().where(deliveries.c.alert.in_(ids)))
        connection.execute(alerts.delete().where(alerts.c.id.in_(ids)))


def keep_as_evidence(connection: sa.Connection, policy: str, epoch: int, first: int) -> None:
    """Spare the pairs from position `first` to the newest, and their rounds."""
    for table, position in ((pairs, pairs.c.position), (rounds, rounds.c.pairs)):
        wanted = (table.c.policy == policy) & (table.c.epoch == epoch) & (position >= first)
        connection.execute(table.update().where(wanted), {"evidence": True})


def keep_pairs(connection: sa.Connection, policy: str, places: Sequence[Place]) -> None:
    for epoch in {epoch for epoch, _ in places}:
        positions = [position for of_epoch, position in places if of_epoch == epoch]
        update = pairs.update().filter_by(policy=policy, epoch=epoch, evidence=False)
        connection.execute(update.where(pairs.c.position.in_(positions)), {"evidence": True})
