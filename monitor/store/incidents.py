"""What the store knows of an incident: its pairs, its settings and its diagnoses."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import sqlalchemy as sa

from monitor.domain.probes import Pair
from monitor.domain.status import BehaviorStatus, Epoch
from monitor.store import epochs, schema, views
from monitor.store.schema import diagnoses, rounds
from monitor.store.views import StoredPair

MAX_PAIRS = 2000
CONTEXT_PAIRS = 500
"""Pairs from before a shift that belong to its evidence."""
REACH = 5000
"""No more of an epoch's pairs are read to find a behavior's."""


def span(onset: int | None, alert: int | None, end: int, *, over: bool = False) -> range:
    """Which pairs are the evidence, out of `end` that are counted from 0. Alerts, pages, reports
    and diagnoses all go by this rule.

    They begin at the onset, and go on past the alert until there are enough. Once the incident is
    `over`, they stop at the alert: later ones would mix in the rollback. Without an alert, they
    are the newest.
    """
    if alert is None:
        return range(max(end - MAX_PAIRS, 0), end)
    first = onset or 0
    return range(first, alert if over else min(max(alert, first + MAX_PAIRS), end))


def pairs(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    fresh: Sequence[StoredPair] = (),
    limit: int | None = MAX_PAIRS,
) -> tuple[list[StoredPair], list[StoredPair]]:
    """Some of a behavior's pairs from before its `span`, and the newest `limit` within it. `fresh`
    are the pairs of a round that is not committed yet.

    They are the pairs of the test that its alert is about. Against a history, each has an earlier
    reply to its prompt for a reference, if one is stored.
    """
    behavior = behavior.focused()
    find = _of_whole if behavior.group is None else _of_group
    start, before, since = find(connection, policy, epoch, behavior, fresh)
    since = since[-limit:] if limit else since
    if not behavior.history:
        return before, since
    if not behavior.evidence.shifted and since:  # there is no onset, so the newer half stands out
        since = since[len(since) // 2 :]
        start = since[0].position - 1
    before = _earlier(connection, policy, epoch, behavior, start, fresh)
    return before, _with_old_replies(behavior.name, before, since)


def _of_whole(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    fresh: Sequence[StoredPair],
) -> tuple[int, list[StoredPair], list[StoredPair]]:
    evidence, end = behavior.evidence, epoch.pairs + len(fresh)

    def read(after: int, last: int) -> list[StoredPair]:
        wanted = schema.pairs.c.position.between(after + 1, last)
        rows = chain(views.all_pairs(connection, policy, epoch.number, wanted), fresh)
        return [r for r in rows if after < r.position <= last and r.pair.counts_for(behavior.name)]

    def round_with(seen: int) -> tuple[int, int]:
        """Where the first stored round ended by which the behavior had seen that many pairs, and
        how many it had seen."""
        own = rounds.c.seen[behavior.name].as_integer()
        query = sa.select(rounds.c.pairs, own).filter_by(policy=policy, epoch=epoch.number)
        row = connection.execute(query.where(own >= seen).order_by(rounds.c.round).limit(1)).first()
        return (row[0], row[1]) if row else (end, evidence.pairs)

    onset, alert = evidence.onset, evidence.detected_at and round_with(evidence.detected_at)[0]
    if alert and onset and evidence.pairs < end:  # with tags or by rounds, it skips some pairs
        last, seen = round_with(onset + 1)
        since = read(min(last, epoch.pairs) - REACH, last)[onset - seen :]
        onset = since[0].position - 1 if since else last
    found = span(onset, alert, end, over=evidence.cleared or bool(epoch.ended_at))
    since = read(max(found.start, min(found.stop, epoch.pairs) - REACH), found.stop)
    return found.start, read(found.start - CONTEXT_PAIRS, found.start), since


def _of_group(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    fresh: Sequence[StoredPair],
) -> tuple[int, list[StoredPair], list[StoredPair]]:
    """A group's pairs lie far apart. In the round that it fires, they are counted back from the
    newest, and the alarm then keeps where they began."""
    read, evidence = partial(_newest, connection, policy, epoch.number, behavior), behavior.evidence
    end = epoch.pairs + len(fresh)
    if fresh or not behavior.alarm:
        since = read(range(end), evidence.pairs - (evidence.onset or 0), fresh)
        start = since[0].position - 1 if since else end
    else:
        start, over = behavior.alarm.start, evidence.cleared or bool(epoch.ended_at)
        since = read(span(start, behavior.alarm.end, end, over=over), REACH)
    return start, read(range(start), CONTEXT_PAIRS, fresh), since


def _newest(
    connection: sa.Connection,
    policy: str,
    epoch: int,
    behavior: BehaviorStatus,
    within: range,
    count: int,
    fresh: Sequence[StoredPair] = (),
) -> list[StoredPair]:
    """That many of one test's pairs, up to `REACH`, and oldest first. `within` counts from 0."""
    table, name, group, count = schema.pairs, behavior.name, behavior.group, min(count, REACH)
    query = sa.select(table.c.position, table.c.scores, table.c.fed)
    query = query.filter_by(policy=policy, epoch=epoch).order_by(table.c.position.desc())
    query = query.where(table.c.position.between(within.start + 1, within.stop))
    with connection.execute(query.execution_options(yield_per=500)) as rows:
        own = (r for r in rows if name in r.scores and group in (r.fed or {}).get(name, [None]))
        wanted = table.c.position.in_([row.position for row in islice(own, count)])
    new = (r for r in fresh if r.position - 1 in within and r.pair.counts_for(name, group))
    return [*views.all_pairs(connection, policy, epoch, wanted), *new][-count:] if count else []


