"""The queue of live traffic, and pairs that carry their own prompts."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("pairs", sa.Column("asked", sa.JSON(none_as_null=True)))
    op.add_column("pairs", sa.Column("candidate_asked", sa.JSON(none_as_null=True)))
    op.create_table(
        "traffic_queues",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("key", sa.LargeBinary, nullable=False),
        sa.Column("received", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("closed", sa.Double, nullable=False),
        sa.Column("share", sa.Double, nullable=False),
        sa.Column("forgotten", sa.Double, nullable=False),
    )
    op.create_table(
        "traffic_batches",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("earliest", sa.Double, nullable=False),
        sa.Column("rows", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("tickets", sa.Text, nullable=False),
        sa.Column("sealed", sa.Boolean, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("ix_traffic_batches_earliest", "policy", "earliest"),
    )
    op.create_table(
        "traffic_ids",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("latest", sa.Double, nullable=False),
        sa.Index("ix_traffic_ids_batch", "policy", "batch"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "traffic_units",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("unit", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
