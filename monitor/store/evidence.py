"""This module chooses the pairs that are a behavior's evidence, and reads them.

Replies can be a megabyte each. So pairs are found without their replies, and with one behavior's
scores alone. `with_replies` then reads those that are wanted, within a limit.
"""

import json
from collections import defaultdict, deque
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice

import sqlalchemy as sa

from monitor.domain.behavior import BehaviorStatus
from monitor.domain.examples import USUALLY, ranked
from monitor.domain.incidents import RESTARTED, Place, Places
from monitor.domain.messages import NO_REFERENCE, WITHHELD, Pair, Prompt, Reply
from monitor.domain.status import Epoch
from monitor.store import incidents, schema, views
from monitor.store.incidents import EDITED
from monitor.store.schema import prompts, rounds
from monitor.store.views import StoredPair

MAX_PAIRS = 2000
CONTEXT_PAIRS = 500
"""This many pairs from before a shift belong to its evidence."""
REACH = 5000
"""No more than this many of one test's pairs are read."""
EXAMPLES = 3
MAX_CHARS = 64_000_000
PROMPT_CHARS = 16_000_000
UNREAD = Reply(WITHHELD)
_UNASKED = Prompt.of(WITHHELD), None
Rows = list[StoredPair]


def span(onset: int | None, alert: int | None, end: int) -> range:
    """Return which of the first `end` pairs are the evidence, counted from 0. Alerts, pages,
    reports and diagnoses all go by this rule.

    The evidence begins at the onset, and goes on past the alert until there is enough. An
    incident's `end` is where a rollback may have come. Without an alert, it is the newest pairs.
    """
    if alert is None:
        return range(max(end - MAX_PAIRS, 0), end)
    first = onset or 0
    return range(first, max(alert, min(first + MAX_PAIRS, end)))


def pairs(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    *,
    brief: bool = False,
) -> tuple[Rows, Rows]:
    """Return some pairs from before a behavior's evidence, and the newest pairs within it.

    They are the pairs of the test that its alert is about. Against a history, each has an earlier
    reply to its prompt for a reference, if one is stored. If `brief`, only the few that differ most
    have their replies.
    """
    incident = incidents.of_alarm(connection, policy, epoch.number, behavior)
    behavior = behavior.for_alarm(incident.standing if incident else None)
    if incident:
        within = range(incident.start, incident.stop)
        since = newest(connection, policy, epoch.number, behavior, within, REACH)
        before = _earlier(connection, policy, epoch, behavior, incident.start, ())
    else:
        before, since = find(connection, policy, epoch, behavior)
    before, since = list(context(behavior, before)), since[-MAX_PAIRS:]
    only = set(chain(*best_examples(behavior, before, since))) if brief else None
    before, since = (with_replies(connection, policy, rows, only) for rows in (before, since))
    return before, with_references(behavior, before, since)[0]


def context(behavior: BehaviorStatus, before: Sequence[StoredPair]) -> Sequence[StoredPair]:
    """Return those of the pairs before the evidence with which it is compared."""
    return before[-(MAX_PAIRS if behavior.history else CONTEXT_PAIRS) :]


