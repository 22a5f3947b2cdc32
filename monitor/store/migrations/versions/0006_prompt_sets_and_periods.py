"""What lets a policy's prompts be edited, and its users' later turns be tested."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "prompt_sets",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.add_column("bank", sa.Column("request", sa.Text))
    op.add_column("baselines", sa.Column("family", sa.Text))
    op.add_column("baselines", sa.Column("requests", sa.JSON(none_as_null=True)))
    op.add_column("traffic_queues", sa.Column("stream", sa.JSON(none_as_null=True)))
    op.add_column("traffic_units", sa.Column("rows", sa.Integer))
