"""This module stores what behaviors have learned of an endpoint, which outlasts an epoch.

A history's key is a hash of all that it depends on, so it is found again when an edit is undone.
The memory of each prompt is stored here too, under a key that the other prompts have no part in.
"""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from monitor.store.schema import histories

MEMORY = "memory-"
"""The key of a memory begins so."""


def read(connection: sa.Connection, policy: str, keys: Collection[str]) -> dict[str, bytes]:
    if not keys:
        return {}
    query = sa.select(histories).filter_by(policy=policy).where(histories.c.key.in_(keys))
    return {row.key: row.state for row in connection.execute(query)}


def save(connection: sa.Connection, policy: str, states: Mapping[str, bytes]) -> None:
    if states:
        replaced = histories.c.key.in_(states)
        connection.execute(histories.delete().filter_by(policy=policy).where(replaced))
        rows = [{"policy": policy, "key": key, "state": state} for key, state in states.items()]
        connection.execute(histories.insert(), rows)


def discard(connection: sa.Connection, policy: str) -> None:
    connection.execute(histories.delete().filter_by(policy=policy))


def discard_memories(connection: sa.Connection, policy: str, but: Collection[str]) -> None:
    unused = histories.c.key.startswith(MEMORY) & histories.c.key.not_in(but)
    connection.execute(histories.delete().filter_by(policy=policy).where(unused))
