"""This module adds scores that come later to the newest row with their id, while that is queued."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from monitor.config.policy import Policy
from monitor.domain.messages import SIDES, Reply
from monitor.domain.traffic import LateScores, PostedRow
from monitor.store import late_scores, queue, rounds, row_ids, traces
from monitor.store.database import Database
from monitor.traffic.packing import keyed_hash


class Targets(NamedTuple):
    """By an id's hash and a side, `Targets` has the key of the newest row, and if it is queued."""

    key: bytes
    newest: dict[tuple[str, int], tuple[str, bool]]

    @classmethod
    def of(
        cls, connection: sa.Connection, spec: Policy, key: bytes, ids: set[str], now: float
    ) -> "Targets":
        policy = spec.name
        hashes, rows = {keyed_hash(name, key) for name in ids}, defaultdict(list)
        known = row_ids.with_ids(connection, policy, hashes) if ids else []
        queued = queue.twins(connection, policy, hashes)[0] if known else []
        if spec.lag:  # A kept row waits far longer, and must not gather more scores for that.
            since = now - spec.traffic.settle
            queued = [row for row in queued if row.at - spec.lag * row.kept >= since]
        slots = {row_ids.key_of(header): header.slot for header in queued}
        for row in known:
            rows[row.id, row.side].append((row.batch, slots.get(row.key, -1), row.key))
        newest = {name: max(found)[2] for name, found in rows.items()}
        return cls(key, {name: (row, row in slots) for name, row in newest.items()})

    def find(self, scores: LateScores) -> list[tuple[str, bool]]:
        names = ((keyed_hash(scores.id, self.key), side) for side in scores.sides)
        return [self.newest[name] for name in names if name in self.newest]


def sort_out(
    connection: sa.Connection, policy: Policy, key: bytes, posted: Sequence[PostedRow], now: float
) -> tuple[list[PostedRow], list[LateScores]]:
    """Return which of the posted rows are rows, and which are scores for an earlier one. What is
    just like an earlier row may be a retry of it, and so is both, while that is queued."""
    ids, episodes = {row.id for row in posted if row.amends}, policy.traffic.rows == "episodes"
    targets = Targets.of(connection, policy, key, ids, now)
    # These ids have rows from elsewhere, which may be still to come.
    elsewhere = ids if policy.live or (episodes and policy.traffic.otlp) else set[str]()
    elsewhere = elsewhere.union(traces.read(connection, policy.name, ids) if episodes else ())
    rows, scores, variants = list[PostedRow](), list[LateScores](), dict[tuple[str, str], bool]()
    for row in posted:
        if row.amends and isinstance(row.outcome, Reply):
            sides = (0, 1) if policy.lag else [SIDES.index(row.side)]
            late = LateScores(row.id, sides, row.outcome.provided or {})
            variant = keyed_hash(row.variant(row.at), key)[:8]
            found = [(name.endswith(variant), queued) for name, queued in targets.find(late)]
            alike, queued = (
                (variants[row.id, row.side], True)
                if (row.id, row.side) in variants
                else next(iter(found), (True, False))
            )
            is_row = alike and row.amends == "perhaps" and row.id not in elsewhere
            scores += [late] * (queued or not is_row)
            if not is_row:
                continue
        variants[row.id, row.side] = bool(row.amends)
        rows.append(row)
    return rows, scores


def expire(database: Database, policy: str, now: float) -> None:
    """Forget old scores. Those whose row has never come count as late after all."""
    with database.read() as connection:
        if not late_scores.has_old(connection, policy, now):
            return
    with database.write(policy) as connection:
        if lost := late_scores.forget(connection, policy, now):
            moved = Counter({"traffic_scores/added": -lost, "traffic_scores/late": lost})
            rounds.add_totals(connection, policy, moved)
            rounds.change_intake(connection, policy, lambda old: old.with_scores(0, lost, now))


def amend(
    connection: sa.Connection, spec: Policy, posted: Sequence[LateScores], now: float
) -> Counter[str]:
    """Store the scores, and return how many were `added` and how many came too `late`. Those whose
    row has not come yet wait for it. Raise QueueFull if they far exceed the queue's limit."""
    counts, new = Counter[str](), list[tuple[str, late_scores.Scores]]()
    if not posted:
        return counts
    policy, limit = spec.name, spec.queue_limit
    stored = queue.read(connection, policy)
    assert stored
    targets = Targets.of(connection, spec, stored.key, {scores.id for scores in posted}, now)
    for scores in posted:
        scores = scores._replace(sides=(0, 1)) if spec.lag and scores.sides else scores
        found, name = targets.find(scores), keyed_hash(scores.id, stored.key)
        keys = [key for key, is_queued in found if is_queued]
        keys += [late_scores.early_key(name, side) for side in scores.sides if not found]
        new += [(key, scores.scores) for key in keys]
        counts["added" if keys else "late"] += 1
    if (
        any(key.endswith("*") for key, _ in new)
        and late_scores.count(connection, policy) > 4 * limit
    ):
        raise queue.QueueFull("too many scores are waiting for their rows")
    late_scores.add(connection, policy, new, now)
    return counts
