"""This module stores a policy's groups, topics and hashed prompts, which outlast an epoch.

A key is a hash of all that its value depends on, so it is found again when an edit is undone.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from monitor.domain.prompt_sets import HashedPrompts
from monitor.store.schema import groupings, policies, prompt_sets

Members = Mapping[str, Sequence[int]]
"""`Members` has the indexes of each group's prompts, among the policy's in the order of keys."""


def read_members(connection: sa.Connection, policy: str, key: str) -> Members:
    query = sa.select(groupings.c.members).filter_by(policy=policy, key=key)
    return dict(connection.scalar(query) or ())


def keep_members(connection: sa.Connection, policy: str, key: str, members: Members) -> None:
    """Store groups unless the key has some: another machine or release may cluster otherwise."""
    if not read_members(connection, policy, key):
        row = {"policy": policy, "key": key, "members": list(members.items())}
        connection.execute(groupings.insert(), row)


def read_topics(connection: sa.Connection, policy: str) -> list[str]:
    """Return the names of all topics that a policy has had, in the order of their numbers."""
    return connection.scalar(sa.select(policies.c.topics).filter_by(name=policy)) or []


def keep_topics(connection: sa.Connection, policy: str, names: Iterable[str]) -> None:
    """Add to the topics that a policy has had, so that each keeps its number."""
    known = list(dict.fromkeys([*read_topics(connection, policy), *names]))
    connection.execute(policies.update().filter_by(name=policy), {"topics": known})


def read_hashes(connection: sa.Connection, policy: str, key: str | None) -> HashedPrompts | None:
    record = connection.scalar(sa.select(prompt_sets.c.record).filter_by(policy=policy, key=key))
    return HashedPrompts.from_stored(record) if record else None


def keep_hashes(connection: sa.Connection, policy: str, key: str, prompts: HashedPrompts) -> None:
    connection.execute(prompt_sets.delete().filter_by(policy=policy, key=key))
    row = {"policy": policy, "key": key, "record": prompts.to_stored()}
    connection.execute(prompt_sets.insert(), row)


def forget_hashes(connection: sa.Connection, policy: str, but: Collection[str]) -> None:
    unused = prompt_sets.c.key.not_in(but)
    connection.execute(prompt_sets.delete().filter_by(policy=policy).where(unused))
