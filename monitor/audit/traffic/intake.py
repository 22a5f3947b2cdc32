"""Taking posted rows into a policy's queue."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.audit import privacy
from monitor.audit.experiment import Experiment
from monitor.audit.traffic.packing import pack
from monitor.domain.errors import WorkError
from monitor.domain.traffic import Posted, TooLarge
from monitor.store import queue, rounds
from monitor.store.database import Database


class NoQueue(WorkError):
    """No leader has registered the policy yet."""


class Receipt(NamedTuple):
    accepted: int
    duplicates: int


def take_in(
    database: Database, experiment: Experiment, rows: Sequence[Posted], now: float
) -> Receipt:
    """All of the rows, durably, or none. Raises TooLarge, QueueFull, NoQueue or StoreError."""
    name, policy = experiment.name, experiment.policy
    if len(rows) > policy.queue_limit:
        problem = f"the queue takes {policy.queue_limit:,} rows in all"
        raise TooLarge(f"{problem}; send smaller requests, or raise `retention.pairs`")
    with database.read() as connection:
        found = queue.read(connection, name)
    if not found:
        raise NoQueue(f"{name} has not begun yet; try again")
    secret = None
    if not policy.privacy.text_in_store:
        if experiment.live or experiment.reads_text:
            if not (secret := experiment.queue_secret):
                raise WorkError(f"{name} keeps no text in the store, and has no key to seal it")
        else:
            rows = [privacy.without_text(own) for own in rows]
    tags = {tag for own in experiment.scorers.values() for tag in own.tags}
    batches = list(pack(rows, found.key, secret, tags.union(*experiment.groups.values()), now))
    with database.write(name) as connection:
        counts = queue.add(connection, name, batches, policy.queue_limit)
        rounds.add_totals(connection, name, counts)
    duplicates = sum(count for key, count in counts.items() if key.endswith("/duplicate"))
    return Receipt(len(rows) - duplicates, duplicates)
