"""What tells rows with one id apart, the rows' times, and the numbers of topics."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("pairs", sa.Column("asked_at", sa.Double))
    op.add_column("policies", sa.Column("topics", sa.JSON(none_as_null=True)))
    _add_variants()
    _number_topics(op.get_bind())


def _add_variants() -> None:
    """SQLite cannot add a column to a primary key, so the table is made anew."""
    op.execute("CREATE TABLE former_traffic_ids AS SELECT * FROM traffic_ids")
    op.drop_table("traffic_ids")
    op.create_table(
        "traffic_ids",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("variant", sa.Text, primary_key=True),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("latest", sa.Double, nullable=False),
        sa.Column("unused", sa.Text),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO traffic_ids (policy, id, variant, batch, latest) "
        "SELECT policy, id, '', batch, latest FROM former_traffic_ids"
    )
    op.drop_table("former_traffic_ids")
    op.create_index("ix_traffic_ids_batch", "traffic_ids", ["policy", "batch"])


def _number_topics(connection: sa.Connection) -> None:
    """Under `by: tool`, any name that is made of small letters alone may be a topic's."""
    epochs = sa.table(
        "epochs",
        sa.column("policy"),
        sa.column("epoch"),
        sa.column("settings", sa.JSON),
        sa.column("behaviors", sa.JSON),
    )
    found: dict[str, dict[str, None]] = {}
    for row in connection.execute(sa.select(epochs).order_by(epochs.c.epoch.desc())):
        kinds = {
            spec.get("name", spec.get("scorer")): spec["by"]
            for spec in row.settings.get("behaviors", ())
            if spec.get("by") == "topic" or (spec.get("by") == "tool" and spec.get("topics"))
        }
        for behavior in row.behaviors:
            kind = kinds.get(behavior["name"]) or kinds.get(behavior["scorer"])
            for name, *_ in behavior.get("groups", ()) if kind else ():
                if kind == "topic" or (name == name.lower() and "_" not in name):
                    found.setdefault(row.policy, {})[name] = None
    policies = sa.table("policies", sa.column("name"), sa.column("topics", sa.JSON))
    for policy, names in found.items():
        connection.execute(policies.update().filter_by(name=policy).values(topics=list(names)))