def _earlier(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    start: int,
    fresh: Sequence[StoredPair],
) -> list[StoredPair]:
    """A test's pairs from before `start`, also in the epochs that handed its history down."""
    found = _newest(connection, policy, epoch.number, behavior, range(start), MAX_PAIRS, fresh)
    for old in reversed(views.all_epochs(connection, policy)[: epoch.number - 1]):
        same = next((b for b in old.behaviors if b.name == behavior.name), None)
        kept = same and same.history == behavior.history and epoch.start_reason != epochs.RESTARTED
        if not (same and kept) or len(found) >= MAX_PAIRS:
            break
        calm, epoch = range(same.alarm.start if same.alarm else old.pairs), old
        found[:0] = _newest(connection, policy, old.number, behavior, calm, MAX_PAIRS - len(found))
    return found


def _with_old_replies(
    name: str, before: Sequence[StoredPair], since: Sequence[StoredPair]
) -> list[StoredPair]:
    """No old reply is used twice. The oldest go first, since an onset is only an estimate."""
    old: defaultdict[str, deque[Pair]] = defaultdict(deque)
    for row in before:
        if row.pair.scores[name][1] is not None:
            old[row.pair.prompt.key].append(row.pair)

    def matched(new: Pair) -> Pair:
        if not (waiting := old[new.prompt.key]):
            return new
        was = waiting.popleft()
        scores = {n: (was.scores.get(n, (None, None))[1], y) for n, (_, y) in new.scores.items()}
        return replace(new, reference=was.candidate, scores=scores)

    return [replace(row, pair=matched(row.pair)) for row in since]


def settings(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any]:
    query = sa.select(schema.epochs.c.settings).where(epochs.key(policy, epoch))
    return connection.execute(query).scalar_one()


def diagnosis(connection: sa.Connection, policy: str, epoch: int) -> dict[str, Any] | None:
    return connection.scalar(sa.select(diagnoses.c.result).where(_key(policy, epoch)))


def save_diagnosis(connection: sa.Connection, policy: str, epoch: int, result: Any) -> None:
    """Adds to what other tools have found."""
    result = (diagnosis(connection, policy, epoch) or {}) | result
    connection.execute(diagnoses.delete().where(_key(policy, epoch)))
    connection.execute(diagnoses.insert(), {"policy": policy, "epoch": epoch, "result": result})


def _key(policy: str, epoch: int) -> sa.ColumnElement[bool]:
    return (diagnoses.c.policy == policy) & (diagnoses.c.epoch == epoch)
