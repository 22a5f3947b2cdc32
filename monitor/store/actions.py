"""This module records what people did to a policy, and when."""

import sqlalchemy as sa

from monitor.domain.errors import InputError
from monitor.domain.incidents import Action
from monitor.domain.text import printable
from monitor.store.schema import actions

MAX_NOTE = 1000


def record(connection: sa.Connection, policy: str, action: Action) -> None:
    if len(action.note) > MAX_NOTE:
        raise InputError(f"the note has {len(action.note):,} characters; keep it to {MAX_NOTE:,}")
    note = printable("\n".join(action.note.strip().splitlines()))
    connection.execute(actions.insert(), {"policy": policy, **action._asdict(), "note": note})


def recent(
    connection: sa.Connection, policy: str, epoch: int | None = None, limit: int = 50
) -> list[Action]:
    """Return a policy's latest actions, newest first."""
    query = sa.select(*actions.c[Action._fields]).filter_by(policy=policy).limit(limit)
    query = query if epoch is None else query.filter_by(epoch=epoch)
    return [Action(*row) for row in connection.execute(query.order_by(actions.c.id.desc()))]
