"""These statements take or give a whole list as one text.

SQLite's driver gives up the GIL for every row that it reads or writes, and every other writer is
waiting meanwhile.
"""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa


def each(connection: sa.Connection, values: Iterable[object]) -> sa.ColumnElement[Any]:
    """Return a column with these values, as text on PostgreSQL."""
    text = sa.literal(json.dumps(list(values)), sa.Text)
    if connection.dialect.name == "sqlite":
        return sa.func.json_each(text).table_valued("value").c.value
    return sa.func.json_array_elements_text(sa.cast(text, sa.JSON)).table_valued("value").c.value


def look_up(
    connection: sa.Connection,
    keys: sa.ColumnElement[Any],
    shown: sa.ColumnElement[str],
    *conditions: sa.ColumnElement[bool],
) -> list[str]:
    """Return the `shown` column of the rows that match any of the `keys`, which are from `each`.
    Each key is looked up singly, since a planner may misjudge a table that has grown fast."""
    matches = sa.select(sa.func.aggregate_strings(shown, "\n")).where(*conditions)
    lookups = sa.select(matches.correlate(keys.table).scalar_subquery().label("found"))
    joined = sa.func.aggregate_strings(lookups.select_from(keys.table).subquery().c.found, "\n")
    return (connection.scalar(sa.select(joined)) or "").splitlines()
