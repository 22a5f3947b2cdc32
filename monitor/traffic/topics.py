"""This module tags each row of traffic with a topic. The topics are learned from the requests of
early rows, and then frozen. Those rows get no topic, so every tagged row is new to the clusters."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from monitor.betting.state import Array
from monitor.domain.examples import last_turn
from monitor.domain.traffic import PostedRow, topic_tags
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.topics import cluster_of, terms_of, weigh, words_of_cluster
from monitor.store import queue, rounds
from monitor.store.database import Database
from monitor.store.schema import traffic_topics as table
from monitor.traffic import packing

EARLY_ROWS = 500
_CHARS, _TERMS = 1000, 4000


def with_topics(
    database: Database, loaded: LoadedPolicy, key: bytes, rows: Sequence[PostedRow], now: float
) -> list[PostedRow]:
    texts = {
        n: last_turn(row.prompt)[-_CHARS:] for n, row in enumerate(rows) if not row.prompt.textless
    }
    with database.read() as connection:
        model = _read(connection, loaded, key) if texts else {}
    if texts and "weights" not in model:
        with database.write(loaded.name) as connection:
            model = _learn(connection, loaded, key, texts, now)
    tagged, names = list(rows), topic_tags(loaded.policy.topic_count)
    for place, text in texts.items() if "weights" in model else ():
        counts = Counter(term for term in terms_of(text) if term in model["weights"])
        if counts:
            fit = sum((1 + np.log(n)) * model["weights"][term] for term, n in counts.items())
            prompt = rows[place].prompt
            tags = (*prompt.tags, names[np.argmax(fit)])
            tagged[place] = rows[place]._replace(prompt=replace(prompt, tags=tags))
    return tagged


def _read(connection: sa.Connection, loaded: LoadedPolicy, key: bytes) -> dict[str, Any]:
    """Return the early `texts` so far, or else each word's `weights` for the topics."""
    query = sa.select(table).filter_by(policy=loaded.name, count=loaded.policy.topic_count)
    row = connection.execute(query).first()
    return _opened(row.body, row.sealed, key, loaded.queue_secret) if row else {}


@lru_cache(64)
def _opened(body: bytes, sealed: bool, key: bytes, secret: str | None) -> dict[str, Any]:
    lines = packing.unpack(body, sealed, key, secret)
    model: dict[str, Any] = json.loads(lines[0]) if lines else {}
    if "weights" in model:
        model["weights"] = {term: np.array(row) for term, row in model["weights"].items()}
    return model


def _learn(
    connection: sa.Connection, loaded: LoadedPolicy, key: bytes, texts: dict[int, str], now: float
) -> dict[str, Any]:
    """Take early texts out of `texts`, and learn the topics once there are enough."""
    policy, model = loaded.policy, _read(connection, loaded, key)
    if "weights" in model:
        return model
    early = list(model.get("texts", ()))
    for place in random.Random(0).sample([*texts], min(len(texts), EARLY_ROWS - len(early))):
        early.append(texts.pop(place))
    stored: dict[str, Any] = {"texts": early, "since": model.get("since", now)}
    if len(early) == EARLY_ROWS:  # If these have no words to go by, the next ones are tried.
        stored = {}
        if weighed := weigh(early):
            stored["weights"], words = _fit(early, *weighed, policy.topic_count)
            words += [""] * (policy.topic_count - len(words))
            named = tuple(words) if policy.privacy.may_quote else ()
            rounds.change_intake(connection, loaded.name, lambda old: old._replace(topics=named))
    _save(connection, loaded, key, stored)
    return _read(connection, loaded, key)


def _save(
    connection: sa.Connection, loaded: LoadedPolicy, key: bytes, model: dict[str, Any]
) -> None:
    secret = None if loaded.policy.privacy.text_in_store else loaded.queue_secret
    body = packing.packed(json.dumps(model, default=np.ndarray.tolist).encode(), key, secret)
    connection.execute(table.delete().filter_by(policy=loaded.name))
    row = {"count": loaded.policy.topic_count, "learning_since": model.get("since")}
    connection.execute(
        table.insert(), {"policy": loaded.name, "sealed": bool(secret), "body": body, **row}
    )


def apply_privacy(connection: sa.Connection, loaded: LoadedPolicy) -> None:
    """Remove or seal whatever earlier settings have left of the requests' words."""
    policy, stored = loaded.policy, queue.read(connection, loaded.name)
    if not policy.privacy.may_quote:
        rounds.change_intake(connection, loaded.name, lambda old: old._replace(topics=()))
    if not policy.privacy.text_in_store and stored:
        model = _read(connection, loaded, stored.key) if loaded.queue_secret else {}
        connection.execute(table.delete().filter_by(policy=loaded.name, sealed=False))
        if model:
            _save(connection, loaded, stored.key, model)


def _fit(
    texts: Sequence[str], weights: Any, terms: Array, count: int
) -> tuple[dict[str, list[float]], list[str]]:
    """Return each word's weight in each cluster's center, and the clusters' typical words."""
    clusters = cluster_of(weights, count)
    members = [clusters == cluster for cluster, _ in Counter(clusters).most_common()]
    centers = np.array([np.asarray(weights[inside].mean(axis=0))[0] for inside in members])
    rarity = 1 + np.log(len(texts) / np.asarray((weights > 0).sum(axis=0))[0])
    table = (centers / np.linalg.norm(centers, axis=1, keepdims=True).clip(1e-9) * rarity).T
    best = np.argsort(-table.max(axis=1))[:_TERMS]
    words = [words_of_cluster(weights, inside, terms) for inside in members]
    return {str(terms[index]): table[index].round(4).tolist() for index in best}, words
