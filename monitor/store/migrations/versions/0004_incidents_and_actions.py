"""Incidents, what people did, the versions that servers report, and a history's sensitivity."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("policies", sa.Column("versions", sa.JSON(none_as_null=True)))
    op.add_column("rounds", sa.Column("sensitivity", sa.JSON(none_as_null=True)))
    op.create_table(
        "incidents",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("record", sa.JSON, nullable=False),
        sa.Column("groups", sa.JSON, nullable=False),
        sa.Column("scores", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "actions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("policy", sa.Text, nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("until", sa.Double),
        sqlite_autoincrement=True,
    )