def find(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    fresh: Sequence[StoredPair] = (),
) -> tuple[Rows, Rows]:
    """Return the pairs before and within the `span` of a test that has no incident. `behavior`
    is from `for_alarm`, and `fresh` are the pairs of a round that is not committed yet."""
    read, evidence = partial(newest, connection, policy, epoch.number, behavior), behavior.evidence
    end = epoch.pairs + len(fresh)
    if not evidence.shifted:
        since = read(span(None, None, end), REACH, fresh)
        if behavior.history:  # There is no onset, so the newer half is set against the older.
            since = since[len(since) // 2 :]
    elif fresh:  # The test has just fired, so its pairs are counted back from the newest.
        since = read(range(end), evidence.pairs - (evidence.onset or 0), fresh)
    else:
        since = read(span(*_onset_and_alert(connection, policy, epoch, behavior), 0), REACH)
    start = since[0].position - 1 if since else end
    return _earlier(connection, policy, epoch, behavior, start, fresh), since


def _onset_and_alert(
    connection: sa.Connection, policy: str, epoch: Epoch, behavior: BehaviorStatus
) -> tuple[int, int]:
    """Return the positions of the onset and the alert. Storage format 0001 has only the behavior's
    counts, which skip some pairs if it has tags or counts rounds."""
    if behavior.alarm:
        return behavior.alarm.start, behavior.alarm.end
    evidence, seen = behavior.evidence, rounds.c.seen[behavior.name].as_integer()
    query = sa.select(rounds.c.pairs, seen).filter_by(policy=policy, epoch=epoch.number)
    query = query.where(seen >= evidence.detected_at).order_by(rounds.c.round).limit(1)
    alert, count = connection.execute(query).first() or (epoch.pairs, evidence.pairs)
    wanted = count - (evidence.onset or 0)
    since = newest(connection, policy, epoch.number, behavior, range(alert), wanted)
    return since[0].position - 1 if since else alert, alert


def newest(
    connection: sa.Connection,
    policy: str,
    epoch: int,
    behavior: BehaviorStatus,
    within: range,
    count: int,
    fresh: Sequence[StoredPair] = (),
) -> Rows:
    """Return a test's newest pairs, up to `REACH`, oldest first. `within` counts from 0."""
    table, name, group, count = schema.pairs, behavior.name, behavior.group, min(count, REACH)
    of_behavior = table.c.scores[name].label("score"), table.c.fed[name].label("tests")
    columns = table.c["position", "round", "at", "asked_at", "prompt", "drawn_from"]
    query = sa.select(*columns, *of_behavior)
    query = query.filter_by(policy=policy, epoch=epoch).order_by(table.c.position.desc())
    query = query.where(table.c.position.between(within.start + 1, within.stop))
    with connection.execute(query.execution_options(yield_per=200)) as rows:
        of_test = (row for row in rows if row.score and group in (row.tests or [None]))
        matches = list(islice(of_test, count))
    bodies = sa.select(prompts.c.key, prompts.c.body).filter_by(policy=policy)
    bodies = bodies.where(prompts.c.key.in_({row.prompt for row in matches}))
    asked = {key: Prompt.from_json(body) for key, body in connection.execute(bodies)}
    posted = [row.position for row in matches if not row.prompt]
    inline = _traffic_prompts(connection, policy, epoch, posted)
    reference = NO_REFERENCE if behavior.history else UNREAD

    def stored(row: sa.Row[tuple[object, ...]]) -> StoredPair:
        scores, fed = {name: tuple(row.score)}, {name: tuple(row.tests)} if row.tests else {}
        x, y = (asked[row.prompt], None) if row.prompt else inline.get(row.position, _UNASKED)
        pair = Pair(x, reference, UNREAD, scores, row.drawn_from, fed, y, row.asked_at)
        return StoredPair(row.position, row.round, row.asked_at or row.at, pair, epoch)

    new = (row for row in fresh if row.position - 1 in within and row.pair.counts_for(name, group))
    return [*map(stored, reversed(matches)), *new][-count:] if count else []


def _traffic_prompts(
    connection: sa.Connection, policy: str, epoch: int, positions: Sequence[int]
) -> dict[int, tuple[Prompt, Prompt | None]]:
    """Return the prompts of traffic's pairs, newest first and up to `PROMPT_CHARS`."""
    if not positions:
        return {}
    table, by_position, room = schema.pairs, {}, PROMPT_CHARS
    columns = (sa.cast(column, sa.Text) for column in table.c["asked", "candidate_asked"])
    query = sa.select(table.c.position, *columns).where(table.c.position.in_(positions))
    query = query.filter_by(policy=policy, epoch=epoch)
    query = query.order_by(table.c.position.desc()).execution_options(yield_per=20)
    with connection.execute(query) as rows:
        for position, *texts in rows:
            x, y = (text and Prompt.from_json(json.loads(text)) for text in texts)
            by_position[position] = x, y
            if (room := room - sum(len(text or "") for text in texts)) <= 0:
                break
    return by_position


def _earlier(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    start: int,
    fresh: Sequence[StoredPair],
) -> Rows:
    """Return a test's pairs from before `start`, and from before any earlier incident that touched
    it. A history's may come from the epochs that handed it down."""

    def before_incidents(epoch: int, end: int) -> range:
        for incident in incidents.listed(connection, policy, epoch):
            touches = behavior.group is None or incident.group in (None, behavior.group)
            if incident.behavior == name and touches:
                end = min(end, incident.start)
        return range(end)

    name = behavior.name
    within = before_incidents(epoch.number, start)
    rows = newest(connection, policy, epoch.number, behavior, within, REACH, fresh)
    older = views.all_epochs(connection, policy)[: epoch.number - 1] if behavior.history else []
    for old in reversed(older):
        same = next((other for other in old.behaviors if other.name == name), None)
        inherited = same and (same.history == behavior.history or epoch.start_reason == EDITED)
        if not (same and inherited) or epoch.start_reason == RESTARTED or len(rows) >= REACH:
            break
        within, epoch = before_incidents(old.number, old.pairs), old
        behavior = replace(behavior, history=same.history)
        rows[:0] = newest(connection, policy, old.number, behavior, within, REACH - len(rows))
    return rows


def with_replies(
    connection: sa.Connection,
    policy: str,
    rows: Sequence[StoredPair],
    only: Container[Place] | None = None,
) -> Rows:
    """Return the rows with their replies read, or `only` those at these places. After `MAX_CHARS`
    of replies, the later rows stay as they are."""
    read, room = {}, MAX_CHARS
    chosen = (row for row in rows if only is None or row.place in only)
    unread = [row for row in chosen if row.pair.candidate is UNREAD]
    for epoch, of_epoch in groupby(unread, lambda row: row.epoch):
        wanted = schema.pairs.c.position.in_([row.position for row in of_epoch])
        for row in views.all_pairs(connection, policy, epoch, wanted) if room > 0 else ():
            read[row.place] = row
            replies = [outcome for outcome in row.pair.outcomes if isinstance(outcome, Reply)]
            if any(reply.posted for reply in replies):  # Each posted reply has a separate prompt.
                room -= sum(len(prompt.text) for prompt in row.pair.prompts)
            room -= sum(len(reply.text) + len(reply.reasoning or "") for reply in replies)
            room -= sum(len(str(reply.messages)) for reply in replies if reply.messages)
            if room <= 0:
                break
    return [read.get(row.place, row) for row in rows]


def with_references(
    behavior: BehaviorStatus, before: Sequence[StoredPair], since: Sequence[StoredPair]
) -> tuple[Rows, Rows]:
    """Return `since` with the references to show, and the rows that those are from. Against a
    history no old reply is used twice, and the oldest go first, since an onset is an estimate."""
    if not behavior.history:
        return list(since), list(since)
    old: defaultdict[str, deque[StoredPair]] = defaultdict(deque)
    for row in before:
        if row.pair.scores[behavior.name][1] is not None:
            old[row.pair.prompt.key].append(row)
    sources = [older.popleft() if (older := old[row.pair.prompt.key]) else row for row in since]
    return list(map(with_reference_from, since, sources)), sources


def with_reference_from(new: StoredPair, old: StoredPair) -> StoredPair:
    """Return `new`, with the candidate's reply in `old` for its reference. A vector keeps its
    scores, which already set the reply against its prompt's usual ones."""
    if old.place == new.place:
        return new
    was, now = old.pair, new.pair
    scores = {
        name: (was.scores.get(name, (None, None))[1] if x is None else x, y)
        for name, (x, y) in now.scores.items()
    }
    if isinstance(reply := was.candidate, Reply):
        kept = (note for note in reply.extracted if not note[1].startswith(USUALLY))
        reply = replace(reply, extracted=tuple(kept))
    return replace(new, pair=replace(now, reference=reply, scores=scores))


def best_examples(
    behavior: BehaviorStatus, before: Sequence[StoredPair], since: Sequence[StoredPair]
) -> Places:
    shown, sources = with_references(behavior, before, since)
    order = ranked(behavior.name, [row.pair for row in shown])
    return tuple((shown[index].place, sources[index].place) for index in order[:EXAMPLES])


def examples(
    connection: sa.Connection,
    policy: str,
    places: Places,
    fresh: Sequence[StoredPair] = (),
) -> Rows:
    """Return the pairs at an incident's `examples`, as far as they are stored."""
    known = {row.place: row for row in fresh}
    for epoch, position in set(chain(*places)) - known.keys():
        rows = views.all_pairs(connection, policy, epoch, schema.pairs.c.position == position)
        known |= {row.place: row for row in rows}
    stored = [(new, old) for new, old in places if new in known and old in known]
    return [with_reference_from(known[new], known[old]) for new, old in stored]
