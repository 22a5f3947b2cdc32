"""The traces that wait for their root, and the scores that come after their rows."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "traffic_traces",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("trace", sa.Text, primary_key=True),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("waiting", sa.Boolean, nullable=False),
        sa.Column("sealed", sa.Boolean, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_traffic_traces_due", "traffic_traces", ["policy", "waiting", "due"])
    op.create_table(
        "traffic_scores",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("scores", sa.JSON, nullable=False),
    )
