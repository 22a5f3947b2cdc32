"""Groups of prompts, what each pair was drawn from and feeds, and endpoints' histories."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("pairs", sa.Column("drawn_from", sa.Text))
    op.add_column("pairs", sa.Column("fed", sa.JSON(none_as_null=True)))
    op.create_table(
        "groupings",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("members", sa.JSON, nullable=False),
    )
    op.create_table(
        "histories",
        sa.Column("policy", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
