"""What outlasts an epoch: groups of prompts, their hashes, and histories. Each lies under a key
that stands for all that it depends on, so it is found again when a change of the policy is
undone."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from monitor.domain.prompt_sets import HashedPrompts
from monitor.store.schema import groupings, histories, policies, prompt_sets

Members = Mapping[str, Sequence[int]]
"""By group, the places of its prompts among the policy's, in the order of their keys."""


def members(connection: sa.Connection, policy: str, key: str) -> Members:
    query = sa.select(groupings.c.members).filter_by(policy=policy, key=key)
    return dict(connection.scalar(query) or ())


def keep_members(connection: sa.Connection, policy: str, key: str, grouping: Members) -> None:
    """The first that were found stay: another machine or release may cluster prompts otherwise."""
    if not members(connection, policy, key):
        row = {"policy": policy, "key": key, "members": list(grouping.items())}
        connection.execute(groupings.insert(), row)


def topics(connection: sa.Connection, policy: str) -> list[str]:
    """Return the names of all topics that a policy has had, in the order of their numbers."""
    return connection.scalar(sa.select(policies.c.topics).filter_by(name=policy)) or []


def keep_topics(connection: sa.Connection, policy: str, names: Iterable[str]) -> None:
    """Add to the topics that a policy has had, so that each keeps its number."""
    known = list(dict.fromkeys([*topics(connection, policy), *names]))
    connection.execute(policies.update().filter_by(name=policy), {"topics": known})


def prompt_set(connection: sa.Connection, policy: str, key: str | None) -> HashedPrompts | None:
    record = connection.scalar(sa.select(prompt_sets.c.record).filter_by(policy=policy, key=key))
    return HashedPrompts.from_stored(record) if record else None


def keep_prompt_set(
    connection: sa.Connection, policy: str, key: str, prompts: HashedPrompts
) -> None:
    connection.execute(prompt_sets.delete().filter_by(policy=policy, key=key))
    connection.execute(
        prompt_sets.insert(), {"policy": policy, "key": key, "record": prompts.to_stored()}
    )


def forget_prompt_sets(connection: sa.Connection, policy: str, but: Collection[str]) -> None:
    of_policy = prompt_sets.delete().filter_by(policy=policy)
    connection.execute(of_policy.where(prompt_sets.c.key.not_in(but)))


def read_histories(
    connection: sa.Connection, policy: str, keys: Collection[str]
) -> dict[str, bytes]:
    if not keys:
        return {}
    query = sa.select(histories.c.key, histories.c.state).filter_by(policy=policy)
    rows = connection.execute(query.where(histories.c.key.in_(keys)))
    return {row.key: row.state for row in rows}


def save_histories(connection: sa.Connection, policy: str, states: Mapping[str, bytes]) -> None:
    if states:
        connection.execute(
            histories.delete().filter_by(policy=policy).where(histories.c.key.in_(states))
        )
        rows = [{"policy": policy, "key": key, "state": state} for key, state in states.items()]
        connection.execute(histories.insert(), rows)


def discard_histories(connection: sa.Connection, policy: str) -> None:
    connection.execute(histories.delete().filter_by(policy=policy))
