"""This module puts posted rows into a policy's queue, and records what keeps them from it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import sqlalchemy as sa
from rapidfuzz import fuzz, process

from monitor.config.policy import Policy
from monitor.domain import traffic_problems
from monitor.domain.errors import WorkError
from monitor.domain.messages import Side
from monitor.domain.traffic import LateScores, PostedRow, TooLarge, is_topic
from monitor.domain.traffic_problems import Intake
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.provided import Provided
from monitor.store import queue, rounds
from monitor.store.database import Database
from monitor.traffic import amending, delays
from monitor.traffic.blocks import Clock
from monitor.traffic.lagging import Lag
from monitor.traffic.packing import pack
from monitor.traffic.topics import with_topics

_SPARE_TAGS = 8
FORGET_SECONDS = 600.0
"""A refusal or a misspelled tag is forgotten once rows have come without it for this long."""
_COMPARED_TAGS, _MIN_SIMILARITY = 50, 80


class NoQueue(WorkError):
    """No leader has registered the policy yet."""


class Receipt(NamedTuple):
    accepted: int
    duplicates: int
    late_scores: int = 0

    def to_json(self) -> dict[str, int]:
        return {key: n for key, n in self._asdict().items() if n or key != "late_scores"}


def queue_of(database: Database, policy: str) -> queue.Queue:
    with database.read() as connection:
        if not (stored := queue.read(connection, policy)):
            raise NoQueue(f"{policy} has not begun yet; try again")
    return stored


def sealing_secret(loaded: LoadedPolicy) -> str | None:
    """Return the secret that encrypts queued text, if it is private and yet has to be kept."""
    needed = loaded.live or loaded.reads_text or loaded.policy.traffic.rows == "episodes"
    if loaded.policy.privacy.text_in_store or not needed:
        return None
    if not loaded.queue_secret:
        raise WorkError(f"{loaded.name} keeps no text in the store, and has no key to seal it")
    return loaded.queue_secret


def take_in(
    database: Database,
    loaded: LoadedPolicy,
    rows: Sequence[PostedRow],
    now: float,
    scores: Sequence[LateScores] = (),
) -> Receipt:
    """Store all of the rows and the scores, or none. Raise TooLarge, QueueFull, NoQueue or
    StoreError."""
    name, policy, posted = loaded.name, loaded.policy, len(rows)
    if len(rows) > policy.queue_limit:
        problem = f"the queue takes {policy.queue_limit:,} rows in all"
        raise TooLarge(f"{problem}; send smaller requests, or raise `retention.pairs`")
    stored, secret = queue_of(database, name), sealing_secret(loaded)
    private, sealed = not policy.privacy.text_in_store, bool(secret)
    if any(row.amends for row in rows):
        with database.read() as connection:
            rows, more = amending.sort_out(connection, policy, stored.key, rows, now)
        scores = [*scores, *more]
    wanted = loaded.wanted_tags
    rows = with_topics(database, loaded, stored.key, rows, now) if policy.topic_count else rows
    # An edit may yet ask for other tags of a row that is kept for a lag.
    spare = (row.prompt.tags[-_SPARE_TAGS:] for row in rows if policy.lag and not private)
    packer = partial(pack, key=stored.key, secret=secret, tags=wanted.union(*spare), now=now)
    packer = partial(packer, text=bool(sealed or not private))
    batches = [] if policy.lag else [*packer(rows)]
    wanted = {tag for tag in wanted if not is_topic(tag)}
    stream = None if policy.mode == "mirrored" else stored.stream
    tags = Counter(
        (row.side, tag)
        for row in (rows if wanted else ())
        for tag in row.prompt.tags
        if not is_topic(tag)
    )

    def updated(intake: Intake) -> Intake:
        intake = _with_tags(intake, wanted, tags, now)
        if not stored.rows or intake.settled_at < now:
            headers = [header for batch in batches for header in batch.headers]
            settled_at = delays.first_settled(stream, Clock(now, policy.traffic), headers)
            intake = intake._replace(settled_at=settled_at)
        if intake.refused_at < now - FORGET_SECONDS:
            intake = intake._replace(refused=0, refusal="")
        return intake._replace(taken_at=now).with_scores(amended["added"], amended["late"], now)

    # A retried export of spans would fill the queue with its first parts, and never get further.
    again = not (rows and rows[0].trace)
    with database.write(name) as connection:
        if policy.lag:  # Rows that a full queue refuses must not count as kept.
            batches = _lagged(connection, policy, stored.key, rows, packer, now)
        counts = queue.add(connection, name, batches, policy.queue_limit, again=again)
        amended = amending.amend(connection, policy, scores, now)
        counts.update({f"traffic_scores/{fate}": count for fate, count in amended.items()})
        rounds.add_totals(connection, name, counts)
        rounds.change_intake(connection, name, updated)
    duplicates = sum(count for key, count in counts.items() if key.endswith("/duplicate"))
    return Receipt(posted - duplicates, duplicates, amended["late"])


def _lagged(
    connection: sa.Connection,
    policy: Policy,
    key: bytes,
    rows: Sequence[PostedRow],
    packer: Callable[..., Iterator[queue.RowBatch]],
    now: float,
) -> list[queue.RowBatch]:
    """Return the batches of one stream. Those of kept rows hold no others, since they stay long."""
    lag = Lag(policy)
    rows = [lag.with_side(row, key) for row in rows]
    kept = lag.sample(connection, rows, now)
    others = [row for row, keeps in zip(rows, kept, strict=True) if not keeps]
    return [
        *packer(others),
        *(
            batch._replace(headers=[*map(lag.shifted, batch.headers)])
            for batch in packer([*compress(rows, kept)])
        ),
    ]


def _with_tags(
    intake: Intake, wanted: Set[str], posted: Counter[tuple[Side, str]], now: float
) -> Intake:
    """Record a tag that looks like a typo for one of the policy's, or that rows have none of them.
    Spellings that differ by more than case count only while the policy's has never come."""
    seen, typos = wanted & {*intake.tags, *(tag for _, tag in posted)}, {}
    misspelled = set(intake.misspelled) - {f"{side}/{tag}" for side, tag in posted}
    others = [(side, tag) for (side, tag), _ in posted.most_common() if tag not in wanted]
    for side, tag in others[:_COMPARED_TAGS]:
        nearest = process.extractOne(tag, sorted(wanted), scorer=fuzz.ratio, processor=_normalized)
        if nearest and nearest[1] >= (100 if nearest[0] in seen else _MIN_SIMILARITY):
            typos[tag] = nearest[0]
            misspelled.add(f"{side}/{nearest[0]}")
    intake = intake._replace(tags=tuple(sorted(seen)), misspelled=tuple(sorted(misspelled)))
    if typos:
        text = traffic_problems.mistagged(dict.fromkeys(typos.values()), typos)
        return intake._replace(mistagged=text, mistagged_at=now)
    # The rows' tags are users' text, so they come after a colon, where a message can be cut.
    if wanted and not seen:
        missing = traffic_problems.listed(sorted(wanted))
        text = f"no row has had the tag {missing}; post it, or change the "
        names = dict.fromkeys(tag for _, tag in others[:_COMPARED_TAGS])
        text += f"policy's: rows have {traffic_problems.listed(names)}"
        return intake if intake.mistagged_at else intake._replace(mistagged=text)
    if misspelled and intake.mistagged_at >= now - FORGET_SECONDS:
        return intake
    return intake._replace(mistagged="", mistagged_at=0.0, misspelled=())


def _normalized(tag: str) -> str:
    return "".join(filter(str.isalnum, tag.casefold())) or tag


def record_refusals(database: Database, policy: str, count: int, why: str, now: float) -> None:
    """Record `count` refused requests, the last of which was refused for the reason `why`."""
    refusal = traffic_problems.refusal(why)

    def refused(intake: Intake) -> Intake:
        return intake._replace(refused=intake.refused + count, refused_at=now, refusal=refusal)

    with database.write(policy) as connection:
        rounds.change_intake(connection, policy, refused)


def sample_row(loaded: LoadedPolicy) -> dict[str, Any]:
    """Return a row with all that this policy needs."""
    scorers = loaded.scorers.values()
    scores = {scorer.named: 1 for scorer in scorers if isinstance(scorer, Provided)}
    tags = [tag for scorer in scorers for tag in scorer.tags]
    tags += (tag for groups in loaded.groups.values() for tag in groups if not is_topic(tag))
    row: dict[str, Any] = {"id": "r1", "side": "reference", "prompt": "Hi", "reply": "Hello"}
    if loaded.policy.lag:
        del row["side"]
    return row | {key: value for key, value in (("tags", tags[:1]), ("scores", scores)) if value}
