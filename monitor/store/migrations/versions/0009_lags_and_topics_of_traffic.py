"""The sampling rates of traffic that is kept for a lag, and the topics of traffic."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    with op.batch_alter_table("traffic_scores") as table:
        table.drop_column("batch")
    op.create_table(
        "traffic_stretches",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("setting", sa.Text, nullable=False),
        sa.Column("first", sa.Double, nullable=False),
        sa.Column("rate", sa.Double, nullable=False),
        sa.Column("offered", sa.BigInteger, nullable=False),
        sa.Column("kept", sa.Integer, nullable=False),
        sa.Column("touched", sa.Double, nullable=False),
    )
    op.create_table(
        "traffic_topics",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("learning_since", sa.Double),
        sa.Column("sealed", sa.Boolean, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
