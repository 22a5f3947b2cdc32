"""This module sums up an epoch's latest scores for the metrics and the pages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jiter
import sqlalchemy as sa

from monitor.domain.behavior import RECENT_PAIRS, BehaviorStatus
from monitor.domain.groups import RECENT, Means
from monitor.domain.messages import SIDES
from monitor.domain.numbers import mean
from monitor.domain.status import QUANTILES, Epoch, PolicyStatus, Recent
from monitor.store.schema import pairs

_REACH = 2000


def _joined(
    text: sa.ColumnElement[str], count: int, *only: sa.ColumnElement[bool]
) -> "sa.Select[Any]":
    """Select a text of the newest pairs as one row, for the reason that `bulk` gives."""
    of_epoch = (pairs.c[name] == sa.bindparam(name) for name in ("policy", "epoch"))
    latest = sa.select(text.label("text")).where(*of_epoch, *only).order_by(pairs.c.position.desc())
    return sa.select(sa.func.aggregate_strings(latest.limit(count).subquery().c.text, ","))


# Building a statement costs more than running it, so those of every round are built once.
_SCORES, _FED = sa.cast(pairs.c.scores, sa.Text), sa.cast(pairs.c.fed, sa.Text)
_SCHEDULED = _joined(_SCORES, RECENT_PAIRS, pairs.c.drawn_from.is_(None))
_WITH_TESTS = _joined(_SCORES + "," + sa.func.coalesce(_FED, "{}"), 2 * RECENT_PAIRS)


def recent_scores(connection: sa.Connection, status: PolicyStatus) -> Recent:
    """Return the means and quantiles of scheduled rounds. A history has only the candidate's."""
    sides = SIDES[1:] if any(behavior.history for behavior in status.epoch.behaviors) else SIDES
    canary = status.traffic and status.traffic.mode == "canary"
    values = {"policy": status.name, "epoch": status.epoch.number}
    joined = connection.scalar(_WITH_TESTS if canary else _SCHEDULED, values)
    latest = jiter.from_json(f"[{joined}]".encode())
    if canary:  # Its groups have separate pairs, which the overall test does not see.
        latest = [
            {name: pair for name, pair in scores.items() if None in fed.get(name, [None])}
            for scores, fed in zip(latest[::2], latest[1::2], strict=True)
        ]
    by_behavior, shown = defaultdict(list), slice(-len(sides), None)
    for scores in latest:
        for name, pair in scores.items():
            if None not in (of_sides := pair[shown]):
                by_behavior[name].append(of_sides)
    return {
        name: dict(zip(sides, map(_summary, zip(*rows, strict=True)), strict=True))
        for name, rows in by_behavior.items()
    }


def latest_scores(connection: sa.Connection, status: PolicyStatus) -> list[dict[str, Any]]:
    """Return the scores of many of the newest pairs that were drawn from all prompts."""
    query = _joined(_SCORES, _REACH, pairs.c.drawn_from.is_(None))
    joined = connection.scalar(query, {"policy": status.name, "epoch": status.epoch.number})
    latest: list[dict[str, Any]] = jiter.from_json(f"[{joined or ''}]".encode())
    return latest


def means_from(
    connection: sa.Connection,
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    firsts: Mapping[str | None, int],
) -> dict[str | None, Means]:
    """Return the means of some tests' newest pairs. `firsts` has, by test, the first position
    that counts. Against a history, both means are the candidate's."""
    first = max(min(firsts.values()), epoch.pairs - _REACH)
    query = sa.select(pairs.c.position, pairs.c.scores[behavior.name], pairs.c.fed[behavior.name])
    query = query.filter_by(policy=policy, epoch=epoch.number).where(pairs.c.position >= first)
    by_test: dict[str | None, list[tuple[float, float]]] = {test: [] for test in firsts}
    for position, scores, tests in connection.execute(query.order_by(pairs.c.position)):
        x, y = scores or (None, None)
        x = y if behavior.history else x
        for test in tests or [None]:
            if test in firsts and position >= firsts[test] and x is not None and y is not None:
                by_test[test].append((x, y))
    newest = {test: rows[-(RECENT if test else RECENT_PAIRS) :] for test, rows in by_test.items()}
    return {
        test: Means(len(rows), mean(x for x, _ in rows), mean(y for _, y in rows))
        for test, rows in newest.items()
    }


def _summary(scores: Sequence[float]) -> list[float]:
    ordered = sorted(scores)
    return [mean(scores), *(ordered[int(level * len(scores))] for level in QUANTILES)]
